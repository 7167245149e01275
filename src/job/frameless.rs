//! Polling a future as its cancel frame would, before that frame has been opened.

use std::task::{Context, Poll};

use super::activity::Noted;
use super::drive::add_panic;
use super::provisional::{Provision, is_provisional, provisionally, with_frame};
use super::{Body, ErrorValue, Frame, Node, Undelivered, Waiting, current};
use crate::platform::unwind::{self, Payload};

/// Like [`Frame::poll_inside`], for a frame that goes into the empty `slot` only if it is needed: for a
/// holder, for a failure, or to show a wait in dumps. If it is still empty when this is ready, the
/// frame has ended, and was cancelled unless there is a `value`.
///
/// With `stop`, or in a cancelled frame, it only drops the body.
#[inline]
pub(crate) fn poll_frameless<B: Body, T>(
    (slot, provision): (&mut Option<Frame>, Provision),
    stop: bool,
    cx: &mut Context<'_>,
    mut body: B,
    value: &mut Option<T>,
    split: impl FnOnce(B::Output) -> Result<T, Box<dyn ErrorValue>>,
) -> Poll<()> {
    let polled = provisionally(slot, provision, || {
        let mut error = None;
        let polled = current::with(|outer| {
            let earlier = outer.map(|outer| outer.activity().swap_wait(Waiting::Unknown.into()));
            let polled = unwind::catch(|| {
                if stop || outer.is_some_and(Node::is_cancelled) {
                    return Poll::Ready(());
                }
                body.poll(cx).map(|output| match split(output) {
                    Ok(returned) => *value = Some(returned),
                    Err(failed) => error = Some(failed),
                })
            });
            if let Some((outer, earlier)) = outer.zip(earlier) {
                keep_waits_apart(outer, earlier, matches!(polled, Ok(Poll::Pending)));
            }
            polled
        });
        let panics = match polled {
            Ok(Poll::Pending) if !may_drop_now() => return Poll::Pending,
            polled => [polled.err(), unwind::catch(|| body.discard()).err()],
        };
        if error.is_some() || panics.iter().any(Option::is_some) {
            fail(value, error, panics);
        }
        Poll::Ready(())
    });
    if let Some(frame) = slot {
        settle(frame, polled, cx);
    }
    polled
}

/// The body may have seen a cancellation that came during its poll.
#[inline]
fn may_drop_now() -> bool {
    current::with(|node| {
        node.is_some_and(|node| node.is_cancelled() && (is_provisional() || !node.has_holds()))
    })
}

/// A node has room for one wait, so a body that has recorded one gets a node of its own.
#[inline]
fn keep_waits_apart(outer: &Node, earlier: Noted, is_pending: bool) {
    let own = outer.activity().swap_wait(earlier);
    let [unknown, sibling, foreign] =
        [Waiting::Unknown, Waiting::Sibling, Waiting::Foreign].map(Noted::from);
    let is_open = current::with(|node| node != Some(outer));
    match own {
        _ if !is_pending || (is_open && own == unknown) => {}
        _ if own == sibling && earlier != unknown => {}
        _ if own == sibling => _ = outer.activity().swap_wait(sibling),
        _ if own == unknown || own == foreign => {
            if [unknown, sibling].contains(&earlier) {
                outer.activity().swap_wait(foreign);
            }
        }
        _ => _ = with_frame(|frame| frame.map(|frame| frame.activity().swap_wait(own))),
    }
}

#[cold]
fn fail<T>(
    value: &mut Option<T>,
    error: Option<Box<dyn ErrorValue>>,
    panics: [Option<Payload>; 2],
) {
    with_frame(|frame| {
        let frame = frame.expect("it has just been opened");
        let mut ended =
            error.map(|error| Err(Undelivered::error(error, frame))).or(value.take().map(Ok));
        panics.into_iter().flatten().for_each(|panic| add_panic(&mut ended, panic, frame));
        if let Some(Err(failure)) = ended {
            frame.fail_frame(failure);
        }
    });
}

/// Leaves a frame that was opened in this poll as an ordinary poll would have.
fn settle(frame: &mut Frame, polled: Poll<()>, cx: &Context<'_>) {
    if polled.is_ready() {
        return frame.node().activity().end_body();
    }
    frame.node().activity().suspend();
    frame.suspend(cx.waker());
    if frame.node().is_cancelled() {
        cx.waker().wake_by_ref();
    }
}
