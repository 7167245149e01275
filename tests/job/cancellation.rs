//! What cancelling a job reaches, and when the job stops.

use std::pin::Pin;

use coscope::{
    Dispatcher, Job, JobState, Name, Outcome, defer_cancellation, delay, ensure_active, finally,
    is_active, join, non_cancellable, scope, supervisor_scope, with_context, with_dispatcher,
    with_timeout, yield_now,
};
use futures_util::FutureExt;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::support::work::{
    after, cancel_own_job, describe, each_kind, ending, fail_after, forever, lingering, parent_of,
};
use crate::support::{Log, ms, panic_message};

/// Runs `body` as each kind of child, cancels it at `millis`, and logs `joined` once it has ended.
#[track_caller]
fn cancelled_at<F>(millis: u64, expected: &[&str], body: impl Fn(Log) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    each_kind(expected, async |kind, s, log| {
        let job = after(millis, kind.launch(&s, body(log.clone()))).await;
        job.cancel_and_join().await;
        log.push("joined");
        assert_eq!(ending(&job), "Cancelled(Requested)");
    });
}

#[test]
fn cancel_marks_the_whole_subtree_at_once_and_does_not_wait() {
    each_kind(&["cancelled@10", "leaf@30", "joined@30"], async |kind, s, log| {
        let family = parent_of([parent_of([lingering(log, 20, "leaf")])]);
        let top = after(10, kind.launch(&s, family)).await;
        let middle = top.children().remove(0);
        let leaf = middle.children().remove(0);
        top.cancel();
        log.push("cancelled");
        let states = [&top, &middle, &leaf].map(Job::state);
        assert_eq!(states, [JobState::Cancelling; 3]);
        top.join().await;
        log.push("joined");
    });
}

#[test]
fn cancelling_a_child_leaves_its_parent_and_siblings_alone() {
    each_kind(&["sibling@20", "parent@30"], async |kind, s, log| {
        kind.launch(&s, log.after(20, "sibling"));
        after(10, kind.launch(&s, log.after(15, "child"))).await.cancel();
        log.after(20, "parent").await;
    });
}

#[test]
fn the_first_reason_stays_and_reaches_descendants() {
    each_kind(&["first@10", "first@10"], async |kind, s, log| {
        let parent = after(10, kind.launch(&s, parent_of([forever()]))).await;
        let child = parent.children().remove(0);
        parent.cancel_with("first");
        parent.cancel_with("second");
        parent.join().await;
        for job in [parent, child] {
            let Some(Outcome::Cancelled(cancelled)) = job.try_outcome() else { panic!("{job:?}") };
            log.push(cancelled.reason().unwrap());
        }
    });
}

#[test]
fn cancelling_a_finished_job_changes_nothing() {
    each_kind(&[], async |kind, s, _| {
        let child = kind.spawn(&s, async { 7 });
        child.join().await;
        child.cancel();
        assert_eq!((child.is_cancelled(), child.await), (false, 7));
    });
}

#[test]
fn a_parent_goes_on_after_cancelling_its_children() {
    each_kind(&["by scope@10", "by job@20", "new@30"], async |kind, s, log| {
        kind.launch(&s, lingering(log, 0, "by scope"));
        after(10, &s).await.cancel_children();
        kind.launch(&s, lingering(log, 0, "by job"));
        after(10, Job::current().unwrap()).await.cancel_children();
        kind.launch(&s, log.after(10, "new"));
    });
}

#[test]
fn a_computation_stops_only_where_it_checks() {
    let cases = [("nothing", 5), ("is_active", 2), ("ensure_active", 2), ("yield_now", 2)];
    for (check, rounds) in cases {
        each_kind(&vec!["round@0"; rounds], async |kind, s, log| {
            let log = log.clone();
            let computation = kind.spawn(&s, async move {
                for round in 0..5 {
                    if round == 2 {
                        cancel_own_job();
                    }
                    match check {
                        "is_active" if !is_active() => break,
                        "ensure_active" => ensure_active().await,
                        "yield_now" => yield_now().await,
                        _ => {}
                    }
                    log.push("round");
                }
                "a value that does not count"
            });
            assert_eq!(describe(computation.outcome().await), "Cancelled(Requested)");
        });
    }
}

#[test]
fn a_waiter_cancelled_after_its_wake_does_not_see_the_value() {
    each_kind(&[], async |kind, s, log| {
        let ((sender, receiver), log) = (oneshot::channel(), log.clone());
        let waiter = kind.launch(&s, async move { log.push(receiver.await.unwrap_or("closed")) });
        after(10, sender).await.send("value").unwrap();
        waiter.cancel();
    });
}

#[test]
fn a_cancelled_caller_gets_what_is_ready_but_stops_at_a_join() {
    each_kind(&["locked@0", "value@0"], async |kind, s, log| {
        let (done, log) = (kind.spawn(&s, async { "value" }), log.clone());
        done.join().await;
        kind.launch(&s, async move {
            cancel_own_job();
            let joined = done.join();
            log.push(*Mutex::new("locked").lock().await);
            log.push(done.await);
            joined.await;
            log.push("joined");
        });
    });
}

#[test]
fn cancelling_a_waiter_leaves_its_target_running() {
    each_kind(&["waiters gone@10", "target@50"], async |kind, s, log| {
        let target = kind.spawn(&s, log.after(50, "target"));
        let waiters = [kind.launch(&s, target.join()), kind.launch(&s, target)];
        join(after(10, waiters).await.map(|waiter| waiter.cancel_and_join())).await;
        log.push("waiters gone");
    });
}

#[test]
fn cleanup_is_active_and_can_wait_more_than_once() {
    cancelled_at(10, &["active@30", "still active@60", "joined@60"], async |log| {
        let cleanup = async move {
            for (millis, text) in [(20, "active"), (30, "still active")] {
                log.after(millis, text).await;
                assert!(is_active());
            }
        };
        finally(forever(), cleanup).await;
        unreachable!("a cancelled caller does not go on");
    });
}

#[test]
fn a_shield_gives_its_value_and_its_caller_stops_at_the_next_wait() {
    cancelled_at(10, &["true inside, false outside@60", "joined@60"], async |log| {
        let inside = non_cancellable(delay(ms(60)).map(|()| is_active())).await;
        log.push(format!("{inside} inside, {} outside", is_active()));
        log.after(1, "went on").await;
    });
}

#[test]
fn a_cancelled_caller_enters_no_block() {
    type Work = Pin<Box<dyn Future<Output = ()> + Send>>;
    let blocks: [fn(Work) -> Work; 9] = [
        |work| scope(|_| work).boxed(),
        |work| supervisor_scope(|_| work).boxed(),
        |work| with_context(Name::new("block"), work).boxed(),
        |work| with_dispatcher(Dispatcher::io(), work).boxed(),
        |work| with_timeout(ms(10), work).map(drop).boxed(),
        |work| with_timeout(ms(0), work).map(drop).boxed(),
        |work| non_cancellable(work).boxed(),
        |work| defer_cancellation(work).boxed(),
        |work| join([work]).map(drop).boxed(),
    ];
    for block in blocks {
        cancelled_at(10, &["dropped@0", "joined@10"], |log| async move {
            let _local = log.on_drop("dropped");
            cancel_own_job();
            block(log.after(0, "entered").boxed()).await;
            log.push("returned");
        });
    }
}

#[test]
fn a_block_that_finished_elsewhere_gives_its_value_to_a_cancelled_caller() {
    cancelled_at(10, &["value@0", "joined@10"], async |log| {
        let block = with_dispatcher(Dispatcher::io(), async {
            yield_now().await;
            cancel_own_job();
            "value"
        });
        log.push(block.await);
        log.after(1, "went on").await;
    });
}

#[test]
fn a_download_stops_between_blocks_and_closes() {
    cancelled_at(700, &["block@300", "block@600", "closed@900", "joined@900"], async |log| {
        let download = async {
            loop {
                log.after(300, "block").await;
            }
        };
        finally(download, log.after(200, "closed")).await
    });
}

#[test]
fn a_loop_that_ignores_every_error_still_stops() {
    cancelled_at(250, &["retry@100", "retry@200", "joined@250"], async |log| {
        loop {
            if with_timeout(ms(500), fail_after(100, "broken")).await != Ok(Ok(())) {
                log.push("retry");
            }
        }
    });
}

#[test]
fn somebody_elses_cancellation_does_not_cancel_the_caller() {
    each_kind(&["Cancelled(Requested)@10"], async |kind, s, log| {
        let (sender, receiver) = mpsc::channel::<u8>(1);
        let reader = after(10, kind.spawn(&s, after(50, receiver).map(drop))).await;
        reader.cancel();
        log.push(describe(reader.outcome().await));
        assert!(sender.send(1).await.is_err());
        assert!(is_active());
    });
}

#[test]
fn awaiting_a_child_that_was_cancelled_alone_panics_and_names_the_remedy() {
    each_kind(&[], async |kind, s, _| {
        let child = kind.spawn(&s, forever());
        child.cancel();
        let expected = format!(
            "{} has no value, because it was cancelled on request. Await its `outcome()` to \
             handle that",
            *child
        );
        assert_eq!(panic_message(child).await, expected);
    });
}
