//! The application's tokio runtime goes while coroutines are busy on it.

use std::future::pending;
use std::sync::{Arc, mpsc};

use coscope::{
    Dispatcher, FailureHandler, JobState, OwnedScope, blocking, channel, delay, finally,
    run_blocking, scope, shutdown, with_dispatcher, yield_now,
};
use tokio::runtime::{Builder, Runtime};

use crate::support::{Log, ms, own_process};

fn two_workers() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

#[test]
fn a_job_still_waits_for_its_blocking_call() {
    own_process::run(|| {
        let (log, tokio) = (Log::new(), two_workers());
        let owner = tokio.block_on(async { OwnedScope::with_context(log.handler()) });
        let ((started, start), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
        let returned = log.on_drop("returned");
        let job = owner.launch(blocking(move || {
            started.send(()).unwrap();
            resumed.recv().unwrap();
            drop(returned);
        }));
        start.recv().unwrap();
        tokio.shutdown_background();
        while job.state() != JobState::Cancelling {
            std::thread::yield_now();
        }
        resume.send(()).unwrap();
        run_blocking(job.join());
        assert_eq!(log.texts(), ["returned"]);
    });
}

/// Launches, hops, sleeps and sends for ever. Every part of it holds a clone of `alive`.
async fn churn(alive: Arc<()>, progress: mpsc::Sender<()>) {
    loop {
        let (sender, receiver) = channel::rendezvous();
        let (held, hopping) = (alive.clone(), alive.clone());
        let round = scope(async |s| {
            s.launch(async move { _ = sender.send(held).await });
            s.launch(with_dispatcher(Dispatcher::cpu(), async move {
                yield_now().await;
                drop(hopping);
            }));
            s.launch_borrowed(async { drop(receiver.recv().await) });
            let _ = coscope::with_timeout(ms(1), pending::<()>()).await;
        });
        let held = alive.clone();
        finally(round, async move {
            delay(ms(1)).await;
            drop(held);
        })
        .await;
        let _ = progress.send(());
    }
}

#[test]
fn a_busy_tree_ends_and_is_freed_whenever_its_runtime_goes() {
    own_process::run(|| {
        for round in 0..100 {
            let (tokio, alive) = (two_workers(), Arc::new(()));
            let ((progress, rounds), (report, reports)) = (mpsc::channel(), mpsc::channel());
            let handler = FailureHandler::new(move |failure| _ = report.send(failure.to_string()));
            let owner = tokio.block_on(async { OwnedScope::with_context(handler) });
            let jobs = [(); 8].map(|()| owner.launch(churn(alive.clone(), progress.clone())));
            rounds.iter().take(round % 20).for_each(drop);
            if round % 2 == 0 {
                drop(tokio)
            } else {
                tokio.shutdown_background()
            }

            run_blocking(owner.join());
            run_blocking(shutdown(ms(60_000))).unwrap();
            assert_eq!(jobs.map(|job| job.state()), [JobState::Cancelled; 8]);
            assert_eq!(Arc::strong_count(&alive), 1);
            assert_eq!(reports.try_iter().next(), None);
        }
    });
}
