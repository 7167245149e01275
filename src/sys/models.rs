//! A loom model of the spin lock. All other models run with loom's mutex in its place.

use std::sync::Arc;

use super::lock::Mutex;
use super::sync::{AtomicBool, Ordering::Relaxed, model, publishes};

/// The holders never collide: loom can order a failed swap after the store that unlocks, and then spins for ever.
#[test]
fn each_holder_of_the_spin_lock_sees_what_the_one_before_wrote() {
    model(3, || {
        let ours = Arc::new((Mutex::<u8>::default(), AtomicBool::new(false)));
        let (theirs, (lock, has_left)) = (ours.clone(), &*ours);
        let hold = move || {
            *theirs.0.lock() = 1;
            theirs.1.store(true, Relaxed);
        };
        publishes(hold, || has_left.load(Relaxed) && *lock.lock() == 1);
    });
}
