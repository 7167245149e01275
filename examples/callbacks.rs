//! Meeting code that is not a coroutine: listener APIs, another crate's futures, plain threads and
//! an executor of your own.
//!
//! Run it with `cargo run --example callbacks`.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use coscope::{CompletableDeferred, Dispatcher, NeverResumed, Task, blocking, delay, join};
use coscope::{run_blocking, scope, suspend_cancellable, with_dispatcher, with_timeout};

const PATIENCE: Duration = Duration::from_millis(100);

#[coscope::main]
async fn main() -> Result<()> {
    await_a_listener().await?;
    share_a_result().await;
    cross_threads().await?;
    bring_an_executor().await;
    Ok(())
}

/// Stands for a callback API, with room for one listener.
#[derive(Clone, Default)]
struct Scanner(Arc<Mutex<Option<Listener>>>);

type Listener = Box<dyn FnOnce(u64) + Send>;

impl Scanner {
    fn listen(&self, listener: impl FnOnce(u64) + Send + 'static) {
        *self.0.lock().unwrap() = Some(Box::new(listener));
    }

    fn take_listener(&self) -> Option<Listener> {
        self.0.lock().unwrap().take()
    }

    fn has_listener(&self) -> bool {
        self.0.lock().unwrap().is_some()
    }

    /// Calls the listener a little later, from a thread of the API's own.
    fn scan_soon(&self, code: u64) {
        let scanner = self.clone();
        thread::spawn(move || {
            thread::sleep(PATIENCE);
            scanner.take_listener().map(|listener| listener(code))
        });
    }
}

/// The callback as an async function. Cancelling it removes the listener.
async fn next_code(scanner: &Scanner) -> Result<u64, NeverResumed> {
    suspend_cancellable(|continuation| {
        scanner.listen(move |code| _ = continuation.resume(code));
        || drop(scanner.take_listener())
    })
    .await
}

async fn await_a_listener() -> Result<()> {
    let scanner = Scanner::default();
    let (code, ()) = join((next_code(&scanner), async { scanner.scan_soon(4006) })).await;
    println!("continuation: scanned {}", code?);

    let timed_out = with_timeout(PATIENCE, next_code(&scanner)).await.is_err();
    println!("continuation: timed out: {timed_out}, listening: {}", scanner.has_listener());
    Ok(())
}

/// A completable deferred outlasts a waiter that gives up, and serves any number of them.
async fn share_a_result() {
    let (scanner, result) = (Scanner::default(), CompletableDeferred::new());
    let code = result.deferred();
    scanner.listen(move |code| _ = result.complete(code));

    let timed_out = with_timeout(PATIENCE, code.clone()).await.is_err();
    println!("deferred: timed out: {timed_out}, listening: {}", scanner.has_listener());

    scanner.scan_soon(5012);
    println!("deferred: two waiters got {:?}", join((code.clone(), code)).await);
}

async fn cross_threads() -> Result<()> {
    // Tokio's futures need no wrapper, even with no `#[tokio::main]`.
    println!("a tokio task gave {}", tokio::spawn(async { 6 * 7 }).await?);

    scope(async |s| {
        let answer = s.spawn(async {
            delay(PATIENCE).await;
            42
        });
        let plain = thread::spawn(|| println!("a plain thread got {}", run_blocking(answer)));
        blocking(|| plain.join()).await.expect("the thread does not panic");
    })
    .await;
    Ok(())
}

/// Anything that can run a `Task` later is a dispatcher. This one closes with its last handle.
async fn bring_an_executor() {
    let (queue, tasks) = mpsc::channel();
    let worker = thread::spawn(|| tasks.into_iter().for_each(Task::run));
    let dispatcher = Dispatcher::new("worker", move |task| _ = queue.send(task));

    let ran_on = with_dispatcher(dispatcher, async { thread::current().id() }).await;
    println!("ran on our own executor: {}", ran_on == worker.thread().id());
    blocking(|| worker.join()).await.expect("the executor does not panic");
}
