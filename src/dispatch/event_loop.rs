//! A loop that runs coroutines on one thread, first in, first out.
//!
//! Only the loop's own thread takes from its queue, which is what makes it a home for local tasks.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use super::{Task, unconfined};
use crate::job::{
    CancelCause, Dispatcher, Execute, Executor, Finished, Kind, Node, Root, Runnable, WakeReason,
};
use crate::sys::coop;
use crate::sys::sync::Mutex;

thread_local! {
    static HOME: RefCell<Weak<Home>> = const { RefCell::new(Weak::new()) };
}

fn this_threads_home() -> Option<Arc<Home>> {
    HOME.try_with(|home| home.borrow().upgrade()).ok()?
}

/// The executor for a new local task, if this thread runs a loop.
pub(super) fn home() -> Option<Executor> {
    this_threads_home().map(|home| Executor::Shared(home))
}

/// What the end of its loop cancels on account of `task`. `None` for cleanup, which goes on.
pub(super) fn job_to_cancel(task: &Node) -> Option<Node> {
    // A hop's caller cannot go on without its value. One that is not a child of any scope panics instead.
    let job = task.lineage().find(|above| above.kind().is_job() && above.kind() != Kind::Main);
    (!task.is_behind_shield()).then(|| job.unwrap_or_else(|| task.clone()))
}

pub(super) fn run_without_loop(runnable: Runnable) {
    match job_to_cancel(runnable.node()) {
        None => Task::new(runnable).run_on_pool(Dispatcher::io()),
        Some(job) => {
            if job != *runnable.node() {
                job.cancel(CancelCause::Shutdown);
            }
            drop(Task::new(runnable));
        }
    }
}

enum Turn {
    /// The future that the loop was given, which waits in line like any task.
    Main,
    Task(Runnable),
}

#[derive(Default)]
struct Turns {
    turns: VecDeque<Turn>,
    has_main: bool,
    closed: bool,
}

struct Queue {
    line: Mutex<Turns>,
    thread: Thread,
    /// Wakes the foreign loop that this one lives in.
    notify: Option<Waker>,
}

impl Queue {
    fn is_this_threads(&self) -> bool {
        this_threads_home().is_some_and(|home| std::ptr::eq(&*home.0, self))
    }
}

impl Execute for Queue {
    fn execute(&self, runnable: Runnable, reason: WakeReason) {
        if reason != WakeReason::Yield
            && runnable.env().dispatcher == Dispatcher::main_immediate()
            && self.is_this_threads()
        {
            return unconfined::run_inline(Task::new(runnable));
        }
        let mut line = self.line.lock();
        // A local task must not leave its thread, so it is leaked.
        if line.closed && runnable.node().kind() != Kind::Local {
            drop(line);
            return run_without_loop(runnable);
        }
        let was_idle = line.turns.is_empty();
        line.turns.push_back(Turn::Task(runnable));
        drop(line);
        if was_idle {
            self.thread.unpark();
            self.notify.iter().for_each(Waker::wake_by_ref);
        }
    }

    fn name(&self) -> &str {
        "this thread"
    }
}

impl Wake for Queue {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut line = self.line.lock();
        if !std::mem::replace(&mut line.has_main, true) {
            line.turns.push_back(Turn::Main);
        }
        drop(line);
        self.thread.unpark();
    }
}

/// The executor of local tasks. Its reference count tells whether there may be any.
struct Home(Arc<Queue>);

impl Execute for Home {
    fn execute(&self, runnable: Runnable, reason: WakeReason) {
        self.0.execute(runnable, reason);
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn is_here(&self) -> bool {
        self.0.is_this_threads()
    }
}

/// The turns that wait in a loop's queue, while that is locked.
#[derive(Clone, Copy)]
pub(crate) struct Queued<'a>(&'a VecDeque<Turn>);

impl<'a> Queued<'a> {
    /// Calls `look` with those of this thread's loop.
    pub(crate) fn here<T>(look: impl FnOnce(Queued<'_>) -> T) -> T {
        match this_threads_home() {
            Some(home) => look(Queued(&home.0.line.lock().turns)),
            None => look(Queued(&VecDeque::new())),
        }
    }

    pub(crate) fn len(self) -> usize {
        self.0.len()
    }

    /// `None` for the future that the loop was given.
    pub(crate) fn node(self, place: usize) -> Option<&'a Node> {
        if let Turn::Task(task) = &self.0[place] { Some(task.node()) } else { None }
    }
}

/// What a loop does between rounds.
pub(crate) trait Idle {
    /// `ready` tells whether anything is queued. If not, this may block until the thread is
    /// unparked.
    fn between_rounds(&mut self, ready: bool);

    /// Makes a round of just one of the `queued` turns, by its place in line.
    fn pick(&mut self, queued: Queued<'_>) -> Option<usize> {
        let _ = queued;
        None
    }
}

pub(crate) struct EventLoop {
    home: Arc<Home>,
    _thread_bound: PhantomData<*const ()>,
}

impl EventLoop {
    /// `None` if this thread already has a loop. With `notify`, a foreign loop drives this one
    /// through `run_pending`.
    pub(crate) fn new(notify: Option<Waker>) -> Option<Self> {
        let queue = Queue { line: Mutex::default(), thread: thread::current(), notify };
        let home = Arc::new(Home(Arc::new(queue)));
        let vacant = this_threads_home().is_none();
        vacant.then(|| {
            let _ = HOME.try_with(|own| own.replace(Arc::downgrade(&home)));
            Self { home, _thread_bound: PhantomData }
        })
    }

    pub(crate) fn executor(&self) -> Executor {
        Executor::Shared(self.home.0.clone())
    }

    /// Makes the loop take another round.
    pub(crate) fn unparker(&self) -> Waker {
        crate::sys::unparker(self.home.0.thread.clone())
    }

    /// Runs as many tasks as are queued now. They stay in line until their turn, because one may
    /// open a modal dialog, whose nested loop must be told of the rest and be able to run them.
    pub(super) fn run_pending(&self) {
        let queue = &self.home.0;
        let (count, mut notify) = (queue.line.lock().turns.len(), queue.notify.as_ref());
        for _ in 0..count {
            let mut line = queue.line.lock();
            let (Some(turn), more) = (line.turns.pop_front(), !line.turns.is_empty()) else {
                break;
            };
            drop(line);
            if let Some(notify) = notify.take_if(|_| more) {
                notify.wake_by_ref();
            }
            let _ = self.take_turn(turn, pin!(std::future::pending::<()>()), Waker::noop());
        }
    }

    /// Runs tasks until `main` is ready.
    pub(crate) fn block_on<T>(&self, main: impl Future<Output = T>, idle: &mut impl Idle) -> T {
        let queue = &self.home.0;
        let waker = Waker::from(queue.clone());
        let mut main = pin!(main);
        let mut round = VecDeque::new();
        waker.wake_by_ref();
        loop {
            let mut line = queue.line.lock();
            match idle.pick(Queued(&line.turns)) {
                Some(place) => round.extend(line.turns.swap_remove_front(place)),
                None => std::mem::swap(&mut round, &mut line.turns),
            }
            drop(line);
            let ready = !round.is_empty();
            while let Some(turn) = round.pop_front() {
                if let Poll::Ready(output) = self.take_turn(turn, main.as_mut(), &waker) {
                    let mut line = queue.line.lock();
                    round.append(&mut line.turns);
                    line.turns = round;
                    return output;
                }
            }
            idle.between_rounds(ready);
        }
    }

    fn take_turn<F: Future>(
        &self,
        turn: Turn,
        main: Pin<&mut F>,
        waker: &Waker,
    ) -> Poll<F::Output> {
        let queue = &self.home.0;
        match turn {
            Turn::Main => {
                queue.line.lock().has_main = false;
                return coop::with_budget(|| main.poll(&mut Context::from_waker(waker)));
            }
            Turn::Task(task) if queue.notify.is_some() => Task::new(task).run(),
            Turn::Task(task) => {
                if let Some(again) = coop::with_budget(|| task.run()) {
                    queue.line.lock().turns.push_back(Turn::Task(again));
                }
            }
        }
        Poll::Pending
    }

    /// Cancels the local tasks that were launched into scopes outside the loop, since nothing can
    /// run them later, and runs them to their end.
    pub(crate) fn finish_local_tasks(&self, root: &Root, idle: &mut impl Idle) {
        while Arc::strong_count(&self.home) > 1 {
            let home = Some(Executor::Shared(self.home.clone()));
            let mut left = Vec::new();
            for root in [root, Root::of_process()] {
                root.for_each(|node| {
                    if !node.is_finished() && node.home() == home.as_ref() {
                        left.push(node.clone());
                    }
                });
            }
            if left.is_empty() {
                return;
            }
            left.iter().for_each(|task| task.cancel(CancelCause::Shutdown));
            left.into_iter().for_each(|task| self.block_on(Finished::new(task), idle));
        }
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        let _ = HOME.try_with(RefCell::take);
        let mut line = self.home.0.line.lock();
        line.closed = true;
        let left = std::mem::take(&mut line.turns);
        drop(line);
        for turn in left {
            if let Turn::Task(task) = turn {
                self.home.0.execute(task, WakeReason::Yield);
            }
        }
    }
}

/// Sleeps when there is nothing to run.
#[derive(Default)]
pub(crate) struct Park {
    backoff: crossbeam_utils::Backoff,
}

impl Idle for Park {
    fn between_rounds(&mut self, ready: bool) {
        if ready {
            self.backoff.reset();
        } else if self.backoff.is_completed() {
            thread::park();
        } else {
            self.backoff.snooze();
        }
    }
}
