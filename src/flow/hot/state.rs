//! State flows: a shared flow that replays one value, never waits, and skips repeats.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::subscription::Subscribing;
use super::{MutableSharedFlow, SharedBuilder, SharedFlow, Subscription};
use crate::flow::{FlowError, Never};

/// A value that changes, seen from outside. It comes from a [`MutableStateFlow`] or from
/// [`Flow::state_in`](crate::flow::Flow::state_in).
///
/// A subscriber gets the current value, and then the latest whenever that differs from the one it
/// last got. A slow one skips values, and never holds up a writer.
pub struct StateFlow<T, E = Never>(pub(in crate::flow) SharedFlow<T, E>);

impl<T, E> StateFlow<T, E> {
    /// The value, and a number that changes with it.
    #[inline]
    fn current(&self) -> (Arc<T>, u64) {
        let (value, version) =
            self.0.hub.read(|state| (state.log.latest().cloned(), state.log.end()));
        (value.expect("a state flow has a value"), version)
    }

    /// A clone of the value. No lock is left in the caller's hands, or held during the clone.
    #[doc(alias = "value")]
    pub fn get(&self) -> T
    where
        T: Clone,
    {
        self.with(T::clone)
    }

    /// Calls `read` with a snapshot of the value, and with no lock held.
    pub fn with<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.current().0)
    }

    /// Subscribes, now.
    pub fn subscribe(&self) -> Subscription<T, E>
    where
        T: PartialEq,
    {
        Subscription::new(self.0.clone(), Some(T::eq))
    }

    /// A flow that subscribes each time that it is collected, and so can be cloned and retried.
    pub fn as_flow(&self) -> Subscribing<T, E>
    where
        T: PartialEq,
    {
        Subscribing::new(self.0.clone(), Some(T::eq))
    }

    /// See [`SharedFlow::subscription_count`].
    pub fn subscription_count(&self) -> usize {
        self.0.subscription_count()
    }

    /// See [`SharedFlow::subscription_counts`].
    pub fn subscription_counts(&self) -> SharedFlow<usize> {
        self.0.subscription_counts()
    }

    /// Whether it has closed or failed. It keeps its last value.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// See [`SharedFlow::has_failed`].
    pub fn has_failed(&self) -> bool {
        self.0.has_failed()
    }
}

impl<T, E> Clone for StateFlow<T, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: fmt::Debug, E> fmt::Debug for StateFlow<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with(|value| f.debug_tuple("StateFlow").field(value).finish())
    }
}

/// A value that changes, which is also a [`StateFlow`]. Clone it for more writers; dropping the last
/// closes the flow. Writing never waits, and does nothing once the flow is closed.
///
/// ```
/// use coscope::flow::MutableStateFlow;
///
/// # coscope::test::run_test(async {
/// let unread = MutableStateFlow::new(0);
/// let mut badge = unread.subscribe();
/// assert_eq!(badge.next().await, Some(0));
/// unread.set(1);
/// unread.update(|count| count + 1);
/// assert_eq!(badge.next().await, Some(2));
/// # });
/// ```
pub struct MutableStateFlow<T, E = Never> {
    writer: MutableSharedFlow<T, E>,
    reader: StateFlow<T, E>,
}

impl<T> MutableStateFlow<T> {
    /// Makes a state flow that cannot fail.
    pub fn new(value: T) -> Self {
        Self::fallible(value)
    }
}

impl<T, E> MutableStateFlow<T, E> {
    /// Makes a state flow that can [`fail`](Self::fail) with an `E`.
    pub fn fallible(value: T) -> Self {
        let writer = SharedBuilder::for_state().build_fallible();
        writer.hub.offer(Arc::new(value));
        Self { reader: StateFlow(writer.read_only()), writer }
    }

    /// Replaces the value with what `change` makes of it, unless that is `None` or equal to it. Gives
    /// the values before and after.
    fn change(&self, mut change: impl FnMut(&T) -> Option<Arc<T>>) -> [Arc<T>; 2]
    where
        T: PartialEq,
    {
        loop {
            let (before, version) = self.current();
            let Some(next) = change(&before).filter(|next| **next != *before) else {
                return [before.clone(), before];
            };
            let after = self.writer.hub.with(|state, afterwards| match state.log.end() {
                _ if state.is_closed() => Some(&before),
                end if end == version => {
                    state.log.offer(next.clone(), afterwards).is_none().then_some(&next)
                }
                _ => None,
            });
            if let Some(after) = after.cloned() {
                return [before, after];
            }
        }
    }

    /// Sets the value. One that equals the present value is dropped, and wakes nobody.
    pub fn set(&self, value: T)
    where
        T: PartialEq,
    {
        self.writer.hub.set(value, T::eq);
    }

    /// Replaces the value with what `change` makes of it. If another writer gets in between,
    /// `change` is called again, so no update is lost.
    pub fn update(&self, mut change: impl FnMut(&T) -> T)
    where
        T: PartialEq,
    {
        self.change(|value| Some(Arc::new(change(value))));
    }

    /// Like [`update`](Self::update), and gives the value from before.
    pub fn get_and_update(&self, mut change: impl FnMut(&T) -> T) -> T
    where
        T: PartialEq + Clone,
    {
        let [before, _] = self.change(|value| Some(Arc::new(change(value))));
        Arc::unwrap_or_clone(before)
    }

    /// Like [`update`](Self::update), and gives the value from after.
    pub fn update_and_get(&self, mut change: impl FnMut(&T) -> T) -> T
    where
        T: PartialEq + Clone,
    {
        let [_, after] = self.change(|value| Some(Arc::new(change(value))));
        Arc::unwrap_or_clone(after)
    }

    /// Sets the value if it equals `expected`, in one step. Returns whether it then equals `value`
    /// for that reason.
    pub fn compare_and_set(&self, expected: &T, value: T) -> bool
    where
        T: PartialEq,
    {
        let value = Arc::new(value);
        let [before, after] = self.change(|present| (present == expected).then(|| value.clone()));
        *before == *expected && (Arc::ptr_eq(&after, &value) || after == value)
    }

    /// Ends every subscription, present and future, after the last value. Returns whether this call
    /// closed the flow.
    pub fn close(&self) -> bool {
        self.writer.close()
    }

    /// See [`MutableSharedFlow::fail`].
    pub fn fail(&self, error: E) -> bool
    where
        E: FlowError + Clone,
    {
        self.writer.fail(error)
    }

    /// A handle that cannot write, and does not keep the flow open.
    #[doc(alias = "asStateFlow")]
    pub fn read_only(&self) -> StateFlow<T, E> {
        self.reader.clone()
    }
}

impl<T: Default> Default for MutableStateFlow<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T, E> Deref for MutableStateFlow<T, E> {
    type Target = StateFlow<T, E>;

    #[inline]
    fn deref(&self) -> &StateFlow<T, E> {
        &self.reader
    }
}

impl<T, E> Clone for MutableStateFlow<T, E> {
    fn clone(&self) -> Self {
        Self { writer: self.writer.clone(), reader: self.reader.clone() }
    }
}

impl<T: fmt::Debug, E> fmt::Debug for MutableStateFlow<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
