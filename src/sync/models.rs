//! Loom models of the locks: fair permits, and one guard at a time. A lost wake-up shows as a
//! deadlock, and two holders at once as a race on the cell.
//!
//! Run them with `RUSTFLAGS="--cfg coscope_loom" cargo test --lib sync::models`.

use std::future::ready;
use std::sync::Arc;

use loom::cell::Cell;
use loom::future::block_on;
use loom::thread::spawn;

use super::{Mutex, Semaphore};
use crate::sys::sync::{model, waiting};

fn add_one(count: &Cell<u8>) {
    count.set(count.get() + 1);
}

/// Explores `body` against a thread that locks and adds one. `body` must add one too.
fn against_a_rival(body: fn(&Arc<Mutex<Cell<u8>>>)) {
    model(3, move || {
        let mutex = Arc::new(Mutex::new(Cell::new(0)));
        let other = mutex.clone();
        let rival = spawn(move || add_one(&block_on(other.lock())));
        body(&mutex);
        rival.join().unwrap();
        assert_eq!(mutex.try_lock().expect("it was left locked").get(), 2);
        let _only_permit = mutex.try_lock();
        assert!(mutex.is_locked(), "it has gained a permit");
    });
}

#[test]
fn a_mutex_has_one_holder_at_a_time() {
    against_a_rival(|mutex| add_one(&block_on(mutex.lock())));
}

#[test]
fn a_dropped_waiter_passes_the_mutex_on() {
    against_a_rival(|mutex| {
        let held = block_on(mutex.clone().lock_owned());
        let cancelled = waiting(mutex.lock());
        let holder = spawn(move || add_one(&held));
        drop(cancelled);
        holder.join().unwrap();
    });
}

#[test]
fn with_lock_stays_locked_for_a_closure_that_drops_its_guard() {
    against_a_rival(|mutex| {
        block_on(mutex.with_lock(|count| {
            add_one(&count);
            async { assert!(mutex.is_locked()) }
        }));
    });
}

#[test]
fn with_lock_unlocks_once_if_its_guard_is_dropped_on_another_thread() {
    model(3, || {
        // A loom thread cannot borrow, and the guard does.
        let mutex: &'static Mutex<_> = Box::leak(Box::new(Mutex::new(Cell::new(0))));
        let holder = block_on(mutex.with_lock(|count| ready(spawn(move || add_one(&count)))));
        add_one(&block_on(mutex.lock()));
        holder.join().unwrap();
        let count = mutex.try_lock().expect("it was left locked");
        assert_eq!((count.get(), mutex.is_locked()), (2, true));
    });
}

#[test]
fn a_dropped_waiter_passes_a_released_permit_on() {
    model(3, || {
        let semaphore = Arc::new(Semaphore::new(1));
        let held = block_on(semaphore.clone().acquire_owned());
        let first_in_line = waiting(semaphore.acquire());
        let other = semaphore.clone();
        let threads = [spawn(|| drop(held)), spawn(move || drop(block_on(other.acquire())))];
        drop(first_in_line);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(semaphore.available_permits(), 1);
    });
}
