//! The `Flow` trait: the catalogue of operators and terminals. Each only picks a mechanism.
#![expect(clippy::type_complexity, reason = "an opaque type would not be `Clone`")]

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::Hash;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context as TaskContext, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::concurrent::Concurrent;
use super::concurrent::buffer::{Buffer, Merged};
use super::concurrent::combine::{Update, combined, side};
use super::concurrent::cursor::Reading;
use super::concurrent::drains::{AsTheyCome, Results};
use super::concurrent::elsewhere::FlowOn;
use super::concurrent::lanes::Lane;
use super::concurrent::producers::{Pair, Retires, Single, Spread, Switch};
use super::concurrent::queue::Buffering;
use super::concurrent::timed::{Batch, Debounce, Sample, Throttle, Timed};
use super::concurrent::zip::Zip;
use super::engine::{Flowed, Sink};
use super::hot::sharing::{self, FirstState, LocallyShareable, Shareable, SharedError, Target};
use super::inline::accumulate::Accumulate;
use super::inline::block::{Block, Emitting};
use super::inline::chain::{Catch, Chain, MapErr};
use super::inline::completion::{OnCompletion, OnCompletionLocal};
use super::inline::expand::{
    Expanded, Labelled, OwnBlock, ToBlock, ToEffect, ToEmitting, ToFlow, ToFuture, ToVerdict,
};
use super::inline::once::{Ends, Fallible, GoesOn, Once, Optional, Passed, Value};
use super::inline::retry::{Recovers, Retry, Waits};
use super::inline::step::Stepped;
use super::inline::steps::{
    Chunked, Distinct, DistinctKey, Filter, FilterMap, Fold, Map, Numbered, OnEach, Reduce,
    Running, Skip, SkipWhile, Take, TakeWhile, TryMap,
};
use super::inline::until::TakeUntil;
use super::inline::watchdog::Watchdog;
use super::shapes::{
    Awaited, Collect, Combined, Effects, Judged, Merge, Read, Scanned, SeveralAtOnce, Step,
    Switched, Transformed, Windowed, Zipped,
};
use super::terminal::{self, Count, Decide, ForEach, Gather, GroupBy, Sole, Terminal};
use super::{
    Absorbs, Backoff, BoxFlow, BoxFlowOnce, Cursor, Emitter, Ending, FlowError, FlowOutput,
    FlowStream, Hosts, Joins, LocalBoxFlow, LocalBoxFlowOnce, Never, Raises, SharedFlow,
    SharingStarted, StateFlow, TimesOut, flow, iter, launching,
};
use crate::block::TimedOut;
use crate::channel::{Overflow, Receiver};
use crate::job::Context;
use crate::job::{Job, Outcome};
use crate::retry::Rules;
use crate::retry::rules::Decides;
use crate::scope::Spawner;
use crate::sys::send::{Send, Sync};
use crate::time::Delay;

/// A cold sequence of values, which may wait between them and may end in a failure.
///
/// Write one with [`flow`](super::flow()); the trait is not for implementing. An operator's result can
/// be cloned, sent and shared whenever its upstream and its closure can, and all of them may borrow,
/// except where a `'static` bound says otherwise.
///
/// | Group | Methods |
/// |---|---|
/// | Change values | [`map`](Self::map), [`filter`](Self::filter), [`filter_map`](Self::filter_map), [`on_each`](Self::on_each), each also `_async`; [`try_map`](Self::try_map), [`transform`](Self::transform), [`flat_map`](Self::flat_map), [`scan`](Self::scan), [`enumerate`](Self::enumerate), [`chunked`](Self::chunked), [`distinct_until_changed`](Self::distinct_until_changed) |
/// | Take a part | [`take`](Self::take), [`take_while`](Self::take_while), [`take_until`](Self::take_until), [`skip`](Self::skip), [`skip_while`](Self::skip_while) |
/// | Start and end | [`on_start`](Self::on_start), [`on_empty`](Self::on_empty), [`on_completion`](Self::on_completion), [`chain`](Self::chain), [`catch`](Self::catch), [`retry`](Self::retry), [`map_err`](Self::map_err) |
/// | Run ahead | [`buffer`](Self::buffer), [`conflate`](Self::conflate), [`flow_on`](Self::flow_on), [`map_concurrent`](Self::map_concurrent), [`flat_map_merge`](Self::flat_map_merge), [`map_latest`](Self::map_latest), [`flat_map_latest`](Self::flat_map_latest) |
/// | Join | [`merge`](Self::merge), [`zip`](Self::zip), [`combine`](Self::combine) |
/// | By the clock | [`debounce`](Self::debounce), [`sample`](Self::sample), [`throttle`](Self::throttle), [`batch`](Self::batch), [`timeout`](Self::timeout) |
/// | Terminals | [`for_each`](Self::for_each), [`with_cursor`](Self::with_cursor), [`to_vec`](Self::to_vec), [`collect`](Self::collect), [`first`](Self::first), [`find`](Self::find), [`fold`](Self::fold), [`count`](Self::count), [`any`](Self::any) and others |
/// | Hand over | [`launch_in`](Self::launch_in), [`produce_in`](Self::produce_in), [`share_in`](Self::share_in), [`state_in`](Self::state_in), [`into_stream`](Self::into_stream), [`boxed`](Self::boxed) |
///
/// A terminal is a future. It gives a plain value if `Error` is [`Never`], and else a `Result`.
///
/// # If the compiler cannot prove a task `Send`
/// - "Not general enough" or "higher-ranked lifetime error", from an `async fn` that takes a flow:
///   name the flow's types, as in `impl Flow<Item = T, Error = E>` with `E: Debug + Send + 'static`
///   or a concrete error, where a bare `F: Flow` leaves them to be worked out.
/// - "Overflow", from more than a dozen operators that run ahead or clean up: put a
///   [`boxed_once`](Self::boxed_once) in the middle of the chain.
///
/// # Cancellation
/// Cancelling a terminal cancels the collector's work on the present value, and then the upstream,
/// and the caller waits for both to unwind. Work that was running ahead is cancelled at once, and
/// buffered values are dropped, or go back to [their channel](super::from_channel).
#[must_use = "a flow does nothing until it is collected"]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a flow",
    note = "make one with `flow::iter`, `flow::from_stream` or `flow::from_async`; for a shared or state flow, call `subscribe` or `as_flow`"
)]
pub trait Flow: Sized {
    /// The values.
    type Item;
    /// The failure, or [`Never`].
    type Error: FlowError;

    #[doc(hidden)]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<Self::Item>,
        cx: &mut TaskContext<'_>,
    ) -> Poll<Flowed>;

    /// The buffer that this flow ends in, which a later one fuses with.
    #[doc(hidden)]
    fn buffering(&mut self) -> Option<&mut Buffering> {
        None
    }

    /// Changes each value.
    fn map<U, C: FnMut(Self::Item) -> U>(self, change: C) -> Step<Self, Map<C>> {
        Stepped::new(self, Map(change))
    }

    /// Like [`map`](Self::map), one awaited call at a time.
    #[doc(alias = "then")]
    fn map_async<C, Fut>(self, change: C) -> Awaited<Self, C, Fut, Value, Self::Error>
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future,
    {
        Expanded::new(self, ToFuture(change, Value))
    }

    /// Like [`map`](Self::map), and an `Err` fails the flow.
    fn try_map<U, E, C>(self, change: C) -> Stepped<Self, TryMap<C>, E>
    where
        C: FnMut(Self::Item) -> Result<U, E>,
        Self::Error: Raises<E>,
    {
        Stepped::new(self, TryMap(change))
    }

    /// Like [`map_async`](Self::map_async), and an `Err` fails the flow.
    fn try_map_async<U, E, C, Fut>(self, change: C) -> Awaited<Self, C, Fut, Fallible, E>
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future<Output = Result<U, E>>,
        Self::Error: Raises<E>,
    {
        Expanded::new(self, ToFuture(change, Fallible))
    }

    /// Keeps the values that are `wanted`.
    #[doc(alias = "filterNot")]
    fn filter<C: FnMut(&Self::Item) -> bool>(self, wanted: C) -> Step<Self, Filter<C>> {
        Stepped::new(self, Filter(wanted))
    }

    /// Like [`filter`](Self::filter), for a test that awaits. It is given a clone.
    fn filter_async<C, Fut>(self, wanted: C) -> Judged<Self, C, Fut>
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future<Output = bool>,
        Self::Item: Clone,
    {
        Expanded::new(self, ToVerdict(wanted, false))
    }

    /// Changes each value, and leaves out those that give `None`.
    #[doc(alias = "mapNotNull", alias = "filterNotNull", alias = "filterIsInstance")]
    fn filter_map<U, C: FnMut(Self::Item) -> Option<U>>(
        self,
        change: C,
    ) -> Step<Self, FilterMap<C>> {
        Stepped::new(self, FilterMap(change))
    }

    /// Like [`filter_map`](Self::filter_map), one awaited call at a time.
    fn filter_map_async<U, C, Fut>(self, change: C) -> Awaited<Self, C, Fut, Optional, Self::Error>
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future<Output = Option<U>>,
    {
        Expanded::new(self, ToFuture(change, Optional))
    }

    /// Calls `action` with each value before passing it on. It returns `()`, or a `Result` whose
    /// `Err` fails the flow.
    #[doc(alias = "inspect")]
    fn on_each<R: Ending, E, C>(self, action: C) -> Stepped<Self, OnEach<C>, E>
    where
        C: FnMut(&Self::Item) -> R,
        Self::Error: Absorbs<R, Error = E>,
    {
        Stepped::new(self, OnEach(action))
    }

    /// Like [`on_each`](Self::on_each), for an action that awaits. It is given a clone.
    fn on_each_async<R: Ending, E, C, Fut>(
        self,
        action: C,
    ) -> Expanded<Self, ToEffect<C>, Once<Fut, Passed<Self::Item>>, E>
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future<Output = R>,
        Self::Item: Clone,
        Self::Error: Absorbs<R, Error = E>,
    {
        Expanded::new(self, ToEffect(action))
    }

    /// Runs `block` for each value, to emit any number of others. It returns `()` or a `Result`.
    ///
    /// ```
    /// use coscope::flow::{self, Flow};
    ///
    /// # coscope::test::run_test(async {
    /// let steps = flow::iter(["a", "b"]).transform(async |name, out| {
    ///     out.emit(format!("{name} started")).await;
    ///     out.emit(format!("{name} done")).await;
    /// });
    /// assert_eq!(steps.count().await, 4);
    /// # });
    /// ```
    fn transform<U, R: Ending, E, C, Fut>(self, block: C) -> Transformed<Self, C, Fut, Ends, U, E>
    where
        C: FnMut(Self::Item, Emitter<U>) -> Fut,
        Fut: Future<Output = R>,
        Self::Error: Absorbs<R, Error = E>,
    {
        Emitting::new(|out| Expanded::new(self, ToBlock { block, finish: Ends, out }))
    }

    /// Like [`transform`](Self::transform), and it ends when `block` returns false.
    fn transform_while<U, C, Fut>(
        self,
        block: C,
    ) -> Transformed<Self, C, Fut, GoesOn, U, Self::Error>
    where
        C: FnMut(Self::Item, Emitter<U>) -> Fut,
        Fut: Future<Output = bool>,
    {
        Emitting::new(|out| Expanded::new(self, ToBlock { block, finish: GoesOn, out }))
    }

    /// Collects the flow that `inner` makes of each value, one after another.
    #[doc(alias = "flatMapConcat", alias = "flattenConcat", alias = "flatten")]
    fn flat_map<G: Flow, E, C>(self, inner: C) -> Expanded<Self, ToFlow<C>, G, E>
    where
        C: FnMut(Self::Item) -> G,
        Self::Error: Joins<G::Error, Error = E>,
    {
        Expanded::new(self, ToFlow(inner))
    }

    /// Pairs each value with its index.
    #[doc(alias = "withIndex", alias = "collectIndexed")]
    fn enumerate(self) -> Step<Self, Numbered> {
        Stepped::new(self, Numbered { next: 0, stride: 1 })
    }

    /// Emits `initial`, and then each total of a [`fold`](Self::fold).
    #[doc(alias = "runningFold")]
    fn scan<A: Clone, C>(self, initial: A, add: C) -> Step<Self, Running<Fold<A, C>>>
    where
        C: FnMut(A, Self::Item) -> A,
    {
        Stepped::new(self, Running(Fold { total: Some(initial), add }))
    }

    /// Like [`scan`](Self::scan), one awaited call at a time.
    fn scan_async<A: Clone, C, Fut>(self, initial: A, add: C) -> Scanned<Self, A, C, Fut>
    where
        C: FnMut(A, Self::Item) -> Fut,
        Fut: Future<Output = A>,
    {
        Chain::new(
            iter([initial.clone()]),
            Accumulate::new(self, initial, add, Some(A::clone)),
            false,
        )
    }

    /// Emits each total of a [`reduce`](Self::reduce), starting with the first value.
    fn running_reduce<C>(self, add: C) -> Step<Self, Running<Reduce<Self::Item, C>>>
    where
        C: FnMut(Self::Item, Self::Item) -> Self::Item,
        Self::Item: Clone,
    {
        Stepped::new(self, Running(Reduce { total: None, add }))
    }

    /// Groups the values in `Vec`s of `size`; the last may be shorter. A failure drops the partial
    /// chunk, where [`batch`](Self::batch) emits it.
    ///
    /// # Panics
    /// If `size` is zero.
    #[doc(alias = "chunks")]
    #[track_caller]
    fn chunked(self, size: usize) -> Step<Self, Chunked<Self::Item>> {
        assert!(size > 0, "`chunked` needs a size of at least 1");
        Stepped::new(self, Chunked::new(size))
    }

    /// Leaves out each value that equals the one before.
    #[doc(alias = "dedup")]
    fn distinct_until_changed(
        self,
    ) -> Step<Self, Distinct<Self::Item, fn(&Self::Item, &Self::Item) -> bool>>
    where
        Self::Item: PartialEq + Clone,
    {
        self.distinct_until_changed_with(PartialEq::eq)
    }

    /// Leaves out each value whose `key` equals that of the last one emitted.
    fn distinct_until_changed_by<K: PartialEq, C>(self, key: C) -> Step<Self, DistinctKey<K, C>>
    where
        C: FnMut(&Self::Item) -> K,
    {
        Stepped::new(self, DistinctKey { last: None, key })
    }

    /// Leaves out each value for which `are_same(last emitted, value)` holds.
    fn distinct_until_changed_with<C>(self, are_same: C) -> Step<Self, Distinct<Self::Item, C>>
    where
        C: FnMut(&Self::Item, &Self::Item) -> bool,
        Self::Item: Clone,
    {
        Stepped::new(self, Distinct { last: None, are_same })
    }

    /// Ends right after `count` values, once the upstream has been cancelled and has cleaned up. With
    /// zero the upstream never starts.
    fn take(self, count: usize) -> Step<Self, Take> {
        Stepped::new(self, Take(count))
    }

    /// Ends at the first value that is not `wanted`.
    fn take_while<C: FnMut(&Self::Item) -> bool>(self, wanted: C) -> Step<Self, TakeWhile<C>> {
        Stepped::new(self, TakeWhile { wanted, inclusive: false, is_done: false })
    }

    /// Like [`take_while`](Self::take_while), for a test that awaits. It is given a clone.
    fn take_while_async<C, Fut>(self, wanted: C) -> Judged<Self, C, Fut>
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future<Output = bool>,
        Self::Item: Clone,
    {
        Expanded::new(self, ToVerdict(wanted, true))
    }

    /// Like [`take_while`](Self::take_while), and emits that value too.
    fn take_while_inclusive<C>(self, wanted: C) -> Step<Self, TakeWhile<C>>
    where
        C: FnMut(&Self::Item) -> bool,
    {
        Stepped::new(self, TakeWhile { wanted, inclusive: true, is_done: false })
    }

    /// Completes when `signal` does, even if the upstream is idle: that is cancelled, once the collector
    /// has finished with its present value. Straight after the source it is a clean way to stop a
    /// pipeline, since the stages below finish their work and flush their batches.
    fn take_until<Fut: Future>(self, signal: Fut) -> TakeUntil<Self, Fut> {
        TakeUntil::new(self, signal)
    }

    /// Leaves out the first `count` values.
    #[doc(alias = "drop")]
    fn skip(self, count: usize) -> Step<Self, Skip> {
        Stepped::new(self, Skip(count))
    }

    /// Leaves out values until the first that is not `unwanted`.
    #[doc(alias = "dropWhile")]
    fn skip_while<C: FnMut(&Self::Item) -> bool>(self, unwanted: C) -> Step<Self, SkipWhile<C>> {
        Stepped::new(self, SkipWhile(Some(unwanted)))
    }

    /// Goes on with `next` once this flow has completed.
    fn chain<G: Flow<Item = Self::Item>, E>(self, next: G) -> Chain<Self, G, E>
    where
        Self::Error: Joins<G::Error, Error = E>,
    {
        Chain::new(self, next, false)
    }

    /// Runs `block`, which may emit, before the upstream starts. It returns `()` or a `Result`.
    #[doc(alias = "onSubscription")]
    fn on_start<R: Ending, E, C, Fut>(
        self,
        block: C,
    ) -> Chain<Block<C, Fut, Self::Item, R::Error>, Self, E>
    where
        C: FnOnce(Emitter<Self::Item>) -> Fut,
        Fut: Future<Output = R>,
        Self::Error: Absorbs<R, Error = E>,
    {
        Chain::new(flow(block), self, false)
    }

    /// Runs `block`, which may emit, if the upstream completes with no value. It returns `()` or a
    /// `Result`.
    fn on_empty<R: Ending, E, C, Fut>(
        self,
        block: C,
    ) -> Chain<Self, Block<C, Fut, Self::Item, R::Error>, E>
    where
        C: FnOnce(Emitter<Self::Item>) -> Fut,
        Fut: Future<Output = R>,
        Self::Error: Absorbs<R, Error = E>,
    {
        Chain::new(self, flow(block), true)
    }

    /// Runs `cleanup` once the upstream has ended in any way, as [`finally`](crate::finally) does:
    /// exactly once for each collection that starts, and is not cancelled. It returns `()` or a `Result`; the
    /// first failure wins.
    ///
    /// When the collector stops early or gives an `Err`, the outcome is a cancellation whose
    /// [cause](crate::CancelCause) is `Unwanted` or `Failure`. To emit after a success, use
    /// [`chain`](Self::chain).
    fn on_completion<R: Ending, E, C, Fut>(self, cleanup: C) -> OnCompletion<Self, C, Self::Item, E>
    where
        C: FnOnce(Outcome) -> Fut + Send + 'static,
        Fut: Future<Output = R> + Send + 'static,
        Self::Error: Absorbs<R, Error = E>,
    {
        OnCompletion::new(self, cleanup)
    }

    /// Like [`on_completion`](Self::on_completion), for a cleanup that is not `Send`.
    ///
    /// # Panics
    /// If it is collected where [`Spawner::launch_local`] would panic.
    fn on_completion_local<R: Ending, E, C, Fut>(
        self,
        cleanup: C,
    ) -> OnCompletionLocal<Self, C, Self::Item, E>
    where
        C: FnOnce(Outcome) -> Fut + 'static,
        Fut: Future<Output = R> + 'static,
        Self::Error: Absorbs<R, Error = E>,
    {
        OnCompletionLocal::local(self, cleanup)
    }

    /// Runs `recover`, which may emit, if the upstream fails. If that returns `()` the flow cannot
    /// fail any more, and with a `Result` it fails with the new error.
    ///
    /// Panics, cancellation and failures further down are not caught. A failure of the upstream
    /// while it is being stopped or cancelled goes to the failure handler.
    ///
    /// ```
    /// use coscope::flow::{self, Flow};
    ///
    /// # coscope::test::run_test(async {
    /// let readings = flow::iter([10, 20]).chain(flow::fail("unplugged"));
    /// let shown = readings.catch(async |_error, out| out.emit(-1).await);
    /// assert_eq!(shown.to_vec().await, [10, 20, -1]);
    /// # });
    /// ```
    fn catch<R: Ending, C, Fut>(self, recover: C) -> Catch<Self, C, Fut, Self::Item, R::Error>
    where
        C: FnOnce(Self::Error, Emitter<Self::Item>) -> Fut,
        Fut: Future<Output = R>,
    {
        Catch::new(self, recover)
    }

    /// Changes the failure. On a flow that cannot fail, `map_err(|never| match never {})` gives it
    /// any error type.
    fn map_err<E: FlowError, C: FnOnce(Self::Error) -> E>(self, convert: C) -> MapErr<Self, C> {
        MapErr::new(self, convert)
    }

    /// Collects the upstream again, from its beginning, when it fails: as often as a count says, or
    /// as a [`Backoff`] does. Panics, cancellation and failures further down are not retried.
    /// An attempt that fails while it is being cancelled fails the flow.
    ///
    /// The count and the waits start afresh after a [healthy attempt](Backoff::reset_after), so a feed that
    /// loses its connection now and then goes on for ever.
    fn retry<R>(self, backoff: impl Into<Backoff<R>>) -> Retry<Self, R, Waits, Delay, Self::Item>
    where
        Self: Clone,
        R: Rules<Self::Error>,
    {
        Retry::new(self, backoff.into(), Waits)
    }

    /// Like [`retry`](Self::retry). `decide` gets the failure and the number of retries since the last healthy
    /// attempt, and gives the wait, or `None` to fail.
    fn retry_when<C>(self, decide: C) -> Retry<Self, Decides<C>, Waits, Delay, Self::Item>
    where
        Self: Clone,
        C: FnMut(&Self::Error, u32) -> Option<Duration>,
    {
        self.retry(Backoff::from(u32::MAX).with_rules(|()| Decides(decide)))
    }

    /// Like [`retry_when`](Self::retry_when), for a block that may await and emit. The next attempt begins when
    /// it returns `Ok`, and an `Err` fails the flow.
    ///
    /// ```
    /// use coscope::flow::{self, Flow};
    /// use std::time::Duration;
    ///
    /// # coscope::test::run_test(async {
    /// let feed = flow::iter(["news"]).chain(flow::fail("offline"));
    /// let shown = feed.retry_when_async(async |error, retries, out| {
    ///     if retries == 1 {
    ///         return Err(error);
    ///     }
    ///     out.emit("reconnecting").await;
    ///     coscope::delay(Duration::from_secs(1)).await;
    ///     Ok(())
    /// });
    /// assert_eq!(shown.take(3).to_vec().await, Ok(vec!["news", "reconnecting", "news"]));
    /// # });
    /// ```
    fn retry_when_async<C, Fut>(self, recover: C) -> Retry<Self, (), Recovers<C>, Fut, Self::Item>
    where
        Self: Clone,
        C: FnMut(Self::Error, u32, Emitter<Self::Item>) -> Fut,
        Fut: Future<Output = Result<(), Self::Error>>,
    {
        Retry::new(self, u32::MAX.into(), Recovers(recover))
    }

    /// Lets the upstream run on while the collector is busy, until `capacity` values are waiting and
    /// it has made one more. Both stay in the collector's task. A failure comes after the buffered
    /// values.
    ///
    /// Straight after another buffer it adds to that one's size. It sets the size, which is otherwise
    /// 64, of a [`channel_flow`](super::channel_flow), [`flow_on`](Self::flow_on),
    /// [`merge`](Self::merge), [`flat_map_merge`](Self::flat_map_merge) or `_latest` operator before
    /// it, and of a `flow_on`, `produce_in` or `share_in` after it.
    fn buffer(self, capacity: usize) -> Buffer<Self, Self::Item> {
        self.buffer_with(capacity, Overflow::Wait)
    }

    /// Like [`buffer`](Self::buffer), with a policy for when it is full. One that drops replaces the
    /// buffers before it, and turns a capacity of zero into one.
    fn buffer_with(self, capacity: usize, overflow: Overflow) -> Buffer<Self, Self::Item> {
        Buffer::new(self, Buffering::Given(capacity, overflow))
    }

    /// Never holds the upstream up: a busy collector gets the latest value next.
    fn conflate(self) -> Buffer<Self, Self::Item> {
        Buffer::new(self, Buffering::CONFLATED)
    }

    /// Runs the upstream with `context` added: a dispatcher, a name, or several elements. The
    /// collector's own context does not change.
    ///
    /// With a dispatcher the upstream is a child that runs there in parallel, up to 64 values ahead. It stays in
    /// lockstep if there is none, or if the collector is running on that dispatcher with nothing else in its
    /// task, and no [buffer](Self::buffer) is asked for.
    fn flow_on(self, context: impl Into<Context>) -> FlowOn<Self, Self::Item>
    where
        Self: Send + 'static,
        Self::Item: Send + 'static,
    {
        FlowOn::new(self, context.into())
    }

    /// Like [`map_async`](Self::map_async), with up to `limit` calls under way, and results in the
    /// order of their values. A limit of zero counts as one.
    ///
    /// The calls go on while the collector is busy. A result counts against the limit until the
    /// collector takes it. They run in the collector's task, and may borrow; wrap them in
    /// [`in_parallel`](crate::in_parallel) to use other cores. If the upstream fails, the calls that
    /// have started finish, and their results come first.
    #[doc(alias = "buffered")]
    fn map_concurrent<U, C, Fut>(
        self,
        limit: usize,
        change: C,
    ) -> SeveralAtOnce<Self, C, Fut, Value, U, Self::Error>
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future<Output = U>,
    {
        several_at_once(self, limit, ToFuture(change, Value), true)
    }

    /// Like [`map_concurrent`](Self::map_concurrent), with results in the order that they are ready.
    #[doc(alias = "buffer_unordered")]
    fn map_unordered<U, C, Fut>(
        self,
        limit: usize,
        change: C,
    ) -> SeveralAtOnce<Self, C, Fut, Value, U, Self::Error>
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future<Output = U>,
    {
        several_at_once(self, limit, ToFuture(change, Value), false)
    }

    /// Like [`map_concurrent`](Self::map_concurrent). The first `Err` cancels the other calls at once,
    /// and fails the flow after the results that were next in order.
    fn try_map_concurrent<U, E, C, Fut>(
        self,
        limit: usize,
        change: C,
    ) -> SeveralAtOnce<Self, C, Fut, Fallible, U, E>
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future<Output = Result<U, E>>,
        Self::Error: Raises<E>,
    {
        several_at_once(self, limit, ToFuture(change, Fallible), true)
    }

    /// Like [`try_map_concurrent`](Self::try_map_concurrent), with results in the order that they are
    /// ready.
    fn try_map_unordered<U, E, C, Fut>(
        self,
        limit: usize,
        change: C,
    ) -> SeveralAtOnce<Self, C, Fut, Fallible, U, E>
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future<Output = Result<U, E>>,
        Self::Error: Raises<E>,
    {
        several_at_once(self, limit, ToFuture(change, Fallible), false)
    }

    /// Collects up to `limit` inner flows at once, into one [buffer](Self::buffer). At the limit the
    /// upstream waits. A limit of one, or zero, makes it [`flat_map`](Self::flat_map).
    ///
    /// The first failure cancels the rest, and comes after the buffered values.
    #[doc(alias = "flattenMerge")]
    fn flat_map_merge<G: Flow, E, C>(
        self,
        limit: usize,
        inner: C,
    ) -> Merged<Self, ToFlow<C>, G, Self::Item, G::Item, E>
    where
        C: FnMut(Self::Item) -> G,
        Self::Error: Joins<G::Error, Error = E>,
    {
        Merged::new(self, ToFlow(inner), limit)
    }

    /// Collects the inner flow of the latest value, into a [buffer](Self::buffer). A new value cancels
    /// that flow, and waits for its cleanup before the next one starts.
    ///
    /// It also waits for a call that cannot be stopped, such as [`blocking`](crate::blocking). Nothing that the
    /// cancelled flow gives reaches the collector: a value is dropped, and an error goes to the failure handler.
    #[doc(alias = "switch_map")]
    fn flat_map_latest<G: Flow, E, C>(self, inner: C) -> Switched<Self, ToFlow<C>, G, E>
    where
        C: FnMut(Self::Item) -> G,
        Self::Error: Joins<G::Error, Error = E>,
    {
        Concurrent::new(Switch::new(self, ToFlow(inner)), Buffering::Unspecified, AsTheyCome)
    }

    /// Like [`transform`](Self::transform), but a new value cancels the block for the one before, as in
    /// [`flat_map_latest`](Self::flat_map_latest).
    fn transform_latest<U, R: Ending, E, C, Fut>(
        self,
        block: C,
    ) -> Concurrent<Switch<Self, ToEmitting<C, U>, OwnBlock<Fut, U>, Self::Item>, AsTheyCome, U, E>
    where
        C: FnMut(Self::Item, Emitter<U>) -> Fut,
        Fut: Future<Output = R>,
        Self::Error: Absorbs<R, Error = E>,
    {
        let latest = Switch::new(self, ToEmitting(block, PhantomData));
        Concurrent::new(latest, Buffering::Unspecified, AsTheyCome)
    }

    /// Like [`map_async`](Self::map_async), but a new value cancels the call for the one before, as
    /// in [`flat_map_latest`](Self::flat_map_latest).
    fn map_latest<C, Fut>(
        self,
        change: C,
    ) -> Switched<Self, ToFuture<C, Value>, Once<Fut, Value>, Self::Error>
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future,
    {
        Concurrent::new(
            Switch::new(self, ToFuture(change, Value)),
            Buffering::Unspecified,
            AsTheyCome,
        )
    }

    /// Like [`map_latest`](Self::map_latest), and an `Err` fails the flow.
    fn try_map_latest<U, E, C, Fut>(
        self,
        change: C,
    ) -> Concurrent<
        Switch<Self, ToFuture<C, Fallible>, Once<Fut, Fallible>, Self::Item>,
        AsTheyCome,
        U,
        E,
    >
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future<Output = Result<U, E>>,
        Self::Error: Raises<E>,
    {
        let latest = Switch::new(self, ToFuture(change, Fallible));
        Concurrent::new(latest, Buffering::Unspecified, AsTheyCome)
    }

    /// The values of both flows as they come, through a [buffer](Self::buffer). It ends when both
    /// have. A failure cancels the other flow, and comes after the buffered values.
    fn merge<G: Flow<Item = Self::Item>, E>(self, other: G) -> Merge<Self, G, E>
    where
        Self::Error: Joins<G::Error, Error = E>,
    {
        let sides = Pair::new(Lane::new(Some(self)), Lane::new(Some(other)));
        Concurrent::new(sides, Buffering::Unspecified, AsTheyCome)
    }

    /// Pairs the values of two flows in order. `other` runs at most one value ahead. When either ends
    /// or fails, the other is cancelled.
    fn zip<G: Flow, E>(self, other: G) -> Zipped<Self, G, E>
    where
        Self::Error: Joins<G::Error, Error = E>,
    {
        Concurrent::new(Single::new(other), Buffering::RENDEZVOUS, Zip::new(self))
    }

    /// Pairs the latest values of two flows whenever one changes, once both have had a value. Changes
    /// that are ready together make one pair. It ends when both have; a failure cancels the other.
    /// For more flows, see [`combine`](super::combine).
    #[doc(alias = "combineLatest", alias = "combineTransform")]
    fn combine<G: Flow<Item: Clone>, E>(self, other: G) -> Combined<Self, G, Self::Item, G::Item, E>
    where
        Self::Item: Clone,
        Self::Error: Joins<G::Error, Error = E>,
    {
        combined(Pair::new(side(self, Update::A), side(other, Update::B)), Default::default(), 2)
    }

    /// Emits a value once it has been the latest for `quiet`. The last one is emitted as soon as the
    /// upstream completes, and is dropped if that fails. With zero, every value passes.
    fn debounce(self, quiet: Duration) -> Windowed<Self, Debounce<Self::Item, Duration>> {
        windowed(self, Buffering::RENDEZVOUS, Debounce::new(quiet))
    }

    /// Like [`debounce`](Self::debounce), with a wait that depends on the value.
    fn debounce_by<C>(self, quiet: C) -> Windowed<Self, Debounce<Self::Item, C>>
    where
        C: FnMut(&Self::Item) -> Duration,
    {
        windowed(self, Buffering::RENDEZVOUS, Debounce::new(quiet))
    }

    /// Every `period`, emits the latest value if there is a new one. It ends with the upstream, so a
    /// value after the last tick is dropped; [`throttle`](Self::throttle) keeps it.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    fn sample(self, period: Duration) -> Windowed<Self, Sample<Self::Item>> {
        assert!(!period.is_zero(), "`sample` needs a period that is not zero");
        windowed(self, Buffering::CONFLATED, Sample::new(period))
    }

    /// Emits the first value at once, and later ones at least `period` apart. With zero, every value
    /// passes that the collector is free for.
    ///
    /// | `too_soon` | A value that comes too soon |
    /// |---|---|
    /// | `Wait` | waits its turn, and holds the upstream up |
    /// | `DropOldest` | replaces the one that is waiting, so the last is never lost |
    /// | `DropLatest` | is dropped |
    #[doc(alias = "throttleFirst", alias = "throttleLatest", alias = "rate_limit")]
    fn throttle(
        self,
        period: Duration,
        too_soon: Overflow,
    ) -> Windowed<Self, Throttle<Self::Item>> {
        let too_soon = if period.is_zero() { Overflow::Wait } else { too_soon };
        windowed(self, Buffering::Given(0, too_soon), Throttle::new(period, too_soon))
    }

    /// Emits a `Vec` when it has `size` values, or when its first has waited for `wait`. None is
    /// empty. A partial batch is emitted before the end, and before a failure. With no wait, a batch
    /// is whatever is ready. Cancellation drops a partial batch; [`take_until`](Self::take_until) does not.
    ///
    /// # Panics
    /// If `size` is zero.
    #[doc(alias = "chunks_timeout", alias = "bufferTimeout")]
    #[track_caller]
    fn batch(self, size: usize, wait: Duration) -> Windowed<Self, Batch<Self::Item>> {
        assert!(size > 0, "`batch` needs a size of at least 1");
        windowed(self, Buffering::RENDEZVOUS, Batch::new(size, wait))
    }

    /// Fails with a [`TimedOut`], once the upstream has unwound, if that keeps a free collector
    /// waiting for `limit`. With zero it fails at once. An upstream with no buffer runs one value ahead.
    #[track_caller]
    fn timeout<E>(mut self, limit: Duration) -> Watchdog<Buffer<Self, Self::Item>, E>
    where
        Self::Error: TimesOut<Error = E>,
    {
        let has_default = self.buffering().is_some_and(|own| *own == Buffering::Unspecified);
        let more = if has_default { Buffering::Unspecified } else { Buffering::RENDEZVOUS };
        Watchdog::new(Buffer::new(self, more), TimedOut::new(limit))
    }

    /// Calls `action` with each value. It returns `()`, or a `Result` whose `Err` ends the collection.
    fn for_each<R: Ending, E: FlowError, C>(
        self,
        action: C,
    ) -> Effects<Stepped<Self, ForEach<C>, E>, E>
    where
        C: FnMut(Self::Item) -> R,
        Self::Error: Absorbs<R, Error = E>,
    {
        terminal::effects(Stepped::new(self, ForEach(action)))
    }

    /// Like [`for_each`](Self::for_each), one awaited call at a time. For a body that changes local
    /// variables or breaks out, use [`with_cursor`](Self::with_cursor).
    fn for_each_async<R: Ending, E: FlowError, C, Fut>(
        self,
        action: C,
    ) -> Effects<Awaited<Self, C, Fut, Ends, E>, E>
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future<Output = R>,
        Self::Error: Absorbs<R, Error = E>,
    {
        terminal::effects(Expanded::new(self, ToFuture(action, Ends)))
    }

    /// Like [`for_each_async`](Self::for_each_async), but a new value cancels the call for the one
    /// before, and waits for its cleanup.
    ///
    /// Cancelled code runs on to its next suspension, as after a [`blocking`](crate::blocking) call. To act only on
    /// results that are not stale, make the call in [`map_latest`](Self::map_latest), and act in `for_each`.
    #[doc(alias = "collectLatest")]
    fn for_each_latest<R: Ending, E: FlowError, C, Fut>(
        self,
        action: C,
    ) -> Effects<
        Concurrent<
            Switch<Self, ToFuture<C, Ends>, Once<Fut, Ends>, Self::Item>,
            AsTheyCome,
            Infallible,
            E,
        >,
        E,
    >
    where
        C: FnMut(Self::Item) -> Fut,
        Fut: Future<Output = R>,
        Self::Error: Absorbs<R, Error = E>,
    {
        let latest = Switch::new(self, ToFuture(action, Ends));
        terminal::effects(Concurrent::new(latest, Buffering::RENDEZVOUS, AsTheyCome))
    }

    /// Runs `body` with a [`Cursor`] over the values, and gives its output.
    ///
    /// However the body ends, the flow is then stopped, and its cleanup awaited. What runs ahead in
    /// the flow keeps running while the body is busy. If the flow fails, the body is cancelled when it
    /// asks for the next value, and the failure is the result.
    ///
    /// ```
    /// use coscope::flow::{self, Flow};
    ///
    /// # coscope::test::run_test(async {
    /// let mut total = 0;
    /// let sum_to_ten = flow::iter(1..).with_cursor(async |numbers| {
    ///     while let Some(number) = numbers.next().await {
    ///         total += number;
    ///         if total >= 10 {
    ///             return number;
    ///         }
    ///     }
    ///     0
    /// });
    /// assert_eq!((sum_to_ten.await, total), (4, 10));
    /// # });
    /// ```
    #[doc(alias = "cursor")]
    fn with_cursor<R, C, Fut>(mut self, body: C) -> Read<Self, C, Fut, R>
    where
        C: FnOnce(Cursor<Self::Item>) -> Fut,
        Fut: Future<Output = R>,
    {
        let buffering = Buffering::surrender(self.buffering()).unwrap_or(Buffering::Lockstep);
        terminal::only(Concurrent::new(Single::new(self), buffering, Reading::new(body)))
    }

    /// Gathers the values in any collection: a set, a map from pairs, a `String`.
    #[doc(alias = "toSet", alias = "toCollection", alias = "associate", alias = "associateBy")]
    fn collect<C: Default + Extend<Self::Item>>(self) -> Collect<Self, Gather<C>, C, C> {
        terminal::only(Stepped::new(self, Gather::default()))
    }

    /// Gathers the values in a `Vec`.
    #[doc(alias = "toList")]
    fn to_vec(self) -> Collect<Self, Gather<Vec<Self::Item>>, Vec<Self::Item>, Vec<Self::Item>> {
        self.collect()
    }

    /// Gathers the values by `key`, each group in order of arrival.
    fn group_by<K: Eq + Hash, C: FnMut(&Self::Item) -> K>(
        self,
        key: C,
    ) -> Collect<
        Self,
        GroupBy<K, Self::Item, C>,
        HashMap<K, Vec<Self::Item>>,
        HashMap<K, Vec<Self::Item>>,
    > {
        terminal::only(Stepped::new(self, GroupBy { groups: HashMap::new(), key }))
    }

    /// The first value, if there is one. The upstream is stopped there.
    #[doc(alias = "firstOrNull")]
    fn first(self) -> Collect<Self, Take, Self::Item, Option<Self::Item>> {
        terminal::last(self.take(1))
    }

    /// The first value that is `wanted`, if there is one. The upstream is stopped there.
    fn find<C: FnMut(&Self::Item) -> bool>(
        self,
        wanted: C,
    ) -> Collect<Step<Self, Filter<C>>, Take, Self::Item, Option<Self::Item>> {
        self.filter(wanted).first()
    }

    /// The last value, if there is one.
    #[doc(alias = "lastOrNull")]
    fn last(self) -> Terminal<Self, Self::Item, FlowOutput<Option<Self::Item>, Self::Error>> {
        terminal::last(self)
    }

    /// The value, if there is exactly one. The upstream is stopped at a second.
    #[doc(alias = "singleOrNull")]
    fn single(self) -> Collect<Self, Sole<Self::Item>, Self::Item, Option<Self::Item>> {
        terminal::last(Stepped::new(self, Sole { first: None, has_second: false }))
    }

    /// Adds each value to a total that starts as `initial`.
    fn fold<A, C: FnMut(A, Self::Item) -> A>(
        self,
        initial: A,
        add: C,
    ) -> Collect<Self, Fold<A, C>, A, A> {
        terminal::only(Stepped::new(self, Fold { total: Some(initial), add }))
    }

    /// Like [`fold`](Self::fold), one awaited call at a time.
    fn fold_async<A, C, Fut>(
        self,
        initial: A,
        add: C,
    ) -> Terminal<Accumulate<Self, A, C, Fut>, A, FlowOutput<A, Self::Error>>
    where
        C: FnMut(A, Self::Item) -> Fut,
        Fut: Future<Output = A>,
    {
        terminal::only(Accumulate::new(self, initial, add, None))
    }

    /// Like [`fold`](Self::fold), starting from the first value, if there is one.
    fn reduce<C>(
        self,
        add: C,
    ) -> Collect<Self, Reduce<Self::Item, C>, Self::Item, Option<Self::Item>>
    where
        C: FnMut(Self::Item, Self::Item) -> Self::Item,
    {
        terminal::last(Stepped::new(self, Reduce { total: None, add }))
    }

    /// How many values there are.
    fn count(self) -> Collect<Self, Count, usize, usize> {
        terminal::only(Stepped::new(self, Count(0)))
    }

    /// Whether some value passes `test`. The upstream is stopped at the first that does.
    #[doc(alias = "none")]
    fn any<C: FnMut(Self::Item) -> bool>(self, test: C) -> Collect<Self, Decide<C>, bool, bool> {
        terminal::only(Stepped::new(self, Decide { test, decisive: true, is_decided: false }))
    }

    /// Whether every value passes `test`. The upstream is stopped at the first that does not.
    fn all<C: FnMut(Self::Item) -> bool>(self, test: C) -> Collect<Self, Decide<C>, bool, bool> {
        terminal::only(Stepped::new(self, Decide { test, decisive: false, is_decided: false }))
    }

    /// Collects the flow, for its effects, in a child of `scope`. Its failure is that child's.
    #[track_caller]
    fn launch_in(self, scope: &Spawner<impl Hosts<Self::Error>>) -> Job
    where
        Self: Send + 'static,
    {
        scope.launch(launching::effects(self, scope))
    }

    /// Like [`launch_in`](Self::launch_in), for a flow that is not `Send`.
    ///
    /// # Panics
    /// Where [`Spawner::launch_local`] does.
    #[track_caller]
    fn launch_in_local(self, scope: &Spawner<impl Hosts<Self::Error>>) -> Job
    where
        Self: 'static,
    {
        scope.launch_local(launching::effects(self, scope))
    }

    /// Collects the flow into a channel, in a child of `scope`, as [`Spawner::produce`] does. The
    /// channel holds 64 values, or is the [buffer](Self::buffer) before it. If all its values come unchanged from
    /// [one channel](super::from_channel), those that it discards go to that channel's hook.
    ///
    /// A child that is cancelled before its first turn still runs the flow's [cleanup](Self::on_completion).
    #[track_caller]
    fn produce_in(self, scope: &Spawner<impl Hosts<Self::Error>>) -> Receiver<Self::Item>
    where
        Self: Send + 'static,
        Self::Item: Send + 'static,
    {
        launching::produce(self, scope)
    }

    /// Collects the flow once, in a child of `scope`, for any number of subscribers. New ones are
    /// first given the latest `replay` values. The slowest may be 64 values behind, or `replay` if that
    /// is more; after a [buffer](Self::buffer), `replay` and its size.
    ///
    /// `started` says when the upstream runs, and whether its completion ends the subscriptions. They get its
    /// failure in an `Arc`. One that no present subscriber receives goes to the failure handler.
    /// The child is cancelled when the last handle and subscription have been dropped, which closes
    /// the shared flow, as any cancellation of it does. If it panics, so do the subscribers that this
    /// has not cancelled.
    ///
    /// ```
    /// use coscope::flow::{self, Flow, Lazily};
    ///
    /// # coscope::test::run_test(coscope::scope(async |s| {
    /// let prices = flow::iter([3, 5]).share_in(&s, Lazily, 0);
    /// let (chart, table) = (prices.subscribe(), prices.subscribe());
    /// assert_eq!(coscope::join((chart.to_vec(), table.count())).await, (vec![3, 5], 2));
    /// # }));
    /// ```
    #[track_caller]
    fn share_in(
        mut self,
        scope: &Spawner<impl Hosts<Never>>,
        started: impl SharingStarted<Self>,
        replay: usize,
    ) -> SharedFlow<Self::Item, SharedError<Self>>
    where
        Self: Shareable,
    {
        let target = Target::shared(&mut self, replay);
        sharing::launch(self, scope, started, target)
    }

    /// Like [`share_in`](Self::share_in), for a state that is `initial` until the upstream emits.
    #[track_caller]
    fn state_in(
        self,
        scope: &Spawner<impl Hosts<Never>>,
        started: impl SharingStarted<Self>,
        initial: Self::Item,
    ) -> StateFlow<Self::Item, SharedError<Self>>
    where
        Self: Shareable,
        Self::Item: PartialEq,
    {
        StateFlow(sharing::launch(self, scope, started, Target::state(Some(initial))))
    }

    /// Like [`share_in`](Self::share_in), for a flow or values that are not `Send`.
    ///
    /// # Panics
    /// Where [`Spawner::launch_local`] does.
    #[track_caller]
    fn share_in_local(
        mut self,
        scope: &Spawner<impl Hosts<Never>>,
        started: impl SharingStarted<Self>,
        replay: usize,
    ) -> SharedFlow<Self::Item, SharedError<Self>>
    where
        Self: LocallyShareable,
    {
        let target = Target::shared(&mut self, replay);
        sharing::launch_local(self, scope, started, target)
    }

    /// Like [`state_in`](Self::state_in), for a flow or values that are not `Send`.
    ///
    /// # Panics
    /// Where [`Spawner::launch_local`] does.
    #[track_caller]
    fn state_in_local(
        self,
        scope: &Spawner<impl Hosts<Never>>,
        started: impl SharingStarted<Self>,
        initial: Self::Item,
    ) -> StateFlow<Self::Item, SharedError<Self>>
    where
        Self: LocallyShareable,
        Self::Item: PartialEq,
    {
        StateFlow(sharing::launch_local(self, scope, started, Target::state(Some(initial))))
    }

    /// Like an eager [`state_in`](Self::state_in) with no initial value: it waits for the first. It
    /// gives `None`, or the failure, if the upstream ends before that.
    ///
    /// # Cancellation
    /// The child is cancelled.
    #[track_caller]
    fn state_in_when_ready(
        self,
        scope: &Spawner<impl Hosts<Never>>,
    ) -> BoxFuture<'static, FirstState<Self::Item, SharedError<Self>>>
    where
        Self: Shareable,
        Self::Item: PartialEq,
    {
        sharing::first_state(self, scope)
    }

    /// A `Stream`, for code that takes one. For a loop of your own, prefer
    /// [`with_cursor`](Self::with_cursor).
    #[track_caller]
    fn into_stream(self) -> FlowStream<Self, Self::Item> {
        FlowStream::new(self)
    }

    /// Hides the flow's type. Clones of the result share the one allocation.
    fn boxed<'a>(self) -> BoxFlow<'a, Self::Item, Self::Error>
    where
        Self: Clone + Send + Sync + 'a,
    {
        BoxFlow::new(self)
    }

    /// Like [`boxed`](Self::boxed), for a flow that cannot be cloned.
    fn boxed_once<'a>(self) -> BoxFlowOnce<'a, Self::Item, Self::Error>
    where
        Self: Send + 'a,
    {
        BoxFlowOnce::erasing(self)
    }

    /// Like [`boxed`](Self::boxed), for a flow that is not `Send`.
    fn boxed_local<'a>(self) -> LocalBoxFlow<'a, Self::Item, Self::Error>
    where
        Self: Clone + 'a,
    {
        LocalBoxFlow::new(self)
    }

    /// Like [`boxed_once`](Self::boxed_once), for a flow that is not `Send`.
    fn boxed_once_local<'a>(self) -> LocalBoxFlowOnce<'a, Self::Item, Self::Error>
    where
        Self: 'a,
    {
        LocalBoxFlowOnce::erasing(self)
    }
}

fn windowed<F: Flow, W>(upstream: F, buffering: Buffering, window: W) -> Windowed<F, W> {
    Concurrent::new(Single::new(upstream), buffering, Timed::new(window))
}

fn several_at_once<F: Flow, C, Fut, M, U, E>(
    upstream: F,
    limit: usize,
    op: ToFuture<C, M>,
    keeps_order: bool,
) -> SeveralAtOnce<F, C, Fut, M, U, E> {
    let calls = Spread::new(upstream, Labelled::new(op), limit, Retires::WhenTheDrainSays);
    Concurrent::new(calls, Buffering::Given(usize::MAX, Overflow::Wait), Results::new(keeps_order))
}
