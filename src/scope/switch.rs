//! Running a block with another context, or on another dispatcher.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context as TaskContext, Poll, ready};

use super::block::{Plain, deliver, open_hold, unwound};
use crate::context::{Context, Dispatcher, Occasion};
use crate::dispatch::{base_env, with_current_env};
use crate::job::{Birth, Flags, Frame, Output, Site, current, new_task, park};

/// Runs `block` with `context` added to the current one. It stays where it is, so it may borrow.
///
/// A job is not an element, so no context can take the block out of its parent:
///
/// ```compile_fail,E0277
/// fn escape(other: coscope::Job) {
///     coscope::with_context(other, async {});
/// }
/// ```
///
/// # Panics
/// If `context` has another dispatcher: that takes [`with_dispatcher`].
///
/// # Cancellation
/// The block is cancelled with its caller.
#[doc(alias = "withContext")]
#[track_caller]
pub fn with_context<T>(
    context: impl Into<Context>,
    block: impl Future<Output = T>,
) -> impl Future<Output = T> {
    let (mut context, site) = (context.into(), Location::caller());
    Plain::new(block, move || {
        let env = with_current_env(|env| {
            assert!(
                context.get().is_none_or(|dispatcher: &Dispatcher| dispatcher == env.dispatcher()),
                "`with_context` at {site} cannot move its block to another dispatcher: use \
                 `with_dispatcher`"
            );
            env.with(std::mem::take(&mut context))
        });
        Birth { env: Some(env), ..Birth::new(Flags::empty(), site) }
    })
}

/// Runs `block` on `dispatcher`, and comes back with its value. The block keeps the caller's job,
/// context and deadline, and its children inherit the dispatcher.
///
/// If the caller is already running on `dispatcher`, the block starts without being queued.
///
/// # Panics
/// If the block panics, or the dispatcher closes before the block has ended.
///
/// # Cancellation
/// The block is cancelled, and the caller waits for it; one that has not started is dropped without
/// waiting for the dispatcher. A block that returns before it next suspends keeps its value. If
/// foreign code drops this future, the enclosing job waits for the block instead.
#[doc(alias = "withContext")]
#[track_caller]
#[inline]
pub fn with_dispatcher<T: Send + 'static>(
    dispatcher: Dispatcher,
    block: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> + Send {
    Hop { unsent: Some((dispatcher, block)), away: None, site: Location::caller() }
}

/// Calls a blocking function on [`Dispatcher::io`].
///
/// ```
/// # coscope::run_blocking(async {
/// let manifest = coscope::blocking(|| std::fs::read_to_string("Cargo.toml")).await;
/// assert!(manifest.is_ok());
/// # });
/// ```
///
/// # Cancellation
/// A call that has not started never does. One that has cannot be stopped, though it can ask
/// [`is_active`](crate::is_active): the caller waits for it, and gets its value, so a timeout
/// does not end it either. For a call that may hang, use [`interruptible`](crate::interruptible) or
/// [`abandon_on_cancel`](crate::abandon_on_cancel).
#[doc(alias = "spawn_blocking")]
#[track_caller]
#[inline]
pub fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> + Send {
    with_dispatcher(Dispatcher::io(), async move { call() })
}

/// A hold on the caller, with the block as a task inside it.
struct Hop<F, T> {
    unsent: Option<(Dispatcher, F)>,
    away: Option<(Frame, Output<T>)>,
    site: Site,
}

// The block moves into its task before it is first polled.
impl<F, T> Unpin for Hop<F, T> {}

impl<F: Future<Output = T> + Send + 'static, T: Send + 'static> Hop<F, T> {
    #[inline(always)]
    fn send(&self, dispatcher: Dispatcher, block: F) -> (Frame, Output<T>) {
        let stays = current::with_dispatcher(|here| *here == dispatcher) == Some(true);
        let env = with_current_env(|env| env.on(dispatcher));
        let frame = open_hold(Birth::new(Flags::BUSY | Flags::DRAINING, self.site));
        let flags = Flags::FAILS_PARENT | Flags::HANDLE | Flags::RETRACTABLE;
        let birth = Birth { env: Some(env), ..Birth::new(flags, self.site) };
        let (output, runnable) = new_task(frame.node(), birth, base_env, block, Ok);
        match runnable {
            Some(runnable) if stays => runnable.run_undispatched(),
            Some(runnable) => runnable.dispatch(Occasion::Wake),
            None => {}
        }
        (frame, output)
    }
}

impl<F: Future<Output = T> + Send + 'static, T: Send + 'static> Future for Hop<F, T> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut TaskContext<'_>) -> Poll<T> {
        let this = self.get_mut();
        if this.unsent.is_some() && current::is_cancelled() {
            return park(cx);
        }
        if let Some((dispatcher, block)) = this.unsent.take() {
            this.away = Some(this.send(dispatcher, block));
        }
        let Some((frame, output)) = &mut this.away else { return unwound(cx) };
        let failed = ready!(frame.poll(cx, |frame, cx| {
            if frame.node().is_cancelled() {
                // The sweep may not have reached the task yet, and will not wake us again.
                output.job().0.cancel_from_above(frame.node().cancellation());
                output.job().0.retract();
            }
            // It was born draining, so the task wakes it on leaving.
            if output.job().is_finished() { frame.poll_close(cx, &mut None) } else { Poll::Pending }
        }));
        let ended = failed.or_else(|| output.take());
        assert!(
            ended.is_some() || frame.node().is_cancelled(),
            "the block of `with_dispatcher` at {} was cancelled, because its dispatcher has closed",
            this.site,
        );
        this.away = None;
        deliver(cx, ended)
    }
}
