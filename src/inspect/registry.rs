//! Finding a lock or a channel by the number that its waiters have noted.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use crate::sys;

type Shard<T> = HashMap<u64, Arc<T>>;

pub(super) struct Registry<T>(LazyLock<Box<[Mutex<Shard<T>>]>>);

impl<T> Registry<T> {
    pub(super) const fn new() -> Self {
        Self(LazyLock::new(|| (0..sys::shards()).map(|_| Mutex::default()).collect()))
    }

    fn lock(&self, index: usize) -> MutexGuard<'_, Shard<T>> {
        self.0[index % self.0.len()].lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn shard(&self, number: u64) -> MutexGuard<'_, Shard<T>> {
        // A channel's number is an address, so its low bits alone would leave shards unused.
        self.lock((number ^ number >> 7) as usize)
    }

    pub(super) fn add(&self, number: u64, entry: T) -> Arc<T> {
        let entry = Arc::new(entry);
        self.shard(number).insert(number, entry.clone());
        entry
    }

    pub(super) fn remove(&self, number: u64) {
        let mut shard = self.shard(number);
        shard.remove(&number);
        // A burst gives its memory back.
        if shard.capacity() > 256 && shard.len() < shard.capacity() / 8 {
            shard.shrink_to_fit();
        }
    }

    pub(super) fn get(&self, number: u64) -> Option<Arc<T>> {
        self.shard(number).get(&number).cloned()
    }

    /// `is_wanted` runs under a lock.
    pub(super) fn select(&self, mut is_wanted: impl FnMut(&T) -> bool) -> Vec<(u64, Arc<T>)> {
        let mut found = Vec::new();
        for index in 0..self.0.len() {
            let shard = self.lock(index);
            let wanted = shard.iter().filter(|(_, entry)| is_wanted(entry));
            found.extend(wanted.map(|(&number, entry)| (number, entry.clone())));
        }
        found
    }
}
