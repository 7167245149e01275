//! Subscribers that move or leave, and holders in foreign sets.

use super::*;
use crate::frame::{Frame, Role};
use crate::job::JobId;

#[test]
fn a_subscriber_can_end_elsewhere_while_its_parent_finishes() {
    let ends: [fn(Group); 2] = [drop, |inner| assert!(inner.try_finish())];
    for end in ends {
        World::check(move |world| {
            let parent = world.scope(world.root());
            let inner = world.scope(parent.node());
            let owner = world.thread(move |_| end(inner));
            poll_during(close(&parent), owner);
        });
    }
}

#[test]
fn a_subscriber_that_moves_under_a_cancel_is_cancelled_and_woken() {
    World::check(|world| {
        let (parent, mover) = (world.scope(world.root()), world.scope(world.root()));
        let target = parent.node().clone();
        let canceller = world.thread(move |_| target.cancel(CancelCause::Requested));
        mover.node().subscribe_to(Some(parent.node()), false);
        poll_during(until(&mover, |mover| mover.node().is_cancelled()), canceller);
        assert!(mover.try_finish() && parent.try_finish());
    });
}

#[test]
fn a_task_that_finishes_as_it_is_handed_over_is_awaited_until_then() {
    World::check(|world| {
        let (old, new) = (world.scope(world.root()), world.scope(world.root()));
        let hop =
            launch_as(old.node(), world.options(Kind::Hop, Edge::subscriber(false)), async {});
        let worker = world.thread(World::run);
        node(&hop).hand_over(Some(new.node()));
        let closed = async { (close(&new).await, node(&hop).is_finished()).1 };
        assert!(poll_during(closed, worker) && old.try_finish());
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
fn a_holder_whose_wake_is_under_way_is_not_abandoned() {
    World::check(|world| {
        let filter = Arc::new(Filter { is_woken: true.into(), poller: Mutex::new(None) });
        let (unwound, mut holder) =
            (Count::default(), Frame::new(Role::Guarded, Location::caller()));
        let (counted, wakers) = (unwound.clone(), Arc::new(Mutex::new(None)));
        let kept = wakers.clone();
        let mut work = Box::pin(Some(poll_fn(move |cx| {
            let waker = cx.waker().clone();
            let _earlier = kept.lock().replace(waker);
            Poll::<()>::Pending
        })));
        let body = poll_fn(move |cx| {
            let waker = cx.waker().clone();
            let _earlier = filter.poller.lock().replace(waker);
            if !filter.is_woken.swap(false, AcqRel) {
                return Poll::Pending;
            }
            let waker = Waker::from(filter.clone());
            let cx = &mut Context::from_waker(&waker);
            holder.poll(cx, &mut work.as_mut(), &mut None, Ok).map(|_| {
                let _last = filter.poller.lock().take();
                counted.add();
            })
        });
        let task = node(&world.launch(world.root(), Start::Default, body));
        world.run();
        let waker = wakers.lock().take().unwrap();
        let waking = world.thread(move |_| waker.wake());
        task.cancel(CancelCause::Requested);
        world.run();
        waking();
        world.run();
        assert_eq!((task.is_finished(), unwound.get()), (true, 1));
    });
}

fn ids<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Vec<JobId> {
    nodes.into_iter().map(Node::id).collect()
}

#[test]
fn a_lineage_is_the_old_or_the_new_one_while_a_subscriber_moves_and_finishes() {
    World::check(|world| {
        let (old, new) = (world.scope(world.root()), world.scope(world.root()));
        let mover = world.scope(old.node());
        let start = mover.node().clone();
        let lineages = [&old, &new].map(|parent| ids([&start, parent.node()]));
        let reader = world.thread(move |_| ids(&Vec::from_iter(start.lineage())));
        mover.node().subscribe_to(Some(new.node()), false);
        for group in [old, mover, new] {
            assert!(group.try_finish());
        }
        let seen = reader();
        assert!(lineages.iter().any(|lineage| lineage.starts_with(&seen)), "{seen:?}");
    });
}

#[test]
fn a_listing_has_each_child_that_stays_once_while_another_finishes() {
    for leaver in 0..3 {
        World::check(move |world| {
            let scope = world.scope(world.root());
            let options = world.options(Kind::Owned, Edge::CHILD);
            let children = [(); 3].map(|()| Group::new(Some(scope.node()), &options));
            let (all, parent) = (ids(children.iter().map(Group::node)), scope.node().clone());
            let reader = world.thread(move |_| ids(&parent.children()));
            assert!(children[leaver].try_finish());
            let (seen, gone) = (reader(), all[leaver]);
            assert_eq!(
                seen,
                Vec::from_iter(all.into_iter().filter(|id| seen.contains(id) || *id != gone))
            );
            assert!(children.iter().chain([&scope]).all(Group::try_finish));
        });
    }
}
