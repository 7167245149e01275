//! What coscope asks of tokio. Only this module and `coop` name it.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::{LazyLock, OnceLock};
use std::task::Poll;
use std::time::Instant;

use futures_util::task::AtomicWaker;
use tokio::runtime::{Builder, Runtime, RuntimeFlavor};
pub(crate) use tokio::runtime::{EnterGuard, Handle, Id};

use super::give_way::give_way;
use super::unwind;

/// The runtime whose reactor serves coroutines outside a tokio application. It has worker threads
/// so that `tokio::spawn` and `block_in_place` behave as they do under `#[tokio::main]`.
///
/// If it cannot start, this panics and the next call retries.
pub(crate) fn side_runtime() -> &'static Handle {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    let start = || {
        let built = Builder::new_multi_thread()
            .thread_name("coscope-tokio")
            .on_thread_park(|| IS_REACTOR.set(true))
            .on_thread_unpark(|| IS_REACTOR.set(false))
            .enable_all()
            .build();
        built.unwrap_or_else(|error| panic!("coscope could not start its tokio runtime: {error}"))
    };
    RUNTIME.get_or_init(start).handle()
}

thread_local! {
    /// Whether this is a parked thread of the side runtime, which runs nothing but its reactor.
    static IS_REACTOR: Cell<bool> = const { Cell::new(false) };
}

/// If the caller is the side runtime's reactor, makes it give way before it waits for more events.
///
/// Each event wakes a waiting reactor at once, which then takes the core from a thread with more to do.
/// After giving way it finds several. Tokio leaves its waiting loop only for a task, so this is one.
pub(crate) fn rest_reactor_if(is_wise: impl FnOnce() -> bool) {
    static RESTER: LazyLock<AtomicWaker> = LazyLock::new(|| {
        side_runtime().spawn(poll_fn(|cx| {
            RESTER.register(cx.waker());
            give_way();
            Poll::<()>::Pending
        }));
        AtomicWaker::new()
    });
    if IS_REACTOR.get() && is_wise() {
        RESTER.wake();
    }
}

/// `None` if this thread is exiting, and tokio's state for it is gone.
pub(crate) fn enter(runtime: &Handle) -> Option<EnterGuard<'_>> {
    let is_gone = Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed());
    (!is_gone).then(|| runtime.enter())
}

/// Returns whether there was a `LocalSet` to spawn on. Tokio has no query for that, only a panic.
pub(crate) fn spawn_local(task: impl Future<Output = ()> + 'static) -> bool {
    Handle::try_current().is_ok() && unwind::catch(|| tokio::task::spawn_local(task)).is_ok()
}

/// Tokio lets only a current-thread runtime pause its clock.
pub(crate) fn can_pause(runtime: &Handle) -> bool {
    runtime.runtime_flavor() == RuntimeFlavor::CurrentThread
}

/// The time on the entered runtime's clock.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Whether a test has paused or advanced the entered runtime's clock. Tokio has no query for it, so this
/// checks that the clock keeps up with the real one. A paused one can match one reading, but not two.
pub(crate) fn clock_is_simulated() -> bool {
    let (before, first) = (Instant::now(), now());
    let mut after = Instant::now();
    while after == first {
        after = Instant::now();
    }
    !(before..after).contains(&first) || now() < after
}

pub(crate) fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + Send {
    tokio::time::sleep_until(deadline.into())
}

/// Runs `f` after moving this thread's tokio tasks, if it has any, to another thread. Gives `None`
/// where tokio cannot: in a task of a current-thread runtime or of a `LocalSet`.
pub(crate) fn block_in_place<T>(f: impl FnOnce() -> T) -> Option<T> {
    let outcome = unwind::catch(|| tokio::task::block_in_place(|| unwind::catch(f))).ok()?;
    Some(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

/// Listens from now on, through the entered runtime.
#[cfg(all(feature = "signal", unix))]
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()> + Send + 'static> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut signals = [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
    Ok(poll_fn(move |cx| {
        let arrived = signals.iter_mut().any(|signal| signal.poll_recv(cx).is_ready());
        if arrived { Poll::Ready(()) } else { Poll::Pending }
    }))
}

#[cfg(all(feature = "signal", windows))]
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()> + Send + 'static> {
    let mut ctrl_c = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = ctrl_c.recv().await })
}

/// Calls `react` at each `SIGUSR1`, on a thread and a runtime of its own.
#[cfg(all(feature = "signal", unix))]
pub(crate) fn on_user_signal(thread: &str, react: fn()) -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let (report, started) = std::sync::mpsc::channel();
    std::thread::Builder::new().name(thread.into()).spawn(move || {
        let listen = async {
            let mut signals = signal(SignalKind::user_defined1())?;
            let _ = report.send(Ok(()));
            while signals.recv().await.is_some() {
                react();
            }
            Ok(())
        };
        let runtime = Builder::new_current_thread().enable_io().build();
        let ended = runtime.and_then(|runtime| runtime.block_on(listen));
        let _ = report.send(ended);
    })?;
    started.recv().map_err(std::io::Error::other)?
}
