//! Who holds the locks that somebody has had to wait for. Dumps cannot reach a lock that never had a waiter.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::Wait;
use super::cycles::{Evidence, Holder};
use super::registry::Registry;
use crate::job::{JobId, Noted, Waiting};
use crate::sys::{self, thread_probe};

const MOVABLE: u64 = 1;
const UNTAKEN: u64 = 2;
const ID_SHIFT: u32 = 2;

/// Whoever got a lock or a permit.
#[derive(Clone, Copy)]
pub(crate) struct LockOwner(u64);

impl LockOwner {
    /// In the place of a waiter, which has been given nothing yet.
    pub(crate) const NOBODY: Self = Self(UNTAKEN);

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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum LockKind {
    /// A mutex, or a lock that may also have readers.
    Lock,
    Semaphore,
    RateLimiter,
}

/// The place of a reader, or of a semaphore's permit, among the holders.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seat(pub(crate) u32);

#[derive(Default)]
struct Readers {
    /// Each with the turn in which it came.
    seats: Vec<Option<(LockOwner, u64)>>,
    vacant: Vec<usize>,
}

impl Readers {
    #[inline]
    fn add(&mut self, reader: LockOwner, turn: u64) -> Seat {
        let seat = self.vacant.pop().unwrap_or_else(|| {
            self.seats.push(None);
            self.seats.len() - 1
        });
        self.seats[seat] = Some((reader, turn));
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
    /// Where the lock was when it was first waited for.
    address: usize,
    latest: AtomicU64,
    first_waiter: AtomicU64,
    readers: sys::sync::Mutex<Readers>,
    /// How often the holders have changed.
    turns: AtomicU64,
    /// Whether a semaphore has been given more permits, and so may be again.
    has_grown: AtomicBool,
}

impl Watched {
    #[inline]
    fn count_turn(&self) -> u64 {
        let turn = self.turns.load(Ordering::Relaxed) + 1;
        self.turns.store(turn, Ordering::Relaxed);
        turn
    }

    /// Each with the turn in which it came.
    fn owners(&self) -> Vec<(LockOwner, u64)> {
        let mut owners: Vec<_> = self.readers.lock().seats.iter().flatten().copied().collect();
        if owners.is_empty() && self.kind != LockKind::Semaphore {
            let [latest, turn] = [&self.latest, &self.turns].map(|it| it.load(Ordering::Relaxed));
            owners.push((LockOwner(latest), turn));
        }
        owners
    }
}

impl Holders {
    pub(crate) const fn new(kind: LockKind) -> Self {
        Self(Kept::Here { kind, latest: LockOwner(0), readers: None })
    }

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
    fn with_readers<T>(&mut self, change: impl FnOnce(&mut Readers, u64) -> T) -> T {
        match &mut self.0 {
            Kept::Here { readers, .. } => change(readers.get_or_insert_default(), 0),
            Kept::Watched(Watch { shared, .. }) => {
                change(&mut shared.readers.lock(), shared.count_turn())
            }
        }
    }

    #[inline]
    pub(crate) fn add_reader(&mut self, reader: LockOwner) -> Seat {
        self.set_latest(reader);
        self.with_readers(|readers, turn| readers.add(reader, turn))
    }

    pub(crate) fn set_reader(&mut self, Seat(seat): Seat, reader: LockOwner) {
        self.set_latest(reader);
        self.with_readers(|readers, turn| readers.seats[seat as usize] = Some((reader, turn)));
    }

    #[inline]
    pub(crate) fn remove_reader(&mut self, seat: Seat) {
        self.with_readers(|readers, _| readers.remove(seat));
    }

    pub(crate) fn note_growth(&mut self) {
        self.watch(false);
        if let Kept::Watched(Watch { shared, .. }) = &self.0 {
            shared.has_grown.store(true, Ordering::Relaxed);
        }
    }

    /// Lets dumps find the lock, and gives what a waiter should note.
    #[inline]
    pub(crate) fn watch(&mut self, to_read: bool) -> Noted {
        let address = std::ptr::from_ref(self).addr();
        let id = match &mut self.0 {
            Kept::Watched(watch) => watch.id,
            Kept::Here { kind, latest, readers } => {
                let watch = Watch::new(*kind, address, *latest, readers.take());
                let id = watch.id;
                self.0 = Kept::Watched(watch);
                id
            }
        };
        Waiting::Lock.on(id << 1 | u64::from(to_read))
    }
}

static LOCKS: Registry<Watched> = Registry::new();

impl Watch {
    #[cold]
    fn new(
        kind: LockKind,
        address: usize,
        latest: LockOwner,
        readers: Option<Box<Readers>>,
    ) -> Self {
        let (id, readers) =
            (JobId::next().get(), sys::sync::Mutex::new(*readers.unwrap_or_default()));
        let (latest, first_waiter, turns) = (latest.0.into(), 0.into(), 0.into());
        let has_grown = false.into();
        let watched = Watched { kind, address, latest, first_waiter, readers, turns, has_grown };
        Self { id, shared: LOCKS.add(id, watched) }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        LOCKS.remove(self.id);
    }
}

/// A number that changes whenever the lock changes hands, even within one coroutine.
pub(super) fn turns(lock: u64) -> Option<u64> {
    LOCKS.get(lock).map(|watched| watched.turns.load(Ordering::Relaxed))
}

/// Those that have the lock, or the semaphore's permits. One outside any coroutine is `None`.
pub(super) fn holders(lock: u64) -> Vec<Option<Holder>> {
    let Some(watched) = LOCKS.get(lock) else { return Vec::new() };
    let holder = |(owner, _): (LockOwner, u64)| {
        let evidence = match owner {
            _ if watched.has_grown.load(Ordering::Relaxed) && !owner.is_movable() => {
                Evidence::Growing
            }
            _ if owner.is_untaken() => Evidence::Certain,
            _ if owner.is_movable() => Evidence::LastSeen,
            _ if thread_probe::is_static(watched.address) => Evidence::Borrowed,
            _ => Evidence::Certain,
        };
        Some(Holder { task: owner.id()?, evidence })
    };
    watched.owners().into_iter().map(holder).collect()
}

pub(super) fn first_waiter(lock: u64) -> Option<JobId> {
    LockOwner(LOCKS.get(lock)?.first_waiter.load(Ordering::Relaxed)).id()
}

/// A lock or a permit that has been handed to a waiter, which has not been polled since.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Grant {
    pub(super) kind: LockKind,
    pub(super) lock: u64,
    pub(super) to: Option<JobId>,
    /// Tells it from the lock's other grants.
    turn: u64,
}

/// Those that others are waiting behind.
pub(super) fn untaken() -> Vec<Grant> {
    let has_waiter = |it: &Watched| it.first_waiter.load(Ordering::Relaxed) != LockOwner::NOBODY.0;
    let mut grants = Vec::new();
    for (lock, watched) in LOCKS.select(has_waiter) {
        let grant =
            |(to, turn): (LockOwner, _)| Grant { kind: watched.kind, lock, to: to.id(), turn };
        grants.extend(watched.owners().into_iter().filter(|(to, _)| to.is_untaken()).map(grant));
    }
    grants
}

/// The wait that [`Holders::watch`] gave this subject. It names no reader yet.
pub(super) fn wait(subject: u64) -> Option<Wait> {
    let (lock, to_read) = (subject >> 1, subject & 1 != 0);
    let watched = LOCKS.get(lock)?;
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
