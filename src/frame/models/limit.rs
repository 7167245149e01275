//! Tasks on their way through a dispatcher's limit.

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
            world.launch(world.root(), Start::Default, async move {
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
        assert_eq!(world.env.dispatcher.limit.as_ref().unwrap().load(), (0, 0));
    });
}

#[test]
fn a_limit_recovers_from_a_blocked_task_that_overdraws_it() {
    World::check_within(2, one_at_a_time, |world| {
        let limit = world.env.dispatcher.limit.clone().unwrap();
        let lent = limit.clone();
        world.launch(world.root(), Start::Default, async move {
            lent.release();
            lent.overdraw();
        });
        let worker = world.thread(World::run);
        for _ in 0..2 {
            world.launch(world.root(), Start::Default, async {});
        }
        world.run();
        worker();
        assert_eq!(limit.load(), (0, 0));
    });
}

#[test]
fn a_task_that_yields_keeps_its_turn() {
    World::check_within(2, one_at_a_time, |world| {
        let steps = Count::default();
        for first in 0..2 {
            let steps = steps.clone();
            world.launch(world.root(), Start::Default, async move {
                for turn in [first, first + 2] {
                    if steps.get() == turn {
                        steps.add();
                    }
                    crate::yield_now().await;
                }
            });
        }
        let worker = world.thread(World::run);
        world.run();
        worker();
        assert_eq!(steps.get(), 4);
    });
}
