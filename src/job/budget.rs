//! Makes a loop over always-ready operations yield, and so notice cancellation and let others run.
//!
//! A poll has coscope's budget and tokio's. Coscope's refills when it runs out, so the next branch of a join
//! has one too. Tokio's does not, which [`FairShare`] makes up for.
//!
//! An operation that yields although it could complete lets a later branch of a biased select overtake it. Tokio's
//! `select!` avoids that by yielding first if its own budget is empty. So operations empty that a little before they
//! yield themselves. Nothing tells us when a poll of tokio's own tasks begins, so halfway they leave a mark in its
//! budget, which a new poll removes. Coscope's selects and races have [`Precedence`].

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll};

use super::dispatched;
use crate::sys::coop;
use crate::sys::sync::const_thread_local;

/// As many as tokio allows. A value of a flow is one, since its collector may take any time over it.
pub(crate) const PER_POLL: u32 = 128;

/// So that operations run out once halfway through their poll.
const PER_OPERATION: u32 = 2;
/// What is left once tokio's is empty: enough for the operations that one is made of.
const OVERDRAFT: u32 = 3 * PER_OPERATION;
/// Or a loop that also looks at something which waits would never yield.
const MOST_REPAYMENTS: u8 = 8;

struct Budget {
    left: Cell<u32>,
    /// Whether operations have run out once since the last refill.
    is_halfway: Cell<bool>,
    /// Whether they have emptied tokio's.
    is_overdrawn: Cell<bool>,
    /// How often in a row a wait has undone that.
    repayments: Cell<u8>,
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
        is_halfway: Cell::new(false),
        is_overdrawn: Cell::new(false),
        repayments: Cell::new(0),
        allowance: Cell::new(PER_POLL),
        referee: Cell::new(None),
        yields: Cell::new(0),
        pauses: Cell::new(0),
    };
}

#[inline]
pub(crate) fn refill() {
    BUDGET.with(|budget| (budget.left.set(budget.allowance.get()), budget.is_halfway.set(false)));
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
        if take(PER_OPERATION) { Poll::Ready(()) } else { self.run_out(cx) }
    }

    #[cold]
    fn run_out(&self, cx: &Context<'_>) -> Poll<()> {
        run_out(|| self.number(), cx)
    }
}

/// Puts `referee` in place of the budget of this thread's polls, until it first refuses.
pub(crate) fn set_referee(referee: Option<Referee>) {
    BUDGET.with(|budget| {
        budget.allowance.set(if referee.is_some() { 0 } else { PER_POLL });
        budget.referee.set(referee);
    });
}

/// For a value of a flow. If this is false, [`spend_on_value`] is pending.
#[inline]
pub(crate) fn try_spend() -> bool {
    take(1) || ask_referee(|| Point::Operation(0))
}

#[inline]
fn take(units: u32) -> bool {
    BUDGET
        .with(|budget| budget.left.get().checked_sub(units).map(|rest| budget.left.set(rest)))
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
    if take(PER_OPERATION) { Poll::Ready(()) } else { run_out(|| 0, cx) }
}

#[cold]
fn run_out(subject: impl FnOnce() -> u32, cx: &Context<'_>) -> Poll<()> {
    let has_referee = BUDGET.with(|budget| budget.referee.get().is_some());
    let point = || Point::Operation(subject());
    let may_go_on = if has_referee { ask_referee(point) } else { BUDGET.with(charge_tokio) };
    if may_go_on {
        return Poll::Ready(());
    }
    ask_for_another_turn(cx);
    Poll::Pending
}

/// Returns whether the running code may go on.
#[inline(never)]
fn charge_tokio(budget: &Budget) -> bool {
    let was_halfway = budget.is_halfway.replace(true);
    if budget.is_overdrawn.take() {
        budget.repayments.set(0);
        // One that yields leaves tokio's budget to the other branches of its task.
        if coop::undo_charge() {
            return false;
        }
    }
    if budget.repayments.get() == MOST_REPAYMENTS {
        budget.repayments.set(0);
        return false;
    }
    // Only a coroutine's budget is refilled for each poll.
    let is_counted = dispatched::with_dispatcher(|_| ()).is_some();
    if was_halfway || !is_counted {
        if !coop::charge(is_counted) {
            return false;
        }
        budget.is_overdrawn.set(!coop::has_budget_remaining());
    }
    let next = if budget.is_overdrawn.get() { OVERDRAFT } else { PER_POLL - OVERDRAFT };
    budget.left.set(next - PER_OPERATION);
    true
}

/// For an operation that has to wait. It must not leave tokio's budget empty for a later branch that is ready.
#[inline]
pub(crate) fn note_wait() {
    #[cold]
    fn repay(budget: &Budget) {
        let was_empty = coop::undo_charge();
        budget.is_overdrawn.set(false);
        budget.repayments.set(if was_empty { budget.repayments.get() + 1 } else { 0 });
        if was_empty {
            budget.left.set(0);
        }
    }

    BUDGET.with(|budget| budget.is_overdrawn.get().then(|| repay(budget)));
}

/// Like [`spend`], for a value of a flow. It is no branch of a select, and has no need of tokio's budget.
#[inline]
pub(crate) fn spend_on_value(cx: &Context<'_>) -> Poll<()> {
    if try_spend() {
        return Poll::Ready(());
    }
    ask_for_another_turn(cx);
    Poll::Pending
}

#[cold]
fn ask_for_another_turn(cx: &Context<'_>) {
    note_wait();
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
        if is_second_chance && coop::may_go_on() {
            refill();
        }
        let is_low = BUDGET.with(|budget| budget.left.get() < PER_POLL / 4);
        let turn = (is_low || !coop::has_budget_remaining()).then(Turn::begin);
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
