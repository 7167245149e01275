//! Whether the code that dropped a handle went on to fail.
//!
//! A function that returns `Err` drops its locals first. So a channel closes, or a lock opens, before the
//! scope knows of the failure, and a sibling on another thread could take that for a clean end. The drop
//! therefore leaves a [`Verdict`], which such a sibling waits for before it goes on.
//!
//! - A verdict is *open* until the outermost frame around the drop ends its poll. By then a failure has
//!   cancelled whatever it is going to.
//! - Unless the ending has further to go. A task that fails its scope, or is cancelled with it, *passes* its
//!   verdicts to the scope's node, and a hop to its own. Whoever then takes that ending takes them too.
//! - It is *failed* once a frame around the drop has failed, or has suspended with an `Err` to return.
//! - Only a coroutine in the same tree waits, and for at most [`PATIENCE`]: the code that dropped the
//!   handle may be blocking its thread until the other end has seen that.
//!
//! `cleanup.rs` and `locks.rs` have two more cases in which waiting for one would do harm, and `failing.rs` says when
//! a failure stops counting.

mod cleanup;
mod failing;
mod locks;

use std::any::Any;
use std::cell::RefCell;
use std::num::NonZeroU32;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::thread;
use std::time::Duration;

use smallvec::SmallVec;

pub(super) use self::cleanup::WaitingCleanup;
pub(super) use self::failing::Failing;
use self::locks::Reach;
pub(crate) use self::locks::Skipped;
use super::active::{Active, innermost};
use super::{Role, current};
use crate::job::{CancelCause, Dispatcher, Kind, Node, Waiting, budget, dispatched};
use crate::sys::sync::{Mutex, Ordering, const_thread_local, counter};
use crate::sys::unwind;
use crate::timer::{Clock, Timer, to_nanos};

const PATIENCE: Duration = Duration::from_secs(1);

const_thread_local! {
    /// Those of the polls on this thread's stack, oldest first.
    static OPEN: RefCell<Vec<Open>> = RefCell::new(Vec::new());
}

/// `f` must run no user code. `None` while the thread ends.
fn with_open<T>(f: impl FnOnce(&mut Vec<Open>) -> T) -> Option<T> {
    OPEN.try_with(|open| f(&mut open.borrow_mut())).ok()
}

/// One poll may drop any number of handles. Only the last verdicts can go, since frames know theirs by index.
fn discard_unheard() {
    let is_unheard = |open: &mut Open| Arc::get_mut(&mut open.0).is_some();
    while with_open(|all| all.pop_if(is_unheard)).flatten().is_some() {}
}

/// A number for this thread, which is not zero.
fn this_thread() -> usize {
    with_open(|open| std::ptr::from_mut(open).addr()).unwrap_or(usize::MAX)
}

/// On its own thread the code that dropped a handle has suspended, or is the running code, unless a wake runs us.
fn this_thread_unless_inline() -> Option<usize> {
    let is_inline = dispatched::with_dispatcher(|it| *it == Dispatcher::unconfined());
    (is_inline != Some(true)).then(this_thread)
}

#[derive(Clone)]
pub(crate) struct Verdict(Arc<Shared>);

struct Shared {
    /// Whether it is for a handle that others outlive, so that a failure which is handled no longer counts.
    is_frequent: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_open: bool,
    has_failed: bool,
    /// Whether the failure has reached a caller, and stops counting unless that fails before its poll ends.
    may_be_handled: bool,
    was_cancelled: bool,
    /// The nearest node around the drop, until it has been passed on.
    node: Option<Node>,
    /// The one whose poll will close it, or zero while a node has it.
    thread: usize,
    /// Only of one that is frequent, and open.
    reach: Reach,
    /// What a lock that has skipped it points at, until it closes.
    while_open: Option<Arc<Weak<Shared>>>,
    waiters: SmallVec<[Waker; 1]>,
    timer: Option<Pin<Box<Timer>>>,
}

impl State {
    fn is_clean(&self) -> bool {
        !(self.has_failed || self.was_cancelled)
    }
}

impl Shared {
    fn close(&self) {
        let mut state = self.state.lock();
        (state.is_open, state.while_open) = (false, None);
        state.has_failed &= !std::mem::take(&mut state.may_be_handled);
        let _reach = std::mem::take(&mut state.reach);
        let (waiters, _timer) = (std::mem::take(&mut state.waiters), state.timer.take());
        drop(state);
        waiters.into_iter().for_each(unwind::wake);
    }
}

/// Its waiters' patience has run out.
impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.close();
    }
}

/// The duty to close a verdict, which dropping this does.
struct Open(Arc<Shared>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Verdicts that a node keeps.
struct Passed(Vec<Open>);

impl Passed {
    fn among(kept: Vec<Box<dyn Any + Send>>) -> impl Iterator<Item = Open> {
        let passed = kept.into_iter().filter_map(|it| it.downcast::<Self>().ok());
        passed.flat_map(|mut passed| std::mem::take(&mut passed.0))
    }
}

counter! {
    /// How many of those there are, which is nearly always none.
    static PASSED;
}

impl Drop for Passed {
    fn drop(&mut self) {
        PASSED.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Verdict {
    /// For a handle that the running code is dropping. `None` outside any frame. It may run user code.
    pub(crate) fn on_drop() -> Option<Self> {
        innermost(|active| active.map(|active| Self::new(active, false, discard_unheard)))
    }

    fn new(active: &Active<'_>, is_frequent: bool, make_room: fn()) -> Self {
        let node = active.and_owners().find_map(Active::node);
        let was_cancelled = active.is_cancelled();
        // One poll may drop any number of handles. Whatever would fail or close a new verdict does so to this one.
        let earlier = active.latest_verdict(is_frequent);
        if let Some(earlier) = earlier.filter(|it| !was_cancelled && it.is_fresh_in(node)) {
            return earlier;
        }
        make_room();
        let node = node.cloned();
        let origin = was_cancelled.then(|| active.origin_of_cancellation()).flatten();
        let has_failed = origin.is_some_and(|origin| origin.cause() == CancelCause::Failure);
        let is_open = !(is_frequent && was_cancelled);
        let outermost = active.outermost_node().filter(|_| is_frequent && is_open);
        let reach = outermost.cloned().map_or(Reach::Nobody, Reach::From);
        let state = State { is_open, has_failed, was_cancelled, node, reach, ..State::default() };
        let shared = Arc::new(Shared { is_frequent, state: Mutex::new(state) });
        if is_open {
            active.keep_open(Open(shared.clone()));
        }
        Self(shared)
    }

    /// Whether it began in `node`, and nothing has happened to it since.
    fn is_fresh_in(&self, node: Option<&Node>) -> bool {
        let state = self.0.state.lock();
        state.is_clean()
            && state.is_open
            && state.timer.is_none()
            && node.is_some()
            && state.node.as_ref() == node
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Like [`on_drop`](Self::on_drop), for handles that are dropped all the time, such as a sender's clones.
    /// `None` also where no failure could cancel another coroutine.
    #[inline]
    pub(crate) fn on_frequent_drop() -> Option<Self> {
        Self::frequent(discard_unheard)
    }

    /// The same for a lock's guard. It runs no user code, so the caller may have that lock's state.
    #[inline]
    pub(crate) fn on_release() -> Option<Self> {
        Self::frequent(|| {})
    }

    #[inline]
    fn frequent(make_room: fn()) -> Option<Self> {
        let fails_others = |it: &Active<'_>| match it.task.map(|task| task.node().state()) {
            Some(state) => state.fails_parent_by_error() || state.kind() == Kind::Hop,
            None => it.frame.role == Role::Scope,
        };
        innermost(|active| {
            let matters =
                |it: &&Active<'_>| it.and_owners().any(fails_others) || thread::panicking();
            active.filter(matters).map(|active| Self::new(active, true, make_room))
        })
    }

    /// Whether it is open, or its failure has yet to leave the job or the scope that it began in.
    pub(crate) fn is_current(&self) -> bool {
        let state = self.0.state.lock();
        state.is_open
            || (state.has_failed && state.node.as_ref().is_some_and(|it| !it.is_finished()))
    }

    /// Final once [`poll`](Self::poll) is ready, for a coroutine in the same tree.
    pub(crate) fn has_failed(&self) -> bool {
        let (here, state) = (this_thread_unless_inline(), self.0.state.lock());
        // Others do not wait for one that has closed, and its caller may be about to fail.
        state.has_failed && !(state.may_be_handled && (state.is_open || Some(state.thread) == here))
    }

    /// Whether the running code must not act on the drop yet.
    pub(crate) fn is_awaited(&self) -> bool {
        self.is_undecided() && self.is_in_our_tree()
    }

    fn is_undecided(&self) -> bool {
        let state = self.0.state.lock();
        let (is_open, thread) = (state.is_open, state.thread);
        drop(state);
        is_open && Some(thread) != this_thread_unless_inline()
    }

    fn is_in_our_tree(&self) -> bool {
        let top = |node: Option<&Node>| node?.lineage().last();
        let node = self.0.state.lock().node.clone();
        current::with_nearest_node(top)
            .is_some_and(|ours| top(node.as_ref()).is_none_or(|theirs| theirs == ours))
    }

    /// Ready when the running code may act on the drop. Code that the same failure or cancellation is about
    /// to stop suspends first; see [`current::poll_unless_stopped`].
    pub(crate) fn poll_may_go_on(&self, has_paused: &mut bool, cx: &Context<'_>) -> Poll<()> {
        ready!(self.poll(cx));
        self.poll_unless_stopped(has_paused, cx)
    }

    fn poll_unless_stopped(&self, has_paused: &mut bool, cx: &Context<'_>) -> Poll<()> {
        let is_clean = self.0.state.lock().is_clean();
        if is_clean { Poll::Ready(()) } else { current::poll_unless_stopped(has_paused, cx) }
    }

    /// Ready once it is not [awaited](Self::is_awaited).
    pub(crate) fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        if !self.is_awaited() {
            return Poll::Ready(());
        }
        let (mut waker, mut timer) = (Some(cx.waker().clone()), None);
        // Loom has no clock, so a model shows that nothing depends on the patience running out.
        if !cfg!(coscope_loom) && self.0.state.lock().timer.is_none() {
            let at = Clock::Real.now() + to_nanos(PATIENCE);
            let timer = timer.insert(Box::pin(Timer::new(0)));
            Clock::Real.arm(timer.as_mut(), at, self.0.clone().into());
        }
        let mut state = self.0.state.lock();
        if !state.is_open {
            return Poll::Ready(());
        }
        if !state.waiters.last().is_some_and(|last| last.will_wake(cx.waker())) {
            state.waiters.extend(waker.take());
        }
        if state.timer.is_none() {
            state.timer = timer.take();
        }
        drop(state);
        current::note(Waiting::Foreign);
        // As a clause of a select it is ready, so no later one may overtake it. The verdict wakes it.
        budget::pause(&Context::from_waker(Waker::noop()))
    }

    /// For code that is about to block its thread, perhaps until the other end has seen a drop.
    pub(crate) fn close_all_here() {
        innermost(|active| {
            active.and_then(|it| it.and_owners().last()).map(Active::close_verdicts)
        });
    }

    /// For a hop whose block has just returned an `Err`, which its caller may or may not fail by.
    #[cold]
    pub(crate) fn pass_on() {
        innermost(|hop| hop.and_then(|hop| hop.node().map(|node| hop.pass_verdicts_to(node))));
    }

    /// For the code that takes the ending of a scope or a hop: keeps its verdicts open until this poll ends.
    #[inline]
    pub(crate) fn take_over(ended: &Node) {
        // Whoever passed some did that before the node finished.
        if PASSED.load(Ordering::Relaxed) > 0 {
            Self::take_passed(ended);
        }
    }

    #[cold]
    fn take_passed(ended: &Node) {
        for open in Passed::among(ended.take_passed()) {
            open.0.state.lock().may_be_handled = open.0.is_frequent;
            innermost(|active| active.map(|active| active.keep_open(open)));
        }
    }
}

impl Active<'_> {
    fn keep_open(&self, open: Open) {
        open.0.state.lock().thread = this_thread();
        let Some(index) = with_open(|all| (all.len(), all.push(open)).0) else { return };
        for active in self.and_owners() {
            active
                .first_verdict
                .set(NonZeroU32::new(active.verdicts_begin().min(index) as u32 + 1));
            if active.owner.is_none() || active.frame.role == Role::Guarded {
                // The short way through a poll does not look at them.
                active.frame.is_simple.set(false);
            }
        }
    }

    #[inline(always)]
    pub(super) fn has_verdicts(&self) -> bool {
        self.first_verdict.get().is_some()
    }

    /// Of the last two from inside it, since the drop of one handle may leave one of each kind.
    fn latest_verdict(&self, is_frequent: bool) -> Option<Verdict> {
        with_open(|all| {
            let mut last_two = all.get(self.verdicts_begin()..)?.iter().rev().take(2);
            last_two.find(|it| it.0.is_frequent == is_frequent).map(|it| Verdict(it.0.clone()))
        })?
    }

    /// Where those from inside it begin, among this thread's open verdicts.
    fn verdicts_begin(&self) -> usize {
        self.first_verdict.get().map_or(usize::MAX, |first| first.get() as usize - 1)
    }

    /// For a frame whose body has failed. The frames around it are then failing too, even if they have to
    /// wait for cleanup before they can say so.
    #[cold]
    pub(super) fn fail_verdicts(&self) {
        let (mut frequent, nearest) = (Vec::new(), self.and_owners().find_map(Active::node));
        let fail = |all: &mut Vec<Open>| {
            let inside = all.get(self.verdicts_begin()..).unwrap_or_default();
            for Open(verdict) in inside {
                let mut state = verdict.state.lock();
                let was_failing = state.has_failed && !state.may_be_handled;
                (state.has_failed, state.may_be_handled) = (true, false);
                // One that has been taken over has none.
                if verdict.is_frequent && state.node.is_none() {
                    state.node = nearest.cloned();
                }
                frequent.extend((verdict.is_frequent && !was_failing).then(|| verdict.clone()));
            }
            !inside.is_empty()
        };
        if self.has_verdicts() && with_open(fail) == Some(true) {
            self.keep_failing(frequent);
            self.note_cause();
        }
    }

    /// For the outermost frame, at the end of its poll.
    #[inline(never)]
    pub(super) fn close_verdicts(&self) {
        let first = self.verdicts_begin();
        // One at a time, because closing one may run a coroutine.
        while with_open(|all| (all.len() > first).then(|| all.pop())).flatten().is_some() {}
    }

    /// For a task whose body has ended, before its failure goes anywhere.
    #[cold]
    pub(super) fn pass_verdicts_up(&self, task: &Node) {
        let state = task.state();
        let ends_with_parent = state.is_cancelled() && !state.is_origin_of_cancellation();
        if state.kind() == Kind::Hop && state.is_cancelled() {
            self.pass_verdicts_to(task);
        } else if ends_with_parent || (self.frame.has_failure() && state.fails_parent()) {
            let scope = task.parent().filter(|parent| parent.kind() == Kind::Block);
            scope.inspect(|scope| self.pass_verdicts_to(scope));
        }
    }

    #[cold]
    pub(super) fn pass_verdicts_to(&self, node: &Node) {
        let first = self.verdicts_begin();
        if node.refuses_passed() {
            let inside =
                |all: &mut Vec<Open>| all.iter().skip(first).map(|it| it.0.clone()).collect();
            return with_open::<Vec<_>>(inside).iter().flatten().for_each(|it| it.fail_in(node));
        }
        let mut passed = with_open(|all| all.split_off(first.min(all.len()))).unwrap_or_default();
        passed.retain(|open| {
            let is_open = open.0.state.lock().is_open;
            if !is_open {
                open.0.fail_in(node);
            }
            is_open
        });
        if passed.is_empty() {
            return;
        }
        for open in &passed {
            // It lets go of its nodes, since one may be `node`, which would then keep itself.
            open.0.resolve_reach();
            let mut state = open.0.state.lock();
            let _own = (state.node.take(), state.thread = 0);
            drop(state);
        }
        PASSED.fetch_add(1, Ordering::Relaxed);
        node.keep_passed(Box::new(Passed(passed)));
    }
}
