//! Children that are not `Send`, in a `LocalSet`.

use std::future::pending;
use std::rc::Rc;
use std::sync::mpsc;

use coscope::cleanup::finally_local;
use coscope::{
    Dispatcher, OwnedScope, Start, blocking, finally, scope, with_context, with_dispatcher,
    yield_now,
};
use futures_util::FutureExt;
use tokio::task::LocalSet;

use crate::support::{Log, ms, own_process, panic_message, within_time_limit};
use crate::{Idiom, compare, runtime};

#[test]
fn a_local_child_runs_in_the_set_and_lets_it_end() {
    compare(7, |idiom, runtime| {
        let (set, shared) = (LocalSet::new(), Rc::new(3));
        let child = async move {
            yield_now().await;
            tokio::time::sleep(ms(1)).await;
            *shared + blocking(|| 4).await
        };
        let sum = set.block_on(&runtime, async {
            match idiom {
                Idiom::Tokio => tokio::task::spawn_local(child).await.unwrap(),
                Idiom::Coscope => {
                    scope(|s| {
                        s.starting(Start::Lazy).launch_local(pending::<()>());
                        s.spawn_local(child)
                    })
                    .await
                }
            }
        });
        runtime.block_on(set);
        sum
    });
}

#[test]
fn dropping_the_set_drops_its_children_and_their_cleanup_goes_on() {
    within_time_limit(|| {
        let (runtime, set, log, shared) = (runtime(0), LocalSet::new(), Log::new(), Rc::new(()));
        let owner = set.block_on(&runtime, async {
            let (owner, held) = (OwnedScope::with_context(log.handler()), shared.clone());
            let body = async move { (pending::<()>().await, drop(held)).0 };
            owner.launch_local(finally(body, log.after(1, "cleanup")));
            tokio::task::yield_now().await;
            owner
        });
        drop(set);
        assert_eq!(Rc::strong_count(&shared), 1);
        runtime.block_on(owner.join());
        assert_eq!(log.texts(), ["cleanup"]);
    });
}

#[test]
fn a_local_child_with_no_home_is_one_panic_that_names_the_remedy() {
    for place in ["task", "cpu"] {
        let stderr = own_process::run_with(&[("PLACE", place)], move || {
            let launch = panic_message(scope(async |s| _ = s.launch_local(async {})));
            let message = runtime(2).block_on(async {
                match place {
                    "task" => tokio::spawn(launch).await.unwrap(),
                    _ => with_dispatcher(Dispatcher::cpu(), launch).await,
                }
            });
            assert!(message.contains("LocalSet"), "{message}");
        });
        let Some(stderr) = stderr else { continue };
        assert_eq!(stderr.matches("panicked at").count(), 1, "{stderr}");
    }
}

#[test]
fn local_cleanup_that_its_set_cannot_run_any_more_is_reported() {
    for is_dropped_first in [true, false] {
        let reports = within_time_limit(move || {
            let (runtime, set, log) = (runtime(0), LocalSet::new(), Log::new());
            let guarded = async { finally_local(pending::<()>(), pending::<()>()).await };
            let task = set.spawn_local(with_context(log.handler(), guarded));
            set.block_on(&runtime, async {
                tokio::time::sleep(ms(1)).await;
                if is_dropped_first {
                    task.abort();
                    task.await.unwrap_err();
                }
            });
            runtime.block_on(async { drop(set) });
            log.texts()
        });
        assert!(matches!(&reports[..], [report] if report.contains(file!())), "{reports:?}");
    }
}

async fn drop_guarded(log: Log, cleanup: impl Future<Output = ()> + 'static) {
    let guarded = async { finally_local(pending::<()>(), cleanup).await };
    with_context(log.handler(), guarded).now_or_never();
}

#[test]
fn the_end_of_a_runtime_waits_for_local_cleanup_on_another_thread() {
    within_time_limit(|| {
        let (runtime, log, (dropped, is_dropped)) = (runtime(2), Log::new(), mpsc::channel());
        let (handle, (stop, stopped)) =
            (runtime.handle().clone(), coscope::channel::oneshot::<()>());
        let guarded = drop_guarded(log.clone(), log.after(100, "cleanup"));
        let thread = std::thread::spawn(move || {
            let body = guarded.then(|()| (dropped.send(()), stopped).1);
            _ = handle.block_on(LocalSet::new().run_until(body));
        });
        is_dropped.recv().unwrap();
        drop(runtime);
        assert_eq!(log.texts(), ["cleanup"]);
        drop(stop);
        thread.join().unwrap();
    });
}

#[test]
fn but_not_for_that_of_a_set_which_nobody_runs() {
    for workers in [0, 2] {
        within_time_limit(move || {
            let (runtime, set, log) = (runtime(workers), LocalSet::new(), Log::new());
            set.block_on(&runtime, drop_guarded(log.clone(), log.after(60_000, "cleanup")));
            set.block_on(&runtime, async { tokio::time::sleep(ms(5)).await });
            drop(runtime);
            assert!(log.elapsed_ms() < 4000 && log.texts().is_empty(), "{:?}", log.timed());
            drop(set);
            assert!(matches!(&log.texts()[..], [report] if report.contains(file!())));
        });
    }
}

#[test]
fn a_child_that_drops_its_own_local_set_is_dropped() {
    crate::support::within_time_limit(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (_entered, set) = (runtime.enter(), tokio::task::LocalSet::new());
        let (inside, owner) = (set.enter(), coscope::OwnedScope::new());
        let child = owner.starting(coscope::Start::Undispatched).launch_local(async move {
            drop((inside, set));
            std::future::pending::<()>().await;
        });
        assert!(child.is_cancelled() && child.is_finished());
    });
}
