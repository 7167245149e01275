//! The main dispatcher, on a GUI's event loop.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use super::ending::{Calls, wait_for_cleanup};
use super::event_loop::{home, job_to_cancel, run_without_loop};
use super::{EventLoop, Park, Queued, pool, standalone};
use crate::job::{CancelCause, Dispatcher, Execute, Executor, Node, WakeReason};
use crate::job::{Root, Runnable, Runtime};
use crate::sys::sync::{Mutex, lazy};
use crate::sys::unwind;

lazy! {
    static INSTALLED: Mutex<Option<Executor>> = Mutex::new(None);
}

static HAS_HAD_LOOP: AtomicBool = AtomicBool::new(false);

/// Makes this thread's event loop the home of [`Dispatcher::main`] and of `_local` children. It
/// works with any GUI toolkit that lets another thread wake its loop.
///
/// Dropping it cancels the coroutines on `main` and the local children, and blocks until they have cleaned up.
/// It also serves cleanup elsewhere that has been set off by then. Only for local children does it wait longer
/// than [`exit_grace`](crate::PoolBuilder::exit_grace).
///
/// Until another loop is installed, a job that goes to `main` is cancelled, and cleanup that does runs on
/// [`Dispatcher::io`].
///
/// ```
/// use coscope::{Dispatcher, MainLoop, OwnedScope, blocking};
/// use std::{cell::Cell, rc::Rc, sync::mpsc};
///
/// // A toolkit's proxy, such as winit's `EventLoopProxy`, goes where this channel is.
/// let (proxy, events) = mpsc::channel();
/// let main = MainLoop::install(move || _ = proxy.send(()))?;
///
/// let window = OwnedScope::with_context(Dispatcher::main());
/// let label = Rc::new(Cell::new("loading"));
/// let shown = label.clone();
/// window.launch_local(async move { shown.set(blocking(|| "loaded").await) });
///
/// while label.get() == "loading" {
///     events.recv()?;
///     main.run_pending();
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct MainLoop(EventLoop);

struct Notify<F>(F);

impl<F: Fn()> Wake for Notify<F> {
    fn wake(self: Arc<Self>) {
        unwind::contain(&self.0);
    }
}

impl MainLoop {
    /// Call it on the UI thread. `wake` is called on any thread when there is work, and must make
    /// the UI thread call [`run_pending`](Self::run_pending) soon.
    ///
    /// # Errors
    /// If another `MainLoop` is alive, or this thread is inside `run_blocking`.
    pub fn install(wake: impl Fn() + Send + Sync + 'static) -> Result<Self, InstallError> {
        let notify = Waker::from(Arc::new(Notify(wake)));
        let event_loop =
            EventLoop::new(Some(notify)).ok_or(InstallError("this thread already runs a loop"))?;
        let mut installed = INSTALLED.lock();
        if installed.is_some() {
            drop(installed);
            return Err(InstallError("another thread has installed one"));
        }
        *installed = Some(event_loop.executor());
        HAS_HAD_LOOP.store(true, Ordering::Relaxed);
        Ok(Self(event_loop))
    }

    /// Runs the coroutines that are ready now, each to its next suspension. Those that become ready
    /// meanwhile cause another `wake`, so a busy coroutine cannot freeze the window.
    pub fn run_pending(&self) {
        self.0.run_pending();
    }
}

impl Drop for MainLoop {
    fn drop(&mut self) {
        let (began, mut left) = (Instant::now(), cancel_work_on_main());
        while let Some(last) = left.last().filter(|_| began.elapsed() < pool::exit_grace()) {
            self.run_pending();
            if last.is_finished() {
                left.pop();
            } else if Queued::here(|turns| turns.len() == 0) {
                thread::park_timeout(Duration::from_millis(1));
            }
        }
        self.0.finish_local_tasks(Root::of_process(), &mut Park::default());
        if left.iter().any(|node| !node.is_finished()) {
            wait_for_cleanup(&standalone(), began, Calls::WithinGrace);
        }
        let uninstalled = INSTALLED.lock().take();
        drop(uninstalled);
    }
}

/// Gives that work, and any other that is unwinding, and so may yet need the loop.
fn cancel_work_on_main() -> Vec<Node> {
    let (home, mut doomed, mut unwinding) = (home(), Vec::new(), Vec::new());
    Node::walk(Root::of_process().children(), |node| {
        let Some(env) = node.kind().is_dispatched().then(|| node.shared_env()).flatten() else {
            return true;
        };
        let is_on_main = [&MAIN, &IMMEDIATE].iter().any(|&it| env.executor == Executor::Static(it));
        if node.is_unwinding() {
            unwinding.push(node.clone());
        } else if is_on_main || (home.is_some() && node.home() == home.as_ref()) {
            job_to_cancel(node)
                .map_or_else(|| unwinding.push(node.clone()), |job| doomed.push(job));
        } else {
            return true;
        }
        false
    });
    unwinding.extend(doomed.iter().cloned());
    Node::cancel_all(doomed, CancelCause::Shutdown);
    unwinding
}

impl fmt::Debug for MainLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MainLoop")
    }
}

/// Why [`MainLoop::install`] refused.
#[derive(Debug)]
pub struct InstallError(&'static str);

impl fmt::Display for InstallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot install a main loop: {}", self.0)
    }
}

impl Error for InstallError {}

/// Stands for whichever loop is installed when a task is dispatched.
struct Main(&'static str);

static MAIN: Main = Main("main");
static IMMEDIATE: Main = Main("main (immediate)");

impl Execute for Main {
    fn execute(&self, runnable: Runnable, reason: WakeReason) {
        let installed = INSTALLED.lock().clone();
        match installed {
            Some(queue) => queue.execute(runnable, reason),
            None => run_without_loop(runnable),
        }
    }

    fn name(&self) -> &str {
        self.0
    }

    fn stand_in(&self, runtime: &Runtime) -> Option<Executor> {
        assert!(
            runtime.stand_in.is_some()
                || HAS_HAD_LOOP.load(Ordering::Relaxed)
                || thread::panicking(),
            "`Dispatcher::main()` has no loop to run on: call `coscope::MainLoop::install` on the \
             UI thread first, and keep what it returns"
        );
        runtime.stand_in.clone()
    }
}

impl Dispatcher {
    /// Runs coroutines on the UI thread, which [`MainLoop::install`] names. For futures that are
    /// not `Send`, call `launch_local` on that thread.
    ///
    /// Giving it a coroutine or a scope panics if no loop has ever been installed, except under
    /// [`run_test`](crate::test::run_test).
    pub fn main() -> Self {
        Executor::Static(&MAIN).into()
    }

    /// Like [`main`](Self::main), but a coroutine that is launched or woken on the UI thread runs
    /// at once, inside that call. One that yields is still queued.
    pub fn main_immediate() -> Self {
        Executor::Static(&IMMEDIATE).into()
    }
}
