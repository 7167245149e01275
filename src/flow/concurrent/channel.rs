//! Flows whose values come through a real channel, and so from any task or thread.

use std::convert::Infallible;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use pin_project_lite::pin_project;

use super::producers::Single;
use super::queue::{Buffering, Queue};
use super::{Concurrent, Drain};
use crate::channel::{Builder, Sender, TrySendError};
use crate::flow::engine::{Flowed, Fresh, Sink, clone_recipe};
use crate::flow::inline::once::{Call, Ends, Finish, Once};
use crate::flow::inline::source::{FromChannel, from_channel};
use crate::flow::{Ending, Flow, FlowError, Never};
use crate::job::Undelivered;

/// A flow whose block may send from any child, task or thread, through clones of its [`Producer`].
/// The block runs while the collector is busy, 64 values ahead unless [`buffer`](Flow::buffer) says
/// otherwise, and returns `()` or `Result<(), E>`.
///
/// The flow ends when the block has, and every producer has been dropped; or when the block fails,
/// or a producer is [closed](Producer::close).
///
/// ```
/// use coscope::flow::{Flow, channel_flow};
/// use coscope::scope;
///
/// # coscope::test::run_test(async {
/// let pages = channel_flow(|out| {
///     scope(async move |s| {
///         for page in 1..=3 {
///             let out = out.clone();
///             s.launch(async move { out.send(page).await });
///         }
///     })
/// });
/// assert_eq!(pages.fold(0, |sum, page| sum + page).await, 6);
/// # });
/// ```
#[doc(alias = "channelFlow")]
pub fn channel_flow<T, C, Fut, R>(block: C) -> ChannelFlow<C, BlockFeed<C, Fut, T>, T, R::Error>
where
    C: FnOnce(Producer<T>) -> Fut,
    Fut: Future<Output = R>,
    R: Ending,
{
    ChannelFlow::new(block, Buffering::Unspecified, |block, out| {
        Once::new(Call::new(block, out.clone(), |block, out| block(out)), KeepsOpen(out))
    })
}

type BlockFeed<C, Fut, T> = Once<Call<C, Producer<T>, Fut>, KeepsOpen<T>>;

/// The block may drop its producer before it has ended.
pub struct KeepsOpen<T>(#[expect(dead_code, reason = "it is held for its drop")] Producer<T>);

impl<T, R: Ending> Finish<R> for KeepsOpen<T> {
    type Item = Infallible;
    type Error = R::Error;

    fn finish(self, ending: R) -> Result<Option<Infallible>, Undelivered> {
        Ends.finish(ending)
    }
}

/// A flow of what a listener sends. Each collection calls `register`, which returns a closure that
/// removes the listener. That is called once, however the collection ends.
///
/// The flow ends when a [`Producer`] is closed, or the last is dropped. It keeps 64 values for a busy
/// collector unless [`buffer`](Flow::buffer) or [`conflate`](Flow::conflate) says otherwise.
///
/// ```
/// use coscope::flow::{Flow, callback_flow};
/// use std::sync::Mutex;
///
/// # coscope::test::run_test(async {
/// let listener: Mutex<Option<Box<dyn Fn(char) + Send>>> = Mutex::new(None);
/// let keys = callback_flow(|out| {
///     let _ = out.try_send('a');
///     *listener.lock().unwrap() = Some(Box::new(move |key| _ = out.try_send(key)));
///     || *listener.lock().unwrap() = None
/// });
/// assert_eq!(keys.first().await, Some('a'));
/// assert!(listener.lock().unwrap().is_none());
/// # });
/// ```
#[doc(alias = "callbackFlow", alias = "awaitClose")]
pub fn callback_flow<T, C, U>(register: C) -> ChannelFlow<C, ListenerFeed<C, U, T>, T, Never>
where
    C: FnOnce(Producer<T>) -> U,
    U: FnOnce(),
{
    ChannelFlow::new(register, Buffering::Unspecified, |register, out| {
        let listen = |register: C, out| Listening {
            remove: Some(register(out)),
            call: |remove: U| remove(),
        };
        Once::new(Call::new(register, out, listen), Ends)
    })
}

type ListenerFeed<C, U, T> = Once<Call<C, Producer<T>, Listening<U>>, Ends>;

/// Waits to be cancelled.
pub struct Listening<U> {
    remove: Option<U>,
    call: fn(U),
}

impl<U> Future for Listening<U> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}

impl<U> Drop for Listening<U> {
    fn drop(&mut self) {
        self.remove.take().map(self.call);
    }
}

/// Sends the values of a [`channel_flow`] or a [`callback_flow`].
#[doc(alias = "ProducerScope")]
pub struct Producer<T>(Sender<T>);

impl<T> Producer<T> {
    /// Sends `value`, waiting for room. It is dropped if the flow [is closed](Self::is_closed).
    ///
    /// # Cancellation
    /// A value that has not been taken is dropped.
    #[inline]
    pub fn send(&self, value: T) -> impl Future<Output = ()> + Unpin {
        self.0.send(value).map(drop)
    }

    /// Sends `value` if that needs no waiting.
    ///
    /// # Errors
    /// Gives the value back if the buffer is full or the flow is closed.
    pub fn try_send(&self, value: T) -> Result<(), TrySendError<T>> {
        self.0.try_send(value)
    }

    /// Like [`send`](Self::send), but blocks the thread. Returns false if the flow is closed.
    #[doc(alias = "trySendBlocking")]
    pub fn send_blocking(&self, value: T) -> bool {
        self.0.send_blocking(value).is_ok()
    }

    /// Ends the flow after the values that have been sent. A block that is still running then is
    /// cancelled.
    pub fn close(&self) {
        self.0.close();
    }

    /// Whether the flow was closed, or its collection has ended.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl<T> Clone for Producer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Producer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("is_closed", &self.is_closed()).finish()
    }
}

struct Receiving<T>(FromChannel<T>);

impl<T> Drain<Infallible> for Receiving<T> {
    type Item = T;

    fn poll_drain(
        mut self: Pin<&mut Self>,
        queue: &mut Queue<Infallible>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        if queue.has_failed() {
            self.0.receiver().refuse_sends();
        }
        Pin::new(&mut self.0).poll_flow(sink, cx)
    }
}

pin_project! {
    /// `G` is what fills the channel, as a flow with no values.
    #[must_use = "a flow does nothing until it is collected"]
    pub struct ChannelFlow<C, G, T, E> {
        #[pin]
        running: Fresh<Option<Concurrent<Single<G>, Receiving<T>, Infallible, E>>>,
        recipe: Option<C>,
        feed: fn(C, Producer<T>) -> G,
        buffering: Buffering,
        error: PhantomData<fn() -> E>,
    }
}

clone_recipe!(ChannelFlow<C; G, T, E> { running, recipe, feed, buffering, error });

impl<C, G, T, E> ChannelFlow<C, G, T, E> {
    pub(super) fn new(recipe: C, buffering: Buffering, feed: fn(C, Producer<T>) -> G) -> Self {
        Self {
            running: Fresh::default(),
            recipe: Some(recipe),
            feed,
            buffering,
            error: PhantomData,
        }
    }
}

impl<C, G: Flow<Item = Infallible>, T, E: FlowError> Flow for ChannelFlow<C, G, T, E> {
    type Item = T;
    type Error = E;

    fn buffering(&mut self) -> Option<&mut Buffering> {
        Some(&mut self.buffering)
    }

    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let mut running = this.running.pinned();
        if let Some(recipe) = this.recipe.take() {
            let (capacity, overflow) = this.buffering.reclaimed().limits();
            let (sender, receiver) = Builder::new(capacity).on_overflow(overflow).build();
            let feed = Single::new((this.feed)(recipe, Producer(sender)));
            let drain = Receiving(from_channel(receiver));
            running.set(Some(Concurrent::new(feed, Buffering::RENDEZVOUS, drain)));
        }
        running.as_pin_mut().expect("it was made above").poll_flow(sink, cx)
    }
}
