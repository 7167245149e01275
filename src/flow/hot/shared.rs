//! Shared flows: every subscriber gets every value.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::Subscription;
use super::hub::Hub;
use super::subscription::Subscribing;
use crate::channel::Overflow;
use crate::flow::concurrent::queue::Buffering;
use crate::flow::{FlowError, Never};
use crate::frame::Verdict;

/// Does something when the last handle that shares it is dropped.
pub(super) type Keep = Arc<dyn Send + Sync>;

/// The reading side of a broadcast. It comes from a [`MutableSharedFlow`] or from
/// [`Flow::share_in`](crate::flow::Flow::share_in).
///
/// Every subscriber gets the replayed values, then a clone of each new one, in the same order, and
/// then the ending if the flow closes or fails.
pub struct SharedFlow<T, E = Never> {
    pub(super) hub: Arc<Hub<T, E>>,
    pub(super) keep: Option<Keep>,
}

impl<T, E> SharedFlow<T, E> {
    /// Subscribes, now: no value that is emitted after this call is missed.
    pub fn subscribe(&self) -> Subscription<T, E> {
        Subscription::new(self.clone(), None)
    }

    /// A flow that subscribes each time that it is collected, and so can be cloned and retried.
    pub fn as_flow(&self) -> Subscribing<T, E> {
        Subscribing::new(self.clone(), None)
    }

    /// The values that a new subscriber would be given first.
    pub fn replay_cache(&self) -> Vec<T>
    where
        T: Clone,
    {
        let cache = self.hub.with(|state, _| state.log.replay_cache());
        cache.into_values().into_iter().map(Arc::unwrap_or_clone).collect()
    }

    /// How many subscribers would be given a value that is emitted now.
    pub fn subscription_count(&self) -> usize {
        self.hub.read(|state| state.log.subscribers())
    }

    /// The [`subscription_count`](Self::subscription_count), and then each change in it, however
    /// brief. It closes when this flow does.
    pub fn subscription_counts(&self) -> SharedFlow<usize> {
        SharedFlow { hub: self.hub.counts(), keep: None }
    }

    /// How many values the overflow policy has kept from at least one subscriber.
    pub fn dropped_count(&self) -> u64 {
        self.hub.read(|state| state.log.dropped)
    }

    /// Whether it has closed or failed.
    pub fn is_closed(&self) -> bool {
        self.hub.read(|state| state.is_closed())
            && !self.hub.drops.verdicts().iter().any(Verdict::is_awaited)
    }

    /// Whether it has failed, or was closed by the drop of a writer whose owner was failing. A subscriber that
    /// such a failure cancels sees no end, unless the owner has cleanup to wait for.
    pub fn has_failed(&self) -> bool {
        self.hub.read(|state| state.has_fault())
            || self.hub.drops.verdicts().iter().any(Verdict::has_failed)
    }
}

impl<T, E> Clone for SharedFlow<T, E> {
    fn clone(&self) -> Self {
        Self { hub: self.hub.clone(), keep: self.keep.clone() }
    }
}

impl<T, E> fmt::Debug for SharedFlow<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedFlow")
            .field("subscription_count", &self.subscription_count())
            .field("is_closed", &self.is_closed())
            .finish()
    }
}

/// Makes a [`MutableSharedFlow`] with replay, an overflow policy or an error type.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct SharedBuilder {
    replay: usize,
    extra: usize,
    overflow: Overflow,
}

impl SharedBuilder {
    /// Starts with no replay and no buffer.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn for_state() -> Self {
        Self::new().replay(1).on_overflow(Overflow::DropOldest)
    }

    /// What [`share_in`](crate::flow::Flow::share_in) makes of its upstream's buffer.
    pub(super) fn after(upstream: Option<Buffering>, replay: usize) -> Self {
        let by_default = (Buffering::DEFAULT_CAPACITY.saturating_sub(replay), Overflow::Wait);
        let (extra, overflow) = match upstream {
            Some(Buffering::Given(extra, overflow)) => (extra, overflow),
            _ => by_default,
        };
        Self { replay, extra, overflow }
    }

    /// Keeps the latest `values` for new subscribers. They count as buffer too.
    pub fn replay(self, values: usize) -> Self {
        Self { replay: values, ..self }
    }

    /// Lets the slowest subscriber be `values` behind, beyond the replay.
    #[doc(alias = "extraBufferCapacity")]
    pub fn buffer(self, values: usize) -> Self {
        Self { extra: values, ..self }
    }

    /// Sets what an emit does when the slowest subscriber is as far behind as it may be. A policy
    /// that drops needs a buffer, so it turns a size of zero into one.
    pub fn on_overflow(self, overflow: Overflow) -> Self {
        Self { overflow, ..self }
    }

    /// Makes a flow that cannot fail.
    pub fn build<T>(self) -> MutableSharedFlow<T> {
        self.build_fallible()
    }

    /// Makes a flow that can [`fail`](MutableSharedFlow::fail) with an `E`.
    pub fn build_fallible<T, E>(self) -> MutableSharedFlow<T, E> {
        let hub = Hub::new(self.replay, self.extra, self.overflow);
        MutableSharedFlow(Arc::new(Open(SharedFlow { hub, keep: None })))
    }
}

/// The writing side of a broadcast, which is also a [`SharedFlow`]. Clone it for more emitters;
/// dropping the last closes the flow.
///
/// ```
/// use coscope::flow::{Flow, MutableSharedFlow};
///
/// # coscope::test::run_test(async {
/// let events = MutableSharedFlow::new(16);
/// let (audit, screen) = (events.subscribe(), events.subscribe());
/// events.emit("saved").await;
/// events.emit("closed").await;
/// drop(events);
/// assert_eq!(audit.to_vec().await, ["saved", "closed"]);
/// assert_eq!(screen.last().await, Some("closed"));
/// # });
/// ```
pub struct MutableSharedFlow<T, E = Never>(Arc<Open<T, E>>);

struct Open<T, E>(SharedFlow<T, E>);

impl<T, E> Drop for Open<T, E> {
    fn drop(&mut self) {
        self.0.hub.abandon(None);
    }
}

impl<T, E> Drop for MutableSharedFlow<T, E> {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) > 1
            && let Some(verdict) = Verdict::on_frequent_drop()
        {
            self.hub.drops.add(Some(verdict), false, || {});
        }
    }
}

impl<T> MutableSharedFlow<T> {
    /// A flow with no replay, whose emitters wait while a subscriber is `buffer` values behind. With
    /// zero, an emit waits until every subscriber has taken its value. See also [`SharedBuilder`].
    pub fn new(buffer: usize) -> Self {
        SharedBuilder::new().buffer(buffer).build()
    }
}

impl<T, E> MutableSharedFlow<T, E> {
    /// Gives `value` to every subscriber, waiting for room. With no subscriber it never waits, and
    /// only the replay keeps the value. A closed flow drops it.
    ///
    /// # Cancellation
    /// A value that was waiting for room is dropped. With no buffer, some subscribers may have had it.
    #[inline]
    pub fn emit(&self, value: T) -> impl Future<Output = ()> + Unpin {
        self.hub.emit(value)
    }

    /// Emits `value` if that needs no waiting.
    ///
    /// # Errors
    /// Gives the value back if the flow is full or closed.
    #[inline]
    pub fn try_emit(&self, value: T) -> Result<(), T> {
        self.hub.offer(Arc::new(value)).and_then(Arc::into_inner).map_or(Ok(()), Err)
    }

    /// Forgets the replayed values. Present subscribers still get those that they have not read.
    pub fn reset_replay_cache(&self) {
        self.hub.with(|state, after| state.log.reset_replay(after));
    }

    /// Ends every subscription, present and future, after its values; those of waiting emitters are
    /// among them. Returns whether this call closed the flow.
    pub fn close(&self) -> bool {
        self.hub.close()
    }

    /// Like [`close`](Self::close), but the subscriptions fail with `error`. If none of those that
    /// are present receives it, it goes to the failure handler: at once, if there is none.
    pub fn fail(&self, error: E) -> bool
    where
        E: FlowError + Clone,
    {
        self.hub.fail(error, false)
    }

    /// A handle that cannot emit, and does not keep the flow open.
    #[doc(alias = "asSharedFlow")]
    pub fn read_only(&self) -> SharedFlow<T, E> {
        self.0.0.clone()
    }
}

impl<T, E> Deref for MutableSharedFlow<T, E> {
    type Target = SharedFlow<T, E>;

    #[inline]
    fn deref(&self) -> &SharedFlow<T, E> {
        &self.0.0
    }
}

impl<T, E> Clone for MutableSharedFlow<T, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T, E> fmt::Debug for MutableSharedFlow<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
