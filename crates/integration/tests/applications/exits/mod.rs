//! Whole programs, whose `main` returns with requests under way or just abandoned. Each runs in new
//! processes, which must finish every request's cleanup and report nothing. `COSCOPE_RUNS` sets how many.

mod actix;
mod grpc;
mod http2;
mod websocket;

use coscope::{blocking, delay, finally};
use tokio::runtime::Builder;

use crate::logged;
use crate::support::{Log, ms, own_process};

/// The requests that have begun, and those whose cleanup has ended. The second are also lines on standard
/// error, since that may happen after `main` has returned.
#[derive(Clone)]
struct Sessions {
    opened: Log,
    closed: Log,
}

impl Sessions {
    /// Runs `body` with cleanup that needs a timer and a blocking call.
    fn around<T, F: Future<Output = T>>(&self, body: F) -> impl Future<Output = T> + use<T, F> {
        let Self { opened, closed } = self.clone();
        let close = async move {
            delay(ms(2)).await;
            blocking(move || (eprintln!("closed"), closed.push("closed")).0).await;
        };
        async move { finally(async { (opened.push("opened"), body.await).1 }, close).await }
    }

    async fn wait_for(&self, count: usize) {
        logged(&self.opened, count).await;
    }
}

/// `main` is also given the number of its run, to vary by.
fn exits_cleanly(requests: usize, main: fn(Sessions, usize)) {
    let runs = std::env::var("COSCOPE_RUNS").map_or(12, |runs| runs.parse().unwrap());
    for run in 0..runs {
        let program = move || main(Sessions { opened: Log::new(), closed: Log::new() }, run);
        if let Some(stderr) = own_process::run_with(&[("RUN", &run.to_string())], program) {
            assert_eq!(stderr, "closed\n".repeat(requests), "run {run}");
        }
    }
}

/// What `#[tokio::main]` does, with no workers, one or two.
fn tokio_main(run: usize, main: impl Future<Output = ()>) {
    let mut builder = match run % 3 {
        0 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.worker_threads((run % 3).max(1)).enable_all().build().unwrap().block_on(main);
}
