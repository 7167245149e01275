//! A scope that belongs to a value, not to a block.

use std::fmt;
use std::ops::Deref;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Spawner;
use super::policy::Supervised;
use crate::context::Context;
use crate::dispatch::base_env;
use crate::job::{Birth, CancelCause, Finished, Flags, Frame, Job, Node};

/// A supervisor for the background work of a component. Keep it in a field, and launch through it
/// as a [`Spawner`]; dropping it cancels its children.
///
/// Their cleanup still runs after the drop. The job that dropped it waits for that, or else
/// [`shutdown`](crate::shutdown) does. It belongs to the runtime that it was made in, and inherits
/// no other context.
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
    frame: Frame,
    sealed: AtomicBool,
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
        let env = base_env().with(&context.into());
        let birth = Birth::new(Flags::JOB | Flags::HOLD, Location::caller());
        let frame = Frame::open(Node::nobody(), Birth { env: Some(env), ..birth }, base_env);
        Self { spawner: Spawner::new(frame.node().clone()), frame, sealed: AtomicBool::new(false) }
    }

    /// Cancels the children, and any that are launched later. It does not wait for them.
    pub fn cancel(&self) {
        self.frame.node().cancel(CancelCause::Requested);
    }

    /// Waits until no child is left, and finishes the scope: a later launch is born cancelled.
    ///
    /// # Cancellation
    /// The children are not affected, and the scope still finishes with the last of them.
    pub async fn join(&self) {
        if !self.sealed.swap(true, Ordering::AcqRel) {
            self.frame.seal();
        }
        let node = self.frame.node();
        while node.flags().contains(Flags::HAS_LAZY)
            && let Some(starter) = node.cancel_lazies_unless_startable()
        {
            Finished::new(starter).await;
            super::yield_now().await;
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
        self.frame.node().cancel(CancelCause::OwnerDropped);
    }
}

impl fmt::Debug for OwnedScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedScope").field(&Job(self.frame.node().clone())).finish()
    }
}
