//! Launching children that own their data.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::{Arc, OnceLock};

use super::Deferred;
use super::drain::is_shutting_down;
use super::policy::{Launches, Plain, Spawns, sealed::Policy};
use crate::dispatch::LocalHome;
use crate::frame::{InFrame, current};
use crate::job::{
    CancelCause, Context, Dispatcher, Edge, Env, FailureHandler, Job, Joiner, Kind, MaybeJoiner,
    NewTask, Node, NodeOptions, OnFailure, Output, Runnable, Site, Split, Start, WakeReason,
    is_in_span,
};
use crate::sys::send::Send;

/// Launches children into a scope. It has no lifetime, so a child can keep one and launch its own
/// siblings.
///
/// A child that is launched into a scope which is cancelled or has finished is born cancelled, and never
/// runs. The [`FailureHandler`](crate::FailureHandler) is told, unless the launcher is being cancelled too.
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
    /// `None` for the global scope.
    pub(crate) node: Option<Node>,
    context: Context,
    /// What `context` gives, kept for all the children that can share it.
    shared_env: OnceLock<Arc<Env>>,
    pub(crate) start: Start,
    is_background: bool,
    reports_refusals: bool,
    /// An `OwnedScope`'s signal to drain.
    pub(super) drain: Option<Node>,
    /// Whether a child may need an environment of its own: the scope's has thread-bound values, or may
    /// outlive its runtime.
    checks_env: bool,
    policy: PhantomData<fn() -> P>,
}

/// A handle keeps its task's allocation, and a result may be kept for long. So a larger future than this gets
/// an allocation of its own, which is freed when it ends.
const LARGEST_INLINE: usize = 1024;

impl<P: Policy> Spawner<P> {
    #[inline]
    pub(super) fn new(node: Option<Node>, checks_env: bool) -> Self {
        Self {
            node,
            context: Context::new(),
            shared_env: OnceLock::new(),
            start: Start::Default,
            is_background: false,
            reports_refusals: true,
            drain: None,
            checks_env,
            policy: PhantomData,
        }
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
        self.parallel::<(), _, _>(Location::caller(), child, P::split).into_job()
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
    pub(crate) fn spawn_at<R: 'static, F: Future<Output = R> + Send + 'static>(
        &self,
        site: Site,
        child: F,
    ) -> P::Handle
    where
        P: Spawns<R, Value: Send + 'static>,
    {
        P::handle(Deferred::new(if const { size_of::<F>() > LARGEST_INLINE } {
            self.parallel::<Joiner, _, _>(site, Box::pin(child), P::split)
        } else {
            self.parallel::<Joiner, _, _>(site, child, P::split)
        }))
    }

    /// Like [`launch`](Self::launch), for a future that is not `Send`. It stays on this thread,
    /// whatever the dispatcher, and is cancelled if the thread's loop ends first.
    ///
    /// # Panics
    /// Unless this thread is in [`run_blocking`](crate::run_blocking),
    /// [`run_test`](crate::test::run_test) or tokio's `LocalSet`, or has a [`MainLoop`](crate::MainLoop).
    #[track_caller]
    pub fn launch_local<R>(&self, child: impl Future<Output = R> + 'static) -> Job
    where
        P: Launches<R>,
        R: 'static,
    {
        self.local::<(), _, _>(child, P::split).into_job()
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
        P::handle(Deferred::new(self.local::<Joiner, _, _>(child, P::split)))
    }

    /// Like [`launch`](Self::launch), for a child that serves the others and may never end, such as a
    /// heartbeat. It is cancelled, and awaited, once the scope's body and its ordinary children have ended.
    /// That holds also if the scope is cancelled, so their cleanup can use it. Its failure counts like any
    /// other child's, and it does not hold up a [drain](crate::OwnedScope::shutdown).
    ///
    /// ```
    /// use coscope::{delay, scope};
    /// use std::time::Duration;
    ///
    /// # coscope::test::run_test(async {
    /// scope(async |s| {
    ///     s.launch_background(async {
    ///         loop {
    ///             delay(Duration::from_secs(1)).await;
    ///             println!("still uploading");
    ///         }
    ///     });
    ///     s.launch(delay(Duration::from_secs(5)));
    /// })
    /// .await;
    /// # assert_eq!(coscope::test::current_time().as_secs(), 5);
    /// # });
    /// ```
    #[doc(alias = "backgroundScope", alias = "daemon")]
    #[track_caller]
    pub fn launch_background<R>(&self, child: impl Future<Output = R> + Send + 'static) -> Job
    where
        P: Launches<R>,
        R: 'static,
    {
        self.in_background().launch(child)
    }

    /// Like [`launch_background`](Self::launch_background), for a future that is not `Send`.
    ///
    /// # Panics
    /// As [`launch_local`](Self::launch_local) does.
    #[track_caller]
    pub fn launch_background_local<R>(&self, child: impl Future<Output = R> + 'static) -> Job
    where
        P: Launches<R>,
        R: 'static,
    {
        self.in_background().launch_local(child)
    }

    pub(super) fn in_background(&self) -> Self {
        Self { is_background: true, ..self.clone() }
    }

    /// For a caller that tells its own client of a refusal.
    #[cfg_attr(not(feature = "tower"), expect(dead_code))]
    pub(crate) fn handling_refusals(self) -> Self {
        Self { reports_refusals: false, ..self }
    }

    /// The scope's unfinished children.
    pub fn children(&self) -> Vec<Job> {
        Job::nearest(self.child_nodes())
    }

    /// Cancels the scope's [`children`](Self::children) that are not in cleanup or a
    /// `non_cancellable` block. The scope stays active, and can launch more.
    pub fn cancel_children(&self) {
        self.node.iter().for_each(Node::cancel_child_jobs);
    }

    /// Calls `make` with what a child of this spawner is told.
    #[inline(always)]
    pub(super) fn with_new_task<J: MaybeJoiner, T>(
        &self,
        kind: Kind,
        site: Site,
        make: impl FnOnce(&NewTask<'_>) -> T,
    ) -> T {
        let on_failure = match (P::SUPERVISES, J::EXISTS) {
            (false, _) if P::FAILS_BY_ERROR => OnFailure::FailParent,
            (false, _) => OnFailure::PanicParent,
            (true, true) => OnFailure::KeepForHandle,
            (true, false) => OnFailure::Report,
        };
        let (parent, mut own_env) = (self.node.as_ref(), None);
        let needs_env = !self.context.is_empty() || self.checks_env || is_in_span();
        let env = needs_env.then(|| self.env_for_child(&mut own_env)).flatten();
        let (start, is_background) = (self.start, self.is_background);
        let options = NodeOptions::new(kind, Edge::CHILD, site, env);
        let options = NodeOptions { on_failure, start, is_background, ..options };
        make(&NewTask { parent, options, fallback: current::base_env })
    }

    /// `None` if the child can have its scope's. One that no other child can share is left in `own`.
    fn env_for_child<'a>(&'a self, own: &'a mut Option<Arc<Env>>) -> Option<&'a Env> {
        let may_share = !is_in_span();
        if let Some(shared) = self.shared_env.get().filter(|env| may_share && env.is_current()) {
            return Some(shared);
        }
        let of_scope = self.node.as_ref().and_then(Node::shared_env);
        let may_share = may_share && of_scope.as_ref().is_some_and(|env| !env.binds);
        let inherited = of_scope.unwrap_or_else(current::base_env);
        // A scope in a static can outlive the runtime that it was made in.
        let has_ended = inherited.runtime.has_ended();
        let moved = has_ended.then(|| inherited.moved_to(&current::base_env().runtime)).flatten();
        let env = moved.as_ref().unwrap_or(&inherited).for_child(&self.context).or(moved)?;
        if may_share && !has_ended && !env.binds && self.shared_env.get().is_none() {
            return Some(self.shared_env.get_or_init(|| env));
        }
        Some(own.insert(env))
    }

    #[inline]
    fn parallel<J: MaybeJoiner, R, T: Send + 'static>(
        &self,
        site: Site,
        child: impl Future<Output = R> + Send + 'static,
        split: impl Fn(R) -> Split<T> + Copy + Send + 'static,
    ) -> Output<T> {
        let make = |task: &NewTask<'_>| task.parallel::<J, _, _>(child, InFrame(split));
        self.begin(self.with_new_task::<J, _>(Kind::Child, site, make))
    }

    #[track_caller]
    fn local<J: MaybeJoiner, R, T: 'static>(
        &self,
        child: impl Future<Output = R> + 'static,
        split: impl Fn(R) -> Split<T> + Copy + Send + 'static,
    ) -> Output<T> {
        let home = LocalHome::here();
        let make = |task: &NewTask<'_>| home.new_task::<J, _, _>(task, child, InFrame(split));
        self.begin(self.with_new_task::<J, _>(Kind::Local, Location::caller(), make))
    }

    pub(super) fn chooses_dispatcher(&self) -> bool {
        self.context.get::<Dispatcher>().is_some()
    }

    /// For a new child, before its first poll.
    #[inline]
    pub(super) fn report_if_refused(&self, child: &Node) {
        // Only now that it is attached: either the drain waits for it, or we see the signal.
        if self.drain.as_ref().is_some_and(is_shutting_down) && self.calling_child().is_none() {
            child.cancel(CancelCause::Shutdown);
        }
        if child.is_cancelled() {
            self.report_refusal(child);
        }
    }

    /// The child of this scope that the running code is in.
    pub(super) fn calling_child(&self) -> Option<Node> {
        let is_child = |node: &Node| node.parent() == self.node;
        current::with_nearest_node(|caller| caller?.lineage().find(is_child))
    }

    #[cold]
    fn report_refusal(&self, child: &Node) {
        // A launcher that is being cancelled has lost no more than it would have a moment later.
        if self.reports_refusals && !child.state().must_start() && !current::is_being_cancelled() {
            // The launcher's handler hears of it, unless the scope was given one.
            let handler = |it: &Context| it.get().map(|FailureHandler(it)| Arc::as_ptr(it).addr());
            let has_handler = |env: &Arc<Env>| handler(&env.context) != handler(&env.runtime.base);
            let env = child.shared_env().filter(has_handler);
            let env =
                env.unwrap_or_else(|| current::with_env(|env| env.with(self.context.clone())));
            child.report_refusal(&env);
        }
    }

    #[inline]
    fn begin<T>(&self, (output, runnable): (Output<T>, Option<Runnable>)) -> Output<T> {
        self.report_if_refused(&output.job().0);
        match runnable {
            Some(runnable) if self.start == Start::Undispatched => runnable.run_undispatched(),
            Some(runnable) => runnable.dispatch(WakeReason::Launch),
            None => {}
        }
        output
    }
}

impl<P> Spawner<P> {
    pub(crate) fn child_nodes(&self) -> Vec<Node> {
        self.node.as_ref().map(Node::children).unwrap_or_default()
    }
}

impl<P> Clone for Spawner<P> {
    fn clone(&self) -> Self {
        let (node, context) = (self.node.clone(), self.context.clone());
        Self { node, context, shared_env: OnceLock::new(), drain: self.drain.clone(), ..*self }
    }
}

impl<P> fmt::Debug for Spawner<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spawner")
            .field(
                "scope",
                &self.node.as_ref().map_or("global".into(), |node| node.site().to_string()),
            )
            .field("context", &self.context)
            .field("start", &self.start)
            .finish()
    }
}
