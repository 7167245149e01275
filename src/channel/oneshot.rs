//! A channel for one value.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use super::{Closed, SendError, TryRecvError};
use crate::frame::{Verdict, current};
use crate::inspect::keep_watch;
use crate::job::{Waiting, budget};
use crate::sys::sync::Mutex;
use crate::sys::unwind;
use crate::sys::with_threads;
use crate::wait::{Wakes, block_on, with_waker};

/// Makes a channel for one value, such as the reply to a request. Await the receiver to get it.
///
/// It takes one allocation. For a value that many await, use
/// [`CompletableDeferred`](crate::CompletableDeferred).
///
/// ```
/// use coscope::channel::{OneshotSender, Receiver, oneshot};
///
/// # coscope::test::run_test(coscope::scope(async |s| {
/// let doubler = s.actor(8, async |requests: Receiver<(u32, OneshotSender<u32>)>| {
///     while let Ok((number, reply)) = requests.recv().await {
///         let _ = reply.send(2 * number); // the client may have given up
///     }
/// });
/// let (reply, answer) = oneshot();
/// doubler.send((21, reply)).await.unwrap();
/// assert_eq!(answer.await, Ok(42));
/// # }));
/// ```
#[inline]
pub fn oneshot<T>() -> (OneshotSender<T>, OneshotReceiver<T>) {
    let state = State { value: None, has_one_end: false, verdict: None, wakers: [None, None] };
    let shared = Arc::new(Shared(Mutex::new(state)));
    (
        OneshotSender(Some(shared.clone())),
        OneshotReceiver { shared: Some(shared), has_paused: false },
    )
}

#[derive(Clone, Copy)]
enum End {
    Sender,
    Receiver,
}

struct Shared<T>(Mutex<State<T>>);

struct State<T> {
    value: Option<T>,
    /// The value was sent, or an end was dropped.
    has_one_end: bool,
    /// On the owner of the end that was dropped.
    verdict: Option<Verdict>,
    /// Indexed by [`End`].
    wakers: [Option<Waker>; 2],
}

impl<T> Shared<T> {
    /// Ready once the other end has gone, with the value if it left one.
    #[inline]
    fn poll_alone(&self, end: End, cx: &Context<'_>) -> Poll<Option<T>> {
        with_waker(cx.waker(), |waker| {
            Wakes::after(|wakes| {
                let mut state = self.0.lock();
                if state.has_one_end {
                    return Ok(Poll::Ready(state.value.take()));
                }
                let own = &mut state.wakers[end as usize];
                if !own.as_ref().is_some_and(|own| own.will_wake(cx.waker())) {
                    wakes.discard(own.replace(waker.take()?));
                }
                Ok(Poll::Pending)
            })
        })
    }

    /// Comes before telling a coroutine that the other end was dropped, which a failure or a cancellation
    /// that is about to stop that coroutine too may have done.
    #[cold]
    fn poll_may_refuse(&self, has_paused: &mut bool, cx: &Context<'_>) -> Poll<()> {
        self.verdict().map_or(Poll::Ready(()), |it| it.poll_may_go_on(has_paused, cx))
    }

    fn verdict(&self) -> Option<Verdict> {
        self.0.lock().verdict.clone()
    }

    /// Whether the other end has gone, as far as the running code may know yet.
    fn is_alone(&self) -> bool {
        let has_one_end = self.0.lock().has_one_end;
        has_one_end && !self.verdict().is_some_and(|verdict| verdict.is_awaited())
    }

    /// What `end` is told once the other was dropped.
    #[cold]
    fn why_closed(&self, end: End) -> Closed {
        let closed = match end {
            End::Sender => Closed::by_receiver(None),
            End::Receiver => Closed::by_sender(None),
        };
        if self.verdict().is_some_and(|it| it.has_failed()) { closed.by_failure() } else { closed }
    }

    /// For an end that is dropped with its part undone.
    #[cold]
    fn abandon(&self, end: End) {
        let is_first = !self.0.lock().has_one_end;
        let mut verdict = is_first.then(Verdict::on_drop).flatten();
        let mut state = self.0.lock();
        if !std::mem::replace(&mut state.has_one_end, true) {
            state.verdict = verdict.take();
        }
        let (mut wakers, _unread) = (std::mem::take(&mut state.wakers), state.value.take());
        drop(state);
        if let Some(other) = wakers[1 - end as usize].take() {
            unwind::wake(other);
        }
    }
}

/// The sending half of a [`oneshot`]. Dropping it closes the channel.
// It is empty only once it has sent.
pub struct OneshotSender<T>(Option<Arc<Shared<T>>>);

impl<T> OneshotSender<T> {
    fn shared(&self) -> &Shared<T> {
        self.0.as_deref().expect("sending consumes the sender")
    }

    /// Sends `value`, without waiting. Success does not say that the receiver will read it.
    ///
    /// # Errors
    /// Gives the value back if the receiver has been dropped.
    #[inline]
    pub fn send(mut self, value: T) -> Result<(), SendError<T>> {
        let shared = self.0.take().expect("sending consumes the sender");
        let mut state = shared.0.lock();
        if std::mem::replace(&mut state.has_one_end, true) {
            drop(state);
            return Err(SendError { value, closed: shared.why_closed(End::Sender) });
        }
        state.value = Some(value);
        let [_own, receiver] = std::mem::take(&mut state.wakers);
        drop(state);
        receiver.into_iter().for_each(unwind::wake);
        Ok(())
    }

    /// Whether the receiver has been dropped, so that nobody wants the value.
    pub fn is_closed(&self) -> bool {
        self.shared().is_alone()
    }

    /// Waits until the receiver has been dropped. [Race](crate::race) it with the work, to stop when
    /// nobody wants the result.
    ///
    /// # Cancellation
    /// It stops waiting.
    pub fn closed(&mut self) -> impl Future<Output = Closed> + Unpin {
        let (shared, mut has_paused) = (self.shared(), false);
        poll_fn(move |cx| {
            ready!(budget::spend(cx));
            if shared.poll_alone(End::Sender, cx).is_pending() {
                current::note(Waiting::Closing.on_object(shared));
                return Poll::Pending;
            }
            shared.poll_may_refuse(&mut has_paused, cx).map(|()| shared.why_closed(End::Sender))
        })
    }
}

impl<T> Drop for OneshotSender<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(shared) = &self.0 {
            shared.abandon(End::Sender);
        }
    }
}

/// The receiving half of a [`oneshot`]: a future that gives the value, or [`Closed`] if the sender was
/// dropped without sending. Once it has given the value, it is closed and drained.
///
/// # Cancellation
/// Dropping it tells the sender, and drops a value that was sent. Await `&mut receiver` to keep it, as
/// in a [`select`](crate::select) or a timeout: that takes nothing unless it completes.
#[must_use = "dropping the receiver closes the channel"]
pub struct OneshotReceiver<T> {
    /// `None` once it has given the value.
    shared: Option<Arc<Shared<T>>>,
    has_paused: bool,
}

impl<T> OneshotReceiver<T> {
    /// Takes the value if it has been sent.
    ///
    /// # Errors
    /// If it has not been sent yet, never will be, or was already taken.
    pub fn try_recv(&mut self) -> Result<T, TryRecvError> {
        let Some(shared) = &self.shared else {
            return Err(TryRecvError::Closed(Closed::by_sender(None)));
        };
        if !shared.is_alone() {
            return Err(TryRecvError::Empty);
        }
        let value = shared.0.lock().value.take();
        let value = value.ok_or_else(|| TryRecvError::Closed(shared.why_closed(End::Receiver)))?;
        self.shared = None;
        Ok(value)
    }

    with_threads! {
        /// Like awaiting it, but blocks the thread. Call it from a plain thread or on `io`. It does not notice
        /// a coroutine's cancellation; dropping the sender ends it.
        ///
        /// # Errors
        /// If the sender was dropped without sending.
        pub fn recv_blocking(self) -> Result<T, Closed> {
            block_on(self)
        }
    }
}

impl<T> Future for OneshotReceiver<T> {
    type Output = Result<T, Closed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(budget::spend(cx));
        let this = self.get_mut();
        let Some(shared) = &this.shared else { return Poll::Ready(Err(Closed::by_sender(None))) };
        match shared.poll_alone(End::Receiver, cx) {
            Poll::Ready(Some(value)) => {
                this.shared = None;
                Poll::Ready(Ok(value))
            }
            Poll::Ready(None) => {
                ready!(shared.poll_may_refuse(&mut this.has_paused, cx));
                Poll::Ready(Err(shared.why_closed(End::Receiver)))
            }
            Poll::Pending => {
                current::note(Waiting::Receive.on_object(&**shared).with(cx.waker()));
                keep_watch();
                Poll::Pending
            }
        }
    }
}

impl<T> Drop for OneshotReceiver<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(shared) = &self.shared {
            current::withdraw(Waiting::Receive);
            shared.abandon(End::Receiver);
        }
    }
}

impl<T> fmt::Debug for OneshotSender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OneshotSender").field("is_closed", &self.is_closed()).finish()
    }
}

impl<T> fmt::Debug for OneshotReceiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OneshotReceiver").finish_non_exhaustive()
    }
}
