//! Several clauses as one: a tuple, or a list built at run time.

use std::convert::Infallible as Absent;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::IntoClause;
use super::clause::{ChannelUses, Clause};
use crate::job::Site;
use crate::sys::pinned;
use crate::wait::Ticket;

/// What [`select`](super::select()) takes: a tuple of one to eight clauses, or [`any`].
pub trait Clauses {
    /// A [`Selected`] for a tuple; an index and an output for `any`.
    type Output;
    #[doc(hidden)]
    type Set: Clause<Output = Self::Output>;

    #[doc(hidden)]
    fn into_set(self, site: Site) -> Self::Set;
}

/// The clauses in `clauses`, as one that gives the winner's index and output. With an `Option` it
/// makes a clause that can be switched off.
pub fn any<C: IntoClause>(clauses: impl IntoIterator<Item = C>) -> Any<C> {
    Any(clauses.into_iter().collect())
}

/// The clause that [`any`] makes.
#[derive(Debug)]
#[must_use = "a clause does nothing outside a `select`"]
pub struct Any<C>(Vec<C>);

pub struct List<C> {
    clauses: Pin<Box<[C]>>,
    /// For each leaf, its clause and its index there; unless each clause is one leaf.
    leaves: Option<Vec<(usize, usize)>>,
}

impl<C: IntoClause> IntoClause for Any<C> {
    type Output = (usize, C::Output);
    type Clause = List<C::Clause>;

    fn into_clause(self, site: Site) -> Self::Clause {
        let clauses: Box<[_]> = self.0.into_iter().map(|c| c.into_clause(site)).collect();
        let each = clauses.iter().enumerate();
        let is_flat = each.clone().all(|(_, clause)| clause.leaves() == 1);
        let leaves = each.flat_map(|(i, clause)| (0..clause.leaves()).map(move |leaf| (i, leaf)));
        List { leaves: (!is_flat).then(|| leaves.collect()), clauses: Box::into_pin(clauses) }
    }
}

impl<C> List<C> {
    #[inline]
    fn at(&mut self, index: usize) -> Pin<&mut C> {
        pinned::element(self.clauses.as_mut(), index)
    }

    #[inline]
    fn locate(&self, leaf: usize) -> (usize, usize) {
        self.leaves.as_ref().map_or((leaf, 0), |leaves| leaves[leaf])
    }
}

impl<C: IntoClause> Clauses for Any<C> {
    type Output = (usize, C::Output);
    type Set = List<C::Clause>;

    fn into_set(self, site: Site) -> Self::Set {
        self.into_clause(site)
    }
}

impl<C: Clause> Clause for List<C> {
    type Output = (usize, C::Output);

    const OWNS_FUTURE: bool = C::OWNS_FUTURE;
    const LENDS: bool = C::LENDS;

    fn leaves(&self) -> usize {
        self.leaves.as_ref().map_or(self.clauses.len(), Vec::len)
    }

    fn attempt<const IN_RACE: bool>(
        mut self: Pin<&mut Self>,
        leaf: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Self::Output> {
        let (index, leaf) = self.locate(leaf);
        self.at(index).attempt::<IN_RACE>(leaf, cx).map(|output| (index, output))
    }

    fn register(
        mut self: Pin<&mut Self>,
        leaf: usize,
        ticket: &dyn Fn() -> Ticket,
        cx: &Context<'_>,
    ) -> Poll<()> {
        let (index, leaf) = self.locate(leaf);
        self.at(index).register(leaf, ticket, cx)
    }

    fn withdraw<const IN_RACE: bool>(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let each = 0..self.clauses.len();
        let unwinding = each.filter(|&index| self.at(index).withdraw::<IN_RACE>(cx).is_pending());
        if unwinding.count() == 0 { Poll::Ready(()) } else { Poll::Pending }
    }

    fn channels(&self, uses: &mut ChannelUses) {
        self.clauses.iter().for_each(|clause| clause.channels(uses));
    }
}

/// Fills a tuple up to eight.
pub struct NoClause;

impl Clause for NoClause {
    type Output = Absent;

    fn leaves(&self) -> usize {
        0
    }

    fn attempt<const IN_RACE: bool>(
        self: Pin<&mut Self>,
        _: usize,
        _: &mut Context<'_>,
    ) -> Poll<Absent> {
        Poll::Pending
    }
}

macro_rules! eight {
    ($($C:ident $field:ident $Variant:ident),*) => {
        /// Which clause of a tuple won, and what it gave. A `match` needs no arms for the variants
        /// beyond the tuple's length.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Selected<$($C = Absent),*> {
            $(
                #[doc = concat!(stringify!($Variant), " in the tuple.")]
                $Variant($C),
            )*
        }

        pin_project! {
            pub struct Eight<$($C = NoClause),*> {
                $(#[pin] $field: $C,)*
            }
        }

        #[allow(unused_assignments, reason = "nothing follows the last clause")]
        impl<$($C: Clause),*> Clause for Eight<$($C),*> {
            type Output = Selected<$($C::Output),*>;

            const OWNS_FUTURE: bool = $($C::OWNS_FUTURE)||*;
            const LENDS: bool = $($C::LENDS)||*;

            #[inline]
            fn leaves(&self) -> usize {
                0 $(+ self.$field.leaves())*
            }

            #[inline]
            fn attempt<const IN_RACE: bool>(self: Pin<&mut Self>, mut leaf: usize, cx: &mut Context<'_>) -> Poll<Self::Output> {
                let this = self.project();
                $(match leaf.checked_sub(this.$field.leaves()) {
                    None => return this.$field.attempt::<IN_RACE>(leaf, cx).map(Selected::$Variant),
                    Some(later) => leaf = later,
                })*
                Poll::Pending
            }

            fn register(self: Pin<&mut Self>, mut leaf: usize, ticket: &dyn Fn() -> Ticket, cx: &Context<'_>) -> Poll<()> {
                let this = self.project();
                $(match leaf.checked_sub(this.$field.leaves()) {
                    None => return this.$field.register(leaf, ticket, cx),
                    Some(later) => leaf = later,
                })*
                Poll::Pending
            }

            #[inline]
            fn withdraw<const IN_RACE: bool>(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
                let this = self.project();
                if $(this.$field.withdraw::<IN_RACE>(cx).is_ready())&* { Poll::Ready(()) } else { Poll::Pending }
            }

            fn channels(&self, uses: &mut ChannelUses) {
                $(self.$field.channels(uses);)*
            }
        }

        tuples!([] $($C $field)*);
    };
}

macro_rules! tuples {
    ([$($done:tt)*]) => {};
    ([$($C:ident $field:ident)*] $Next:ident $next:ident $($Rest:ident $rest:ident)*) => {
        impl<$($C: IntoClause,)* $Next: IntoClause> Clauses for ($($C,)* $Next,) {
            type Output = Selected<$($C::Output,)* $Next::Output>;
            type Set = Eight<$($C::Clause,)* $Next::Clause>;

            #[inline]
            fn into_set(self, site: Site) -> Self::Set {
                let ($($field,)* $next,) = self;
                Eight {
                    $($field: $field.into_clause(site),)*
                    $next: $next.into_clause(site),
                    $($rest: NoClause,)*
                }
            }
        }

        tuples!([$($C $field)* $Next $next] $($Rest $rest)*);
    };
}

eight!(A a First, B b Second, C c Third, D d Fourth, E e Fifth, F f Sixth, G g Seventh, H h Eighth);
