//! Waiting for the first of several futures.

use std::fmt::Debug;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::Stream;
use pin_project_lite::pin_project;

use super::RaceBranches;
use super::group::{InGroup, group, group_frame};
use crate::block::{raise, resume};
use crate::frame::{Frame, current};
use crate::job::{CancelCause, Site, Split, Undelivered, erase};
use crate::sys::send::Send;

/// Runs futures concurrently in the caller's task, and gives the output of the first to end, once
/// the others have been cancelled and have unwound. Of those that are ready at the start, the first
/// listed wins.
///
/// An output is only a value here, so one that a loser returns while it unwinds is dropped; if it is an
/// `Err`, the failure handler is told. For
/// futures of different output types, use [`select`](crate::select::select). A branch that is only borrowed,
/// such as `&mut future`, is not cancelled, and can be resumed.
///
/// ```
/// use coscope::{delay, race};
/// use std::time::Duration;
///
/// async fn mirror(millis: u64) -> u64 {
///     delay(Duration::from_millis(millis)).await;
///     millis
/// }
///
/// # coscope::test::run_test(async {
/// assert_eq!(race([mirror(800), mirror(300), mirror(600)]).await, 300);
/// # });
/// ```
///
/// # Panics
/// If there is no branch.
///
/// # Cancellation
/// Every branch is cancelled, and the caller waits for them to unwind. If one had already won, its
/// output is returned.
#[track_caller]
pub fn race<B, Set, T>(branches: B) -> impl Future<Output = T>
where
    B: RaceBranches<Set = Set, Value = T>,
    Set: Stream<Item = T>,
{
    let site = checked_site(&branches);
    first(branches.into_set(site, None), group_frame(B::LENDS, site), Ok, resume)
}

/// Like [`race`], but the first `Ok` wins. The errors before it were tolerated, and are dropped.
///
/// If every branch fails, it gives the first `Err`, and the others go to the failure handler. So does that
/// of a loser that fails while it unwinds.
///
/// # Panics
/// If there is no branch.
///
/// # Cancellation
/// As for [`race`].
#[track_caller]
pub fn race_ok<B, Set, T, E>(branches: B) -> impl Future<Output = Result<T, E>>
where
    B: RaceBranches<Set = Set, Value = Result<T, E>>,
    Set: Stream<Item = Result<T, E>>,
    E: Debug + Send + 'static,
{
    let site = checked_site(&branches);
    let report = |output| drop(erase::<T, E>(output).map_err(current::failure));
    first(branches.into_set(site, Some(report)), group_frame(B::LENDS, site), erase, raise)
}

/// A function of its own, so that in a debug build its copies of the branches and `into_set`'s are not on
/// the stack together.
#[inline]
fn first<Set, R, T>(
    set: Set,
    mut frame: Frame,
    split: fn(R) -> Split<T>,
    deliver: fn(Result<T, Undelivered>) -> R,
) -> InGroup<First<Set, R, T>, T, R> {
    group!(
        First { set, split, winner: None, errors: Vec::new(), site: frame.site() },
        frame,
        deliver
    )
}

#[track_caller]
fn checked_site(branches: &impl RaceBranches) -> Site {
    assert!(!branches.is_empty(), "a race needs at least one branch");
    Location::caller()
}

pin_project! {
    struct First<Set, R, T> {
        #[pin]
        set: Set,
        split: fn(R) -> Split<T>,
        winner: Option<T>,
        errors: Vec<Undelivered>,
        site: Site,
    }

    impl<Set, R, T> PinnedDrop for First<Set, R, T> {
        #[inline]
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            current::drop_unread(this.site, this.winner.take());
        }
    }
}

impl<Set: Stream<Item = R>, R, T> Future for First<Set, R, T> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let mut this = self.project();
        let all_ended = loop {
            match this.set.as_mut().poll_next(cx).map(|output| output.map(*this.split)) {
                Poll::Ready(Some(Ok(value))) => {
                    if this.winner.is_none() {
                        current::pass_on_unread();
                        this.errors.drain(..).for_each(Undelivered::dismiss);
                        *this.winner = Some(value);
                    }
                    current::cancel(CancelCause::LostRace);
                    if !current::has_holders() {
                        break false;
                    }
                }
                Poll::Ready(Some(Err(error))) => {
                    current::pass_on_unread();
                    this.errors.push(current::failure(error));
                }
                ended => break ended.is_ready(),
            }
        };
        // With no holder left, the frame would drop the winner along with the losers.
        if let Some(winner) = this.winner.take_if(|_| all_ended || !current::has_holders()) {
            return Poll::Ready(winner);
        }
        if all_ended && !current::is_stopping() {
            this.errors.drain(..).for_each(current::fail);
        }
        Poll::Pending
    }
}
