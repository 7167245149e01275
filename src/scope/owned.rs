//! A scope that belongs to a value, not to a block.

use std::collections::HashSet;
use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::panic::Location;
use std::pin::Pin;
use std::time::Duration;

use super::drain::UntilDrain;
use super::job::note_wait;
use super::policy::Supervised;
use super::{Spawner, Stragglers};
use crate::block::with_timeout;
use crate::frame::{adopt, current};
use crate::job::{
    CancelCause, Children, Context, Edge, Finished, Group, Job, Kind, Node, NodeOptions,
};
use crate::sys::sync::Mutex;
use crate::timer::to_nanos;

/// A supervisor for the background work of a component. Keep it in a field, and launch through it
/// as a [`Spawner`]; dropping it cancels its children.
///
/// Their cleanup still runs after the drop. The job that dropped it waits for that, or else
/// [`shutdown`](crate::shutdown) does. Its children run in the runtime that it was made in, or once
/// that has ended, in their launcher's. It inherits no other context.
///
/// ```
/// use coscope::{Name, OwnedScope, time::Ticker};
/// use std::time::Duration;
///
/// struct Cache {
///     background: OwnedScope,
/// }
///
/// # coscope::test::run_test(async {
/// let cache = Cache { background: OwnedScope::new() };
/// let sweeper = cache.background.with(Name::new("sweeper")).launch(async {
///     let mut ticker = Ticker::fixed_delay(Duration::from_secs(60));
///     loop {
///         ticker.tick().await;
///     }
/// });
/// drop(cache);
/// assert!(sweeper.is_cancelled());
/// # });
/// ```
#[doc(alias = "SupervisorJob", alias = "MainScope")]
pub struct OwnedScope {
    spawner: Spawner<Supervised>,
    group: Group,
    /// A node whose end is the signal to drain.
    open: Mutex<Option<Group>>,
    /// The children that have called `shutdown`, and so must not wait for each other.
    callers: Mutex<Vec<Node>>,
}

impl OwnedScope {
    /// Makes a scope on the default dispatcher: the tokio application's runtime, or else `cpu`.
    #[track_caller]
    pub fn new() -> Self {
        Self::with_context(Context::new())
    }

    /// Makes a scope whose children all get `context`.
    #[track_caller]
    pub fn with_context(context: impl Into<Context>) -> Self {
        Self::at(Location::caller(), context.into())
    }

    pub(crate) fn at(site: &'static Location<'static>, context: Context) -> Self {
        let base = current::base_env();
        let at_root = |kind, env| {
            Group::new(None, &NodeOptions::new(kind, Edge::subscriber(false), site, Some(env)))
        };
        let open = at_root(Kind::Block, &base);
        let signals = UntilDrain::new(open.node().clone());
        let env = base.with(context + Context::of(signals));
        let group = at_root(Kind::Owned, &env);
        let mut spawner = Spawner::new(Some(group.node().clone()), true);
        spawner.drain = Some(open.node().clone());
        Self { spawner, group, open: Mutex::new(Some(open)), callers: Mutex::default() }
    }

    /// A handle for a child that launches siblings. It does not keep the scope alive.
    pub fn spawner(&self) -> Spawner<Supervised> {
        self.spawner.clone()
    }

    /// Cancels the children, and any that are launched later. It does not wait for them.
    pub fn cancel(&self) {
        self.group.node().cancel(CancelCause::Requested);
    }

    /// Waits until no child is left. Background children are cancelled once the others have ended. The scope
    /// stays open, and can launch more.
    ///
    /// # Panics
    /// If the caller is in one of those children.
    ///
    /// # Cancellation
    /// The children are not affected.
    pub async fn join(&self) {
        self.refuse_own_child();
        let (node, mut children) = (self.group.node(), Children::default());
        poll_fn(|cx| note_wait(children.poll_all_ended(node, cx), node, cx)).await;
    }

    /// [Cancels](Self::cancel) the scope now, and gives a future that waits until no child is left.
    ///
    /// # Panics
    /// If it is awaited in the cleanup of one of those children.
    ///
    /// # Cancellation
    /// The children go on unwinding.
    pub fn cancel_and_join(&self) -> impl Future<Output = ()> {
        self.cancel();
        self.finish()
    }

    fn refuse_own_child(&self) {
        assert!(
            self.calling_child().is_none() || current::is_being_cancelled(),
            "a child of the `OwnedScope` at {} is joining that scope, and would wait for itself: join it \
             from outside, or call `shutdown`",
            self.group.node().site()
        );
    }

    /// For a scope that is cancelled.
    async fn finish(&self) {
        self.refuse_own_child();
        self.group.node().hand_over(None);
        Job(self.group.node().clone()).join().await;
    }

    /// Shuts the scope down in phases, and returns as soon as no child is left:
    ///
    /// 1. [`draining`](crate::draining) returns in every descendant. Launches from outside the scope are refused, and reported
    ///    to the failure handler. Those from inside it still run, so a request can finish its follow-up work.
    /// 2. The children have `drain` to end by themselves. Background children are not waited for. Once only
    ///    [actors](Spawner::actor) are left, each in turn has its mailbox closed and is awaited, from the newest.
    /// 3. Those that are left are cancelled, background children last, and have `cleanup` to unwind.
    ///
    /// To stop components in order, give each a scope and shut them down one after another. A child may call
    /// this on its own scope, and is then itself neither awaited nor cancelled.
    ///
    /// ```
    /// use coscope::{OwnedScope, delay, draining, finally};
    /// use std::time::Duration;
    ///
    /// # coscope::test::run_test(async {
    /// let server = OwnedScope::new();
    /// let listener = server.launch(async { draining().await });
    /// let stream = server.launch(finally(delay(Duration::MAX), async { /* say goodbye */ }));
    /// let cut = server.shutdown(Duration::from_secs(10), Duration::from_secs(2)).await.unwrap_err();
    /// assert!(!listener.is_cancelled() && stream.is_cancelled());
    /// assert_eq!(cut.jobs(), [stream]);
    /// # });
    /// ```
    ///
    /// # Errors
    /// Names the children that the drain was too short for, and the background children that `cleanup`
    /// was. One that has not [finished](Job::is_finished) goes on unwinding.
    ///
    /// # Cancellation
    /// The scope stays in the phase that it had reached.
    pub async fn shutdown(&self, drain: Duration, cleanup: Duration) -> Result<(), Stragglers> {
        let (node, caller) = (self.group.node(), self.calling_child());
        let is_inside = caller.is_some();
        self.callers.lock().extend(caller);
        let left = || {
            let mut children = node.children();
            let callers = if is_inside { self.callers.lock().clone() } else { Vec::new() };
            children.retain(|child| child.state().is_awaited() && !callers.contains(child));
            children
        };
        let working = || left().into_iter().filter(|it| it.state().keeps_scope_going()).collect();

        let open = self.open.lock().take();
        if let Some(open) = open {
            open.set_deadline(current::now().saturating_add(to_nanos(drain)));
            open.node().cancel(CancelCause::Shutdown);
        }
        let _ = with_timeout(drain, self.wait_for(working)).await;
        let cut = Stragglers::among(working());

        if is_inside {
            Node::cancel_all(left(), CancelCause::Shutdown);
            let _ = with_timeout(cleanup, self.wait_for(left)).await;
        } else {
            node.cancel(CancelCause::Shutdown);
            let _ = with_timeout(cleanup, self.finish()).await;
        }
        let unwinding = left();
        // Background children cannot wait for the others any longer.
        let unshielded = unwinding.iter().filter(|child| !child.state().is_shielded());
        unshielded.for_each(|child| child.cancel_from_above(CancelCause::Shutdown.into()));
        let left = Stragglers::among(unwinding);
        match cut {
            Ok(()) => left,
            Err(cut) => Err(cut.and(left)),
        }
    }

    /// Waits until `left` gives no child. An actor may be needed by the others, and by a newer actor.
    async fn wait_for(&self, left: impl Fn() -> Vec<Node>) {
        let (node, is_actor) = (self.group.node(), |child: &Node| self.closer_of(child).is_some());
        loop {
            let mut seen: HashSet<_> = node.children().iter().map(Node::id).collect();
            let mut children = left();
            if children.is_empty() {
                return;
            }
            let is_closing = children.iter().all(is_actor);
            children.retain(|child| is_closing || !is_actor(child));
            while let Some(child) = children.pop() {
                self.closer_of(&child).inspect(|close| close());
                let mut finished = Finished::new(child);
                poll_fn(|cx| note_wait(Pin::new(&mut finished).poll(cx), node, cx)).await;
                // An actor may have launched work that needs the older ones.
                let newest = is_closing.then(|| node.newest_working_child()).flatten();
                let is_new = |it: &Node| seen.insert(it.id()) && !self.callers.lock().contains(it);
                children.extend(newest.filter(is_new));
            }
        }
    }
}

impl Default for OwnedScope {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for OwnedScope {
    type Target = Spawner<Supervised>;

    fn deref(&self) -> &Self::Target {
        &self.spawner
    }
}

impl Drop for OwnedScope {
    fn drop(&mut self) {
        self.group.node().cancel(CancelCause::OwnerDropped);
        adopt(&self.group);
    }
}

impl fmt::Debug for OwnedScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedScope").field(&Job(self.group.node().clone())).finish()
    }
}
