//! A fold whose closure awaits.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::flow::Flow;
use crate::flow::engine::{Flowed, Fresh, HANDLED, Handled, Sink, Source, clone_recipe};

pin_project! {
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Accumulate<F, A, C, Fut> {
        #[pin]
        adding: Fresh<Option<Fut>>,
        add: C,
        #[pin]
        upstream: F,
        // `None` while the future has it, and at the end.
        total: Option<A>,
        // Copies each total, to emit it. Without that only the last is emitted.
        copy: Option<fn(&A) -> A>,
        has_ended: bool,
    }
}

clone_recipe!(Accumulate<F, A, C; Fut> { adding, add, upstream, total, copy, has_ended });

impl<F, A, C, Fut> Accumulate<F, A, C, Fut> {
    pub(in crate::flow) fn new(upstream: F, initial: A, add: C, copy: Option<fn(&A) -> A>) -> Self {
        let adding = Fresh::default();
        Self { adding, add, upstream, total: Some(initial), copy, has_ended: false }
    }
}

fn take_total<A>(total: &mut Option<A>) -> A {
    total.take().expect(
        "the total of `fold_async` or `scan_async` was dropped with an `emit`, by another crate's \
         timeout or select: use coscope's, which let an `emit` finish",
    )
}

impl<F: Flow, A, C, Fut> Flow for Accumulate<F, A, C, Fut>
where
    C: FnMut(A, F::Item) -> Fut,
    Fut: Future<Output = A>,
{
    type Item = A;
    type Error = F::Error;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<A>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        if *this.has_ended {
            return sink.resume(cx).map_err(Into::into);
        }
        let (adding, add, total, copy) = (this.adding.pinned(), this.add, this.total, *this.copy);
        ready!(this.upstream.poll_flow(&mut Adder { adding, add, total, copy, sink }, cx))?;
        *this.has_ended = true;
        let last = copy.is_none().then(|| take_total(total));
        last.map_or(HANDLED, |last| sink.emit(last, None, cx)).map_err(Into::into)
    }
}

struct Adder<'a, A, C, Fut, S> {
    adding: Pin<&'a mut Option<Fut>>,
    add: &'a mut C,
    total: &'a mut Option<A>,
    copy: Option<fn(&A) -> A>,
    sink: &'a mut S,
}

impl<T, A, C, Fut, S: Sink<A>> Sink<T> for Adder<'_, A, C, Fut, S>
where
    C: FnMut(A, T) -> Fut,
    Fut: Future<Output = A>,
{
    #[inline]
    fn emit(&mut self, item: T, _: Source<'_, T>, cx: &mut Context<'_>) -> Handled {
        self.adding.set(Some((self.add)(take_total(self.total), item)));
        self.resume(cx)
    }

    #[inline]
    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        let Some(adding) = self.adding.as_mut().as_pin_mut() else { return self.sink.resume(cx) };
        let total = self.total.insert(ready!(adding.poll(cx)));
        self.adding.set(None);
        self.copy.map_or(HANDLED, |copy| self.sink.emit(copy(total), None, cx))
    }

    fn abort(&mut self) {
        self.sink.abort();
        self.adding.set(None);
    }

    #[inline]
    fn is_closing(&self) -> bool {
        self.sink.is_closing()
    }
}
