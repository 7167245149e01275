//! What the handles of a shared flow have in common. User code runs here, unlocked.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use super::log::{Afterwards, Log};
use crate::channel::Overflow;
use crate::flow::Never;
use crate::job::{Undelivered, budget};
use crate::platform::sync::Mutex;
use crate::wait::{Key, Wakes, with_waker};

/// The values from a start to an ending. A flow that restarts has one after another.
pub(super) struct Run<E> {
    /// Set under the hub's lock: where the values end, and the failure if there was one.
    pub(super) ending: OnceLock<(u64, Option<E>)>,
    /// That failure, which is reported unless a subscriber receives it.
    pub(super) unseen: Mutex<Option<Undelivered>>,
}

impl<E> Run<E> {
    fn new() -> Arc<Self> {
        Arc::new(Self { ending: OnceLock::new(), unseen: Mutex::new(None) })
    }

    #[inline]
    pub(super) fn until(&self) -> Option<u64> {
        self.ending.get().map(|&(until, _)| until)
    }
}

pub(super) struct State<T, E> {
    pub(super) log: Log<T>,
    pub(super) run: Arc<Run<E>>,
    /// Hears of every change in the number of subscribers. Its lock is taken after this one.
    counts: Option<Arc<Hub<usize, Never>>>,
}

impl<T, E> State<T, E> {
    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.run.until().is_some()
    }

    pub(super) fn announce_count(&self, wakes: &mut Wakes) {
        if let Some(counts) = &self.counts {
            counts
                .0
                .lock()
                .log
                .offer(Arc::new(self.log.subscribers()), &mut Afterwards::new(wakes));
        }
    }
}

pub(super) struct Hub<T, E>(Mutex<State<T, E>>);

impl<T, E> Hub<T, E> {
    pub(super) fn new(replay: usize, extra: usize, overflow: Overflow) -> Arc<Self> {
        let log = Log::new(replay, extra, overflow);
        Arc::new(Self(Mutex::new(State { log, run: Run::new(), counts: None })))
    }

    #[inline]
    pub(super) fn with<R>(
        &self,
        f: impl FnOnce(&mut State<T, E>, &mut Afterwards<'_, T>) -> R,
    ) -> R {
        let (result, _released) = Wakes::after(|wakes| {
            let mut after = Afterwards::new(wakes);
            let result = f(&mut self.0.lock(), &mut after);
            (result, after.into_released())
        });
        result
    }

    /// Gives the value back if the flow is full or closed.
    #[inline]
    pub(super) fn offer(&self, value: Arc<T>) -> Option<Arc<T>> {
        self.with(
            |state, after| {
                if state.is_closed() { Some(value) } else { state.log.offer(value, after) }
            },
        )
    }

    pub(super) fn counts(&self) -> Arc<Hub<usize, Never>> {
        self.with(|state, after| {
            let counts = state.counts.clone().unwrap_or_else(|| {
                let counts = state.counts.insert(Hub::new(1, usize::MAX, Overflow::Wait)).clone();
                state.announce_count(after.wakes);
                counts
            });
            if state.is_closed() {
                counts.0.lock().end(None, None, &mut Afterwards::new(after.wakes));
            }
            counts
        })
    }

    /// Ends the present subscriptions after their values. Later ones share that ending, unless the
    /// flow `restarts`. Returns whether this call ended anything.
    pub(super) fn end(&self, failure: Option<(E, Undelivered)>, restarts: bool) -> bool {
        let (mut failure, next) = (failure, restarts.then(Run::new));
        let ended = self.with(|state, after| {
            if state.is_closed() {
                return None;
            }
            let (error, unseen) = failure.take().unzip();
            state.end(error, unseen, after);
            if let Some(counts) = state.counts.as_ref().filter(|_| !restarts) {
                counts.0.lock().end(None, None, &mut Afterwards::new(after.wakes));
            }
            Some(next.map(|next| std::mem::replace(&mut state.run, next)))
        });
        ended.is_some()
    }

    #[inline]
    pub(super) fn emit(&self, value: T) -> Emit<'_, T, E> {
        Emit { hub: self, value: Some(Arc::new(value)), place: None }
    }
}

impl<T, E> State<T, E> {
    fn end(
        &mut self,
        error: Option<E>,
        unseen: Option<Undelivered>,
        after: &mut Afterwards<'_, T>,
    ) {
        if !self.is_closed() {
            let had_subscribers = self.log.subscribers() > 0;
            let until = self.log.dismiss(after);
            self.run.ending.get_or_init(|| (until, error));
            *self.run.unseen.lock() = unseen;
            if had_subscribers {
                self.announce_count(after.wakes);
            }
        }
    }
}

pub(super) struct Emit<'a, T, E> {
    hub: &'a Hub<T, E>,
    value: Option<Arc<T>>,
    place: Option<Key>,
}

impl<T, E> Future for Emit<'_, T, E> {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { hub, value, place } = self.get_mut();
        if place.is_none() {
            ready!(budget::spend(cx));
        }
        with_waker(cx.waker(), |waker| {
            hub.with(|state, after| {
                let is_closed = state.is_closed();
                let log = &mut state.log;
                if let Some(key) = *place {
                    if log.emitters.is_waiting(key) {
                        log.emitters.wait(key, waker, None, false, after.wakes)?;
                        return Ok(Poll::Pending);
                    }
                    *place = None;
                    log.withdraw(key, after);
                    return Ok(Poll::Ready(()));
                }
                if !is_closed {
                    *value = value.take().and_then(|value| log.offer(value, after));
                }
                if is_closed || value.is_none() {
                    return Ok(Poll::Ready(()));
                }
                waker.reserve()?;
                let key = *place.insert(log.emitters.occupy(value.take()));
                log.emitters.wait(key, waker, None, false, after.wakes)?;
                log.emitter_waits(after);
                Ok(Poll::Pending)
            })
        })
    }
}

impl<T, E> Drop for Emit<'_, T, E> {
    #[inline]
    fn drop(&mut self) {
        if let Some(key) = self.place {
            self.hub.with(|state, after| state.log.withdraw(key, after));
        }
    }
}
