//! The mutex and the semaphore.

use std::sync::Arc;

use coscope::sync::{Mutex, RwLock, Semaphore};
use coscope::{Job, Spawner, defer_cancellation, delay, join, run_blocking, scope, with_timeout};

use crate::support::work::{after, until_cancelled};
use crate::support::{Log, ms, panic_message, within_time_limit};

/// What holds for a mutex, for writers and for a semaphore of one permit alike.
macro_rules! exclusive {
    ($name:ident, $Lock:ty, $new:expr, $take:ident, $owned:ident, $try_take:ident) => {
        mod $name {
            use super::*;

            /// Each waiter holds the lock for 10 ms.
            async fn queue(s: &Spawner, lock: &Arc<$Lock>, log: &Log) -> [Job; 3] {
                let waiters = ["a", "b", "c"].map(|name| {
                    let (taking, work) = (lock.clone().$owned(), log.after(10, name));
                    s.launch(async move {
                        let _held = taking.await;
                        work.await;
                    })
                });
                after(100, waiters).await
            }

            /// Gives `release` the held lock and its three waiters.
            async fn served(release: impl FnOnce(&$Lock, Box<dyn Send>, [Job; 3])) -> Vec<String> {
                let (log, lock) = (Log::new(), Arc::new($new));
                let held = Box::new(lock.clone().$owned().await);
                scope(async |s| release(&lock, held, queue(&s, &lock, &log).await)).await;
                let (first, second) = (lock.$try_take(), lock.$try_take());
                assert_eq!((first.is_some(), second.is_some()), (true, false));
                log.timed()
            }

            #[coscope::test]
            async fn it_is_handed_straight_to_the_waiters_in_order() {
                let order = served(|lock, held, _| {
                    drop(held);
                    assert!(lock.$try_take().is_none());
                });
                assert_eq!(order.await, ["a@110", "b@120", "c@130"]);
            }

            #[coscope::test]
            async fn a_cancelled_waiter_is_skipped() {
                assert_eq!(served(|_, _held, [_, b, _]| b.cancel()).await, ["a@110", "c@120"]);
            }

            #[coscope::test]
            async fn a_waiter_that_is_cancelled_after_its_grant_passes_it_on() {
                let order = served(|_, held, [a, ..]| {
                    drop(held);
                    a.cancel();
                });
                assert_eq!(order.await, ["b@110", "c@120"]);
            }

            #[coscope::test]
            async fn it_is_not_reentrant() {
                let lock = $new;
                let _held = lock.$take().await;
                assert!(with_timeout(ms(3_600_000), lock.$take()).await.is_err());
            }

            #[coscope::test]
            async fn an_uncontended_loop_yields_and_can_be_cancelled() {
                let (lock, mut turns) = ($new, 0);
                let spinning = async {
                    while turns < 100_000 {
                        drop(lock.$take().await);
                        turns += 1;
                    }
                };
                coscope::race((spinning, async {})).await;
                assert!((1..=128).contains(&turns), "{turns}");
            }
        }
    };
}

exclusive!(mutex, Mutex<()>, Mutex::new(()), lock, lock_owned, try_lock);
exclusive!(writers, RwLock<()>, RwLock::new(()), write, write_owned, try_write);
exclusive!(semaphore, Semaphore, Semaphore::new(1), acquire, acquire_owned, try_acquire);

#[coscope::test]
async fn a_section_releases_after_a_value_an_error_or_a_panic_without_poisoning() {
    let (mutex, semaphore) = (Mutex::new(0), Semaphore::new(1));
    let section = async |ending: fn() -> Result<u8, &'static str>| {
        let locked = mutex.with_lock(async |mut count| {
            *count += after(10, 1).await;
            assert_eq!((mutex.is_locked(), semaphore.available_permits()), (true, 0));
            ending()
        });
        semaphore.with_permit(locked).await
    };
    assert_eq!(section(|| Ok(1)).await, Ok(1));
    assert_eq!(section(|| Err("failed")).await, Err("failed"));
    assert_eq!(panic_message(section(|| panic!("boom"))).await, "boom");
    assert_eq!((*mutex.try_lock().unwrap(), semaphore.available_permits()), (3, 1));
}

#[coscope::test]
async fn a_section_that_ignores_its_guard_is_still_exclusive() {
    let (log, mutex) = (Log::new(), Mutex::new(()));
    let section = |name| {
        let work = log.after(10, name);
        mutex.with_lock(|_| work)
    };
    let early = mutex.with_lock(async |guard| {
        drop(guard);
        log.after(100, "after unlocking").await;
    });
    join((early, section("first"), section("second"))).await;
    assert_eq!(log.timed(), ["first@10", "second@20", "after unlocking@100"]);
    assert!(!mutex.is_locked());
}

#[coscope::test]
async fn a_cancelled_section_releases_only_after_its_cleanup() {
    let (log, mutex, semaphore) = (Log::new(), Mutex::new(()), Semaphore::new(1));
    let locked = mutex.with_lock(async |_held| until_cancelled::<()>(&log, 50, "cleaned").await);
    let (timed, ..) = join((
        with_timeout(ms(100), semaphore.with_permit(locked)),
        mutex.with_lock(async |_held| log.push("lock")),
        semaphore.with_permit(async { log.push("permit") }),
    ))
    .await;
    assert!(timed.is_err());
    assert_eq!(log.timed(), ["cleaned@150", "lock@150", "permit@150"]);
}

#[coscope::test]
async fn a_shielded_update_is_never_seen_half_done() {
    let pair = Mutex::new((0, 0));
    let update = async || {
        let mut pair = pair.lock().await;
        pair.0 += 1;
        pair.1 += after(100, 1).await;
    };
    let shielded = async {
        defer_cancellation(update()).await;
        delay(ms(1)).await;
    };
    assert!(with_timeout(ms(50), shielded).await.is_err());
    assert_eq!(*pair.lock().await, (1, 1));
    assert!(with_timeout(ms(50), update()).await.is_err());
    assert_eq!(*pair.lock().await, (2, 1));
}

#[coscope::test]
async fn three_permits_run_nine_jobs_in_three_rounds() {
    let (log, semaphore) = (Log::new(), Semaphore::new(3));
    scope(async |s| {
        for n in 0..9 {
            s.launch_borrowed(semaphore.with_permit(log.after(1000, &n.to_string())));
        }
        delay(ms(1)).await;
        assert_eq!(semaphore.available_permits(), 0);
    })
    .await;
    let expected: Vec<_> = (0..9).map(|n| format!("{n}@{}", 1000 * (n / 3 + 1))).collect();
    assert_eq!((log.timed(), semaphore.available_permits()), (expected, 3));
}

#[coscope::test]
async fn available_permits_counts_those_that_are_not_held() {
    let semaphore = Semaphore::new(3);
    let held = (semaphore.acquire().await, semaphore.try_acquire().unwrap());
    assert_eq!(semaphore.available_permits(), 1);
    drop(held);
    assert_eq!(semaphore.available_permits(), 3);
}

/// Holds `count` permits for 100 ms, unless it has to wait longer than `patience`.
async fn hold(semaphore: &Semaphore, log: &Log, count: usize, patience: u64) {
    if let Ok(_held) = with_timeout(ms(patience), semaphore.acquire_many(count)).await {
        log.push(count.to_string());
        delay(ms(100)).await;
    }
}

#[coscope::test]
async fn several_permits_come_together_and_a_smaller_request_waits_its_turn() {
    let (log, semaphore) = (Log::new(), Semaphore::new(5));
    let hold = |count| hold(&semaphore, &log, count, 999);
    let jumper = async { (semaphore.available_permits(), semaphore.try_acquire().is_some()) };
    let (.., seen) = join((hold(3), hold(4), hold(1), hold(2), hold(0), jumper)).await;
    assert_eq!(log.timed(), ["3@0", "0@0", "4@100", "1@100", "2@200"]);
    assert_eq!((seen, semaphore.available_permits()), ((2, false), 5));
}

#[coscope::test]
async fn a_cancelled_large_request_lets_the_smaller_ones_in() {
    let (log, semaphore) = (Log::new(), Semaphore::new(5));
    let hold = |count, patience| hold(&semaphore, &log, count, patience);
    join((hold(2, 999), hold(5, 30), hold(1, 999), hold(2, 999))).await;
    assert_eq!((log.timed().join(" "), semaphore.available_permits()), ("2@0 1@30 2@30".into(), 5));
}

#[coscope::test]
async fn added_permits_go_to_the_waiters_and_stay() {
    let (log, semaphore) = (Log::new(), Semaphore::new(2));
    let hold = |count| hold(&semaphore, &log, count, 999);
    join((hold(2), hold(1), hold(2), async { semaphore.add_permits(after(10, 3).await) })).await;
    assert_eq!(log.timed(), ["2@0", "1@10", "2@10"]);
    assert_eq!((semaphore.available_permits(), semaphore.total_permits()), (5, 5));
}

#[coscope::test]
async fn more_permits_than_there_can_be_are_refused() {
    let semaphore = Semaphore::new(2);
    let message = panic_message(async { semaphore.acquire_many(3).await }).await;
    assert_eq!(message, "3 permits are more than the semaphore's total of 2");
    assert!(panic_message(async { semaphore.add_permits(usize::MAX) }).await.contains("at most"));
    assert!(semaphore.try_acquire_many(3).is_none());
    assert!(semaphore.try_acquire_many(2).is_some());
}

#[coscope::test]
async fn a_semaphore_with_no_permits_is_refused() {
    let message = panic_message(async { Semaphore::new(0) }).await;
    assert_eq!(message, "a semaphore needs at least one permit");
}

#[test]
fn threads_and_coroutines_lose_no_update_under_one_mutex() {
    let total = within_time_limit(|| {
        let count = Arc::new(Mutex::new(0));
        let add = |_| {
            let locking = count.clone().lock_owned();
            coscope::in_parallel(async {
                let mut count = locking.await;
                let before = *count;
                coscope::yield_now().await;
                *count = before + 1;
            })
        };
        std::thread::scope(|threads| {
            threads.spawn(|| (0..2000).for_each(|_| *count.lock_blocking() += 1));
            run_blocking(coscope::fan_out(0..2000, 8, add).for_each(drop));
        });
        *count.lock_blocking()
    });
    assert_eq!(total, 4000);
}
