//! The downstream sides of concurrent flows that have no clock.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::Drain;
use super::queue::Queue;
use crate::flow::engine::{Flowed, Handled, Sink, checkpoint};

/// Calls `emit_next` for as long as it finds something in the queue to emit.
#[inline(always)]
pub(super) fn pump<T, U, S: Sink<U>>(
    queue: &mut Queue<T>,
    sink: &mut S,
    cx: &mut Context<'_>,
    mut emit_next: impl FnMut(&mut Queue<T>, &mut S, &mut Context<'_>) -> Option<Handled>,
) -> Poll<Flowed> {
    ready!(sink.resume(cx))?;
    loop {
        ready!(checkpoint(cx));
        match emit_next(queue, sink, cx) {
            Some(handled) => ready!(handled)?,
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
        pump(queue, sink, cx, |queue, sink, cx| {
            queue.take_with(|item, source| sink.emit(item, source, cx))
        })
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

    #[inline]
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
        let polled = pump(queue, sink, cx, |queue, sink, cx| {
            let result = self.next(queue)?;
            queue.retired += 1;
            Some(sink.emit(result, None, cx))
        });
        if queue.retired != retired && polled.is_pending() {
            queue.stir(cx);
        }
        polled
    }
}
