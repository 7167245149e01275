//! Tokio's list of deferred wakers. A scheduler wakes them, latest first, once it has looked at its sockets
//! and timers. Any other thread wakes them at once.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::{try_id, yield_now};

fn defer(waker: &Waker) {
    let _ = pin!(yield_now()).poll(&mut Context::from_waker(waker));
}

/// A waker that calls a function. Its count tells whether tokio has kept it.
struct Marker(fn());

impl Wake for Marker {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

impl Marker {
    fn defer(self: &Arc<Self>) {
        defer(&self.clone().into());
    }

    fn is_deferred(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }
}

/// Whether this thread is running one of tokio's schedulers.
pub(super) fn is_on_scheduler() -> bool {
    is_waking_deferred() || {
        let marker = Arc::new(Marker(|| {}));
        marker.defer();
        marker.is_deferred()
    }
}

/// The vtable of the wakers of tokio's tasks, once one has been seen.
static OF_TASKS: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn note_task_waker(waker: &Waker) {
    OF_TASKS.store(ptr::from_ref(waker.vtable()).addr(), Ordering::Relaxed);
}

/// `false` until one has been noted.
#[inline]
pub(crate) fn is_task_waker(waker: &Waker) -> bool {
    OF_TASKS.load(Ordering::Relaxed) == ptr::from_ref(waker.vtable()).addr()
}

/// Whether a scheduler of tokio's is polling one of its tasks, with `waker` or with one that this stands for.
#[inline]
pub(crate) fn is_polling_task(waker: &Waker, runtime: &Handle) -> bool {
    thread_local!(static ON_SCHEDULER: Arc<Marker> = Arc::new(Marker(|| {})));
    // It stays deferred for many polls, so most only read its count.
    let is_kept = |marker: &Arc<Marker>| {
        marker.is_deferred() || is_waking_deferred() || (marker.defer(), marker.is_deferred()).1
    };
    // The scheduler of a current-thread runtime also runs its `block_on`, which may be in a blocking call.
    let can_tell =
        || super::tokio::is_multi_thread(runtime) || OF_TASKS.load(Ordering::Relaxed) == 0;
    is_task_waker(waker)
        || (try_id().is_some() && can_tell() && ON_SCHEDULER.try_with(is_kept) == Ok(true))
}

/// Wakes `waker`, and has this thread's scheduler look at sockets and timers soon.
///
/// Only the waker of a tokio task is deferred. Any other might belong to a nested `block_on`, which that
/// would hang.
pub(crate) fn wake_after_reactor(waker: &Waker) {
    if is_task_waker(waker) {
        return defer(waker);
    }
    if try_id().is_some() {
        if OF_TASKS.load(Ordering::Relaxed) == 0 {
            spawn(poll_fn(|cx| {
                note_task_waker(cx.waker());
                Poll::Ready(())
            }));
        }
        hasten_reactor();
    }
    waker.wake_by_ref();
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    drop(Handle::try_current().map(|runtime| runtime.spawn(task)));
}

/// A scheduler that always has a ready task looks at its reactor only after a number of turns. If the last
/// look is long ago, this gives it that many empty ones.
fn hasten_reactor() {
    /// Tokio's default `event_interval`.
    const TURNS: usize = 61;
    /// Many times what those cost.
    const PATIENCE: Duration = Duration::from_micros(500);
    thread_local! {
        static UNTIL_NEXT_LOOK: Arc<Marker> = Arc::new(Marker(|| {}));
        static WAITING_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
    }

    let _ = UNTIL_NEXT_LOOK.try_with(|marker| {
        if !marker.is_deferred() {
            marker.defer();
            WAITING_SINCE.set(marker.is_deferred().then(Instant::now));
        } else if WAITING_SINCE.get().is_some_and(|since| since.elapsed() >= PATIENCE) {
            WAITING_SINCE.set(None);
            (0..TURNS).for_each(|_| spawn(async {}));
        }
    });
}

thread_local! {
    static IS_WAKING: Cell<bool> = const { Cell::new(false) };
    /// They are woken before and after whatever was deferred between them.
    static BRACKETS: [Arc<Marker>; 2] =
        [Marker(|| IS_WAKING.set(true)), Marker(|| IS_WAKING.set(false))].map(Arc::new);
}

/// Runs `poll`. If that defers a waker, [`is_waking_deferred`] is true while tokio wakes it.
pub(crate) fn noting_deferrals(poll: impl FnOnce()) {
    let is_kept = || BRACKETS.try_with(|[_, last]| last.is_deferred()) == Ok(true);
    if !is_kept() && !super::tokio::is_gone() {
        let _ = BRACKETS.try_with(|[_, last]| last.defer());
    }
    poll();
    if is_kept() {
        BRACKETS.with(|[first, _]| first.defer());
    }
}

/// While this is true, tokio panics if it is given another waker to defer.
pub(crate) fn is_waking_deferred() -> bool {
    IS_WAKING.get()
}
