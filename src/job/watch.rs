//! Who waits for a node to finish, and the rarely needed facts that are kept with them.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::{Cancelled, Env, Flags, Node, Outcome, Packed, Panic, Undelivered, Unpacked, Waiting};
use crate::platform::unwind;

/// The key of the first waker, which a node keeps without allocating if it is one of coscope's.
const FIRST: u64 = 0;

type Callback = Box<dyn FnOnce(Outcome) + Send>;

enum Watcher {
    Waker(Waker),
    Callback(Callback),
}

#[derive(Default)]
pub(super) struct Extra {
    first: Option<Waker>,
    /// In order of registration.
    others: BTreeMap<u64, Watcher>,
    last_key: u64,
    pub(super) reason: Option<Arc<str>>,
    panic: Option<Panic>,
    pub(super) fruitless_polls: u32,
    /// How many `Job`s an unstarted node has, beyond the one that its launch returned.
    pub(super) more_handles: isize,
    /// They wait for a finished child of a node with lazy children to leave.
    pub(super) departure_wakers: Vec<Waker>,
}

impl Extra {
    fn add(&mut self, watcher: Watcher) -> u64 {
        self.last_key += 1;
        self.others.insert(self.last_key, watcher);
        self.last_key
    }
}

/// The word of a node that holds its watchers: nothing, one node to wake, or an [`Extra`].
#[derive(Default)]
pub(super) struct Watchers(Packed<Extra>);

impl Watchers {
    pub(super) fn extra(&mut self) -> &mut Extra {
        if self.0.boxed().is_none() {
            let first = self.take_lone().map(Node::into_waker);
            self.0 = Packed::new(Unpacked::Boxed(Box::new(Extra { first, ..Extra::default() })));
        }
        self.0.boxed().expect("it was boxed above")
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn reason(&mut self) -> Option<Arc<str>> {
        self.0.boxed()?.reason.clone()
    }

    #[cold]
    pub(super) fn departure(&mut self) -> Departure {
        let wakers = self.0.boxed().map(|extra| std::mem::take(&mut extra.departure_wakers));
        Departure(wakers.unwrap_or_default())
    }

    /// Only while there is no `Extra`.
    fn take_lone(&mut self) -> Option<Node> {
        match self.0.take() {
            Unpacked::Node(node) => Some(node),
            _ => None,
        }
    }

    fn add(&mut self, waiter: Waiter) -> u64 {
        let waker = match waiter {
            Waiter::Node(node) if self.0.is_empty() => {
                self.0 = Packed::new(Unpacked::Node(node));
                return FIRST;
            }
            Waiter::Node(node) => node.into_waker(),
            Waiter::Foreign(waker) => waker,
        };
        let extra = self.extra();
        if extra.first.is_some() {
            return extra.add(Watcher::Waker(waker));
        }
        extra.first = Some(waker);
        FIRST
    }

    /// The caller drops the result after unlocking.
    fn remove(&mut self, key: u64) -> Option<Watcher> {
        match self.0.boxed() {
            None => self.take_lone().map(|node| Watcher::Waker(node.into_waker())),
            Some(extra) if key == FIRST => extra.first.take().map(Watcher::Waker),
            Some(extra) => extra.others.remove(&key),
        }
    }

    #[inline]
    pub(super) fn take_all(&mut self) -> ToNotify {
        match self.0.boxed() {
            None => ToNotify::Lone(self.take_lone()),
            Some(extra) => ToNotify::Many(extra.first.take(), std::mem::take(&mut extra.others)),
        }
    }
}

/// When it is dropped, it wakes those that waited for a child to leave.
pub(super) struct Departure(Vec<Waker>);

impl Drop for Departure {
    fn drop(&mut self) {
        self.0.drain(..).for_each(unwind::wake);
    }
}

enum Waiter {
    Node(Node),
    Foreign(Waker),
}

impl Waiter {
    #[inline]
    fn new(waker: &Waker) -> Self {
        Node::from_waker(waker).map_or_else(|| Self::Foreign(waker.clone()), Self::Node)
    }
}

/// The watchers of a node that has just finished, out from under its lock.
#[allow(private_interfaces, reason = "only this module looks inside")]
pub(super) enum ToNotify {
    Lone(Option<Node>),
    Many(Option<Waker>, BTreeMap<u64, Watcher>),
}

impl ToNotify {
    #[inline]
    pub(super) fn notify(self, finished: &Node, env: &Env) {
        match self {
            Self::Lone(node) => node.map_or((), Node::into_wake),
            Self::Many(first, others) => {
                // Callbacks come first, so that whoever was waiting sees their effects.
                let mut wakers = Vec::new();
                for watcher in others.into_values() {
                    match watcher {
                        Watcher::Waker(waker) => wakers.push(waker),
                        Watcher::Callback(callback) => finished.call_back(callback, Some(env)),
                    }
                }
                first.into_iter().chain(wakers).for_each(unwind::wake);
            }
        }
    }
}

impl Node {
    pub(super) fn with_extra<T>(&self, f: impl FnOnce(&mut Extra) -> T) -> T {
        f(self.lock().watchers.extra())
    }

    /// Runs `add` on the watchers, or gives `watcher` back if the node has finished.
    #[inline]
    fn watch<W>(&self, watcher: W, add: impl FnOnce(&mut Watchers, W) -> u64) -> Result<u64, W> {
        let mut guarded = self.lock();
        if self.state().make_busy().contains(Flags::FINISHED) {
            return Err(watcher);
        }
        Ok(add(&mut guarded.watchers, watcher))
    }

    pub(super) fn wake_when_finished(&self, waker: &Waker) {
        let _ = self.watch(Waiter::new(waker), Watchers::add);
    }

    /// Calls `callback` when the node finishes, which may be now. Gives a key for `unwatch`.
    pub(super) fn call_when_finished(&self, callback: Callback) -> Option<u64> {
        let add =
            |watchers: &mut Watchers, callback| watchers.extra().add(Watcher::Callback(callback));
        let late = |callback| {
            let env = self.shared_env().or_else(super::current::shared_env);
            self.call_back(callback, env.as_deref());
        };
        self.watch(callback, add).map_err(late).ok()
    }

    pub(super) fn unwatch(&self, key: u64) {
        let removed = self.lock().watchers.remove(key);
        drop(removed);
    }

    fn call_back(&self, callback: Callback, env: Option<&Env>) {
        if let Err(payload) = unwind::catch(|| callback(self.outcome())) {
            drop(Undelivered::panic_in(payload, self, env));
        }
    }

    pub(super) fn record_panic(&self, panic: Panic) {
        self.with_extra(|extra| extra.panic = extra.panic.take().or(Some(panic)));
    }

    /// Meaningful only if the node is cancelled.
    pub(crate) fn cancellation(&self) -> Cancelled {
        Cancelled { cause: self.flags().cause(), reason: self.lock().watchers.reason() }
    }

    /// Meaningful only if the node has finished.
    pub(crate) fn outcome(&self) -> Outcome {
        let flags = self.flags();
        if flags.contains(Flags::FAILED) {
            let panic = self.with_extra(|extra| extra.panic.clone());
            panic.map_or(Outcome::Failed(()), Outcome::Panicked)
        } else if flags.contains(Flags::CANCELLED) {
            Outcome::Cancelled(self.cancellation())
        } else {
            Outcome::Completed(())
        }
    }

    /// Waits for this node to finish. `key` is the waiter's place, which it must `leave`.
    #[inline]
    pub(crate) fn poll_finished(&self, cx: &Context<'_>, key: &mut Option<u64>) -> Poll<()> {
        if self.is_finished() {
            return Poll::Ready(());
        }
        let mut replaced = None;
        let watching = self.watch(Waiter::new(cx.waker()), |watchers, waiter| {
            replaced = key.and_then(|key| watchers.remove(key));
            watchers.add(waiter)
        });
        *key = watching.ok();
        if key.is_none() {
            return Poll::Ready(());
        }
        Waiting::Job.note(self.id().get());
        self.may_get_stuck();
        Poll::Pending
    }

    #[inline]
    pub(crate) fn leave(&self, key: Option<u64>) {
        if let Some(key) = key.filter(|_| !self.is_finished()) {
            self.unwatch(key);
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
}

impl Future for Finished {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        this.node.poll_finished(cx, &mut this.key)
    }
}

impl Drop for Finished {
    fn drop(&mut self) {
        self.node.leave(self.key);
    }
}
