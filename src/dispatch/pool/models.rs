//! Loom models of how the pool sleeps and wakes: the rules in `idle.rs`, reliefs, and lending a slot.
//!
//! Run them with `RUSTFLAGS="--cfg coscope_loom" cargo test --lib`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::idle::{Idle, Sleeper, Staffing};
use super::injected::Injected;
use super::quick_calls::QuickCalls;
use super::slot::Slot;
use crate::sys::sync::model;

/// An assignment is a slot's index, and a task is `()`.
struct Pool {
    idle: Idle<usize>,
    injected: Injected<()>,
}

impl Pool {
    fn new(slots: usize) -> Arc<Self> {
        Arc::new(Self { idle: Idle::new(slots), injected: Injected::new(slots) })
    }

    /// Returns whether that put a slot to work.
    fn inject(&self) -> bool {
        self.injected.push(1, ());
        self.idle.announce_work().map(Staffing::wake).is_some()
    }

    fn has_work(&self) -> bool {
        !self.injected.is_empty()
    }

    /// Gives this thread a slot to search with.
    fn search(&self) -> usize {
        self.idle.start_searching();
        self.idle.claim().unwrap()
    }

    fn fall_idle(&self, slot: Option<usize>) -> Arc<Sleeper<usize>> {
        let sleeper = Sleeper::new();
        let staffing = self.idle.fall_idle(&sleeper, slot, || self.has_work());
        staffing.into_iter().flatten().for_each(|staffing| assert!(staffing.wake()));
        sleeper
    }
}

fn thread<S: 'static, T: 'static>(
    shared: &Arc<S>,
    body: fn(&S) -> T,
) -> impl FnOnce() -> T + use<S, T> {
    let shared = shared.clone();
    let thread = loom::thread::spawn(move || body(&shared));
    || thread.join().unwrap()
}

#[test]
fn a_searcher_falling_idle_is_woken_for_new_work() {
    model(3, || {
        let pool = Pool::new(1);
        let slot = pool.search();
        let injector = thread(&pool, Pool::inject);
        let sleeper = pool.fall_idle(Some(slot));
        assert_eq!(pool.idle.wait(&sleeper, false, Duration::MAX), Some(slot));
        injector();
    });
}

#[test]
fn a_released_slot_is_staffed_for_new_work() {
    model(3, || {
        let pool = Pool::new(1);
        let slot = pool.idle.claim().unwrap();
        let injector = thread(&pool, Pool::inject);
        let by_releaser = pool.idle.release(slot, || pool.has_work()).is_some();
        assert_ne!(by_releaser, injector());
    });
}

#[test]
fn a_searcher_that_finds_work_is_followed_by_exactly_one() {
    model(3, || {
        let pool = Pool::new(3);
        pool.search();
        assert!(!pool.inject());
        let injectors = [(); 2].map(|()| thread(&pool, Pool::inject));
        pool.injected.take_any(&mut 0, &mut VecDeque::new());
        let by_searcher = pool.idle.stop_searching(|| pool.has_work()).is_some();
        let by_injectors = injectors.map(|join| usize::from(join()));
        assert_eq!(usize::from(by_searcher) + by_injectors.iter().sum::<usize>(), 1);
    });
}

#[test]
fn the_last_of_two_searchers_to_stop_sees_new_work() {
    model(3, || {
        let pool = Pool::new(3);
        let stop = |pool: &Pool| pool.idle.stop_searching(|| pool.has_work()).is_some();
        pool.search();
        pool.search();
        let (other, injector) = (thread(&pool, stop), thread(&pool, Pool::inject));
        let staffed = [stop(&pool), other(), injector()];
        assert_eq!(staffed.into_iter().filter(|&staffed| staffed).count(), 1);
    });
}

#[test]
fn an_assignment_survives_a_retiring_sleeper() {
    model(3, || {
        let pool = Pool::new(1);
        let sleeper = pool.fall_idle(None);
        let assigner = thread(&pool, |pool| pool.idle.assign(7).wake());
        let received = pool.idle.wait(&sleeper, false, Duration::ZERO);
        assert_eq!(received, assigner().then_some(7));
        if received.is_none() {
            let newcomer = pool.fall_idle(None);
            assert_eq!(pool.idle.wait(&newcomer, false, Duration::MAX), Some(7));
        }
    });
}

#[test]
fn the_monitor_never_sleeps_while_a_slot_is_held() {
    model(3, || {
        let pool = Pool::new(1);
        assert!(pool.idle.take_monitor_asleep());
        let monitor = thread(&pool, |pool| pool.idle.monitor_may_sleep());
        pool.idle.claim().unwrap();
        let woken = pool.idle.take_monitor_asleep();
        assert_eq!(monitor(), woken);
        assert!(!pool.idle.monitor_is_asleep());
    });
}

#[test]
fn the_monitor_never_stays_fast_asleep_while_a_slot_is_held() {
    model(3, || {
        let pool = Pool::new(1);
        let monitor = thread(&pool, |pool| {
            pool.idle.monitor_has_dozed(true);
            pool.idle.monitor_is_fast_asleep()
        });
        pool.idle.claim().unwrap();
        let woken = pool.idle.take_monitor_fast_asleep();
        assert!(!monitor() || woken);
        assert!(!pool.idle.monitor_is_fast_asleep());
    });
}

#[test]
fn the_monitor_never_sleeps_while_a_quick_call_waits() {
    model(3, || {
        let (shared, now) = (Arc::new((Idle::<usize>::new(1), QuickCalls::new(1))), Instant::now());
        let (idle, calls) = &*shared;
        assert!(idle.take_monitor_asleep() && calls.push((), now).is_some());
        let monitor = thread(&shared, |(idle, calls)| {
            idle.monitor_may_sleep();
            calls.keep_monitor_awake(idle);
        });
        assert_eq!(calls.push((), now), None);
        idle.take_monitor_asleep();
        monitor();
        assert!(!idle.monitor_is_asleep());
    });
}

/// The monitor goes by the lengths when it decides whether to call a relief.
#[test]
fn a_relief_and_a_worker_share_injected_work_and_hide_none() {
    model(3, || {
        let pool = Pool::new(1);
        pool.injected.push(0, ());
        let relief = thread(&pool, |pool| pool.injected.take_one(0));
        let mut batch = VecDeque::new();
        pool.injected.take_any(&mut 0, &mut batch);
        pool.injected.push(0, ());
        batch.extend(relief());
        assert_eq!(batch.len() + pool.injected.len(), 2);
    });
}

#[test]
fn a_lent_slot_goes_to_the_lender_or_the_monitor() {
    model(3, || {
        let slot = Arc::new(Slot::default());
        let monitor = thread(&slot, |slot| {
            slot.loan().filter(|&(loan_id, _)| slot.reclaim(loan_id)).map(|(_, call)| call)
        });
        let lost = (1..=2).find(|&call| !slot.reclaim(slot.lend(call)));
        assert_eq!(monitor(), lost);
        assert_eq!(slot.loan(), None);
    });
}
