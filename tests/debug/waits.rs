//! Each kind of wait and each state, wherever coroutines can run.

use std::future::pending;
use std::sync::{Arc, mpsc};

use coscope::debug::{self, CoroutineState, Wait};
use coscope::select::{on_timeout, select};
use coscope::sync::{Mutex, RateLimiter, RwLock, Semaphore};
use coscope::test::run_current;
use coscope::{
    CompletableDeferred, Dispatcher, Name, OwnedScope, Start, blocking, channel, delay, finally,
    join, run_blocking, scope, suspend_cancellable, with_dispatcher, with_timeout,
};

use crate::support::{ms, within_time_limit};
use crate::{HOUR, entry, eventually, forever, waits_of};

async fn every_wait_is_told_apart() {
    let (mutex, semaphore) = (Arc::new(Mutex::new(())), Arc::new(Semaphore::new(1)));
    let _only_permit = semaphore.clone().acquire_owned().await;
    let (_sender, empty) = channel::bounded::<u8>(1);
    let (full, _receiver) = channel::rendezvous();
    scope(async |s| {
        let sleeper = s.launch(delay(HOUR));
        let waits = waits_of(&sleeper).await;
        let [Wait::Delay { remaining: Some(left), .. }] = waits[..] else { panic!("{waits:?}") };
        assert!(left > HOUR / 2 && left <= HOUR + ms(1), "{left:?}");

        macro_rules! check {
            ($child:expr, $($expected:tt)*) => {{
                let job = s.launch($child);
                let waits = waits_of(&job).await;
                assert!(matches!(waits[..], $($expected)*), "{}: {waits:?}", stringify!($child));
                job
            }};
        }
        let held = mutex.clone();
        let holder = check!(
            async move { held.with_lock(async |_guard| forever().await).await },
            [Wait::Delay { remaining: None, .. }]
        );
        check!(
            async move { drop(mutex.lock().await) },
            [Wait::Lock { holder: Some(id), untaken: false, owned: false, .. }] if id == holder.id()
        );
        check!(
            async move { drop(semaphore.acquire().await) },
            [Wait::Permit { untaken_by: None, .. }]
        );
        let lock = Arc::new(RwLock::new(()));
        let read = |lock: Arc<RwLock<()>>| async move { (lock.read().await, forever().await).1 };
        let _passed_on = lock.clone().read_owned().await;
        let reader = check!(read(lock.clone()), [Wait::Delay { .. }]);
        let writing = lock.clone().write_owned();
        let writer = check!(
            async { drop(writing.await) },
            [Wait::Readers { readers: 2, reader: Some(id), .. }] if id == reader.id()
        );
        check!(read(lock), [Wait::Writer { writer: Some(id), .. }] if id == writer.id());
        let limiter = Arc::new(RateLimiter::new(1, HOUR));
        limiter.acquire().await;
        for limiter in [limiter.clone(), limiter] {
            check!(async move { limiter.acquire().await }, [Wait::Rate { .. }]);
        }
        check!(async move { _ = empty.recv().await }, [Wait::Receive { .. }]);
        let ((mut reply, _kept), (_also_kept, answer)) =
            (channel::oneshot::<()>(), channel::oneshot::<()>());
        check!(async { _ = answer.await }, [Wait::Receive { .. }]);
        check!(async move { _ = reply.closed().await }, [Wait::Closing { .. }]);
        let watcher = full.clone();
        check!(async move { _ = watcher.closed().await }, [Wait::Closing { .. }]);
        check!(async move { _ = full.send(1).await }, [Wait::Send { .. }]);
        check!(sleeper.join(), [Wait::Job { job, .. }] if job == sleeper.id());
        check!(scope(async |s| drop(s.launch(forever()))), [Wait::Children]);
        check!(async { _ = select((on_timeout(HOUR), on_timeout(HOUR))).await }, [Wait::Select]);
        check!(
            async { _ = suspend_cancellable::<(), _>(|kept| move || drop(kept)).await },
            [Wait::Callback]
        );
        check!(pending::<()>(), [Wait::Other]);
        check!(
            async { _ = join((forever(), pending::<()>())).await },
            [Wait::Delay { .. }, Wait::Other]
        );
        s.cancel_children();
    })
    .await;
}

async fn a_hop_is_part_of_its_coroutine() {
    let (release, released) = mpsc::channel::<()>();
    let owner = OwnedScope::new();
    let blocked = owner.launch(blocking(move || _ = released.recv()));
    let job = Clone::clone(&blocked);
    blocking(move || {
        let is_there = |one: debug::Coroutine| {
            (one.state(), one.dispatcher(), one.waits()) == (CoroutineState::Running, "io", &[])
        };
        eventually(|| is_there(entry(&job)));
    })
    .await;
    assert_eq!(blocked.dump().coroutines().len(), 1);
    drop(release);

    let away = owner.launch(with_dispatcher(Dispatcher::io(), forever()));
    assert!(matches!(waits_of(&away).await[..], [Wait::Delay { .. }]), "{}", away.dump());
    assert_eq!(entry(&away).dispatcher(), "io");
    owner.cancel_and_join().await;
}

async fn waits_and_hops() {
    every_wait_is_told_apart().await;
    a_hop_is_part_of_its_coroutine().await;
}

#[coscope::test]
async fn in_virtual_time() {
    every_wait_is_told_apart().await;
}

#[test]
fn on_the_pool() {
    within_time_limit(|| run_blocking(waits_and_hops()));
}

#[test]
fn inside_tokio() {
    within_time_limit(|| tokio::runtime::Runtime::new().unwrap().block_on(waits_and_hops()));
}

#[test]
fn under_a_paused_tokio_clock() {
    within_time_limit(|| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap().block_on(async {
            tokio::time::advance(5 * HOUR).await;
            every_wait_is_told_apart().await;
        });
    });
}

#[coscope::test]
async fn a_coroutine_goes_through_each_state() {
    let (sender, receiver) = channel::unbounded();
    scope(async |s| {
        let job = s.starting(Start::Lazy).launch(async move {
            receiver.recv().await.unwrap();
            assert_eq!(entry(&coscope::Job::current().unwrap()).state(), CoroutineState::Running);
        });
        run_current().await;
        assert_eq!((entry(&job).state(), entry(&job).waits()), (CoroutineState::New, &[][..]));
        job.start();
        run_current().await;
        assert_eq!(entry(&job).state(), CoroutineState::Suspended);
        sender.try_send(()).unwrap();
        assert_eq!(entry(&job).state(), CoroutineState::Ready);
        job.join().await;
        assert!(job.dump().coroutines().is_empty());
    })
    .await;
}

#[test]
fn borrowed_and_local_children_are_listed() {
    within_time_limit(|| {
        run_blocking(scope(async |s| {
            for job in [s.launch_borrowed(forever()), s.launch_local(forever())] {
                assert!(matches!(waits_of(&job).await[..], [Wait::Delay { .. }]));
                assert_eq!(entry(&job).dispatcher(), "caller");
            }
            s.cancel_children();
        }));
    });
}

#[coscope::test]
async fn cleanup_shows_what_it_waits_for() {
    scope(async |s| {
        let job = s.launch(finally(forever(), delay(HOUR)));
        run_current().await;
        job.cancel();
        run_current().await;
        assert!(entry(&job).is_cancelled());
        assert!(matches!(entry(&job).waits(), [Wait::Cleanup, Wait::Delay { .. }]));
    })
    .await;
}

#[coscope::test]
async fn owned_things_wait_for_their_owner() {
    let owner = OwnedScope::with_context(Name::new("cache"));
    let child = owner.launch(forever());
    let _promise = CompletableDeferred::<u8>::new();
    run_current().await;
    let dump = debug::dump();
    let owned: Vec<_> = dump.coroutines().iter().filter(|c| c.waits() == [Wait::Owner]).collect();
    assert_eq!(owned.len(), 2, "{dump}");
    let listed = dump.coroutines().iter().find(|one| one.id() == child.id()).unwrap();
    assert_eq!((listed.parent(), listed.name()), (Some(owned[0].id()), Some("cache")));
    owner.cancel_and_join().await;
}

#[coscope::test]
async fn the_earliest_timeout_is_shown() {
    scope(async |s| {
        let job = s.launch(async { _ = with_timeout(HOUR, with_timeout(ms(90), forever())).await });
        delay(ms(30)).await;
        assert_eq!(entry(&job).time_left(), Some(ms(60)));
    })
    .await;
}

#[coscope::test]
async fn a_lock_that_was_granted_and_never_taken_is_shown() {
    let mutex = Mutex::new(());
    let first = mutex.lock().await;
    scope(async |s| {
        let job = s.with(Name::new("careless")).launch_borrowed(async {
            let mut kept = std::pin::pin!(mutex.lock());
            tokio::select! { _ = &mut kept => unreachable!(), () = delay(ms(10)) => {} }
            drop(mutex.lock().await);
        });
        delay(ms(20)).await;
        drop(first);
        run_current().await;
        let text = job.dump().to_string();
        let expected = format!("granted to careless#{} and not taken", job.id());
        assert!(text.contains(&expected), "{text}");
        job.cancel();
    })
    .await;
}

#[coscope::test]
async fn a_flow_shows_what_its_source_and_its_collector_wait_for() {
    use coscope::flow::{self, Flow, MutableSharedFlow};

    let (quiet, full) = (MutableSharedFlow::<u8>::new(0), MutableSharedFlow::new(0));
    let _unread = full.subscribe();
    let owner = OwnedScope::new();
    quiet.subscribe().buffer(4).launch_in(&owner);
    owner.launch(async move { full.emit(1).await });
    owner.launch(flow::iter(0..).buffer(4).for_each_async(|_| forever()));
    run_current().await;
    let dump = owner.dump();
    let waits: Vec<_> = dump.coroutines().iter().map(|one| one.waits()).collect();
    assert!(
        matches!(waits[..], [[Wait::Subscription], [Wait::Emit], [Wait::Delay { .. }]]),
        "{dump}"
    );
}

#[coscope::test]
async fn a_using_waits_for_its_lease() {
    let (keep, kept) = coscope::channel::oneshot();
    let body = async |lease| (drop(keep.send(lease)), forever().await, Ok::<_, ()>(())).2;
    let work = coscope::using(async { Ok(()) }, body, async |(), _| Ok(()));
    let job = coscope::test::background_scope().launch(async { _ = work.await });
    let lease = kept.await.unwrap();
    job.cancel();
    coscope::test::run_current().await;
    assert_eq!(entry(&job).waits(), [Wait::Cleanup, Wait::Lease]);
    let dump = coscope::debug::dump();
    assert!(dump.coroutines().iter().all(|one| one.launch_site().file() == file!()), "{dump}");
    drop(lease);
}

#[coscope::test]
async fn a_local_child_of_main_is_listed_there() {
    let owner = coscope::OwnedScope::with_context(coscope::Dispatcher::main());
    let job = owner.launch_local(forever());
    waits_of(&job).await;
    assert_eq!(entry(&job).dispatcher(), "main");
}
