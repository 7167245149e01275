//! Small pieces of work, and ways to launch and describe them.

use std::fmt::Debug;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use coscope::test::run_test;
use coscope::{Deferred, Job, Outcome, Scope, delay, finally, scope, with_timeout};
use futures_util::future::select;

use super::{Log, ms};

pub(crate) type Fallible<T = ()> = Result<T, &'static str>;

pub(crate) async fn forever() {
    delay(Duration::MAX).await;
}

pub(crate) async fn after<T>(millis: u64, value: T) -> T {
    delay(ms(millis)).await;
    value
}

pub(crate) async fn fail_after(millis: u64, error: &'static str) -> Fallible {
    after(millis, Err(error)).await
}

pub(crate) async fn ok<T>(work: impl Future<Output = T>) -> Fallible<T> {
    Ok(work.await)
}

/// Waits until it is cancelled, cleans up for `millis`, and then records `text`.
pub(crate) fn lingering(log: &Log, millis: u64, text: &str) -> impl Future<Output = ()> + use<> {
    let cleanup = log.after(millis, text);
    async { finally(forever(), cleanup).await }
}

/// Waits until it is cancelled, and then fails after cleaning up for `millis`.
pub(crate) async fn failing_cleanup(millis: u64, error: &'static str) -> Fallible {
    finally(ok(forever()), fail_after(millis, error)).await
}

/// Records `before`, waits 10 ms and records `after`.
pub(crate) fn two_steps(log: &Log) -> impl Future<Output = ()> + use<> {
    let (first, second) = (log.after(0, "before"), log.after(10, "after"));
    async {
        first.await;
        second.await;
    }
}

/// A scope whose body launches `children` and returns.
pub(crate) async fn parent_of(
    children: impl IntoIterator<Item = impl Future<Output = ()> + Send + 'static>,
) {
    scope(async |s| children.into_iter().for_each(|child| drop(s.launch(child)))).await;
}

pub(crate) fn cancel_own_job() {
    Job::current().unwrap().cancel();
}

pub(crate) fn describe<T: Debug, E: Debug>(outcome: Outcome<T, E>) -> String {
    match outcome {
        Outcome::Cancelled(cancelled) => format!("Cancelled({:?})", cancelled.cause()),
        other => format!("{other:?}"),
    }
}

#[track_caller]
pub(crate) fn ending(job: &Job) -> String {
    describe(job.try_outcome().expect("the job should have finished"))
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Owned,
    Borrowed,
    Local,
}

impl Kind {
    pub(crate) fn launch(
        self,
        s: &Scope<'_>,
        child: impl Future<Output = ()> + Send + 'static,
    ) -> Job {
        match self {
            Self::Owned => s.launch(child),
            Self::Borrowed => s.launch_borrowed(child),
            Self::Local => s.launch_local(child),
        }
    }

    pub(crate) fn spawn<T: Send + 'static>(
        self,
        s: &Scope<'_>,
        child: impl Future<Output = T> + Send + 'static,
    ) -> Deferred<T> {
        match self {
            Self::Owned => s.spawn(child),
            Self::Borrowed => s.spawn_borrowed(child),
            Self::Local => s.spawn_local(child),
        }
    }
}

/// Runs `body` in a scope, once for each kind of child, and checks what was logged by the end.
#[track_caller]
pub(crate) fn each_kind(expected: &[&str], body: impl AsyncFn(Kind, Scope<'static>, &Log)) {
    for kind in [Kind::Owned, Kind::Local, Kind::Borrowed] {
        println!("{kind:?} children");
        let events = run_test(async {
            let log = Log::new();
            scope(|s| body(kind, s, &log)).await;
            log.timed()
        });
        assert_eq!(events, expected, "{kind:?} children");
    }
}

/// Waits to be cancelled, and then cleans up for `millis` and records `text`.
pub(crate) fn holder(
    log: &Log,
    millis: u64,
    text: &str,
) -> impl Future<Output = ()> + Send + use<> {
    finally(pending::<()>(), log.after(millis, text))
}

/// Cancels `body` after `millis`, and records when it has unwound.
pub(crate) async fn time_out<T>(log: &Log, millis: u64, body: impl Future<Output = T>) {
    assert!(with_timeout(ms(millis), body).await.is_err(), "it should have timed out");
    log.push("timed out");
}

/// Drops `body` after `millis` without cancelling it first, as a foreign timeout does.
pub(crate) async fn drop_after<T>(millis: u64, body: impl Future<Output = T>) {
    select(pin!(body), pin!(delay(ms(millis)))).await;
}

pub(crate) async fn panic_after(millis: u64, message: &'static str) {
    delay(ms(millis)).await;
    panic!("{message}");
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Value,
    Error,
    Panic,
    Cancel,
}

impl Ending {
    pub(crate) const ALL: [Self; 4] = [Self::Value, Self::Error, Self::Panic, Self::Cancel];

    /// Ends this way after 10 ms, except that cancelling is up to the caller.
    pub(crate) async fn reach(self) -> Result<(), &'static str> {
        match self {
            Self::Value => delay(ms(10)).await,
            Self::Error => fail_after(10, "error").await?,
            Self::Panic => panic_after(10, "panic").await,
            Self::Cancel => pending().await,
        }
        Ok(())
    }

    pub(crate) fn of<T, E>(outcome: &Outcome<T, E>) -> Self {
        match outcome {
            Outcome::Completed(_) => Self::Value,
            Outcome::Failed(_) => Self::Error,
            Outcome::Panicked(_) => Self::Panic,
            Outcome::Cancelled(_) => Self::Cancel,
        }
    }

    /// Runs `body` as a job, which is cancelled after 10 ms if that is the ending. Checks that the
    /// job ends this way.
    pub(crate) async fn expect_of(
        self,
        body: impl Future<Output = Result<(), &'static str>> + Send,
    ) {
        let outcome = coscope::supervisor_scope(async |s| {
            let job = s.spawn_borrowed(body);
            if self == Self::Cancel {
                delay(ms(10)).await;
                job.cancel();
            }
            job.await
        });
        assert_eq!(Self::of(&outcome.await), self);
    }
}

/// Never ends by itself. Once cancelled, it takes `millis` to record `text`.
pub(crate) async fn until_cancelled<T>(log: &Log, millis: u64, text: &str) -> T {
    finally(pending::<T>(), log.after(millis, text)).await
}
