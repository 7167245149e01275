//! What running code can ask of the frames around it.

use std::panic::Location;
use std::ptr;
use std::sync::Arc;
use std::task::{Context as TaskContext, Poll, Waker};

use super::active::{self, Active, Link, innermost};
use super::{Role, Verdict, waits};
use crate::dispatch::{default_env, default_now, keep_open};
use crate::job::{
    CancelCause, Cancelled, Context, Env, ErrorValue, JobId, Kind, Node, Noted, Origin, Runtime,
    Site, Undelivered, Waiting, budget, dispatched, unread_error,
};
use crate::sys::{WakerId, tokio, unwind};
use crate::timer::{Clock, NEVER};

/// Whether the frame around the running code is cancelled. To act on it, use [`must_stop`].
#[inline(always)]
pub(crate) fn is_cancelled() -> bool {
    innermost(|active| active.is_some_and(Active::is_cancelled))
}

/// Whether code that is polled with `cx` is cancelled, and its frame will hear of it if it suspends. A
/// nested `block_on` keeps it from that.
#[inline(always)]
pub(crate) fn must_stop(cx: &TaskContext<'_>) -> bool {
    let reaches =
        |it: &Active<'_>| it.waker.get() == WakerId::of(cx.waker()) || it.reaches_sets.get();
    innermost(|active| active.is_some_and(|active| active.is_cancelled() && reaches(active)))
}

/// Whether the frame around the running code is dropping the parts that it owns.
#[inline]
pub(crate) fn is_stopping() -> bool {
    innermost(|active| active.is_some_and(|it| it.is_cancelled() && it.stops_its_parts()))
}

/// Like `!is_cancelled()`, for code that may never suspend, and so must see what only a poll would show.
#[inline]
pub(crate) fn is_active() -> bool {
    innermost(|active| match active {
        Some(active) if !active.sees_all.get() => !look_around(active),
        active => !active.is_some_and(Active::is_cancelled),
    })
}

#[inline(never)]
fn look_around(active: &Active<'_>) -> bool {
    let is_unwatched =
        |it: &&Active<'_>| it.frame.deadline != NEVER && !it.frame.has_seen_to_deadline.get();
    for timeout in active.up_to_shield().filter(is_unwatched) {
        if timeout.frame.deadline <= now() {
            timeout.cancel(CancelCause::Timeout);
        }
        timeout.parent_for_inside();
        active.inherit_from(timeout);
    }
    active.sees_all.set(active.up_to_shield().all(|it| it.link != Link::Unproven));
    active.up_to_shield().any(Active::is_cancelled)
}

/// Whether the running code is cancelled, or a cancellation that will reach it has begun.
pub(crate) fn is_being_cancelled() -> bool {
    let is_reached =
        |it: &Active<'_>| it.is_cancelled() || it.signal().is_some_and(Node::is_being_cancelled);
    let decides = |it: &&Active<'_>| it.is_shielded() || it.owner.is_none() || it.is_cancelled();
    innermost(|active| {
        active.is_some_and(|it| is_reached(it) || it.up_to_shield().filter(decides).any(is_reached))
    })
}

/// Whether code that finds its work cancelled should wait to be dropped, and not panic. Tokio's other workers
/// cancel a runtime's coroutines while this one may still be polling their caller.
#[cold]
pub(crate) fn is_about_to_be_dropped() -> bool {
    is_being_cancelled() || tokio::is_on_closing_worker()
}

/// Why the running code is cancelled.
pub(crate) fn cancellation() -> Option<Cancelled> {
    innermost(|active| active?.origin_of_cancellation().map(Active::why_cancelled))
}

/// Suspends a future that is in a cancelled frame, until the frame drops it.
#[cold]
pub(crate) fn park<T>(cx: &TaskContext<'_>) -> Poll<T> {
    innermost(|active| active.map(|active| active.wake_after_cancellation(cx.waker())));
    Poll::Pending
}

/// Comes before acting on something that may be an effect of the caller's own cancellation, such as a
/// channel that has closed. Code that is being cancelled suspends first, and so stops, where its `?` would
/// have made a failure. Code that cannot be stopped goes on at its next poll.
#[cold]
pub(crate) fn poll_unless_stopped(has_paused: &mut bool, cx: &TaskContext<'_>) -> Poll<()> {
    if std::mem::take(has_paused) || !is_being_cancelled() {
        return Poll::Ready(());
    }
    *has_paused = is_cancelled();
    budget::pause(cx)
}

/// A place that cancelled code does not get past.
///
/// Under another waker than its frame's, it may be in a nested `block_on`, which parking would hang. There
/// it yields once, which is enough for a frame to drop it.
#[derive(Default)]
pub(crate) struct Checkpoint {
    pub(super) has_yielded: bool,
}

impl Checkpoint {
    #[inline]
    pub(crate) fn poll(&mut self, cx: &TaskContext<'_>) -> Poll<()> {
        if is_cancelled() { self.stop(cx) } else { Poll::Ready(()) }
    }

    /// For code that is not [active](is_active).
    #[cold]
    pub(crate) fn stop(&mut self, cx: &TaskContext<'_>) -> Poll<()> {
        if must_stop(cx) {
            return park(cx);
        }
        if std::mem::replace(&mut self.has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

/// Cancels the frame around the running code.
#[inline]
pub(crate) fn cancel(cause: CancelCause) {
    innermost(|active| active.map(|active| active.cancel(cause)));
}

/// Fails the frame around the running code. A coroutine's own has no caller, so there it is reported.
pub(crate) fn fail(failure: Undelivered) {
    innermost(|active| active.filter(|it| it.task.is_none()).map(|active| active.fail(failure)));
}

/// An error of the running code, which may be outside any frame.
#[cold]
#[track_caller]
pub(crate) fn failure(error: Box<dyn ErrorValue>) -> Undelivered {
    let site = Location::caller();
    innermost(|active| match active {
        Some(active) => Undelivered::error(error, active.origin()),
        None => Undelivered::error(error, Origin::at(site, &default_env())),
    })
}

/// Says that the running code has received a failure that is a [cause](Undelivered::is_cause).
#[cold]
pub(crate) fn note_cause() {
    innermost(|active| active.map(Active::note_cause));
}

/// The report for an `output` that the code at `site` has returned, if that is an `Err`.
#[inline]
pub(crate) fn report_for<T>(site: Site, output: &T) -> Option<Undelivered> {
    unread_error(output).map(|error| {
        let parent = with_nearest_node(|node| node.cloned());
        with_env(|env| Undelivered::error(error, Origin { parent, ..Origin::at(site, env) }))
    })
}

/// Drops an `output` that no caller is left to receive, and reports it if it is an `Err`.
#[inline]
pub(crate) fn drop_unread<T>(site: Site, output: Option<T>) {
    drop(output.as_ref().and_then(|output| report_for(site, output)));
}

/// Has the frame around the running code make `report` when it ends, unless it [passes on](pass_on_unread)
/// the output.
#[cold]
pub(crate) fn keep_unread(report: Undelivered) {
    innermost(|active| {
        active.map(|active| active.frame.with_rare(|rare| rare.unread.push(report)))
    });
}

/// Says that the outputs which the frame around the running code has kept so far reach its caller.
#[inline]
pub(crate) fn pass_on_unread() {
    let take = |it: &Active<'_>| {
        Some(std::mem::take(&mut it.frame.extras.rare.get()?.borrow_mut().unread))
    };
    innermost(|active| active.and_then(take)).into_iter().flatten().for_each(Undelivered::dismiss);
}

/// Runs `run`, whose panic no caller can receive.
pub(crate) fn report_panic(site: Site, run: impl FnOnce()) {
    if let Err(panic) = unwind::catch(run) {
        drop(with_env(|env| Undelivered::panic(panic, Origin::at(site, env))));
    }
}

#[inline]
pub(crate) fn with_env<T>(f: impl FnOnce(&Env) -> T) -> T {
    innermost(|active| match active {
        Some(active) => f(active.env()),
        None => f(&default_env()),
    })
}

/// `None` outside any frame.
pub(crate) fn shared_env() -> Option<Arc<Env>> {
    innermost(|active| active.map(|active| active.env().share()))
}

/// The runtime around the running code, if that takes no looking up.
pub(crate) fn known_runtime() -> Option<Arc<Runtime>> {
    innermost(|active| Some(active?.nearest_env()?.runtime.clone())).or_else(Runtime::entered)
}

/// The runtime of the frames around the running code, if it has ended.
pub(crate) fn ended_runtime() -> Option<Arc<Runtime>> {
    innermost(|it| Some(&it?.nearest_env()?.runtime).filter(|runtime| runtime.has_ended()).cloned())
}

/// The environment for code that inherits nothing but its runtime.
pub(crate) fn base_env() -> Arc<Env> {
    known_runtime().map_or_else(default_env, Runtime::base_env)
}

#[inline]
pub(crate) fn with_clock<T>(f: impl FnOnce(&Clock) -> T) -> T {
    innermost(|active| match active {
        Some(active) => f(&active.runtime_env().runtime.clock),
        None => f(&default_env().runtime.clock),
    })
}

/// The time on that clock.
#[inline]
pub(crate) fn now() -> u64 {
    innermost(|it| {
        it.and_then(Active::nearest_env).map_or_else(default_now, |env| env.runtime.clock.now())
    })
}

/// Like [`now`], unless that clock is virtual.
pub(crate) fn real_now() -> Option<u64> {
    let is_virtual = |runtime: &Runtime| matches!(runtime.clock, Clock::Virtual(..));
    let around = innermost(|it| Some(is_virtual(&it?.nearest_env()?.runtime)));
    (!around.unwrap_or_else(|| Runtime::entered().is_some_and(|it| is_virtual(&it)))).then(now)
}

pub(crate) fn deadline() -> u64 {
    innermost(|active| active.map_or(NEVER, Active::deadline))
}

/// Calls `f` with the innermost job or task that this thread is polling.
#[inline]
pub(crate) fn with_coroutine<T>(f: impl FnOnce(Option<&Node>) -> T) -> T {
    let is_coroutine = |it: &&Active<'_>| matches!(it.frame.role, Role::Task | Role::Main);
    innermost(|active| f(active.and_then(|it| it.and_owners().find(is_coroutine)?.node())))
}

/// Whether the running code is one of several that run side by side in one task.
pub(crate) fn shares_its_task() -> bool {
    let is_one_of_several = |it: &Active<'_>| match it.frame.role {
        Role::Task => Some(it.node().is_some_and(|node| node.kind() == Kind::Borrowed)),
        role => (role.is_part() || role == Role::Lent).then_some(true),
    };
    innermost(|active| active?.and_owners().find_map(is_one_of_several)).unwrap_or(false)
}

/// Calls `f` with the nearest node around the running code.
#[inline]
pub(crate) fn with_nearest_node<T>(f: impl FnOnce(Option<&Node>) -> T) -> T {
    innermost(|active| f(active.and_then(|it| it.and_owners().find_map(Active::node))))
}

/// Calls `f` with the node of the very frame around the running code, which is made if need be.
#[inline]
pub(crate) fn with_own_node<T>(f: impl FnOnce(Option<&Node>) -> T) -> T {
    innermost(|active| f(active.map(Active::open_node)))
}

/// Calls `f` with a node that is cancelled as soon as the running code is, unless it says that a shield
/// lies between.
#[inline]
pub(crate) fn with_parent<T>(f: impl FnOnce(Option<&Node>, bool) -> T) -> T {
    innermost(|active| {
        let (parent, is_shielded) = active.map_or((None, false), Active::parent_for_inside);
        f(parent, is_shielded)
    })
}

/// Makes the frame around the running code wait for `subscriber`, whose owner is being dropped.
pub(crate) fn hand_over(subscriber: &Node) {
    innermost(|dropper| subscriber.hand_over(dropper.map(Active::adopter)));
    Verdict::refuse_above(subscriber);
    subscriber.shared_env().inspect(|env| keep_open(&env.runtime));
}

/// Runs `run` as code that belongs to no coroutine.
pub(crate) fn leave<T>(run: impl FnOnce() -> T) -> T {
    Verdict::close_all_here();
    dispatched::leave(|| active::within(None, run))
}

/// Records that the running code is about to suspend for this.
#[inline]
pub(crate) fn note(wait: impl Into<Noted>) {
    innermost(|active| active.map(|active| active.wait.set(wait.into())));
}

/// For a wait that is dropped, as when it has lost another crate's `select!`.
#[inline]
pub(crate) fn withdraw(kind: Waiting) {
    let is_its = |wait: Noted| wait.is(kind) || wait.is(Waiting::Select);
    innermost(|active| active.filter(|it| is_its(it.wait.get())).map(|it| it.wait.take()));
}

/// Like [`note`], without replacing another.
#[inline]
pub(crate) fn note_also(wait: impl Into<Noted>) {
    innermost(|active| active.map(|active| waits::push(active.frame, wait.into())));
}

/// Keeps the wait of a future that has just suspended from being replaced by the next one's.
#[inline]
pub(crate) fn keep_wait() {
    innermost(|active| {
        active.map(|active| waits::push(active.frame, active.wait.take().or_foreign()))
    });
}

/// For a body that polls its parts again, in the same poll of its frame.
#[inline]
pub(crate) fn forget_waits() {
    innermost(|active| active.map(Active::forget_waits));
}

/// For a `poll` that can be ready although a frame inside it has suspended.
#[inline]
pub(crate) fn forgetting_waits_if_ready<T>(poll: impl FnOnce() -> Poll<T>) -> Poll<T> {
    let before = waits::len();
    poll().map(|output| (waits::truncate(before), output).1)
}

/// When the timeout around the running code must next be polled, if nothing else would see to that.
#[inline]
pub(crate) fn time_to_wake() -> u64 {
    let is_seen_to =
        |it: &&Active<'_>| it.frame.is_cancelled() || it.frame.extras.timer.get().is_some();
    innermost(|active| active.filter(|it| !is_seen_to(it)).map_or(NEVER, |it| it.frame.deadline))
}

/// Whether a timeout around the running code ends by `deadline`, and will hear of it if that suspends.
#[cold]
pub(crate) fn times_out_by(deadline: u64, cx: &TaskContext<'_>) -> bool {
    innermost(|active| {
        let around = active.filter(|it| it.waker.get() == WakerId::of(cx.waker()));
        let stop = around.into_iter().flat_map(Active::up_to_shield).find_map(|it| match it.link {
            _ if it.frame.deadline <= deadline => Some(true),
            Link::Direct => None,
            _ => Some(false),
        });
        stop == Some(true)
    })
}

/// Whether the frame around the running code would have to wait, were it cancelled.
#[inline]
pub(crate) fn has_holders() -> bool {
    innermost(|active| active.is_some_and(|active| active.frame.has_holders()))
}

/// Records the innermost traced call.
#[inline]
pub(crate) fn note_call(call: u16) {
    innermost(|active| active.map(|active| active.call.set(call)));
    with_nearest_node(|node| node.map(|node| node.record_call(call)));
}

/// Says, for parts that the caller owns and did not poll this time, that they are unwinding.
pub(crate) fn answer_for_parts() {
    innermost(|active| active.map(|active| active.has_answer.set(true)));
}

/// A frame that is further up the stack.
#[derive(Clone, Copy)]
pub(crate) struct Enclosing<'a>(pub(super) Option<&'a Active<'a>>);

impl Enclosing<'_> {
    /// Calls `f` with the frame around the running code.
    #[inline]
    pub(crate) fn with<T>(f: impl FnOnce(Enclosing<'_>) -> T) -> T {
        innermost(|active| f(Enclosing(active)))
    }

    /// Calls `f` with the frame that has this [`id`](Self::id), if the running code is in that, and
    /// nothing between has changed the waker or put up a shield.
    pub(crate) fn find<T>(id: u32, waker: &Waker, f: impl FnOnce(Option<Enclosing<'_>>) -> T) -> T {
        innermost(|active| {
            let found = active.and_then(|it| it.up_to_shield().find(|it| it.frame.id.get() == id));
            let is_direct = |it: &&Active<'_>| id != 0 && it.waker.get() == WakerId::of(waker);
            f(found.filter(is_direct).map(|found| Enclosing(Some(found))))
        })
    }

    /// Zero for none.
    pub(crate) fn id(self) -> u32 {
        self.0.map_or(0, |active| active.frame.id())
    }

    pub(crate) fn is_coroutine(self) -> bool {
        self.0.is_some_and(|active| matches!(active.frame.role, Role::Task | Role::Main))
    }

    /// The frame around this one.
    #[inline]
    pub(crate) fn outer(self) -> Self {
        Self(self.0.and_then(|active| active.owner))
    }

    #[inline]
    pub(crate) fn is_cancelled(self) -> bool {
        self.0.is_some_and(Active::is_cancelled)
    }

    /// Whether a cancellation has begun at this very frame.
    #[inline]
    pub(crate) fn was_stopped(self) -> bool {
        self.0.and_then(|it| it.frame.cancellation.get()).is_some_and(|it| it.is_own)
    }

    #[inline]
    pub(crate) fn is_current(self) -> bool {
        let address = |active: Option<&Active<'_>>| active.map(|it| ptr::from_ref(it).addr());
        innermost(address) == address(self.0)
    }

    /// The roles of the frames from the running code out to this one, or `None` if that code is not
    /// inside it in the same coroutine.
    pub(crate) fn fold_between<T>(self, mut total: T, add: impl Fn(T, Role) -> T) -> Option<T> {
        innermost(|active| {
            for active in active?.and_owners() {
                if ptr::addr_eq(active, self.0?) {
                    return Some(total);
                }
                total = add(total, active.frame.role);
            }
            None
        })
    }

    pub(crate) fn cancel(self, cause: CancelCause) {
        self.0.inspect(|active| active.cancel(cause));
    }

    /// Runs `run` as if the frames between were not there. What it waits for still shows in the innermost.
    #[inline]
    pub(crate) fn run<T>(self, run: impl FnOnce() -> T) -> T {
        let Some(outer) = self.0 else { return active::within(None, run) };
        let earlier = outer.wait.take();
        let output = outer.enter(run);
        let own = outer.wait.replace(earlier);
        if own != Noted::NOTHING {
            note(own);
        } else if outer.has_waiting_frame.get() {
            innermost(|active| active.map(|active| active.has_waiting_frame.set(true)));
        }
        output
    }
}

/// A number that differs between the coroutines on one stack.
#[inline]
pub(crate) fn coroutine_id() -> Option<JobId> {
    with_coroutine(|node| node.map(Node::id))
}

/// The same, or else inside a scope the outermost node, which dumps list for a task of tokio's.
#[inline]
pub(crate) fn lock_holder_id() -> Option<JobId> {
    #[inline(never)]
    fn of_task(active: &Active<'_>) -> Option<JobId> {
        active.and_owners().find(|it| it.frame.role == Role::Scope)?.outermost_node().map(Node::id)
    }

    coroutine_id().or_else(|| innermost(|active| of_task(active?)))
}

impl Context {
    /// The context of the running code. Outside any coroutine it holds only the dispatcher that a
    /// scope would use.
    #[doc(alias = "currentCoroutineContext")]
    pub fn current() -> Self {
        Self::with_current(Self::clone)
    }

    /// Lends `read` the [`current`](Self::current) context. On a hot path it saves counting a
    /// reference that other threads share.
    #[inline]
    pub fn with_current<T>(read: impl FnOnce(&Self) -> T) -> T {
        with_env(|env| read(&env.context))
    }
}
