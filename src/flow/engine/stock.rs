//! A queue of values that remembers their channels.

use std::collections::VecDeque;
use std::mem;

use super::{Held, Origin, Source};

/// Like a queue of [`Held`]s. Values that left a channel one after another share one [`Origin`], and
/// those from no channel take no extra room.
pub struct Stock<T> {
    values: VecDeque<T>,
    /// They cover the first values, as far as any has an origin.
    runs: VecDeque<Run<T>>,
    covered: usize,
}

struct Run<T> {
    /// The place just before that of its first value.
    before: Option<Origin<T>>,
    len: usize,
}

impl<T> Default for Stock<T> {
    fn default() -> Self {
        Self { values: VecDeque::new(), runs: VecDeque::new(), covered: 0 }
    }
}

impl<T> Stock<T> {
    #[inline]
    pub(in crate::flow) fn len(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub(in crate::flow) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    #[inline(always)]
    pub(in crate::flow) fn push(&mut self, value: T, source: Source<'_, T>) {
        if let Some(origin) = source {
            self.note_next(origin);
        }
        self.values.push_back(value);
    }

    #[inline]
    pub(in crate::flow) fn push_held(&mut self, held: Held<T>) {
        let (value, origin) = held.into_parts();
        self.push(value, origin.as_ref());
    }

    #[inline]
    fn note_next(&mut self, origin: &Origin<T>) {
        if self.covered < self.len() {
            self.cover_the_rest();
        }
        self.covered += 1;
        match self.runs.back_mut() {
            Some(Run { before: Some(before), len }) if origin.is_after(before, *len + 1) => {
                *len += 1
            }
            _ => self.begin_run(origin),
        }
    }

    #[inline(never)]
    fn begin_run(&mut self, origin: &Origin<T>) {
        self.runs.push_back(Run { before: Some(origin.previous()), len: 1 });
    }

    #[inline(never)]
    fn cover_the_rest(&mut self) {
        self.runs.push_back(Run { before: None, len: self.len() - self.covered });
        self.covered = self.len();
    }

    /// Moves all of `later` to the back.
    pub(in crate::flow) fn append(&mut self, later: &mut Self) {
        if later.covered > 0 && self.covered < self.len() {
            self.cover_the_rest();
        }
        self.covered += mem::take(&mut later.covered);
        self.runs.append(&mut later.runs);
        self.values.append(&mut later.values);
    }

    /// Gives the first value to `take`.
    #[inline(always)]
    pub(in crate::flow) fn pop<R>(
        &mut self,
        take: impl FnOnce(T, Source<'_, T>) -> R,
    ) -> Option<R> {
        let (value, mut last) = (self.values.pop_front()?, None);
        let source = if self.covered == 0 { None } else { self.pop_origin(&mut last) };
        Some(take(value, source))
    }

    /// The origin of a run's last value moves to `last`.
    #[inline]
    fn pop_origin<'a>(&'a mut self, last: &'a mut Option<Origin<T>>) -> Source<'a, T> {
        self.covered -= 1;
        if self.runs.front()?.len == 1 {
            *last = self.runs.pop_front()?.before;
            return last.as_mut().map(Origin::advance);
        }
        let run = self.runs.front_mut()?;
        run.len -= 1;
        run.before.as_mut().map(Origin::advance)
    }

    #[inline]
    pub(in crate::flow) fn discard(&mut self, index: usize) {
        let origin = if index < self.covered { self.remove_origin(index) } else { None };
        let value = if index == 0 { self.values.pop_front() } else { self.values.remove(index) };
        if let Some(value) = value {
            Held::from_parts(value, origin).discard();
        }
    }

    #[inline(never)]
    fn remove_origin(&mut self, mut index: usize) -> Option<Origin<T>> {
        let mut is_in =
            |run: &Run<T>| index.checked_sub(run.len).map(|rest| index = rest).is_none();
        let at = self.runs.iter().position(&mut is_in)?;
        let Run { before, len } = self.runs.remove(at)?;
        let own = before.as_ref().map(|before| before.later(index + 1));
        let rest = Run { before: own.clone(), len: len - index - 1 };
        for part in [rest, Run { before, len: index }] {
            if part.len > 0 {
                self.runs.insert(at, part);
            }
        }
        self.covered -= 1;
        own
    }

    /// Gives the values as one, which counts as changing them, and makes room for as many.
    pub(in crate::flow) fn take_all(&mut self) -> Vec<T> {
        self.runs.clear();
        self.covered = 0;
        let next = VecDeque::with_capacity(self.len());
        mem::replace(&mut self.values, next).into()
    }
}

impl<T> Drop for Stock<T> {
    fn drop(&mut self) {
        while self.covered > 0 && self.pop(Held::new).is_some() {}
    }
}

#[cfg(all(test, not(coscope_loom)))]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::channel::Builder;

    /// Beside a list of each value and its channel, if it has one.
    fn compare(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let hooked = Arc::new(Mutex::new(Vec::new()));
        let channels = [0, 1].map(|index| {
            let hooked = hooked.clone();
            let hook = move |value| hooked.lock().unwrap().push((value, Some(index)));
            Builder::new(usize::MAX).on_undelivered(hook).build()
        });
        let mut origins = channels.each_ref().map(|(_, receiver)| Origin::new(receiver));
        let (mut stock, mut later) = (Stock::default(), Stock::default());
        let (mut kept, mut discarded, mut popped) = (VecDeque::new(), Vec::new(), Vec::new());
        let mut from = None;
        for value in 0..60u32 {
            match random.u8(..12) {
                0 | 1 => from = random.choice([None, Some(0), Some(1)]).unwrap(),
                2 | 3 => stock.append(&mut later),
                4 => popped.extend(stock.pop(Held::new)),
                5 if !stock.is_empty() => {
                    let index = random.usize(..stock.len());
                    stock.discard(index);
                    discarded.extend(kept.remove(popped.len() + index));
                }
                _ => {
                    later.push(value, from.map(|index: usize| origins[index].advance()));
                    kept.push_back((value, from));
                }
            }
        }
        drop((later, stock, popped, origins));
        discarded.retain(|(_, from)| from.is_some());
        assert_eq!(*hooked.lock().unwrap(), discarded, "seed {seed}");
        for (index, (_, receiver)) in channels.iter().enumerate() {
            let own = kept.iter().filter(|it| it.1 == Some(index)).map(|it| it.0);
            assert!(std::iter::from_fn(|| receiver.try_recv().ok()).eq(own), "seed {seed}");
        }
    }

    #[test]
    fn each_value_goes_back_to_its_own_channel_in_order() {
        (0..if cfg!(miri) { 3 } else { 300 }).for_each(compare);
    }
}
