//! Pairing two flows. The first runs in lockstep with the collector, and the second one value ahead.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::queue::Queue;
use super::{Drain, refuse};
use crate::flow::Flow;
use crate::flow::engine::{
    Flowed, Fresh, Halt, Handled, Held, Parked, Sink, Source, Stop, clone_recipe,
};
use crate::frame::current;
use crate::job::CancelCause;

struct Waiting<T> {
    value: Option<Held<T>>,
    first: Parked,
    has_begun: bool,
    is_emitting: bool,
    /// What the collector said. Any other stop of the first flow goes no further.
    stop: Option<Stop>,
}

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self {
            value: None,
            first: Parked::default(),
            has_begun: false,
            is_emitting: false,
            stop: None,
        }
    }
}

pin_project! {
    pub struct Zip<A, T> {
        waiting: Fresh<Waiting<T>>,
        #[pin]
        first: A,
    }
}

clone_recipe!(Zip<A; T> { waiting, first });

impl<A, T> Zip<A, T> {
    pub(in crate::flow) fn new(first: A) -> Self {
        Self { waiting: Fresh::default(), first }
    }
}

impl<A: Flow<Item = T>, T, U> Drain<U> for Zip<A, T> {
    type Item = (T, U);
    const APPETITE: usize = 0;

    fn poll_drain(
        self: Pin<&mut Self>,
        queue: &mut Queue<U>,
        sink: &mut impl Sink<(T, U)>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let waiting = this.waiting.get();
        let is_cancelled = current::is_stopping();
        let refuses = is_cancelled && queue.is_spent();
        if queue.has_values() || refuses {
            waiting.first.wake_before_polling(cx);
        }
        let polled = this.first.poll_flow(&mut Pairing { waiting, queue, sink, refuses }, cx);
        if polled.is_pending() && queue.is_spent() && !waiting.is_emitting && !is_cancelled {
            let cause =
                if queue.has_failed() { CancelCause::Failure } else { CancelCause::Unwanted };
            current::cancel(cause);
        }
        polled
            .map(|flowed| flowed.or_else(|halt| Halt { stop: waiting.stop, ..halt }.into_flowed()))
    }
}

struct Pairing<'a, T, U, S> {
    waiting: &'a mut Waiting<T>,
    queue: &'a mut Queue<U>,
    sink: &'a mut S,
    refuses: bool,
}

impl<T, U, S: Sink<(T, U)>> Sink<T> for Pairing<'_, T, U, S> {
    #[inline]
    fn emit(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Handled {
        (self.waiting.value, self.waiting.has_begun) = (Some(Held::new(item, source)), true);
        self.resume(cx)
    }

    #[inline]
    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        let handled = match self.waiting.value.take().map(|value| (value, self.queue.take())) {
            None => self.sink.resume(cx),
            Some((value, Some(partner))) => self.sink.emit((value.into_value(), partner), None, cx),
            Some((value, None)) => {
                self.waiting.value = Some(value);
                if self.refuses {
                    return refuse(cx);
                }
                self.queue.want(1);
                return self.waiting.first.wait(cx);
            }
        };
        self.waiting.is_emitting = handled.is_pending();
        handled.map_err(|stop| *self.waiting.stop.insert(stop))
    }

    fn abort(&mut self) {
        self.sink.abort();
        (self.waiting.value, self.waiting.is_emitting) = (None, false);
    }

    #[inline]
    fn is_closing(&self) -> bool {
        // The first flow is started even if the second is empty.
        self.waiting.has_begun && self.queue.is_spent()
    }
}
