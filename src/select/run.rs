//! Running a select. Each poll shuts the claim, attempts every clause, and then opens the claim and
//! registers them: see `wait/claim.rs`.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use futures_util::future::Either;
use pin_project_lite::pin_project;
use smallvec::SmallVec;

use super::Clauses;
use super::clause::{Clause, caller_is_unwinding};
use crate::combine::{RaceBranches, Unread, race};
use crate::frame::current;
use crate::job::budget::Precedence;
use crate::job::{Site, Waiting, budget};
use crate::wait::Claim;

/// Waits for the first of `clauses`, and gives its output once the others are withdrawn and have
/// unwound. Of those that are ready together, the first listed wins. See [the module](super).
///
/// # Panics
/// If there is no clause, or if it both sends to and receives from one channel.
///
/// # Cancellation
/// Nothing is received, and a value that had not been taken is back in its slot. If a clause had
/// already won and a loser is still cleaning up, the winner's output is returned after that.
#[track_caller]
#[inline]
pub fn select<C, Set, T>(clauses: C) -> impl Future<Output = T>
where
    C: Clauses<Set = Set, Output = T>,
    Set: Clause<Output = T>,
{
    run(clauses.into_set(Location::caller()), false)
}

/// Like [`select`], but of the clauses that are ready together, a random one wins.
///
/// # Panics
/// As `select` does.
///
/// # Cancellation
/// As for `select`.
#[doc(alias = "selectUnbiased")]
#[track_caller]
pub fn select_unbiased<C, Set, T>(clauses: C) -> impl Future<Output = T>
where
    C: Clauses<Set = Set, Output = T>,
    Set: Clause<Output = T>,
{
    run(clauses.into_set(Location::caller()), true)
}

#[track_caller]
#[inline]
fn run<Set: Clause<Output = T>, T>(set: Set, shuffle: bool) -> impl Future<Output = T> {
    assert!(set.leaves() > 0, "a `select` needs at least one clause");
    let mut order = SmallVec::new();
    if shuffle {
        order.extend(0..u32::try_from(set.leaves()).expect("a `select` has under 2^32 clauses"));
        fastrand::shuffle(&mut order);
    }
    let selecting = Selecting {
        set,
        order,
        claim: None,
        channels: 0,
        is_decided: false,
        precedence: Precedence::default(),
        site: Location::caller(),
    };
    if Set::OWNS_FUTURE { Either::Left(race(selecting)) } else { Either::Right(selecting) }
}

pin_project! {
    struct Selecting<Set> {
        #[pin]
        set: Set,
        // Empty for the order as listed.
        order: SmallVec<[u32; 8]>,
        // Made when the select first has to wait.
        claim: Option<Claim>,
        // How many of the clauses are on channels, once it has a claim.
        channels: u32,
        is_decided: bool,
        precedence: Precedence,
        site: Site,
    }
}

impl<Set: Clause> Selecting<Set> {
    #[inline]
    fn poll_winner<const IN_RACE: bool>(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Set::Output> {
        let mut this = self.project();
        if let Some(leaf) = this.claim.as_ref().and_then(Claim::shut) {
            return this.set.attempt::<IN_RACE>(leaf, cx);
        }
        let order =
            (0..this.set.leaves()).map(|i| this.order.get(i).map_or(i, |&leaf| leaf as usize));
        let has_futures = Set::OWNS_FUTURE || Set::LENDS;
        let (pauses, mut round) = (budget::pauses(), has_futures.then(|| this.precedence.begin()));
        for leaf in order.clone() {
            let polled = this.set.as_mut().attempt::<IN_RACE>(leaf, cx);
            // A clause that has paused is ready, and no later one may overtake it.
            if polled.is_ready() || budget::pauses() != pauses {
                return polled;
            }
            if round.as_mut().is_some_and(|round| round.holds_back(cx)) {
                return Poll::Pending;
            }
        }
        let claim = this.claim.get_or_insert_with(|| {
            *this.channels = refuse_both_ends(&*this.set, this.site);
            Claim::new()
        });
        claim.open();
        for leaf in order {
            if this.set.as_mut().register(leaf, &|| claim.ticket(leaf), cx).is_ready() {
                cx.waker().wake_by_ref();
                break;
            }
        }
        current::note(Waiting::Select.on((*this.channels).into()).with(cx.waker()));
        Poll::Pending
    }

    /// When cancelled, a value that was handed over goes back as its clause is withdrawn.
    fn give_up<const IN_RACE: bool>(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(claim) = &self.claim {
            claim.shut();
        }
        self.project().set.withdraw::<IN_RACE>(cx)
    }
}

/// Such a select would keep calling itself to a rendezvous. Gives the number of clauses on channels.
fn refuse_both_ends(set: &impl Clause, site: Site) -> u32 {
    let mut uses = SmallVec::new();
    set.channels(&mut uses);
    if uses.iter().any(|&(_, sends)| sends) {
        uses.sort_unstable();
        assert!(
            !uses.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[0].1 != pair[1].1),
            "the `select` at {site} waits both to send to and to receive from one channel"
        );
    }
    uses.len() as u32
}

/// Unless it owns a future, it has nothing to cancel, and needs no frame.
impl<Set: Clause> Future for Selecting<Set> {
    type Output = Set::Output;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Set::Output> {
        if Set::LENDS && caller_is_unwinding(cx) {
            let _ = self.give_up::<false>(cx);
            return Poll::Pending;
        }
        ready!(budget::spend(cx));
        let winner =
            ready!(current::forgetting_waits_if_ready(|| self.as_mut().poll_winner::<false>(cx)));
        let _ = self.project().set.withdraw::<false>(cx);
        Poll::Ready(winner)
    }
}

/// As the branches of a race: the winner, and then the end once the losers have unwound.
impl<Set: Clause> Stream for Selecting<Set> {
    type Item = Set::Output;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Set::Output>> {
        if !self.is_decided && !current::is_stopping() {
            ready!(budget::spend(cx));
            let winner = ready!(self.as_mut().poll_winner::<true>(cx));
            *self.project().is_decided = true;
            return Poll::Ready(Some(winner));
        }
        self.give_up::<true>(cx).map(|()| None)
    }
}

impl<Set: Clause> RaceBranches for Selecting<Set> {
    type Value = Set::Output;
    type Set = Self;
    const LENDS: bool = Set::LENDS;

    fn into_set(self, _: Site, _: Unread<Self::Value>) -> Self {
        self
    }
}
