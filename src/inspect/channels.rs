//! Who uses the ends of a channel, for finding cycles of waits.
//!
//! Nothing tells where a handle has moved. So an end is taken to be a coroutine's if it has one handle,
//! and only that coroutine has been seen to wait or to serve a waiter with it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::registry::Registry;
use crate::job::JobId;

const NOBODY: u64 = 0;
const SEVERAL: u64 = u64::MAX;

static CHANNELS: Registry<Watched> = Registry::new();

#[derive(Clone, Copy)]
pub(crate) enum End {
    Sending,
    Receiving,
}

/// The part of a channel that the watchdog needs. It can read it once two coroutines may wait for each other.
#[derive(Default)]
pub(crate) struct Users {
    ends: [AtomicU64; 2],
    watched: OnceLock<(u64, Arc<Watched>)>,
}

#[derive(Default)]
struct Watched {
    ends: [AtomicU64; 2],
    /// Set by the watchdog and cleared by a use, so that a busy channel only reads it.
    is_untouched: AtomicBool,
    turns: AtomicU64,
}

impl Users {
    /// For an operation that waits, or serves a waiter. `user` is `None` if the end has several handles,
    /// and has `None` for code outside any coroutine.
    #[inline]
    pub(crate) fn note_use(&self, end: End, user: Option<Option<JobId>>) {
        if let Some(user) = user.map(|user| user.map_or(SEVERAL, JobId::get)) {
            match self.ends[end as usize].load(Ordering::Relaxed) {
                known if known == user || known == SEVERAL => {}
                NOBODY => self.set(end, user),
                _ => self.set(end, SEVERAL),
            }
        }
        if let Some((_, watched)) = self.watched.get()
            && watched.is_untouched.load(Ordering::Relaxed)
        {
            watched.is_untouched.store(false, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(crate) fn note_new_handle(&self, end: End) {
        if self.is_known(end as usize) {
            self.set(end, NOBODY);
        }
    }

    /// For an operation at `end` that suspends. `tag` is what dumps call the channel.
    #[inline]
    pub(crate) fn note_wait(&self, end: End, tag: u64) {
        if self.is_known(1 - end as usize) {
            if self.watched.get().is_none() {
                self.watch(tag);
            }
            super::watchdog::keep_watch();
        }
    }

    #[inline]
    fn is_known(&self, end: usize) -> bool {
        !matches!(self.ends[end].load(Ordering::Relaxed), NOBODY | SEVERAL)
    }

    #[cold]
    fn set(&self, end: End, user: u64) {
        self.ends[end as usize].store(user, Ordering::Relaxed);
        self.copy_ends();
    }

    #[cold]
    fn watch(&self, tag: u64) {
        self.watched.get_or_init(|| (tag, CHANNELS.add(tag, Watched::default())));
        self.copy_ends();
    }

    fn copy_ends(&self) {
        // Of a new user and a new entry that race, at least one sees the other.
        std::sync::atomic::fence(Ordering::SeqCst);
        if let Some((_, watched)) = self.watched.get() {
            for (copy, end) in watched.ends.iter().zip(&self.ends) {
                copy.store(end.load(Ordering::Relaxed), Ordering::Relaxed);
            }
        }
    }
}

impl Drop for Users {
    #[inline]
    fn drop(&mut self) {
        self.watched.get().inspect(|(tag, _)| CHANNELS.remove(*tag));
    }
}

/// The task that has this end of `channel`, if that is known.
pub(super) fn user(channel: u64, end: End) -> Option<JobId> {
    let user = CHANNELS.get(channel)?.ends[end as usize].load(Ordering::Relaxed);
    JobId::new(user).filter(|_| user != SEVERAL)
}

/// For the watchdog: a number that has changed if `channel` has been used since the last call.
pub(super) fn turns(channel: u64) -> Option<u64> {
    let watched = CHANNELS.get(channel)?;
    let was_used = u64::from(!watched.is_untouched.swap(true, Ordering::Relaxed));
    Some(watched.turns.fetch_add(was_used, Ordering::Relaxed) + was_used)
}
