//! Blocking calls that cancellation can cut short.

use std::collections::BTreeMap;
use std::error::Error;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Wake;
use std::thread::{self, Thread};
use std::time::Duration;
use std::{fmt, io};

use crate::block::{ensure_active, with_dispatcher};
use crate::frame::current;
use crate::job::Dispatcher;
use crate::job::{Edge, Group, Kind, NodeOptions};
use crate::sys::Instant;
use crate::sys::coop;
use crate::sys::unwind::{self, Payload};

/// Calls a blocking function on `dispatcher`, and gives it the means to be cut short. Rust cannot
/// interrupt a thread, so the function waits through the [`Interrupt`], or tells it how to end the
/// wait: shut a socket down, kill a child process, interrupt a query.
///
/// ```
/// use coscope::{Dispatcher, interruptible, with_timeout};
/// use std::io::{self, Read};
/// use std::net::{Shutdown, TcpListener, TcpStream};
/// use std::time::Duration;
///
/// # coscope::run_blocking(async {
/// let silent_server = TcpListener::bind("127.0.0.1:0")?;
/// let mut socket = TcpStream::connect(silent_server.local_addr()?)?;
/// # if cfg!(windows) { socket.set_read_timeout(Some(Duration::from_secs(1)))? }
/// let read = interruptible(Dispatcher::io(), move |interrupt| -> io::Result<usize> {
///     let closer = socket.try_clone()?;
///     let _hook = interrupt.on_cancel(move || _ = closer.shutdown(Shutdown::Both))?;
///     socket.read(&mut [0; 64])
/// });
/// assert!(with_timeout(Duration::from_millis(50), read).await.is_err());
/// # io::Result::Ok(())
/// # }).unwrap();
/// ```
///
/// On Windows, shutting a socket down does not end a read that is under way. There, share the socket
/// in an `Arc`, and have the hook follow `shutdown` with `CancelIoEx`.
///
/// # Cancellation
/// The caller waits for the function to return. If it was interrupted, which means that a hook ran
/// or it was given [`Interrupted`], its output only echoes the cancellation, and is dropped.
/// Otherwise the caller gets it, as from [`blocking`](crate::blocking).
#[doc(alias = "runInterruptible")]
#[track_caller]
pub fn interruptible<T: Send + 'static>(
    dispatcher: Dispatcher,
    call: impl FnOnce(&Interrupt) -> T + Send + 'static,
) -> impl Future<Output = T> + Send {
    let site = Location::caller();
    with_dispatcher(dispatcher, async move {
        let (output, interrupted) = {
            let options = NodeOptions::new(Kind::Block, Edge::subscriber(false), site, None);
            let interrupt =
                Interrupt::new(current::with_coroutine(|hop| Group::new(hop, &options)));
            (coop::without_budget(|| call(&interrupt)), interrupt.finish())
        };
        if interrupted {
            ensure_active().await;
        }
        output
    })
}

#[derive(Default)]
struct Hooks {
    waiting: BTreeMap<u64, Box<dyn FnOnce() + Send>>,
    last_key: u64,
    running: bool,
    interrupted: bool,
    /// Of a hook. The call's thread resumes it, since the canceller is not to blame.
    panic: Option<Payload>,
}

struct Alarm {
    thread: Thread,
    hooks: Mutex<Hooks>,
    hook_ended: Condvar,
}

impl Alarm {
    fn lock(&self) -> MutexGuard<'_, Hooks> {
        self.hooks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_between_hooks(&self) -> MutexGuard<'_, Hooks> {
        let idle = self.hook_ended.wait_while(self.lock(), |hooks| hooks.running);
        idle.unwrap_or_else(PoisonError::into_inner)
    }
}

/// The watching frame is woken only by its cancellation, on the canceller's thread.
impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.thread.unpark();
        let mut hooks = self.lock();
        while let Some((_, hook)) = hooks.waiting.pop_first() {
            (hooks.running, hooks.interrupted) = (true, true);
            drop(hooks);
            let mut panic = unwind::catch(hook).err();
            hooks = self.lock();
            hooks.running = false;
            if hooks.panic.is_none() {
                hooks.panic = panic.take();
            }
            drop(hooks);
            self.hook_ended.notify_all();
            unwind::contain(|| drop(panic));
            hooks = self.lock();
        }
    }
}

/// What the function of [`interruptible`] waits through.
pub struct Interrupt {
    watch: Group,
    alarm: Arc<Alarm>,
    /// Cancellation unparks the thread that made it.
    _thread_bound: PhantomData<*const ()>,
}

impl Interrupt {
    fn new(watch: Group) -> Self {
        let (hooks, hook_ended) = Default::default();
        let alarm = Arc::new(Alarm { thread: thread::current(), hooks, hook_ended });
        watch.suspend(&alarm.clone().into());
        Self { watch, alarm, _thread_bound: PhantomData }
    }

    /// Returns whether the call was interrupted.
    fn finish(self) -> bool {
        let mut hooks = self.alarm.lock_between_hooks();
        let (leaked, panic) = (std::mem::take(&mut hooks.waiting), hooks.panic.take());
        let interrupted = hooks.interrupted;
        drop(hooks);
        drop(leaked);
        panic.map_or(interrupted, |panic| std::panic::resume_unwind(panic))
    }

    /// For a loop that can stop between steps.
    ///
    /// # Errors
    /// If the call has been cancelled.
    pub fn check(&self) -> Result<(), Interrupted> {
        if !self.watch.node().is_cancelled() {
            return Ok(());
        }
        self.alarm.lock().interrupted = true;
        Err(Interrupted)
    }

    /// Blocks the thread for `duration` of real time.
    ///
    /// # Errors
    /// As soon as the call is cancelled.
    pub fn sleep(&self, duration: Duration) -> Result<(), Interrupted> {
        let began = Instant::now();
        while let Some(left) = duration.checked_sub(began.elapsed()) {
            self.check()?;
            thread::park_timeout(left);
        }
        self.check()
    }

    /// Like [`std::thread::park`], which may also return for no reason.
    ///
    /// # Errors
    /// As soon as the call is cancelled.
    pub fn park(&self) -> Result<(), Interrupted> {
        self.check()?;
        thread::park();
        self.check()
    }

    /// Calls `hook` if the call is cancelled while the result is alive.
    ///
    /// The hook runs on the thread that cancels, which may be the timer's, so it must not block. It
    /// can run just before the wait that it should end, so prefer a lasting effect, such as closing
    /// a socket, to a signal that is forgotten. If it panics, so does the call, when it returns.
    ///
    /// # Errors
    /// If the call is already cancelled. The hook has then been run.
    pub fn on_cancel(
        &self,
        hook: impl FnOnce() + Send + 'static,
    ) -> Result<CancelHook<'_>, Interrupted> {
        let hook = Box::new(hook);
        let mut hooks = self.alarm.lock();
        // The flag is set before the alarm takes this lock, so either it sees the hook or we see it.
        if self.watch.node().is_cancelled() {
            hooks.interrupted = true;
            drop(hooks);
            hook();
            return Err(Interrupted);
        }
        hooks.last_key += 1;
        let key = hooks.last_key;
        hooks.waiting.insert(key, hook);
        Ok(CancelHook { interrupt: self, key })
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        self.watch.try_finish();
    }
}

impl fmt::Debug for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interrupt").field("cancelled", &self.watch.node().is_cancelled()).finish()
    }
}

/// Keeps a hook of [`Interrupt::on_cancel`] registered. Once it has been dropped, the hook is not
/// running and never will, so it cannot hit the resource's next user.
#[derive(Debug)]
#[must_use = "the hook is removed when this is dropped"]
pub struct CancelHook<'a> {
    interrupt: &'a Interrupt,
    key: u64,
}

impl Drop for CancelHook<'_> {
    fn drop(&mut self) {
        let unused = self.interrupt.alarm.lock_between_hooks().waiting.remove(&self.key);
        drop(unused);
    }
}

/// Tells the function of [`interruptible`] to return. Ignoring it does not undo the cancellation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the blocking call was cancelled")
    }
}

impl Error for Interrupted {}

/// Its kind is not `ErrorKind::Interrupted`, which readers and writers retry.
impl From<Interrupted> for io::Error {
    fn from(interrupted: Interrupted) -> Self {
        Self::other(interrupted)
    }
}
