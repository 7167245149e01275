//! Waiting for all of several futures.

use std::fmt::Debug;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::JoinBranches;
use super::branches::Gather;
use super::group::{group, group_frame};
use crate::block::{raise, resume};
use crate::frame::current;
use crate::scope::policy::{Plain, Try};
use crate::sys::send::Send;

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
#[inline]
pub fn join<B, Set, V, T>(branches: B) -> impl Future<Output = T>
where
    B: JoinBranches<Plain, Set = Set, Values = T>,
    Set: Gather<Values = V>,
{
    let site = Location::caller();
    group!(
        All { set: branches.into_set(site), arrange: B::arrange },
        group_frame(B::LENDS, site),
        resume
    )
}

/// Like [`join`], for futures that return `Result<_, E>`.
///
/// The first `Err` cancels the other branches, and is returned once they have unwound. Later ones
/// go to the failure handler.
///
/// # Cancellation
/// As for [`join`], except that a branch that fails while it is being cancelled gives its `Err`.
#[track_caller]
#[inline]
pub fn try_join<B, Set, V, T, E>(branches: B) -> impl Future<Output = Result<T, E>>
where
    B: JoinBranches<Try<E>, Set = Set, Values = T>,
    Set: Gather<Values = V>,
    E: Debug + Send + 'static,
{
    let site = Location::caller();
    group!(
        All { set: branches.into_set(site), arrange: B::arrange },
        group_frame(B::LENDS, site),
        raise
    )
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
        current::pass_on_unread();
        Poll::Ready((this.arrange)(this.set.take().expect("every branch has given its value")))
    }
}
