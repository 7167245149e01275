//! Awaiting a callback.

use std::sync::mpsc;

use coscope::{
    Continuation, Deferred, Dispatcher, Job, NeverResumed, Spawner, run_blocking, scope,
    suspend_cancellable, try_scope, with_timeout, yield_now,
};
use futures_util::FutureExt;

use crate::support::{Log, ms, within_time_limit};

type Event = Result<u32, NeverResumed>;

/// A wait on a listener API, and where its continuation arrives.
fn listen(log: &Log) -> (impl Future<Output = Event> + use<>, mpsc::Receiver<Continuation<u32>>) {
    let (log, (register, listeners)) = (log.clone(), mpsc::channel());
    let wait = suspend_cancellable(move |continuation| {
        register.send(continuation).unwrap();
        move || log.push("removed")
    });
    (wait, listeners)
}

async fn suspended_waiter(s: &Spawner, log: &Log) -> (Deferred<Event>, Continuation<u32>) {
    let (wait, listeners) = listen(log);
    let waiter = s.spawn(wait);
    yield_now().await;
    (waiter, listeners.try_recv().unwrap())
}

#[test]
fn another_thread_resumes_the_waiter_and_nothing_is_undone() {
    let log = Log::new();
    let (wait, listeners) = listen(&log);
    let api = std::thread::spawn(move || listeners.recv().unwrap().resume(7));
    assert_eq!(within_time_limit(|| run_blocking(wait)), Ok(7));
    assert_eq!((api.join().unwrap(), log.texts()), (Ok(()), vec![]));
}

#[coscope::test]
async fn a_timeout_removes_the_listener_and_a_late_resume_gets_its_value_back() {
    let log = Log::new();
    let (wait, listeners) = listen(&log);
    assert!(with_timeout(ms(100), wait).await.is_err());
    assert_eq!(listeners.try_recv().unwrap().resume(7), Err(7));
    assert_eq!(log.timed(), ["removed@100"]);
}

#[test]
fn a_foreign_drop_removes_the_listener() {
    let log = Log::new();
    let (wait, _listeners) = listen(&log);
    assert_eq!(wait.now_or_never(), None);
    assert_eq!(log.texts(), ["removed"]);
}

#[coscope::test]
async fn a_cancelled_caller_registers_nothing() {
    let log = Log::new();
    let (wait, listeners) = listen(&log);
    let caller = async {
        Job::current().unwrap().cancel();
        wait.await
    };
    assert_eq!(scope(|s| s.spawn(caller).outcome()).await.ok(), None);
    assert_eq!((listeners.try_iter().count(), log.texts()), (0, vec![]));
}

#[coscope::test]
async fn a_dropped_continuation_is_an_error() {
    scope(async |s| {
        let (waiter, continuation) = suspended_waiter(&s, &Log::new()).await;
        drop(continuation);
        assert_eq!(waiter.await, Err(NeverResumed));
    })
    .await;
}

#[coscope::test]
async fn exactly_one_of_the_waiter_and_the_rescue_gets_the_value() {
    let cases: [(&[&str], &[&str]); 4] = [
        (&["resume"], &["got 7"]),
        (&["resume", "cancel"], &["rescued 7", "removed"]),
        (&["cancel", "resume"], &["rescued 7", "removed"]),
        (&["cancel", "join", "resume"], &["removed", "rescued 7"]),
    ];
    for (steps, expected) in cases {
        let log = Log::new();
        scope(async |s| {
            let (waiter, continuation) = suspended_waiter(&s, &log).await;
            let rescuer = log.clone();
            let rescue = move |value| rescuer.push(format!("rescued {value}"));
            let mut resume = Some(|| continuation.resume_or(7, rescue));
            for &step in steps {
                match step {
                    "cancel" => waiter.cancel(),
                    "join" => waiter.join().await,
                    _ => resume.take().unwrap()(),
                }
            }
            if let Some(event) = waiter.outcome().await.ok() {
                log.push(format!("got {}", event.unwrap()));
            }
        })
        .await;
        assert_eq!(log.texts(), expected, "{steps:?}");
    }
}

#[test]
fn a_sibling_does_not_see_the_continuation_of_a_failing_child_dropped() {
    within_time_limit(|| {
        let log = Log::new();
        let (wait, listeners) = listen(&log);
        let ended = run_blocking(try_scope(async |s| {
            s.with(Dispatcher::io()).launch(async move {
                drop(listeners.recv());
                // The waiter has time to run before the scope hears of the failure.
                std::thread::sleep(ms(20));
                Err("cause")
            });
            wait.await.map_err(|NeverResumed| "never resumed")
        }));
        assert_eq!(ended, Err("cause"));
    });
}
