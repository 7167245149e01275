//! Loom models of the lock: B1 to B3. A second thread inside shows as a race on the cell.
//!
//! Run them with `RUSTFLAGS="--cfg coscope_loom" cargo test --lib platform`.

use std::sync::Arc;

use loom::cell::Cell;
use loom::thread::spawn;

use super::seat::{self, Seat};
use super::{BIASED, Mutex};
use crate::platform::sync::{Ordering, model};

struct World {
    seats: [Seat; 2],
    counts: [Mutex<Cell<u32>>; 2],
}

impl World {
    /// Both locks start biased to the calling thread.
    fn new() -> Arc<Self> {
        let world = Arc::new(Self {
            seats: Default::default(),
            counts: [0, 0].map(Cell::new).map(Mutex::new),
        });
        let own = seat::sit(&world.seats[0]);
        for count in &world.counts {
            (0..3).for_each(|_| drop(count.lock()));
            assert_eq!(count.word.0.load(Ordering::Relaxed), own | BIASED);
        }
        world
    }

    fn add(&self, lock: usize, times: u32) {
        for _ in 0..times {
            let count = self.counts[lock].lock();
            count.set(count.get() + 1);
        }
    }

    fn adds_elsewhere(
        self: &Arc<Self>,
        seat: usize,
        lock: usize,
        times: u32,
    ) -> impl FnOnce() + use<> {
        let world = self.clone();
        let thread = spawn(move || {
            seat::sit(&world.seats[seat]);
            world.add(lock, times);
        });
        || thread.join().unwrap()
    }
}

/// The owner of a bias adds twice while another thread adds `times`, which makes `total`.
fn contest(preemptions: usize, times: u32, total: u32) {
    model(preemptions, move || {
        let world = World::new();
        let join = world.adds_elsewhere(1, 0, times);
        world.add(0, 2);
        join();
        assert_eq!(world.counts[0].lock().get(), total);
    });
}

#[test]
fn a_bias_is_taken_away_only_from_a_thread_that_is_outside() {
    contest(4, 1, 3);
}

#[test]
fn a_bias_moves_to_another_thread_and_back() {
    contest(1, 4, 6);
}

#[test]
fn a_biased_lock_inside_another_keeps_both() {
    model(3, || {
        for contested in [0, 1] {
            let world = World::new();
            let join = world.adds_elsewhere(1, contested, 1);
            let outer = world.counts[0].lock();
            world.add(1, 1);
            outer.set(outer.get() + 1);
            drop(outer);
            join();
            assert_eq!(world.counts[contested].lock().get(), 2);
        }
    });
}
