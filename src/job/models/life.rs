//! A node's life: waking, cancelling, starting and finishing.

use super::*;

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
