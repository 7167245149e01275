//! `main` ends, or the process exits, while there is cleanup to do.

use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use coscope::channel::{self, Sender};
use coscope::{
    Dispatcher, OwnedScope, Spawner, Start, ThreadPool, Unstructured, blocking, delay, finally,
    global_scope, policy::Supervised, run_blocking, shutdown, yield_now,
};

use crate::support::{Log, ms, own_process, within_time_limit};

const AMPLE: Duration = Duration::from_secs(60);

/// Launches a writer whose final flush needs a timer, a blocking call and the store. It returns
/// once the writer is active.
async fn launch_writer(on: &Spawner<Supervised>, store: Sender<&'static str>) {
    let (started, start) = channel::bounded(1);
    let write = async move {
        started.send(()).await.unwrap();
        pending::<()>().await;
    };
    on.launch(finally(write, async move {
        delay(ms(20)).await;
        blocking(move || store.send_blocking("flushed").unwrap()).await;
    }));
    start.recv().await.unwrap();
}

#[test]
fn the_end_of_main_waits_for_the_flush_of_a_writer_that_it_owns() {
    let stderr = own_process::run_with(&[], || {
        let (store, stored) = channel::unbounded();
        run_blocking(async {
            let writer = OwnedScope::new();
            launch_writer(&writer, store).await;
        });
        assert_eq!(stored.try_recv().ok(), Some("flushed"));
    });
    assert_eq!(stderr.unwrap_or_default(), "");
}

#[test]
fn a_writer_flushes_after_its_private_pool_was_dropped_by_a_task() {
    let stderr = own_process::run_with(&[], || {
        let (store, stored) = channel::unbounded();
        run_blocking(async {
            let pool = ThreadPool::new("writer", 1).unwrap();
            let writer = OwnedScope::with_context(pool.dispatcher());
            launch_writer(&writer, store).await;
            writer.launch(async move { drop(pool) }).join().await;
        });
        assert_eq!(stored.try_recv().ok(), Some("flushed"));
    });
    assert_eq!(stderr.unwrap_or_default(), "");
}

#[test]
fn a_writer_is_stopped_before_its_store_and_a_late_launch_is_cancelled() {
    within_time_limit(|| {
        run_blocking(async {
            let (log, (sender, inbox)) = (Log::new(), channel::unbounded());
            let (store, writer, written) = (OwnedScope::new(), OwnedScope::new(), log.clone());
            store.launch(async move {
                while let Ok(record) = inbox.recv().await {
                    written.push(record);
                }
                written.push("closed");
            });
            launch_writer(&writer, sender).await;
            assert!(
                writer.shutdown(Duration::ZERO, AMPLE).await.unwrap_err().jobs()[0].is_finished()
            );
            assert!(writer.launch(log.after(0, "late")).is_cancelled());
            store.shutdown(AMPLE, AMPLE).await.unwrap();
            assert_eq!(log.texts(), ["flushed", "closed"]);
        });
    });
}

#[test]
fn the_end_of_a_tokio_main_flushes_with_or_without_shutdown() {
    own_process::run(|| {
        for calls_shutdown in [true, false] {
            let (log, (store, stored)) = (Log::new(), channel::unbounded());
            let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
            tokio.block_on(async {
                launch_writer(&OwnedScope::with_context(log.handler()), store).await;
                if calls_shutdown {
                    shutdown(AMPLE).await.unwrap();
                }
            });
            drop(tokio);
            assert_eq!((stored.try_recv().ok(), log.texts().len()), (Some("flushed"), 0));
        }
    });
}

/// Leaves cleanups running on every kind of thread.
fn start_endless_cleanups() {
    let (started, starts) = mpsc::channel();
    for dispatcher in [Dispatcher::cpu(), Dispatcher::io(), Dispatcher::unconfined()] {
        let started = started.clone();
        let cleanup = async move {
            started.send(()).unwrap();
            loop {
                delay(ms(1)).await;
                blocking(|| ()).await;
                yield_now().await;
            }
        };
        let global = global_scope(Unstructured).with(dispatcher).starting(Start::Undispatched);
        global.launch(finally(pending::<()>(), cleanup)).cancel();
        starts.recv().unwrap();
    }
}

#[test]
fn cleanup_that_nobody_waits_for_does_not_hold_up_the_end_of_main() {
    let stderr = own_process::run_with(&[], start_endless_cleanups);
    assert_eq!(stderr.unwrap_or_default(), "");
}

#[test]
fn a_cleanup_can_exit_the_process_from_any_thread() {
    for place in ["main", "cpu", "io", "tokio"] {
        let child = own_process::start(&[("EXIT_ON", place)], move || {
            start_endless_cleanups();
            let exit = finally(async {}, async { std::process::exit(3) as () });
            match place {
                "main" => run_blocking(exit),
                "cpu" => run_blocking(coscope::with_dispatcher(Dispatcher::cpu(), exit)),
                "io" => run_blocking(coscope::with_dispatcher(Dispatcher::io(), exit)),
                _ => run_blocking(async { tokio::spawn(exit).await.unwrap() }),
            }
        });
        let Some(child) = child else { continue };
        let output = within_time_limit(|| child.wait_with_output().unwrap());
        let stderr = own_process::errors_of(&output);
        assert_eq!((output.status.code(), &*stderr), (Some(3), ""), "{place}");
    }
}
