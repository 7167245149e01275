//! Where a workload's driver runs. Each runtime starts on first use and lasts for the process, so
//! that warm-up counts.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Once};
use std::thread;

use anyhow::Result;
use async_executor::{Executor, StaticExecutor};
use coscope::{Dispatcher, PoolBuilder, run_blocking, with_dispatcher};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::runtime::{Builder, Runtime};

pub(crate) const WORKERS: usize = 2;

static TOKIO_WORKERS: AtomicUsize = AtomicUsize::new(WORKERS);

pub(crate) static SMOL: Executor<'static> = Executor::new();
pub(crate) static SMOL_STATIC: StaticExecutor = StaticExecutor::new();

/// One run of a workload, giving its value.
pub(crate) trait Driver: Future<Output = f64> + Send + 'static {}

impl<F: Future<Output = f64> + Send + 'static> Driver for F {}

/// Confines this thread, and the threads and processes that it starts. Coscope, the JVM and Go size
/// their pools from the cores that they may use, so this gives each as many workers as its peers
/// without changing a setting.
pub(crate) fn confine_to_cores(count: usize) -> Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

        let (allowed, mut kept) = (sched_getaffinity(None)?, CpuSet::new());
        let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        cores.take(count).for_each(|core| kept.set(core));
        sched_setaffinity(None, &kept)?;
    }
    let cores = thread::available_parallelism()?.get();
    if cores > count {
        eprintln!("warning: this run may use {cores} cores, and should have {count}");
    }
    Ok(())
}

/// Sizes coscope's pool and tokio's runtime, before either has started.
pub(crate) fn set_workers(count: usize) -> Result<()> {
    TOKIO_WORKERS.store(count, Ordering::Relaxed);
    Ok(PoolBuilder::new().cpu_threads(count).install()?)
}

pub(crate) fn on_pool(driver: impl Driver) -> f64 {
    run_blocking(with_dispatcher(Dispatcher::cpu(), driver))
}

/// Where the body of `#[coscope::main]` runs: off the pool, with its children on it.
pub(crate) fn on_main(driver: impl Driver) -> f64 {
    run_blocking(driver)
}

pub(crate) fn on_tokio(driver: impl Driver) -> f64 {
    static TOKIO: LazyLock<Runtime> = LazyLock::new(new_tokio);
    TOKIO.block_on(TOKIO.spawn(driver)).expect("the driver does not panic")
}

/// What `#[tokio::main]` builds.
pub(crate) fn new_tokio() -> Runtime {
    let workers = TOKIO_WORKERS.load(Ordering::Relaxed);
    Builder::new_multi_thread().worker_threads(workers).enable_all().build().expect("tokio starts")
}

pub(crate) fn on_smol(driver: impl Driver) -> f64 {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| start_workers(|| async_io::block_on(SMOL.run(pending()))));
    futures_lite::future::block_on(SMOL.spawn(driver))
}

pub(crate) fn on_smol_static(driver: impl Driver) -> f64 {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| start_workers(|| async_io::block_on(SMOL_STATIC.run(pending()))));
    futures_lite::future::block_on(SMOL_STATIC.spawn(driver))
}

pub(crate) fn on_rayon(driver: impl Driver) -> f64 {
    static RAYON: LazyLock<ThreadPool> = LazyLock::new(|| {
        ThreadPoolBuilder::new().num_threads(WORKERS).build().expect("rayon starts")
    });
    RAYON.install(|| futures_lite::future::block_on(driver))
}

fn start_workers(work: fn()) {
    for _ in 0..WORKERS {
        thread::spawn(work);
    }
}
