//! The types that operators return, in terms of the mechanisms. `F` is the upstream, and `C` the
//! closure.

use std::array;
use std::convert::Infallible;

use futures_util::stream;

use super::concurrent::Concurrent;
use super::concurrent::combine::{Combine, Side, Slot, Update};
use super::concurrent::cursor::Reading;
use super::concurrent::drains::{AsTheyCome, Results};
use super::concurrent::lanes::Lane;
use super::concurrent::producers::{Pair, Single, Spread, Switch};
use super::concurrent::timed::Timed;
use super::concurrent::zip::Zip;
use super::inline::accumulate::Accumulate;
use super::inline::block::Emitting;
use super::inline::chain::Chain;
use super::inline::expand::{Expanded, Labelled, ToBlock, ToFuture, ToVerdict, WithLabel};
use super::inline::once::{Kept, Once};
use super::inline::source::FromStream;
use super::inline::step::Stepped;
use super::terminal::Terminal;
use super::{Flow, FlowOutput};

pub(super) type Item<F> = <F as Flow>::Item;
pub(super) type Error<F> = <F as Flow>::Error;

/// A step that cannot fail.
pub(super) type Step<F, Op> = Stepped<F, Op, Error<F>>;
pub(super) type Awaited<F, C, Fut, M, E> = Expanded<F, ToFuture<C, M>, Once<Fut, M>, E>;
pub(super) type Judged<F, C, Fut> = Expanded<F, ToVerdict<C>, Once<Fut, Kept<Item<F>>>, Error<F>>;
pub(super) type Scanned<F, A, C, Fut> =
    Chain<FromStream<stream::Iter<array::IntoIter<A, 1>>>, Accumulate<F, A, C, Fut>, Error<F>>;
pub(super) type Transformed<F, C, Fut, M, U, E> =
    Emitting<Expanded<F, ToBlock<C, M, U>, Once<Fut, M>, E>, U, E>;

pub(super) type Windowed<F, W> = Concurrent<Single<F>, Timed<W>, Item<F>, Error<F>>;
pub(super) type Switched<F, Op, G, E> =
    Concurrent<Switch<F, Op, G, Item<F>>, AsTheyCome, Item<G>, E>;
pub(super) type SeveralAtOnce<F, C, Fut, M, U, E> = Concurrent<
    Spread<F, Labelled<ToFuture<C, M>>, WithLabel<Once<Fut, M>>, Item<F>>,
    Results<U>,
    (usize, U),
    E,
>;

pub(super) type Merge<F, G, E> = Concurrent<Pair<Lane<F>, Lane<G>>, AsTheyCome, Item<F>, E>;
pub(super) type Zipped<F, G, E> = Concurrent<Single<G>, Zip<F, Item<F>>, Item<G>, E>;
pub(super) type Combined<F, G, A, B, E> = Concurrent<
    Pair<Side<F, A, Update<A, B>>, Side<G, B, Update<A, B>>>,
    Combine<(Slot<A>, Slot<B>)>,
    Update<A, B>,
    E,
>;

/// A terminal whose step emits a `T`, and which gives an `R`.
pub(super) type Collect<F, Op, T, R> = Terminal<Step<F, Op>, T, FlowOutput<R, Error<F>>>;
pub(super) type Effects<F, E> = Terminal<F, Infallible, FlowOutput<(), E>>;
pub(super) type Read<F, C, Fut, R> = Terminal<
    Concurrent<Single<F>, Reading<C, Fut, Item<F>>, Item<F>, Error<F>>,
    R,
    FlowOutput<R, Error<F>>,
>;
