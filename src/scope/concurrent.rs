//! Joining and racing futures, with cancellation that reaches each on its own.

use std::fmt::Debug;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use pin_project_lite::pin_project;

use super::block::{Block, deliver};
use super::branches::{Gather, Unread};
use super::policy::{Plain, Split, Try, erase};
use super::scopes::deliver_result;
use super::{JoinBranches, RaceBranches};
use crate::job::provisional::{is_provisional, with_frame};
use crate::job::{CancelCause, Ended, Node, Site, Undelivered, current, park};

/// Runs futures concurrently in the caller's task, and gives all their values. They may borrow, and
/// need not be `Send`.
///
/// Prefer it to `tokio::join!` around scopes and cleanup: there, a cancelled branch keeps running
/// for as long as its sibling is cleaning up. A panic cancels the other branches, and is resumed
/// once they have unwound.
///
/// ```
/// # coscope::test::run_test(async {
/// assert_eq!(coscope::join((async { 1 }, async { "two" })).await, (1, "two"));
/// # });
/// ```
///
/// # Cancellation
/// Every branch is cancelled, and the caller waits for them to unwind.
#[doc(alias = "joinAll", alias = "join_all")]
#[track_caller]
pub fn join<B, Set, V, T>(branches: B) -> impl Future<Output = T>
where
    B: JoinBranches<Plain, Set = Set, Values = T>,
    Set: Gather<Values = V>,
{
    let site = Location::caller();
    Group::new(All { set: branches.into_set(site), arrange: B::arrange }, site, deliver)
}

/// Like [`join`], for futures that return `Result<_, E>`.
///
/// The first `Err` cancels the other branches, and is returned once they have unwound. Later ones
/// go to the failure handler.
///
/// # Cancellation
/// As for [`join`], except that a branch that fails while it is being cancelled gives its `Err`.
#[track_caller]
pub fn try_join<B, Set, V, T, E>(branches: B) -> impl Future<Output = Result<T, E>>
where
    B: JoinBranches<Try<E>, Set = Set, Values = T>,
    Set: Gather<Values = V>,
    E: Debug + Send + 'static,
{
    let site = Location::caller();
    Group::new(All { set: branches.into_set(site), arrange: B::arrange }, site, deliver_result)
}

/// Runs futures concurrently in the caller's task, and gives the output of the first to end, once
/// the others have been cancelled and have unwound. Of those that are ready at the start, the first
/// listed wins.
///
/// An output is only a value here, so one that a loser returns while it unwinds is dropped. For
/// futures of different output types, use [`select`](crate::select::select).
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
    let site = Location::caller();
    Group::new(First::new(branches, Ok, None), site, deliver)
}

/// Like [`race`], but the first `Ok` wins. If every branch fails, it gives the first `Err`. Each
/// error that is not returned goes to the failure handler.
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
    let site = Location::caller();
    let report = |output| {
        drop(erase::<T, E>(output).map_err(|error| in_frame(|own| Undelivered::error(error, own))));
    };
    Group::new(First::new(branches, erase, Some(report)), site, deliver_result)
}

pin_project! {
    /// The frame around the branches.
    pub(super) struct Group<F, T, R> {
        #[pin]
        block: Block<F, T>,
        site: Site,
        is_entered: bool,
        deliver: fn(&Context<'_>, Ended<T>) -> Poll<R>,
    }
}

impl<F, T, R> Group<F, T, R> {
    pub(super) fn new(body: F, site: Site, deliver: fn(&Context<'_>, Ended<T>) -> Poll<R>) -> Self {
        Self { block: Block::new(body), site, is_entered: false, deliver }
    }
}

impl<F: Future<Output = T>, T, R> Future for Group<F, T, R> {
    type Output = R;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<R> {
        let this = self.project();
        // Cancelled code enters no block.
        if !*this.is_entered && current::is_cancelled() {
            return park(cx);
        }
        *this.is_entered = true;
        let ended = ready!(this.block.poll_provisionally(cx, this.site, Ok));
        (this.deliver)(cx, ended)
    }
}

pin_project! {
    struct All<Set, V, T> {
        #[pin]
        set: Set,
        arrange: fn(V) -> T,
    }
}

impl<Set: Gather<Values = V>, V, T> Future for All<Set, V, T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let mut this = self.project();
        ready!(this.set.as_mut().poll_all(cx));
        Poll::Ready((this.arrange)(this.set.take().expect("every branch has given its value")))
    }
}

pin_project! {
    struct First<Set, R, T> {
        #[pin]
        set: Set,
        split: fn(R) -> Split<T>,
        winner: Option<T>,
        first_error: Option<Undelivered>,
    }
}

impl<Set, R, T> First<Set, R, T> {
    #[track_caller]
    fn new(
        branches: impl RaceBranches<Set = Set, Value = R>,
        split: fn(R) -> Split<T>,
        unread: Unread<R>,
    ) -> Self {
        let set = branches
            .into_set(Location::caller(), unread)
            .expect("a race needs at least one branch");
        Self { set, split, winner: None, first_error: None }
    }
}

impl<Set: Stream<Item = R>, R, T> Future for First<Set, R, T> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let mut this = self.project();
        let all_ended = loop {
            match this.set.as_mut().poll_next(cx).map(|output| output.map(*this.split)) {
                // With no frame open, the losers hold nothing back.
                Poll::Ready(Some(Ok(value))) if is_provisional() => return Poll::Ready(value),
                Poll::Ready(Some(Ok(value))) => {
                    this.winner.get_or_insert(value);
                    in_frame(|frame| frame.cancel(CancelCause::LostRace));
                }
                Poll::Ready(Some(Err(error))) => {
                    this.first_error
                        .get_or_insert(in_frame(|frame| Undelivered::error(error, frame)));
                }
                ended => break ended.is_ready(),
            }
        };
        // With no hold left, the frame would drop us before the unstarted branches were reached.
        if let Some(winner) = this.winner.take_if(|_| all_ended || !in_frame(Node::has_holds)) {
            return Poll::Ready(winner);
        }
        if all_ended
            && let Some(error) = this.first_error.take().filter(|_| !current::is_cancelled())
        {
            error.fail_current_frame();
        }
        Poll::Pending
    }
}

fn in_frame<T>(f: impl FnOnce(&Node) -> T) -> T {
    with_frame(|frame| f(frame.expect("a race runs inside its frame")))
}
