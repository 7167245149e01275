//! Loom models on real tasks, groups and frames, and the world that they run in.
//!
//! Run them with `RUSTFLAGS="--cfg coscope_loom" cargo test --lib`.

mod life;
mod limit;
mod subscribers;
mod verdicts;

use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use super::InFrame;
use crate::job::{
    CancelCause, Dispatcher, Edge, Ending, Env, Execute, Executor, Group, Joiner, Kind, Limit,
    NewTask, Node, NodeOptions, Output, Ref, Root, Runnable, Runtime, Start, WakeReason,
};
use crate::sys::sync::Ordering::{AcqRel, Relaxed};
use crate::sys::sync::{AtomicBool, AtomicUsize, Mutex, model};
use crate::timer::Clock;

#[derive(Default)]
struct Queue(Mutex<VecDeque<Runnable>>);

impl Execute for Queue {
    fn execute(&self, runnable: Runnable, _: WakeReason) {
        self.0.lock().push_back(runnable);
    }

    fn name(&self) -> &str {
        "model"
    }
}

/// A root and an executor. Each node counts a reference to `env`, which shows when it is freed.
#[derive(Clone)]
struct World {
    env: Arc<Env>,
    queue: Arc<Queue>,
}

impl World {
    fn new() -> Self {
        Self::with_limit(None)
    }

    fn with_limit(limit: Option<Ref<Limit>>) -> Self {
        let queue = Arc::new(Queue::default());
        let dispatcher = Dispatcher { executor: Executor::Shared(queue.clone()), limit };
        let runtime = Runtime {
            clock: Clock::Real,
            base: dispatcher.into(),
            tokio: None,
            root: Ref::Shared(Arc::new(Root::new(1))),
            stand_in: None,
            notify_watchdog: || {},
            ending: Ending::default(),
        };
        Self { env: Arc::new(runtime).base_env(), queue }
    }

    /// Explores `body`, which must leave no node behind.
    fn check(body: impl Fn(&Self) + Send + Sync + 'static) {
        Self::check_within(2, Self::new, body);
    }

    fn check_within(
        preemptions: usize,
        new: fn() -> Self,
        body: impl Fn(&Self) + Send + Sync + 'static,
    ) {
        model(preemptions, move || {
            let world = new();
            body(&world);
            assert!(world.root().children().is_empty(), "a node is still linked");
            assert_eq!(Arc::strong_count(&world.env), 1, "a node was leaked");
        });
    }

    fn root(&self) -> &Node {
        self.env.runtime.root.shard()
    }

    fn options(&self, kind: Kind, edge: Edge) -> NodeOptions<'_> {
        NodeOptions::new(kind, edge, Location::caller(), Some(&self.env))
    }

    fn scope(&self, parent: &Node) -> Group {
        Group::new(Some(parent), &self.options(Kind::Block, Edge::subscriber(false)))
    }

    fn launch<T: Send + 'static>(
        &self,
        parent: &Node,
        start: Start,
        body: impl Future<Output = T> + Send + 'static,
    ) -> Output<T> {
        launch_as(parent, NodeOptions { start, ..self.options(Kind::Child, Edge::CHILD) }, body)
    }

    /// Runs tasks until none is queued.
    fn run(&self) {
        let next = || self.queue.0.lock().pop_front();
        let mut yielded = None;
        while let Some(runnable) = yielded.or_else(next) {
            yielded = runnable.run();
        }
    }

    fn thread<T: 'static>(
        &self,
        body: impl FnOnce(&Self) -> T + 'static,
    ) -> Box<dyn FnOnce() -> T> {
        let world = self.clone();
        let thread = loom::thread::spawn(move || body(&world));
        Box::new(|| thread.join().unwrap())
    }
}

fn launch_as<T: Send + 'static>(
    parent: &Node,
    options: NodeOptions<'_>,
    body: impl Future<Output = T> + Send + 'static,
) -> Output<T> {
    let task = NewTask { parent: Some(parent), options, fallback: || unreachable!() };
    let (output, runnable) = task.parallel::<Joiner, _, _>(body, InFrame(Ok));
    runnable.into_iter().for_each(|runnable| runnable.dispatch(WakeReason::Launch));
    output
}

fn node<T>(output: &Output<T>) -> Node {
    output.job().0.clone()
}

/// Counts without ordering anything, so that it hides no race.
#[derive(Clone, Default)]
struct Count(Arc<AtomicUsize>);

impl Count {
    fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}

struct CountsDrop(Count);

impl Drop for CountsDrop {
    fn drop(&mut self) {
        self.0.add();
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Polls `future` once, calls `join`, and from then on polls it only if it was woken.
fn poll_during<T>(future: impl Future<Output = T>, join: impl FnOnce()) -> T {
    let (mut future, woken) = (pin!(future), Arc::new(Woken::default()));
    let waker = Waker::from(woken.clone());
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
    let mut polled = poll();
    join();
    loop {
        if let Poll::Ready(output) = polled {
            return output;
        }
        assert!(woken.0.swap(false, Relaxed), "a wake was lost");
        polled = poll();
    }
}

/// Polls `group` as its frame does, until it `is_done`.
fn until(group: &Group, is_done: impl Fn(&Group) -> bool) -> impl Future<Output = ()> {
    poll_fn(move |cx| {
        group.begin_poll();
        if is_done(group) {
            return Poll::Ready(());
        }
        group.suspend(cx.waker());
        Poll::Pending
    })
}

fn close(group: &Group) -> impl Future<Output = ()> {
    until(group, Group::try_finish)
}
