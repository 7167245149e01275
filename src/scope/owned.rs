//! A scope that belongs to a value, not to a block.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::panic::Location;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use super::job::note_wait;
use super::policy::Supervised;
use super::{Spawner, Stragglers};
use crate::block::with_timeout;
use crate::frame::{adopt, current};
use crate::job::{
    CancelCause, Children, Context, Edge, Finished, Group, Job, Kind, Node, NodeOptions, Snapshot,
};
use crate::sys::sync::Mutex;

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
        let signals = UntilDrain { own: open.node().clone(), outer: UntilDrain::around_caller() };
        let env = base.with(context + Context::of(signals));
        let group = at_root(Kind::Owned, &env);
        let mut spawner = Spawner::new(Some(group.node().clone()), true);
        spawner.drain = Some(open.node().clone());
        Self { spawner, group, open: Mutex::new(Some(open)) }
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
    /// # Cancellation
    /// The children are not affected.
    pub async fn join(&self) {
        let (node, mut children) = (self.group.node(), Children::default());
        poll_fn(|cx| note_wait(children.poll_all_ended(node, cx), node, cx)).await;
    }

    /// [Cancels](Self::cancel) the scope now, and gives a future that waits until no child is left.
    ///
    /// # Cancellation
    /// The children go on unwinding.
    pub fn cancel_and_join(&self) -> impl Future<Output = ()> {
        self.cancel();
        self.finish()
    }

    /// For a scope that is cancelled.
    async fn finish(&self) {
        self.group.node().hand_over(None);
        Job(self.group.node().clone()).join().await;
    }

    /// Shuts the scope down in phases, and returns as soon as no child is left:
    ///
    /// 1. [`draining`] returns in every descendant. Launches from outside the scope are refused, and reported
    ///    to the failure handler. Those from inside it still run, so a request can finish its follow-up work.
    /// 2. The children have `drain` to end by themselves. Background children are not waited for.
    /// 3. Those that are left are cancelled, and have `cleanup` to unwind.
    ///
    /// To stop components in order, give each a scope and shut them down one after another.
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
        let (node, mut children) = (self.group.node(), Children::default());
        let open = self.open.lock().take();
        open.inspect(|open| open.node().cancel(CancelCause::Shutdown));
        let drained = poll_fn(|cx| {
            note_wait(children.poll_none_left(node, Snapshot::keeps_scope_going, cx), node, cx)
        });
        let _ = with_timeout(drain, drained).await;
        let left = node.children().into_iter().filter(|it| it.state().keeps_scope_going());
        let cut = Stragglers::among(left.collect());
        node.cancel(CancelCause::Shutdown);
        let _ = with_timeout(cleanup, self.finish()).await;
        let left = Stragglers::among(node.children());
        match cut {
            Ok(()) => left,
            Err(cut) => Err(cut.and(left)),
        }
    }
}

/// The signals to drain: that of the scope around the running code, and then those of the scopes that it was
/// made in. Each is a node that is cancelled by `Shutdown`, or else because its scope was dropped.
struct UntilDrain {
    own: Node,
    outer: Vec<Node>,
}

pub(super) fn is_shutting_down(signal: &Node) -> bool {
    signal.is_cancelled() && signal.state().cause() == CancelCause::Shutdown
}

impl UntilDrain {
    /// Leaves out those that can no longer fire, or a scope that makes its successor would keep them all.
    fn around_caller() -> Vec<Node> {
        Context::with_current(|context| {
            let all =
                context.get().into_iter().flat_map(|Self { own, outer }| outer.iter().chain([own]));
            match all.clone().find(|signal| is_shutting_down(signal)) {
                Some(fired) => vec![fired.clone()],
                None => all.filter(|signal| !signal.is_cancelled()).cloned().collect(),
            }
        })
    }
}

/// Waits until the [`OwnedScope`] that the caller runs in begins to [shut
/// down](OwnedScope::shutdown), or is dropped. It also returns when an `OwnedScope` in which that one was
/// made shuts down. Outside any, it waits for ever.
///
/// The scope is looked up in this call, so the future can be handed to other code, such as axum's
/// `with_graceful_shutdown`; and again where it is first polled, so it can be launched as it is.
///
/// # Cancellation
/// It stops waiting.
pub fn draining() -> impl Future<Output = ()> + Send + 'static {
    fn here() -> Vec<(Finished, bool)> {
        Context::with_current(|context| {
            let Some(UntilDrain { own, outer }) = context.get() else { return Vec::new() };
            let all = outer.iter().chain([own]);
            all.map(|signal| (Finished::new(signal.clone()), signal == own)).collect()
        })
    }

    let (mut signals, mut has_looked_again) = (here(), false);
    poll_fn(move |cx| {
        if !std::mem::replace(&mut has_looked_again, true) {
            signals.extend(here());
        }
        // A scope may outlive the one that it was made in.
        let has_fired = |(signal, is_own): &mut (Finished, bool)| {
            Pin::new(&mut *signal).poll(cx).is_ready()
                && (*is_own || is_shutting_down(signal.node()))
        };
        if signals.iter_mut().any(has_fired) { Poll::Ready(()) } else { Poll::Pending }
    })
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
