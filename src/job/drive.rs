//! The cancel frame: polling a future so that cancellation drops it, once nothing holds it back.
//!
//! A cancelled node with no holds drops its future at once. One with holds keeps polling, and each
//! holder unwinds its own inside and lets go.
//!
//! A holder that nobody polls any more would keep its hold for ever. So when every remaining hold
//! has a wake outstanding, the node wakes them itself and marks them *owed*. If they are all still
//! owed after a poll that asked for no further one, they are abandoned: the future is dropped, they
//! pass their work to this node as in any foreign drop, and the node waits for it. A hold is not
//! owed while another thread is in the middle of waking it, since a poll may then miss it by chance.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::{ErrorValue, Flags, Node, Undelivered, current};
use crate::platform::{tokio_bridge, unwind};

/// How many polls in a row may wake themselves without reaching a holder, before we look for
/// abandoned ones anyway. `FuturesUnordered` reaches a woken future only after yielding.
const FRUITLESS_POLLS: u32 = 1024;

/// How a future in a frame ended: `None` if it was dropped by cancellation.
pub(crate) type Ended<T> = Option<Result<T, Undelivered>>;

/// A pinned future that can be dropped in place.
pub(crate) trait Body {
    type Output;

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Self::Output>;

    /// Called once, and then nothing else is.
    fn discard(&mut self);
}

impl<F: Future> Body for Pin<&mut Option<F>> {
    type Output = F::Output;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.as_mut().as_pin_mut().expect("a future was polled after it had ended").poll(cx)
    }

    #[inline]
    fn discard(&mut self) {
        self.set(None);
    }
}

/// Copying a body that has just been put together stalls the processor, so large ones are lent.
impl<B: Body> Body for &mut B {
    type Output = B::Output;

    #[inline(always)]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<B::Output> {
        B::poll(self, cx)
    }

    #[inline]
    fn discard(&mut self) {
        B::discard(self);
    }
}

/// Polls `body` as the inside of `node`. When this is ready, `body` has been discarded. `split`
/// tells an error from a value. If `node` is cancelled, `cx` must wake `node`.
#[inline]
pub(super) fn drive<B: Body, T>(
    node: &Node,
    cx: &mut Context<'_>,
    mut body: B,
    split: impl FnOnce(B::Output) -> Result<T, Box<dyn ErrorValue>>,
) -> Poll<Ended<T>> {
    current::enter(node, || {
        node.activity().begin_poll();
        let mut ended = None;
        let mut polled = Poll::Ready(());
        let caught = unwind::catch(|| {
            with_bound_values(node, || {
                polled = step(node, || {
                    body.poll(cx).map(|output| {
                        let result = split(output).map_err(|e| Undelivered::error(e, node));
                        ended = Some(result);
                    })
                });
            });
        });
        match caught {
            Ok(()) if polled.is_pending() => {
                node.activity().suspend();
                return Poll::Pending;
            }
            Ok(()) => {}
            Err(panic) => add_panic(&mut ended, panic, node),
        }
        let mut remains = Some(body);
        // The second round drops the body if a thread-bound value panicked before the first could.
        for bind in [true, false] {
            let mut discard = || remains.take().map_or((), |mut body| body.discard());
            let caught =
                unwind::catch(|| if bind { with_bound_values(node, discard) } else { discard() });
            match caught {
                Ok(()) => break,
                Err(panic) => add_panic(&mut ended, panic, node),
            }
        }
        node.activity().end_body();
        Poll::Ready(ended)
    })
}

#[inline]
fn with_bound_values(node: &Node, run: impl FnOnce()) {
    let flags = node.flags();
    // A frame that only shares its poller's values finds them installed.
    if flags.contains(Flags::BINDS) && flags.intersects(Flags::TASK | Flags::JOB | Flags::OWNS_ENV)
    {
        let mut run = Some(run);
        let env = node.shared_env().expect("a node that is being polled has not finished");
        env.context.install_around(&mut || run.take().map_or((), |run| run()));
    } else {
        run();
    }
}

/// A panic takes the place of a value, but not of an earlier failure.
#[cold]
pub(super) fn add_panic<T>(ended: &mut Ended<T>, payload: unwind::Payload, node: &Node) {
    let panic = Undelivered::panic(payload, node);
    if !matches!(ended, Some(Err(_))) {
        let value = ended.replace(Err(panic));
        if let Err(payload) = unwind::catch(|| drop(value)) {
            drop(Undelivered::panic(payload, node));
        }
    }
}

/// Calls `poll` unless cancellation comes first. Ready means that the future must now be dropped.
#[inline]
fn step(node: &Node, poll: impl FnOnce() -> Poll<()>) -> Poll<()> {
    let flags = node.take(Flags::ATOMIC);
    let cancelled = flags.contains(Flags::CANCELLED);
    let must_poll = || flags.contains(Flags::ATOMIC) || node.has_holds();
    if cancelled && (flags.contains(Flags::ABANDONED) || !must_poll()) {
        return Poll::Ready(());
    }
    if poll().is_ready() || (node.is_cancelled() && may_drop(node)) {
        return Poll::Ready(());
    }
    Poll::Pending
}

#[cold]
fn may_drop(node: &Node) -> bool {
    if !node.has_holds() {
        return true;
    }
    let flags = node.take(Flags::PROGRESS);
    if flags.contains(Flags::PROGRESS) {
        node.with_extra(|extra| extra.fruitless_polls = 0);
    }
    let wants_another_poll =
        flags.contains(Flags::NOTIFIED) || !tokio_bridge::has_budget_remaining();
    if wants_another_poll {
        let fruitless = node.with_extra(|extra| {
            extra.fruitless_polls = extra.fruitless_polls.wrapping_add(1);
            extra.fruitless_polls
        });
        if !fruitless.is_multiple_of(FRUITLESS_POLLS) {
            node.wake();
            return false;
        }
    }
    let waits_for_an_event = |hold: &Node| {
        hold.flags() & (Flags::WATCHED | Flags::NOTIFIED) == Flags::WATCHED
            || hold.frame_part().is_tended()
    };
    let Some(holds) = node.holds_unless(waits_for_an_event) else { return false };
    if holds.iter().all(|hold| hold.flags().contains(Flags::OWED)) {
        return true;
    }
    for hold in holds {
        hold.frame_part().report_wakes_to(node);
        if !hold.frame_part().wake_owner() {
            return false;
        }
        hold.set(Flags::OWED);
    }
    node.wake();
    false
}

/// Suspends a future that is in a cancelled frame, until the frame drops it. A future that the
/// frame does not own outlives it, so it is woken when the frame has finished.
#[cold]
pub(crate) fn park<T>(cx: &Context<'_>) -> Poll<T> {
    current::with(|frame| {
        if let Some(frame) = frame
            && !frame.is_woken_by(cx.waker())
        {
            frame.wake_when_finished(cx.waker());
        }
    });
    Poll::Pending
}
