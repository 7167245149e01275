//! A node's life: waking, cancelling, starting and finishing.

use super::*;
use crate::job::{Children, Finished};

#[test]
fn a_suspending_task_misses_no_wake() {
    World::check(|world| {
        let events = Count::default();
        let seen = events.clone();
        let body = poll_fn(move |_| if seen.get() == 2 { Poll::Ready(()) } else { Poll::Pending });
        let task = node(&world.launch(world.root(), Start::Default, body));
        let waker = task.clone().into_waker();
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
fn a_task_can_be_found_and_watched_as_it_finishes() {
    World::check(|world| {
        let (scope, woken) = (world.scope(world.root()), Arc::new(Woken::default()));
        world.launch(scope.node(), Start::Default, async {});
        let (parent, waker) = (scope.node().clone(), Waker::from(woken.clone()));
        let watcher = world.thread(move |_| {
            let mut finished = Box::pin(Finished::new(parent.children().pop()?));
            finished
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
                .then_some(finished)
        });
        world.run();
        assert!(watcher().is_none() || woken.0.load(Relaxed), "a wake was lost");
        assert!(scope.try_finish());
    });
}

#[test]
fn a_child_launched_during_a_cancel_is_cancelled() {
    for start in [Start::Default, Start::Lazy] {
        World::check(move |world| {
            let scope = world.scope(world.root());
            let target = scope.node().clone();
            let canceller = world.thread(move |_| target.cancel(CancelCause::Timeout));
            let child = world.launch(scope.node(), start, pending::<()>());
            canceller();
            world.run();
            assert!(child.job().is_finished());
            assert_eq!(node(&child).state().cause(), CancelCause::Timeout);
            assert!(scope.try_finish());
        });
    }
}

#[test]
fn a_cancel_never_changes_a_finished_task() {
    World::check(|world| {
        let drops = Count::default();
        let local = CountsDrop(drops.clone());
        let task = node(&world.launch(world.root(), Start::Default, async { drop(local) }));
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
        let (scope, done) = (world.scope(world.root()), Count::default());
        let workers = [(); 2].map(|()| {
            let done = done.clone();
            world.launch(scope.node(), Start::Default, async move { done.add() });
            let runnable = world.queue.0.lock().pop_front().unwrap();
            move |_: &World| assert!(runnable.run().is_none())
        });
        let workers = workers.map(|worker| world.thread(worker));
        let closed = async {
            close(&scope).await;
            done.get()
        };
        assert_eq!(poll_during(closed, || workers.into_iter().for_each(|join| join())), 2);
    });
}

#[test]
fn a_background_child_that_comes_as_its_scope_ends_is_cancelled() {
    World::check(|world| {
        let (scope, mut children) = (world.scope(world.root()), Children::default());
        let (parent, launcher) = (scope.node().clone(), world.clone());
        world.launch(scope.node(), Start::Default, async move {
            let options = launcher.options(Kind::Child, Edge::CHILD);
            launch_as(&parent, NodeOptions { is_background: true, ..options }, pending::<()>());
        });
        let worker = world.thread(World::run);
        let ended = poll_fn(|cx| {
            scope.begin_poll();
            if scope.try_finish() {
                return Poll::Ready(());
            }
            if scope.node().state().has_dependents() {
                let _ = children.poll_cancel_dependents(scope.node(), cx);
            }
            world.run();
            scope.suspend(cx.waker());
            Poll::Pending
        });
        poll_during(ended, worker);
    });
}

#[test]
fn the_last_child_to_leave_finishes_a_dropped_scope() {
    World::check(|world| {
        let scope = world.scope(world.root());
        let frame = scope.node().clone();
        world.launch(&frame, Start::Default, pending::<()>());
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
        let (scope, runs) = (world.scope(world.root()), Count::default());
        let (parent, counted) = (scope.node().clone(), runs.clone());
        let launcher = world.thread(move |world| {
            let child = node(&world.launch(&parent, Start::Default, async move { counted.add() }));
            world.run();
            child
        });
        let closed = async {
            close(&scope).await;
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
        let mut output = world.launch(world.root(), Start::Default, async { 7 });
        let worker = world.thread(World::run);
        let joined = poll_fn(|cx| output.poll_finished(cx).map(|()| output.take()));
        assert!(matches!(poll_during(joined, worker), Some(Ok(7))));
    });
}

#[test]
fn an_unread_output_is_dropped_once() {
    World::check(|world| {
        let drops = Count::default();
        let value = CountsDrop(drops.clone());
        let output = world.launch(world.root(), Start::Default, async { value });
        let worker = world.thread(World::run);
        drop(output);
        worker();
        assert_eq!(drops.get(), 1);
    });
}

#[test]
fn a_lazy_task_is_queued_once_by_a_start_or_a_cancel() {
    World::check(|world| {
        let output = world.launch(world.root(), Start::Lazy, pending::<()>());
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
fn a_queued_hop_is_retracted_or_run_but_not_both() {
    World::check(|world| {
        let drops = Count::default();
        let local = CountsDrop(drops.clone());
        let body = async move {
            let _local = local;
            pending::<()>().await;
        };
        let task =
            node(&launch_as(world.root(), world.options(Kind::Hop, Edge::subscriber(false)), body));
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
fn a_scope_hears_of_a_borrowed_child_that_is_woken_as_it_suspends() {
    World::check(|world| {
        let scope = world.scope(world.root());
        let child = world.scope(scope.node());
        let (parent, posted) = (scope.node().clone(), child.node().clone());
        let poster = world.thread(move |_| assert!(parent.post(posted).is_none()));
        poll_during(until(&scope, |scope| scope.node().has_mail()), poster);
        assert!(child.try_finish() && scope.try_finish());
    });
}
