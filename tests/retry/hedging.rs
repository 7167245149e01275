//! Calls that overlap.

use std::future::pending;

use coscope::retry::{Backoff, Rules};
use coscope::{defer_cancellation, delay, finally, with_context, with_timeout};

use crate::support::{Log, ms, panic_message};

type Answer = Result<u32, &'static str>;

/// Each call takes its time, gives its answer, and cleans up for 5 ms if it is cut short.
async fn hedged(backoff: Backoff<impl Rules<&'static str>>, calls: &[(u64, Answer)]) -> String {
    let (log, mut calls) = (Log::new(), calls.iter());
    let call = || {
        let &(millis, answer) = calls.next().expect("there should be no further call");
        log.push("call");
        let (log, end) = (log.clone(), log.elapsed_ms() + u128::from(millis));
        finally(async move { (delay(ms(millis)).await, answer).1 }, async move {
            if log.elapsed_ms() < end {
                log.after(5, "cut").await;
            }
        })
    };
    let answer = backoff.hedge(call).await;
    log.push(format!("{answer:?}").replace('"', ""));
    log.timed().join(" ")
}

fn twice() -> Backoff {
    Backoff::fixed(2, ms(50))
}

#[coscope::test]
async fn a_quick_call_is_made_once() {
    assert_eq!(hedged(twice(), &[(49, Ok(1))]).await, "call@0 Ok(1)@49");
}

#[coscope::test]
async fn the_first_success_wins_once_the_others_have_cleaned_up() {
    let calls = [(900, Ok(1)), (70, Ok(2)), (900, Ok(3))];
    assert_eq!(hedged(twice(), &calls).await, "call@0 call@50 call@100 cut@125 cut@125 Ok(2)@125");
    let calls = [(60, Ok(1)), (900, Ok(2))];
    assert_eq!(hedged(twice(), &calls).await, "call@0 call@50 cut@65 Ok(1)@65");
}

#[coscope::test]
async fn errors_are_tolerated_until_no_call_is_left() {
    let calls = [(10, Err("a")), (200, Err("b")), (10, Err("c"))];
    assert_eq!(hedged(twice(), &calls).await, "call@0 call@50 call@100 Err(b)@250");
    let calls = [(200, Ok(1)), (10, Err("b")), (10, Err("c"))];
    assert_eq!(hedged(twice(), &calls).await, "call@0 call@50 call@100 Ok(1)@200");
}

#[coscope::test]
async fn an_error_can_end_it_or_put_the_next_call_off() {
    let policy = twice()
        .when(|&error| error != "fatal")
        .retry_after(|&error| (error == "busy").then_some(ms(300)));
    let calls = [(900, Ok(1)), (10, Err("fatal"))];
    assert_eq!(hedged(policy, &calls).await, "call@0 call@50 cut@65 Err(fatal)@65");
    let calls = [(10, Err("busy")), (10, Ok(2))];
    assert_eq!(hedged(policy, &calls).await, "call@0 call@310 Ok(2)@320");
    let hurried = with_timeout(ms(200), hedged(policy, &calls)).await;
    assert_eq!(hurried.unwrap(), "call@0 Err(busy)@10");
}

#[coscope::test]
async fn cancellation_and_a_panic_wait_for_every_call() {
    let log = Log::new();
    let stuck = || finally(pending::<Answer>(), log.after(40, "cut"));
    assert!(with_timeout(ms(70), twice().hedge(stuck)).await.is_err());
    assert_eq!((log.timed().join(" "), log.elapsed_ms()), ("cut@110 cut@110".into(), 110));

    let mut calls = 0;
    let buggy = twice().hedge(|| {
        calls += 1;
        let (is_first, stuck) = (calls == 1, (calls == 1).then(stuck));
        async move {
            assert!(is_first, "bug");
            stuck.unwrap().await
        }
    });
    assert_eq!((panic_message(buggy).await, log.elapsed_ms()), ("bug".into(), 200));
}

#[tokio::test(start_paused = true)]
async fn calls_that_borrow_are_hedged_in_a_tokio_task() {
    let task = tokio::spawn(async {
        let key = String::from("key");
        Backoff::from(3).hedge(async || (delay(ms(1)).await, Ok::<_, ()>(key.len())).1).await
    });
    assert_eq!(task.await.unwrap(), Ok(3));
}

#[coscope::test]
async fn only_an_error_that_comes_after_the_answer_is_reported() {
    let (log, mut calls) = (Log::new(), [(10, Err("a")), (90, Err("b")), (5, Ok(3))].into_iter());
    let committing = twice().hedge(|| {
        let (millis, answer): (_, Answer) = calls.next().unwrap();
        defer_cancellation(async move { (delay(ms(millis)).await, answer).1 })
    });
    assert_eq!(with_context(log.handler(), committing).await, Ok(3));
    assert!(matches!(&log.timed()[..], [only] if only.ends_with("@140")), "{:?}", log.timed());
}
