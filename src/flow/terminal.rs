//! Running a flow to its end. A terminal is a step that emits its result, and a future that keeps it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::Hash;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::engine::{HANDLED, Handled, Held, Sink, Source};
use super::inline::expand::{Expanded, ToFuture};
use super::inline::once::{Ends, Once};
use super::inline::step::{Step, Stepping};
use super::{Ending, Flow, FlowError, FlowOutput, Never};
use crate::job::Undelivered;

pin_project! {
    /// The future of a terminal, which gives an `R`.
    #[must_use = "futures do nothing unless awaited"]
    pub struct Terminal<F, T, R> {
        #[pin]
        flow: Option<F>,
        last: Last<T>,
        finish: fn(Result<Option<T>, Undelivered>) -> R,
    }
}

type Giving<F, T> = Terminal<F, <F as Flow>::Item, FlowOutput<T, <F as Flow>::Error>>;

/// Gives the last value of `flow`, if it has one.
pub(super) fn last<F: Flow>(flow: F) -> Giving<F, Option<F::Item>> {
    Terminal { flow: Some(flow), last: Last(None), finish: F::Error::output }
}

/// For a flow that ends with a value whenever it does not fail.
pub(super) fn only<F: Flow>(flow: F) -> Giving<F, F::Item> {
    let finish = |ended: Result<Option<_>, _>| {
        F::Error::output(ended.map(|last| last.expect("a terminal's step emits its result")))
    };
    Terminal { flow: Some(flow), last: Last(None), finish }
}

/// For a flow that is run for its effects.
pub(super) fn effects<F: Flow>(flow: F) -> Giving<F, ()> {
    Terminal {
        flow: Some(flow),
        last: Last(None),
        finish: |ended| F::Error::output(ended.map(drop)),
    }
}

type Settling<F, C, Fut> = Expanded<F, ToFuture<C, Ends>, Once<Fut, Ends>, Never>;

/// Awaits `action` for each value, and gives the flow's failure as it travels.
pub(super) fn settle<F, C, Fut>(
    flow: F,
    action: C,
) -> Terminal<Settling<F, C, Fut>, Infallible, Result<(), Undelivered>> {
    let flow = Some(Expanded::new(flow, ToFuture(action, Ends)));
    Terminal { flow, last: Last(None), finish: |ended| ended.map(drop) }
}

impl<F: Flow<Item = T>, T, R> Future for Terminal<F, T, R> {
    type Output = R;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<R> {
        let mut this = self.project();
        let flow = this.flow.as_mut().as_pin_mut().expect("a flow was polled after it had ended");
        let failure = ready!(flow.poll_flow(this.last, cx)).err().and_then(|halt| halt.failure);
        this.flow.set(None);
        let last = this.last.0.take();
        Poll::Ready((this.finish)(failure.map_or_else(|| Ok(last.map(Held::into_value)), Err)))
    }
}

/// It holds its value, since a cancellation may come while the upstream is still cleaning up.
struct Last<T>(Option<Held<T>>);

impl<T> Sink<T> for Last<T> {
    #[inline]
    fn emit(&mut self, item: T, source: Source<'_, T>, _: &mut Context<'_>) -> Handled {
        match &mut self.0 {
            Some(last) => last.move_on(item, source),
            none => *none = Some(Held::new(item, source)),
        }
        HANDLED
    }
}

pub struct ForEach<C>(pub C);

impl<T, R: Ending, C: FnMut(T) -> R> Step<T> for ForEach<C> {
    type Item = Infallible;

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<Infallible> {
        self.0(item).into_result().map(|()| None)
    }
}

#[derive(Default)]
pub struct Gather<C>(pub C);

impl<T, C: Default + Extend<T>> Step<T> for Gather<C> {
    type Item = C;

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<C> {
        self.0.extend(Some(item));
        Ok(None)
    }

    fn end(&mut self) -> Option<C> {
        Some(mem::take(&mut self.0))
    }
}

pub struct Count(pub usize);

impl<T> Step<T> for Count {
    type Item = usize;

    #[inline]
    fn step(&mut self, _: T, _: Source<'_, T>) -> Stepping<usize> {
        self.0 += 1;
        Ok(None)
    }

    fn end(&mut self) -> Option<usize> {
        Some(self.0)
    }
}

/// Emits `decisive` as soon as `test` gives it, and else its opposite.
pub struct Decide<C> {
    pub test: C,
    pub decisive: bool,
    pub is_decided: bool,
}

impl<T, C: FnMut(T) -> bool> Step<T> for Decide<C> {
    type Item = bool;

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<bool> {
        self.is_decided = self.is_decided || (self.test)(item) == self.decisive;
        Ok(None)
    }

    #[inline]
    fn is_done(&self) -> bool {
        self.is_decided
    }

    fn end(&mut self) -> Option<bool> {
        Some(self.is_decided == self.decisive)
    }
}

pub struct Sole<T> {
    pub first: Option<T>,
    pub has_second: bool,
}

impl<T> Step<T> for Sole<T> {
    type Item = T;

    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<T> {
        self.has_second |= self.first.replace(item).is_some();
        Ok(None)
    }

    fn is_done(&self) -> bool {
        self.has_second
    }

    fn end(&mut self) -> Option<T> {
        self.first.take().filter(|_| !self.has_second)
    }
}

pub struct GroupBy<K, T, C> {
    pub groups: HashMap<K, Vec<T>>,
    pub key: C,
}

impl<K: Eq + Hash, T, C: FnMut(&T) -> K> Step<T> for GroupBy<K, T, C> {
    type Item = HashMap<K, Vec<T>>;

    #[inline]
    fn step(&mut self, item: T, _: Source<'_, T>) -> Stepping<Self::Item> {
        self.groups.entry((self.key)(&item)).or_default().push(item);
        Ok(None)
    }

    fn end(&mut self) -> Option<Self::Item> {
        Some(mem::take(&mut self.groups))
    }
}
