//! Loom models of the locks: fair permits, and one guard at a time. A lost wake-up shows as a
//! deadlock, and two holders at once as a race on the cell.
//!
//! Run them with `RUSTFLAGS="--cfg coscope_loom" cargo test --lib sync::models`.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use loom::cell::Cell;
use loom::future::block_on;
use loom::thread::spawn;

use super::{Mutex, RateLimiter, RwLock, Semaphore};
use crate::sys::sync::{model, waiting};
use crate::wait::Latch;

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

#[test]
fn a_dropped_large_request_lets_a_smaller_one_in() {
    model(3, || {
        let semaphore = Arc::new(Semaphore::new(2));
        let _held = semaphore.try_acquire();
        let large = waiting(semaphore.acquire_many(2));
        let other = semaphore.clone();
        let small = spawn(move || drop(block_on(other.acquire())));
        drop(large);
        small.join().unwrap();
        assert_eq!(semaphore.available_permits(), 1);
    });
}

#[test]
fn added_permits_reach_a_waiter() {
    model(3, || {
        let semaphore = Arc::new(Semaphore::new(2));
        let _held = semaphore.try_acquire();
        let other = semaphore.clone();
        let waiter = spawn(move || drop(block_on(other.acquire_many(2))));
        semaphore.add_permits(1);
        waiter.join().unwrap();
        assert_eq!(semaphore.available_permits(), 2);
    });
}

#[test]
#[expect(clippy::arc_with_non_send_sync, reason = "loom's cell checks the sharing itself")]
fn a_writer_excludes_readers_and_lets_them_all_in_afterwards() {
    model(2, || {
        let lock = Arc::new(RwLock::new(Cell::new(0)));
        // Each reader keeps its guard, so neither is let in by the other's release.
        let readers = [lock.clone(), lock.clone()].map(|lock| {
            spawn(move || {
                let guard = block_on(lock.read_owned());
                (guard.get(), guard)
            })
        });
        if let Some(guard) = lock.try_write() {
            add_one(&guard);
        }
        let [(first, a), (second, b)] = readers.map(|reader| reader.join().unwrap());
        assert_eq!(first, second);
        drop((a, b));
        assert!(lock.try_write().is_some());
    });
}

#[test]
fn a_dropped_writer_passes_the_lock_to_a_reader() {
    model(3, || {
        let lock = Arc::new(RwLock::new(()));
        let held = block_on(lock.clone().read_owned());
        let writer = waiting(lock.write());
        let other = lock.clone();
        let threads = [spawn(|| drop(held)), spawn(move || drop(block_on(other.read())))];
        drop(writer);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(lock.try_write().is_some());
    });
}

#[test]
fn a_dropped_waiter_leaves_its_tokens_to_the_next() {
    model(3, || {
        // No token arrives during the model, and no timer is armed.
        let limiter = Arc::new(RateLimiter::new(1, Duration::MAX).with_burst(2));
        limiter.try_acquire().unwrap();
        let large = waiting(limiter.acquire_many(2));
        let other = limiter.clone();
        let small = spawn(move || block_on(other.acquire()));
        drop(large);
        small.join().unwrap();
        assert!(limiter.try_acquire().is_err());
    });
}

#[test]
fn a_latch_wakes_every_waiter() {
    model(2, || {
        let latch = Arc::new(Latch::new());
        let waiters = [latch.clone(), latch.clone()].map(|it| spawn(move || block_on(it.opened())));
        latch.open();
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}
