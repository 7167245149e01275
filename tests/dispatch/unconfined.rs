//! Running on whichever thread makes a coroutine ready.

use std::thread;

use coscope::policy::Supervised;
use coscope::test::run_test;
use coscope::{
    Dispatcher, Job, OwnedScope, Spawner, Start, delay, scope, supervisor_scope, with_dispatcher,
    yield_now,
};
use tokio::sync::oneshot;

use crate::fixtures::in_real_time;
use crate::support::{Log, ms, within_time_limit};

#[test]
fn it_starts_on_the_launchers_thread_and_goes_on_on_the_wakers() {
    in_real_time(async || {
        let id = || thread::current().id();
        let (wake, woken) = oneshot::channel();
        scope(async |s| {
            let threads = s.with(Dispatcher::unconfined()).spawn(async move {
                let first = id();
                woken.await.unwrap();
                let second = id();
                delay(ms(200)).await;
                [first, second, id()]
            });
            let waker = thread::spawn(|| wake.send(()).unwrap()).thread().id();
            let [first, second, timer] = threads.await;
            assert_eq!([first, second], [id(), waker]);
            assert!(timer != first && timer != second);
        })
        .await;
    });
}

#[coscope::test]
async fn a_nested_launch_waits_until_the_outer_coroutine_suspends() {
    let log = Log::new();
    scope(async |s| {
        let unconfined = s.spawner().with(Dispatcher::unconfined());
        let outer = log.clone();
        unconfined.clone().launch(async move {
            unconfined.launch(outer.after(0, "inner"));
            outer.push("outer");
            yield_now().await;
            outer.push("outer again");
        });
        log.push("launched");
    })
    .await;
    assert_eq!(log.texts(), ["outer", "inner", "outer again", "launched"]);
}

#[coscope::test]
async fn a_long_chain_of_launches_keeps_the_stack_flat() {
    fn chain(s: Spawner, left: u32, log: Log) {
        match left {
            0 => log.push("end"),
            _ => drop(s.clone().launch(async move { chain(s, left - 1, log) })),
        }
    }
    let log = Log::new();
    scope(async |s| {
        chain(s.spawner().with(Dispatcher::unconfined()), 100_000, log.clone());
        assert_eq!(log.texts(), ["end"]);
    })
    .await;
}

/// The waiter is resumed inside the call that finishes the last child to have started.
#[test]
fn it_can_wait_for_a_scope_that_has_a_lazy_child() {
    async fn launch_both(s: Spawner<Supervised>) -> Job {
        s.with(Dispatcher::cpu()).launch(delay(ms(1)));
        s.starting(Start::Lazy).launch(async {})
    }
    within_time_limit(|| {
        run_test(with_dispatcher(Dispatcher::unconfined(), async {
            assert!(supervisor_scope(|s| launch_both(s.spawner())).await.is_cancelled());

            let owner = OwnedScope::new();
            let lazy = launch_both(owner.spawner()).await;
            owner.join().await;
            assert!(lazy.is_cancelled());
        }));
    });
}
