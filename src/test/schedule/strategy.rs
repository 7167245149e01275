//! The ways in which a seed makes its choices, and which seeds to try.

use fastrand::Rng;

use super::focus::{Focus, Survey};
use super::{Ready, Schedule};

/// A seed's digits above these give the length of the run that its priorities change in; zero has none.
const PLAIN_SEEDS: u64 = 1_000_000_000;
const LONGEST_RUN: u64 = 100_000;
/// In a run with fewer choices, priorities find little that their first few tries do not, and get fewer turns.
const SHORT_RUN: u64 = 256;
const FIRST_TRIES: u64 = 4;

/// Gives each run of a test a seed, in the light of the runs before it.
#[derive(Default)]
pub(in crate::test) struct Seeds {
    runs: u64,
    random: u64,
    by_priority: u64,
    /// The most that any run has had.
    choices: u64,
    survey: Survey,
}

impl Seeds {
    /// Every other run has a focus, while that has new orders. The rest are random or by priority.
    pub(in crate::test) fn next(&mut self) -> u64 {
        self.runs += 1;
        let choices = self.choices.clamp(1, LONGEST_RUN - 1);
        let focused = self.runs.is_multiple_of(2).then(|| self.survey.next_seed(choices));
        if let Some(seed) = focused.flatten() {
            return seed;
        }
        let random_for_each = if choices < SHORT_RUN { 8 } else { 1 };
        let later_tries = self.by_priority.saturating_sub(FIRST_TRIES - 1);
        let (count, length) =
            match self.random > self.by_priority + later_tries * (random_for_each - 1) {
                true => (&mut self.by_priority, choices),
                false => (&mut self.random, 0),
            };
        *count += 1;
        length * PLAIN_SEEDS + (*count - 1) % PLAIN_SEEDS
    }

    pub(in crate::test) fn learn(&mut self, from: &Schedule) {
        let run = from.0.borrow();
        // Spinning says nothing of the test's length.
        self.choices = self.choices.max(if run.has_spun { 0 } else { run.choices });
        self.survey.learn(&run.uses, run.focus.as_ref());
    }
}

pub(super) enum Strategy {
    Random(Random),
    Priorities(Priorities),
    /// The log has the choices.
    Replay,
}

impl Strategy {
    /// With how often it may pass a coroutine over. Between the stops of a focus, coroutines run by priority.
    pub(super) fn of(seed: u64) -> (Self, Option<Focus>, u64) {
        let (mut rng, (focus, choices)) = (Rng::with_seed(seed), Focus::of(seed).unzip());
        let choices = choices.map_or(seed / PLAIN_SEEDS % LONGEST_RUN, |it| it.min(LONGEST_RUN));
        // The first number is the seed of the test's own generator.
        rng.u64(..);
        let strategy = match choices {
            0 => Self::Random(Random::new(rng)),
            _ => Self::Priorities(Priorities::new(rng, choices)),
        };
        (strategy, focus, 256 + 2 * choices)
    }

    pub(super) fn add_coroutine(&mut self) {
        if let Self::Priorities(Priorities { rng, ranks, .. }) = self {
            ranks.push(rng.u32(..).into());
        }
    }
}

/// Many switches, which finds races between coroutines that are at about the same point.
pub(super) struct Random {
    rng: Rng,
    /// Bugs hide behind a coroutine that runs ahead or is left behind, which even choices rarely bring about.
    habit: Habit,
    /// How many this turn may have.
    operations: Option<u32>,
}

enum Habit {
    None,
    Oldest,
    Newest,
}

impl Random {
    fn new(mut rng: Rng) -> Self {
        let habit = match rng.u8(..4) {
            0 => Habit::Oldest,
            1 => Habit::Newest,
            _ => Habit::None,
        };
        Self { rng, habit, operations: None }
    }

    pub(super) fn pick(&mut self, queued: usize) -> usize {
        self.operations = self.rng.bool().then(|| self.rng.u32(1..=4));
        match self.habit {
            Habit::Oldest if self.rng.u8(..8) > 0 => 0,
            Habit::Newest if self.rng.u8(..8) > 0 => queued - 1,
            _ => self.rng.usize(..queued),
        }
    }

    pub(super) fn has_used_up(&self, operations: u32) -> bool {
        self.operations == Some(operations)
    }
}

/// Few switches, which finds races that need precise ones far apart: probabilistic concurrency testing.
///
/// Each coroutine gets a random rank, and the best that is ready runs. At a few random choices, the one that
/// would run drops below all the others.
pub(super) struct Priorities {
    rng: Rng,
    /// For each coroutine. The lowest runs.
    ranks: Vec<u64>,
    worst: u64,
    changes: Vec<u64>,
}

impl Priorities {
    fn new(mut rng: Rng, choices: u64) -> Self {
        // A race that needs no change is found with one too, as long as that comes late.
        let count = [0, 1, 1, 1, 1, 2, 2, 3][rng.usize(..8)];
        let changes = (0..count).map(|_| rng.u64(1..=choices)).collect();
        Self { rng, ranks: Vec::new(), worst: u32::MAX.into(), changes }
    }

    fn demote(&mut self, coroutine: usize) {
        self.worst += 1;
        self.ranks[coroutine] = self.worst;
    }

    fn changes_at(&mut self, choice: u64) -> bool {
        let change = self.changes.iter().position(|&change| change == choice);
        change.map(|change| self.changes.swap_remove(change)).is_some()
    }

    fn best(&self, ready: &Ready) -> (usize, usize) {
        *ready.iter().min_by_key(|&&(it, _)| self.ranks[it]).expect("one is ready")
    }

    /// Gives a place in the queue, which is `starved` if there is one.
    pub(super) fn pick(&mut self, ready: &Ready, starved: Option<usize>, choice: u64) -> usize {
        if self.changes_at(choice) {
            self.demote(self.best(ready).0);
        }
        loop {
            match self.best(ready) {
                (_, place) if starved.is_none_or(|starved| starved == place) => return place,
                (ahead, _) => self.demote(ahead),
            }
        }
    }

    /// Whether `running` stops before its next operation. It has just made some of `woken` ready.
    pub(super) fn gives_way(&mut self, running: usize, woken: &Ready, choice: u64) -> bool {
        let changes = self.changes_at(choice);
        if changes {
            self.demote(running);
        }
        changes || woken.iter().any(|&(it, _)| self.ranks[it] < self.ranks[running])
    }
}
