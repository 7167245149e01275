//! The main dispatcher, on a GUI's event loop.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::{EventLoop, Park, Task};
use crate::job::{Dispatcher, Execute, Executor, WakeReason};
use crate::job::{Root, Runnable, Runtime};
use crate::sys::sync::{Mutex, lazy};
use crate::sys::unwind;

lazy! {
    static INSTALLED: Mutex<Option<Executor>> = Mutex::new(None);
}

/// Makes this thread's event loop the home of [`Dispatcher::main`] and of `_local` children. It
/// works with any GUI toolkit that lets another thread wake its loop.
///
/// Dropping it cancels the local children that are left, and blocks until their cleanup has run. A
/// coroutine that is dispatched to `main` afterwards is cancelled, and unwinds on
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
        self.0.finish_local_tasks(Root::of_process(), &mut Park::default());
        let uninstalled = INSTALLED.lock().take();
        drop(uninstalled);
    }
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

/// Stands for whichever loop is installed when an environment is made.
struct Main(&'static str);

static MAIN: Main = Main("main");
static IMMEDIATE: Main = Main("main (immediate)");

impl Execute for Main {
    /// Only for an environment that was made while a panic was already unwinding.
    fn execute(&self, runnable: Runnable, _: WakeReason) {
        drop(Task::new(runnable));
    }

    fn name(&self) -> &str {
        self.0
    }

    fn stand_in(&self, runtime: &Runtime) -> Option<Executor> {
        Some(runtime.stand_in.clone().unwrap_or_else(installed))
    }
}

fn installed() -> Executor {
    let installed = INSTALLED.lock().clone();
    installed.unwrap_or_else(|| {
        assert!(
            std::thread::panicking(),
            "`Dispatcher::main()` has no loop to run on: call `coscope::MainLoop::install` on the \
             UI thread first, and keep what it returns"
        );
        Executor::Static(&MAIN)
    })
}

impl Dispatcher {
    /// Runs coroutines on the UI thread, which [`MainLoop::install`] names. For futures that are
    /// not `Send`, call `launch_local` on that thread.
    ///
    /// Giving it a coroutine or a scope panics if no loop is installed, except under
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
