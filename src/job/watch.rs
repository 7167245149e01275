//! Who waits for a node to finish, and the rarely needed facts that are kept with them.

use std::any::Any;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;

use super::raw::Guarded;
use super::timing::Timing;
use super::{Cancelled, Env, Node, Noted, Outcome, Panic, Undelivered};
use crate::sys::unwind;

/// The key of the first waker, which needs no room in the map.
const FIRST: u64 = 0;

type Callback = Box<dyn FnOnce(Outcome) + Send>;

enum Watcher {
    Waker(Waker),
    Callback(Callback),
}

#[derive(Default)]
pub(super) struct Watchers {
    first: Option<Waker>,
    /// In order of registration.
    others: BTreeMap<u64, Watcher>,
}

impl Watchers {
    /// For a node that has just finished, outside its lock.
    pub(super) fn notify(self, finished: &Node, env: &Env) {
        // Callbacks come first, so that whoever was waiting sees their effects.
        let mut wakers = Vec::new();
        for watcher in self.others.into_values() {
            match watcher {
                Watcher::Waker(waker) => wakers.push(waker),
                Watcher::Callback(callback) => finished.call_back(callback, Some(env)),
            }
        }
        self.first.into_iter().chain(wakers).for_each(unwind::wake);
    }
}

#[derive(Default)]
pub(super) struct Extra {
    watchers: Watchers,
    last_key: u64,
    pub(super) reason: Option<Arc<str>>,
    panic: Option<Panic>,
    restarts: Option<Box<(u64, String)>>,
    /// Stands for the `Err` that is its value, until its handle has given that. Freeing the node reports it.
    unread: Option<Undelivered>,
    /// What the frames below it have left for whoever takes its ending.
    passed: Vec<Box<dyn Any + Send>>,
    /// How many frames below it keep `passed` empty.
    refusals: usize,
    /// How many `Job`s an unstarted node has, beyond the one that its launch returned.
    pub(super) more_handles: isize,
    /// They wait for a finished child of a node with dependents to leave.
    pub(super) departure_wakers: Vec<Waker>,
    /// Whether it has a lazy or a background child that may not have been cancelled.
    pub(super) has_new_dependents: bool,
    /// What it waits for, after the first thing.
    pub(super) more_waits: SmallVec<[Noted; 2]>,
    /// What a task's frame seldom has, between its polls.
    pub(super) frame_data: Option<Box<dyn Any + Send>>,
    pub(super) timing: Timing,
}

impl Guarded {
    pub(super) fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }
}

impl Extra {
    /// Whether it has only a timing, so that another node could have it. This is much quicker than clearing it.
    #[inline]
    pub(super) fn is_blank(&self) -> bool {
        let Self {
            watchers: Watchers { first: None, others },
            last_key: _,
            reason: None,
            panic: None,
            restarts: None,
            unread: None,
            passed,
            refusals: 0,
            more_handles: 0,
            departure_wakers,
            has_new_dependents: false,
            more_waits: _,
            frame_data: None,
            timing: _,
        } = self
        else {
            return false;
        };
        others.is_empty() && passed.is_empty() && departure_wakers.is_empty()
    }

    fn add(&mut self, watcher: Watcher) -> u64 {
        match watcher {
            Watcher::Waker(waker) if self.watchers.first.is_none() => {
                self.watchers.first = Some(waker);
                FIRST
            }
            watcher => {
                self.last_key += 1;
                self.watchers.others.insert(self.last_key, watcher);
                self.last_key
            }
        }
    }

    /// The caller drops the result after unlocking.
    fn remove(&mut self, key: u64) -> Option<Watcher> {
        match key {
            FIRST => self.watchers.first.take().map(Watcher::Waker),
            key => self.watchers.others.remove(&key),
        }
    }

    pub(super) fn take_watchers(&mut self) -> Watchers {
        std::mem::take(&mut self.watchers)
    }

    #[cold]
    pub(super) fn departure(&mut self) -> Departure {
        Departure(std::mem::take(&mut self.departure_wakers))
    }
}

/// When it is dropped, it wakes those that waited for a child to leave.
pub(super) struct Departure(Vec<Waker>);

impl Drop for Departure {
    fn drop(&mut self) {
        self.0.drain(..).for_each(unwind::wake);
    }
}

impl Node {
    pub(super) fn with_extra<T>(&self, f: impl FnOnce(&mut Extra) -> T) -> T {
        f(self.lock().extra())
    }

    /// Puts `watcher` in the place of `earlier`, or gives it back if the node has finished.
    fn watch(&self, watcher: Watcher, earlier: Option<u64>) -> Result<u64, Watcher> {
        let _replaced;
        let mut guarded = self.lock();
        if self.word().observe().is_finished() {
            return Err(watcher);
        }
        _replaced = earlier.and_then(|key| guarded.extra().remove(key));
        Ok(guarded.extra().add(watcher))
    }

    /// Calls `callback` when the node finishes, which may be now. Gives a key for `unwatch`.
    pub(crate) fn call_when_finished(&self, callback: Callback) -> Option<u64> {
        let late = |watcher| {
            if let Watcher::Callback(callback) = watcher {
                self.call_back(callback, self.shared_env().as_deref());
            }
        };
        self.watch(Watcher::Callback(callback), None).map_err(late).ok()
    }

    #[inline]
    pub(super) fn unwatch(&self, key: Option<u64>) {
        if let Some(key) = key.filter(|_| !self.is_finished()) {
            drop(self.with_extra(|extra| extra.remove(key)));
        }
    }

    fn call_back(&self, callback: Callback, env: Option<&Env>) {
        if let Err(payload) = unwind::catch(|| callback(self.outcome())) {
            drop(Undelivered::panic(payload, self.origin(env)));
        }
    }

    pub(super) fn record_panic(&self, panic: Panic) {
        self.with_extra(|extra| extra.panic = extra.panic.take().or(Some(panic)));
    }

    /// Drops it if nobody will take the node's ending, or if it refuses.
    pub(crate) fn keep_passed(&self, passed: Box<dyn Any + Send>) {
        let state = self.state();
        if !state.has_body_ended() && !state.is_awaited() {
            let mut passed = Some(passed);
            self.with_extra(|extra| extra.passed.extend(passed.take_if(|_| extra.refusals == 0)));
        }
    }

    /// Gives what was passed, and keeps nothing until as many calls of [`accept_passed`](Self::accept_passed).
    pub(crate) fn refuse_passed(&self) -> Vec<Box<dyn Any + Send>> {
        self.with_extra(|extra| {
            extra.refusals += 1;
            std::mem::take(&mut extra.passed)
        })
    }

    pub(crate) fn accept_passed(&self) {
        self.with_extra(|extra| extra.refusals -= 1);
    }

    pub(crate) fn refuses_passed(&self) -> bool {
        self.lock().extra.as_ref().is_some_and(|extra| extra.refusals > 0)
    }

    pub(crate) fn take_passed(&self) -> Vec<Box<dyn Any + Send>> {
        self.lock()
            .extra
            .as_mut()
            .map(|extra| std::mem::take(&mut extra.passed))
            .unwrap_or_default()
    }

    /// Only once.
    pub(crate) fn keep_unread(&self, report: Undelivered) {
        self.with_extra(|extra| extra.unread = Some(report));
    }

    pub(crate) fn take_unread(&self) -> Option<Undelivered> {
        self.lock().extra.as_mut()?.unread.take()
    }

    pub(crate) fn record_restart(&self, failure: String) {
        self.with_extra(|extra| {
            let earlier = extra.restarts.as_ref().map_or(0, |restarts| restarts.0);
            extra.restarts = Some(Box::new((earlier + 1, failure)));
        });
    }

    /// How often the job has restarted its work, and the last failure that made it.
    pub(crate) fn restarts(&self) -> Option<(u64, String)> {
        self.lock().extra.as_ref()?.restarts.as_deref().cloned()
    }

    /// Whether it was told to stop, with no failure and while its scope went on.
    pub(crate) fn was_cancelled_alone(&self) -> bool {
        let state = self.state();
        state.is_origin_of_cancellation() && !state.has_failed()
    }

    /// Meaningful only if the node is cancelled.
    pub(crate) fn cancellation(&self) -> Cancelled {
        let reason = self.lock().extra.as_ref().and_then(|extra| extra.reason.clone());
        Cancelled { cause: self.state().cause(), reason }
    }

    /// Meaningful only if the node has finished.
    pub(crate) fn outcome(&self) -> Outcome {
        let state = self.state();
        if state.has_failed() {
            let panic = self.with_extra(|extra| extra.panic.clone());
            panic.map_or(Outcome::Failed(()), Outcome::Panicked)
        } else if state.is_cancelled() {
            Outcome::Cancelled(self.cancellation())
        } else {
            Outcome::Completed(())
        }
    }
}

/// Waits for a node to finish, whether or not the waiter is cancelled.
pub(crate) struct Finished {
    node: Node,
    key: Option<u64>,
}

impl Finished {
    pub(crate) fn new(node: Node) -> Self {
        Self { node, key: None }
    }

    pub(crate) fn node(&self) -> &Node {
        &self.node
    }
}

impl Future for Finished {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.node.is_finished() {
            return Poll::Ready(());
        }
        self.key = self.node.watch(Watcher::Waker(cx.waker().clone()), self.key).ok();
        if self.key.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl Drop for Finished {
    fn drop(&mut self) {
        self.node.unwatch(self.key);
    }
}
