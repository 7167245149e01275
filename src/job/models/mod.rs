//! Loom models on real tasks and frames, and the world that they run in.
//!
//! Run them with `RUSTFLAGS="--cfg coscope_loom" cargo test --lib`.

mod dispatch;
mod holds;
mod life;

use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use super::{
    Birth, CancelCause, Ended, Env, Finished, Flags, Frame, Host, JobId, Node, Output, Pigeonhole,
    Root, Runnable, current, new_task,
};
use crate::context::{Dispatcher, Execute, Executor, Limit, Occasion, Ref};
use crate::platform::sync::Ordering::{AcqRel, Relaxed};
use crate::platform::sync::{AtomicBool, AtomicUsize, Mutex, model};

#[derive(Default)]
struct Queue(Mutex<VecDeque<Runnable>>);

impl Execute for Queue {
    fn execute(&self, runnable: Runnable, _: Occasion) {
        self.0.lock().push_back(runnable);
    }

    fn name(&self) -> &str {
        "model"
    }
}

impl Host for Root {
    fn root(&self) -> &Root {
        self
    }

    fn executor_for(&self, executor: &Executor) -> Executor {
        executor.clone()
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
        Self { env: Env::new(dispatcher.into(), Arc::new(Root::new(1))), queue }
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
        self.env.host.root().shard()
    }

    fn birth(&self, flags: Flags) -> Birth {
        Birth { env: Some(self.env.clone()), ..Birth::new(flags, Location::caller()) }
    }

    fn open(&self, parent: &Node, flags: Flags) -> Frame {
        Frame::open(parent, self.birth(flags), || unreachable!())
    }

    fn scope(&self) -> Frame {
        self.open(self.root(), Flags::HOLD)
    }

    fn launch<T: Send + 'static>(
        &self,
        parent: &Node,
        flags: Flags,
        body: impl Future<Output = T> + Send + 'static,
    ) -> Output<T> {
        let (output, runnable) = new_task(parent, self.birth(flags), || unreachable!(), body, Ok);
        runnable.into_iter().for_each(|runnable| runnable.dispatch(Occasion::Launch));
        output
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

fn close(frame: &mut Frame) -> impl Future<Output = Ended<()>> {
    poll_fn(|cx| frame.poll(cx, |frame, cx| frame.poll_close(cx, &mut Some(()))))
}

fn close_now(frame: &mut Frame) {
    poll_during(close(frame), || {});
}
