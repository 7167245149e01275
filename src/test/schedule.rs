//! One of the orders that real threads could have run a test in.

use fastrand::Rng;

use crate::job::budget;

/// The same seed gives the same choices.
pub(super) struct Schedule {
    rng: Rng,
    /// Bugs hide behind a coroutine that runs far ahead or is left far behind, which even choices
    /// rarely bring about.
    habit: Habit,
}

enum Habit {
    None,
    Oldest,
    Newest,
}

impl Schedule {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        // Unbiased selects and jitter use this thread's generator.
        fastrand::seed(rng.u64(..));
        let habit = match rng.u8(..4) {
            0 => Habit::Oldest,
            1 => Habit::Newest,
            _ => Habit::None,
        };
        Self { rng, habit }
    }

    /// Chooses among the `queued` turns, and decides how soon that one is preempted: at an operation
    /// that needs no waiting, such as taking a free lock, another thread could get in first.
    pub(super) fn pick(&mut self, queued: usize) -> usize {
        budget::limit_to(self.rng.bool().then(|| self.rng.u32(1..=4)));
        match self.habit {
            Habit::Oldest if self.rng.u8(..8) > 0 => 0,
            Habit::Newest if self.rng.u8(..8) > 0 => queued - 1,
            _ => self.rng.usize(..queued),
        }
    }
}

impl Drop for Schedule {
    fn drop(&mut self) {
        budget::limit_to(None);
    }
}
