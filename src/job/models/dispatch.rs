//! Tasks on their way to a thread: limits and the pigeonhole.

use super::*;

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
