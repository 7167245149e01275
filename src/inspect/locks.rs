//! Who holds the locks that somebody has had to wait for. A lock that never had a waiter is not here.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use crate::job::JobId;

const MOVABLE: u64 = 1;
const UNTAKEN: u64 = 2;
const ID_SHIFT: u32 = 2;

/// Whoever last got a lock or a permit.
#[derive(Clone, Copy, Default)]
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

    pub(super) fn id(self) -> Option<JobId> {
        JobId::new(self.0 >> ID_SHIFT)
    }

    pub(super) fn is_movable(self) -> bool {
        self.0 & MOVABLE != 0
    }

    pub(super) fn is_untaken(self) -> bool {
        self.0 & UNTAKEN != 0
    }
}

struct Watched {
    holder: AtomicU64,
    /// How often `holder` was set.
    turns: AtomicU64,
    is_mutex: bool,
}

type Shard = Mutex<HashMap<u64, Arc<Watched>>>;

fn shard(lock: u64) -> MutexGuard<'static, HashMap<u64, Arc<Watched>>> {
    static SHARDS: LazyLock<Box<[Shard]>> =
        LazyLock::new(|| (0..crate::sys::shards()).map(|_| Shard::default()).collect());
    SHARDS[lock as usize % SHARDS.len()].lock().unwrap_or_else(PoisonError::into_inner)
}

/// A lock's entry here, for as long as it exists.
pub(crate) struct LockWatch {
    id: u64,
    watched: Arc<Watched>,
}

impl LockWatch {
    pub(crate) fn new(holder: LockOwner, is_mutex: bool) -> Self {
        let id = JobId::next().get();
        let watched = Arc::new(Watched { holder: holder.0.into(), turns: 0.into(), is_mutex });
        shard(id).insert(id, watched.clone());
        Self { id, watched }
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Callers take turns, under the lock's own state.
    #[inline]
    pub(crate) fn set_holder(&self, holder: LockOwner) {
        let Watched { holder: latest, turns, .. } = &*self.watched;
        latest.store(holder.0, Ordering::Relaxed);
        turns.store(turns.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }
}

impl Drop for LockWatch {
    fn drop(&mut self) {
        shard(self.id).remove(&self.id);
    }
}

/// A number that changes whenever the lock changes hands, even within one coroutine.
pub(super) fn turns(lock: u64) -> Option<u64> {
    shard(lock).get(&lock).map(|watched| watched.turns.load(Ordering::Relaxed))
}

/// The lock's holder, and whether it is a mutex.
pub(super) fn look_up(lock: u64) -> Option<(LockOwner, bool)> {
    let shard = shard(lock);
    shard
        .get(&lock)
        .map(|watched| (LockOwner(watched.holder.load(Ordering::Relaxed)), watched.is_mutex))
}
