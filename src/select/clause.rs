//! The single clauses.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use smallvec::SmallVec;

use crate::block::only_borrows;
use crate::channel::{Closed, Mode, Receiver, Receiving, SendFrom, Sender};
use crate::combine::Branch;
use crate::frame::current;
use crate::job::Site;
use crate::scope::policy::Plain;
use crate::time::{Delay, delay};
use crate::wait::Ticket;

/// For each clause, the address of its channel, and whether it sends.
pub(super) type ChannelUses = SmallVec<[(usize, bool); 8]>;

/// Any number of *leaves*, which a select addresses by index.
pub trait Clause {
    type Output;

    /// Whether a leaf is a future that is not only borrowed. Then the select runs `IN_RACE`, to cancel it.
    const OWNS_FUTURE: bool = false;
    /// Whether a leaf is a future that is only borrowed.
    const LENDS: bool = false;

    fn leaves(&self) -> usize {
        1
    }

    /// Completes the leaf if it can. The select's claim is shut.
    fn attempt<const IN_RACE: bool>(
        self: Pin<&mut Self>,
        leaf: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Self::Output>;

    /// Lets others complete the leaf. Ready if it should be attempted again instead.
    fn register(
        self: Pin<&mut Self>,
        _: usize,
        _: &dyn Fn() -> Ticket,
        _: &Context<'_>,
    ) -> Poll<()> {
        Poll::Pending
    }

    /// Withdraws every leaf. Ready when the futures, whose frame is cancelled, have unwound.
    fn withdraw<const IN_RACE: bool>(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    fn channels(&self, _: &mut ChannelUses) {}
}

/// A future, or one of the clauses in [this module's table](super).
pub trait IntoClause {
    /// What the clause gives when it wins.
    type Output;
    #[doc(hidden)]
    type Clause: Clause<Output = Self::Output>;

    #[doc(hidden)]
    fn into_clause(self, site: Site) -> Self::Clause;
}

impl<F: Future> IntoClause for F {
    type Output = F::Output;
    type Clause = Branch<Plain, F, F::Output>;

    fn into_clause(self, site: Site) -> Self::Clause {
        Branch::new(self, site, None)
    }
}

impl<F: Future<Output = T>, T> Clause for Branch<Plain, F, T> {
    type Output = T;

    const OWNS_FUTURE: bool = !only_borrows::<F>();
    const LENDS: bool = only_borrows::<F>();

    #[inline]
    fn attempt<const IN_RACE: bool>(
        self: Pin<&mut Self>,
        _: usize,
        cx: &mut Context<'_>,
    ) -> Poll<T> {
        if !IN_RACE {
            return self.poll_in_caller(cx);
        }
        match self.poll(cx) {
            Poll::Ready(Some(output)) => Poll::Ready(output),
            _ => Poll::Pending,
        }
    }

    #[inline]
    fn withdraw<const IN_RACE: bool>(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if IN_RACE {
            return self.poll(cx).map(drop);
        }
        if caller_is_unwinding(cx) {
            self.unwind_in_caller(cx);
        }
        Poll::Ready(())
    }
}

/// Whether the caller is polling only for the sake of its holders, which may be in a borrowed future.
#[inline]
pub(super) fn caller_is_unwinding(cx: &Context<'_>) -> bool {
    current::is_stopping() && current::must_stop(cx)
}

/// The clause that [`Receiver::on_recv`] makes.
#[must_use = "a clause does nothing outside a `select`"]
pub struct OnRecv<'a, T>(Receiving<'a, T>);

impl<T> Receiver<T> {
    /// A [`select`](super::select()) clause that receives. A closed and drained channel counts as ready.
    #[doc(alias = "onReceive", alias = "onReceiveCatching")]
    pub fn on_recv(&self) -> OnRecv<'_, T> {
        OnRecv(self.receiving())
    }
}

impl<T> Clause for OnRecv<'_, T> {
    type Output = Result<T, Closed>;

    #[inline]
    fn attempt<const IN_RACE: bool>(
        self: Pin<&mut Self>,
        _: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Self::Output> {
        self.get_mut().0.poll(Mode::Attempt, cx)
    }

    fn register(
        self: Pin<&mut Self>,
        _: usize,
        ticket: &dyn Fn() -> Ticket,
        cx: &Context<'_>,
    ) -> Poll<()> {
        self.get_mut().0.register(Mode::Register(&ticket()), cx)
    }

    #[inline]
    fn withdraw<const IN_RACE: bool>(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        self.get_mut().0.withdraw();
        Poll::Ready(())
    }

    fn channels(&self, uses: &mut ChannelUses) {
        uses.push((std::ptr::from_ref(self.0.channel).addr(), false));
    }
}

/// The clause that [`Sender::on_send`] makes.
#[must_use = "a clause does nothing outside a `select`"]
pub struct OnSend<'a, T>(SendFrom<'a, T>);

impl<T> Sender<T> {
    /// A [`select`](super::select()) clause that sends the value in `slot`, as
    /// [`send_from`](Self::send_from) does. A closed channel counts as ready.
    ///
    /// With no buffer it is never ready at once, since the receiver has to run before it owns the
    /// value. So it always loses to a default branch; use [`try_send`](Self::try_send) there.
    #[doc(alias = "onSend")]
    pub fn on_send<'a>(&'a self, slot: &'a mut Option<T>) -> OnSend<'a, T> {
        OnSend(self.sending_from(slot))
    }
}

impl<T> Clause for OnSend<'_, T> {
    type Output = Result<(), Closed>;

    #[inline]
    fn attempt<const IN_RACE: bool>(
        self: Pin<&mut Self>,
        _: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Self::Output> {
        self.get_mut().0.poll_in(Mode::Attempt, cx)
    }

    fn register(
        self: Pin<&mut Self>,
        _: usize,
        ticket: &dyn Fn() -> Ticket,
        cx: &Context<'_>,
    ) -> Poll<()> {
        self.get_mut().0.register(Mode::Register(&ticket()), cx)
    }

    #[inline]
    fn withdraw<const IN_RACE: bool>(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        self.get_mut().0.withdraw();
        Poll::Ready(())
    }

    fn channels(&self, uses: &mut ChannelUses) {
        uses.push((std::ptr::from_ref(self.0.sending.channel).addr(), true));
    }
}

/// A clause that is ready after `limit`. With zero it is ready at once: listed last, it is the
/// select's default branch.
#[doc(alias = "onTimeout")]
pub fn on_timeout(limit: Duration) -> OnTimeout {
    OnTimeout { delay: (!limit.is_zero()).then(|| delay(limit)) }
}

pin_project! {
    /// The clause that [`on_timeout`] makes.
    #[derive(Debug)]
    #[must_use = "a clause does nothing outside a `select`"]
    pub struct OnTimeout {
        #[pin]
        delay: Option<Delay>,
    }
}

impl Clause for OnTimeout {
    type Output = ();

    fn attempt<const IN_RACE: bool>(
        self: Pin<&mut Self>,
        _: usize,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        self.project().delay.as_pin_mut().map_or(Poll::Ready(()), |delay| delay.poll(cx))
    }

    fn withdraw<const IN_RACE: bool>(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        self.project().delay.set(None);
        Poll::Ready(())
    }
}

macro_rules! are_their_own_clauses {
    ($(impl<$($T:ident)?> $clause:ty => $output:ty;)*) => {$(
        impl<$($T)?> IntoClause for $clause {
            type Output = $output;
            type Clause = Self;

            #[inline]
            fn into_clause(self, _: Site) -> Self {
                self
            }
        }
    )*};
}

are_their_own_clauses! {
    impl<T> OnRecv<'_, T> => Result<T, Closed>;
    impl<T> OnSend<'_, T> => Result<(), Closed>;
    impl<> OnTimeout => ();
}

impl<T> fmt::Debug for OnRecv<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnRecv")
    }
}

impl<T> fmt::Debug for OnSend<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnSend")
    }
}
