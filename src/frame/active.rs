//! A frame during one poll or drop, and the stack of such frames on this thread.
//!
//! - *On the stack*: the thread-local points at an [`Active`] only while [`Active::enter`] is running
//!   on it, further up this thread's stack.
//! - *Signal outlives*: `signal` points at the node of this frame or of one that it inherits from.
//!   Each `Active` borrows those frames, and a frame gives up its node only through `&mut`.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::num::NonZeroU32;
use std::ptr;
use std::task::Waker;

use super::{FrameState, Role, waits};
use crate::dispatch::default_env;
use crate::job::{CancelCause, Env, Node, Noted, Running};
use crate::sys::WakerId;
use crate::sys::sync::const_thread_local;
use crate::sys::unwind::OnDrop;
use crate::timer::NEVER;

const_thread_local! {
    static INNERMOST: Cell<*const Active<'static>> = Cell::new(ptr::null());
}

/// Calls `f` with the frame that the running code is in.
#[inline(always)]
pub(super) fn innermost<T>(f: impl FnOnce(Option<&Active<'_>>) -> T) -> T {
    // SAFETY: on the stack; it outlives this call, and `f` cannot keep the reference.
    f(unsafe { INNERMOST.with(Cell::get).as_ref() })
}

/// Runs `run` as code inside `frame`, or inside none.
#[inline(always)]
pub(super) fn within<T>(frame: Option<&Active<'_>>, run: impl FnOnce() -> T) -> T {
    let frame = frame.map_or(ptr::null(), |frame| ptr::from_ref(frame).cast());
    let outer = INNERMOST.with(|innermost| innermost.replace(frame));
    let _restore = OnDrop(|| INNERMOST.with(|innermost| innermost.set(outer)));
    run()
}

/// What lies between a frame and its poller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    /// Nothing that changes the waker, so each poll of the poller reaches it.
    Direct,
    /// Another crate's set, which polls only what it thinks has been woken.
    Foreign,
    /// Such a set, or else a nested `block_on`. The poller cannot drop anything until that returns, so
    /// its cancellation is kept from the frame until it has been seen to suspend with the frame inside.
    Unproven,
}

impl Link {
    #[inline]
    pub(super) fn between(poller: Option<&Active<'_>>, frame: &FrameState, waker: &Waker) -> Self {
        let Some(poller) = poller.filter(|poller| poller.waker.get() != WakerId::of(waker)) else {
            return Self::Direct;
        };
        match frame.role {
            role if role.takes_any_waker() => Self::Direct,
            Role::Collector => Self::Foreign,
            _ if poller.reaches_sets.get() => Self::Foreign,
            _ if frame.extras.relay.get().is_some_and(|relay| relay.is_proven()) => Self::Foreign,
            _ => Self::Unproven,
        }
    }
}

/// One is made for each poll of each frame. The fields that start as zero are kept together for that.
#[repr(C)]
pub(super) struct Active<'a> {
    pub(super) frame: &'a FrameState,
    /// The frame that it holds, if it is a holder.
    pub(super) poller: Option<&'a Active<'a>>,
    /// The frame that it inherits from, which is nearly always its poller.
    pub(super) owner: Option<&'a Active<'a>>,
    /// What its body is being polled with.
    pub(super) waker: Cell<WakerId>,
    /// The nearest node through which another thread's cancellation would come.
    signal: Cell<*const Node>,

    /// For [`Role::Task`].
    pub(super) task: Option<Running<'a>>,
    /// What dumps will say, as are `call`, `has_waiting_frame` and `first_wait`. See `waits.rs`.
    pub(super) wait: Cell<Noted>,
    /// The first of this thread's open verdicts that is from inside it, counted from one. See `verdict/`.
    pub(super) first_verdict: Cell<Option<NonZeroU32>>,
    pub(super) call: Cell<u16>,
    pub(super) has_waiting_frame: Cell<bool>,
    pub(super) link: Link,
    /// Whether it, or a frame that it inherits from, is known to be cancelled.
    is_marked: Cell<bool>,
    /// Whether it is known that `is_marked` or `signal` will show any cancellation. They show none that comes
    /// from a deadline with no timer, or from beyond an unproven link.
    pub(super) sees_all: Cell<bool>,
    /// Whether it is cancelled, and this poll is for holders in foreign sets.
    pub(super) reaches_sets: Cell<bool>,
    /// Whether a holder has said in this poll that it is not ready to be dropped.
    pub(super) has_answer: Cell<bool>,
    /// Whether one that may have said so has let go since.
    pub(super) doubts_answer: Cell<bool>,
    pub(super) first_wait: u8,
}

impl<'a> Active<'a> {
    /// For a simple frame, with its poller's waker, whose poller is not cancelled.
    #[inline(always)]
    pub(super) fn simple(frame: &'a FrameState, poller: Option<&'a Self>, waker: WakerId) -> Self {
        let outer = poller.filter(|_| !frame.role.is_shield());
        Self {
            frame,
            task: None,
            poller,
            owner: poller,
            link: Link::Direct,
            waker: Cell::new(waker),
            is_marked: Cell::new(false),
            signal: Cell::new(outer.map_or(ptr::null(), |outer| outer.signal.get())),
            sees_all: Cell::new(false),
            reaches_sets: Cell::new(false),
            has_answer: Cell::new(false),
            doubts_answer: Cell::new(false),
            first_verdict: Cell::new(None),
            wait: Cell::default(),
            call: Cell::new(0),
            has_waiting_frame: Cell::new(false),
            first_wait: waits::len(),
        }
    }

    #[inline(always)]
    pub(super) fn of_task(frame: &'a FrameState, task: Running<'a>, waker: WakerId) -> Self {
        let signal = Cell::new(ptr::from_ref(task.node()));
        Self { task: Some(task), signal, ..Self::simple(frame, None, waker) }
    }

    pub(super) fn new(
        frame: &'a FrameState,
        (poller, owner): (Option<&'a Self>, Option<&'a Self>),
        link: Link,
        waker: WakerId,
    ) -> Self {
        let active = Self { poller, owner, link, ..Self::simple(frame, None, waker) };
        active.inherit();
        active
    }

    #[inline(always)]
    pub(super) fn enter<T>(&self, run: impl FnOnce() -> T) -> T {
        within(Some(self), run)
    }

    #[inline(always)]
    pub(super) fn node(&self) -> Option<&'a Node> {
        self.task.map(Running::node).or_else(|| self.frame.group().map(|group| group.node()))
    }

    /// Whether the cancellation of its owner stops here, at least for now.
    #[inline(always)]
    pub(super) fn is_shielded(&self) -> bool {
        self.frame.role.is_shield() || self.link == Link::Unproven
    }

    /// Works out again what it caches.
    #[inline]
    pub(super) fn inherit(&self) {
        let frame = self.frame;
        let (mut is_marked, mut signal) = (frame.is_cancelled(), ptr::null());
        if let Some(owner) = self.owner.filter(|_| !self.is_shielded()) {
            (is_marked, signal) = (is_marked | owner.is_marked.get(), owner.signal.get());
        }
        self.is_marked.set(is_marked);
        self.signal.set(self.node().map_or(signal, ptr::from_ref));
    }

    /// Calls `inherit` on the frames from `changed` in to this one.
    pub(super) fn inherit_from(&self, changed: &Active<'_>) {
        if let Some(owner) = self.owner.filter(|_| !ptr::addr_eq(self, changed)) {
            owner.inherit_from(changed);
        }
        self.inherit();
    }

    #[inline(always)]
    pub(super) fn signal(&self) -> Option<&Node> {
        // SAFETY: signal outlives; the frame that has the node is borrowed for longer than `self`.
        unsafe { self.signal.get().as_ref() }
    }

    #[inline(always)]
    pub(super) fn is_cancelled(&self) -> bool {
        self.is_marked.get() || self.signal().is_some_and(Node::is_cancelled)
    }

    /// Cancels this frame, from inside it or from any frame further in.
    #[inline]
    pub(super) fn cancel(&self, cause: CancelCause) {
        self.frame.cancel(cause);
        self.inherit();
        innermost(|innermost| innermost.map(|innermost| innermost.inherit_from(self)));
    }

    /// This frame and those that it inherits from, innermost first.
    #[inline]
    pub(super) fn and_owners(&self) -> impl Iterator<Item = &Active<'a>> {
        std::iter::successors(Some(self), |active| active.owner)
    }

    /// Like `and_owners`, as far as the first shield.
    #[inline]
    pub(super) fn up_to_shield(&self) -> impl Iterator<Item = &Active<'a>> {
        std::iter::successors(Some(self), |it| it.owner.filter(|_| !it.frame.role.is_shield()))
    }

    #[inline]
    pub(super) fn own_env(&self) -> Option<&'a Env> {
        self.task.map(Running::env).or_else(|| self.frame.extras.env.get().map(|env| &**env))
    }

    /// An environment with this frame's runtime, unless that has yet to be looked up.
    #[inline]
    pub(super) fn nearest_env(&self) -> Option<&'a Env> {
        let mut active = self;
        loop {
            match active.own_env() {
                None => active = active.owner?,
                found => return found,
            }
        }
    }

    /// Like `nearest_env`. If it has to look the runtime up, the outermost frame keeps it.
    #[inline]
    pub(super) fn runtime_env(&self) -> &'a Env {
        self.nearest_env().unwrap_or_else(|| self.and_owners().last().unwrap_or(self).make_env())
    }

    #[inline]
    pub(super) fn env(&self) -> &'a Env {
        let mut active = self;
        loop {
            match (active.own_env(), active.owner) {
                (Some(env), _) => return env,
                (None, Some(owner)) if active.frame.role != Role::Context => active = owner,
                (None, _) => return active.make_env(),
            }
        }
    }

    fn make_env(&self) -> &'a Env {
        let additions = self.frame.extras.additions.take();
        let env = match self.owner {
            Some(owner) => owner.env().with(additions),
            None if additions.is_empty() => default_env(),
            None => default_env().with(additions),
        };
        self.frame.set_env(env)
    }

    /// The earliest of the timeouts around it.
    pub(super) fn deadline(&self) -> u64 {
        let own = |active: &Self| active.task.map_or(active.frame.deadline, Running::deadline);
        self.up_to_shield().map(own).min().unwrap_or(NEVER)
    }
}
