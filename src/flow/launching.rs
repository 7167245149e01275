//! Collecting a flow in a job of its own.

use std::fmt::Debug;

use futures_util::FutureExt;

use super::concurrent::queue::Buffering;
use super::engine::armed;
use super::terminal::settle;
use super::{Flow, FlowError, Never};
use crate::channel::{Builder, Receiver};
use crate::job::{Start, Undelivered};
use crate::scope::Spawner;
use crate::scope::policy::{Launches, Plain, Supervised, Try};

/// A scope with this policy can run a flow that fails with `E`: any scope if `E` is [`Never`], and
/// otherwise a supervisor, or a `try_scope` with the same `E`.
#[diagnostic::on_unimplemented(
    message = "this scope cannot run a flow that fails with `{E}`",
    note = "use `try_scope` with that error type, or a supervisor, or `catch` the failure"
)]
pub trait Hosts<E>: Launches<Self::Returns> {
    #[doc(hidden)]
    type Returns: 'static;

    #[doc(hidden)]
    fn returns(ended: Result<(), Undelivered>) -> Self::Returns;
}

macro_rules! hosts {
    ($([$($generics:tt)*] $policy:ty: $error:ty => $returns:ty, $convert:expr;)*) => {$(
        impl<$($generics)*> Hosts<$error> for $policy {
            type Returns = $returns;

            fn returns(ended: Result<(), Undelivered>) -> $returns {
                $convert(ended)
            }
        }
    )*};
}

hosts! {
    [] Plain: Never => (), <Never as FlowError>::output;
    [] Supervised: Never => (), <Never as FlowError>::output;
    [E: Debug + Send + 'static] Try<E>: Never => Result<(), E>, <E as FlowError>::output;
    [E: Debug + Send + 'static] Try<E>: E => Result<(), E>, <E as FlowError>::output;
    [E: Debug + Send + 'static] Supervised: E => Result<(), E>, <E as FlowError>::output;
}

/// `work`, as a child of a scope with the policy `P`.
pub(super) fn infallible<P: Hosts<Never>>(
    work: impl Future<Output = ()>,
) -> impl Future<Output = P::Returns> {
    work.map(|()| P::returns(Ok(())))
}

/// A collection for its effects, as a child of a scope with the policy `P`.
pub(super) fn effects<F: Flow, P: Hosts<F::Error>>(
    flow: F,
    _: &Spawner<P>,
) -> impl Future<Output = P::Returns> + use<F, P> {
    settle(flow, |_| std::future::ready(())).map(P::returns)
}

#[track_caller]
pub(super) fn produce<F, P>(mut flow: F, scope: &Spawner<P>) -> Receiver<F::Item>
where
    F: Flow<Item: Send> + Send + 'static,
    P: Hosts<F::Error>,
{
    let buffering = Buffering::surrender(flow.buffering()).unwrap_or(Buffering::Unspecified);
    let (capacity, overflow) = buffering.limits();
    let start = if scope.start == Start::Default { Start::Atomic } else { scope.start };
    scope.starting(start).produce(Builder::new(capacity).on_overflow(overflow), async |out| {
        P::returns(armed(settle(flow, |value| out.send(value).map(drop))).await)
    })
}
