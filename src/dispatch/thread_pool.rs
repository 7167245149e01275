//! Threads of one's own.

use std::sync::{Arc, Mutex, Weak, mpsc};
use std::{fmt, io, thread};

use super::Task;
use crate::job::Dispatcher;

/// A fixed number of threads, outside the shared pool, for code that must stay on one thread or
/// keep threads to itself. To limit parallelism, prefer [`Dispatcher::limited_parallelism`].
///
/// Dropping it closes it without blocking: its threads run what is queued and exit. A coroutine
/// that is dispatched to it afterwards is cancelled, and unwinds on [`Dispatcher::io`].
///
/// ```
/// use coscope::{ThreadPool, with_dispatcher};
///
/// # coscope::run_blocking(async {
/// let audio = ThreadPool::new("audio", 1)?;
/// let name = async { std::thread::current().name().map(str::to_owned) };
/// assert_eq!(with_dispatcher(audio.dispatcher(), name).await.as_deref(), Some("audio"));
/// # std::io::Result::Ok(())
/// # }).unwrap();
/// ```
#[doc(alias = "newSingleThreadContext", alias = "newFixedThreadPoolContext")]
pub struct ThreadPool {
    dispatcher: Dispatcher,
    /// The dispatcher has only a weak reference, so this is what keeps the pool open.
    _queue: Arc<mpsc::Sender<Task>>,
}

impl ThreadPool {
    /// Starts `threads` threads named `name`.
    ///
    /// # Errors
    /// If `threads` is zero, `name` has a NUL, or the system refuses a thread.
    pub fn new(name: &str, threads: usize) -> io::Result<Self> {
        if threads == 0 || name.contains('\0') {
            let cause = if threads == 0 { "no threads" } else { "a NUL in its name" };
            let message = format!("the thread pool {name:?} cannot have {cause}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let (sender, receiver) = mpsc::channel::<Task>();
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..threads {
            let receiver = receiver.clone();
            let next = move || receiver.lock().ok()?.recv().ok();
            thread::Builder::new()
                .name(name.into())
                .spawn(|| std::iter::from_fn(next).for_each(Task::run))?;
        }
        let queue = Arc::new(sender);
        let open: Weak<_> = Arc::downgrade(&queue);
        let send = move |task| drop(open.upgrade().map(|queue| queue.send(task)));
        Ok(Self { dispatcher: Dispatcher::new(name, send), _queue: queue })
    }

    /// The dispatcher that runs coroutines on these threads.
    pub fn dispatcher(&self) -> Dispatcher {
        self.dispatcher.clone()
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ThreadPool").field(&self.dispatcher).finish()
    }
}
