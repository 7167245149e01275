//! Launching children that own their data.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;

use super::Deferred;
use super::policy::{Launches, Plain, Spawns, sealed::Policy};
use crate::context::{Context, Dispatcher, Occasion, is_in_span};
use crate::dispatch::{base_env, new_local_task};
use crate::job::{Birth, Flags, Job, Node, Output, Runnable, Site, new_task};

/// When a child takes its first step.
#[doc(alias = "CoroutineStart")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// It is queued at once. If it is cancelled while it is queued, its body never runs.
    #[default]
    Default,
    /// It waits to be started, joined or awaited. It is cancelled once nobody can do that: when its
    /// last handle is dropped, or when nothing but unstarted children is left in its scope.
    Lazy,
    /// It is queued at once, and runs to its first suspension even if it is cancelled first.
    Atomic,
    /// It runs to its first suspension inside the launch call, even if it is cancelled, and then
    /// continues on its own dispatcher.
    Undispatched,
}

/// Launches children into a scope. It has no lifetime, so a child can keep one and launch its own
/// siblings.
///
/// A child launched into a cancelled scope is born cancelled. So is one launched after the scope
/// has finished, and its body never runs.
///
/// ```
/// use coscope::{Spawner, scope};
///
/// fn crawl(spawner: Spawner, depth: u32) {
///     for _link in 0..depth {
///         let for_child = spawner.clone();
///         spawner.launch(async move { crawl(for_child, depth - 1) });
///     }
/// }
///
/// # coscope::test::run_test(async {
/// scope(async |s| crawl(s.spawner(), 4)).await;
/// # });
/// ```
pub struct Spawner<P = Plain> {
    pub(crate) node: Node,
    context: Context,
    start: Start,
    policy: PhantomData<fn() -> P>,
}

impl<P: Policy> Spawner<P> {
    #[inline]
    pub(super) fn new(node: Node) -> Self {
        Self { node, context: Context::new(), start: Start::Default, policy: PhantomData }
    }

    /// A spawner whose children also get `context`: a dispatcher, a name, or several elements.
    #[must_use]
    pub fn with(&self, context: impl Into<Context>) -> Self {
        Self { context: self.context.merged(context.into()), ..self.clone() }
    }

    /// A spawner whose children start as `start` says.
    #[must_use]
    pub fn starting(&self, start: Start) -> Self {
        Self { start, ..self.clone() }
    }

    /// Starts a child that runs in parallel, on the inherited dispatcher.
    #[track_caller]
    #[inline]
    pub fn launch<R>(&self, child: impl Future<Output = R> + Send + 'static) -> Job
    where
        P: Launches<R>,
        R: 'static,
    {
        let birth = self.birth(Flags::empty());
        self.begin(new_task(&self.node, birth, base_env, child, P::split)).into_job()
    }

    /// Like [`launch`](Self::launch), for a child that returns a value.
    #[doc(alias = "async")]
    #[track_caller]
    #[inline]
    pub fn spawn<R>(&self, child: impl Future<Output = R> + Send + 'static) -> P::Handle
    where
        P: Spawns<R, Value: Send + 'static>,
        R: 'static,
    {
        self.spawn_at(Location::caller(), child)
    }

    #[inline]
    pub(crate) fn spawn_at<R: 'static>(
        &self,
        site: Site,
        child: impl Future<Output = R> + Send + 'static,
    ) -> P::Handle
    where
        P: Spawns<R, Value: Send + 'static>,
    {
        let birth = Birth { site, ..self.birth(Flags::HANDLE) };
        P::handle(Deferred::new(self.begin(new_task(&self.node, birth, base_env, child, P::split))))
    }

    /// Like [`launch`](Self::launch), for a future that is not `Send`. It stays on this thread,
    /// whatever the dispatcher, and is cancelled if the thread's loop ends first.
    ///
    /// # Panics
    /// Unless this thread is in [`run_blocking`](crate::run_blocking) or
    /// [`run_test`](crate::test::run_test), or has a [`MainLoop`](crate::MainLoop).
    #[track_caller]
    pub fn launch_local<R>(&self, child: impl Future<Output = R> + 'static) -> Job
    where
        P: Launches<R>,
        R: 'static,
    {
        let birth = self.birth(Flags::empty());
        self.begin(new_local_task(&self.node, birth, child, P::split)).into_job()
    }

    /// Like [`launch_local`](Self::launch_local), for a child that returns a value.
    ///
    /// # Panics
    /// As `launch_local` does.
    #[track_caller]
    pub fn spawn_local<R>(&self, child: impl Future<Output = R> + 'static) -> P::Handle
    where
        P: Spawns<R, Value: 'static>,
        R: 'static,
    {
        let birth = self.birth(Flags::HANDLE);
        P::handle(Deferred::new(self.begin(new_local_task(&self.node, birth, child, P::split))))
    }

    /// The scope's unfinished children.
    pub fn children(&self) -> Vec<Job> {
        Job::nearest(self.node.children())
    }

    /// Cancels the scope's [`children`](Self::children) that are not inside a shield. The scope
    /// stays active, and can launch more.
    pub fn cancel_children(&self) {
        self.node.cancel_child_jobs();
    }

    /// `handle` is `HANDLE` for a child whose output is kept, and otherwise empty.
    #[track_caller]
    #[inline]
    pub(super) fn birth(&self, handle: Flags) -> Birth {
        let route = match (P::SUPERVISES, handle.is_empty()) {
            (false, _) => Flags::FAILS_PARENT,
            (true, false) => Flags::FAILS_HANDLE,
            (true, true) => Flags::empty(),
        };
        let start = match self.start {
            Start::Default => Flags::empty(),
            Start::Lazy => Flags::UNSTARTED,
            Start::Atomic | Start::Undispatched => Flags::ATOMIC,
        };
        let mut birth = Birth::new(Flags::JOB | handle | route | start, Location::caller());
        if !self.context.is_empty() || self.node.flags().contains(Flags::BINDS) || is_in_span() {
            birth.env = self.node.shared_env().unwrap_or_else(base_env).for_child(&self.context);
        }
        birth
    }

    pub(super) fn chooses_dispatcher(&self) -> bool {
        self.context.get::<Dispatcher>().is_some()
    }

    pub(super) fn starts_undispatched(&self) -> bool {
        self.start == Start::Undispatched
    }

    #[inline]
    fn begin<T>(&self, (output, runnable): (Output<T>, Option<Runnable>)) -> Output<T> {
        match runnable {
            Some(runnable) if self.starts_undispatched() => runnable.run_undispatched(),
            Some(runnable) => runnable.dispatch(Occasion::Launch),
            None => {}
        }
        output
    }
}

impl<P> Clone for Spawner<P> {
    fn clone(&self) -> Self {
        let (node, context) = (self.node.clone(), self.context.clone());
        Self { node, context, start: self.start, policy: PhantomData }
    }
}

impl<P> fmt::Debug for Spawner<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spawner")
            .field("scope", &format_args!("{}", self.node.site()))
            .field("context", &self.context)
            .field("start", &self.start)
            .finish()
    }
}
