//! The shared pool behind `cpu()` and `io()`.
//!
//! There is one *slot* for each unit of CPU parallelism, with a queue of its own. A thread needs a
//! slot to run CPU work, and needs none to run blocking work. Threads start on demand and retire.
//!
//! A hop to `io()` stays on its thread. If calls from that place in the source have been quick, the
//! thread only *lends* its slot, and the monitor takes it away should the call last. If they have
//! been slow, the thread hands the slot on before it blocks. Quick calls from other threads, such as
//! tokio's, share a few of the pool's: see `quick_calls.rs`.
//!
//! The monitor starts before any work is accepted, since only it can retry a refused thread.

mod config;
mod idle;
mod injected;
mod monitor;
mod predictor;
mod quick_calls;
mod relief;
mod run_queue;
mod slot;
mod worker;

#[cfg(all(test, coscope_loom))]
mod models;

use std::io;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use self::config::settings;
pub use self::config::{PoolBuilder, PoolError};
use self::idle::{Idle, Staffing};
use self::injected::Injected;
use self::predictor::Predictor;
use self::quick_calls::QuickCalls;
use self::relief::Shift;
use self::slot::Slot;
pub(crate) use self::worker::without_slot;
use super::Load;
use crate::job::{Dispatcher, Execute, Executor, Limit, Ref, WakeReason};
use crate::job::{Runnable, Runtime};
use crate::sys::{tokio, unwind};
use crate::timer::Clock;

static POOL: LazyLock<Pool> = LazyLock::new(|| {
    let slots = settings().cpu;
    Pool {
        slots: (0..slots).map(|_| CachePadded::default()).collect(),
        injected: Injected::new(slots),
        idle: CachePadded::new(Idle::new(slots)),
        predictor: Predictor::new(),
        quick_calls: CachePadded::new(QuickCalls::new(crate::sys::cores())),
        monitor: OnceLock::new(),
        workers: Arc::new(()),
    }
});

/// What a thread is woken to do.
enum Assignment {
    /// Hold this slot, and look for work.
    Slot(usize),
    /// Run this task, which may block.
    Blocking(Runnable),
    /// Run this task, and then serve the line of quick calls.
    QuickCall(Runnable),
    /// Run CPU work in the place of a thread that is blocked.
    Relief(Arc<Shift>),
}

impl From<usize> for Assignment {
    fn from(slot: usize) -> Self {
        Self::Slot(slot)
    }
}

struct Pool {
    slots: Box<[CachePadded<Slot>]>,
    injected: Injected<Runnable>,
    idle: CachePadded<Idle<Assignment>>,
    predictor: Predictor,
    quick_calls: CachePadded<QuickCalls<Runnable>>,
    monitor: OnceLock<Thread>,
    /// Each worker thread holds a clone.
    workers: Arc<()>,
}

impl Pool {
    #[inline]
    fn run_on_cpu(&'static self, runnable: Runnable, reason: WakeReason) {
        let Some(slot) = worker::slot_for_new_work(self) else {
            self.injected.push(crate::sys::thread_number(), runnable);
            self.staff(self.idle.announce_work());
            // Workers that are all busy would keep the reactor's core for a long time.
            tokio::rest_reactor_if(|| self.idle.has_spare_slot());
            return;
        };
        let slot = &self.slots[slot];
        // A lone woken task will run next on this thread. The monitor covers for one that is stuck.
        if slot.push(runnable, reason) > 1 || reason == WakeReason::Launch {
            self.call_for_help();
        }
        // It goes second, or it would take the idle core that the helper needs.
        self.wake_monitor();
    }

    #[inline]
    fn run_blocking(&'static self, runnable: Runnable) {
        let refused = match worker::held_slot() {
            Some(slot) => {
                self.wake_monitor();
                self.slots[slot].push_hop(runnable)
            }
            None => Some(runnable),
        };
        let Some(call) = refused else { return };
        if !self.predictor.will_block(Predictor::entry(call.node().site())) {
            match self.quick_calls.push(call, Instant::now()) {
                Some(first) => self.assign(Assignment::QuickCall(first)),
                None => self.wake_monitor(),
            }
        } else if let Some(call) = worker::keep_for_this_thread(call) {
            self.assign(Assignment::Blocking(call));
        }
    }

    /// Puts a free slot to work, unless a thread is already looking for some.
    #[inline]
    fn call_for_help(&'static self) {
        self.staff(self.idle.call_for_help());
    }

    /// Frees a slot whose thread is about to block, or has; one with work goes to another thread.
    fn vacate(&'static self, slot: usize) {
        self.slots[slot].polling.clear();
        if self.slots[slot].is_empty() {
            self.staff(self.idle.release(slot, || !self.injected.is_empty()));
        } else {
            self.staff(Some(self.idle.hand_over(slot)));
        }
    }

    fn assign(&'static self, assignment: Assignment) {
        self.staff(Some(self.idle.assign(assignment)));
    }

    #[inline]
    fn staff(&'static self, staffing: Option<Staffing<Assignment>>) {
        if let Some(staffing) = staffing {
            self.staff_now(staffing);
        }
    }

    fn staff_now(&'static self, staffing: Staffing<Assignment>) {
        if staffing.wake() {
            return self.stir_monitor();
        }
        // The monitor retries for as long as an assignment is waiting for a thread.
        self.wake_monitor();
        if let Err(error) = self.start_worker() {
            static WARNED: std::sync::Once = std::sync::Once::new();
            WARNED.call_once(|| {
                unwind::complain(format_args!("could not start a thread, and will retry: {error}"));
            });
        }
    }

    fn start_worker(&'static self) -> io::Result<()> {
        let (mut thread, alive) =
            (thread::Builder::new().name("coscope-worker".into()), self.workers.clone());
        if let Some(bytes) = settings().stack_size {
            thread = thread.stack_size(bytes);
        }
        let started = thread.spawn(move || {
            let _alive = alive;
            worker::run(self, settings().keep_alive);
        });
        started.map(drop).inspect_err(|_| self.idle.thread_was_refused())
    }

    fn threads(&self) -> usize {
        Arc::strong_count(&self.workers) - 1
    }

    fn busy_threads(&self) -> usize {
        self.threads().saturating_sub(self.idle.sleepers())
    }

    /// Called by whoever leaves work waiting for a slot or a thread. A task that is woken alone and
    /// wakes no other never pays for this.
    #[inline]
    fn wake_monitor(&'static self) {
        if self.idle.take_monitor_asleep() {
            self.monitor.wait().unpark();
        }
    }

    /// Called by whoever has put a free slot to use.
    #[inline]
    fn stir_monitor(&'static self) {
        if self.idle.take_monitor_fast_asleep() {
            self.monitor.wait().unpark();
        }
    }

    #[inline]
    fn ensure_monitor(&'static self) -> io::Result<()> {
        if self.monitor.get().is_some() { Ok(()) } else { self.start_monitor() }
    }

    #[cold]
    fn start_monitor(&'static self) -> io::Result<()> {
        static STARTING: Mutex<()> = Mutex::new(());
        let _alone = STARTING.lock();
        if self.monitor.get().is_none() {
            let thread = thread::Builder::new().name("coscope-monitor".into());
            let started = thread.spawn(move || monitor::run(self))?;
            self.monitor.get_or_init(|| started.thread().clone());
        }
        Ok(())
    }
}

/// It does not start the pool, which would fix its settings.
pub(crate) fn load() -> Load {
    if !config::is_settled() {
        return Load::default();
    }
    let (io_running, io_queued) = IO_QUOTA.get().map_or((0, 0), Limit::load);
    Load {
        queued: POOL.injected.len()
            + POOL.slots.iter().map(|slot| slot.glance().length).sum::<usize>(),
        threads: POOL.threads(),
        idle_threads: POOL.idle.sleepers(),
        io_running,
        io_queued,
    }
}

static IO_QUOTA: OnceLock<Limit> = OnceLock::new();

/// The variants are statics, whose addresses tell them apart.
enum Side {
    Cpu,
    Blocking,
}

static CPU: Side = Side::Cpu;
static BLOCKING: Side = Side::Blocking;

impl Execute for Side {
    fn execute(&self, runnable: Runnable, reason: WakeReason) {
        if let Err(error) = POOL.ensure_monitor() {
            // The pool has no thread, and nobody to ask for one later. The drop is reported.
            unwind::complain(format_args!("could not start the pool's monitor thread: {error}"));
            return drop(runnable);
        }
        super::ending::look_for_end(&runnable);
        match self {
            Self::Cpu => POOL.run_on_cpu(runnable, reason),
            Self::Blocking => POOL.run_blocking(runnable),
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Blocking => "io",
        }
    }

    #[inline]
    fn stand_in(&self, runtime: &Runtime) -> Option<Executor> {
        let is_paused = matches!(runtime.clock, Clock::Tokio(_)) && tokio::clock_is_simulated();
        let holding_clock = || super::hosted::clock_holding_executor(runtime.tokio().clone());
        runtime.stand_in.clone().or_else(|| is_paused.then(holding_clock))
    }

    fn replaces_blocked_threads(&self) -> bool {
        true
    }
}

impl Side {
    /// Reads the settings now, so that a bad variable stops the caller and not some later waker.
    fn executor(&'static self) -> Executor {
        settings();
        // Early, while threads are likelier to be had. A refusal matters only once there is work.
        let _ = POOL.ensure_monitor();
        Executor::Static(self)
    }
}

/// Starts a blocking call whose caller is on `io` too. It gets a thread of its own, since it may wait for a
/// sibling. With the quota used up it takes the caller's, whose place may be the one that it would wait for.
pub(crate) fn beside_caller(call: Runnable) {
    if IO_QUOTA.get().is_some_and(Limit::try_take) {
        call.execute(WakeReason::Wake);
    } else {
        call.run_undispatched();
    }
}

pub(super) fn serves(executor: &Executor) -> bool {
    computes(executor) || may_block(executor)
}

pub(super) fn computes(executor: &Executor) -> bool {
    *executor == Executor::Static(&CPU)
}

pub(super) fn may_block(executor: &Executor) -> bool {
    *executor == Executor::Static(&BLOCKING)
}

pub(super) fn exit_grace() -> Duration {
    settings().exit_grace
}

impl Dispatcher {
    /// For computation and for async I/O. It runs as many coroutines at once as the process has
    /// cores, and at least two. Do not block on it: a thread that sleeps there, as in tokio's
    /// `block_in_place`, is relieved by another only after about 20 ms, or off Linux after a second.
    #[doc(alias = "Default")]
    pub fn cpu() -> Self {
        CPU.executor().into()
    }

    /// For blocking calls. It runs 64 at once, or one for each core if that is more, and the rest
    /// wait their turn. It shares its threads with [`cpu`](Self::cpu), and never reduces what that
    /// can run.
    #[doc(alias = "IO")]
    pub fn io() -> Self {
        let quota = IO_QUOTA.get_or_init(|| Limit::new(settings().io, None));
        Self { executor: BLOCKING.executor(), limit: Some(Ref::Static(quota)) }
    }

    /// Like [`io`](Self::io) with no limit: every coroutine that is ready gets a thread at once. If
    /// the system refuses one, the coroutine waits for the next that is free.
    #[doc(alias = "virtual threads")]
    pub fn io_unlimited() -> Self {
        BLOCKING.executor().into()
    }
}
