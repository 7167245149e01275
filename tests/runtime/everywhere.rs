//! Behaviour that is the same on every host.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use coscope::{
    Dispatcher, OwnedScope, await_all, blocking, delay, finally, scope, shutdown, supervisor_scope,
    try_scope, with_dispatcher, with_timeout, yield_now,
};
use tokio::sync::oneshot;

use crate::support::{Log, ms, panic_message};

/// Waits to be cancelled, and then takes a while to record `cleanup`.
fn holder(log: &Log) -> impl Future<Output = ()> + Send + use<> {
    finally(pending(), log.after(5, "cleanup"))
}

async fn a_scope_gathers_the_values_of_all_kinds_of_children() {
    let local = [1, 2, 3];
    let values = scope(async |s| {
        let children = [
            s.spawn(async { 1 }),
            s.spawn_borrowed(async { local[1] }),
            s.with(Dispatcher::cpu()).spawn(async { 3 }),
            s.with(Dispatcher::io()).spawn(async { 4 }),
            s.spawn(blocking(|| 5)),
        ];
        await_all(children).await
    });
    assert_eq!(values.await, [1, 2, 3, 4, 5]);
}

async fn an_error_is_returned_after_the_sibling_has_cleaned_up() {
    let log = Log::new();
    let result = try_scope(async |s| {
        s.launch(finally(pending(), log.after(5, "cleanup")));
        s.launch(async { Err("failed") });
        Ok(())
    });
    assert_eq!(result.await, Err("failed"));
    assert_eq!(log.texts(), ["cleanup"]);
}

async fn a_panic_is_resumed_after_the_sibling_has_cleaned_up() {
    let log = Log::new();
    let failing = scope(async |s| {
        s.launch(holder(&log));
        s.launch(blocking(|| panic!("child")));
    });
    assert_eq!(panic_message(failing).await, "child");
    assert_eq!(log.texts(), ["cleanup"]);
}

async fn a_supervised_failure_is_handled_and_spares_its_sibling() {
    let log = Log::new();
    supervisor_scope(async |s| {
        let (failed, sibling) =
            (s.with(log.handler()).launch(async { Err("child") }).join(), log.after(1, "sibling"));
        s.launch(async {
            failed.await;
            sibling.await;
        });
    })
    .await;
    assert_eq!(log.texts(), ["handled child", "sibling"]);
}

async fn a_timeout_unwinds_inside_out_across_dispatchers() {
    let log = Log::new();
    let (local, away) = (log.on_drop("local"), with_dispatcher(Dispatcher::io(), holder(&log)));
    let children = async move {
        let _local = local;
        scope(async |s| drop(s.with(Dispatcher::cpu()).launch(away))).await;
    };
    let result = with_timeout(ms(200), finally(children, log.after(1, "outer"))).await;
    assert_eq!(result.unwrap_err().limit(), ms(200));
    assert_eq!(log.texts(), ["cleanup", "local", "outer"]);
}

async fn cleanup_outlives_a_tokio_timeout() {
    let log = Log::new();
    let (resume, resumed) = oneshot::channel();
    let outer = log.after(0, "outer");
    let body = finally(holder(&log), async {
        resumed.await.unwrap();
        outer.await;
    });
    scope(async |_| {
        assert!(tokio::time::timeout(ms(5), body).await.is_err());
        resume.send(()).unwrap();
    })
    .await;
    assert_eq!(log.texts(), ["cleanup", "outer"]);
}

async fn shutdown_waits_for_the_cleanup_of_an_aborted_task() {
    let log = Log::new();
    let task = tokio::spawn(holder(&log));
    delay(ms(2)).await;
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
    shutdown(ms(30_000)).await.unwrap();
    assert_eq!(log.texts(), ["cleanup"]);
}

async fn an_owned_scope_joins_its_cancelled_children() {
    let (log, owner) = (Log::new(), OwnedScope::new());
    let job = owner.launch(holder(&log));
    owner.cancel_and_join().await;
    assert_eq!(job.state(), coscope::JobState::Cancelled);
    assert_eq!(log.texts(), ["cleanup"]);
}

async fn cleanup_runs_once_when_cancellation_races_with_completion() {
    const CHILDREN: usize = 2000;
    let cleaned = Arc::new(AtomicUsize::new(0));
    scope(async |s| {
        for round in 0..CHILDREN {
            let cleaned = cleaned.clone();
            let cleanup = async move {
                yield_now().await;
                cleaned.fetch_add(1, SeqCst);
            };
            let job = s.launch(finally(blocking(|| ()), cleanup));
            for _ in 0..round % 4 {
                yield_now().await;
            }
            job.cancel();
        }
    })
    .await;
    assert_eq!(cleaned.load(SeqCst), CHILDREN);
}

macro_rules! on_every_host {
    ($($test:ident,)*) => {
        on_every_host!(run_blocking RunBlocking $($test)*);
        on_every_host!(multi_thread MultiThread $($test)*);
        on_every_host!(current_thread CurrentThread $($test)*);
        on_every_host!(paused_clock Paused $($test)*);
    };
    ($module:ident $host:ident $($test:ident)*) => {
        mod $module {
            $(#[test]
            fn $test() {
                crate::Host::$host.run(super::$test());
            })*
        }
    };
}

on_every_host! {
    a_scope_gathers_the_values_of_all_kinds_of_children,
    an_error_is_returned_after_the_sibling_has_cleaned_up,
    a_panic_is_resumed_after_the_sibling_has_cleaned_up,
    a_supervised_failure_is_handled_and_spares_its_sibling,
    a_timeout_unwinds_inside_out_across_dispatchers,
    cleanup_outlives_a_tokio_timeout,
    shutdown_waits_for_the_cleanup_of_an_aborted_task,
    an_owned_scope_joins_its_cancelled_children,
    cleanup_runs_once_when_cancellation_races_with_completion,
}
