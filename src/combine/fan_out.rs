//! Working through many items, a few at a time.

use std::collections::VecDeque;
use std::fmt::{self, Debug};
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::stream::{self, Stream};
use pin_project_lite::pin_project;

use super::group::{InGroup, group, group_frame};
use super::{Branch, Set};
use crate::block::{only_borrows, raise, resume};
use crate::frame::current;
use crate::job::{Site, Undelivered, budget, is_err};
use crate::scope::policy::{Plain, Spawns, Try};
use crate::sys::send::Send;

/// Calls `work` for each of `items`, with at most `limit` in flight. A limit of zero counts as one.
/// Finish with [`to_vec`](FanOut::to_vec) or [`for_each`](FanOut::for_each), or their `try_` forms.
///
/// Items are taken only as places come free, so memory follows the limit and not the input. The
/// work runs concurrently in the caller's task, and may borrow; wrap it in [`in_parallel`](crate::in_parallel) to use
/// other cores.
///
/// ```
/// use coscope::{fan_out, in_parallel};
///
/// # coscope::run_blocking(async {
/// let words = ["fan", "out"];
/// let borrowing = fan_out(&words, 16, async |word| word.len()).to_vec();
/// assert_eq!(borrowing.await, [3, 3]);
///
/// let parallel = fan_out(1..=3, 2, |n| in_parallel(async move { u8::try_from(n * 100) }));
/// assert!(parallel.try_to_vec().await.is_err());
/// # });
/// ```
#[doc(alias = "buffered", alias = "buffer_unordered", alias = "for_each_concurrent")]
#[track_caller]
pub fn fan_out<I, W, Fut>(
    items: impl IntoIterator<IntoIter = I>,
    limit: usize,
    work: W,
) -> FanOut<stream::Iter<I>, W>
where
    I: Iterator,
    W: FnMut(I::Item) -> Fut,
    Fut: Future,
{
    fan_out_stream(stream::iter(items), limit, work)
}

/// Like [`fan_out`], for the items of a stream, such as a channel's receiver. Work in flight goes on
/// while the stream is pending.
#[track_caller]
pub fn fan_out_stream<S, W, Fut>(items: S, limit: usize, work: W) -> FanOut<S, W>
where
    S: Stream,
    W: FnMut(S::Item) -> Fut,
    Fut: Future,
{
    FanOut { items, work, limit: limit.max(1), in_order: true, site: Location::caller() }
}

/// What [`fan_out`] returns. Outputs come in the order of their items, unless
/// [`as_completed`](Self::as_completed) is called.
///
/// A panic, or an `Err` in the `try_` forms, cancels the work in flight, and reaches the caller once
/// that has unwound. Later ones go to the failure handler.
///
/// # Cancellation
/// No further item is taken. The work in flight is cancelled, and the caller waits for it to unwind.
#[must_use = "nothing runs until `to_vec` or `for_each` is awaited"]
pub struct FanOut<S, W> {
    items: S,
    work: W,
    limit: usize,
    in_order: bool,
    site: Site,
}

impl<S, W, Fut> FanOut<S, W>
where
    S: Stream,
    W: FnMut(S::Item) -> Fut,
{
    /// Gives outputs in the order that they are ready.
    pub fn as_completed(self) -> Self {
        Self { in_order: false, ..self }
    }

    /// Collects the outputs. As many items as the limit allows are in flight throughout.
    pub fn to_vec<T>(self) -> impl Future<Output = Vec<T>>
    where
        Fut: Future<Output = T>,
    {
        self.run::<Plain, _, _, _, _>(usize::MAX, Vec::new(), Vec::push, resume)
    }

    /// Like [`to_vec`](Self::to_vec), and stops at the first `Err`.
    pub fn try_to_vec<T, E>(self) -> impl Future<Output = Result<Vec<T>, E>>
    where
        Fut: Future<Output = Result<T, E>>,
        E: Debug + Send + 'static,
    {
        self.run::<Try<E>, _, _, _, _>(usize::MAX, Vec::new(), Vec::push, raise)
    }

    /// Calls `consume` with each output. One that is waiting for an earlier item's counts against the
    /// limit, which bounds memory.
    pub fn for_each<T>(self, mut consume: impl FnMut(T)) -> impl Future<Output = ()>
    where
        Fut: Future<Output = T>,
    {
        let window = self.limit;
        self.run::<Plain, _, _, _, _>(
            window,
            (),
            move |(), value| consume(passed_on(value)),
            resume,
        )
    }

    /// Like [`for_each`](Self::for_each), and stops at the first `Err`.
    pub fn try_for_each<T, E>(
        self,
        mut consume: impl FnMut(T),
    ) -> impl Future<Output = Result<(), E>>
    where
        Fut: Future<Output = Result<T, E>>,
        E: Debug + Send + 'static,
    {
        let window = self.limit;
        self.run::<Try<E>, _, _, _, _>(window, (), move |(), value| consume(value), raise)
    }

    fn run<P, T, A, C, R>(
        self,
        window: usize,
        total: A,
        consume: C,
        deliver: fn(Result<A, Undelivered>) -> R,
    ) -> Folding<S, W, Branch<P, Fut, T>, T, A, C, R>
    where
        C: FnMut(&mut A, T),
    {
        let running = Running {
            items: Some(self.items),
            work: self.work,
            in_flight: Set::default(),
            numbers: Vec::new(),
            order: Order { keep: self.in_order, taken: 0, consumed: 0, early: VecDeque::new() },
            limits: (self.limit, window),
            site: self.site,
            total: Some(total),
            consume,
        };
        group!(running, group_frame(only_borrows::<Fut>(), self.site), deliver)
    }
}

#[inline]
fn passed_on<T>(output: T) -> T {
    if is_err(&output) {
        current::pass_on_unread();
    }
    output
}

impl<S, W> Debug for FanOut<S, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FanOut").field("limit", &self.limit).finish_non_exhaustive()
    }
}

struct Order<T> {
    keep: bool,
    taken: usize,
    consumed: usize,
    /// The outputs from item `consumed` on, as far as any is ready.
    early: VecDeque<Option<T>>,
}

impl<T> Order<T> {
    fn arrive(&mut self, index: usize, output: T, mut consume: impl FnMut(T)) {
        let ahead = if self.keep { index - self.consumed } else { 0 };
        if ahead >= self.early.len() {
            self.early.resize_with(ahead + 1, || None);
        }
        self.early[ahead] = Some(output);
        while let Some(next) = self.early.front_mut().and_then(Option::take) {
            self.early.pop_front();
            self.consumed += 1;
            consume(next);
        }
    }
}

pin_project! {
    struct Running<S, W, B, T, A, C> {
        // `None` once it has ended.
        #[pin]
        items: Option<S>,
        work: W,
        in_flight: Set<B>,
        // Of the item in each place of the set.
        numbers: Vec<usize>,
        order: Order<T>,
        // On the items in flight, and on those whose outputs have not been consumed.
        limits: (usize, usize),
        site: Site,
        total: Option<A>,
        consume: C,
    }
}

impl<S, W, P, Fut, T, A, C> Future for Running<S, W, Branch<P, Fut, T>, T, A, C>
where
    S: Stream,
    W: FnMut(S::Item) -> Fut,
    Fut: Future,
    P: Spawns<Fut::Output, Value = T>,
    C: FnMut(&mut A, T),
{
    type Output = A;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<A> {
        let mut this = self.project();
        let total = this.total.as_mut().expect("its frame drops it when it has ended");
        let (limit, window) = *this.limits;
        let mut may_take = true;
        loop {
            while may_take
                && this.in_flight.len() < limit
                && this.order.taken - this.order.consumed < window
                && !current::must_stop(cx)
                && let Some(items) = this.items.as_mut().as_pin_mut()
            {
                may_take = budget::spend(cx).is_ready();
                let Some(Poll::Ready(next)) = may_take.then(|| items.poll_next(cx)) else { break };
                match next {
                    Some(item) => {
                        let place =
                            this.in_flight.start(Branch::new((this.work)(item), this.site, None));
                        this.numbers.resize(this.numbers.len().max(place + 1), 0);
                        this.numbers[place] = this.order.taken;
                        this.order.taken += 1;
                    }
                    None => this.items.set(None),
                }
            }
            match ready!(this.in_flight.poll_next(cx, Future::poll)) {
                Some((place, Some(output))) => {
                    this.order
                        .arrive(this.numbers[place], output, |next| (this.consume)(total, next));
                }
                Some((_, None)) => {}
                None if this.items.is_none() && this.order.taken == this.order.consumed => break,
                None => return Poll::Pending,
            }
        }
        current::pass_on_unread();
        this.total.take().map_or(Poll::Pending, Poll::Ready)
    }
}

type Folding<S, W, B, T, A, C, R> = InGroup<Running<S, W, B, T, A, C>, A, R>;
