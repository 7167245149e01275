//! Restarts, as an Erlang supervisor makes them.

use std::fmt::Debug;
use std::future::poll_fn;
use std::panic::Location;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};

use crate::block::{Framed, raise};
use crate::frame::{Frame, Role, current};
use crate::job::{Failure, erase};
use crate::retry::{Backoff, Rules, Tries, ends_before};
use crate::scope::{draining, end_of_drain};
use crate::sys::send::Send;
use crate::time::delay;

/// Runs the future that `start` makes, and a new one after each error or panic, for as long as `policy`
/// allows. Launch it like any other child.
///
/// A run has unwound, with its children and its cleanup, before the wait for the next begins. Its failure
/// goes to the [`FailureHandler`](crate::FailureHandler), and dumps show the count and the last one. When the
/// policy gives up, that failure is this future's own, and so fails a `try_scope`.
///
/// No wait outlasts a [drain](crate::OwnedScope::shutdown). The next run begins at once if the drain starts
/// during the wait, or would end before it. That happens once, and for another such wait it gives up.
///
/// The closures of the policy take a [`Failure`], which may be a panic, and not an `E`.
///
/// ```
/// use coscope::children::restarting;
/// use coscope::retry::Backoff;
/// use coscope::{FailureHandler, try_scope};
/// use std::time::Duration;
///
/// async fn consume_queue() -> Result<(), &'static str> {
///     Err("connection reset")
/// }
///
/// # coscope::test::run_test(async {
/// let three_a_minute = Backoff::exponential(3, Duration::from_secs(1)).within(Duration::from_secs(60));
/// let log = FailureHandler::new(|failure| eprintln!("restarting: {failure}"));
/// let service = try_scope(async |s| {
///     s.with(log).launch(restarting(three_a_minute, consume_queue));
///     Ok(())
/// });
/// assert_eq!(service.await, Err("connection reset"));
/// assert_eq!(coscope::test::current_time(), Duration::from_secs(1 + 2 + 4));
/// # });
/// ```
///
/// # Errors
/// With the last run's error. Its panic is resumed.
///
/// # Cancellation
/// The run is cancelled, and no other begins.
#[doc(alias = "supervise", alias = "Supervisor")]
#[track_caller]
pub fn restarting<R, T, E, Fut>(
    policy: impl Into<Backoff<R>>,
    mut start: impl FnMut() -> Fut,
) -> impl Future<Output = Result<T, E>>
where
    R: Rules<Failure>,
    E: Debug + Send + 'static,
    Fut: Future<Output = Result<T, E>>,
{
    let (site, mut tries) = (Location::caller(), Tries::new(policy.into()));
    async move {
        let mut has_hurried = false;
        loop {
            tries.begin();
            *tries.has_progressed() = true;
            let ended = {
                let mut run =
                    pin!(Framed::new(async { start().await }, Frame::new(Role::Plain, site)));
                poll_fn(|cx| run.as_mut().poll_result(cx, erase)).await
            };
            let failure = match ended {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            let drain = end_of_drain();
            let fit = |wait| match drain.is_none_or(|end| ends_before(wait, end)) {
                true => Some(wait),
                false => (!std::mem::replace(&mut has_hurried, true)).then_some(Duration::ZERO),
            };
            let Some(wait) = tries.fitted_wait_after(failure.as_failure(), fit) else {
                return raise(Err(failure));
            };
            let summary = failure.as_failure().summary();
            current::with_coroutine(|job| job.map(|job| job.record_restart(summary)));
            drop(failure);
            if drain.is_some() {
                delay(wait).await;
            } else if let Either::Right(_) = select(pin!(delay(wait)), pin!(draining())).await {
                has_hurried = true;
            }
        }
    }
}
