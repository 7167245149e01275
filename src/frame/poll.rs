//! The two ways into a frame's poll. The short one is inlined into each block, and is for a frame that is not
//! cancelled and has no node. The careful one is compiled once. Both leave the rules to `body.rs`.

use std::any::type_name;
use std::task::{Context, Poll, ready};

use super::active::{self, Active, Link};
use super::body::Progress;
use super::foreign_set::Relayed;
use super::{Checkpoint, FrameState, Phase, Role, current};
use crate::inspect;
use crate::job::timing::Stopwatch;
use crate::job::{Body, Ended, Split, Undelivered, is_err};
use crate::sys::WakerId;

/// A body, and where its value goes.
pub(super) struct WithOutput<'a, B, T, S> {
    pub(super) body: &'a mut B,
    pub(super) value: &'a mut Option<T>,
    pub(super) split: S,
}

/// What the rules need of a body. All but the shortest way go through `dyn`, and are compiled once.
pub(super) trait AnyBody {
    /// An error fails `frame`.
    fn poll(&mut self, frame: &Active<'_>, cx: &mut Context<'_>) -> Poll<()>;
    fn discard(&mut self);
    fn poll_remainder(&mut self, cx: &mut Context<'_>);
    /// Whether it has returned an `Err` that is only a value to its frame.
    fn has_returned_err(&self) -> bool;
    /// The same, but not for one inside an `Ok`.
    fn has_err_as_output(&self) -> bool;
}

impl<B: Body, T, S: Fn(B::Output) -> Split<T>> AnyBody for WithOutput<'_, B, T, S> {
    #[inline(always)]
    fn poll(&mut self, frame: &Active<'_>, cx: &mut Context<'_>) -> Poll<()> {
        match (self.split)(ready!(self.body.poll(cx))) {
            Ok(value) => *self.value = Some(value),
            Err(error) => frame.fail_with_error(error),
        }
        Poll::Ready(())
    }

    #[inline(always)]
    fn discard(&mut self) {
        self.body.discard();
    }

    fn poll_remainder(&mut self, cx: &mut Context<'_>) {
        self.body.poll_remainder(cx);
    }

    fn has_returned_err(&self) -> bool {
        self.value.as_ref().is_some_and(is_err)
    }

    fn has_err_as_output(&self) -> bool {
        self.has_returned_err() && type_name::<T>() == type_name::<B::Output>()
    }
}

impl FrameState {
    /// See [`Frame::poll`](super::Frame::poll).
    #[inline(always)]
    pub(super) fn poll<B: Body, T>(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut B,
        value: &mut Option<T>,
        split: impl Fn(B::Output) -> Split<T>,
    ) -> Poll<Ended<T>> {
        let waker = WakerId::of(cx.waker());
        active::innermost(
            #[inline(always)]
            |poller| {
                let is_unusual = |it: &Active<'_>| {
                    (it.waker.get() != waker && !self.role.takes_any_waker()) || it.is_cancelled()
                };
                if !self.is_simple.get() || poller.is_some_and(is_unusual) {
                    let polled =
                        self.poll_with_care(poller, cx, &mut WithOutput { body, value, split });
                    return polled.map(|failure| self.ending(failure, value));
                }
                self.phase.set(Phase::Running);
                // The value stays in registers unless the frame has to keep it.
                let (active, mut output) = (Active::simple(self, poller, waker), None);
                let progress = active
                    .poll_once(cx, &mut WithOutput { body, value: &mut output, split: &split });
                if self.is_simple.get() {
                    if progress == Progress::Discarded {
                        active.end();
                        return Poll::Ready(output.map(Ok));
                    }
                    if progress == Progress::Pending && !active.is_cancelled() {
                        active.suspend(self, poller, cx.waker());
                        return Poll::Pending;
                    }
                }
                *value = output;
                ready!(active.go_on(
                    progress,
                    cx,
                    cx.waker(),
                    &mut WithOutput { body, value, split }
                ));
                let failure = self.close(poller);
                Poll::Ready(self.ending(failure, value))
            },
        )
    }

    #[inline(never)]
    pub(super) fn poll_with_care(
        &mut self,
        owner: Option<&Active<'_>>,
        cx: &Context<'_>,
        body: &mut dyn AnyBody,
    ) -> Poll<Option<Undelivered>> {
        active::innermost(|poller| {
            match self.phase.get() {
                Phase::New | Phase::Hesitant => ready!(self.poll_entry(poller, cx)),
                Phase::Running | Phase::Draining => {}
                Phase::Ended => return Poll::Ready(()),
            }
            let (link, stale) =
                (Link::between(poller, self, cx.waker()), self.take_stale_node(owner));
            let (relayed, relay_waker);
            let mut waker = cx.waker();
            if link != Link::Direct {
                relayed = Relayed::new(&self.extras_to_fill().relay, waker);
                relay_waker = relayed.waker();
                waker = &relay_waker;
            }
            let active = Active::new(self, (poller, owner), link, WakerId::of(waker));
            active.enter(|| active.place_node(stale));
            let is_running = self.phase.get() == Phase::Running;
            let progress = if is_running { Progress::Unpolled } else { Progress::Discarded };
            let stopwatch = Stopwatch::start_if_outermost(|| active.node().is_some());
            let _turn = (self.role == Role::Scope).then(|| {
                let scope = || active.outermost_node().map(|node| (node, &*active.env().runtime));
                inspect::begin_turn_of(cx.waker(), scope)
            });
            let polled = match self.role {
                Role::Main => active.go_on_as_main(progress, waker, body),
                _ => active.go_on(progress, &Context::from_waker(waker), cx.waker(), body),
            };
            if let Some(stopwatch) = stopwatch {
                active.stop(stopwatch, polled.is_ready());
            }
            polled
        })
        .map(|()| active::innermost(|poller| self.close(poller)))
    }

    /// Cancelled code enters no block, or a loop of shielded steps would never stop.
    fn poll_entry(&self, poller: Option<&Active<'_>>, cx: &Context<'_>) -> Poll<()> {
        if self.role.needs_live_caller() && poller.is_some_and(Active::is_cancelled) {
            let has_yielded = self.phase.replace(Phase::Hesitant) == Phase::Hesitant;
            ready!(Checkpoint { has_yielded }.poll(cx));
        }
        self.phase.set(Phase::Running);
        Poll::Ready(())
    }

    /// A failure takes the place of the body's value.
    #[inline(always)]
    pub(super) fn ending<T>(
        &self,
        failure: Option<Undelivered>,
        value: &mut Option<T>,
    ) -> Ended<T> {
        let Some(failure) = failure else { return value.take().map(Ok) };
        current::report_panic(self.site, || current::drop_unread(self.site, value.take()));
        Some(Err(failure))
    }
}
