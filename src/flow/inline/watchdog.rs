//! A limit on how long a flow may keep its collector waiting.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::chain::Noting;
use crate::flow::Flow;
use crate::flow::engine::{
    Alarm, Enclosure, Exit, Flowed, Fresh, Outlet, Running, Sink, clone_recipe, hold,
};
use crate::job::CancelCause;
use crate::scope::{TimedOut, unwound};
use crate::time::{wait_nanos, with_clock};

#[derive(Default)]
struct Progress {
    enclosure: Enclosure,
    outlet: Outlet,
    /// `None` unless the collector is waiting for a value.
    due: Option<u64>,
}

pin_project! {
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Watchdog<F, E> {
        #[pin]
        upstream: Option<F>,
        #[pin]
        alarm: Fresh<Alarm>,
        progress: Fresh<Progress>,
        expiry: TimedOut,
        error: PhantomData<fn() -> E>,
    }
}

clone_recipe!(Watchdog<F; E> { upstream, alarm, progress, expiry, error });

impl<F, E> Watchdog<F, E> {
    pub(in crate::flow) fn new(upstream: F, expiry: TimedOut) -> Self {
        let (alarm, progress) = Default::default();
        Self { upstream: Some(upstream), alarm, progress, expiry, error: PhantomData }
    }
}

impl<F: Flow, E: From<TimedOut> + Debug + Send + 'static> Flow for Watchdog<F, E> {
    type Item = F::Item;
    type Error = E;

    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let Progress { enclosure, outlet, due } = this.progress.get();
        let limit = wait_nanos(this.expiry.limit());
        let mut has_emitted = false;
        let mut noting = Noting { has_emitted: &mut has_emitted, outlet, sink };
        let polled = match limit {
            0 => Poll::Ready(Exit::Stopped),
            _ => enclosure.poll(cx, &mut Running(this.upstream, &mut noting)),
        };
        if polled.is_pending() {
            let now = with_clock(|clock| clock.now());
            let unchanged = due.filter(|_| !has_emitted);
            *due = matches!(outlet, Outlet::Free)
                .then(|| unchanged.unwrap_or(now.saturating_add(limit)));
            match *due {
                Some(due) if due <= now => {
                    if enclosure.is_frameless() {
                        cx.waker().wake_by_ref();
                    }
                    enclosure.cancel(CancelCause::Timeout);
                }
                due => this.alarm.pinned().wake_by(due, now, cx),
            }
        }
        Poll::Ready(match ready!(polled) {
            Exit::Returned(flowed) => flowed,
            Exit::Failed(panic) => panic.resume(),
            Exit::Stopped => Err(hold(E::from(*this.expiry)).into()),
            Exit::Cancelled => return unwound(cx),
        })
    }
}
