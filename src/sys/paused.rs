//! A tokio runtime with a paused clock, which its owner runs one step at a time.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

use super::sync::Mutex;

pub(crate) struct Paused {
    runtime: Runtime,
    parked: Arc<Parked>,
    /// An empty task, which runs when no other is ready.
    last_in_line: Option<JoinHandle<()>>,
    /// The time at which it was last asked whether it is idle.
    looked_at: Option<Instant>,
    /// A thread ends as soon as it has no call.
    blocking_threads: Arc<AtomicUsize>,
}

/// What ends a [`Paused::park`].
#[derive(Default)]
struct Parked {
    since: Mutex<Option<Instant>>,
    waker: AtomicWaker,
}

impl Parked {
    /// Any wake would keep the next jump from happening, so there is none until there has been a jump.
    fn wake_if_clock_has_moved(&self) {
        let now = super::tokio::now();
        if self.since.lock().take_if(|since| *since < now).is_some() {
            self.waker.wake();
        }
    }
}

impl Paused {
    /// Its clock does not jump while its owner `has_work`.
    pub(crate) fn new(has_work: fn() -> bool) -> Self {
        let parked = Arc::new(Parked::default());
        let (before, after) = (parked.clone(), parked.clone());
        let blocking_threads = Arc::new(AtomicUsize::new(0));
        let (started, stopped) = (blocking_threads.clone(), blocking_threads.clone());
        let built = Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            // One task in a step, and those that are woken from outside after the others.
            .event_interval(1)
            .global_queue_interval(u32::MAX)
            .on_thread_park(move || {
                if has_work() {
                    before.waker.wake()
                }
            })
            .on_thread_unpark(move || after.wake_if_clock_has_moved())
            .thread_keep_alive(Duration::ZERO)
            // Unlike the hook for a thread's start, this is called before `spawn_blocking` returns.
            .thread_name_fn(move || {
                started.fetch_add(1, Ordering::SeqCst);
                "tokio-blocking".into()
            })
            .on_thread_stop(move || _ = stopped.fetch_sub(1, Ordering::SeqCst))
            .build();
        let runtime = built.unwrap_or_else(|error| panic!("a test could not start tokio: {error}"));
        Self { runtime, parked, last_in_line: None, looked_at: None, blocking_threads }
    }

    pub(crate) fn handle(&self) -> &Handle {
        self.runtime.handle()
    }

    pub(crate) fn has_tasks(&self) -> bool {
        self.runtime.metrics().num_alive_tasks() > 0
    }

    pub(crate) fn has_blocking_calls(&self) -> bool {
        self.blocking_threads.load(Ordering::SeqCst) > 0
    }

    /// Runs a task if one is ready, and looks at sockets and at the timers that are due.
    pub(crate) fn step(&self) {
        self.runtime.block_on(tokio::task::yield_now());
    }

    /// Takes a [`step`](Self::step), and returns whether no task was left to run.
    pub(crate) fn step_towards_idle(&mut self) -> bool {
        // A step fires timers only after it has run its task, which must not be the last in line.
        if self.looked_at.replace(self.now()) != self.looked_at && self.has_tasks() {
            self.step();
            return false;
        }
        if self.last_in_line.is_none() && self.has_tasks() {
            self.last_in_line = Some(self.runtime.spawn(async {}));
        }
        self.step();
        self.last_in_line.take_if(|last| last.is_finished());
        self.last_in_line.is_none() && self.runtime.metrics().global_queue_depth() == 0
    }

    pub(crate) fn now(&self) -> Instant {
        let _entered = self.runtime.enter();
        super::tokio::now()
    }

    /// Moves the clock, and fires nothing yet.
    pub(crate) fn advance(&self, duration: Duration) {
        let _entered = self.runtime.enter();
        let _ = pin!(tokio::time::advance(duration)).poll(&mut Context::from_waker(Waker::noop()));
    }

    /// Lets the clock jump towards its next timer, but not past `limit`. If it cannot jump, this waits for a
    /// socket, or until the waker that `give_up` gets is woken.
    pub(crate) fn park(&self, limit: Option<Instant>, give_up: impl FnOnce(Waker)) {
        *self.parked.since.lock() = Some(self.now());
        self.runtime.block_on(async {
            let mut limit = pin!(limit.map(super::tokio::sleep_until));
            let mut give_up = Some(give_up);
            poll_fn(|cx| {
                let Some(give_up) = give_up.take() else { return Poll::Ready(()) };
                self.parked.waker.register(cx.waker());
                give_up(cx.waker().clone());
                limit.as_mut().as_pin_mut().map_or(Poll::Pending, |limit| limit.poll(cx))
            })
            .await;
        });
        // It counts a reference to the runtime, whose hooks keep `parked`.
        self.parked.waker.take();
    }

    /// Drops its tasks. It does not wait for blocking calls.
    pub(crate) fn shut_down(self) {
        self.runtime.shutdown_background();
    }
}
