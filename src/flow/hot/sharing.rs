//! Running one collection of a cold flow for many subscribers.

use std::convert::identity;
use std::fmt::Debug;
use std::future::{Ready, poll_fn, ready};
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either};

use super::hub::Emit;
use super::subscription::AreSame;
use super::{MutableSharedFlow, SharedBuilder, SharedFlow, StateFlow, Subscription};
use crate::block::Framed;
use crate::flow::concurrent::queue::Buffering;
use crate::flow::launching::infallible;
use crate::flow::terminal::settle;
use crate::flow::{self, BoxFlowOnce, Flow, FlowError, FlowOutput, Hosts, Never};
use crate::frame::{Frame, Role};
use crate::job::{Job, Site, Undelivered};
use crate::scope::Spawner;
use crate::sys::send::{self, Send, Sync};
use crate::time::delay;

/// The error type of a flow that can be shared: [`Never`], or any that is also `Sync`.
pub trait ShareError: FlowError {
    /// What each subscriber gets: `Never`, or the error in an `Arc`.
    type Shared: FlowError + Clone + Sync;

    #[doc(hidden)]
    fn share(self) -> Self::Shared;
}

impl ShareError for Never {
    type Shared = Self;

    fn share(self) -> Self {
        self
    }
}

impl<E: Debug + Send + Sync + 'static> ShareError for E {
    type Shared = Arc<E>;

    fn share(self) -> Arc<E> {
        Arc::new(self)
    }
}

/// What a [`Commanded`] policy tells a shared upstream to do. A repeat is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharingCommand {
    /// Collect it from the beginning.
    Start,
    /// Cancel it.
    Stop,
    /// Cancel it, and forget the replayed values; a state goes back to its initial value.
    StopAndReset,
}

type Commands = BoxFlowOnce<'static, SharingCommand>;

/// When the upstream `F` of [`share_in`](Flow::share_in) or [`state_in`](Flow::state_in) runs:
/// [`Eagerly`], [`Lazily`], [`WhileSubscribed`] or [`Commanded`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot start this flow",
    note = "`WhileSubscribed` and `Commanded` may collect it again, so it must be `Clone`",
    note = "a subscription is not `Clone`: use `as_flow()` in place of `subscribe()`"
)]
pub trait SharingStarted<F>: Send + 'static {
    /// Whether a subscriber that comes after the upstream has failed starts it again.
    #[doc(hidden)]
    const RESTARTS: bool = false;

    #[doc(hidden)]
    fn commands(&mut self, counts: Subscription<usize>) -> Commands;

    #[doc(hidden)]
    fn next_upstream(upstream: &mut Option<F>) -> Option<F> {
        upstream.take()
    }
}

/// Starts the upstream at once. Its ending is final.
#[derive(Clone, Copy, Debug)]
pub struct Eagerly;

impl<F> SharingStarted<F> for Eagerly {
    fn commands(&mut self, _: Subscription<usize>) -> Commands {
        flow::iter([SharingCommand::Start]).boxed_once()
    }
}

/// Starts the upstream for the first subscriber, and keeps it running. Its ending is final.
#[derive(Clone, Copy, Debug)]
pub struct Lazily;

impl<F> SharingStarted<F> for Lazily {
    fn commands(&mut self, counts: Subscription<usize>) -> Commands {
        counts.filter(|&count| count > 0).take(1).map(|_| SharingCommand::Start).boxed_once()
    }
}

/// Runs the upstream while there is a subscriber, from its beginning each time.
///
/// If it completes, subscribers stay, and it runs again only after it has been stopped for lack of them. If it
/// fails, those that are present see that, and the next one restarts it. The same goes for a panic, in a scope that
/// outlives one: a supervisor or an [`OwnedScope`](crate::OwnedScope).
///
/// The flow must be `Clone`. A [`Subscription`] is not, so start from `as_flow()`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct WhileSubscribed {
    stop_after: Duration,
    reset_after: Duration,
}

impl WhileSubscribed {
    /// Stops the upstream when nobody has been subscribed for `stop_after`.
    pub fn new(stop_after: Duration) -> Self {
        Self { stop_after, reset_after: Duration::MAX }
    }

    /// Forgets the replayed values once the upstream has been stopped for `wait`. By default they
    /// are kept.
    #[doc(alias = "replayExpiration")]
    pub fn reset_after(self, wait: Duration) -> Self {
        Self { reset_after: wait, ..self }
    }
}

#[diagnostic::do_not_recommend]
impl<F: Clone> SharingStarted<F> for WhileSubscribed {
    const RESTARTS: bool = true;

    fn commands(&mut self, counts: Subscription<usize>) -> Commands {
        let Self { stop_after, reset_after } = *self;
        let for_count = move |count| {
            flow::flow(async move |out| {
                if count > 0 {
                    return out.emit(SharingCommand::Start).await;
                }
                // Even a wait of zero may yield, and the next count would then take the place of the stop.
                if !stop_after.is_zero() {
                    delay(stop_after).await;
                }
                out.emit(SharingCommand::Stop).await;
                delay(reset_after).await;
                out.emit(SharingCommand::StopAndReset).await;
            })
        };
        counts.flat_map_latest(for_count).boxed_once()
    }

    fn next_upstream(upstream: &mut Option<F>) -> Option<F> {
        upstream.clone()
    }
}

/// A policy of your own: a closure that turns the subscription counts into a flow of
/// [`SharingCommand`]s. Each command first cancels the running upstream and waits for it. The shared flow
/// closes when the commands and the upstream have both ended, and a failure of the upstream is final.
#[derive(Clone, Copy, Debug)]
pub struct Commanded<C>(C);

impl<C> Commanded<C> {
    /// Makes the policy.
    pub fn new<G>(commands: C) -> Self
    where
        C: FnMut(Subscription<usize>) -> G,
    {
        Self(commands)
    }
}

impl<F: Clone, C, G> SharingStarted<F> for Commanded<C>
where
    C: FnMut(Subscription<usize>) -> G + Send + 'static,
    G: Flow<Item = SharingCommand, Error = Never> + Send + 'static,
{
    fn commands(&mut self, counts: Subscription<usize>) -> Commands {
        self.0(counts).boxed_once()
    }

    fn next_upstream(upstream: &mut Option<F>) -> Option<F> {
        upstream.clone()
    }
}

/// A flow that can run in a job of its own, for subscribers on any thread.
pub trait Shareable: Flow<Item: Clone + Send + Sync, Error: ShareError> + Send + 'static {}

impl<F: Flow<Item: Clone + Send + Sync, Error: ShareError> + Send + 'static> Shareable for F {}

/// A flow that can run in a local job, for subscribers on that thread.
pub trait LocallyShareable: Flow<Item: Clone, Error: ShareError> + 'static {}

impl<F: Flow<Item: Clone, Error: ShareError> + 'static> LocallyShareable for F {}

pub(in crate::flow) type SharedError<F> = <<F as Flow>::Error as ShareError>::Shared;

/// Where a shared upstream's values go. Dropping it closes the flow.
pub(in crate::flow) struct Target<T, E> {
    writer: MutableSharedFlow<T, E>,
    /// A state's test for a repeat.
    are_same: AreSame<T>,
    initial: Option<T>,
}

impl<T: Clone, E> Target<T, E> {
    pub(in crate::flow) fn shared(upstream: &mut impl Flow, replay: usize) -> Self {
        let builder = SharedBuilder::after(Buffering::surrender(upstream.buffering()), replay);
        Self { writer: builder.build_fallible(), are_same: None, initial: None }
    }

    /// Without an initial value, nobody may read it before the upstream has emitted.
    pub(in crate::flow) fn state(initial: Option<T>) -> Self
    where
        T: PartialEq,
    {
        let writer = SharedBuilder::for_state().build_fallible();
        let this = Self { writer, are_same: Some(T::eq), initial };
        this.reset();
        this
    }

    fn accept(&self, value: T) -> Either<Ready<()>, Emit<'_, T, E>> {
        let Some(are_same) = self.are_same else {
            return Either::Right(self.writer.hub.emit(value));
        };
        self.writer.hub.set(value, are_same);
        Either::Left(ready(()))
    }

    fn reset(&self) {
        match self.initial.clone().zip(self.are_same) {
            Some((initial, are_same)) => self.writer.hub.set(initial, are_same),
            None => self.writer.reset_replay_cache(),
        }
    }
}

/// Nobody is left who could subscribe.
struct CancelOnDrop(Job);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// The work of the child that shares `upstream`.
#[track_caller]
fn sharing<F, S, T, E>(
    upstream: F,
    mut started: S,
    target: Target<T, E::Shared>,
    is_supervised: bool,
) -> impl Future<Output = ()>
where
    F: Flow<Item = T, Error = E>,
    S: SharingStarted<F>,
    T: Clone,
    E: ShareError,
{
    let counts = target.writer.subscription_counts();
    // From now, or a subscriber could come and go unseen before the job has started.
    let mut first_counts = Some(counts.subscribe());
    let site = Location::caller();
    // Elsewhere a panic fails the scope, so there is nothing to restart in.
    let survives_panics = S::RESTARTS && is_supervised;
    async move {
        let (mut upstream, target) = (Some(upstream), &target);
        let obeying = async {
            loop {
                let commands =
                    started.commands(first_counts.take().unwrap_or_else(|| counts.subscribe()));
                let obey = |command| {
                    if command == SharingCommand::StopAndReset {
                        target.reset();
                    }
                    let upstream =
                        (command == SharingCommand::Start).then(|| S::next_upstream(&mut upstream));
                    failure_of(upstream.flatten(), target, survives_panics, site)
                };
                let failures =
                    commands.distinct_until_changed().map_latest(obey).filter_map(identity);
                let Some(failure) = failures.first().await else { return };
                match failure.as_failure().as_panic() {
                    // Dropping the failure reports it.
                    Some(panic) => target.writer.hub.restart_after(panic.clone()),
                    None => _ = target.writer.hub.fail(failure.raise::<E>().share(), S::RESTARTS),
                }
                if !S::RESTARTS {
                    return;
                }
            }
        };
        let mut obeying = pin!(Framed::new(obeying, Frame::new(Role::Plain, site)));
        if let Err(failure) = poll_fn(|cx| obeying.as_mut().poll_result(cx, Ok)).await {
            target.writer.hub.abandon(failure.as_failure().as_panic().cloned());
            failure.resume();
        }
    }
}

async fn failure_of<F: Flow<Item = T>, T: Clone, E>(
    upstream: Option<F>,
    target: &Target<T, E>,
    counts_panics: bool,
    site: Site,
) -> Option<Undelivered> {
    let accept = |value| target.accept(value);
    let mut framed = pin!(Framed::new(settle(upstream?, accept), Frame::new(Role::Plain, site)));
    match poll_fn(|cx| framed.as_mut().poll_result(cx, Ok)).await {
        Ok(ended) => ended.err(),
        Err(panic) if counts_panics => Some(panic),
        Err(panic) => panic.resume(),
    }
}

#[track_caller]
pub(in crate::flow) fn launch<F: Shareable, P: Hosts<Never>>(
    upstream: F,
    scope: &Spawner<P>,
    started: impl SharingStarted<F>,
    target: Target<F::Item, SharedError<F>>,
) -> SharedFlow<F::Item, SharedError<F>> {
    let hub = target.writer.hub.clone();
    let job = scope.launch(infallible::<P>(sharing(upstream, started, target, P::SUPERVISES)));
    SharedFlow { hub, keep: Some(Arc::new(CancelOnDrop(job))) }
}

#[track_caller]
pub(in crate::flow) fn launch_local<F: LocallyShareable, P: Hosts<Never>>(
    upstream: F,
    scope: &Spawner<P>,
    started: impl SharingStarted<F>,
    target: Target<F::Item, SharedError<F>>,
) -> SharedFlow<F::Item, SharedError<F>> {
    let hub = target.writer.hub.clone();
    let job =
        scope.launch_local(infallible::<P>(sharing(upstream, started, target, P::SUPERVISES)));
    SharedFlow { hub, keep: Some(Arc::new(CancelOnDrop(job))) }
}

pub(in crate::flow) type FirstState<T, E> = FlowOutput<Option<StateFlow<T, E>>, E>;

#[track_caller]
pub(in crate::flow) fn first_state<F: Shareable<Item: PartialEq>>(
    upstream: F,
    scope: &Spawner<impl Hosts<Never>>,
) -> BoxFuture<'static, FirstState<F::Item, SharedError<F>>> {
    let target = Target::state(None);
    // Before the child starts, or its failure might find no subscriber.
    let values = target.writer.subscribe();
    let state = StateFlow(launch(upstream, scope, Eagerly, target));
    Box::pin(send::wrap(values.map(move |_| state.clone()).first()))
}
