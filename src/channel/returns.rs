//! Values that were received and then not wanted, on their way back to their channel.

use std::mem;
use std::sync::Arc;

use super::Shared;
use crate::sys::sync::Mutex;

/// Those of one reader, which gives them up in any order. They go back together, and so in their own: when the
/// reader has let go of every value, or sooner if another reader begins.
pub(crate) struct Returns<T> {
    pub(crate) channel: Arc<Shared<T>>,
    values: Mutex<Vec<(u64, T)>>,
}

impl<T> Returns<T> {
    /// For a reader that is about to take its first value.
    pub(crate) fn begin(channel: Arc<Shared<T>>) -> Arc<Self> {
        let earlier = mem::take(&mut *channel.returning.lock());
        earlier.iter().rev().filter_map(|it| it.upgrade()).for_each(|it| it.put_back());
        Arc::new(Self { channel, values: Mutex::default() })
    }

    /// `number` is the value's place among the reader's.
    pub(crate) fn add(self: &Arc<Self>, number: u64, value: T) {
        let mut values = self.values.lock();
        values.push((number, value));
        if values.len() == 1 {
            let mut returning = self.channel.returning.lock();
            returning.retain(|it| it.strong_count() > 0);
            returning.push(Arc::downgrade(self));
        }
    }

    fn put_back(&self) {
        let mut values = mem::take(&mut *self.values.lock());
        if !values.is_empty() {
            values.sort_by_key(|&(number, _)| number);
            self.channel.put_back(values.into_iter().map(|(_, value)| value).collect());
        }
    }
}

impl<T> Drop for Returns<T> {
    fn drop(&mut self) {
        self.put_back();
    }
}
