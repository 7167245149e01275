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
use crate::sys::unwind::OnDrop;
use crate::timer::{NEVER, Timer};

/// The innermost alarm that this thread is polling inside.
#[derive(Clone, Copy)]
struct Shared {
    waker: WakerId,
    is_ringing: bool,
    /// The earliest time that a timeout inside has asked for in this poll.
    wake_by: u64,
}

thread_local! {
    static SHARED: Cell<Shared> =
        const { Cell::new(Shared { waker: WakerId::NONE, is_ringing: false, wake_by: NEVER }) };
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
        self.is_overdue || self.timer.has_fired() || SHARED.get().is_ringing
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
        let (waker, is_ringing) = (WakerId::of(cx.waker()), self.is_ringing());
        let outer = SHARED.replace(Shared { waker, is_ringing, wake_by: NEVER });
        let restore = OnDrop(|| SHARED.with(|it| it.set(outer)));
        let polled = poll(cx);
        let inside = SHARED.get().wake_by;
        drop(restore);
        if polled.is_pending() {
            let at = inside.min(deadline());
            if outer.waker == waker {
                SHARED.with(|it| it.set(Shared { wake_by: outer.wake_by.min(at), ..outer }));
                self.clear();
            } else {
                self.set(at, cx);
            }
        }
        polled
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
                *this.is_overdue = clock.now() >= at;
                if *this.is_overdue {
                    coop::wake_after_yield(cx.waker());
                } else {
                    clock.arm(this.timer, at, cx.waker().clone());
                }
            });
        }
    }
}
