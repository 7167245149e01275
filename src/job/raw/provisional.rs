//! Frames that are opened only if something inside turns out to need them.
//!
//! A future with no holder in it is cancelled by dropping it, which takes no node. So it is polled as
//! part of the current node, with an entry in a list on the stack. Whatever would make itself a hold
//! first opens the frames of those entries, and the innermost becomes the current node.
//!
//! - O1: the list holds an entry only while [`provisionally`] is running on this thread, and only the
//!   entry reaches its slot meanwhile.
//! - O2: an entry's `node` is its own frame once that is open, and until then the node that was
//!   current when it was made. Either is kept alive by a call further up the stack (C1).

use std::cell::Cell;
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::current::{self, Pointer};
use super::{Birth, Node, Site};
use crate::job::{CancelCause, Env, Flags, Frame};
use crate::platform::sync::const_thread_local;

const_thread_local! {
    static INNERMOST: Cell<*const Entry> = Cell::new(ptr::null());
}

/// What it takes to open the frame.
#[derive(Clone, Copy)]
pub(crate) struct Provision {
    /// `None` takes the parent's.
    pub(crate) site: Option<Site>,
    /// See [`Node::attach`].
    pub(crate) fallback: fn() -> Arc<Env>,
}

struct Entry {
    outer: *const Entry,
    node: Cell<Pointer>,
    /// Once it is open, the node to go back to.
    parent: Cell<Option<Pointer>>,
    slot: NonNull<Option<Frame>>,
    provision: Provision,
}

impl Entry {
    #[inline]
    fn is_waiting_under(&self, node: Pointer) -> bool {
        self.parent.get().is_none() && self.node.get() == node
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        INNERMOST.with(|innermost| innermost.set(self.outer));
        if let Some(parent) = self.parent.get() {
            current::replace(parent);
        }
    }
}

#[inline]
fn innermost<'a>() -> Option<&'a Entry> {
    // SAFETY: O1; callers use it only within their own call.
    unsafe { INNERMOST.with(Cell::get).as_ref() }
}

/// Runs `run` in a frame that is opened into the empty `slot` if it is needed.
#[inline]
pub(in crate::job) fn provisionally<T>(
    slot: &mut Option<Frame>,
    provision: Provision,
    run: impl FnOnce() -> T,
) -> T {
    let (outer, node) = (INNERMOST.with(Cell::get), Cell::new(current::pointer()));
    let entry = Entry { outer, node, parent: Cell::new(None), slot: slot.into(), provision };
    INNERMOST.with(|innermost| innermost.set(&entry));
    run()
}

/// Runs `run` out of sight of the entries so far.
pub(super) fn apart<T>(run: impl FnOnce() -> T) -> T {
    struct Restore(*const Entry);

    impl Drop for Restore {
        fn drop(&mut self) {
            INNERMOST.with(|innermost| innermost.set(self.0));
        }
    }

    let _restore = Restore(INNERMOST.with(|innermost| innermost.replace(ptr::null())));
    run()
}

/// Whether the running code is in a frame that has not been opened.
#[inline]
pub(crate) fn is_provisional() -> bool {
    innermost().is_some_and(|entry| entry.is_waiting_under(current::pointer()))
}

/// Opens the frames that the running code is in.
#[inline]
pub(crate) fn open_frames() {
    if is_provisional() {
        open(innermost(), current::pointer());
    }
}

/// Like [`current::with`], for code that needs the very frame that it is in.
#[inline(always)]
pub(crate) fn with_frame<T>(f: impl FnOnce(Option<&Node>) -> T) -> T {
    open_frames();
    current::with(f)
}

/// Opens `entry`, after the entries around it, as far as they are waiting `under` that node.
#[inline(never)]
fn open(entry: Option<&Entry>, under: Pointer) {
    let Some(entry) = entry.filter(|entry| entry.is_waiting_under(under)) else { return };
    // SAFETY: O1. The polls that made the entries have used more stack than this does.
    open(unsafe { entry.outer.as_ref() }, under);
    let frame = current::with(|parent| {
        let site = entry.provision.site.or(parent.map(Node::site));
        let birth = Birth::new(Flags::HOLD, site.unwrap_or(Location::caller()));
        Frame::open(parent.unwrap_or_else(|| Node::nobody()), birth, entry.provision.fallback)
    });
    frame.node().activity().begin_poll();
    entry.node.set(Some(frame.node().pointer()));
    // SAFETY: O1.
    unsafe { *entry.slot.as_ptr() = Some(frame) };
    entry.parent.set(Some(current::replace(entry.node.get())));
}

/// The frame that some code was in, open or not, for the code that it calls.
#[derive(Clone, Copy)]
pub(crate) struct Here<'a> {
    node: &'a Cell<Pointer>,
    coroutine: Pointer,
}

impl Here<'_> {
    #[inline]
    pub(crate) fn with<T>(f: impl FnOnce(Here<'_>) -> T) -> T {
        let open = Cell::new(current::pointer());
        let entry = innermost().filter(|entry| entry.is_waiting_under(open.get()));
        f(Here { node: entry.map_or(&open, |entry| &entry.node), coroutine: current::coroutine() })
    }

    #[inline]
    fn with_node<T>(self, f: impl FnOnce(&Node) -> T) -> Option<T> {
        // SAFETY: O2, or C1 if it was open from the start.
        self.node.get().map(|node| f(&*unsafe { Node::borrowed(node) }))
    }

    #[inline]
    pub(crate) fn is_cancelled(self) -> bool {
        self.with_node(Node::is_cancelled) == Some(true)
    }

    /// Whether the running code is in this very frame, which is not cancelled.
    #[inline]
    pub(crate) fn is_current_and_live(self) -> bool {
        current::pointer() == self.node.get() && !self.is_cancelled()
    }

    /// Whether the running code is in the same coroutine and context, and neither is cancelled.
    #[inline]
    pub(crate) fn is_live_around_caller(self) -> bool {
        let env = |node: &Node| node.header().env.get();
        current::coroutine() == self.coroutine
            && !(self.is_cancelled() || current::is_cancelled())
            && current::with(|node| node.map(env)) == self.with_node(env)
    }

    /// Cancels it, unless it is not open and the running code is in another coroutine.
    pub(crate) fn cancel(self, cause: CancelCause) {
        open_frames();
        let is_own = |entry: &&Entry| ptr::eq(&entry.node, self.node);
        // SAFETY: O1.
        let mut entries =
            std::iter::successors(innermost(), |entry| unsafe { entry.outer.as_ref() });
        if entries.find(is_own).is_none_or(|entry| entry.parent.get().is_some()) {
            self.with_node(|frame| frame.cancel(cause));
        }
    }
}
