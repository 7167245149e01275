//! One operation is one read or change of what the running code inherits.

use std::future::ready;
use std::hint::black_box;

use coscope::{Context, Job, is_active, with_context};
use tokio_util::sync::CancellationToken;

use super::{Feature, each};

pub(super) const FEATURES: &[Feature] = &[
    Feature::repeated(
        "context_read",
        |run| run.time(|n| in_context(1, each(n, |number| ready(number * from_context())))),
        "task_local!",
        |run| run.time(|n| REQUEST.scope(1, each(n, |number| ready(number * REQUEST.get())))),
    ),
    Feature::repeated(
        "context_change",
        |run| run.time(|n| each(n, |number| in_context(number, async { from_context() }))),
        "task_local!",
        |run| run.time(|n| each(n, |number| REQUEST.scope(number, async { REQUEST.get() }))),
    ),
    Feature::repeated(
        "job_current",
        // In a child, because a tokio task is not a job.
        |run| run.time(|n| in_child(unchanging(n, || Job::current().expect("a job").id()))),
        "task::id",
        |run| run.time(|n| unchanging(n, tokio::task::id)),
    ),
    Feature::repeated(
        "is_active",
        |run| run.time(|n| in_child(unchanging(n, is_active))),
        "token",
        |run| {
            run.time(|n| {
                let token = CancellationToken::new();
                unchanging(n, move || token.is_cancelled())
            })
        },
    ),
];

async fn in_child(body: impl Future<Output = u64> + Send + 'static) -> u64 {
    coscope::scope(|s| s.spawn(body)).await
}

struct Request(u64);

tokio::task_local!(static REQUEST: u64);

async fn in_context(request: u64, body: impl Future<Output = u64>) -> u64 {
    with_context(Context::of(Request(request)), body).await
}

fn from_context() -> u64 {
    Context::with_current(|context| context.get::<Request>().expect("a request").0)
}

async fn unchanging<T: PartialEq>(n: u64, read: impl Fn() -> T) -> u64 {
    let first = read();
    each(n, move |number| ready(if black_box(read()) == first { number } else { 0 })).await
}
