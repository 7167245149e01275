//! A scope that belongs to a value, not to a block.

use std::fmt;
use std::ops::Deref;
use std::panic::Location;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::policy::Supervised;
use super::{Spawner, Stragglers};
use crate::block::with_timeout;
use crate::frame::{adopt, current};
use crate::job::{
    CancelCause, Context, Edge, Finished, Group, Job, Kind, LazyChildren, Node, NodeOptions,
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
        let (site, base) = (Location::caller(), current::base_env());
        let at_root = |kind, env| {
            Group::new(None, &NodeOptions::new(kind, Edge::subscriber(false), site, Some(env)))
        };
        let open = at_root(Kind::Block, &base);
        let env = base.with(context.into() + Context::of(UntilDrain(open.node().clone())));
        let group = at_root(Kind::Owned, &env);
        let spawner = Spawner::new(Some(group.node().clone()), true);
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

    /// Waits until no child is left, and finishes the scope: a later launch is born cancelled.
    ///
    /// # Cancellation
    /// The children are not affected, and the scope still finishes with the last of them.
    pub async fn join(&self) {
        let node = self.group.node();
        node.hand_over(None);
        if node.state().has_lazy_children() {
            let mut lazy = LazyChildren::default();
            std::future::poll_fn(|cx| lazy.poll_cancel(node, cx)).await;
        }
        Job(node.clone()).join().await;
    }

    /// [Cancels](Self::cancel) the scope now, and gives a future that [joins](Self::join) it.
    ///
    /// # Cancellation
    /// The children go on unwinding.
    pub fn cancel_and_join(&self) -> impl Future<Output = ()> {
        self.cancel();
        self.join()
    }

    /// Shuts the scope down in phases, and returns as soon as no child is left:
    ///
    /// 1. New launches are born cancelled, and [`draining`] returns in every descendant.
    /// 2. The children have `drain` to end by themselves.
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
    /// server.shutdown(Duration::from_secs(10), Duration::from_secs(2)).await.unwrap();
    /// assert!(!listener.is_cancelled() && stream.is_cancelled());
    /// # });
    /// ```
    ///
    /// # Errors
    /// Names the children that have still not ended. They go on unwinding.
    ///
    /// # Cancellation
    /// The scope stays in the phase that it had reached.
    pub async fn shutdown(&self, drain: Duration, cleanup: Duration) -> Result<(), Stragglers> {
        self.group.node().refuse_children();
        let open = self.open.lock().take();
        drop(open);
        if with_timeout(drain, self.join()).await.is_err() {
            self.group.node().cancel(CancelCause::Shutdown);
            let _ = with_timeout(cleanup, self.join()).await;
        }
        Stragglers::among(self.group.node().children())
    }
}

struct UntilDrain(Node);

/// Waits until the [`OwnedScope`] that the caller runs in begins to [shut
/// down](OwnedScope::shutdown), or is dropped. Outside one, it waits for ever.
///
/// The scope is looked up in this call, so the future can be handed to other code, such as axum's
/// `with_graceful_shutdown`; and again where it is first polled, so it can be launched as it is.
///
/// # Cancellation
/// It stops waiting.
pub fn draining() -> impl Future<Output = ()> + Send + 'static {
    fn here() -> impl Future<Output = ()> + Unpin {
        let open =
            Context::with_current(|c| c.get().map(|UntilDrain(open)| Finished::new(open.clone())));
        open.map_or(Either::Right(std::future::pending()), Either::Left)
    }

    let at_the_call = here();
    async { drop(select(at_the_call, here()).await) }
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
