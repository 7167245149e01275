//! Flows whose values come through a real channel, and so from any task or thread.

use std::convert::Infallible;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use pin_project_lite::pin_project;

use super::producers::Single;
use super::queue::{Buffering, Queue};
use super::{Concurrent, Drain};
use crate::channel::{Builder, Receiver, Sender, TrySendError};
use crate::flow::engine::{Flowed, Fresh, Halt, Sink, clone_recipe, hold};
use crate::flow::inline::once::{Call, Ends, Finish, Once, Relays};
use crate::flow::inline::source::emit_received;
use crate::flow::{Ending, Flow, FlowError, Never};
use crate::frame::current;
use crate::job::{ErrorValue, Undelivered};
use crate::sys::send::{self, Send};
use crate::sys::sync::Mutex;
use crate::sys::with_threads;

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
        Once::new(Call::new(block, out.clone(), |block, out| block(out)), KeepsOpen(Some(out)))
    })
}

type BlockFeed<C, Fut, T> = Once<Call<C, Producer<T>, Fut>, KeepsOpen<T>>;

/// The block may drop its producer before it has ended.
pub struct KeepsOpen<T>(Option<Producer<T>>);

impl<T, R: Ending> Finish<R> for KeepsOpen<T> {
    type Item = Infallible;
    type Error = R::Error;

    fn finish(&mut self, ending: R) -> Result<Option<Infallible>, Halt> {
        let _until_the_failure_is_made = self.0.take();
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
        Once::new(
            Call::new(register, out, |register, out| Listening::new(Ok(register(out)))),
            Relays,
        )
    })
}

/// Like [`callback_flow`], for a source that can fail: `register` returns a `Result`, and the listener may call
/// [`Producer::fail`]. The failure comes after the values that were sent before it.
///
/// ```
/// use coscope::flow::{Flow, try_callback_flow};
///
/// # coscope::test::run_test(async {
/// let readings = try_callback_flow(|out| {
///     let _ = out.try_send(21);
///     out.fail("unplugged");
///     Ok(|| println!("listener removed"))
/// });
/// assert_eq!(readings.to_vec().await, Err("unplugged"));
/// # });
/// ```
pub fn try_callback_flow<T, E, C, U>(register: C) -> ChannelFlow<C, ListenerFeed<C, U, T>, T, E>
where
    C: FnOnce(Producer<T, E>) -> Result<U, E>,
    U: FnOnce(),
    E: fmt::Debug + Send + 'static,
{
    ChannelFlow::new(register, Buffering::Unspecified, |register, out| {
        let listen = |register: C, out: Producer<T>| {
            let registered = register(Producer(out.0, PhantomData));
            Listening::new(registered.map_err(hold))
        };
        Once::new(Call::new(register, out, listen), Relays)
    })
}

type ListenerFeed<C, U, T> = Once<Call<C, Producer<T>, Listening<U>>, Relays>;

/// Waits to be cancelled, unless the listener could not be added.
pub struct Listening<U> {
    remove: Option<U>,
    call: fn(U),
    failure: Option<Undelivered>,
}

impl<U: FnOnce()> Listening<U> {
    fn new(added: Result<U, Undelivered>) -> Self {
        let (remove, failure) = added.map_or_else(|it| (None, Some(it)), |it| (Some(it), None));
        Self { remove, call: |remove| remove(), failure }
    }
}

impl<U> Unpin for Listening<U> {}

impl<U> Future for Listening<U> {
    type Output = Result<(), Undelivered>;

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        self.failure.take().map_or(Poll::Pending, |failure| Poll::Ready(Err(failure)))
    }
}

impl<U> Drop for Listening<U> {
    fn drop(&mut self) {
        self.remove.take().map(self.call);
    }
}

/// Sends the values of a [`channel_flow`], a [`callback_flow`] or a [`try_callback_flow`].
#[doc(alias = "ProducerScope")]
pub struct Producer<T, E = Never>(Sender<T>, PhantomData<fn(E)>);

impl<T, E> Producer<T, E> {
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

    with_threads! {
        /// Like [`send`](Self::send), but blocks the thread. Returns false if the flow is closed.
        #[doc(alias = "trySendBlocking")]
        pub fn send_blocking(&self, value: T) -> bool {
            self.0.send_blocking(value).is_ok()
        }
    }

    /// Ends the flow after the values that have been sent. A block that is still running then is
    /// cancelled.
    pub fn close(&self) {
        self.0.close();
    }

    /// Like [`close`](Self::close), but the flow fails with `error`. If that is too late for the collector to
    /// receive it, it goes to the failure handler.
    pub fn fail(&self, error: E)
    where
        E: fmt::Debug + Send + 'static,
    {
        self.0.close_with(Failed(Mutex::new(Some(send::wrap(Box::new(error))))));
    }

    /// Whether the flow was closed, or its collection has ended.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl<T, E> Clone for Producer<T, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T, E> fmt::Debug for Producer<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("is_closed", &self.is_closed()).finish()
    }
}

/// The cause with which [`Producer::fail`] closes the channel.
struct Failed(Mutex<Option<send::Wrapped<Box<dyn ErrorValue>>>>);

impl Failed {
    fn take(&self) -> Option<Undelivered> {
        let error = self.0.lock().take();
        error.map(|error| current::failure(send::unwrap(error)))
    }
}

impl Drop for Failed {
    fn drop(&mut self) {
        drop(self.take());
    }
}

impl fmt::Debug for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the flow has failed")
    }
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Failed {}

struct Receiving<T>(Receiver<T>);

impl<T> Receiving<T> {
    fn take_failure(&self) -> Option<Undelivered> {
        self.0.closed()?.cause()?.downcast_ref::<Failed>()?.take()
    }
}

impl<T> Drain<Infallible> for Receiving<T> {
    type Item = T;

    fn poll_drain(
        mut self: Pin<&mut Self>,
        queue: &mut Queue<Infallible>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        if queue.has_failed() {
            self.0.refuse_sends();
        }
        ready!(emit_received(&mut self.0, None, sink, cx))?;
        Poll::Ready(Halt { stop: None, failure: self.take_failure() }.into_flowed())
    }
}

impl<T> Drop for Receiving<T> {
    /// Reports a failure that was never reached, in the collector's context.
    fn drop(&mut self) {
        drop(self.take_failure());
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
            let feed = Single::new((this.feed)(recipe, Producer(sender, PhantomData)));
            let drain = Receiving(receiver);
            running.set(Some(Concurrent::new(feed, Buffering::RENDEZVOUS, drain)));
        }
        running.as_pin_mut().expect("it was made above").poll_flow(sink, cx)
    }
}
