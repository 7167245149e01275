//! The lock on real threads, with the system's own fences.

use std::thread;
use std::time::{Duration, Instant};

use super::{BIASED, Mutex, Ordering};

fn is_biased<T>(lock: &Mutex<T>) -> bool {
    lock.word.0.load(Ordering::Relaxed) & BIASED != 0
}

/// Adds one until the lock is biased, and gives how often.
fn add_until_biased(count: &Mutex<u64>) -> u64 {
    let (began, mut added) = (Instant::now(), 0);
    loop {
        *count.lock() += 1;
        added += 1;
        if is_biased(count) {
            return added;
        }
        assert!(began.elapsed() < Duration::from_secs(30), "the system has no `membarrier`");
    }
}

#[test]
fn no_update_is_lost_while_a_bias_moves_between_threads() {
    let count = Mutex::new(0);
    let in_bursts = |burst: u64| {
        let run = |_| {
            let added = add_until_biased(&count);
            (0..burst).for_each(|_| *count.lock() += 1);
            // A thread that is away cannot acknowledge, so this calls for a heavy fence.
            thread::sleep(Duration::from_micros(50));
            added + burst
        };
        (0..50).map(run).sum::<u64>()
    };
    let added: u64 = thread::scope(|s| {
        let threads = [100, 3000, 20_000].map(|burst| s.spawn(move || in_bursts(burst)));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(*count.lock(), added);
}

#[test]
#[should_panic = "a thread took a lock that it already had"]
fn a_bias_does_not_let_its_thread_in_twice() {
    let count = Mutex::new(0);
    add_until_biased(&count);
    let _both = (count.lock(), count.lock());
}
