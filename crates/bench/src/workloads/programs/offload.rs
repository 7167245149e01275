//! A short system call, off the workers: the metadata of the working directory; 32 loops of 2000.

use super::load::{loops, work};
use super::sides;
use crate::libraries::Library;
use crate::measure::Scale;
use crate::workloads::{Workload, parallel_loops};

pub(in crate::workloads) const OFFLOAD: Workload =
    Workload::timed("offload", 2.0, sides!(run, Blocking, SpawnBlocking))
        .per("A short system call through `blocking`")
        .with_calls(1);

trait Offload: 'static {
    fn call(call: fn() -> bool) -> impl Future<Output = bool> + Send;
}

async fn run<L: Library, O: Offload>(scale: Scale) -> f64 {
    let is_directory = || {
        work();
        std::fs::metadata(".").is_ok_and(|metadata| metadata.is_dir())
    };
    let call = move || async move { assert!(O::call(is_directory).await) };
    parallel_loops::<L, _>(loops(32), scale.of(2000), call).await
}

struct Blocking;

impl Offload for Blocking {
    fn call(call: fn() -> bool) -> impl Future<Output = bool> + Send {
        coscope::blocking(call)
    }
}

struct SpawnBlocking;

impl Offload for SpawnBlocking {
    async fn call(call: fn() -> bool) -> bool {
        tokio::task::spawn_blocking(call).await.expect("the call does not panic")
    }
}
