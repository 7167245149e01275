//! Awaiting a callback.

use std::error::Error;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::{fmt, mem};

use crate::frame::{Checkpoint, Verdict, current};
use crate::job::Waiting;
use crate::sys::send::{self, Send};
use crate::sys::sync::{AtomicWaker, Mutex};
use crate::sys::unwind;

/// Waits for a callback API to deliver one value.
///
/// `register` is called in the first poll. It passes the [`Continuation`] to the API, and returns
/// what undoes that.
///
/// ```
/// use coscope::suspend_cancellable;
///
/// # struct Button;
/// # impl Button {
/// #     fn on_click(&self, f: impl FnOnce(u32)) -> usize { f(3); 0 }
/// #     fn remove_listener(&self, _: usize) {}
/// # }
/// # coscope::test::run_test(async {
/// # let button = &Button;
/// let click = suspend_cancellable(|continuation| {
///     let listener = button.on_click(move |count| _ = continuation.resume(count));
///     move || button.remove_listener(listener)
/// });
/// assert_eq!(click.await, Ok(3));
/// # });
/// ```
///
/// # Errors
/// If the continuation is dropped without being resumed.
///
/// # Cancellation
/// What `register` returned is called, once, when this future is dropped before it has its value.
/// A caller that is already cancelled registers nothing.
#[doc(alias = "suspendCancellableCoroutine", alias = "invokeOnCancellation")]
pub async fn suspend_cancellable<T, Undo: FnOnce()>(
    register: impl FnOnce(Continuation<T>) -> Undo,
) -> Result<T, NeverResumed> {
    let mut checkpoint = Checkpoint::default();
    poll_fn(|cx| checkpoint.poll(cx)).await;
    let exchange = Arc::new(Exchange {
        state: Mutex::new(State::Waiting),
        waiter: AtomicWaker::default(),
        verdict: OnceLock::new(),
    });
    let mut waiter = Waiter { exchange: exchange.clone(), undo: None };
    waiter.undo = Some(register(Continuation(Some(exchange))));
    let result = poll_fn(|cx| waiter.exchange.poll(cx.waker())).await;
    if let (Some(verdict), mut has_paused) = (waiter.exchange.verdict.get(), false) {
        poll_fn(|cx| verdict.poll_may_go_on(&mut has_paused, cx)).await;
    }
    waiter.undo = None;
    result
}

enum State<T> {
    Waiting,
    Resumed(T, Option<send::BoxOnce<T>>),
    /// One side has left.
    Closed,
}

struct Exchange<T> {
    state: Mutex<State<T>>,
    waiter: AtomicWaker,
    /// Of the drop of a continuation that was never resumed.
    verdict: OnceLock<Verdict>,
}

impl<T> Exchange<T> {
    fn poll(&self, waker: &Waker) -> Poll<Result<T, NeverResumed>> {
        self.waiter.register(waker);
        let mut state = self.state.lock();
        if matches!(*state, State::Waiting) {
            current::note(Waiting::Callback);
            return Poll::Pending;
        }
        let taken = mem::replace(&mut *state, State::Closed);
        drop(state);
        Poll::Ready(if let State::Resumed(value, _) = taken {
            Ok(value)
        } else {
            Err(NeverResumed)
        })
    }

    /// Gives `outcome` back if the waiter has left.
    fn settle(&self, outcome: State<T>) -> Option<State<T>> {
        let mut state = self.state.lock();
        if !matches!(*state, State::Waiting) {
            return Some(outcome);
        }
        *state = outcome;
        drop(state);
        unwind::wake(self.waiter.take()?);
        None
    }
}

struct Waiter<T, Undo: FnOnce()> {
    exchange: Arc<Exchange<T>>,
    undo: Option<Undo>,
}

impl<T, Undo: FnOnce()> Drop for Waiter<T, Undo> {
    fn drop(&mut self) {
        let left = mem::replace(&mut *self.exchange.state.lock(), State::Closed);
        if let State::Resumed(value, Some(rescue)) = left {
            rescue(value);
        }
        if let Some(undo) = self.undo.take() {
            undo();
        }
    }
}

/// Resumes one call of [`suspend_cancellable`], from any thread.
#[doc(alias = "CancellableContinuation")]
pub struct Continuation<T>(Option<Arc<Exchange<T>>>);

impl<T> Continuation<T> {
    /// Gives the waiter `value`. If the waiter is cancelled before it next runs, the value is
    /// dropped; use [`resume_or`](Self::resume_or) for one that needs more than that.
    ///
    /// # Errors
    /// Gives the value back if the waiter has already gone.
    pub fn resume(self, value: T) -> Result<(), T> {
        match self.settle(State::Resumed(value, None)) {
            Some(State::Resumed(value, _)) => Err(value),
            _ => Ok(()),
        }
    }

    /// Gives `value` to exactly one of the waiter and, if that is cancelled first, `rescue`.
    pub fn resume_or(self, value: T, rescue: impl FnOnce(T) + Send + 'static) {
        let refused = self.settle(State::Resumed(value, Some(send::boxed_once(rescue))));
        if let Some(State::Resumed(value, Some(rescue))) = refused {
            rescue(value);
        }
    }

    fn settle(mut self, outcome: State<T>) -> Option<State<T>> {
        self.0.take()?.settle(outcome)
    }
}

impl<T> Drop for Continuation<T> {
    fn drop(&mut self) {
        if let Some(exchange) = self.0.take() {
            Verdict::on_drop().map(|verdict| exchange.verdict.set(verdict));
            exchange.settle(State::Closed);
        }
    }
}

impl<T> fmt::Debug for Continuation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Continuation")
    }
}

/// The error of [`suspend_cancellable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NeverResumed;

impl fmt::Display for NeverResumed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the continuation was dropped without being resumed")
    }
}

impl Error for NeverResumed {}
