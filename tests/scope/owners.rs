//! Work that belongs to a value or to the process.

use std::time::Duration;

use coscope::time::Ticker;
use coscope::{
    FailureHandler, Name, OwnedScope, Unstructured, delay, global_scope, scope, shutdown,
};

use crate::support::work::{after, each_kind, ending, fail_after, lingering};
use crate::support::{Log, ms};

#[coscope::test]
async fn a_components_jobs_fail_alone_and_stop_when_it_is_dropped() {
    let log = Log::new();
    let (for_handler, for_counter) = (log.clone(), log.clone());
    let component = OwnedScope::with_context(FailureHandler::new(move |failure| {
        for_handler.push(format!("{:?} {:?}", failure.name(), failure.downcast_ref::<u8>()));
    }));
    component.with(Name::new("sync")).launch(after(150, Err(7_u8)));
    let counter = component.launch(async move {
        let mut ticker = Ticker::fixed_rate(ms(100));
        loop {
            ticker.tick().await;
            for_counter.push("count");
        }
    });
    drop(after(350, component).await);
    delay(ms(1000)).await;
    assert_eq!(ending(&counter), "Cancelled(OwnerDropped)");
    assert_eq!(log.timed(), ["count@100", r#"Some("sync") Some(7)@150"#, "count@200", "count@300"]);
}

#[coscope::test]
async fn an_owned_scope_takes_new_children_after_a_failure_and_after_a_join() {
    let log = Log::new();
    let owner = OwnedScope::with_context(log.handler());
    owner.launch(fail_after(10, "broken")).join().await;
    owner.launch(log.after(10, "next"));
    owner.join().await;
    owner.launch(log.after(10, "late"));
    assert!(coscope::with_timeout(ms(1), owner.join()).await.is_err());
    owner.join().await;
    owner.launch(log.after(10, "later")).join().await;
    assert_eq!(log.timed(), ["handled broken@10", "next@20", "late@30", "later@40"]);
}

#[coscope::test]
async fn cancelling_an_owned_scope_awaits_cleanup_and_refuses_new_children() {
    let (log, owner) = (Log::new(), OwnedScope::new());
    owner.launch(lingering(&log, 20, "cleaned"));
    let joined = after(10, &owner).await.cancel_and_join();
    let late = async { owner.launch(log.after(0, "late")) };
    assert!(crate::support::refusing(1, "had been cancelled", late).await.is_cancelled());
    joined.await;
    assert_eq!(log.timed(), ["cleaned@30"]);
}

#[test]
fn only_shutdown_waits_for_a_global_job() {
    let expected = ["launcher gone@10", "handled broken@50", "global@100", "shut down@100"];
    each_kind(&expected, async |kind, s, log| {
        let (work, handler) = (log.after(100, "global"), log.handler());
        let launcher = kind.launch(
            &s,
            scope(async |_| {
                assert_eq!(global_scope(Unstructured).launch(work).parent(), None);
                global_scope(Unstructured).with(handler).launch(fail_after(50, "broken"));
                delay(Duration::MAX).await;
            }),
        );
        after(10, launcher).await.cancel_and_join().await;
        log.push("launcher gone");
        shutdown(ms(1000)).await.unwrap();
        log.push("shut down");
    });
}

#[coscope::test]
async fn shutdown_with_nothing_left_succeeds_at_once_whatever_the_grace() {
    let log = Log::new();
    for grace in [Duration::ZERO, ms(10), Duration::MAX] {
        assert!(shutdown(grace).await.is_ok());
    }
    assert_eq!(log.elapsed_ms(), 0);
}

#[coscope::test]
async fn shutdown_cancels_and_names_what_outlasts_the_grace() {
    for grace in [0, 100] {
        let log = Log::new();
        let job = after(10, global_scope(Unstructured).launch(lingering(&log, 5, "x"))).await;
        let stragglers = shutdown(ms(grace)).await.unwrap_err();
        assert_eq!(
            stragglers.to_string(),
            format!(
                "1 job outlasted the shutdown:\n  {job} is still running, and waits for cancellation"
            )
        );
        assert_eq!(log.elapsed_ms(), u128::from(10 + grace));
        shutdown(Duration::MAX).await.unwrap();
        assert_eq!(ending(&job), "Cancelled(Shutdown)");
        assert_eq!(log.timed(), [format!("x@{}", 15 + grace)]);
    }
}

#[coscope::test]
async fn a_huge_grace_waits_for_a_very_long_job() {
    const YEAR: u64 = 365 * 24 * 3_600_000;
    for grace in [ms(100 * YEAR), Duration::from_secs(u64::MAX), Duration::MAX] {
        let log = Log::new();
        global_scope(Unstructured).launch(after(YEAR, ()));
        shutdown(grace).await.unwrap();
        assert_eq!(log.elapsed_ms(), YEAR.into());
    }
}
