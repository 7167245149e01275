//! Loom models of a timer's owner against the thread that fires it.
//!
//! Run them with `RUSTFLAGS="--cfg coscope_loom" cargo test --lib timer::models`.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Wake, Waker};

use loom::thread::{JoinHandle, spawn};

use super::wheel::NANOS_PER_TICK;
use super::{Timer, TimerQueue};
use crate::sys::sync::{AtomicUsize, Ordering::Relaxed, model, publishes};

const SOON: u64 = NANOS_PER_TICK;
const LATER: u64 = 2 * NANOS_PER_TICK;

/// Counts without ordering anything, so that it hides no race.
#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Wakes {
    fn take(&self) -> usize {
        self.0.swap(0, Relaxed)
    }
}

fn counting_waker() -> (Waker, Arc<Wakes>) {
    let wakes = Arc::new(Wakes::default());
    (wakes.clone().into(), wakes)
}

fn arm(timer: Pin<&mut Timer>, queue: &Arc<TimerQueue>, at: u64) -> Arc<Wakes> {
    let (waker, wakes) = counting_waker();
    timer.arm(queue, at, waker);
    wakes
}

fn armed(queue: &Arc<TimerQueue>, at: u64) -> (Pin<Box<Timer>>, Arc<Wakes>) {
    let mut timer = Box::pin(Timer::new(0));
    let wakes = arm(timer.as_mut(), queue, at);
    (timer, wakes)
}

fn fire_elsewhere(queue: &Arc<TimerQueue>, now: u64) -> JoinHandle<(usize, Option<u64>)> {
    let queue = queue.clone();
    spawn(move || queue.fire_due(now))
}

/// Explores `body` with a queue, which it must leave empty, and the wakes of that queue's driver.
fn with_queue(body: fn(&Arc<TimerQueue>, &Wakes)) {
    model(3, move || {
        let (driver, wakes) = counting_waker();
        let queue = TimerQueue::new(0, driver, false);
        body(&queue, &wakes);
        assert!(queue.is_empty(), "a timer is still linked");
    });
}

#[test]
fn the_driver_sees_a_new_timer_or_is_woken_for_it() {
    with_queue(|queue, driver| {
        let _first = armed(queue, SOON);
        driver.take();
        let firing = fire_elsewhere(queue, SOON);
        let (_second, wakes) = armed(queue, LATER);
        let (fired, next) = firing.join().unwrap();
        assert_eq!((fired, wakes.take()), (1, 0));
        assert!(next == Some(LATER) || driver.take() == 1, "the driver sleeps through a timer");
        assert_eq!(queue.next_check(), LATER);
    });
}

#[test]
fn a_timer_that_changes_waker_while_it_fires_is_ready_or_wakes_the_new_one() {
    with_queue(|queue, _| {
        let (timer, old) = armed(queue, SOON);
        let firing = fire_elsewhere(queue, SOON);
        let (waker, new) = counting_waker();
        let was_ready = timer.set_waker(&waker).is_none();
        firing.join().unwrap();
        assert_eq!((old.take(), new.take()), if was_ready { (1, 0) } else { (0, 1) });
        assert!(timer.has_fired());
    });
}

#[test]
fn a_timer_that_is_dropped_while_it_fires_frees_its_waker_and_spares_its_neighbour() {
    with_queue(|queue, _| {
        let ((timer, wakes), (_neighbour, neighbours)) = (armed(queue, SOON), armed(queue, SOON));
        let firing = fire_elsewhere(queue, SOON);
        drop(timer);
        let (fired, _) = firing.join().unwrap();
        assert_eq!((neighbours.take(), fired), (1, 1 + wakes.take()));
        assert_eq!(Arc::strong_count(&wakes), 1);
    });
}

#[test]
fn a_timer_that_is_armed_again_while_it_fires_waits_for_its_new_time() {
    with_queue(|queue, _| {
        let (mut timer, _) = armed(queue, SOON);
        let firing = fire_elsewhere(queue, SOON);
        timer.as_mut().disarm();
        let wakes = arm(timer.as_mut(), queue, LATER);
        firing.join().unwrap();
        assert_eq!(wakes.take(), 0);
        assert_eq!((queue.fire_due(LATER), wakes.take()), ((1, None), 1));
    });
}

/// Its owner may then free it without taking the lock.
#[test]
fn a_timer_that_has_fired_shows_all_that_came_before() {
    with_queue(|queue, _| {
        let ((timer, _), queue) = (armed(queue, SOON), queue.clone());
        // Loom would not try the firing first: it forgets our load once that thread has made one too.
        let has_fired = || (loom::thread::yield_now(), timer.has_fired()).1;
        publishes(move || _ = queue.fire_due(SOON), has_fired);
    });
}
