//! Running a block on another dispatcher.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use sync_wrapper::SyncWrapper;

use super::resume;
use crate::dispatch::{beside_caller, default_env};
use crate::frame::{Frame, Hold, InFrame, Role, Verdict, current};
use crate::job::{
    Body, CancelCause, Dispatcher, Edge, Ended, Env, Joiner, Kind, NewTask, NodeOptions, OnFailure,
    Output, Runnable, Site, Split, Start, Undelivered, Waiting, WakeReason, dispatched, is_in_span,
    unread_error,
};
use crate::sys::coop;
use crate::sys::send::Send;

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
/// other code drops this future, the enclosing job waits for the block instead, and an `Err` goes to the failure handler.
#[doc(alias = "withContext")]
#[track_caller]
#[inline]
pub fn with_dispatcher<T: Send + 'static>(
    dispatcher: Dispatcher,
    block: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> + Send {
    hop(Route::To(dispatcher), block)
}

/// Like [`with_dispatcher`], but the block is always queued, and starts even if it is cancelled first.
#[track_caller]
pub(crate) fn hop_atomically<T: Send + 'static>(
    dispatcher: Dispatcher,
    block: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> + Send {
    hop(Route::Atomic(dispatcher), block)
}

#[track_caller]
#[inline]
fn hop<F, T>(route: Route, block: F) -> Hop<F, T> {
    let (site, unsent) = (Location::caller(), Some((route, block)));
    let trip = Trip { unsent, task: None, hold: Hold::default(), site };
    Hop { trip: SyncWrapper::new(trip), frame: Frame::new(Role::Plain, site), ended: None }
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
    hop(Route::Blocking, async move { coop::without_budget(call) })
}

/// Runs `work` as a task of its own on the inherited dispatcher, and waits for its output. It is what makes a
/// branch of [`fan_out`](crate::fan_out), [`join`](crate::join) or [`race`](crate::race) parallel.
///
/// # Cancellation
/// As for [`with_dispatcher`].
#[track_caller]
#[inline]
pub fn in_parallel<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> + Send {
    hop(Route::Parallel, work)
}

/// Where a block goes.
enum Route {
    To(Dispatcher),
    /// To `io`, and if its caller is there already, beside that.
    Blocking,
    /// Beside its caller, as a child would.
    Parallel,
    Atomic(Dispatcher),
}

struct Hop<F, T> {
    trip: SyncWrapper<Trip<F, T>>,
    frame: Frame,
    ended: Option<Ended<T>>,
}

// The block moves into its task before it is first polled.
impl<F, T> Unpin for Hop<F, T> {}

/// A block's output on its way to the caller. If it is an `Err`, and does not get there, it is reported.
struct Returned<T> {
    output: T,
    report: Option<Undelivered>,
}

impl<T> Returned<T> {
    #[inline]
    fn split(output: T) -> Split<Self> {
        let report = unread_error(&output).map(current::failure);
        if report.is_some() {
            Verdict::pass_on();
        }
        Ok(Self { output, report })
    }

    #[inline]
    fn receive(self) -> T {
        self.report.into_iter().for_each(Undelivered::dismiss);
        self.output
    }
}

/// The block, and then its task, which holds the frame for as long as it runs.
struct Trip<F, T> {
    unsent: Option<(Route, F)>,
    task: Option<Output<Returned<T>>>,
    hold: Hold,
    site: Site,
}

impl<F: Future<Output = T> + Send + 'static, T: Send + 'static> Trip<F, T> {
    #[inline(always)]
    fn send(&self, route: Route, block: F) -> Output<Returned<T>> {
        let (dispatcher, blocks, start) = match route {
            Route::To(dispatcher) => (dispatcher, false, Start::Default),
            Route::Blocking => (Dispatcher::io(), true, Start::Default),
            Route::Atomic(dispatcher) => (dispatcher, false, Start::Atomic),
            Route::Parallel => return self.send_beside(block),
        };
        let stays = start == Start::Default
            && dispatched::with_dispatcher(|here| *here == dispatcher) == Some(true);
        let (output, runnable) =
            current::with_env(|env| env.on(dispatcher, |env| self.new_task(env, start, block)));
        match runnable {
            Some(runnable) if stays && blocks => beside_caller(runnable),
            Some(runnable) if stays => runnable.run_undispatched(),
            Some(runnable) => runnable.dispatch(WakeReason::Wake),
            None => {}
        }
        output
    }

    fn send_beside(&self, block: F) -> Output<Returned<T>> {
        let (output, runnable) = current::with_env(|env| {
            let own =
                (env.binds || is_in_span()).then(|| env.for_child(&Default::default())).flatten();
            self.new_task(own.as_deref().unwrap_or(env), Start::Default, block)
        });
        runnable.into_iter().for_each(|runnable| runnable.dispatch(WakeReason::Launch));
        output
    }

    #[inline(always)]
    fn new_task(
        &self,
        env: &Env,
        start: Start,
        block: F,
    ) -> (Output<Returned<T>>, Option<Runnable>) {
        current::with_parent(|parent, is_shielded| {
            let edge = Edge::subscriber(is_shielded);
            let mut options = NodeOptions::new(Kind::Hop, edge, self.site, Some(env));
            options.on_failure = OnFailure::KeepForHandle;
            options.start = start;
            options.deadline = current::deadline();
            let task = NewTask { parent, options, fallback: default_env };
            task.parallel::<Joiner, _, _>(block, InFrame(Returned::split))
        })
    }
}

impl<F: Future<Output = T> + Send + 'static, T: Send + 'static> Body for Trip<F, T> {
    type Output = Ended<T>;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Ended<T>> {
        if let Some((route, block)) = self.unsent.take() {
            self.task = Some(self.send(route, block));
        } else if let Some(task) = self.task.as_ref().filter(|task| !task.job().is_finished()) {
            current::with_parent(|parent, is_shielded| {
                task.job().0.subscribe_to(parent, is_shielded)
            });
        }
        let task = self.task.as_mut().expect("it has been sent");
        if let Some(why) = current::is_cancelled().then(current::cancellation).flatten() {
            task.job().0.cancel_from_above(why);
            if !task.job().0.state().must_start() {
                task.job().0.retract();
            }
        }
        if task.poll_finished(cx).is_pending() {
            self.hold.keep();
            current::note(Waiting::Sibling);
            return Poll::Pending;
        }
        self.hold.release();
        let ended = task.take();
        Verdict::take_over(&task.job().0);
        assert!(
            ended.is_some()
                || !task.job().0.state().is_origin_of_cancellation()
                || current::is_about_to_be_dropped(),
            "the block of `with_dispatcher` at {} was cancelled, because its dispatcher has closed",
            self.site,
        );
        Poll::Ready(ended.map(|result| result.map(Returned::receive)))
    }

    #[inline]
    fn discard(&mut self) {
        self.unsent = None;
        self.let_go();
    }
}

impl<F, T> Trip<F, T> {
    #[inline]
    fn let_go(&mut self) {
        if let Some(task) = self.task.take().filter(|task| !task.job().is_finished()) {
            task.job().0.cancel(CancelCause::OwnerDropped);
            current::hand_over(&task.job().0);
        }
    }
}

impl<F, T> Drop for Trip<F, T> {
    #[inline]
    fn drop(&mut self) {
        self.let_go();
    }
}

impl<F: Future<Output = T> + Send + 'static, T: Send + 'static> Future for Hop<F, T> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Self { trip, frame, ended } = self.get_mut();
        match ready!(frame.poll(cx, trip.get_mut(), ended, Ok)).and_then(resume) {
            Some(result) => Poll::Ready(resume(result)),
            None => frame.unwound(cx),
        }
    }
}
