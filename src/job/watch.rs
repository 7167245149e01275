//! Who waits for a node to finish, and the rarely needed facts that are kept with them.

use std::any::Any;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use smallvec::SmallVec;

use super::raw::Guarded;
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
    /// How many `Job`s an unstarted node has, beyond the one that its launch returned.
    pub(super) more_handles: isize,
    /// They wait for a finished child of a node with lazy children to leave.
    departure_wakers: Vec<Waker>,
    /// For a scope that is shutting down, whose new jobs are born cancelled.
    pub(super) refuses_children: bool,
    /// What it waits for, after the first thing.
    pub(super) more_waits: SmallVec<[Noted; 2]>,
    /// What a task's frame seldom has, between its polls.
    pub(super) frame_data: Option<Box<dyn Any + Send>>,
}

impl Guarded {
    pub(super) fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }
}

impl Extra {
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
    pub(super) fn call_when_finished(&self, callback: Callback) -> Option<u64> {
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

    /// Makes every job that is launched under it from now on be born cancelled.
    pub(crate) fn refuse_children(&self) {
        self.with_extra(|extra| extra.refuses_children = true);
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

/// Cancels a scope's lazy children once no other child, which could yet start them, is left.
#[derive(Default)]
pub(crate) struct LazyChildren {
    awaited: Option<Box<Finished>>,
}

impl LazyChildren {
    #[cold]
    pub(crate) fn poll_cancel(&mut self, scope: &Node, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            if let Some(awaited) = &mut self.awaited {
                ready!(Pin::new(&mut **awaited).poll(cx));
            }
            self.awaited = None;
            let (waker, last);
            waker = cx.waker().clone();
            let mut guarded = scope.lock();
            last = guarded.last_started_child();
            // Its callbacks may still be running. Spinning would not do: an unconfined caller runs on
            // the stack of the call that will unlink it.
            if last.as_ref().is_some_and(Node::is_finished) {
                guarded.extra().departure_wakers.push(waker);
                return Poll::Pending;
            }
            drop(guarded);
            let Some(last) = last else { break };
            self.awaited = Some(Box::new(Finished::new(last)));
        }
        scope.children().iter().for_each(Node::cancel_if_unstarted);
        Poll::Ready(())
    }
}
