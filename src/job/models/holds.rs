//! Holds that move, leave or are woken, and reading the tree meanwhile.

use super::*;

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
