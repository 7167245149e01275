//! The downstream sides of concurrent flows that have no clock.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::Either;

use super::Drain;
use super::queue::Queue;
use crate::flow::engine::{Flowed, Sink, checkpoint};

/// Emits what `next` makes of the queue, for as long as it makes anything.
#[inline]
fn pump<T, U>(
    queue: &mut Queue<T>,
    sink: &mut impl Sink<U>,
    cx: &mut Context<'_>,
    mut next: impl FnMut(&mut Queue<T>) -> Option<U>,
) -> Poll<Flowed> {
    ready!(sink.resume(cx))?;
    loop {
        ready!(checkpoint(cx));
        match next(queue) {
            Some(item) => ready!(sink.emit(item, cx))?,
            None if queue.is_spent() => return Poll::Ready(Ok(())),
            None => {
                queue.want(1);
                return Poll::Pending;
            }
        }
    }
}

#[derive(Clone)]
pub struct AsTheyCome;

impl<T> Drain<T> for AsTheyCome {
    type Item = T;
    const FUSES: bool = true;

    #[inline]
    fn poll_drain(
        self: Pin<&mut Self>,
        queue: &mut Queue<T>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        pump(queue, sink, cx, Queue::take)
    }
}

/// Takes the one value of each inner flow, and so makes room for another flow.
pub struct Results<T> {
    keeps_order: bool,
    /// The values from the next one on, as far as any is ready.
    early: VecDeque<Option<T>>,
}

impl<T> Results<T> {
    pub(in crate::flow) fn new(keeps_order: bool) -> Self {
        Self { keeps_order, early: VecDeque::new() }
    }

    fn next(&mut self, queue: &mut Queue<(usize, T)>) -> Option<T> {
        while self.early.front().is_none_or(Option::is_none) {
            let (number, value) = queue.take()?;
            let ahead = if self.keeps_order { number - queue.retired } else { 0 };
            if ahead == 0 && self.early.is_empty() {
                return Some(value);
            }
            if ahead >= self.early.len() {
                self.early.resize_with(ahead + 1, || None);
            }
            self.early[ahead] = Some(value);
        }
        self.early.pop_front()?
    }
}

impl<T> Clone for Results<T> {
    fn clone(&self) -> Self {
        Self::new(self.keeps_order)
    }
}

impl<T> Unpin for Results<T> {}

impl<T> Drain<(usize, T)> for Results<T> {
    type Item = T;

    fn poll_drain(
        mut self: Pin<&mut Self>,
        queue: &mut Queue<(usize, T)>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let retired = queue.retired;
        let polled =
            pump(queue, sink, cx, |queue| self.next(queue).inspect(|_| queue.retired += 1));
        if queue.retired != retired && polled.is_pending() {
            queue.stir(cx);
        }
        polled
    }
}

/// The latest value of each of several flows.
pub trait Latest<Update> {
    type Item;

    /// Gives the number of the flow that it came from.
    fn update(&mut self, update: Update) -> usize;

    /// Only once every flow has had a value.
    fn snapshot(&self) -> Option<Self::Item>;
}

impl<A: Clone, B: Clone> Latest<Either<A, B>> for (Option<A>, Option<B>) {
    type Item = (A, B);

    fn update(&mut self, update: Either<A, B>) -> usize {
        let index = usize::from(matches!(update, Either::Right(_)));
        match update {
            Either::Left(value) => self.0 = Some(value),
            Either::Right(value) => self.1 = Some(value),
        }
        index
    }

    fn snapshot(&self) -> Option<(A, B)> {
        self.0.clone().zip(self.1.clone())
    }
}

impl<T: Clone> Latest<(usize, T)> for Vec<Option<T>> {
    type Item = Vec<T>;

    fn update(&mut self, (index, value): (usize, T)) -> usize {
        self[index] = Some(value);
        index
    }

    fn snapshot(&self) -> Option<Vec<T>> {
        self.iter().cloned().collect()
    }
}

/// Folds the updates that are ready together into one output, up to the second from any one flow.
#[derive(Clone)]
pub struct Combine<L> {
    latest: L,
    /// For each flow, the latest round in which it had a value. Rounds count from one.
    heard_in: Vec<u64>,
    unheard: usize,
    round: u64,
}

impl<L> Combine<L> {
    pub(in crate::flow) fn new(latest: L, flows: usize) -> Self {
        Self { latest, heard_in: vec![0; flows], unheard: flows, round: 0 }
    }
}

impl<L> Unpin for Combine<L> {}

impl<U, L: Latest<U>> Drain<U> for Combine<L> {
    type Item = L::Item;
    const TAKES_TURNS: bool = true;

    fn poll_drain(
        self: Pin<&mut Self>,
        queue: &mut Queue<U>,
        sink: &mut impl Sink<L::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let Self { latest, heard_in, unheard, round } = self.get_mut();
        pump(queue, sink, cx, |queue| {
            loop {
                let mut next = Some(queue.take()?);
                *round += 1;
                while let Some(update) = next {
                    let before = std::mem::replace(&mut heard_in[latest.update(update)], *round);
                    *unheard -= usize::from(before == 0);
                    next = (before != *round).then(|| queue.take()).flatten();
                }
                if *unheard == 0 {
                    return latest.snapshot();
                }
            }
        })
    }
}
