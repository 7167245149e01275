//! Blocking calls: empty ones, short ones, and ones that really block.

use std::hint::black_box;
use std::path::Path;
use std::time::Duration;
use std::{fs, io, thread};

use coscope::blocking;
use futures_util::FutureExt;
use tempfile::NamedTempFile;
use tokio::task::block_in_place;

use super::{Impl, Workload, parallel_loops};
use crate::hosts::{on_main, on_pool, on_tokio};
use crate::libraries::{Coscope, Library, TokioSpawn};
use crate::measure::{Scale, timed};

/// An empty block, in sequence.
pub(super) const HOP: Workload = Workload::timed(
    "io_hop",
    4.0,
    &[
        Impl("coscope", |scale| on_pool(hop(scale, echo_on_io))),
        Impl("block_in_place", |scale| on_tokio(hop(scale, echo_in_place_and_return))),
        Impl("spawn_blocking", |scale| {
            on_tokio(hop(scale, |n| spawn_blocking(move || black_box(n))))
        }),
        Impl("ref:in_place-no-return", |scale| on_tokio(hop(scale, echo_in_place))),
        Impl("ref:coscope-main", |scale| on_main(hop(scale, echo_on_io))),
        Impl("ref:coscope-hosted", |scale| on_tokio(hop(scale, echo_on_io))),
    ],
)
.per("An empty block on `io`");

/// Reading a cached 4 KiB file; 64 loops of 500.
pub(super) const FILES: Workload = Workload::timed(
    "io_files",
    2.0,
    &[
        Impl("coscope", |scale| {
            on_pool(files::<Coscope, _>(scale, |path| blocking(move || fs::read(path))))
        }),
        Impl("tokio::fs", |scale| on_tokio(files::<TokioSpawn, _>(scale, tokio::fs::read))),
        Impl("ref:inline", |scale| {
            on_tokio(files::<TokioSpawn, _>(scale, async |path| fs::read(path)))
        }),
    ],
)
.per("Reading a cached 4 KiB file on `io`");

/// A blocking sleep of 500 µs; 64 loops of 100.
pub(super) const SLEEPY: Workload = Workload::timed(
    "io_sleepy",
    1.0,
    &[
        Impl("coscope", |scale| on_pool(sleepy::<Coscope, _>(scale, blocking))),
        Impl("spawn_blocking", |scale| on_tokio(sleepy::<TokioSpawn, _>(scale, spawn_blocking))),
    ],
)
.per("A blocking sleep of 500 µs, 64 at once");

const LOOPS: u64 = 64;

/// A path that the loops share without contending for a reference count.
#[derive(Clone, Copy)]
struct LeakedPath(&'static Path);

impl AsRef<Path> for LeakedPath {
    fn as_ref(&self) -> &Path {
        self.0
    }
}

async fn hop<F: Future<Output = u64>>(scale: Scale, echo: impl Fn(u64) -> F) -> f64 {
    let hops = scale.of(50_000);
    timed(hops, async move {
        for number in 0..hops {
            assert_eq!(echo(number).await, number);
        }
    })
    .await
}

async fn files<L: Library, F: Future<Output = io::Result<Vec<u8>>> + Send>(
    scale: Scale,
    read: impl Fn(LeakedPath) -> F + Copy + Send + 'static,
) -> f64 {
    const SIZE: usize = 4096;
    let file = NamedTempFile::new().expect("a temporary file can be made");
    fs::write(&file, [0; SIZE]).expect("the file can be written");
    let path = LeakedPath(Box::leak(file.path().into()));
    let check =
        |bytes: io::Result<Vec<u8>>| assert_eq!(bytes.expect("the file is read").len(), SIZE);
    parallel_loops::<L, _>(LOOPS, scale.of(500), move || read(path).map(check)).await
}

async fn sleepy<L: Library, F: Future<Output = ()> + Send>(
    scale: Scale,
    offload: impl Fn(fn()) -> F + Copy + Send + 'static,
) -> f64 {
    let nap = || thread::sleep(Duration::from_micros(500));
    parallel_loops::<L, _>(LOOPS, scale.of(100), move || offload(nap)).await
}

fn echo_on_io(number: u64) -> impl Future<Output = u64> {
    blocking(move || black_box(number))
}

/// Once another thread has taken over its worker, a task stays off the pool until it suspends, and
/// its later calls hand nothing over. So a loop of these makes hardly any hops.
async fn echo_in_place(number: u64) -> u64 {
    block_in_place(|| black_box(number))
}

/// Ends on a worker, as the other implementations do.
async fn echo_in_place_and_return(number: u64) -> u64 {
    let echoed = echo_in_place(number).await;
    tokio::task::yield_now().await;
    echoed
}

fn spawn_blocking<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> {
    tokio::task::spawn_blocking(call).map(|joined| joined.expect("the call does not panic"))
}
