//! Panics in awkward places.

use std::panic::{AssertUnwindSafe, panic_any};

use coscope::{
    FailureHandler, JobState, delay, finally, join, non_cancellable, scope, supervisor_scope,
    with_context, with_timeout,
};
use futures_util::FutureExt;

use crate::support::work::{drop_after, fail_after, forever, holder, panic_after};
use crate::support::{Log, ms, panic_message};

#[derive(Debug)]
struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        panic!("destructor");
    }
}

async fn panic_when_dropped() {
    let _local = PanicsOnDrop;
    forever().await;
}

/// Runs `body`, which must panic, and gives the events that end with its message.
async fn events_until_panic<T>(log: &Log, body: impl Future<Output = T>) -> Vec<String> {
    let message = panic_message(with_context(log.handler(), body)).await;
    log.push(format!("caught {message}"));
    log.timed()
}

#[coscope::test]
async fn a_panic_reaches_the_caller_with_its_own_payload_after_cleanup() {
    #[derive(Debug, PartialEq)]
    struct Payload(u8);
    let log = Log::new();
    let failing = scope(async |s| {
        s.launch(holder(&log, 5, "sibling"));
        s.launch(non_cancellable(delay(ms(10)).map(|()| panic_any(Payload(7)))));
    });
    let caught = AssertUnwindSafe(finally(failing, log.after(1, "cleanup"))).catch_unwind().await;
    assert_eq!(caught.unwrap_err().downcast_ref(), Some(&Payload(7)));
    assert_eq!(log.timed(), ["sibling@15", "cleanup@16"]);
}

#[coscope::test]
async fn a_panic_in_one_branch_of_a_join_waits_for_the_others() {
    let log = Log::new();
    let both = join((holder(&log, 5, "sibling"), panic_after(10, "branch")));
    assert_eq!(events_until_panic(&log, both).await, ["sibling@15", "caught branch@15"]);
}

#[coscope::test]
async fn a_destructor_that_panics_in_a_cancelled_child_fails_the_scope() {
    let log = Log::new();
    let body = scope(async |s| {
        s.launch(holder(&log, 5, "sibling"));
        let child = s.launch(panic_when_dropped());
        delay(ms(10)).await;
        child.cancel();
    });
    assert_eq!(events_until_panic(&log, body).await, ["sibling@15", "caught destructor@15"]);
}

#[coscope::test]
async fn a_destructor_that_panics_in_a_timeout_does_not_skip_cleanup() {
    let log = Log::new();
    let body = with_timeout(ms(10), finally(panic_when_dropped(), log.after(5, "cleanup")));
    assert_eq!(events_until_panic(&log, body).await, ["cleanup@15", "caught destructor@15"]);
}

#[coscope::test]
async fn a_destructor_that_panics_after_the_first_failure_is_handled() {
    let log = Log::new();
    let body = scope(async |s| {
        s.launch(panic_when_dropped());
        s.launch_borrowed(panic_when_dropped());
        panic_after(10, "first").await;
    });
    let events = events_until_panic(&log, body).await;
    assert_eq!(events, ["handled destructor@10", "handled destructor@10", "caught first@10"]);
}

#[coscope::test]
async fn a_destructor_that_panics_in_a_foreign_drop_is_handled() {
    let log = Log::new();
    let body = finally(panic_when_dropped(), log.after(5, "cleanup"));
    with_context(log.handler(), drop_after(10, body)).await;
    assert_eq!(log.timed(), ["handled destructor@10", "cleanup@15"]);
}

#[coscope::test]
async fn an_unread_value_whose_destructor_panics_fails_the_scope() {
    let log = Log::new();
    let body = scope(async |s| drop(s.spawn(delay(ms(10)).map(|()| PanicsOnDrop))));
    assert_eq!(events_until_panic(&log, body).await, ["caught destructor@10"]);
}

#[coscope::test]
async fn a_panic_in_cleanup_reaches_the_caller_after_the_outer_cleanup() {
    let log = Log::new();
    let inner = finally(forever(), panic_after(5, "inner"));
    let body = with_timeout(ms(10), finally(inner, log.after(1, "outer")));
    assert_eq!(events_until_panic(&log, body).await, ["outer@16", "caught inner@16"]);
}

#[coscope::test]
async fn the_panic_of_a_body_wins_over_that_of_its_cleanup() {
    let log = Log::new();
    let body = finally(panic_after(10, "body"), panic_after(5, "cleanup"));
    assert_eq!(events_until_panic(&log, body).await, ["handled cleanup@15", "caught body@15"]);
}

#[coscope::test]
async fn the_error_of_a_body_is_not_lost_when_its_cleanup_panics() {
    let log = Log::new();
    let cleanup = panic_after(5, "cleanup").map(Ok);
    let result = with_context(log.handler(), finally(fail_after(10, "body"), cleanup)).await;
    assert_eq!(result, Err("body"));
    assert_eq!(log.timed(), ["handled cleanup@15"]);
}

#[coscope::test]
async fn a_handler_that_panics_disturbs_nothing_and_is_used_again() {
    let log = Log::new();
    let seen = log.clone();
    let handler = FailureHandler::new(move |failure| {
        seen.push(*failure.downcast_ref::<&str>().unwrap());
        panic!("handler");
    });
    supervisor_scope(async |s| {
        let s = s.with(handler);
        s.launch(fail_after(1, "first"));
        s.launch(fail_after(2, "second"));
        s.launch(log.after(3, "sibling"));
    })
    .await;
    assert_eq!(log.timed(), ["first@1", "second@2", "sibling@3"]);
}

#[coscope::test]
async fn a_completion_callback_that_panics_is_handled_and_the_next_still_runs() {
    let log = Log::new();
    let (job, next) = (log.after(10, "body"), log.clone());
    let job = scope(async |s| {
        let job = s.with(log.handler()).launch(job);
        job.on_completion(|_| panic!("callback"));
        job.on_completion(move |_| next.push("next"));
        job
    });
    assert_eq!(job.await.state(), JobState::Completed);
    assert_eq!(log.timed(), ["body@10", "handled callback@10", "next@10"]);
}

#[coscope::test]
async fn a_payload_or_error_whose_destructor_panics_is_handled_once() {
    let log = Log::new();
    let seen = log.clone();
    let handler = FailureHandler::new(move |failure| {
        let kind = if failure.as_panic().is_some() { "panic" } else { "error" };
        seen.push(format!("{kind}: {:?}", failure.downcast_ref::<PanicsOnDrop>()));
    });
    supervisor_scope(async |s| {
        let s = s.with(handler);
        s.launch(delay(ms(1)).map(|()| panic_any(PanicsOnDrop)));
        s.launch(delay(ms(2)).map(|()| Err(PanicsOnDrop)));
        s.launch(log.after(3, "sibling"));
    })
    .await;
    assert_eq!(
        log.timed(),
        ["panic: Some(PanicsOnDrop)@1", "error: Some(PanicsOnDrop)@2", "sibling@3"]
    );
}
