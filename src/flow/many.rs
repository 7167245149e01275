//! Joining any number of flows of one type.

use std::convert::identity;
use std::vec;

use futures_util::stream;

use super::concurrent::Concurrent;
use super::concurrent::buffer::Merged;
use super::concurrent::drains::Combine;
use super::concurrent::producers::{Retires, Spread};
use super::concurrent::queue::Buffering;
use super::inline::expand::{Labelled, ToFlow, WithLabel};
use super::inline::source::FromStream;
use super::{Flow, iter};
use crate::channel::Overflow;

type Listed<F> = FromStream<stream::Iter<vec::IntoIter<F>>>;
type AsItIs<F> = ToFlow<fn(F) -> F>;
type MergeAll<F, T, E> = Merged<Listed<F>, AsItIs<F>, F, F, T, E>;
type CombineAll<F, T, E> = Concurrent<
    Spread<Listed<F>, Labelled<AsItIs<F>>, WithLabel<F>, F>,
    Combine<Vec<Option<T>>>,
    (usize, T),
    E,
>;

/// Like [`Flow::merge`], for any number of flows. With none it ends at once.
pub fn merge_all<F: Flow>(flows: impl IntoIterator<Item = F>) -> MergeAll<F, F::Item, F::Error> {
    Merged::new(iter(Vec::from_iter(flows)), ToFlow(identity), usize::MAX)
}

/// Like [`Flow::combine`], for any number of flows. With none it ends at once.
pub fn combine_all<F: Flow<Item: Clone>>(
    flows: impl IntoIterator<Item = F>,
) -> CombineAll<F, F::Item, F::Error> {
    let flows = Vec::from_iter(flows);
    let count = flows.len();
    let op = Labelled::new(ToFlow(identity as _));
    let producers = Spread::new(iter(flows), op, usize::MAX, Retires::AtItsEnd);
    let drain = Combine::new(vec![None; count], count);
    Concurrent::new(producers, Buffering::Given(count, Overflow::Wait), drain)
}
