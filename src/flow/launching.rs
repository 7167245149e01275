//! Collecting a flow in a job of its own.

use std::convert::identity;
use std::fmt::Debug;
use std::sync::Arc;

use futures_util::FutureExt;

use super::concurrent::queue::Buffering;
use super::engine::{Held, armed};
use super::inline::step::Stepped;
use super::inline::steps::Hold;
use super::terminal::settle;
use super::{Flow, FlowError, Never};
use crate::channel::{Builder, Receiver, Shared};
use crate::job::{Start, Undelivered};
use crate::scope::Spawner;
use crate::scope::policy::{Launches, Plain, Supervised, Try};
use crate::sys::send::Send;
use crate::sys::sync::Mutex;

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
    // The channel that every value so far has come from.
    let source = Arc::new(Mutex::new(None::<Arc<Shared<F::Item>>>));
    let for_hook = source.clone();
    let channel = Builder::new(capacity).on_overflow(overflow).on_undelivered(move |value| {
        let source = for_hook.lock().clone();
        source.inspect(|source| source.undeliver(Some(value)));
    });
    scope.starting(start).produce(channel, async move |out| {
        let (out, mut earlier) = (&out, None);
        let send = |value: Held<F::Item>| {
            let address = value.channel().map(|channel| Arc::as_ptr(channel).addr());
            let before = earlier.replace(address);
            if before != Some(address) {
                let only = value.channel().filter(|_| before.is_none()).cloned();
                let _replaced = std::mem::replace(&mut *source.lock(), only);
            }
            let (value, origin) = value.into_parts();
            out.send(value).map(move |sent| {
                drop(sent.map_err(|refused| Held::new(refused.value, origin.as_ref())));
            })
        };
        P::returns(armed(settle(Stepped::<_, _, Never>::new(flow, Hold(identity)), send)).await)
    })
}
