//! What the handles of a shared flow have in common. User code runs here, unlocked.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use super::log::{Afterwards, Emitter, Excerpt, Log};
use crate::channel::Overflow;
use crate::flow::{FlowError, Never};
use crate::frame::{Drops, Verdict, current};
use crate::job::{Panic, Undelivered, Waiting, budget};
use crate::sys::sync::Mutex;
use crate::wait::{Key, Wakes, with_waker};

/// Why a flow ended, if it failed.
pub(super) enum Fault<E> {
    Error(E),
    /// Its upstream's, whose payload has gone to that job's scope or its handler.
    Panic(Panic),
}

pub(super) struct Ending<T, E> {
    pub(super) unread: Excerpt<T>,
    pub(super) fault: Option<Arc<Fault<E>>>,
    /// The same failure, which is reported once this run's subscribers have all gone without receiving it.
    pub(super) unseen: Mutex<Option<Undelivered>>,
}

/// What the subscribers between a start and an ending share. It is set under the hub's lock, and from
/// then on they read it in place of the log. A flow that restarts has one run after another.
pub(super) type Run<T, E> = OnceLock<Ending<T, E>>;

enum Phase<T, E> {
    Running(Arc<Run<T, E>>),
    Closed(Option<Arc<Fault<E>>>),
}

pub(super) struct State<T, E> {
    pub(super) log: Log<T>,
    phase: Phase<T, E>,
    /// Hears of every change in the number of subscribers. Its lock is taken after this one.
    counts: Option<Arc<Hub<usize, Never>>>,
}

impl<T, E> State<T, E> {
    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed(_))
    }

    /// Gives the subscriber's run, and the number of its first value.
    pub(super) fn subscribe(&mut self, wakes: &mut Wakes) -> (Arc<Run<T, E>>, u64) {
        match &self.phase {
            Phase::Running(run) => {
                let joined = (run.clone(), self.log.subscribe());
                self.announce_count(wakes);
                joined
            }
            Phase::Closed(fault) => {
                let (unread, fault) = (self.log.replay_cache(), fault.clone());
                let ending = Ending { unread, fault, unseen: Mutex::default() };
                (Arc::new(ending.into()), 0)
            }
        }
    }

    pub(super) fn has_fault(&self) -> bool {
        matches!(self.phase, Phase::Closed(Some(_)))
    }

    pub(super) fn announce_count(&self, wakes: &mut Wakes) {
        if let Some(counts) = &self.counts {
            counts
                .state
                .lock()
                .log
                .offer(Arc::new(self.log.subscribers()), &mut Afterwards::new(wakes));
        }
    }
}

pub(super) struct Hub<T, E> {
    state: Mutex<State<T, E>>,
    /// Of its writers.
    pub(super) drops: Drops,
}

impl<T, E> Hub<T, E> {
    pub(super) fn new(replay: usize, extra: usize, overflow: Overflow) -> Arc<Self> {
        let log = Log::new(replay, extra, overflow);
        let state = Mutex::new(State { log, phase: Phase::Running(Arc::default()), counts: None });
        Arc::new(Self { state, drops: Drops::default() })
    }

    #[inline(always)]
    pub(super) fn with<R>(
        &self,
        f: impl FnOnce(&mut State<T, E>, &mut Afterwards<'_, T>) -> R,
    ) -> R {
        let (result, _released) = Wakes::after(|wakes| {
            let mut after = Afterwards::new(wakes);
            let result = f(&mut self.state.lock(), &mut after);
            (result, after.into_released())
        });
        result
    }

    #[inline]
    pub(super) fn read<R>(&self, f: impl FnOnce(&State<T, E>) -> R) -> R {
        f(&self.state.lock())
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
            state.close_counts_if_closed(after.wakes);
            counts
        })
    }

    /// Ends every subscription after its values. Returns whether this call did.
    pub(super) fn close(&self) -> bool {
        self.end_with(None, None, false)
    }

    /// Ends it for good, on behalf of code that may go on to fail.
    pub(super) fn abandon(&self, panic: Option<Panic>) {
        if !self.read(State::is_closed) {
            self.drops.add(Verdict::on_drop(), true, || {});
            self.end_with(panic.map(Fault::Panic), None, false);
        }
    }

    /// Like `close`. The failure is reported unless a present subscriber receives it, and later ones
    /// share it unless the flow `restarts`.
    pub(super) fn fail(&self, error: E, restarts: bool) -> bool
    where
        E: FlowError + Clone,
    {
        self.end_with(Some(Fault::Error(error.clone())), Some(error.hold()), restarts)
    }

    /// Ends the present subscriptions, and stays open for later ones.
    pub(super) fn restart_after(&self, panic: Panic) {
        self.end_with(Some(Fault::Panic(panic)), None, true);
    }

    fn end_with(
        &self,
        fault: Option<Fault<E>>,
        mut unseen: Option<Undelivered>,
        restarts: bool,
    ) -> bool {
        let fault = fault.map(Arc::new);
        self.with(|state, after| state.end(&fault, &mut unseen, restarts, after)).is_some()
    }

    /// Offers a state's next value, unless it repeats the present one.
    #[inline]
    pub(super) fn set(&self, value: T, are_same: impl FnOnce(&T, &T) -> bool) {
        let present = self.read(|state| state.log.latest().cloned());
        if present.is_none_or(|present| !are_same(&present, &value)) {
            self.offer(Arc::new(value));
        }
    }

    #[inline]
    pub(super) fn emit(&self, value: T) -> Emit<'_, T, E> {
        Emit { hub: self, value: Some(Arc::new(value)), place: None }
    }
}

impl<T, E> State<T, E> {
    /// Gives the phase that it ended, which owns values and so must be dropped unlocked.
    fn end(
        &mut self,
        fault: &Option<Arc<Fault<E>>>,
        unseen: &mut Option<Undelivered>,
        restarts: bool,
        after: &mut Afterwards<'_, T>,
    ) -> Option<Phase<T, E>> {
        let Phase::Running(run) = &self.phase else { return None };
        let had_subscribers = self.log.subscribers() > 0;
        let (unread, unseen) = (self.log.dismiss(after), Mutex::new(unseen.take()));
        run.get_or_init(|| Ending { unread, fault: fault.clone(), unseen });
        if had_subscribers {
            self.announce_count(after.wakes);
        }
        let next =
            if restarts { Phase::Running(Arc::default()) } else { Phase::Closed(fault.clone()) };
        let ended = std::mem::replace(&mut self.phase, next);
        self.close_counts_if_closed(after.wakes);
        Some(ended)
    }

    fn close_counts_if_closed(&self, wakes: &mut Wakes) {
        if let Some(counts) = self.counts.as_ref().filter(|_| self.is_closed()) {
            counts.state.lock().end(&None, &mut None, false, &mut Afterwards::new(wakes));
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
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match self.place {
            None => ready!(budget::spend(cx)),
            Some(key) => ready!(self.poll_place(key, cx)),
        }
        self.value = self.value.take().and_then(|value| self.hub.offer(value));
        if self.value.is_none() { Poll::Ready(()) } else { self.join_line(cx) }
    }
}

impl<T, E> Emit<'_, T, E> {
    /// Ready once it is out of the line.
    fn poll_place(&mut self, key: Key, cx: &Context<'_>) -> Poll<()> {
        with_waker(cx.waker(), |waker| {
            self.hub.with(|State { log, .. }, after| {
                if log.emitters.is_waiting(key) {
                    current::note(Waiting::Emit);
                    log.emitters.wait(key, waker, None, false, after.wakes)?;
                    return Ok(Poll::Pending);
                }
                // It still has its value if it was passed over, and a hold has kept it alive.
                (self.place, self.value) = (None, log.emitters.payload(key).value.take());
                log.withdraw(key, after);
                Ok(Poll::Ready(()))
            })
        })
    }

    #[cold]
    fn leave_line(&self, key: Key) {
        self.hub.with(|state, after| state.log.withdraw(key, after));
    }

    #[inline(never)]
    fn join_line(&mut self, cx: &Context<'_>) -> Poll<()> {
        // What tells that it is cancelled. It is looked up outside the lock, as a waker is cloned.
        let mut frame = current::with_parent(|parent, is_shielded| {
            parent.filter(|parent| !is_shielded && !parent.is_cancelled()).cloned()
        });
        with_waker(cx.waker(), |waker| {
            waker.reserve()?;
            self.hub.with(|state, after| {
                if state.is_closed() {
                    return Ok(Poll::Ready(()));
                }
                let log = &mut state.log;
                let Some(value) = self.value.take().and_then(|value| log.offer(value, after))
                else {
                    return Ok(Poll::Ready(()));
                };
                let key = log.emitters.occupy(Emitter { value: Some(value), frame: frame.take() });
                self.place = Some(key);
                log.emitters.wait(key, waker, None, false, after.wakes)?;
                log.emitter_waits(after);
                current::note(Waiting::Emit);
                Ok(Poll::Pending)
            })
        })
    }
}

impl<T, E> Drop for Emit<'_, T, E> {
    #[inline]
    fn drop(&mut self) {
        if let Some(key) = self.place {
            self.leave_line(key);
        }
    }
}
