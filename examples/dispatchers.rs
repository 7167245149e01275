//! Choosing threads, and passing values down: the shared pool and its views, threads of your own,
//! and a context that follows a request across all of them.
//!
//! Run it with `cargo run --example dispatchers`.

use std::cell::Cell;
use std::time::{Duration, Instant};
use std::{io, thread};

use coscope::sync::Semaphore;
use coscope::{Context, Dispatcher, Name, ThreadBound, ThreadPool};
use coscope::{blocking, delay, join, scope, with_context, with_dispatcher};

const WORK: Duration = Duration::from_millis(50);

#[coscope::main]
async fn main() -> io::Result<()> {
    compare_limits().await;

    println!("\nA context follows its coroutines to any thread");
    let audio = ThreadPool::new("audio", 1)?;
    let request = Name::new("checkout") + Context::thread_bound(RequestId(7));
    with_context(request, handle_request(audio.dispatcher())).await;
    log("outside the request");
    Ok(())
}

async fn compare_limits() {
    let view = Dispatcher::io().limited_parallelism(3);
    let block = || async { thread::sleep(WORK) };

    println!("Jobs of {WORK:?} each");
    time("12 block on cpu", 12, Dispatcher::cpu(), block).await;
    time("100 block on io", 100, Dispatcher::io(), block).await;
    time("200 block on io_unlimited", 200, Dispatcher::io_unlimited(), block).await;
    time("9 block on a view of 3", 9, view.clone(), block).await;
    // A view limits threads, and a suspended coroutine holds none. A semaphore limits those too.
    time("9 suspend on a view of 3", 9, view, || delay(WORK)).await;

    let (permits, start) = (Semaphore::new(3), Instant::now());
    join([(); 9].map(|()| permits.with_permit(delay(WORK)))).await;
    println!("  9 suspend with 3 permits: {:.0?}", start.elapsed());
}

async fn time<Job>(what: &str, jobs: usize, dispatcher: Dispatcher, job: impl Fn() -> Job)
where
    Job: Future<Output = ()> + Send + 'static,
{
    let start = Instant::now();
    scope(async |s| {
        let s = s.with(dispatcher);
        for _ in 0..jobs {
            s.launch(job());
        }
    })
    .await;
    println!("  {what}: {:.0?}", start.elapsed());
}

async fn handle_request(audio: Dispatcher) {
    log("the handler");
    blocking(|| log("a blocking call")).await;
    with_dispatcher(audio, async { log("a block on a thread of its own") }).await;
    scope(async |s| {
        s.with(Name::new("audit")).launch(async { log("a renamed child") }).join().await;
        s.launch_local(async { log("a local child, which need not be Send") }).join().await;
        s.with(Dispatcher::unconfined()).launch(async {
            log("an unconfined child, on its launcher's thread");
            delay(WORK).await;
            log("the same child, on its waker's");
        });
    })
    .await;
}

thread_local! {
    /// Stands for the state of a logging library that knows nothing of coroutines.
    static REQUEST: Cell<Option<u64>> = const { Cell::new(None) };
}

/// `Context::of` is enough for a value that is only read through `Context::current`.
struct RequestId(u64);

impl ThreadBound for RequestId {
    type Saved = Option<u64>;

    fn install(&self) -> Option<u64> {
        REQUEST.replace(Some(self.0))
    }

    fn restore(&self, saved: Option<u64>) {
        REQUEST.set(saved);
    }
}

fn log(message: &str) {
    let (context, thread) = (Context::current(), thread::current());
    let name = context.get().map_or("-", Name::as_str);
    let thread = thread.name().unwrap_or("-");
    println!("  [{thread:<14} {name:<8} {:?}] {message}", REQUEST.get());
}
