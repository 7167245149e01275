//! What is dropped when, and what may outlive a job or a scope.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::task::Poll;

use coscope::{
    CancelCause, Job, JobState, Outcome, Scope, delay, finally, scope, shutdown, supervisor_scope,
    yield_now,
};
use futures_util::poll;

use crate::support::work::{Ending, holder};
use crate::support::{Log, ms, refusing};

fn cancel_cause(job: &Job) -> Option<CancelCause> {
    match job.try_outcome()? {
        Outcome::Cancelled(cancelled) => Some(cancelled.cause()),
        _ => None,
    }
}

async fn finished_scope<'env>() -> Scope<'env> {
    scope(async |s| s).await
}

#[coscope::test]
async fn a_child_of_a_finished_scope_is_dropped_without_running() {
    let log = Log::new();
    let child = |name| {
        let (captured, log) = (log.on_drop(name), log.clone());
        async move {
            let _captured = captured;
            log.push("ran");
        }
    };
    let s = finished_scope().await;
    let launches = async { [s.launch(child("owned")), s.launch_borrowed(child("borrowed"))] };
    for job in refusing(2, "had finished", launches).await {
        assert!(job.is_cancelled());
        job.join().await;
        assert_eq!(cancel_cause(&job), Some(CancelCause::ScopeFinished));
    }
    let spawns = async { [s.spawn(async { 1 }), s.spawn_borrowed(async { 1 })] };
    for deferred in refusing(2, "had finished", spawns).await {
        assert_eq!(Ending::of(&deferred.outcome().await), Ending::Cancel);
    }
    let mut events = log.texts();
    events.sort();
    assert_eq!(events, ["borrowed", "owned"]);
}

#[coscope::test]
async fn cleanup_that_is_launched_into_a_finished_scope_still_runs() {
    let log = Log::new();
    let armed = |millis, name| finally(log.after(0, "body"), log.after(millis, name));
    let s = finished_scope().await;
    let launches = scope(async |_| {
        s.launch(armed(5, "owned"));
        s.launch_borrowed(armed(7, "borrowed"));
    });
    refusing(2, "had finished", launches).await;
    shutdown(ms(100)).await.unwrap();
    assert_eq!(log.timed(), ["owned@5", "borrowed@7"]);
}

#[coscope::test]
async fn a_borrowed_child_of_a_dropped_scope_is_dropped_without_running() {
    let log = Log::new();
    let mut escaped = None;
    let mut dropped = Box::pin(scope(async |s| {
        s.launch(holder(&log, 5, "child"));
        escaped = Some(s);
        crate::support::work::forever().await;
    }));
    assert!(poll!(&mut dropped).is_pending());
    drop(dropped);
    let late = async { escaped.unwrap().launch_borrowed(async { log.push("ran") }) };
    assert!(refusing(1, "had been dropped", late).await.is_cancelled());
    log.after(10, "waited").await;
    assert_eq!(log.timed(), ["child@5", "waited@10"]);
}

#[test]
fn the_borrowed_children_of_a_leaked_scope_never_run_again() {
    let mut idle = std::task::Context::from_waker(std::task::Waker::noop());
    let polls = AtomicUsize::new(0);
    let escaped = std::sync::Mutex::new(None);
    {
        let local = String::from("freed");
        let mut leaked = Box::pin(scope(async |s| {
            s.launch_borrowed(poll_fn(|cx| {
                polls.fetch_add(1, SeqCst);
                assert_eq!(local, "freed");
                *escaped.lock().unwrap() = Some((cx.waker().clone(), Job::current().unwrap()));
                Poll::Pending
            }));
        }));
        assert!(leaked.as_mut().poll(&mut idle).is_pending());
        // Keeps this one future reachable, so that a leak checker passes over it.
        static LEAKED: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());
        LEAKED.store(std::ptr::from_ref(&*leaked).cast_mut().cast(), SeqCst);
        std::mem::forget(leaked);
    }
    let (waker, job) = escaped.into_inner().unwrap().unwrap();
    waker.wake_by_ref();
    job.cancel();
    waker.wake();
    assert_eq!((job.state(), polls.into_inner()), (JobState::Cancelling, 1));
}

#[coscope::test]
async fn wakers_and_handles_that_outlive_their_jobs_keep_nothing_alive() {
    let captured = Arc::new(());
    let own_waker = || {
        let captured = captured.clone();
        poll_fn(move |cx| {
            let _captured = &captured;
            Poll::Ready(cx.waker().clone())
        })
    };
    let handles = scope(async |s| [s.spawn(own_waker()), s.spawn_borrowed(own_waker())]).await;
    assert_eq!(Arc::strong_count(&captured), 1);
    for handle in handles {
        let job = Job::clone(&handle);
        let waker = handle.await;
        waker.wake_by_ref();
        job.cancel();
        std::thread::spawn(move || waker.wake()).join().unwrap();
        yield_now().await;
        assert_eq!(
            (job.state(), job.parent(), job.children()),
            (JobState::Completed, None, vec![])
        );
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Handle {
    DroppedEarly,
    DroppedLate,
    KeptPastTheScope,
    Read,
}

/// Runs one child whose capture and output record their drops.
async fn drops(ending: Ending, handle: Handle, borrowed: bool) -> Vec<String> {
    let log = Log::new();
    let (captured, inside) = (log.on_drop("capture"), log.clone());
    let child = async move {
        let _captured = captured;
        ending.reach().await.map(|()| inside.on_drop("value"))
    };
    let kept = supervisor_scope(async |s| {
        let s = s.with(log.handler());
        let mut deferred = Some(if borrowed { s.spawn_borrowed(child) } else { s.spawn(child) });
        deferred.take_if(|_| handle == Handle::DroppedEarly);
        delay(ms(10)).await;
        if ending == Ending::Cancel {
            s.cancel_children();
        }
        delay(ms(10)).await;
        deferred.take_if(|_| handle == Handle::DroppedLate);
        if let Some(read) = deferred.take_if(|_| handle == Handle::Read) {
            assert_eq!(Ending::of(&read.await), ending);
        }
        deferred
    })
    .await;
    delay(ms(10)).await;
    drop(kept);
    log.timed()
}

#[coscope::test]
async fn captures_values_and_failures_are_dropped_once_and_as_early_as_possible() {
    let handles = [
        (Handle::DroppedEarly, 10),
        (Handle::DroppedLate, 20),
        (Handle::Read, 20),
        (Handle::KeptPastTheScope, 30),
    ];
    for ending in Ending::ALL {
        for (handle, at) in handles {
            let output = match ending {
                Ending::Value => Some("value"),
                Ending::Error if handle != Handle::Read => Some("handled error"),
                Ending::Panic if handle != Handle::Read => Some("handled panic"),
                _ => None,
            };
            let mut expected = vec!["capture@10".to_owned()];
            expected.extend(output.map(|output| format!("{output}@{at}")));
            for borrowed in [false, true] {
                let case = format!("{ending:?}, {handle:?}, borrowed: {borrowed}");
                assert_eq!(drops(ending, handle, borrowed).await, expected, "{case}");
            }
        }
    }
}
