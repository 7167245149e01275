//! What coscope asks of tokio. Only this module, `coop` and `defer` name it.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use tokio::runtime::{Builder, Runtime, RuntimeFlavor};
pub(crate) use tokio::runtime::{EnterGuard, Handle, Id};
pub(crate) use tokio::task::spawn_local;
pub(crate) use tokio::time::Instant as TokioInstant;
use tokio::time::Sleep;

use super::give_way::give_way;
use super::sync::Mutex;
use super::{coop, defer, unwind};

/// The runtime whose reactor serves coroutines outside a tokio application. It has worker threads
/// so that `tokio::spawn` and `block_in_place` behave as they do under `#[tokio::main]`.
///
/// If it cannot start, this panics and the next call retries.
pub(crate) fn side_runtime() -> &'static Handle {
    let start = || {
        let built = Builder::new_multi_thread()
            .thread_name("coscope-tokio")
            .on_thread_park(|| IS_REACTOR.set(true))
            .on_thread_unpark(|| IS_REACTOR.set(false))
            .enable_all()
            .build();
        built.unwrap_or_else(|error| panic!("coscope could not start its tokio runtime: {error}"))
    };
    SIDE_RUNTIME.get_or_init(start).handle()
}

static SIDE_RUNTIME: OnceLock<Runtime> = OnceLock::new();
static RESTER: OnceLock<AtomicWaker> = OnceLock::new();

/// With the number of coscope's own tasks in it.
pub(crate) fn started_side_runtime() -> Option<(Handle, usize)> {
    Some((SIDE_RUNTIME.get()?.handle().clone(), RESTER.get().iter().count()))
}

pub(crate) fn is_in_task() -> bool {
    tokio::task::try_id().is_some()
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
    let start = || {
        side_runtime().spawn(poll_fn(|cx| {
            RESTER.wait().register(cx.waker());
            give_way();
            Poll::<()>::Pending
        }));
        AtomicWaker::new()
    };
    if IS_REACTOR.get() && is_wise() {
        RESTER.get_or_init(start).wake();
    }
}

/// Whether this thread is exiting, and tokio's state for it has been destroyed.
pub(crate) fn is_gone() -> bool {
    Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed())
}

/// `None` if tokio [is gone](is_gone).
pub(crate) fn enter(runtime: &Handle) -> Option<EnterGuard<'_>> {
    (!is_gone()).then(|| runtime.enter())
}

/// Tokio lets only a current-thread runtime pause its clock.
pub(crate) fn can_pause(runtime: &Handle) -> bool {
    !is_multi_thread(runtime)
}

pub(crate) fn is_multi_thread(runtime: &Handle) -> bool {
    runtime.runtime_flavor() != RuntimeFlavor::CurrentThread
}

/// Whether `runtime` is shutting down, or has. It then cancels a task as it is spawned.
pub(crate) fn is_closed(runtime: &Handle) -> bool {
    let probe = runtime.spawn(pending::<()>());
    let is_closed = probe.is_finished();
    probe.abort();
    is_closed
}

/// Whether this is a worker that has yet to notice its runtime's end. The running task will soon be dropped.
pub(crate) fn is_on_closing_worker() -> bool {
    Handle::try_current().is_ok_and(|runtime| defer::is_on_scheduler() && is_closed(&runtime))
}

/// Whether this thread is polling or dropping a task of `runtime`.
pub(crate) fn is_in_task_of(runtime: &Handle) -> bool {
    tokio::task::try_id().is_some() && Handle::try_current().is_ok_and(|it| it.id() == runtime.id())
}

/// Whether `runtime` is shutting down, and this thread is dropping one of its tasks.
pub(crate) fn is_dropping_tasks(runtime: &Handle) -> bool {
    // The second spares the usual case the cost of the third.
    is_in_task_of(runtime) && !defer::is_on_scheduler() && is_closed(runtime)
}

/// For a task of a multi-thread runtime, in the turn after it has yielded. In its next turn, the tasks that it
/// wakes go where other workers can steal them: a worker switches its LIFO slot off for the third task in a
/// row that it takes from there.
pub(crate) fn wake_without_lifo_slot(task: Waker) {
    tokio::spawn(async { drop(tokio::spawn(async { task.wake() })) });
}

/// For a worker that is dropping the tasks of its runtime. The last worker drops `value`, when every task
/// is gone and it fires the remaining timers. Gives `value` back if there are no timers, or none any more.
pub(crate) fn drop_after_tasks<T: Send + 'static>(value: T) -> Option<T> {
    /// The waker of its own timer, so that each keeps the other alive until that fires.
    struct Last<T>(Mutex<Option<(T, Pin<Box<Sleep>>)>>);

    impl<T: Send> Wake for Last<T> {
        fn wake(self: Arc<Self>) {
            let armed = self.0.lock().take();
            drop(armed);
        }
    }

    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let last = Arc::new(Last(Mutex::new(None)));
    let mut armed = last.0.lock();
    // Tokio has no query for its timers, only a panic.
    let arm = || {
        let (mut timer, waker) = (Box::pin(tokio::time::sleep(YEAR)), last.clone().into());
        let _ = coop::without_budget(|| timer.as_mut().poll(&mut Context::from_waker(&waker)));
        timer
    };
    let Some(Ok(timer)) = cfg!(panic = "unwind").then(|| unwind::catch(arm)) else {
        return Some(value);
    };
    *armed = Some((value, timer));
    None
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

/// It panics if the entered runtime has no timers.
pub(crate) fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + Send {
    tokio::time::sleep_until(deadline.into())
}

/// Runs `f` after moving this thread's tokio tasks, if it has any, to another thread. Gives `None`
/// where tokio cannot: in a task of a current-thread runtime or of a `LocalSet`.
pub(crate) fn block_in_place<T>(f: impl FnOnce() -> T) -> Option<T> {
    if is_gone() {
        return Some(f());
    }
    let outcome = unwind::catch(|| tokio::task::block_in_place(|| unwind::catch(f))).ok()?;
    Some(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

/// Signals need a reactor, which the application's runtime may lack, and must be heard after that has ended.
#[cfg(feature = "signal")]
fn enter_signal_runtime() -> std::io::Result<EnterGuard<'static>> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let started = RUNTIME.get_or_init(|| {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(1).thread_name("coscope-signals").enable_all().build()
    });
    let runtime = started.as_ref().map_err(|error| std::io::Error::new(error.kind(), error))?;
    Ok(runtime.enter())
}

/// Listens from now on.
#[cfg(all(feature = "signal", unix))]
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()> + Send + 'static> {
    use tokio::signal::unix::{SignalKind, signal};

    let _entered = enter_signal_runtime()?;
    let mut signals = [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
    Ok(poll_fn(move |cx| {
        let arrived = signals.iter_mut().any(|signal| signal.poll_recv(cx).is_ready());
        if arrived { Poll::Ready(()) } else { Poll::Pending }
    }))
}

#[cfg(all(feature = "signal", windows))]
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()> + Send + 'static> {
    let _entered = enter_signal_runtime()?;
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
