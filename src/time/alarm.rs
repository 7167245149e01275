//! One timer for all the timeouts that are nested under one waker.
//!
//! A timeout that suspends passes its deadline to the alarm around it, if that has the same waker. The
//! outermost arms its timer for the earliest, and only ever moves it to an earlier time. When it fires,
//! every timeout inside reads the clock, and those that have time left ask again.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use crate::frame::current;
use crate::job::Waiting;
use crate::sys::WakerId;
use crate::sys::coop;
use crate::timer::{NEVER, Timer};

/// Whether some deadline may have passed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ring {
    Silent,
    /// Since the code inside last suspended.
    Fired,
    /// Before that.
    Overdue,
}

/// The innermost alarm that this thread is polling inside.
struct Shared {
    waker: Cell<WakerId>,
    ring: Cell<Ring>,
    /// The earliest time that a timeout inside has asked for in this poll.
    wake_by: Cell<u64>,
}

thread_local! {
    static SHARED: Shared = const {
        Shared { waker: Cell::new(WakerId::NONE), ring: Cell::new(Ring::Silent), wake_by: Cell::new(NEVER) }
    };
}

/// What [`SHARED`] was outside an alarm. Dropping it puts that back.
struct Outer(WakerId, Ring, u64);

impl Outer {
    #[inline(always)]
    fn replace(waker: WakerId, ring: Ring) -> Self {
        SHARED.with(|it| {
            Self(it.waker.replace(waker), it.ring.replace(ring), it.wake_by.replace(NEVER))
        })
    }
}

impl Drop for Outer {
    #[inline(always)]
    fn drop(&mut self) {
        SHARED.with(|it| (it.waker.set(self.0), it.ring.set(self.1), it.wake_by.set(self.2)));
    }
}

pin_project! {
    pub(crate) struct Alarm {
        #[pin]
        timer: Timer,
        // Whether the time that it was set for had passed already.
        is_overdue: bool,
    }
}

impl Default for Alarm {
    #[inline]
    fn default() -> Self {
        Self { timer: Timer::new(0), is_overdue: false }
    }
}

impl Alarm {
    /// Whether some deadline may have passed, so that the clock is worth reading.
    #[inline]
    pub(crate) fn is_ringing(&self) -> bool {
        self.ring() != Ring::Silent
    }

    /// Whether that was so already when the code inside last suspended.
    pub(crate) fn was_overdue(&self) -> bool {
        self.ring() == Ring::Overdue
    }

    #[inline]
    fn ring(&self) -> Ring {
        match SHARED.with(|it| it.ring.get()) {
            _ if self.is_overdue => Ring::Overdue,
            Ring::Silent if self.timer.has_fired() => Ring::Fired,
            around => around,
        }
    }

    /// Calls `poll`. If that is pending, its waker is woken by the time that `deadline` gives, or that
    /// any alarm inside was given.
    #[inline(always)]
    pub(crate) fn around<T>(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
        deadline: impl FnOnce() -> u64,
    ) -> Poll<T> {
        let waker = WakerId::of(cx.waker());
        let is_nested = SHARED.with(|it| it.waker.get() == waker);
        // It is set only if it has been polled elsewhere.
        let is_set = self.is_overdue || self.timer.note().is_none();
        let outer = (!is_nested || is_set).then(|| Outer::replace(waker, self.ring()));
        let polled = poll(cx);
        if polled.is_pending() {
            let at = SHARED.with(|it| it.wake_by.get()).min(deadline());
            match outer {
                None => SHARED.with(|it| it.wake_by.set(at)),
                Some(outer) => self.set_or_pass_on(outer, at, cx),
            }
        }
        polled
    }

    fn set_or_pass_on(self: Pin<&mut Self>, mut outer: Outer, at: u64, cx: &Context<'_>) {
        if outer.0 == WakerId::of(cx.waker()) {
            outer.2 = outer.2.min(at);
            return self.clear();
        }
        drop(outer);
        self.set(at, cx);
    }

    #[inline]
    pub(crate) fn clear(self: Pin<&mut Self>) {
        let this = self.project();
        *this.is_overdue = false;
        this.timer.disarm();
    }

    /// Like [`set`](Self::set), and dumps show it as a delay.
    pub(crate) fn set_and_note(self: Pin<&mut Self>, at: Option<u64>, cx: &Context<'_>) {
        at.inspect(|&at| current::note(Waiting::Delay.until(at)));
        self.set(at.unwrap_or(NEVER), cx);
    }

    /// Wakes the caller at `at`, or sooner: a time that moves away costs nothing until the earlier one
    /// has passed.
    fn set(mut self: Pin<&mut Self>, at: u64, cx: &Context<'_>) {
        if at != NEVER && self.timer.fires_by(at) && self.timer.set_waker(cx.waker()).is_some() {
            return;
        }
        self.as_mut().clear();
        let this = self.project();
        if at != NEVER {
            current::with_clock(|clock| {
                *this.is_overdue = clock.has_passed(at);
                if *this.is_overdue {
                    coop::wake_after_yield(cx.waker());
                } else {
                    clock.arm(this.timer, at, cx.waker().clone());
                }
            });
        }
    }
}
