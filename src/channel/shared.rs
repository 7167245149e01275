//! What a channel's handles share, and the operations in flight. User code runs here, unlocked.

use std::panic::Location;
use std::sync::Weak;
use std::task::{Context, Poll, ready};

use super::state::{Mode, Offer, State};
use super::{Closed, Overflow, Returns, SendError, TryRecvError, TrySendError};
use crate::frame::{Drops, Verdict, current};
use crate::inspect::{End, Users};
use crate::job::budget::Subject;
use crate::job::{Job, Waiting};
use crate::sys::sync::{AtomicBool, AtomicUsize, Mutex, MutexGuard, Ordering};
use crate::wait::{Key, Latch, NeedsWaker, WakerSource, Wakes, with_waker};

pub(super) type Hook<T> = Box<dyn Fn(T) + Send + Sync>;
pub(super) type OnClose = Box<dyn FnOnce(&Closed) + Send>;

pub(crate) struct Shared<T> {
    state: Mutex<State<T>>,
    /// Whether the last to have the lock was a select that found nothing. It spares the next one the lock. If it
    /// is stale, that select only overlooks a send which nothing had ordered before it, until it waits.
    was_idle: AtomicBool,
    undelivered: Option<Hook<T>>,
    /// Its lock is taken before the state's.
    on_close: Mutex<Vec<OnClose>>,
    pub(super) has_closed: Latch,
    /// A lazy producer or actor, which the first operation starts.
    lazy: Mutex<Option<Job>>,
    has_lazy: AtomicBool,
    /// Cancelled with the channel.
    pub(super) producer: Mutex<Option<Job>>,
    /// Set before a closing that may be part of a cancellation. The state's lock publishes it.
    is_cut_off: AtomicBool,
    drops: Drops,
    /// The readers that have values to put back.
    pub(super) returning: Mutex<Vec<Weak<Returns<T>>>>,
    pub(super) users: Users,
    pub(super) subject: Subject,
    pub(super) senders: AtomicUsize,
    pub(super) receivers: AtomicUsize,
}

/// Runs a callback whose caller is not to blame for its panic.
#[track_caller]
fn guarded(callback: impl FnOnce()) {
    current::report_panic(Location::caller(), callback);
}

impl<T> Shared<T> {
    pub(super) fn new(capacity: usize, overflow: Overflow, undelivered: Option<Hook<T>>) -> Self {
        Self {
            state: Mutex::new(State::new(capacity, overflow)),
            was_idle: AtomicBool::new(false),
            undelivered,
            on_close: Mutex::default(),
            has_closed: Latch::new(),
            lazy: Mutex::default(),
            has_lazy: AtomicBool::new(false),
            producer: Mutex::default(),
            is_cut_off: AtomicBool::new(false),
            drops: Drops::default(),
            returning: Mutex::default(),
            users: Users::default(),
            subject: Subject::new(),
            senders: AtomicUsize::new(0),
            receivers: AtomicUsize::new(0),
        }
    }

    #[inline(always)]
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        let state = self.state.lock();
        self.was_idle.store(false, Ordering::Relaxed);
        state
    }

    #[inline]
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut State<T>, &mut Wakes) -> R) -> R {
        Wakes::after(|wakes| f(&mut self.lock(), wakes))
    }

    /// Whether it refuses sends, as far as the running code may know yet.
    pub(super) fn closed(&self) -> Option<Closed> {
        self.closed_with().filter(|_| !self.is_end_in_doubt()).map(|_| self.why_closed())
    }

    /// What it was closed with, however the owners of its handles ended.
    pub(super) fn closed_with(&self) -> Option<Closed> {
        self.lock().closed.clone()
    }

    #[cold]
    pub(crate) fn why_closed(&self) -> Closed {
        let closed = self.closed_with().expect("a channel never reopens");
        let has_failed = self.drops.verdicts().iter().any(Verdict::has_failed);
        if has_failed { closed.by_failure() } else { closed }
    }

    /// For a channel that is closed: whether the running code must wait to be told.
    pub(super) fn is_end_in_doubt(&self) -> bool {
        self.drops.verdicts().iter().any(Verdict::is_awaited)
    }

    /// Comes before telling a coroutine that the channel is closed, which a failure or a cancellation
    /// that is about to stop that coroutine too may have done.
    #[cold]
    pub(super) fn poll_may_refuse(&self, has_paused: &mut bool, cx: &Context<'_>) -> Poll<()> {
        let verdicts = self.drops.verdicts();
        for verdict in &verdicts {
            ready!(verdict.poll(cx));
        }
        if !self.is_cut_off.load(Ordering::Relaxed) && !verdicts.iter().any(Verdict::has_failed) {
            return Poll::Ready(());
        }
        // The closer may not have got that far.
        self.cancel_producer_if(self.why_closed().is_cancelled());
        current::poll_unless_stopped(has_paused, cx)
    }

    fn cancel_producer_if(&self, is_unwanted: bool) {
        if let Some(producer) = is_unwanted.then(|| self.producer.lock().clone()).flatten() {
            producer.cancel();
        }
    }

    /// For the channel of a producer or an actor, whose job may be cancelled at any time.
    pub(super) fn expect_cut_off(&self) {
        self.is_cut_off.store(true, Ordering::Relaxed);
    }

    /// For a sender that may not be the last.
    #[inline]
    pub(super) fn note_drop(&self) {
        if let Some(verdict) = Verdict::on_frequent_drop() {
            self.add_verdict(Some(verdict), false);
        }
    }

    /// For the last handle of one end.
    pub(super) fn close_by_drop(&self, closed: Closed) {
        if current::is_cancelled() {
            self.expect_cut_off();
        }
        if self.lock().closed.is_none() {
            self.add_verdict(Verdict::on_drop(), true);
        }
        self.close(closed);
    }

    fn add_verdict(&self, verdict: Option<Verdict>, closes: bool) {
        self.drops.add(verdict, closes, || self.expect_cut_off());
    }

    pub(super) fn start_on_first_use(&self, job: Job) {
        *self.lazy.lock() = Some(job);
        self.has_lazy.store(true, Ordering::Relaxed);
    }

    #[inline]
    fn note_use(&self) {
        if self.has_lazy.load(Ordering::Relaxed) {
            self.start_lazy();
        }
    }

    #[cold]
    fn start_lazy(&self) {
        self.has_lazy.store(false, Ordering::Relaxed);
        let job = self.lazy.lock().take();
        job.inspect(|job| _ = job.start());
    }

    /// Returns values that were received, and then not wanted, to the front.
    pub(super) fn put_back(&self, values: Vec<T>) {
        let refused = self.with(|state, wakes| state.put_back(values, wakes));
        refused.into_iter().for_each(|value| self.undeliver(Some(value)));
    }

    #[inline]
    pub(crate) fn undeliver(&self, value: Option<T>) {
        if let Some(value) =
            value.filter(|_| self.undelivered.is_some() || std::mem::needs_drop::<T>())
        {
            self.call_hook(value);
        }
    }

    #[inline(never)]
    fn call_hook(&self, value: T) {
        guarded(|| self.undelivered.as_ref().map_or((), |hook| hook(value)));
    }

    #[inline]
    pub(super) fn try_send(&self, value: T) -> Result<(), TrySendError<T>> {
        self.note_use();
        match self.with(|state, wakes| state.offer(value, wakes)) {
            Offer::Accepted(dropped) => self.undeliver(dropped),
            Offer::Full(value) => return Err(TrySendError::Full(value)),
            Offer::Refused(value) if self.is_end_in_doubt() => {
                return Err(TrySendError::Full(value));
            }
            Offer::Refused(value) => {
                return Err(TrySendError::Closed(SendError { value, closed: self.why_closed() }));
            }
        }
        Ok(())
    }

    /// Gives `keep` the values that are ready. It runs under the lock.
    #[inline]
    pub(crate) fn take_up_to(&self, limit: usize, keep: impl FnMut(T)) {
        self.with(|state, wakes| {
            std::iter::from_fn(|| state.take(wakes)).take(limit).for_each(keep)
        });
    }

    #[inline]
    pub(super) fn try_recv(&self) -> Result<T, TryRecvError> {
        self.note_use();
        let taken = self.with(|state, wakes| state.take(wakes).ok_or_else(|| state.is_drained()));
        taken.map_err(|drained| {
            if drained && !self.is_end_in_doubt() {
                TryRecvError::Closed(self.why_closed())
            } else {
                TryRecvError::Empty
            }
        })
    }

    /// Always inlined, or a value would go through memory in pieces that the processor reads slowly.
    #[inline(always)]
    pub(super) fn poll_recv(
        &self,
        place: &mut Option<Key>,
        mode: Mode<'_>,
        cx: &Context<'_>,
    ) -> Poll<Option<T>> {
        if matches!(mode, Mode::Attempt) && place.is_none() && self.was_idle.load(Ordering::Relaxed)
        {
            return Poll::Pending;
        }
        self.note_use();
        let mut state = self.lock();
        if place.is_none() && !matches!(mode, Mode::Register(_)) {
            if let Some(value) = state.take_quietly() {
                return Poll::Ready(Some(value));
            }
            if matches!(mode, Mode::Attempt) && state.is_idle() {
                self.was_idle.store(true, Ordering::Relaxed);
                return Poll::Pending;
            }
        }
        self.poll_recv_slowly(state, place, mode, cx)
    }

    #[inline(never)]
    fn poll_recv_slowly(
        &self,
        state: MutexGuard<'_, State<T>>,
        place: &mut Option<Key>,
        mode: Mode<'_>,
        cx: &Context<'_>,
    ) -> Poll<Option<T>> {
        self.wait(state, Waiting::Receive, cx, |state, waker, wakes| {
            state.poll_recv(place, mode, waker, wakes)
        })
    }

    /// The part of an operation that may involve waiters. Its callers keep it out of their loops.
    #[inline(always)]
    fn wait(
        &self,
        state: MutexGuard<'_, State<T>>,
        waiting: Waiting,
        cx: &Context<'_>,
        mut poll: impl FnMut(
            &mut State<T>,
            &mut WakerSource<'_>,
            &mut Wakes,
        ) -> Result<Poll<Option<T>>, NeedsWaker>,
    ) -> Poll<Option<T>> {
        let mut locked = Some(state);
        let polled = with_waker(cx.waker(), |waker| {
            Wakes::after(|wakes| {
                poll(&mut locked.take().unwrap_or_else(|| self.lock()), waker, wakes)
            })
        });
        if polled.is_pending() {
            current::note(waiting.on_object(self).with(cx.waker()));
        }
        let end = if waiting == Waiting::Send { End::Sending } else { End::Receiving };
        if self.users.is_due(end, polled.is_pending()) {
            self.note_user(end, polled.is_pending());
        }
        polled
    }

    #[inline(never)]
    fn note_user(&self, end: End, waits: bool) {
        let handles = [&self.senders, &self.receivers][end as usize].load(Ordering::Relaxed);
        let user = (handles == 1).then(current::coroutine_id).flatten();
        self.users.note(end, user, waits.then(|| Waiting::Send.on_object(self).object()));
    }

    #[inline]
    pub(super) fn withdraw_recv(&self, place: &mut Option<Key>) {
        if let Some(key) = place.take() {
            self.leave_receivers(key);
        }
    }

    #[inline(never)]
    fn leave_receivers(&self, key: Key) {
        current::withdraw(Waiting::Receive);
        self.undeliver(self.with(|state, wakes| state.withdraw_recv(key, wakes)));
    }

    #[inline(never)]
    fn leave_senders(&self, key: Key) -> Option<T> {
        current::withdraw(Waiting::Send);
        self.with(|state, wakes| state.withdraw_send(key, wakes))
    }

    /// Returns whether this call closed it. A cancellation also drops what was sent.
    pub(super) fn close(&self, closed: Closed) -> bool {
        let discard = closed.is_cancelled();
        let (refused, discarded) = self.with(|state, wakes| {
            (state.close(closed, wakes), discard.then(|| state.discard(wakes)))
        });
        self.cancel_producer_if(discard);
        discarded.into_iter().flatten().for_each(|value| self.undeliver(Some(value)));
        if refused.is_none() {
            self.has_closed.open();
            let callbacks = std::mem::take(&mut *self.on_close.lock());
            let closed = self.why_closed();
            callbacks.into_iter().for_each(|callback| guarded(|| callback(&closed)));
            // An actor must see that its mailbox is closed; a cancelled producer does not run.
            self.note_use();
        }
        refused.is_none()
    }

    pub(super) fn on_close(&self, callback: OnClose) {
        let mut callbacks = self.on_close.lock();
        if self.lock().closed.is_none() {
            return callbacks.push(callback);
        }
        drop(callbacks);
        guarded(|| callback(&self.why_closed()));
    }
}

/// A receive in flight.
pub(crate) struct Receiving<'a, T> {
    pub(crate) channel: &'a Shared<T>,
    place: Option<Key>,
    has_paused: bool,
}

impl<'a, T> Receiving<'a, T> {
    #[inline]
    pub(super) fn new(channel: &'a Shared<T>) -> Self {
        Self { channel, place: None, has_paused: false }
    }

    /// Not for [`Mode::Register`].
    #[inline(always)]
    pub(crate) fn poll(&mut self, mode: Mode<'_>, cx: &Context<'_>) -> Poll<Result<T, Closed>> {
        if let Some(value) = ready!(self.channel.poll_recv(&mut self.place, mode, cx)) {
            return Poll::Ready(Ok(value));
        }
        ready!(self.channel.poll_may_refuse(&mut self.has_paused, cx));
        Poll::Ready(Err(self.channel.why_closed()))
    }

    pub(crate) fn register(&mut self, mode: Mode<'_>, cx: &Context<'_>) -> Poll<()> {
        self.channel.poll_recv(&mut self.place, mode, cx).map(drop)
    }

    #[inline]
    pub(crate) fn withdraw(&mut self) {
        self.channel.withdraw_recv(&mut self.place);
    }
}

impl<T> Drop for Receiving<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// A send in flight. Its owner keeps the value's home, and must `withdraw` before it goes.
pub(crate) struct Sending<'a, T> {
    pub(crate) channel: &'a Shared<T>,
    place: Option<Key>,
    has_paused: bool,
}

impl<'a, T> Sending<'a, T> {
    #[inline]
    pub(super) fn new(channel: &'a Shared<T>) -> Self {
        Self { channel, place: None, has_paused: false }
    }

    /// When it is ready, `value` is empty unless the channel refused it.
    #[inline(always)]
    pub(crate) fn poll(
        &mut self,
        value: &mut Option<T>,
        mode: Mode<'_>,
        cx: &Context<'_>,
    ) -> Poll<()> {
        self.channel.note_use();
        let mut state = self.channel.lock();
        let has_ended = match (mode, self.place) {
            (Mode::Register(_), _) => false,
            (_, None) => state.put_quietly(value),
            (_, Some(_)) => state.leave_if_taken(&mut self.place),
        };
        if has_ended {
            return Poll::Ready(());
        }
        self.poll_slowly(state, value, mode, cx)
    }

    #[inline(never)]
    fn poll_slowly(
        &mut self,
        state: MutexGuard<'_, State<T>>,
        value: &mut Option<T>,
        mode: Mode<'_>,
        cx: &Context<'_>,
    ) -> Poll<()> {
        let Self { channel, place, has_paused } = self;
        let polled = channel.wait(state, Waiting::Send, cx, |state, waker, wakes| {
            state.poll_send(value, place, mode, waker, wakes)
        });
        channel.undeliver(ready!(polled));
        if value.is_some() && !matches!(mode, Mode::Register(_)) {
            return channel.poll_may_refuse(has_paused, cx);
        }
        Poll::Ready(())
    }

    /// The result of a send that was ready.
    #[inline]
    pub(crate) fn result(&self, value: &Option<T>) -> Result<(), Closed> {
        if value.is_none() { Ok(()) } else { Err(self.channel.why_closed()) }
    }

    /// Puts the value back in `value`, unless it was taken.
    #[inline]
    pub(crate) fn withdraw(&mut self, value: &mut Option<T>) {
        if let Some(key) = self.place.take() {
            *value = self.channel.leave_senders(key);
        }
    }
}
