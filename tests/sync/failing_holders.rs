//! A child that fails lets go of its lock before its scope knows. No sibling that waits may get it.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use coscope::channel::Sender;
use coscope::sync::{Mutex, OwnedMutexGuard, RwLock, Semaphore};
use coscope::{
    Context, Dispatcher, Outcome, OwnedScope, blocking, delay, finally, in_parallel,
    non_cancellable, run_blocking, scope, supervisor_scope, try_scope, with_context, with_timeout,
    yield_now,
};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::siblings::{SlowDrop, never_commits};
use crate::support::work::Fallible;
use crate::support::{ms, within_time_limit};

/// Awaits `waiter`, and tells `go` once that is in line.
async fn behind<T>(waiter: impl Future<Output = T>, go: coscope::channel::OneshotSender<()>) -> T {
    let mut waiter = std::pin::pin!(waiter);
    assert!(futures_util::poll!(&mut waiter).is_pending());
    go.send(()).unwrap();
    waiter.await
}

fn fail_with<T>(held: T) -> Fallible {
    let (_slow, _held) = (SlowDrop, held);
    Err("cause")
}

macro_rules! never_handed_on {
    ($($name:ident: $lock:expr, $hold:ident, $wait:ident;)*) => {$(
        #[test]
        fn $name() {
            for is_blocking in [false, true] {
                never_commits(async move |s, commit| {
                    let (lock, (go, told)) = (Arc::new($lock), coscope::channel::oneshot());
                    let held = lock.clone().$hold().await;
                    s.launch(async move {
                        told.await.unwrap();
                        if is_blocking { blocking(|| fail_with(held)).await } else { fail_with(held) }
                    });
                    let _held = behind(lock.$wait(), go).await;
                    commit.make()
                });
            }
        }
    )*};
}

never_handed_on! {
    a_mutex: Mutex::new(()), lock_owned, lock;
    a_permit: Semaphore::new(1), acquire_owned, acquire;
    a_writers_lock: RwLock::new(()), write_owned, read;
    a_readers_lock: RwLock::new(()), read_owned, write;
}

#[test]
fn nor_by_a_holder_that_waited_itself_and_fails_without_suspending() {
    never_commits(async |s, commit| {
        let (mutex, (go, told)) = (Arc::new(Mutex::new(())), coscope::channel::oneshot());
        let first = mutex.clone().lock_owned().await;
        let mut second = Box::pin(mutex.clone().lock_owned());
        assert!(futures_util::poll!(&mut second).is_pending());
        s.launch(async { fail_with(second.await) });
        s.launch(async {
            let _first = first;
            told.await.map_err(|_| "closed")
        });
        let _third = behind(mutex.lock(), go).await;
        commit.make()
    });
}

#[test]
fn nor_to_a_sibling_that_let_go_and_came_straight_back() {
    never_commits(async |s, commit| {
        let (mutex, (go, told)) = (Arc::new(Mutex::new(())), coscope::channel::oneshot());
        let first = mutex.lock().await;
        let mut second = Box::pin(mutex.clone().lock_owned());
        assert!(futures_util::poll!(&mut second).is_pending());
        s.launch(async {
            let held = second.await;
            told.await.unwrap();
            yield_now().await;
            fail_with(held)
        });
        drop(first);
        let _again = behind(mutex.lock(), go).await;
        commit.make()
    });
}

#[test]
fn workers_that_compute_between_short_sections_overlap() {
    let overlaps = within_time_limit(|| {
        let (queue, [busy, overlaps]) =
            (Arc::new(Mutex::new(40)), [0, 0].map(|n| Arc::new(AtomicU32::new(n))));
        let workers = try_scope(async |s| -> Fallible {
            // Both begin in line, which is how a convoy would start.
            let _gate = queue.lock().await;
            for _ in 0..2 {
                let (queue, busy, overlaps) = (queue.clone(), busy.clone(), overlaps.clone());
                s.launch(async move {
                    while queue.with_lock(async |mut left| (*left -= 1, *left >= 0).1).await {
                        overlaps.fetch_add(busy.fetch_add(1, SeqCst), SeqCst);
                        std::thread::sleep(ms(5));
                        busy.fetch_sub(1, SeqCst);
                    }
                    Ok(())
                });
            }
            delay(ms(20)).await;
            Ok(())
        });
        run_blocking(workers).unwrap();
        overlaps.load(SeqCst)
    });
    assert!(overlaps >= 10, "{overlaps}");
}

#[test]
fn a_blocking_call_that_goes_on_after_unlocking_holds_nobody_up() {
    within_time_limit(|| {
        let mutex = Arc::new(Mutex::new(()));
        let ((locked, is_locked), (go, told)) =
            (coscope::channel::oneshot(), coscope::channel::oneshot());
        let (served, is_served) = std::sync::mpsc::channel();
        run_blocking(try_scope(async |s| -> Fallible {
            let for_call = mutex.clone();
            s.launch(blocking(move || {
                let held = for_call.lock_blocking();
                locked.send(()).unwrap();
                told.recv_blocking().unwrap();
                drop(held);
                let released = Instant::now();
                is_served.recv().unwrap();
                if released.elapsed() < Duration::from_secs(1) { Ok(()) } else { Err("held up") }
            }));
            is_locked.await.unwrap();
            drop(behind(mutex.lock(), go).await);
            served.send(()).map_err(|_| "gone")
        }))
        .unwrap();
    });
}

/// Less than a waiter's patience with a holder that may be failing.
const AT_ONCE: Duration = Duration::from_millis(900);

/// Has a turn with `mutex` in its cleanup.
async fn clean_up_with(mutex: Arc<Mutex<()>>) -> Fallible {
    let cleanup = async move {
        let _held = mutex.lock().await;
        yield_now().await;
    };
    finally(pending(), cleanup).await
}

#[coscope::test]
async fn a_failed_holder_keeps_nobody_waiting_for_cleanup_that_began_earlier() {
    for is_cancelled_alone in [false, true] {
        let (began, mutex) = (Instant::now(), Arc::new(Mutex::new(())));
        let held = mutex.clone().lock_owned().await;
        let for_cleanup = mutex.clone();
        let ended = try_scope(async |s| {
            s.launch(try_scope(async move |inner| {
                let early = inner.launch(clean_up_with(for_cleanup));
                let work = non_cancellable(async { delay(ms(20)).map(|()| fail_with(held)).await });
                inner.launch(work);
                delay(ms(10)).await;
                if is_cancelled_alone {
                    early.cancel()
                } else {
                    inner.cancel_children()
                }
                Ok(())
            }));
            drop(mutex.lock().await);
            Ok(())
        });
        assert_eq!(ended.await, Err("cause"));
        assert!(began.elapsed() < AT_ONCE, "{:?}", began.elapsed());
    }
}

#[test]
fn nor_does_it_hold_up_a_waiter_that_its_failure_cannot_cancel() {
    let waited = within_time_limit(|| {
        run_blocking(supervisor_scope(async |s| {
            let (mutex, (go, told)) = (Arc::new(Mutex::new(())), coscope::channel::oneshot());
            let held = mutex.clone().lock_owned().await;
            let (served, is_served) = std::sync::mpsc::channel();
            let request = s.spawn(try_scope(async |request| {
                let (started, has_started) = coscope::channel::oneshot();
                // It keeps the failure in this scope until the waiter has had the lock.
                request.launch(blocking(move || {
                    started.send(()).unwrap();
                    is_served.recv().map_err(|_| "gone")
                }));
                has_started.await.unwrap();
                told.await.unwrap();
                fail_with(held)
            }));
            let began = Instant::now();
            drop(behind(mutex.lock(), go).await);
            let waited = began.elapsed();
            served.send(()).unwrap();
            assert!(matches!(request.await, Outcome::Failed("cause")));
            waited
        }))
    });
    assert!(waited < AT_ONCE, "{waited:?}");
}

#[test]
fn but_one_outside_the_holders_own_scope_is_still_cancelled_first() {
    never_commits(async |s, commit| {
        let (mutex, (go, told)) = (Arc::new(Mutex::new(())), coscope::channel::oneshot());
        let held = mutex.clone().lock_owned().await;
        s.launch(fail_inside(told.map(|_| fail_with(held))));
        let _held = behind(mutex.lock(), go).await;
        commit.make()
    });
}

/// Fails in a scope of its own, which is slow to pass that on.
async fn fail_inside(child: impl Future<Output = Fallible> + Send + 'static) -> Fallible {
    let inner = try_scope(async |inner| {
        inner.launch(child);
        Ok(())
    });
    (SlowDrop, inner.await).1
}

/// Gives the guard, and the wait of whoever is next.
async fn hold_with_one_in_line(
    mutex: &Arc<Mutex<()>>,
) -> (OwnedMutexGuard<()>, BoxFuture<'static, OwnedMutexGuard<()>>) {
    let (held, mut turn) = (mutex.clone().lock_owned().await, mutex.clone().lock_owned().boxed());
    assert!(futures_util::poll!(&mut turn).is_pending());
    (held, turn)
}

#[test]
fn also_if_one_that_it_cannot_cancel_has_the_lock_in_between() {
    never_commits(async |s, commit| {
        let (mutex, (go, told)) = (Arc::new(Mutex::new(())), coscope::channel::oneshot());
        let (held, turn) = hold_with_one_in_line(&mutex).await;
        let outside = OwnedScope::new();
        outside.launch(turn.map(drop));
        s.launch(fail_inside(told.map(|_| fail_with(held))));
        let _held = behind(mutex.lock(), go).await;
        commit.make()
    });
}

#[test]
fn also_if_the_holder_has_just_cancelled_a_supervised_child_that_had_a_sender() {
    never_commits(async |s, commit| {
        let (mutex, (go, told)) = (Arc::new(Mutex::new(())), coscope::channel::oneshot());
        let (held, (tx, _rx)) =
            (mutex.clone().lock_owned().await, coscope::channel::bounded::<()>(1));
        s.launch(fail_inside(async move {
            told.await.unwrap();
            let work = supervisor_scope(async |s| {
                s.launch(in_parallel(pending::<()>().map(|()| drop(tx))));
            });
            assert!(with_timeout(ms(5), work).await.is_err());
            fail_with(held)
        }));
        let _held = behind(mutex.lock(), go).await;
        commit.make()
    });
}

#[test]
fn also_if_it_lines_up_only_while_that_one_has_the_lock() {
    never_commits(async |s, commit| {
        let (mutex, (go, told)) = (Arc::new(Mutex::new(())), coscope::channel::oneshot());
        let (held, turn) = hold_with_one_in_line(&mutex).await;
        let (taken, is_taken) = coscope::channel::oneshot();
        let outside = OwnedScope::new();
        outside.launch(async move {
            let _held = turn.await;
            _ = taken.send(());
            _ = told.await;
        });
        s.launch(fail_inside(async { fail_with(held) }));
        is_taken.await.unwrap();
        let _held = behind(mutex.lock(), go).await;
        commit.make()
    });
}

#[test]
fn also_if_the_failure_is_over_by_then_and_the_sibling_has_not_suspended() {
    never_commits(async |s, commit| {
        let (mutex, (go, told)) = (Arc::new(Mutex::new(())), coscope::channel::oneshot());
        let (held, turn) = hold_with_one_in_line(&mutex).await;
        let (done, is_done) = std::sync::mpsc::channel();
        let failing = s.with(Dispatcher::io()).launch(told.map(|_| fail_with(held)));
        let outside = OwnedScope::with_context(Dispatcher::io());
        outside.launch(async move {
            failing.join().await;
            drop(turn.await);
            done.send(()).unwrap();
        });
        let mut waiter = std::pin::pin!(mutex.lock());
        assert!(futures_util::poll!(&mut waiter).is_pending());
        go.send(()).unwrap();
        is_done.recv().unwrap();
        let _held = waiter.await;
        commit.make()
    });
}

/// A holder unlocks, drops `tx`, and blocks until a waiter outside its scope has had the lock. Gives how long
/// that took.
async fn hand_to_outsider(mutex: &Arc<Mutex<()>>, tx: Option<Sender<()>>) -> Duration {
    let ((held, turn), (done, is_done)) =
        (hold_with_one_in_line(mutex).await, std::sync::mpsc::channel());
    let holder = try_scope(async move |_| -> Result<_, ()> {
        let began = Instant::now();
        drop((held, tx));
        is_done.recv().unwrap();
        Ok(began.elapsed())
    });
    supervisor_scope(async |s| {
        let s = s.with(Dispatcher::io());
        s.launch(turn.map(move |_held| done.send(()).unwrap()));
        s.spawn(holder).await.ok().unwrap()
    })
    .await
}

#[test]
fn verdicts_that_only_channels_keep_hold_up_no_lock() {
    within_time_limit(|| {
        run_blocking(async {
            let mutex = Arc::new(Mutex::new(()));
            let channels: Vec<_> = (0..20).map(|_| coscope::channel::unbounded()).collect();
            for (tx, _) in &channels {
                assert!(hand_to_outsider(&mutex, Some(tx.clone())).await < ms(900));
            }
        })
    });
}

#[test]
fn a_release_drops_no_context_while_it_has_the_line_to_itself() {
    within_time_limit(|| {
        let ended = run_blocking(try_scope(async |_| -> Fallible {
            let limit = Arc::new(Semaphore::new(2));
            let (in_context, own) = (limit.clone().acquire_owned().await, limit.acquire().await);
            let mut waiter = std::pin::pin!(limit.acquire());
            assert!(futures_util::poll!(&mut waiter).is_pending());
            let block = scope(async |s| {
                s.launch(async {}).join().await;
                drop(coscope::channel::bounded::<()>(1));
            });
            with_context(Context::of(in_context), block).await;
            drop(own);
            drop(waiter.await);
            Ok(())
        }));
        assert_eq!(ended, Ok(()));
    });
}
