//! Who holds the locks that somebody has had to wait for. Dumps cannot reach a lock that never had a waiter.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use super::Wait;
use crate::job::{JobId, Noted, Waiting};
use crate::sys;

const MOVABLE: u64 = 1;
const UNTAKEN: u64 = 2;
const ID_SHIFT: u32 = 2;

/// Whoever got a lock or a permit.
#[derive(Clone, Copy)]
pub(crate) struct LockOwner(u64);

impl LockOwner {
    /// A `movable` guard may since have gone to another coroutine.
    #[inline]
    pub(crate) fn new(coroutine: Option<JobId>, movable: bool) -> Self {
        let id = coroutine.map_or(0, JobId::get);
        Self(id << ID_SHIFT | u64::from(movable))
    }

    /// For one that has been given the lock, and has not run since.
    #[inline]
    pub(crate) fn untaken(self) -> Self {
        Self(self.0 | UNTAKEN)
    }

    fn id(self) -> Option<JobId> {
        JobId::new(self.0 >> ID_SHIFT)
    }

    fn is_movable(self) -> bool {
        self.0 & MOVABLE != 0
    }

    fn is_untaken(self) -> bool {
        self.0 & UNTAKEN != 0
    }
}

#[derive(Clone, Copy)]
pub(crate) enum LockKind {
    /// A mutex, or a lock that may also have readers.
    Lock,
    Semaphore,
    RateLimiter,
}

/// A reader's place among its lock's holders.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seat(u32);

impl Seat {
    pub(crate) const NONE: Self = Self(u32::MAX);
}

#[derive(Default)]
struct Readers {
    seats: Vec<Option<LockOwner>>,
    vacant: Vec<usize>,
}

impl Readers {
    #[inline]
    fn add(&mut self, reader: LockOwner) -> Seat {
        let seat = self.vacant.pop().unwrap_or_else(|| {
            self.seats.push(None);
            self.seats.len() - 1
        });
        self.seats[seat] = Some(reader);
        Seat(u32::try_from(seat).expect("a lock has under 2^32 readers"))
    }

    #[inline]
    fn remove(&mut self, Seat(seat): Seat) {
        const KEPT_SEATS: usize = 256;
        self.seats[seat as usize] = None;
        self.vacant.push(seat as usize);
        if self.seats.len() > KEPT_SEATS && self.count() == 0 {
            *self = Self::default();
        }
    }

    fn count(&self) -> usize {
        self.seats.len() - self.vacant.len()
    }
}

/// The part of a lock's state that dumps show. From the first wait on, it is kept where they can read it.
pub(crate) struct Holders(Kept);

enum Kept {
    Here { kind: LockKind, latest: LockOwner, readers: Option<Box<Readers>> },
    Watched(Watch),
}

/// A lock's entry in the shards, for as long as it exists.
struct Watch {
    id: u64,
    shared: Arc<Watched>,
}

/// Writers take turns, under the lock's own state.
struct Watched {
    kind: LockKind,
    latest: AtomicU64,
    first_waiter: AtomicU64,
    readers: sys::sync::Mutex<Readers>,
    /// How often the holders have changed.
    turns: AtomicU64,
}

impl Watched {
    #[inline]
    fn count_turn(&self) {
        self.turns.store(self.turns.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }
}

impl Holders {
    pub(crate) const fn new(kind: LockKind) -> Self {
        Self(Kept::Here { kind, latest: LockOwner(0), readers: None })
    }

    /// For any holder but a reader.
    #[inline]
    pub(crate) fn set_latest(&mut self, holder: LockOwner) {
        match &mut self.0 {
            Kept::Here { latest, .. } => *latest = holder,
            Kept::Watched(Watch { shared, .. }) => {
                shared.latest.store(holder.0, Ordering::Relaxed);
                shared.count_turn();
            }
        }
    }

    #[inline]
    pub(crate) fn set_first_waiter(&self, waiter: LockOwner) {
        if let Kept::Watched(Watch { shared, .. }) = &self.0 {
            shared.first_waiter.store(waiter.0, Ordering::Relaxed);
        }
    }

    #[inline]
    fn with_readers<T>(&mut self, change: impl FnOnce(&mut Readers) -> T) -> T {
        match &mut self.0 {
            Kept::Here { readers, .. } => change(readers.get_or_insert_default()),
            Kept::Watched(Watch { shared, .. }) => {
                shared.count_turn();
                change(&mut shared.readers.lock())
            }
        }
    }

    #[inline]
    pub(crate) fn add_reader(&mut self, reader: LockOwner) -> Seat {
        self.with_readers(|readers| readers.add(reader))
    }

    pub(crate) fn set_reader(&mut self, Seat(seat): Seat, reader: LockOwner) {
        self.with_readers(|readers| readers.seats[seat as usize] = Some(reader));
    }

    #[inline]
    pub(crate) fn remove_reader(&mut self, seat: Seat) {
        self.with_readers(|readers| readers.remove(seat));
    }

    /// Lets dumps find the lock, and gives what a waiter should note.
    #[inline]
    pub(crate) fn watch(&mut self, to_read: bool) -> Noted {
        let id = match &mut self.0 {
            Kept::Watched(watch) => watch.id,
            Kept::Here { kind, latest, readers } => {
                let watch = Watch::new(*kind, *latest, readers.take());
                let id = watch.id;
                self.0 = Kept::Watched(watch);
                id
            }
        };
        Waiting::Lock.on(id << 1 | u64::from(to_read))
    }
}

type Shard = Mutex<HashMap<u64, Arc<Watched>>>;

fn shard(lock: u64) -> MutexGuard<'static, HashMap<u64, Arc<Watched>>> {
    static SHARDS: LazyLock<Box<[Shard]>> =
        LazyLock::new(|| (0..sys::shards()).map(|_| Shard::default()).collect());
    SHARDS[lock as usize % SHARDS.len()].lock().unwrap_or_else(PoisonError::into_inner)
}

impl Watch {
    #[cold]
    fn new(kind: LockKind, latest: LockOwner, readers: Option<Box<Readers>>) -> Self {
        let (id, readers) =
            (JobId::next().get(), sys::sync::Mutex::new(*readers.unwrap_or_default()));
        let (latest, first_waiter, turns) = (latest.0.into(), 0.into(), 0.into());
        let shared = Arc::new(Watched { kind, latest, first_waiter, readers, turns });
        shard(id).insert(id, shared.clone());
        Self { id, shared }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        shard(self.id).remove(&self.id);
    }
}

/// A number that changes whenever the lock changes hands, even within one coroutine.
pub(super) fn turns(lock: u64) -> Option<u64> {
    shard(lock).get(&lock).map(|watched| watched.turns.load(Ordering::Relaxed))
}

/// The tasks that certainly hold the lock for reading.
pub(super) fn readers(lock: u64) -> Vec<JobId> {
    let shard = shard(lock);
    let Some(readers) = shard.get(&lock).map(|it| it.readers.lock()) else { return Vec::new() };
    let has_kept_it = |reader: &&LockOwner| reader.is_untaken() || !reader.is_movable();
    readers.seats.iter().flatten().filter(has_kept_it).filter_map(|reader| reader.id()).collect()
}

/// The wait that [`Holders::watch`] gave this subject. It names no reader yet.
pub(super) fn wait(subject: u64) -> Option<Wait> {
    let (lock, to_read) = (subject >> 1, subject & 1 != 0);
    let shard = shard(lock);
    let watched = shard.get(&lock)?;
    let [latest, first_waiter] =
        [&watched.latest, &watched.first_waiter].map(|it| LockOwner(it.load(Ordering::Relaxed)));
    let readers = watched.readers.lock().count();
    Some(match watched.kind {
        LockKind::Lock if readers == 0 => Wait::Lock {
            lock,
            holder: latest.id(),
            untaken: latest.is_untaken(),
            owned: latest.is_movable(),
        },
        LockKind::Lock if to_read => Wait::Writer { lock, writer: first_waiter.id() },
        LockKind::Lock => Wait::Readers { lock, readers, reader: None },
        LockKind::Semaphore => Wait::Permit {
            semaphore: lock,
            untaken_by: latest.id().filter(|_| latest.is_untaken()),
        },
        LockKind::RateLimiter => Wait::Rate { limiter: lock },
    })
}
