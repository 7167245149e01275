//! A limit on how long a flow may keep its collector waiting.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::chain::Noting;
use crate::block::TimedOut;
use crate::flow::Flow;
use crate::flow::engine::{Exit, Flowed, Fresh, Outlet, Running, Sink, Stage, clone_recipe, hold};
use crate::frame::current;
use crate::job::CancelCause;
use crate::sys::send::Send;
use crate::time::{Alarm, wait_nanos};

#[derive(Default)]
struct Progress {
    stage: Stage,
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
        let Progress { stage, outlet, due } = this.progress.get();
        let limit = wait_nanos(this.expiry.limit());
        let mut has_emitted = false;
        let mut noting = Noting { has_emitted: &mut has_emitted, outlet, sink };
        let polled = match limit {
            0 => Poll::Ready(Exit::Stopped),
            _ => stage.poll(cx, &mut Running(this.upstream, &mut noting)),
        };
        if polled.is_pending() {
            let now = current::now();
            let unchanged = due.filter(|_| !has_emitted);
            *due = matches!(outlet, Outlet::Free)
                .then(|| unchanged.unwrap_or(now.saturating_add(limit)));
            match *due {
                Some(due) if due <= now => {
                    if !stage.frame.is_cancelled() {
                        stage.frame.cancel(CancelCause::Timeout);
                        cx.waker().wake_by_ref();
                    }
                }
                due => this.alarm.pinned().set_and_note(due, cx),
            }
        }
        Poll::Ready(match ready!(polled) {
            Exit::Returned(flowed) => flowed,
            Exit::Failed(panic) => panic.resume(),
            Exit::Stopped => Err(hold(E::from(*this.expiry)).into()),
            Exit::Cancelled => return stage.frame.unwound(cx),
        })
    }
}
