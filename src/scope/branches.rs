//! Futures that run side by side in one task, each in a cancel frame of its own.
//!
//! Cancelling the frame around them all drops every branch as soon as it can be dropped, however long
//! its siblings take to clean up. The frames of a tuple are opened only if they are needed.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::stream::{FuturesUnordered, Stream, StreamExt};
use pin_project_lite::pin_project;

use super::block::{Block, open_hold};
use super::policy::{Plain, Spawns};
use crate::job::{Birth, Ended, Flags, Site, Undelivered, current};

/// Receives the output of a branch that is dropped while it waits for its children.
pub(crate) type Unread<T> = Option<fn(T)>;

pin_project! {
    /// Gives its index and value, or `None` if it was cancelled or has failed the frame around it.
    pub struct Branch<P, F, T> {
        #[pin]
        block: Block<F, T>,
        index: usize,
        site: Site,
        unread: Unread<T>,
        policy: PhantomData<fn() -> P>,
    }

    impl<P, F, T> PinnedDrop for Branch<P, F, T> {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            if let Some(receive) = *this.unread {
                this.block.salvage(receive);
            }
        }
    }
}

impl<P, F, T> Branch<P, F, T> {
    pub(crate) fn new(future: F, index: usize, site: Site) -> Self {
        Self::with_unread(future, index, site, None)
    }

    #[inline]
    fn with_unread(future: F, index: usize, site: Site, unread: Unread<T>) -> Self {
        Self { block: Block::new(future), index, site, unread, policy: PhantomData }
    }
}

fn value_or_fail<T>(ended: Ended<T>) -> Option<T> {
    ended?.map_err(Undelivered::fail_current_frame).ok()
}

/// For a set that polls only the branches that were woken, so that each needs its frame from the start.
impl<P: Spawns<F::Output, Value = T>, F: Future, T> Future for Branch<P, F, T> {
    type Output = Option<(usize, T)>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if this.block.is_new() {
            if current::is_cancelled() {
                return Poll::Ready(None);
            }
            this.block.as_mut().open(open_hold(Birth::new(Flags::empty(), this.site)).tended());
        }
        let (ended, _) = ready!(this.block.poll_with(cx, P::split, |_, _| {}));
        Poll::Ready(value_or_fail(ended).map(|value| (*this.index, value)))
    }
}

/// A branch as a stream of at most one value, for a set that polls every branch each time.
impl<P: Spawns<F::Output, Value = T>, F: Future, T> Stream for Branch<P, F, T> {
    type Item = T;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let this = self.project();
        this.block.poll_provisionally(cx, this.site, P::split).map(value_or_fail)
    }
}

pin_project! {
    /// One branch, and the rest of a tuple.
    pub struct Cons<Head, T, Tail> {
        #[pin]
        head: Head,
        value: Option<T>,
        #[pin]
        tail: Tail,
    }
}

pub struct Nil<T>(PhantomData<fn() -> T>);

/// Collects a value from every branch. It never ends if one was cancelled: the frame drops it.
pub trait Gather {
    type Values;

    fn poll_all(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()>;

    /// Only after `poll_all` is ready.
    fn take(self: Pin<&mut Self>) -> Option<Self::Values>;
}

impl<T> Gather for Nil<T> {
    type Values = ();

    fn poll_all(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    fn take(self: Pin<&mut Self>) -> Option<()> {
        Some(())
    }
}

impl<Head: Stream<Item = T>, T, Tail: Gather> Gather for Cons<Head, T, Tail> {
    type Values = (T, Tail::Values);

    fn poll_all(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        if this.value.is_none()
            && let Poll::Ready(value) = this.head.poll_next(cx)
        {
            *this.value = value;
        }
        ready!(this.tail.poll_all(cx));
        if this.value.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn take(self: Pin<&mut Self>) -> Option<Self::Values> {
        let this = self.project();
        Some((this.value.take()?, this.tail.take()?))
    }
}

impl<T> Stream for Nil<T> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<T>> {
        Poll::Ready(None)
    }
}

/// The values as they arrive; of those that are ready together, the first listed.
impl<Head: Stream<Item = T>, T, Tail: Stream<Item = T>> Stream for Cons<Head, T, Tail> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let this = self.project();
        match this.head.poll_next(cx) {
            Poll::Ready(None) => this.tail.poll_next(cx),
            Poll::Pending => match this.tail.poll_next(cx) {
                Poll::Ready(None) => Poll::Pending,
                from_tail => from_tail,
            },
            arrived => arrived,
        }
    }
}

/// Any number of branches of one type. Only those that were woken are polled.
pub struct Many<B, T> {
    branches: FuturesUnordered<B>,
    values: Vec<Option<T>>,
    missing: usize,
}

impl<B, T> Unpin for Many<B, T> {}

impl<P, F, T> Many<Branch<P, F, T>, T> {
    fn new(futures: impl IntoIterator<Item = F>, site: Site, unread: Unread<T>) -> Self {
        let numbered = futures.into_iter().enumerate();
        let branches: FuturesUnordered<_> =
            numbered.map(|(i, f)| Branch::with_unread(f, i, site, unread)).collect();
        Self { missing: branches.len(), branches, values: Vec::new() }
    }
}

impl<B: Future<Output = Option<(usize, T)>>, T> Gather for Many<B, T> {
    type Values = Vec<T>;

    fn poll_all(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        if this.values.is_empty() {
            this.values.resize_with(this.missing, || None);
        }
        while let Some(ended) = ready!(this.branches.poll_next_unpin(cx)) {
            if let Some((index, value)) = ended {
                this.values[index] = Some(value);
                this.missing -= 1;
            }
        }
        if this.missing == 0 { Poll::Ready(()) } else { Poll::Pending }
    }

    fn take(self: Pin<&mut Self>) -> Option<Vec<T>> {
        std::mem::take(&mut self.get_mut().values).into_iter().collect()
    }
}

impl<B: Future<Output = Option<(usize, T)>>, T> Stream for Many<B, T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        while let Some(ended) = ready!(self.branches.poll_next_unpin(cx)) {
            if let Some((_, value)) = ended {
                return Poll::Ready(Some(value));
            }
        }
        Poll::Ready(None)
    }
}

/// What [`join`](crate::join) and [`try_join`](crate::try_join) take: a tuple of two to eight
/// futures, an array of them, or a `Vec`.
pub trait JoinBranches<P> {
    /// A tuple, an array or a `Vec` of the futures' values.
    type Values;
    #[doc(hidden)]
    type Set: Gather;

    #[doc(hidden)]
    fn into_set(self, site: Site) -> Self::Set;

    #[doc(hidden)]
    fn arrange(values: <Self::Set as Gather>::Values) -> Self::Values;
}

/// What [`race`](crate::race) and [`race_ok`](crate::race_ok) take: a tuple of two to eight futures
/// with one output type, an array of futures, or a `Vec`.
pub trait RaceBranches {
    /// The futures' output.
    type Value;
    #[doc(hidden)]
    type Set: Stream<Item = Self::Value>;

    /// `None` if there is no branch.
    #[doc(hidden)]
    fn into_set(self, site: Site, unread: Unread<Self::Value>) -> Option<Self::Set>;
}

impl<P: Spawns<F::Output>, F: Future> JoinBranches<P> for Vec<F> {
    type Values = Vec<P::Value>;
    type Set = Many<Branch<P, F, P::Value>, P::Value>;

    fn into_set(self, site: Site) -> Self::Set {
        Many::new(self, site, None)
    }

    fn arrange(values: Vec<P::Value>) -> Self::Values {
        values
    }
}

impl<P: Spawns<F::Output>, F: Future, const N: usize> JoinBranches<P> for [F; N] {
    type Values = [P::Value; N];
    type Set = Many<Branch<P, F, P::Value>, P::Value>;

    fn into_set(self, site: Site) -> Self::Set {
        Many::new(self, site, None)
    }

    fn arrange(values: Vec<P::Value>) -> Self::Values {
        values.try_into().unwrap_or_else(|_| unreachable!("each branch gives one value"))
    }
}

impl<F: Future> RaceBranches for Vec<F> {
    type Value = F::Output;
    type Set = Many<Branch<Plain, F, F::Output>, F::Output>;

    fn into_set(self, site: Site, unread: Unread<Self::Value>) -> Option<Self::Set> {
        (!self.is_empty()).then(|| Many::new(self, site, unread))
    }
}

impl<F: Future, const N: usize> RaceBranches for [F; N] {
    type Value = F::Output;
    type Set = Many<Branch<Plain, F, F::Output>, F::Output>;

    fn into_set(self, site: Site, unread: Unread<Self::Value>) -> Option<Self::Set> {
        (N > 0).then(|| Many::new(self, site, unread))
    }
}

macro_rules! tuples {
    (@type $P:ty, $last:ty;) => { Nil<$last> };
    (@type $P:ty, $last:ty; $F:ident: $T:ty, $($rest:tt)*) => {
        Cons<Branch<$P, $F, $T>, $T, tuples!(@type $P, $last; $($rest)*)>
    };
    (@set $site:ident $unread:ident;) => { Nil(PhantomData) };
    (@set $site:ident $unread:ident; $f:ident $($rest:ident)*) => {
        Cons {
            head: Branch::with_unread($f, 0, $site, $unread),
            value: None,
            tail: tuples!(@set $site $unread; $($rest)*),
        }
    };
    (@nested) => { () };
    (@nested $f:ident $($rest:ident)*) => { ($f, tuples!(@nested $($rest)*)) };
    ($only:ident $f:ident) => {};
    ($Head:ident $head:ident $(, $Tail:ident $tail:ident)+) => {
        tuples!(@impl $Head $head $(, $Tail $tail)+);
        tuples!($($Tail $tail),+);
    };
    (@impl $($F:ident $f:ident),+) => {
        impl<P, $($F: Future),+> JoinBranches<P> for ($($F,)+)
        where
            $(P: Spawns<$F::Output>,)+
        {
            type Values = ($(<P as Spawns<$F::Output>>::Value,)+);
            type Set = tuples!(@type P, (); $($F: <P as Spawns<$F::Output>>::Value,)+);

            fn into_set(self, site: Site) -> Self::Set {
                let ($($f,)+) = self;
                tuples!(@set site None; $($f)+)
            }

            fn arrange(values: <Self::Set as Gather>::Values) -> Self::Values {
                let tuples!(@nested $($f)+) = values;
                ($($f,)+)
            }
        }

        impl<T, $($F: Future<Output = T>),+> RaceBranches for ($($F,)+) {
            type Value = T;
            type Set = tuples!(@type Plain, T; $($F: T,)+);

            fn into_set(self, site: Site, unread: Unread<Self::Value>) -> Option<Self::Set> {
                let ($($f,)+) = self;
                Some(tuples!(@set site unread; $($f)+))
            }
        }
    };
}

tuples!(A a, B b, C c, D d, E e, F f, G g, H h);
