//! Schedules that switch where coroutines meet: at the locks and channels that several of them use.
//!
//! Each coroutine runs up to its next such operation and stops. Once all have stopped, one goes on. So the
//! number of orders depends on those operations alone, however much else a test does, and successive seeds go
//! through them without repeating one.
//!
//! Earlier runs show where coroutines meet, but a seed must replay alone. So it carries that as a set of hashes.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// A focus is on the objects that are used least, up to this many operations or keys.
const MOST_OPERATIONS: u32 = 24;
const MOST_KEYS: usize = 10;
/// A test that has more than that gets another focus after this many runs.
const RUNS_PER_FOCUS: u64 = 32;
const MOST_SURVEYED: usize = 4096;

/// The fields of a seed, from its lowest bit. The highest says that it has them.
const NUMBER_BITS: u32 = 22;
const SET_BITS: u32 = 32;
const SALT_BITS: u32 = 4;
const LENGTH_BITS: u32 = 5;

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Stands for a coroutine by its place in the tree. Its launch site would change when the test is edited.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Lineage(u64);

impl Lineage {
    pub(super) fn child(self, nth: u32) -> Self {
        Self(hash((self, nth)))
    }
}

/// Stands for "the nth object that this coroutine uses", which stays the same from one run to the next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key(u64);

/// A set of keys, which may have others by mistake.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Filter {
    bits: u64,
    salt: u64,
}

impl Filter {
    fn bit(Key(key): Key, salt: u64) -> u64 {
        1 << (key.rotate_right(4 * salt as u32) % u64::from(SET_BITS))
    }

    fn has(self, key: Key) -> bool {
        self.bits & Self::bit(key, self.salt) != 0
    }
}

/// What the coroutines of one run have used.
#[derive(Default)]
pub(super) struct Uses {
    /// By coroutine and subject, with the number of operations.
    counts: HashMap<(Lineage, u32), (Key, u32)>,
    objects: HashMap<Lineage, u32>,
}

impl Uses {
    /// Gives the operation's key, and how many that has had.
    pub(super) fn add(&mut self, who: Lineage, subject: u32) -> (Key, u32) {
        let (key, count) = self.counts.entry((who, subject)).or_insert_with(|| {
            let nth = self.objects.entry(who).and_modify(|nth| *nth += 1).or_default();
            (Key(hash((who, nth))), 0)
        });
        *count += 1;
        (*key, *count)
    }
}

/// One run's.
pub(super) struct Focus {
    filter: Filter,
    /// Its digits are the choices that are left.
    number: u64,
    /// Stands for the choices so far. It shifts each digit, or small numbers would all end alike.
    path: u64,
    /// How many numbers it takes for one to make the same choices.
    period: u64,
}

impl Focus {
    /// With the length of the run, in choices.
    pub(super) fn of(mut seed: u64) -> Option<(Self, u64)> {
        let mut take = |bits: u32| (seed % (1 << bits), seed >>= bits).0;
        let [number, bits, salt, length, is_focused] =
            [NUMBER_BITS, SET_BITS, SALT_BITS, LENGTH_BITS, 1].map(&mut take);
        let focus = Self { filter: Filter { bits, salt }, number, path: bits, period: 1 };
        (is_focused == 1).then_some((focus, 1 << length))
    }

    /// The limit is for a key that is in the set by mistake.
    pub(super) fn stops_at(&self, (key, count): (Key, u32)) -> bool {
        self.filter.has(key) && count <= MOST_OPERATIONS
    }

    /// Chooses one of those that have stopped, whatever their order.
    pub(super) fn choose<T: Copy>(&mut self, mut stopped: Vec<(Lineage, T)>) -> T {
        stopped.sort_by_key(|&(who, _)| who);
        let count = stopped.len() as u64;
        let chosen = (self.number % count + self.path % count) % count;
        (self.number, self.path) = (self.number / count, hash((self.path, chosen)));
        self.period = self.period.saturating_mul(count);
        stopped[chosen as usize].1
    }
}

/// The most that any run has shown of one key.
#[derive(Clone, Copy, Default)]
struct Known {
    operations: u32,
    /// If another coroutine has used its object: the operations of them all, and the least of their keys.
    shared: Option<(u32, Key)>,
}

#[derive(Default)]
struct Progress {
    runs: u64,
    /// With as many runs as this, every order has been tried.
    longest_period: u64,
}

/// What the runs so far have shown.
#[derive(Default)]
pub(super) struct Survey {
    keys: BTreeMap<Key, Known>,
    tried: HashMap<Filter, Progress>,
    asked: u64,
}

impl Survey {
    pub(super) fn learn(&mut self, uses: &Uses, focus: Option<&Focus>) {
        let mut objects = HashMap::<_, (u32, u32, Key)>::new();
        for (&(_, subject), &(key, count)) in &uses.counts {
            let (users, operations, least) = objects.entry(subject).or_insert((0, 0, key));
            (*users, *operations, *least) = (*users + 1, *operations + count, key.min(*least));
        }
        for (&(_, subject), &(key, count)) in &uses.counts {
            let (known, (users, all, least)) =
                (self.keys.entry(key).or_default(), objects[&subject]);
            known.operations = known.operations.max(count);
            known.shared = known.shared.max((users > 1).then_some((all, least)));
        }
        while self.keys.len() > MOST_SURVEYED {
            self.keys.pop_last();
        }
        if let Some(focus) = focus {
            let longest = &mut self.tried.entry(focus.filter).or_default().longest_period;
            *longest = focus.period.max(*longest);
        }
    }

    /// `None` if there is no new order to try.
    pub(super) fn next_seed(&mut self, choices: u64) -> Option<u64> {
        self.asked += 1;
        let filter = self.filter(self.asked / RUNS_PER_FOCUS)?;
        let Progress { runs, longest_period } = self.tried.entry(filter).or_default();
        if *runs >= (*longest_period).clamp(1, 1 << NUMBER_BITS) {
            return None;
        }
        *runs += 1;
        let length = choices.next_power_of_two().ilog2().into();
        let fields = [
            (length, LENGTH_BITS),
            (filter.salt, SALT_BITS),
            (filter.bits, SET_BITS),
            (*runs - 1, NUMBER_BITS),
        ];
        Some(fields.into_iter().fold(1, |seed, (value, bits)| seed << bits | value))
    }

    fn filter(&self, round: u64) -> Option<Filter> {
        let weigh = |(&key, known): (&Key, &Known)| {
            let (all, object) = known.shared?;
            let luck = 16 + hash((object, round)) % 256;
            Some(((u64::from(all) * luck, object), known.operations, key))
        };
        let mut shared: Vec<_> = self.keys.iter().filter_map(weigh).collect();
        shared.sort_unstable();
        let (mut chosen, mut operations) = (Vec::new(), 0);
        for object in shared.chunk_by(|a, b| a.0 == b.0) {
            let more: u32 = object.iter().map(|it| it.1).sum();
            let fits =
                operations + more <= MOST_OPERATIONS && chosen.len() + object.len() <= MOST_KEYS;
            if fits || chosen.is_empty() {
                operations += more;
                chosen.extend(object.iter().map(|it| it.2).take(MOST_KEYS));
            }
        }
        let with_salt = |salt| Filter {
            bits: chosen.iter().fold(0, |bits, &key| bits | Filter::bit(key, salt)),
            salt,
        };
        let stops = |filter: &Filter| -> u64 {
            self.keys
                .iter()
                .filter(|it| filter.has(*it.0))
                .map(|it| u64::from(it.1.operations))
                .sum()
        };
        (0..1 << SALT_BITS).map(with_salt).min_by_key(stops).filter(|filter| filter.bits != 0)
    }
}
