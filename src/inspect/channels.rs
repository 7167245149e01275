//! Who was last seen at the ends of a channel, for finding cycles of waits.
//!
//! A channel notes one operation at each end between two looks of the watchdog. The others only compare
//! two numbers.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::registry::Registry;
use crate::job::JobId;

const NOBODY: u64 = 0;
/// The end has several handles or users, or is used outside any coroutine.
const UNKNOWN: u64 = u64::MAX;

static CHANNELS: Registry<Watched> = Registry::new();
/// It is always odd.
static LOOK: AtomicU32 = AtomicU32::new(3);

#[derive(Clone, Copy)]
pub(crate) enum End {
    Sending,
    Receiving,
}

/// The part of a channel that the watchdog needs. It can read it once two coroutines may wait for each other.
#[derive(Default)]
pub(crate) struct Users {
    /// For each end, the value of [`LOOK`] at which a wait was noted, or one less for any other operation.
    noted: [AtomicU32; 2],
    ends: [AtomicU64; 2],
    watched: OnceLock<(u64, Arc<Watched>)>,
}

#[derive(Default)]
struct Watched {
    ends: [AtomicU64; 2],
    turns: AtomicU64,
}

impl Users {
    /// Whether an operation that `waits`, or serves a waiter, should call [`note`](Self::note).
    #[inline(always)]
    pub(crate) fn is_due(&self, end: End, waits: bool) -> bool {
        self.noted[end as usize].load(Relaxed) | u32::from(!waits) != LOOK.load(Relaxed)
    }

    /// `user` has the only handle of `end`. An operation that suspends gives the channel's tag as `waits_at`.
    #[inline(never)]
    pub(crate) fn note(&self, end: End, user: Option<JobId>, waits_at: Option<u64>) {
        let (own, other, user) = (end as usize, 1 - end as usize, user.map_or(UNKNOWN, JobId::get));
        self.noted[own].store(LOOK.load(Relaxed) - u32::from(waits_at.is_none()), Relaxed);
        let known = self.ends[own].load(Relaxed);
        if known != user && known != UNKNOWN {
            self.ends[own].store(if known == NOBODY { user } else { UNKNOWN }, Relaxed);
            self.noted[other].store(0, Relaxed);
        }
        if let Some(tag) = waits_at {
            super::keep_watch();
            if !matches!(self.ends[other].load(Relaxed), NOBODY | UNKNOWN) {
                self.watched.get_or_init(|| (tag, CHANNELS.add(tag, Watched::default())));
            }
        }
        self.publish();
    }

    /// For a handle that is made, or that is dropped and leaves one.
    #[inline]
    pub(crate) fn forget(&self, end: End) {
        if self.ends[end as usize].load(Relaxed) != NOBODY {
            self.ends[end as usize].store(NOBODY, Relaxed);
            self.noted.iter().for_each(|noted| noted.store(0, Relaxed));
            self.publish();
        }
    }

    /// A race may leave the watchdog an older user until the next note.
    fn publish(&self) {
        let Some((_, watched)) = self.watched.get() else { return };
        for (copy, end) in watched.ends.iter().zip(&self.ends) {
            copy.store(end.load(Relaxed), Relaxed);
        }
        watched.turns.fetch_add(1, Relaxed);
    }
}

impl Drop for Users {
    #[inline]
    fn drop(&mut self) {
        self.watched.get().inspect(|(tag, _)| CHANNELS.remove(*tag));
    }
}

/// Has each end note its next operation.
pub(super) fn begin_look() {
    LOOK.fetch_add(2, Relaxed);
}

/// The one task that has been seen with the only handle of this end of `channel`.
pub(super) fn user(channel: u64, end: End) -> Option<JobId> {
    let user = CHANNELS.get(channel)?.ends[end as usize].load(Relaxed);
    JobId::new(user).filter(|_| user != UNKNOWN)
}

/// A number that differs between two looks if `channel` was used between them.
pub(super) fn turns(channel: u64) -> Option<u64> {
    Some(CHANNELS.get(channel)?.turns.load(Relaxed))
}
