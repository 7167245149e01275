//! Warnings of futures that nobody polls, of failed scopes, and of cycles that need more than a lock's holder.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;

use coscope::sync::{Mutex, Semaphore};
use coscope::{OwnedScope, delay, join, run_blocking, scope, try_scope, with_context, yield_now};
use futures_util::{FutureExt, poll};
use tokio::time::sleep;

use crate::support::{Log, ms, own_process};
use crate::warnings::{assert_silent, assert_warns, impatient, record};
use crate::{eventually, forever};

#[test]
fn a_lock_that_goes_to_a_kept_future_is_named_whenever_that_happens() {
    async fn trouble(_: Log) {
        let mutex = Arc::new(Mutex::new(()));
        let (held, wanted) = (mutex.lock().await, mutex.clone());
        let mut kept = pin!(mutex.lock());
        assert!(poll!(&mut kept).is_pending());
        tokio::spawn(async move { drop(wanted.lock().await) });
        // The watchdog has left by then.
        sleep(ms(500)).await;
        drop(held);
        pending().await
    }
    assert_warns(impatient(), trouble, &["kind=\"unpolled\"", "nobody has polled"]);
}

#[test]
fn one_stuck_permit_of_a_busy_semaphore_is_found() {
    async fn trouble(_: Log) {
        let semaphore = Arc::new(Semaphore::new(2));
        let held = semaphore.acquire_many(2).await;
        let mut kept = pin!(semaphore.acquire());
        assert!(poll!(&mut kept).is_pending());
        drop(held);
        for semaphore in std::iter::repeat_n(semaphore.clone(), 3) {
            tokio::spawn(async move {
                loop {
                    semaphore.with_permit(sleep(ms(2))).await;
                }
            });
        }
        pending().await
    }
    assert_warns(impatient(), trouble, &["kind=\"unpolled\"", "a permit of semaphore"]);
}

#[test]
fn a_kept_future_that_holds_up_nobody_is_healthy() {
    assert_silent(impatient(), async {
        let mutex = Mutex::new(());
        let (held, mut kept) = (mutex.lock().await, pin!(mutex.lock()));
        assert!(poll!(&mut kept).is_pending());
        drop(held);
        sleep(ms(800)).await;
        drop(kept.await);
    });
}

#[test]
fn a_scope_that_waits_after_its_bodys_err_is_named() {
    async fn trouble(_: Log) {
        let failing = scope(async |s| (s.launch(forever()), Err::<(), _>("refused")).1);
        // The error is reported when the test drops the scope.
        _ = with_context(Log::new().handler(), failing).await;
    }
    assert_warns(impatient(), trouble, &["kind=\"failed_scope\"", "stuck.rs", "try_scope"]);
}

#[test]
fn a_scope_that_waits_after_any_other_value_is_healthy() {
    let ok = scope(async |s| (s.launch(delay(ms(500))), Ok::<_, ()>(())).1);
    let inner_err = try_scope(async |s| {
        s.launch(delay(ms(500)).map(Ok));
        Ok::<_, ()>(Err::<(), ()>(()))
    });
    let alone = scope(async |s| (s.launch_background(forever()), Err::<(), ()>(())).1);
    assert_silent(impatient(), join((ok, inner_err, alone)).map(drop));
}

#[cfg(feature = "tower")]
async fn possible_cycles_on_the_page(count: usize) {
    use tower_service::Service;

    loop {
        let request = axum::http::Request::get("/?format=live").body(()).unwrap();
        let page = coscope::debug::DumpService.call(request).await.unwrap().into_body();
        if page.matches(r#""kind":"possible_cycle""#).count() == count {
            return;
        }
        sleep(ms(20)).await;
    }
}

#[cfg(feature = "tower")]
#[test]
fn opposite_lock_orders_are_on_the_page_behind_a_stale_waker_and_in_tokios_tasks() {
    fn takers() -> [impl Future<Output = ()> + Send; 2] {
        let (a, b) = (Arc::new(Mutex::new(())), Arc::new(Mutex::new(())));
        let both_have_one = Arc::new(tokio::sync::Barrier::new(2));
        [(a.clone(), b.clone()), (b, a)].map(|(first, second)| {
            let both_have_one = both_have_one.clone();
            scope(async move |_| {
                let (_stop, mut stopped) = tokio::sync::oneshot::channel::<()>();
                assert!(poll!(&mut stopped).is_pending());
                let _first = first.lock().await;
                both_have_one.wait().await;
                drop(second.lock().await);
            })
        })
    }
    assert_silent(impatient(), async {
        let owner = OwnedScope::new();
        _ = (takers().map(|taker| owner.launch(taker)), takers().map(tokio::spawn));
        possible_cycles_on_the_page(2).await;
        owner.cancel_and_join().await;
    });
}

#[cfg(feature = "tower")]
#[test]
fn a_cycle_that_cannot_be_proved_is_only_on_the_page() {
    assert_silent(impatient(), async {
        let (owner, mutex) = (OwnedScope::new(), Arc::new(Mutex::new(())));
        owner.launch(scope(async |s| {
            let _held = mutex.clone().lock_owned().await;
            s.launch(async move { drop(mutex.lock().await) }).join().await;
        }));
        // This coroutine might have the guard.
        possible_cycles_on_the_page(1).await;
        owner.cancel_and_join().await;
    });
}

/// Takes a permit, and a second when there is none.
async fn take_two(semaphore: Arc<Semaphore>) {
    let _first = semaphore.acquire().await;
    while semaphore.available_permits() > 0 {
        yield_now().await;
    }
    drop(semaphore.acquire().await);
}

#[test]
fn holders_that_each_want_one_more_permit_are_a_cycle() {
    async fn trouble(_: Log) {
        let semaphore = Arc::new(Semaphore::new(2));
        scope(async |s| (0..2).for_each(|_| drop(s.launch(take_two(semaphore.clone()))))).await;
    }
    assert_warns(impatient(), trouble, &["kind=\"cycle\"", "a permit of semaphore"]);
}

#[test]
fn a_semaphore_that_has_grown_may_grow_again() {
    assert_silent(impatient(), async {
        let semaphore = Arc::new(Semaphore::new(1));
        semaphore.add_permits(1);
        scope(async |s| {
            (0..2).for_each(|_| drop(s.launch(take_two(semaphore.clone()))));
            delay(ms(600)).await;
            semaphore.add_permits(2);
        })
        .await;
    });
}

#[test]
fn a_scope_in_a_tokio_task_may_let_go_in_a_branch_that_cannot_be_seen() {
    let task = scope(async |_| {
        let mutex = Arc::new(Mutex::new(()));
        let (wanted, guard) = (mutex.clone(), mutex.lock().await);
        let child = scope(async |s| drop(s.launch(async move { drop(wanted.lock().await) })));
        tokio::join!(async { drop((sleep(ms(600)).await, guard)) }, child);
    });
    assert_silent(impatient(), async { tokio::spawn(task).await.unwrap() });
}

#[test]
fn one_holder_that_will_give_its_permit_back_is_a_way_out() {
    assert_silent(impatient(), async {
        let semaphore = Arc::new(Semaphore::new(3));
        scope(async |s| {
            let _held = semaphore.acquire().await;
            (0..2).for_each(|_| drop(s.launch(take_two(semaphore.clone()))));
            delay(ms(600)).await;
        })
        .await;
    });
}

#[test]
fn a_long_line_for_permits_that_will_come_back_is_healthy() {
    assert_silent(impatient(), async {
        let semaphore = Arc::new(Semaphore::new(200));
        scope(async |s| {
            for semaphore in std::iter::repeat_n(semaphore, 2000) {
                let work = scope(async |s| drop(s.launch(delay(ms(60)))));
                s.launch(async move { semaphore.with_permit(work).await });
            }
        })
        .await;
    });
}

async fn keep_a_lock_from_a_sibling() {
    let mutex = Mutex::new(());
    let hold = async {
        let _held = mutex.lock().await;
        sleep(ms(600)).await;
    };
    tokio::join!(hold, async { drop(mutex.lock().await) });
}

#[test]
fn a_lock_that_a_sibling_in_another_crates_join_will_release_is_no_cycle() {
    own_process::run(|| {
        let log = record(impatient());
        run_blocking(scope(async |s| {
            s.launch(keep_a_lock_from_a_sibling());
            s.launch(scope(async |s| drop(s.launch_borrowed(keep_a_lock_from_a_sibling()))));
            s.launch(coscope::with_dispatcher(
                coscope::Dispatcher::io(),
                keep_a_lock_from_a_sibling(),
            ));
            keep_a_lock_from_a_sibling().await;
        }));
        assert_eq!(log.texts(), [""; 0]);
    });
}

#[test]
fn a_guard_in_a_future_that_is_no_longer_polled_is_a_cycle() {
    async fn trouble(_: Log) {
        let mutex = Mutex::new(());
        let mut kept = pin!(mutex.with_lock(|_| sleep(ms(200))));
        assert!(poll!(&mut kept).is_pending());
        drop(mutex.lock().await);
    }
    assert_warns(impatient(), trouble, &["kind=\"cycle\"", "held by trouble#"]);
}

#[test]
fn the_job_of_run_blocking_can_be_in_a_cycle() {
    own_process::run(|| {
        let log = record(impatient());
        std::thread::spawn(|| {
            run_blocking(async {
                let (mutex, owner) = (Arc::new(Mutex::new(())), OwnedScope::new());
                let (_held, wanted) = (mutex.lock().await, mutex.clone());
                owner.launch(async move { drop(wanted.lock().await) }).join().await;
            });
        });
        eventually(|| log.texts().iter().any(|warning| warning.contains("a cycle")));
    });
}
