//! Which node's code this thread is running.
//!
//! - C1: a thread-local here points at a node only during a call that its owner makes, and the code
//!   inside that call does not finish it.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Arc;

use super::node::{Header, Node};
use crate::context::Dispatcher;
use crate::job::{Env, Flags};
use crate::platform::sync::const_thread_local;

pub(super) type Pointer = Option<NonNull<Header>>;

const_thread_local! {
    static CURRENT: Cell<Pointer> = Cell::new(None);
}

const_thread_local! {
    /// The innermost job or task around the current node.
    static COROUTINE: Cell<Pointer> = Cell::new(None);
}

const_thread_local! {
    /// The task that an executor gave this thread.
    static DISPATCHED: Cell<Pointer> = Cell::new(None);
}

const_thread_local! {
    /// What this poll has done to that task, and not yet to its state: `NOTIFIED` if it has woken
    /// it, and `SPARE` if it has spent that (S6).
    static DEFERRED: Cell<Flags> = Cell::new(Flags::empty());
}

/// Runs `$run` with `$value` in the thread-local `$key`.
macro_rules! scoped {
    ($key:ident = $value:expr, $run:expr) => {
        scoped!($key: Pointer = $value, $run)
    };
    ($key:ident: $type:ty = $value:expr, $run:expr) => {{
        struct Restore($type);

        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                $key.with(|cell| cell.set(self.0));
            }
        }

        let _restore = Restore($key.with(|cell| cell.replace($value)));
        $run
    }};
}

/// Runs `run` as the inside of `node`. Only a node's owner may, and only before finishing it.
#[inline]
pub(in crate::job) fn enter<T>(node: &Node, run: impl FnOnce() -> T) -> T {
    debug_assert!(!node.is_finished());
    let is_coroutine = node.flags().intersects(Flags::JOB | Flags::TASK);
    let coroutine = if is_coroutine { Some(node.pointer()) } else { COROUTINE.with(Cell::get) };
    scoped!(COROUTINE = coroutine, scoped!(CURRENT = Some(node.pointer()), run()))
}

/// Runs `poll`, which polls `task` for its executor. Also gives what is in `DEFERRED`.
#[inline]
pub(super) fn dispatched<T>(task: NonNull<Header>, poll: impl FnOnce() -> T) -> (T, Flags) {
    let poll = || (poll(), DEFERRED.with(Cell::get));
    scoped!(DISPATCHED = Some(task), scoped!(DEFERRED: Flags = Flags::empty(), poll()))
}

/// Notes the wake, with no atomic operation, if `node` is the task that this thread is polling. A
/// cancelled one needs its wakes in its state, where its cancel frame looks for them.
#[inline]
pub(super) fn wake_if_self(node: &Node) -> bool {
    let is_self = DISPATCHED.with(Cell::get) == Some(node.pointer()) && !node.is_cancelled();
    if is_self {
        defer(Flags::NOTIFIED);
    }
    is_self
}

/// Returns whether the caller has got the spare reference (S6) of the task that this thread is polling.
#[inline]
pub(super) fn take_spare(node: &Node) -> bool {
    DISPATCHED.with(Cell::get) == Some(node.pointer())
        && node.flags().contains(Flags::SPARE)
        && !defer(Flags::SPARE).contains(Flags::SPARE)
}

/// Gives what was deferred before.
#[inline]
fn defer(flags: Flags) -> Flags {
    DEFERRED.with(|deferred| deferred.replace(deferred.get() | flags))
}

/// Calls `f` with the dispatcher that gave this thread the work that it is doing.
#[inline]
pub(crate) fn with_dispatcher<T>(f: impl FnOnce(&Dispatcher) -> T) -> Option<T> {
    // SAFETY: C1.
    let task = unsafe { Node::borrowed(DISPATCHED.with(Cell::get)?) };
    // SAFETY: N5; by C1 it is unfinished, and so linked.
    (!task.flags().contains(Flags::LOCAL)).then(|| f(unsafe { task.env() }.dispatcher()))
}

/// Runs `run` as code that belongs to no coroutine.
pub(crate) fn leave<T>(run: impl FnOnce() -> T) -> T {
    let run = || super::provisional::apart(run);
    scoped!(DISPATCHED = None, scoped!(COROUTINE = None, scoped!(CURRENT = None, run())))
}

#[inline(always)]
pub(crate) fn with<T>(f: impl FnOnce(Option<&Node>) -> T) -> T {
    // SAFETY: C1; the call of `enter` is further up this thread's stack.
    let node = CURRENT.with(Cell::get).map(|pointer| unsafe { Node::borrowed(pointer) });
    f(node.as_deref())
}

/// Calls `f` with the innermost job or task that this thread is polling.
#[inline]
pub(crate) fn with_coroutine<T>(f: impl FnOnce(Option<&Node>) -> T) -> T {
    // SAFETY: C1; the call of `enter` is further up this thread's stack.
    let node = COROUTINE.with(Cell::get).map(|pointer| unsafe { Node::borrowed(pointer) });
    f(node.as_deref())
}

#[inline]
pub(super) fn pointer() -> Pointer {
    CURRENT.with(Cell::get)
}

#[inline]
pub(super) fn coroutine() -> Pointer {
    COROUTINE.with(Cell::get)
}

/// For a frame that is opened in the middle of its poll. The caller keeps C1.
#[inline]
pub(super) fn replace(node: Pointer) -> Pointer {
    CURRENT.with(|current| current.replace(node))
}

#[inline]
pub(crate) fn with_env<T>(f: impl FnOnce(Option<&Env>) -> T) -> T {
    // SAFETY: N5; by C1 it is unfinished, and so linked.
    with(|node| f(node.map(|node| unsafe { node.env() })))
}

pub(crate) fn shared_env() -> Option<Arc<Env>> {
    with(|node| node?.shared_env())
}

#[inline]
pub(crate) fn is_cancelled() -> bool {
    with(|node| node.is_some_and(Node::is_cancelled))
}

pub(crate) fn deadline() -> u64 {
    // SAFETY: by C1 it is unfinished.
    with(|node| node.map_or(u64::MAX, |node| unsafe { node.deadline() }))
}
