//! The shapes that a join's or a race's branches can have: a tuple, an array or a `Vec`.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use pin_project_lite::pin_project;

use super::{Branch, Part, Set, Unread};
use crate::block::only_borrows;
use crate::frame::current;
use crate::job::Site;
use crate::job::budget::Precedence;
use crate::scope::policy::{Plain, Spawns};
use crate::sys::pinned;

/// So many branches are all polled each time, which needs no wakers of their own, and in an array no allocation.
const FEW: usize = 16;

pin_project! {
    /// One branch, and the rest of a tuple.
    pub struct Cons<Head, T, Tail> {
        #[pin]
        head: Head,
        value: Option<T>,
        precedence: Precedence,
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

impl<Head: Future<Output = Option<T>>, T, Tail: Gather> Gather for Cons<Head, T, Tail> {
    type Values = (T, Tail::Values);

    fn poll_all(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        if this.value.is_none()
            && let Poll::Ready(value) = this.head.poll(cx)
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
impl<Head: Future<Output = Option<T>>, T, Tail: Stream<Item = T>> Stream for Cons<Head, T, Tail> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let this = self.project();
        let mut round = this.precedence.begin();
        match this.head.poll(cx) {
            Poll::Ready(None) => this.tail.poll_next(cx),
            Poll::Pending if round.holds_back(cx) && !current::is_cancelled() => Poll::Pending,
            Poll::Pending => match this.tail.poll_next(cx) {
                Poll::Ready(None) => Poll::Pending,
                from_tail => from_tail,
            },
            arrived => arrived,
        }
    }
}

/// Like [`Gather::poll_all`], for a few branches.
#[inline(always)]
fn poll_each<T>(
    mut branches: Pin<&mut [impl Future<Output = Option<T>>]>,
    values: &mut [Option<T>],
    cx: &mut Context<'_>,
) -> Poll<()> {
    for (index, value) in values.iter_mut().enumerate().filter(|(_, it)| it.is_none()) {
        if let Poll::Ready(given) = pinned::element(branches.as_mut(), index).poll(cx) {
            *value = given;
        }
    }
    if values.iter().all(Option::is_some) { Poll::Ready(()) } else { Poll::Pending }
}

/// Like [`Stream::poll_next`], for a few branches.
#[inline(always)]
fn poll_first<T>(
    mut branches: Pin<&mut [impl Future<Output = Option<T>>]>,
    precedence: &mut Precedence,
    cx: &mut Context<'_>,
) -> Poll<Option<T>> {
    let (mut rest, mut round) = (Poll::Ready(None), precedence.begin());
    for index in 0..branches.len() {
        match pinned::element(branches.as_mut(), index).poll(cx) {
            Poll::Ready(None) => {}
            Poll::Pending if round.holds_back(cx) && !current::is_cancelled() => {
                return Poll::Pending;
            }
            Poll::Pending => rest = Poll::Pending,
            arrived => return arrived,
        }
    }
    rest
}

/// Any number of branches of one type.
pub struct Many<B, T> {
    branches: Boxed<B>,
    values: Vec<Option<T>>,
    missing: usize,
}

enum Boxed<B> {
    Few(Pin<Box<[B]>>, Precedence),
    /// Only those that were woken are polled.
    Set(Set<B>),
}

impl<B, T> Unpin for Many<B, T> {}

impl<P, F, T> Many<Branch<P, F, T>, T> {
    fn new(futures: impl ExactSizeIterator<Item = F>, site: Site, unread: Unread<T>) -> Self {
        let (missing, all) = (futures.len(), futures.map(|it| Branch::new(it, site, unread)));
        let branches = if missing <= FEW {
            Boxed::Few(Box::into_pin(all.collect()), Precedence::default())
        } else {
            let mut set = Set::default();
            all.for_each(|branch| _ = set.start(branch));
            Boxed::Set(set)
        };
        Self { missing, branches, values: Vec::new() }
    }
}

impl<B: Future<Output = Option<T>> + Part, T> Gather for Many<B, T> {
    type Values = Vec<T>;

    fn poll_all(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        if this.values.is_empty() {
            this.values.resize_with(this.missing, || None);
        }
        let set = match &mut this.branches {
            Boxed::Few(few, _) => return poll_each(few.as_mut(), &mut this.values, cx),
            Boxed::Set(set) => set,
        };
        while let Some((place, value)) = ready!(set.poll_next(cx, B::poll)) {
            this.missing -= usize::from(value.is_some());
            this.values[place] = value;
        }
        if this.missing == 0 { Poll::Ready(()) } else { Poll::Pending }
    }

    fn take(self: Pin<&mut Self>) -> Option<Vec<T>> {
        std::mem::take(&mut self.get_mut().values).into_iter().collect()
    }
}

impl<B: Future<Output = Option<T>> + Part, T> Stream for Many<B, T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let set = match &mut self.branches {
            Boxed::Few(few, precedence) => return poll_first(few.as_mut(), precedence, cx),
            Boxed::Set(set) => set,
        };
        while let Some((_, value)) = ready!(set.poll_next(cx, B::poll)) {
            if value.is_some() {
                return Poll::Ready(value);
            }
        }
        Poll::Ready(None)
    }
}

pin_project! {
    #[project = ArrayParts]
    pub enum FewOrMany<Branches, Values, M> {
        Few { #[pin] branches: Branches, values: Values, precedence: Precedence },
        Many { many: M },
    }
}

type Array<B, T, const N: usize> = FewOrMany<[B; N], [Option<T>; N], Many<B, T>>;

impl<P, F, T, const N: usize> Array<Branch<P, F, T>, T, N> {
    #[inline]
    fn new(futures: [F; N], site: Site, unread: Unread<T>) -> Self {
        if N > FEW {
            return Self::Many { many: Many::new(futures.into_iter(), site, unread) };
        }
        let branches = futures.map(|future| Branch::new(future, site, unread));
        Self::Few { branches, values: [const { None }; N], precedence: Precedence::default() }
    }
}

impl<B: Future<Output = Option<T>> + Part, T, const N: usize> Gather for Array<B, T, N> {
    type Values = [T; N];

    fn poll_all(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match self.project() {
            ArrayParts::Many { many } => Pin::new(many).poll_all(cx),
            ArrayParts::Few { branches, values, .. } => poll_each(branches, values, cx),
        }
    }

    fn take(self: Pin<&mut Self>) -> Option<[T; N]> {
        match self.project() {
            ArrayParts::Many { many } => Pin::new(many).take()?.try_into().ok(),
            ArrayParts::Few { values, .. } => {
                Some(values.each_mut().map(|value| value.take().expect("it has been given")))
            }
        }
    }
}

impl<B: Future<Output = Option<T>> + Part, T, const N: usize> Stream for Array<B, T, N> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        match self.project() {
            ArrayParts::Many { many } => Pin::new(many).poll_next(cx),
            ArrayParts::Few { branches, precedence, .. } => poll_first(branches, precedence, cx),
        }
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
    const LENDS: bool;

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
    #[doc(hidden)]
    const LENDS: bool;

    #[doc(hidden)]
    fn is_empty(&self) -> bool {
        false
    }

    #[doc(hidden)]
    fn into_set(self, site: Site, unread: Unread<Self::Value>) -> Self::Set;
}

impl<P: Spawns<F::Output>, F: Future> JoinBranches<P> for Vec<F> {
    type Values = Vec<P::Value>;
    type Set = Many<Branch<P, F, P::Value>, P::Value>;
    const LENDS: bool = only_borrows::<F>();

    fn into_set(self, site: Site) -> Self::Set {
        Many::new(self.into_iter(), site, None)
    }

    fn arrange(values: Self::Values) -> Self::Values {
        values
    }
}

impl<P: Spawns<F::Output>, F: Future, const N: usize> JoinBranches<P> for [F; N] {
    type Values = [P::Value; N];
    type Set = Array<Branch<P, F, P::Value>, P::Value, N>;
    const LENDS: bool = only_borrows::<F>();

    fn into_set(self, site: Site) -> Self::Set {
        Array::new(self, site, None)
    }

    fn arrange(values: Self::Values) -> Self::Values {
        values
    }
}

impl<F: Future> RaceBranches for Vec<F> {
    type Value = F::Output;
    type Set = Many<Branch<Plain, F, F::Output>, F::Output>;
    const LENDS: bool = only_borrows::<F>();

    fn is_empty(&self) -> bool {
        Vec::is_empty(self)
    }

    fn into_set(self, site: Site, unread: Unread<Self::Value>) -> Self::Set {
        Many::new(self.into_iter(), site, unread)
    }
}

impl<F: Future, const N: usize> RaceBranches for [F; N] {
    type Value = F::Output;
    type Set = Array<Branch<Plain, F, F::Output>, F::Output, N>;
    const LENDS: bool = only_borrows::<F>();

    fn is_empty(&self) -> bool {
        N == 0
    }

    fn into_set(self, site: Site, unread: Unread<Self::Value>) -> Self::Set {
        Array::new(self, site, unread)
    }
}

macro_rules! tuples {
    (@type $P:ty, $last:ty;) => { Nil<$last> };
    (@type $P:ty, $last:ty; $F:ident: $T:ty, $($rest:tt)*) => {
        Cons<Branch<$P, $F, $T>, $T, tuples!(@type $P, $last; $($rest)*)>
    };
    (@set $tuple:ident $site:ident $unread:ident;) => { Nil(PhantomData) };
    (@set $tuple:ident $site:ident $unread:ident; $index:tt $($rest:tt)*) => {
        Cons {
            head: Branch::new($tuple.$index, $site, $unread),
            value: None,
            precedence: Precedence::default(),
            tail: tuples!(@set $tuple $site $unread; $($rest)*),
        }
    };
    (@nested) => { () };
    (@nested $f:ident $($rest:ident)*) => { ($f, tuples!(@nested $($rest)*)) };
    ([$($done:tt)*]) => {};
    ([$($done:tt)*] $Next:ident $next:ident $index:tt $($rest:tt)*) => {
        tuples!(@impl $($done)* $Next $next $index);
        tuples!([$($done)* $Next $next $index] $($rest)*);
    };
    (@impl $($F:ident $f:ident $index:tt)+) => {
        impl<P, $($F: Future),+> JoinBranches<P> for ($($F,)+)
        where
            $(P: Spawns<$F::Output>,)+
        {
            type Values = ($(<P as Spawns<$F::Output>>::Value,)+);
            type Set = tuples!(@type P, (); $($F: <P as Spawns<$F::Output>>::Value,)+);
            const LENDS: bool = $(only_borrows::<$F>())||+;

            #[inline]
            fn into_set(self, site: Site) -> Self::Set {
                tuples!(@set self site None; $($index)+)
            }

            fn arrange(values: <Self::Set as Gather>::Values) -> Self::Values {
                let tuples!(@nested $($f)+) = values;
                ($($f,)+)
            }
        }

        impl<T, $($F: Future<Output = T>),+> RaceBranches for ($($F,)+) {
            type Value = T;
            type Set = tuples!(@type Plain, T; $($F: T,)+);
            const LENDS: bool = $(only_borrows::<$F>())||+;

            #[inline]
            fn into_set(self, site: Site, unread: Unread<Self::Value>) -> Self::Set {
                tuples!(@set self site unread; $($index)+)
            }
        }
    };
}

tuples!([A a 0] B b 1 C c 2 D d 3 E e 4 F f 5 G g 6 H h 7);
