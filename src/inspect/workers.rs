//! Looking for long polls on tokio's workers. The pool's monitor does that for its own.
//!
//! Each thread says what it is polling, and a *sampler* thread looks while there are polls.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use super::{Polling, Stall};
use crate::job::{Root, Runnable};
use crate::sys::thread_probe::ThreadProbe;
use crate::sys::tokio::{self, Handle, WorkerProgress};

const PERIOD: Duration = Duration::from_millis(20);
/// The sampler sleeps once it has seen no poll for this many periods.
const QUIET_PERIODS: u32 = 5;

static IS_SAMPLING: AtomicBool = AtomicBool::new(false);
/// They are never freed, so that a thread reaches its own with one load. New threads reuse them.
static WORKERS: Mutex<Vec<&'static Worker>> = Mutex::new(Vec::new());
static VACANT: Mutex<Vec<&'static Worker>> = Mutex::new(Vec::new());

thread_local! {
    /// For runtimes with one thread, and for the one with several that this thread belongs to.
    static OWN: [Cell<Option<&'static Worker>>; 2] = const { [Cell::new(None), Cell::new(None)] };
    static VACATE: Vacate = const { Vacate };
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread that polls coroutines for a tokio runtime.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Worker {
    polling: Polling,
    turn: AtomicUsize,
    /// Its runtime, if that is one that can replace it. Such a thread ends with that runtime.
    runtime: Mutex<Option<Handle>>,
}

struct Vacate;

impl Drop for Vacate {
    fn drop(&mut self) {
        for worker in OWN.with(|own| own.each_ref().map(Cell::take)).into_iter().flatten() {
            let _runtime = lock(&worker.runtime).take();
            lock(&VACANT).push(worker);
        }
    }
}

impl Worker {
    /// For a thread that is about to poll coroutines for `runtime`.
    #[inline]
    pub(crate) fn begin_turn(runtime: &Handle, is_multi_thread: bool) -> &'static Self {
        match OWN.with(|own| own[usize::from(is_multi_thread)].get()) {
            Some(worker) if IS_SAMPLING.load(Ordering::Relaxed) => worker,
            known => {
                wake_sampler();
                known.unwrap_or_else(|| Self::register(runtime, is_multi_thread))
            }
        }
    }

    #[cold]
    fn register(runtime: &Handle, is_multi_thread: bool) -> &'static Self {
        let vacant = lock(&VACANT).pop();
        let worker = vacant.unwrap_or_else(|| {
            let new = &*Box::leak(Box::default());
            lock(&WORKERS).push(new);
            new
        });
        worker.polling.set_thread(ThreadProbe::this_thread());
        // A thread whose destructors have begun could not give the runtime up again.
        if VACATE.try_with(|_| ()).is_ok() && is_multi_thread {
            *lock(&worker.runtime) = Some(runtime.clone());
        }
        OWN.with(|own| own[usize::from(is_multi_thread)].set(Some(worker)));
        worker
    }

    #[inline]
    pub(crate) fn end_turn(&self) {
        self.polling.clear();
    }

    #[inline]
    pub(crate) fn will_poll(&self, task: &Runnable) {
        self.polling.set_task(task);
        self.turn.store(self.turn.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
    }
}

#[cold]
fn wake_sampler() {
    static SAMPLER: OnceLock<Option<Thread>> = OnceLock::new();
    IS_SAMPLING.store(true, Ordering::Relaxed);
    // If it is refused there are no such warnings, and nothing clears the flag.
    let start = || {
        Some(
            thread::Builder::new()
                .name("coscope-sampler".into())
                .spawn(sample)
                .ok()?
                .thread()
                .clone(),
        )
    };
    SAMPLER.get_or_init(start).as_ref().inspect(|sampler| sampler.unpark());
}

struct Seen {
    worker: &'static Worker,
    turn: usize,
    stall: Option<Suspect>,
}

/// A poll that has been seen twice.
struct Suspect {
    stall: Stall,
    /// Its runtime's workers that were awake then, and have reported nothing since.
    stuck: Option<Vec<WorkerProgress>>,
    /// It is in `block_in_place`, which is no fault.
    was_replaced: bool,
}

fn sample() {
    let (mut threads, mut quiet_periods) = (Vec::new(), 0);
    loop {
        thread::sleep(PERIOD);
        let new = |&worker| Seen { worker, turn: 0, stall: None };
        threads.extend(lock(&WORKERS)[threads.len()..].iter().map(new));
        quiet_periods = if look(&mut threads) { 0 } else { quiet_periods + 1 };
        // A poll that begins just as the flag is cleared is seen by one further look.
        let was_called = IS_SAMPLING.swap(quiet_periods < QUIET_PERIODS, Ordering::Relaxed);
        if quiet_periods > QUIET_PERIODS && !was_called {
            thread::park();
            quiet_periods = 0;
        }
    }
}

/// Returns whether there has been a poll since the last look. It keeps the longest stalls first.
fn look(threads: &mut [Seen]) -> bool {
    let (mut is_active, mut stalled) = (false, Vec::new());
    for seen in &mut *threads {
        let worker = seen.worker;
        let turn = worker.turn.load(Ordering::Relaxed);
        let has_moved = std::mem::replace(&mut seen.turn, turn) != turn;
        is_active |= has_moved || worker.polling.is_set();
        if has_moved || !worker.polling.is_set() {
            seen.stall = None;
            continue;
        }
        let new = || Suspect { stall: Stall::new(), stuck: None, was_replaced: false };
        let suspect = seen.stall.get_or_insert_with(new);
        // Tokio does not say which thread is in `block_in_place`. But that one holds up no worker, so
        // it is one too many for those that are stuck.
        let runtime = lock(&worker.runtime).clone();
        if let Some(runtime) = runtime.filter(|_| !suspect.was_replaced) {
            let awake = tokio::awake_workers(&runtime);
            let stuck = suspect.stuck.get_or_insert_with(|| awake.clone());
            stuck.retain(|earlier| awake.contains(earlier));
            suspect.was_replaced =
                stuck.len() <= stalled.iter().filter(|&&id| id == runtime.id()).count();
            stalled.extend((!suspect.was_replaced).then(|| runtime.id()));
        }
        if !suspect.was_replaced {
            suspect.stall.watch(&worker.polling, "tokio", Root::of_process());
        }
    }
    threads.sort_by_key(|seen| seen.stall.is_none());
    is_active
}
