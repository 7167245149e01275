//! Makes a loop over always-ready operations yield, and so notice cancellation and let others run.
//!
//! A poll has coscope's budget and tokio's. Coscope's refills when it runs out, so the next branch of a join
//! has one too. Tokio's does not, which [`FairShare`] makes up for.
//!
//! An operation that yields lets a later branch of a select overtake it, which [`Precedence`] prevents in coscope's.
//! Tokio's `select!` looks only at its own budget. Spending that too would starve the siblings of a busy loop, and in
//! tokio's tasks nothing shows when a poll begins.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll};

use crate::sys::coop;
use crate::sys::sync::const_thread_local;

/// As many as tokio allows. A value of a flow is one, since its collector may take any time over it.
pub(crate) const PER_POLL: u32 = 128;

struct Budget {
    left: Cell<u32>,
    /// Zero while there is a referee.
    allowance: Cell<u32>,
    referee: Cell<Option<Referee>>,
    /// How often it has run out.
    yields: Cell<u32>,
    pauses: Cell<u32>,
}

const_thread_local! {
    static BUDGET: Budget = Budget {
        left: Cell::new(PER_POLL),
        allowance: Cell::new(PER_POLL),
        referee: Cell::new(None),
        yields: Cell::new(0),
        pauses: Cell::new(0),
    };
}

#[inline]
pub(crate) fn refill() {
    BUDGET.with(|budget| budget.left.set(budget.allowance.get()));
}

/// Says whether the running code may go on past a point. It is how a test preempts a coroutine.
type Referee = fn(Point) -> bool;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Point {
    /// With the number of its [`Subject`], or zero.
    Operation(u32),
    Yield,
}

/// Tells one lock or channel from another, for a referee. An address would not, since it may be reused in one
/// run and not in the next.
pub(crate) struct Subject(AtomicU32);

impl Subject {
    pub(crate) const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    fn number(&self) -> u32 {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let assign = |old| (old == 0).then(|| NEXT.fetch_add(1, Ordering::Relaxed));
        let _ = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, assign);
        self.0.load(Ordering::Relaxed)
    }

    /// Like [`spend`], for an operation on this.
    #[inline]
    pub(crate) fn spend(&self, cx: &Context<'_>) -> Poll<()> {
        if has_some_left() { Poll::Ready(()) } else { self.run_out(cx) }
    }

    #[cold]
    fn run_out(&self, cx: &Context<'_>) -> Poll<()> {
        if ask_referee(|| Point::Operation(self.number())) {
            return Poll::Ready(());
        }
        ask_for_another_turn(cx);
        Poll::Pending
    }
}

/// Puts `referee` in place of the budget of this thread's polls, until it first refuses.
pub(crate) fn set_referee(referee: Option<Referee>) {
    BUDGET.with(|budget| {
        budget.allowance.set(if referee.is_some() { 0 } else { PER_POLL });
        budget.referee.set(referee);
    });
}

/// If this is false, [`spend`] is pending.
#[inline]
pub(crate) fn try_spend() -> bool {
    has_some_left() || ask_referee(|| Point::Operation(0))
}

#[inline]
fn has_some_left() -> bool {
    BUDGET
        .with(|budget| budget.left.get().checked_sub(1).map(|rest| budget.left.set(rest)))
        .is_some()
}

#[cold]
fn ask_referee(point: impl FnOnce() -> Point) -> bool {
    let referee = BUDGET.with(|budget| budget.referee.take());
    let may_pass = referee.is_some_and(|may_pass| may_pass(point()));
    BUDGET.with(|budget| budget.referee.set(referee.filter(|_| may_pass)));
    may_pass
}

/// Tells the referee, if there is one, that the running code yields of its own accord.
#[inline]
pub(crate) fn note_yield() {
    if BUDGET.with(|budget| budget.referee.get().is_some()) {
        ask_referee(|| Point::Yield);
    }
}

/// Call it before an operation that would complete without waiting.
#[inline]
pub(crate) fn spend(cx: &Context<'_>) -> Poll<()> {
    if try_spend() {
        return Poll::Ready(());
    }
    ask_for_another_turn(cx);
    Poll::Pending
}

#[cold]
fn ask_for_another_turn(cx: &Context<'_>) {
    // Once only: an unconfined coroutine goes on at once, and might never get past this point.
    set_referee(None);
    // A foreign executor never refills it.
    if coop::may_go_on() {
        refill();
    }
    note_running_out();
    coop::wake_after_reactor(cx.waker());
}

#[inline]
fn note_running_out() {
    BUDGET.with(|budget| budget.yields.set(budget.yields.get().wrapping_add(1)));
}

/// Suspends an operation that could complete, so that a cancellation can stop its caller first.
#[cold]
pub(crate) fn pause(cx: &Context<'_>) -> Poll<()> {
    BUDGET.with(|budget| budget.pauses.set(budget.pauses.get().wrapping_add(1)));
    cx.waker().wake_by_ref();
    Poll::Pending
}

/// It changes with each [`pause`] on this thread.
#[inline]
pub(crate) fn pauses() -> u32 {
    BUDGET.with(|budget| budget.pauses.get())
}

#[inline]
fn yields() -> u32 {
    BUDGET.with(|budget| budget.yields.get())
}

/// For a loop that polls other code again, and so must not hide that this has asked to yield.
pub(crate) struct Turn {
    yields: u32,
    rounds_left: u32,
}

impl Turn {
    #[inline]
    pub(crate) fn begin() -> Self {
        Self { yields: yields(), rounds_left: 256 }
    }

    /// Whether something has run out of either budget since it began.
    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        self.yields != yields() || !coop::has_budget_remaining()
    }

    /// If this is pending, the caller has been woken.
    #[inline]
    pub(crate) fn go_on(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.rounds_left -= 1;
        if self.rounds_left > 0 && self.yields == yields() {
            return Poll::Ready(());
        }
        coop::wake_after_reactor(cx.waker());
        Poll::Pending
    }
}

/// Keeps one of several futures in a task from spending tokio's whole budget in every poll, so that those
/// after it never get any. Once it has done that, it gets back what it spends whenever it is pending.
#[derive(Clone, Copy, Default)]
pub(crate) struct FairShare {
    is_greedy: bool,
}

impl FairShare {
    #[inline(always)]
    pub(crate) fn poll<T>(&mut self, poll: impl FnOnce() -> Poll<T>) -> Poll<T> {
        let refund = self.is_greedy.then(coop::Refund::begin).flatten();
        let polled = poll();
        if polled.is_pending() && !coop::has_budget_remaining() {
            self.is_greedy = true;
            note_running_out();
        }
        if let Some(refund) = refund {
            end_refund(refund, polled.is_ready());
        }
        polled
    }
}

#[cold]
fn end_refund(refund: coop::Refund, has_made_progress: bool) {
    if has_made_progress {
        refund.forgo();
    }
}

/// Keeps a branch from being overtaken by later ones because the code before it has left it no budget. That holds
/// them back for one poll. A branch that spends a budget by itself is a flood, and holds back nobody.
#[derive(Clone, Copy, Default)]
pub(crate) struct Precedence {
    was_short: bool,
}

/// One poll of the branches that have a [`Precedence`].
pub(crate) struct Round<'a> {
    /// Only if it began with little budget.
    turn: Option<Turn>,
    is_second_chance: bool,
    was_short: &'a mut bool,
}

impl Precedence {
    #[inline(always)]
    pub(crate) fn begin(&mut self) -> Round<'_> {
        let is_second_chance = std::mem::take(&mut self.was_short);
        // With none of tokio's, this may still be the same poll of the task.
        let has_tokios = coop::has_budget_remaining();
        if is_second_chance && has_tokios && coop::may_go_on() {
            refill();
        }
        let is_low = BUDGET.with(|budget| budget.left.get() < PER_POLL / 4);
        let turn = (is_low || !has_tokios).then(Turn::begin);
        Round { turn, is_second_chance, was_short: &mut self.was_short }
    }
}

impl Round<'_> {
    /// For a branch that is pending. If the later ones must wait for the next poll, this asks for that.
    #[inline(always)]
    pub(crate) fn holds_back(&mut self, cx: &Context<'_>) -> bool {
        *self.was_short = self.turn.as_ref().is_some_and(Turn::is_over);
        let holds_back = *self.was_short && !self.is_second_chance;
        if holds_back {
            coop::wake_after_reactor(cx.waker());
        }
        holds_back
    }
}
