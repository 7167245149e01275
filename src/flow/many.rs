//! Joining more than two flows.

use std::convert::identity;
use std::vec;

use futures_util::stream;

use super::concurrent::Concurrent;
use super::concurrent::buffer::Merged;
use super::concurrent::combine::{Combine, Combines, Slot, combined};
use super::concurrent::producers::{Retires, Spread};
use super::engine::Held;
use super::inline::expand::{Labelled, ToFlow, WithLabel};
use super::inline::source::FromStream;
use super::inline::step::Stepped;
use super::inline::steps::Hold;
use super::{Flow, Never, iter};

type Listed<F> = FromStream<stream::Iter<vec::IntoIter<F>>>;
type AsItIs<F> = ToFlow<fn(F) -> F>;
type MergeAll<F, T, E> = Merged<Listed<F>, AsItIs<F>, F, F, T, E>;
type Holding<F, T> = Stepped<F, Hold<T, Held<T>>, Never>;
type CombineAll<F, T, E> = Concurrent<
    Spread<Listed<F>, Labelled<ToFlow<fn(F) -> Holding<F, T>>>, WithLabel<Holding<F, T>>, F>,
    Combine<Vec<Slot<T>>>,
    (usize, Held<T>),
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
    let op = Labelled::new(ToFlow((|flow| Stepped::new(flow, Hold(identity))) as _));
    let sides = Spread::new(iter(flows), op, usize::MAX, Retires::AtItsEnd);
    combined(sides, vec![Slot::default(); count], count)
}

/// Like [`Flow::combine`], for a tuple of up to five flows of different types.
///
/// ```
/// use coscope::flow::{self, Flow, MutableStateFlow};
///
/// # coscope::test::run_test(async {
/// let (name, age, agrees) = (MutableStateFlow::new("Ada"), MutableStateFlow::new(36), flow::iter([true]));
/// let form = flow::combine((name.as_flow(), age.as_flow(), agrees));
/// let is_valid = form.map(|(name, age, agrees)| !name.is_empty() && age >= 18 && agrees);
/// assert_eq!(is_valid.first().await, Some(true));
/// # });
/// ```
pub fn combine<Flows: Combines>(flows: Flows) -> Flows::Combined {
    flows.combined()
}
