//! Running one collection of a cold flow for many subscribers.

use std::fmt::Debug;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::hub::{Fault, Hub};
use super::{
    MutableSharedFlow, MutableStateFlow, SharedBuilder, SharedFlow, StateFlow, Subscription,
};
use crate::flow::concurrent::queue::Buffering;
use crate::flow::launching::launch_infallible;
use crate::flow::terminal::settle;
use crate::flow::{self, BoxFlowOnce, Flow, FlowError, FlowOutput, Hosts, Never};
use crate::job::{Job, Outcome, Undelivered};
use crate::scope::Spawner;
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
    note = "`WhileSubscribed` and `Commanded` may collect it again, so it must be `Clone`"
)]
pub trait SharingStarted<F>: Send + 'static {
    /// Whether a subscriber that comes after the upstream has ended starts it again.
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
/// If it ends or fails, the subscribers that are present see that, and the next one restarts it.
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

impl<F: Clone> SharingStarted<F> for WhileSubscribed {
    const RESTARTS: bool = true;

    fn commands(&mut self, counts: Subscription<usize>) -> Commands {
        let Self { stop_after, reset_after } = *self;
        let for_count = move |count| {
            flow::flow(async move |out| {
                if count > 0 {
                    return out.emit(SharingCommand::Start).await;
                }
                delay(stop_after).await;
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
/// [`SharingCommand`]s. Each command first cancels the running upstream and waits for it. The
/// upstream's own ending is final.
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

pub(in crate::flow) type SharedError<F> = <<F as Flow>::Error as ShareError>::Shared;

/// Where a shared upstream's values go. Dropping it closes the flow.
trait Target<T, E>: Send + Sync + 'static {
    fn hub(&self) -> &Arc<Hub<T, E>>;

    fn accept(&self, value: T) -> impl Future<Output = ()> + Send;

    fn reset(&self);
}

impl<T: Send + Sync + 'static, E: Send + Sync + 'static> Target<T, E> for MutableSharedFlow<T, E> {
    fn hub(&self) -> &Arc<Hub<T, E>> {
        &self.hub
    }

    fn accept(&self, value: T) -> impl Future<Output = ()> + Send {
        self.emit(value)
    }

    fn reset(&self) {
        self.reset_replay_cache();
    }
}

/// With the initial value, if there is one.
impl<T, E> Target<T, E> for (MutableStateFlow<T, E>, Option<T>)
where
    T: Clone + PartialEq + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    fn hub(&self) -> &Arc<Hub<T, E>> {
        &self.0.writer.hub
    }

    fn accept(&self, value: T) -> impl Future<Output = ()> + Send {
        self.0.set(value);
        ready(())
    }

    fn reset(&self) {
        self.1.iter().for_each(|initial| self.0.set(initial.clone()));
    }
}

/// Nobody is left who could subscribe.
struct CancelOnDrop(Job);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

#[track_caller]
fn launch<F: Shareable, S: SharingStarted<F>>(
    upstream: F,
    scope: &Spawner<impl Hosts<Never>>,
    mut started: S,
    target: impl Target<F::Item, SharedError<F>>,
) -> SharedFlow<F::Item, SharedError<F>> {
    let hub = target.hub().clone();
    let counts = SharedFlow { hub: hub.counts(), keep: None };
    // From now, or a subscriber could come and go unseen before the job has started.
    let mut first_counts = Some(counts.subscribe());
    let target = Arc::new(target);
    let kept_open = target.clone();
    let job = launch_infallible(scope, async move {
        let (mut upstream, target) = (Some(upstream), &*target);
        loop {
            let commands =
                started.commands(first_counts.take().unwrap_or_else(|| counts.subscribe()));
            let obey = |command| {
                let upstream =
                    (command == SharingCommand::Start).then(|| S::next_upstream(&mut upstream));
                obey(command, upstream.flatten(), target)
            };
            let endings =
                commands.distinct_until_changed().map_latest(obey).filter_map(|ended| ended);
            let Some(ended) = endings.boxed_once().first().await else { return };
            let fault = ended.err().map(|failure| Fault::new(failure.raise::<F::Error>().share()));
            target.hub().end(fault, S::RESTARTS);
            if !S::RESTARTS {
                return;
            }
        }
    });
    job.on_completion(move |outcome| {
        let panic =
            if let Outcome::Panicked(panic) = outcome { Some(Fault::Panic(panic)) } else { None };
        kept_open.hub().end(panic, false);
    });
    SharedFlow { hub, keep: Some(Arc::new(CancelOnDrop(job))) }
}

/// Gives the upstream's ending, if the command starts it.
async fn obey<F: Shareable>(
    command: SharingCommand,
    upstream: Option<F>,
    target: &impl Target<F::Item, SharedError<F>>,
) -> Option<Result<(), Undelivered>> {
    if command == SharingCommand::StopAndReset {
        target.reset();
    }
    Some(settle(upstream?, |value| target.accept(value)).await)
}

#[track_caller]
pub(in crate::flow) fn share<F: Shareable>(
    mut upstream: F,
    scope: &Spawner<impl Hosts<Never>>,
    started: impl SharingStarted<F>,
    replay: usize,
) -> SharedFlow<F::Item, SharedError<F>> {
    let builder = SharedBuilder::after(Buffering::surrender(upstream.buffering()), replay);
    launch(upstream, scope, started, builder.build_fallible())
}

#[track_caller]
pub(in crate::flow) fn state<F: Shareable<Item: PartialEq>>(
    upstream: F,
    scope: &Spawner<impl Hosts<Never>>,
    started: impl SharingStarted<F>,
    initial: F::Item,
) -> StateFlow<F::Item, SharedError<F>> {
    let target = (MutableStateFlow::fallible(initial.clone()), Some(initial));
    StateFlow(launch(upstream, scope, started, target))
}

pub(in crate::flow) type FirstState<T, E> = FlowOutput<Option<StateFlow<T, E>>, E>;

#[track_caller]
pub(in crate::flow) fn first_state<F: Shareable<Item: PartialEq>>(
    upstream: F,
    scope: &Spawner<impl Hosts<Never>>,
) -> BoxFuture<'static, FirstState<F::Item, SharedError<F>>> {
    let state =
        StateFlow(launch(upstream, scope, Eagerly, (MutableStateFlow::without_value(), None)));
    Box::pin(state.subscribe().map(move |_| state.clone()).first())
}
