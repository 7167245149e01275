//! Loom models of the job state machine, holds and dispatchers' limits, on real tasks and frames.
//!
//! Run them with `RUSTFLAGS="--cfg coscope_loom" cargo test --lib`.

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

#[test]
fn a_suspending_task_misses_no_wake() {
    World::check(|world| {
        let events = Count::default();
        let seen = events.clone();
        let body = poll_fn(move |_| if seen.get() == 2 { Poll::Ready(()) } else { Poll::Pending });
        let task = node(&world.launch(world.root(), Flags::empty(), body));
        let waker = task.waker();
        let other = world.thread(move |_| {
            for _ in 0..2 {
                events.add();
                waker.wake_by_ref();
            }
        });
        world.run();
        other();
        world.run();
        assert!(task.is_finished());
    });
}

#[test]
fn a_spare_reference_goes_to_one_waker_or_is_released() {
    for clones in [0, 1, 2] {
        World::check(move |world| {
            let (wakers, polls) = (Arc::new(Mutex::new(Vec::new())), Count::default());
            let kept = wakers.clone();
            let body = poll_fn(move |cx| {
                polls.add();
                let wanted = [1, clones, 0][polls.get().min(3) - 1];
                let made: Vec<_> = (0..wanted).map(|_| cx.waker().clone()).collect();
                kept.lock().extend(made);
                if wanted == 0 { Poll::Ready(()) } else { Poll::Pending }
            });
            let wake_all = move |world: &World| {
                let taken = std::mem::take(&mut *wakers.lock());
                taken.into_iter().for_each(Waker::wake);
                world.run();
            };
            world.launch(world.root(), Flags::empty(), body);
            world.run();
            let other = world.thread(wake_all.clone());
            wake_all(world);
            other();
            wake_all(world);
        });
    }
}

/// Looks for the one child of `parent` on another thread, and gives a check that a waiter for it, if
/// it was found, has been woken.
fn watch_elsewhere(world: &World, parent: &Node) -> impl FnOnce() + use<> {
    let (parent, woken) = (parent.clone(), Arc::new(Woken::default()));
    let waker = Waker::from(woken.clone());
    let waits = world.thread(move |_| {
        let cx = Context::from_waker(&waker);
        parent
            .children()
            .pop()
            .is_some_and(|child| child.poll_finished(&cx, &mut None).is_pending())
    });
    move || assert!(!waits() || woken.0.load(Relaxed), "a wake was lost")
}

#[test]
fn a_task_that_nobody_knows_of_can_be_found_as_it_finishes() {
    World::check(|world| {
        let mut scope = world.scope();
        world.launch(scope.node(), Flags::empty(), async {});
        let check = watch_elsewhere(world, scope.node());
        world.run();
        check();
        close_now(&mut scope);
    });
}

#[test]
fn a_frame_that_nobody_knows_of_can_be_found_as_it_finishes() {
    for flags in [Flags::empty(), Flags::BUSY | Flags::DRAINING] {
        World::check(move |world| {
            let mut scope = world.scope();
            let frame = world.open(scope.node(), flags);
            let check = watch_elsewhere(world, scope.node());
            assert!(frame.node().try_finish_frame());
            drop(frame);
            check();
            close_now(&mut scope);
        });
    }
}

#[test]
fn a_child_launched_during_a_cancel_is_cancelled() {
    for start in [Flags::empty(), Flags::UNSTARTED] {
        World::check(move |world| {
            let mut scope = world.scope();
            let target = scope.node().clone();
            let canceller = world.thread(move |_| target.cancel(CancelCause::Timeout));
            let child = world.launch(scope.node(), start, pending::<()>());
            canceller();
            world.run();
            assert!(child.job().is_finished());
            assert_eq!(node(&child).cancellation().cause, CancelCause::Timeout);
            close_now(&mut scope);
        });
    }
}

#[test]
fn a_cancel_never_changes_a_finished_task() {
    World::check(|world| {
        let drops = Count::default();
        let local = CountsDrop(drops.clone());
        let task = node(&world.launch(world.root(), Flags::empty(), async { drop(local) }));
        let target = task.clone();
        let canceller = world.thread(move |_| target.cancel(CancelCause::Requested));
        world.run();
        assert!(task.is_finished());
        let cancelled = task.is_cancelled();
        canceller();
        assert_eq!((task.is_cancelled(), drops.get()), (cancelled, 1));
    });
}

#[test]
fn the_last_child_to_leave_wakes_a_closing_scope() {
    World::check(|world| {
        let (mut scope, done) = (world.scope(), Count::default());
        let workers = [(); 2].map(|()| {
            let done = done.clone();
            world.launch(scope.node(), Flags::empty(), async move { done.add() });
            let runnable = world.queue.0.lock().pop_front().unwrap();
            move |_: &World| assert!(runnable.run().is_none())
        });
        let workers = workers.map(|worker| world.thread(worker));
        let closed = async {
            close(&mut scope).await;
            done.get()
        };
        assert_eq!(poll_during(closed, || workers.into_iter().for_each(|join| join())), 2);
    });
}

#[test]
fn the_last_child_to_leave_finishes_a_dropped_scope() {
    World::check(|world| {
        let scope = world.scope();
        let frame = scope.node().clone();
        world.launch(&frame, Flags::empty(), pending::<()>());
        let worker = world.thread(World::run);
        drop(scope);
        worker();
        world.run();
        assert!(frame.is_finished());
    });
}

#[test]
fn a_closing_scope_waits_for_a_launch_or_refuses_it() {
    World::check(|world| {
        let (mut scope, runs) = (world.scope(), Count::default());
        let (parent, counted) = (scope.node().clone(), runs.clone());
        let launcher = world.thread(move |world| {
            let child = node(&world.launch(&parent, Flags::empty(), async move { counted.add() }));
            world.run();
            child
        });
        let closed = async {
            close(&mut scope).await;
            runs.get()
        };
        let mut child = None;
        let runs_at_close = poll_during(closed, || child = Some(launcher()));
        assert_eq!(runs_at_close, runs.get());
        assert_eq!(child.unwrap().is_cancelled(), runs_at_close == 0);
    });
}

#[test]
fn a_joiner_is_woken_and_reads_the_output() {
    World::check(|world| {
        let mut output = world.launch(world.root(), Flags::HANDLE, async { 7 });
        let worker = world.thread(World::run);
        let joined = async {
            Finished::new(node(&output)).await;
            output.take()
        };
        assert!(matches!(poll_during(joined, worker), Some(Ok(7))));
    });
}

#[test]
fn an_unread_output_is_dropped_once() {
    World::check(|world| {
        let drops = Count::default();
        let value = CountsDrop(drops.clone());
        let output = world.launch(world.root(), Flags::HANDLE, async { value });
        let worker = world.thread(World::run);
        drop(output);
        worker();
        assert_eq!(drops.get(), 1);
    });
}

#[test]
fn a_lazy_task_is_queued_once_by_a_start_or_a_cancel() {
    World::check(|world| {
        let output = world.launch(world.root(), Flags::UNSTARTED, pending::<()>());
        let job = output.job().clone();
        let canceller = world.thread(move |_| job.cancel());
        let started = output.job().start();
        canceller();
        assert_eq!(world.queue.0.lock().len(), usize::from(started));
        world.run();
        assert!(output.job().is_finished());
    });
}

#[test]
fn a_queued_task_is_retracted_or_run_but_not_both() {
    World::check(|world| {
        let drops = Count::default();
        let local = CountsDrop(drops.clone());
        let body = async move {
            let _local = local;
            pending::<()>().await;
        };
        let task = node(&world.launch(world.root(), Flags::RETRACTABLE, body));
        let worker = world.thread(World::run);
        task.cancel(CancelCause::Requested);
        task.retract();
        worker();
        world.run();
        assert!(task.is_finished());
        assert_eq!(drops.get(), 1);
    });
}

#[test]
fn a_hold_can_end_elsewhere_while_its_parent_finishes() {
    let ends: [fn(Frame); 2] = [drop, |mut hold| close_now(&mut hold)];
    for end in ends {
        World::check(move |world| {
            let mut parent = world.scope();
            let hold = world.open(parent.node(), Flags::HOLD);
            let owner = world.thread(move |_| end(hold));
            poll_during(close(&mut parent), owner);
        });
    }
}

#[test]
fn starting_a_lazy_frame_wakes_its_owner() {
    World::check(|world| {
        let mut frame = world.open(world.root(), Flags::UNSTARTED);
        let target = frame.node().clone();
        let starter = world.thread(move |_| assert!(target.start()));
        let started = poll_fn(|cx| {
            frame.poll(cx, |frame, _| {
                let waits = frame.node().flags().contains(Flags::UNSTARTED);
                if waits { Poll::Pending } else { Poll::Ready(()) }
            })
        });
        poll_during(started, starter);
    });
}

#[test]
fn an_evicted_hold_goes_to_the_root_that_it_keeps_alive() {
    World::check(|world| {
        let mut stranger = World::new().scope();
        let hold = world.scope();
        hold.node().move_under(Some(stranger.node()));
        let _alive = stranger.node().shared_env();
        close_now(&mut stranger);
        assert!(world.root().children().contains(hold.node()));
    });
}

#[test]
fn a_hold_that_leaves_wakes_the_cancelled_task_that_waits_for_it() {
    World::check(|world| {
        let mut hold = Some(world.open(world.root(), Flags::HOLD | Flags::SHIELD));
        let (escape, escaped) = std::sync::mpsc::channel();
        let body = poll_fn(move |cx| {
            if let Some(mut hold) = hold.take() {
                assert!(hold.poll(cx, |_, _| Poll::<()>::Pending).is_pending());
                escape.send(hold).unwrap();
            }
            Poll::<()>::Pending
        });
        let task = node(&world.launch(world.root(), Flags::ATOMIC, body));
        task.cancel(CancelCause::Requested);
        world.run();
        assert!(!task.is_finished());

        let hold = escaped.try_recv().unwrap();
        let leaving = hold.node().clone();
        let mover = world.thread(move |_| leaving.move_under(None));
        task.wake();
        world.run();
        mover();
        world.run();
        assert!(task.is_finished());
    });
}

/// Stands for `FuturesUnordered`, which polls only what has been woken.
struct Filter {
    is_woken: AtomicBool,
    poller: Mutex<Option<Waker>>,
}

impl Wake for Filter {
    fn wake(self: Arc<Self>) {
        self.is_woken.swap(true, AcqRel);
        let poller = self.poller.lock().take();
        poller.into_iter().for_each(Waker::wake);
    }
}

#[test]
fn a_hold_whose_wake_is_under_way_is_not_abandoned() {
    World::check_within(1, World::new, |world| {
        let filter = Arc::new(Filter { is_woken: true.into(), poller: Mutex::new(None) });
        let (inside, unwound, mut hold) = (world.clone(), Count::default(), None);
        let counted = unwound.clone();
        let body = poll_fn(move |cx| {
            let waker = cx.waker().clone();
            let _earlier = filter.poller.lock().replace(waker);
            if !filter.is_woken.swap(false, AcqRel) {
                return Poll::Pending;
            }
            let open = || current::with(|task| inside.open(task.unwrap(), Flags::HOLD));
            let waker = Waker::from(filter.clone());
            let polled = hold.get_or_insert_with(open).poll(
                &mut Context::from_waker(&waker),
                |frame, cx| {
                    if frame.node().is_cancelled() {
                        frame.poll_close(cx, &mut Some(()))
                    } else {
                        Poll::Pending
                    }
                },
            );
            polled.map(|_| {
                let _last = filter.poller.lock().take();
                counted.add();
            })
        });
        let task = node(&world.launch(world.root(), Flags::empty(), body));
        world.run();
        let worker = world.thread(World::run);
        task.cancel(CancelCause::Requested);
        worker();
        world.run();
        assert_eq!((task.is_finished(), unwound.get()), (true, 1));
    });
}

fn ids<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Vec<JobId> {
    nodes.into_iter().map(Node::id).collect()
}

#[test]
fn a_lineage_is_the_old_or_the_new_one_while_a_hold_moves_and_finishes() {
    World::check(|world| {
        let (mut old, new) = (world.scope(), world.scope());
        let mut hold = world.open(old.node(), Flags::HOLD);
        let start = hold.node().clone();
        let lineages = [&old, &new].map(|parent| ids([&start, parent.node()]));
        let reader = world.thread(move |_| ids(&Vec::from_iter(start.lineage())));
        hold.node().move_under(Some(new.node()));
        close_now(&mut old);
        drop(old);
        current::enter(new.node(), || close_now(&mut hold));
        drop((hold, new));
        let seen = reader();
        assert!(lineages.iter().any(|lineage| lineage.starts_with(&seen)), "{seen:?}");
    });
}

#[test]
fn a_gradual_listing_has_each_child_that_stays_once_while_others_move_and_finish() {
    for leaver in 0..3 {
        World::check(move |world| {
            let scope = world.scope();
            let hold = world.open(scope.node(), Flags::HOLD);
            let mut children = [(); 3].map(|()| world.open(scope.node(), Flags::empty()));
            let all = ids([&hold].into_iter().chain(&children).map(Frame::node));
            let parent = scope.node().clone();
            let reader = world.thread(move |_| ids(&parent.children_gradually()));
            hold.node().move_under(None);
            close_now(&mut children[leaver]);
            let (seen, may_miss) = (reader(), [hold.node().id(), children[leaver].node().id()]);
            let expected = all.into_iter().filter(|id| seen.contains(id) || !may_miss.contains(id));
            assert_eq!(seen, Vec::from_iter(expected));
        });
    }
}

/// A world whose dispatcher is a view, with two places, of one that has a single place.
fn one_at_a_time() -> World {
    let limit = |places, outer| Some(Ref::Shared(Arc::new(Limit::new(places, outer))));
    World::with_limit(limit(2, limit(1, None)))
}

#[test]
fn a_limit_runs_tasks_one_at_a_time_and_strands_none() {
    World::check_within(2, one_at_a_time, |world| {
        let (began, ended) = (Count::default(), Count::default());
        let launch = || {
            let (began, ended) = (began.clone(), ended.clone());
            world.launch(world.root(), Flags::empty(), async move {
                began.add();
                // A failure shows in the count, since a task's panic is caught.
                if began.get() == ended.get() + 1 {
                    ended.add();
                }
            });
        };
        launch();
        let worker = world.thread(World::run);
        launch();
        launch();
        world.run();
        worker();
        assert_eq!(ended.get(), 3);
        assert_eq!(world.env.limit.as_ref().unwrap().load(), (0, 0));
    });
}

#[test]
fn a_limit_recovers_from_a_blocked_task_that_overdraws_it() {
    World::check_within(2, one_at_a_time, |world| {
        let limit = world.env.limit.clone().unwrap();
        let lent = limit.clone();
        world.launch(world.root(), Flags::empty(), async move {
            lent.release();
            lent.overdraw();
        });
        let worker = world.thread(World::run);
        for _ in 0..2 {
            world.launch(world.root(), Flags::empty(), async {});
        }
        world.run();
        worker();
        assert_eq!(limit.load(), (0, 0));
    });
}

#[test]
fn a_task_in_a_pigeonhole_goes_to_its_owner_or_a_thief() {
    World::check(|world| {
        let (hole, ran) = (Arc::new(Pigeonhole::default()), Count::default());
        let empty = |hole: &Pigeonhole| assert!(hole.take().and_then(Runnable::run).is_none());
        let stolen = hole.clone();
        let thief = world.thread(move |_| empty(&stolen));
        for _ in 0..2 {
            let ran = ran.clone();
            world.launch(world.root(), Flags::empty(), async move { ran.add() });
            let task = world.queue.0.lock().pop_front().unwrap();
            assert!(hole.put(task).and_then(Runnable::run).is_none());
        }
        empty(&hole);
        thief();
        assert_eq!(ran.get(), 2);
    });
}
