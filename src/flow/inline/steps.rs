//! What each operator that needs no waiting does with a value.

use std::fmt::Debug;

use super::step::{Step, Stepping};
use crate::flow::Ending;
use crate::flow::engine::{Fresh, Held, Source, Stock, clone_recipe, hold};
use crate::sys::send::Send;

/// For a step that passes values on as they are.
macro_rules! unchanged {
    () => {
        type Item = T;

        #[inline]
        fn source(source: Source<'_, T>) -> Source<'_, T> {
            source
        }
    };
}

#[derive(Clone)]
pub struct Map<C>(pub C);

impl<T, U, C: FnMut(T) -> U> Step<T> for Map<C> {
    type Item = U;

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<U> {
        Ok(Some(self.0(item)))
    }
}

#[derive(Clone)]
pub struct TryMap<C>(pub C);

impl<T, U, E: Debug + Send + 'static, C: FnMut(T) -> Result<U, E>> Step<T> for TryMap<C> {
    type Item = U;

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<U> {
        self.0(item).map(Some).map_err(hold)
    }
}

#[derive(Clone)]
pub struct Filter<C>(pub C);

impl<T, C: FnMut(&T) -> bool> Step<T> for Filter<C> {
    unchanged!();

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<T> {
        Ok(self.0(&item).then_some(item))
    }
}

#[derive(Clone)]
pub struct FilterMap<C>(pub C);

impl<T, U, C: FnMut(T) -> Option<U>> Step<T> for FilterMap<C> {
    type Item = U;

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<U> {
        Ok(self.0(item))
    }
}

#[derive(Clone)]
pub struct OnEach<C>(pub C);

impl<T, R: Ending, C: FnMut(&T) -> R> Step<T> for OnEach<C> {
    unchanged!();

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<T> {
        self.0(&item).into_result().map(|()| Some(item))
    }
}

/// Pairs each value with a number, which grows by `stride`.
#[derive(Clone)]
pub struct Numbered {
    pub next: usize,
    pub stride: usize,
}

impl<T> Step<T> for Numbered {
    type Item = (usize, T);

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<(usize, T)> {
        let number = self.next;
        self.next += self.stride;
        Ok(Some((number, item)))
    }
}

/// A value that comes after the end is left for another reader of its channel.
#[inline]
fn pass_or_return<T>(is_wanted: bool, item: T, source: Source<'_, T>) -> Option<T> {
    if is_wanted { Some(item) } else { (Held::new(item, source), None).1 }
}

/// Wraps each value with its origin, for a stage that would otherwise lose track of that.
pub struct Hold<T, U>(pub fn(Held<T>) -> U);

impl<T, U> Clone for Hold<T, U> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<T, U> Step<T> for Hold<T, U> {
    type Item = U;

    #[inline]
    fn step(&mut self, item: T, source: Source<'_, T>) -> Stepping<U> {
        Ok(Some(self.0(Held::new(item, source))))
    }
}

#[derive(Clone)]
pub struct Take(pub usize);

impl<T> Step<T> for Take {
    unchanged!();

    #[inline]
    fn step(&mut self, item: T, source: Source<'_, T>) -> Stepping<T> {
        // An emit that was cancelled half way may be followed by another.
        let is_wanted = self.0.checked_sub(1).map(|left| self.0 = left).is_some();
        Ok(pass_or_return(is_wanted, item, source))
    }

    #[inline]
    fn is_done(&self) -> bool {
        self.0 == 0
    }
}

#[derive(Clone)]
pub struct TakeWhile<C> {
    pub wanted: C,
    /// Whether the first value that is not wanted is emitted too.
    pub inclusive: bool,
    pub is_done: bool,
}

impl<T, C: FnMut(&T) -> bool> Step<T> for TakeWhile<C> {
    unchanged!();

    #[inline]
    fn step(&mut self, item: T, source: Source<'_, T>) -> Stepping<T> {
        let was_done = self.is_done;
        self.is_done = was_done || !(self.wanted)(&item);
        Ok(pass_or_return(!self.is_done || (self.inclusive && !was_done), item, source))
    }

    #[inline]
    fn is_done(&self) -> bool {
        self.is_done
    }
}

#[derive(Clone)]
pub struct Skip(pub usize);

impl<T> Step<T> for Skip {
    unchanged!();

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<T> {
        Ok(self.0.checked_sub(1).map(|left| self.0 = left).is_none().then_some(item))
    }
}

#[derive(Clone)]
pub struct SkipWhile<C>(pub Option<C>);

impl<T, C: FnMut(&T) -> bool> Step<T> for SkipWhile<C> {
    unchanged!();

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<T> {
        self.0.take_if(|skips| !skips(&item));
        Ok(self.0.is_none().then_some(item))
    }
}

#[derive(Clone)]
pub struct Distinct<T, C> {
    pub last: Option<T>,
    pub are_same: C,
}

impl<T: Clone, C: FnMut(&T, &T) -> bool> Step<T> for Distinct<T, C> {
    unchanged!();

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<T> {
        let repeats = self.last.as_ref().is_some_and(|last| (self.are_same)(last, &item));
        Ok((!repeats).then(|| self.last.insert(item).clone()))
    }
}

#[derive(Clone)]
pub struct DistinctKey<K, C> {
    pub last: Option<K>,
    pub key: C,
}

impl<T, K: PartialEq, C: FnMut(&T) -> K> Step<T> for DistinctKey<K, C> {
    unchanged!();

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<T> {
        let key = Some((self.key)(&item));
        Ok((key != self.last).then(|| {
            self.last = key;
            item
        }))
    }
}

pub struct Chunked<T> {
    chunk: Fresh<Stock<T>>,
    size: usize,
}

clone_recipe!(Chunked<; T> { chunk, size });

impl<T> Chunked<T> {
    pub(in crate::flow) fn new(size: usize) -> Self {
        Self { chunk: Fresh::default(), size }
    }
}

impl<T> Step<T> for Chunked<T> {
    type Item = Vec<T>;

    #[inline]
    fn step(&mut self, item: T, source: Source<'_, T>) -> Stepping<Vec<T>> {
        let chunk = self.chunk.get();
        chunk.push(item, source);
        Ok((chunk.len() == self.size).then(|| chunk.take_all()))
    }

    fn end(&mut self) -> Option<Vec<T>> {
        let chunk = self.chunk.get();
        (!chunk.is_empty()).then(|| chunk.take_all())
    }
}

/// Emits a copy of the total of a [`Fold`] or a [`Reduce`] each time that it changes.
#[derive(Clone)]
pub struct Running<Op>(pub Op);

pub trait Total<T>: Step<T> {
    fn total(&self) -> Option<&Self::Item>;
}

impl<T, Op: Total<T, Item: Clone>> Step<T> for Running<Op> {
    type Item = Op::Item;

    fn begin(&mut self) -> Option<Op::Item> {
        self.0.total().cloned()
    }

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<Op::Item> {
        self.0.step(item, None).map(|_| self.0.total().cloned())
    }
}

#[derive(Clone)]
pub struct Fold<A, C> {
    pub total: Option<A>,
    pub add: C,
}

impl<T, A, C: FnMut(A, T) -> A> Step<T> for Fold<A, C> {
    type Item = A;

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<A> {
        self.total = self.total.take().map(|total| (self.add)(total, item));
        Ok(None)
    }

    fn end(&mut self) -> Option<A> {
        self.total.take()
    }
}

impl<T, A, C: FnMut(A, T) -> A> Total<T> for Fold<A, C> {
    fn total(&self) -> Option<&A> {
        self.total.as_ref()
    }
}

#[derive(Clone)]
pub struct Reduce<T, C> {
    pub total: Option<T>,
    pub add: C,
}

impl<T, C: FnMut(T, T) -> T> Step<T> for Reduce<T, C> {
    type Item = T;

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<T> {
        self.total = Some(match self.total.take() {
            Some(total) => (self.add)(total, item),
            None => item,
        });
        Ok(None)
    }

    fn end(&mut self) -> Option<T> {
        self.total.take()
    }
}

impl<T, C: FnMut(T, T) -> T> Total<T> for Reduce<T, C> {
    fn total(&self) -> Option<&T> {
        self.total.as_ref()
    }
}
