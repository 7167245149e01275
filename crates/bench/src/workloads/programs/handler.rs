//! A request handler: a context value, a timeout and cleanup around three concurrent calls, each with
//! its own timeout and one yield; 32 loops of 4000.

use std::convert::identity;
use std::hint::black_box;

use coscope::{Context, TimedOut, finally, try_join, try_scope, with_context, with_timeout};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::load::{loops, work};
use super::{PATIENCE, sides};
use crate::libraries::Library;
use crate::measure::Scale;
use crate::workloads::{Workload, parallel_loops};

pub(in crate::workloads) const HANDLER: Workload =
    Workload::timed("handler", 2.0, sides!(run, Joined, Tokio))
        .per("A context, a timeout and cleanup around three calls with timeouts")
        .with_calls(3);

pub(in crate::workloads) const HANDLER_SCOPE: Workload =
    Workload::timed("handler_scope", 1.5, sides!(run, Scoped, Tokio))
        .per("`handler` with a scope and three borrowed children")
        .with_calls(3);

const REQUEST_ID: u64 = 7;

trait Handler: 'static {
    /// Gives the sum of the calls' values.
    fn handle(id: u64) -> impl Future<Output = u64> + Send;
}

async fn run<L: Library, H: Handler>(scale: Scale) -> f64 {
    let request =
        || async { assert_eq!(H::handle(black_box(REQUEST_ID)).await, 3 * REQUEST_ID + 3) };
    parallel_loops::<L, _>(loops(32), scale.of(4000), request).await
}

struct RequestId(u64);

async fn call(part: u64) -> Result<u64, TimedOut> {
    with_timeout(PATIENCE / 2, async {
        coscope::yield_now().await;
        work();
        Context::with_current(|context| context.get().map_or(0, |RequestId(id)| id + part))
    })
    .await
}

fn serve(
    id: u64,
    calls: impl Future<Output = Result<u64, TimedOut>>,
) -> impl Future<Output = Result<Result<u64, TimedOut>, TimedOut>> {
    let release = async move { _ = black_box(id) };
    with_context(Context::of(RequestId(id)), with_timeout(PATIENCE, finally(calls, release)))
}

struct Joined;

impl Handler for Joined {
    async fn handle(id: u64) -> u64 {
        let calls =
            async { try_join((call(0), call(1), call(2))).await.map(|(a, b, c)| a + b + c) };
        serve(id, calls).await.and_then(identity).expect("it is in time")
    }
}

struct Scoped;

impl Handler for Scoped {
    async fn handle(id: u64) -> u64 {
        let calls = try_scope(async |s| {
            let [a, b, c] = [0, 1, 2].map(|part| s.spawn_borrowed(call(part)));
            Ok(a.await + b.await + c.await)
        });
        serve(id, calls).await.and_then(identity).expect("it is in time")
    }
}

struct Tokio;

tokio::task_local!(static REQUEST: RequestId);

struct Release(u64);

impl Drop for Release {
    fn drop(&mut self) {
        black_box(self.0);
    }
}

impl Tokio {
    async fn call(part: u64) -> Result<u64, Elapsed> {
        timeout(PATIENCE / 2, async {
            tokio::task::yield_now().await;
            work();
            REQUEST.with(|RequestId(id)| id + part)
        })
        .await
    }
}

impl Handler for Tokio {
    async fn handle(id: u64) -> u64 {
        let calls = async {
            let _release = Release(id);
            tokio::try_join!(Self::call(0), Self::call(1), Self::call(2)).map(|(a, b, c)| a + b + c)
        };
        let served = REQUEST.scope(RequestId(id), timeout(PATIENCE, calls)).await;
        served.and_then(identity).expect("it is in time")
    }
}
