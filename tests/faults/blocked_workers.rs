//! Every thread that could run CPU work is stuck in a computation.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use coscope::{
    Dispatcher, Job, OwnedScope, Start, blocking, finally, run_blocking, scope, with_dispatcher,
    with_timeout,
};

use crate::support::{Log, ms, own_process};

const WORKERS: usize = 2;

/// It spins, since the pool relieves a thread that sleeps.
#[derive(Default)]
struct Barrier(AtomicUsize);

impl Barrier {
    fn wait(&self) {
        let all = (self.0.fetch_add(1, SeqCst) + 1).next_multiple_of(WORKERS + 1);
        while self.0.load(SeqCst) < all {
            std::thread::yield_now();
        }
    }
}

/// Blocks all of `owner`'s threads, until the caller waits at the barrier that this gives.
fn block_all(owner: &OwnedScope) -> Arc<Barrier> {
    let barrier = Arc::new(Barrier::default());
    for _ in 0..WORKERS {
        let barrier = barrier.clone();
        owner.launch(async move {
            barrier.wait();
            barrier.wait();
        });
    }
    barrier.wait();
    barrier
}

/// Calls `test` with a scope on the shared pool, and then with one on a tokio runtime.
fn on_each_host(test: fn(&OwnedScope)) {
    let workers = WORKERS.to_string();
    let variables = [("COSCOPE_CPU_THREADS", &*workers), ("TOKIO_WORKER_THREADS", &*workers)];
    own_process::run_with(&variables, move || {
        test(&OwnedScope::new());
        let tokio = tokio::runtime::Runtime::new().unwrap();
        test(&tokio.block_on(async { OwnedScope::new() }));
    });
}

#[test]
fn timers_and_blocking_calls_go_on_and_queued_work_waits() {
    on_each_host(|owner| {
        let (log, blocked) = (Log::new(), block_all(owner));
        let queued = owner.launch(log.after(0, "queued"));
        run_blocking(owner.with(Dispatcher::io()).launch(log.after(5, "io")).join());
        assert_eq!(run_blocking(blocking(|| 7)), 7);
        assert!(run_blocking(with_timeout(ms(20), queued.join())).is_err());
        blocked.wait();
        run_blocking(owner.join());
        assert_eq!(log.texts(), ["io", "queued"]);
    });
}

#[test]
fn shutdown_names_what_cannot_run_and_its_cleanup_follows_later() {
    on_each_host(|owner| {
        let (log, blocked) = (Log::new(), block_all(owner));
        let endless = finally(pending::<()>(), log.after(1, "cleaned up"));
        let suspended = owner.starting(Start::Undispatched).launch(endless);
        let stragglers = run_blocking(owner.shutdown(ms(5), ms(5))).unwrap_err();
        assert_eq!(stragglers.jobs().len(), WORKERS + 1);
        assert!(stragglers.jobs().contains(&suspended));
        assert!(stragglers.jobs().iter().all(Job::is_cancelled));
        blocked.wait();
        run_blocking(owner.join());
        assert_eq!(log.texts(), ["cleaned up"]);
    });
}

#[test]
fn a_timeout_ends_a_switch_that_no_worker_can_take() {
    own_process::run_with(&[("COSCOPE_CPU_THREADS", &WORKERS.to_string())], || {
        let owner = OwnedScope::new();
        let blocked = block_all(&owner);
        let switch = scope(async |_| with_dispatcher(Dispatcher::cpu(), async { "ran" }).await);
        assert_eq!(run_blocking(with_timeout(ms(20), switch)).ok(), None);
        blocked.wait();
        run_blocking(owner.join());
    });
}
