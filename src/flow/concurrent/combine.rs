//! The latest values of several flows.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::drains::pump;
use super::lanes::Lane;
use super::producers::Pair;
use super::queue::{Buffering, Queue};
use super::{Concurrent, Drain};
use crate::channel::Overflow;
use crate::flow::engine::{Flowed, Fresh, Held, Sink};
use crate::flow::inline::step::Stepped;
use crate::flow::inline::steps::Hold;
use crate::flow::{Flow, FlowError, Joins, Never};

/// One flow's latest value.
pub struct Slot<T>(Fresh<Option<Held<T>>>);

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Fresh::default())
    }
}

impl<T> Clone for Slot<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T: Clone> Slot<T> {
    #[inline]
    fn show(&mut self) -> Option<T> {
        let latest = self.0.get().as_mut()?;
        latest.take_origin();
        Some(latest.get().clone())
    }
}

/// The latest value of each of several flows.
pub trait Latest<Update> {
    type Item;

    /// Gives the number of the flow that it came from.
    fn update(&mut self, update: Update) -> usize;

    /// Only once every flow has had a value.
    fn snapshot(&mut self) -> Option<Self::Item>;
}

impl<T: Clone> Latest<(usize, Held<T>)> for Vec<Slot<T>> {
    type Item = Vec<T>;

    fn update(&mut self, (index, value): (usize, Held<T>)) -> usize {
        value.supersede(self[index].0.get());
        index
    }

    fn snapshot(&mut self) -> Option<Vec<T>> {
        self.iter_mut().map(Slot::show).collect()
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

pub(in crate::flow) fn combined<P, L, U, E>(
    sides: P,
    latest: L,
    flows: usize,
) -> Concurrent<P, Combine<L>, U, E> {
    let drain = Combine { latest, heard_in: vec![0; flows], unheard: flows, round: 0 };
    Concurrent::new(sides, Buffering::Given(flows, Overflow::Wait), drain)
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
        pump(queue, sink, cx, |queue, sink, cx| {
            loop {
                let mut next = Some(queue.take()?);
                *round += 1;
                while let Some(update) = next {
                    let flow = latest.update(update);
                    let before = std::mem::replace(&mut heard_in[flow], *round);
                    *unheard -= usize::from(before == 0);
                    next = (before != *round).then(|| queue.take()).flatten();
                }
                if *unheard == 0 {
                    return latest.snapshot().map(|values| sink.emit(values, None, cx));
                }
            }
        })
    }
}

/// A value of one of the flows in a tuple.
pub enum Update<A, B, C = Never, D = Never, E = Never> {
    A(Held<A>),
    B(Held<B>),
    C(Held<C>),
    D(Held<D>),
    E(Held<E>),
}

pub(in crate::flow) type Side<F, T, U> = Lane<Stepped<F, Hold<T, U>, Never>>;

pub(in crate::flow) fn side<F, T, U>(flow: F, label: fn(Held<T>) -> U) -> Side<F, T, U> {
    Lane::new(Some(Stepped::new(flow, Hold(label))))
}

/// The error types of several flows, as nested pairs.
pub trait Errors {
    type Joined: FlowError;
}

impl Errors for () {
    type Joined = Never;
}

impl<E: Joins<Rest::Joined>, Rest: Errors> Errors for (E, Rest) {
    type Joined = E::Error;
}

/// A tuple of two to five flows that [`combine`](crate::flow::combine) takes. Their values are `Clone`, and
/// those that can fail have one error type.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tuple of two to five flows",
    note = "for a shared or state flow, call `as_flow()`; for any number of flows of one type, use `combine_all`"
)]
pub trait Combines {
    #[doc(hidden)]
    type Combined: Flow;

    #[doc(hidden)]
    fn combined(self) -> Self::Combined;
}

macro_rules! nest {
    (errors) => { () };
    (errors $first:ty $(, $rest:ty)*) => { ($first, nest!(errors $($rest),*)) };
    (types $last:ty) => { $last };
    (types $first:ty, $($rest:ty),+) => { Pair<$first, nest!(types $($rest),+)> };
    (values $last:expr) => { $last };
    (values $first:expr, $($rest:expr),+) => { Pair::new($first, nest!(values $($rest),+)) };
}

macro_rules! tuples {
    ($($update:ty: ($($index:tt $flow:ident $item:ident),+);)*) => {$(
        impl<$($item: Clone),+> Latest<$update> for ($(Slot<$item>,)+) {
            type Item = ($($item,)+);

            #[inline]
            fn update(&mut self, update: $update) -> usize {
                match update {
                    $(Update::$item(value) => (value.supersede(self.$index.0.get()), $index).1,)+
                    #[allow(unreachable_patterns)]
                    _ => unreachable!("the other variants have no values"),
                }
            }

            #[inline]
            fn snapshot(&mut self) -> Option<Self::Item> {
                Some(($(self.$index.show()?,)+))
            }
        }

        impl<$($flow: Flow<Item = $item>, $item: Clone),+> Combines for ($($flow,)+)
        where
            nest!(errors $($flow::Error),+): Errors,
        {
            type Combined = Concurrent<
                nest!(types $(Side<$flow, $item, $update>),+),
                Combine<($(Slot<$item>,)+)>,
                $update,
                <nest!(errors $($flow::Error),+) as Errors>::Joined,
            >;

            fn combined(self) -> Self::Combined {
                let sides = nest!(values $(side(self.$index, Update::$item)),+);
                combined(sides, Default::default(), [$($index),+].len())
            }
        }
    )*};
}

tuples! {
    Update<A, B>: (0 FA A, 1 FB B);
    Update<A, B, C>: (0 FA A, 1 FB B, 2 FC C);
    Update<A, B, C, D>: (0 FA A, 1 FB B, 2 FC C, 3 FD D);
    Update<A, B, C, D, E>: (0 FA A, 1 FB B, 2 FC C, 3 FD D, 4 FE E);
}
