//! Looking for long polls on tokio's workers. The pool's monitor does that for its own.
//!
//! Each thread says what it is polling, and a *sampler* thread looks while there are polls.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;

use super::{CENSUS, Polling, Stall, WorkerProgress};
use crate::job::{Node, Root, Runtime};
use crate::sys::defer;
use crate::sys::thread_probe::ThreadProbe;
use crate::sys::tokio::{Handle, Id};
use crate::sys::unwind::OnDrop;

const PERIOD: Duration = Duration::from_millis(20);
/// The sampler sleeps once it has seen no poll for this many periods.
const QUIET_PERIODS: u32 = 5;

static IS_SAMPLING: AtomicBool = AtomicBool::new(false);
/// They are never freed, so that a thread reaches its own with one load. New threads reuse them.
static WORKERS: Mutex<Vec<&'static Worker>> = Mutex::new(Vec::new());
static VACANT: Mutex<Vec<&'static Worker>> = Mutex::new(Vec::new());

thread_local! {
    static OWN: Cell<Option<&'static Worker>> = const { Cell::new(None) };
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
    runtime: AtomicCell<Option<Id>>,
}

struct Vacate;

impl Drop for Vacate {
    fn drop(&mut self) {
        lock(&VACANT).extend(OWN.take());
    }
}

impl Worker {
    /// For a thread that is about to poll coroutines for `runtime`.
    #[inline]
    pub(crate) fn begin_turn(runtime: &Handle) -> &'static Self {
        if !IS_SAMPLING.load(Ordering::Relaxed) {
            wake_sampler();
        }
        let worker = OWN.get().unwrap_or_else(Self::register);
        worker.runtime.store(Some(runtime.id()));
        worker
    }

    #[cold]
    fn register() -> &'static Self {
        let vacant = lock(&VACANT).pop();
        let worker = vacant.unwrap_or_else(|| {
            let new = &*Box::leak(Box::default());
            lock(&WORKERS).push(new);
            new
        });
        worker.polling.set_thread(ThreadProbe::this_thread());
        let _ = VACATE.try_with(|_| ());
        OWN.set(Some(worker));
        worker
    }

    #[inline]
    pub(crate) fn end_turn(&self) {
        self.polling.clear();
    }

    #[inline]
    pub(crate) fn will_poll(&self, node: &Node) {
        self.polling.set_node(node);
        self.turn.store(self.turn.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
    }
}

/// For a scope that is about to be polled with `waker`. It has a turn if it is the outermost in a task of
/// tokio's.
#[inline]
pub(crate) fn begin_turn_of<'a>(
    waker: &Waker,
    scope: impl FnOnce() -> Option<(&'a Node, &'a Runtime)>,
) -> Option<impl Drop> {
    if OWN.get().is_some_and(|own| own.polling.is_set()) {
        return None;
    }
    let (node, runtime) = scope()?;
    let tokio = runtime.tokio.as_ref().filter(|tokio| defer::is_polling_task(waker, tokio))?;
    let worker = Worker::begin_turn(tokio);
    worker.will_poll(node);
    Some(OnDrop(|| worker.end_turn()))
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
    /// How many more samples have shown that it holds up a worker than have left that in doubt.
    evidence: i32,
}

impl Suspect {
    /// Whether its thread is a worker's, and not one that has been replaced in `block_in_place`.
    ///
    /// Tokio does not say which thread a worker is on. But each that is awake has one, so this thread does if
    /// there are too few others: those of the runtime that are running, and the `asleep` ones of other suspects.
    fn holds_up(&mut self, awake: Vec<WorkerProgress>, thread: ThreadProbe, asleep: usize) -> bool {
        let stuck = self.stuck.get_or_insert_with(|| awake.clone());
        stuck.retain(|earlier| awake.contains(earlier));
        if stuck.is_empty() {
            return false;
        }
        let name = thread.name();
        let may_be_worker =
            |&it: &ThreadProbe| it != thread && it.is_asleep() == Some(false) && it.name() == name;
        let running = ThreadProbe::all().map_or(0, |all| all.filter(may_be_worker).count());
        self.evidence +=
            if stuck.len() > asleep && awake.len() > running + asleep { 1 } else { -1 };
        self.evidence > 0
    }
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
    let (mut is_active, mut asleep) = (false, Vec::new());
    for seen in &mut *threads {
        let worker = seen.worker;
        let turn = worker.turn.load(Ordering::Relaxed);
        let has_moved = std::mem::replace(&mut seen.turn, turn) != turn;
        is_active |= has_moved || worker.polling.is_set();
        if has_moved || !worker.polling.is_set() {
            seen.stall = None;
            continue;
        }
        let new = || Suspect { stall: Stall::new(), stuck: None, evidence: 0 };
        let (suspect, runtime) = (seen.stall.get_or_insert_with(new), worker.runtime.load());
        let awake = CENSUS.get().and_then(|census| (census.awake_workers)(runtime?));
        let others = asleep.iter().filter(|&&other| other == runtime).count();
        let is_known = suspect.stall.has_warned();
        if is_known || awake.is_none_or(|it| suspect.holds_up(it, worker.polling.thread(), others))
        {
            asleep.extend((worker.polling.is_asleep() != Some(false)).then_some(runtime));
            suspect.stall.watch(&worker.polling, "tokio", Root::of_process());
        }
    }
    threads.sort_by_key(|seen| seen.stall.is_none());
    is_active
}
