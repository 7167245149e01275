//! Small pieces of work, and ways to launch and describe them.

use std::fmt::Debug;
use std::time::Duration;

use coscope::test::run_test;
use coscope::{Deferred, Job, Outcome, Scope, delay, finally, scope};

use crate::support::{Log, ms};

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
