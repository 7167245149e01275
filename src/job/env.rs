//! A context, resolved against the runtime that it lives in.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use super::Root;
use crate::context::{Context, Dispatcher, Executor, Limit, Name, Ref, is_in_span};

/// What the job tree needs from the runtime around it.
pub(crate) trait Host: Any + Send + Sync {
    /// Where jobs with no live ancestor go.
    fn root(&self) -> &Root;

    /// The executor that stands for a dispatcher's here; simulated time substitutes its own.
    fn executor_for(&self, executor: &Executor) -> Executor;

    /// It works from any thread.
    fn times(&self) -> Times {
        Times::default()
    }

    /// See [`Node::may_get_stuck`](super::Node::may_get_stuck).
    fn keep_watch(&self) {}
}

/// Readings of a runtime's clock, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    /// What deadlines are measured against.
    pub(crate) now: u64,
    /// What timers are.
    pub(crate) timers: u64,
}

pub(crate) struct Env {
    pub(crate) context: Context,
    pub(crate) executor: Executor,
    pub(crate) limit: Option<Ref<Limit>>,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) is_named: bool,
    pub(crate) binds: bool,
    /// This environment on `io`, kept because hops there come in loops.
    on_io: OnceLock<Arc<Env>>,
}

impl Env {
    /// `context` must have a dispatcher.
    pub(crate) fn new(context: Context, host: Arc<dyn Host>) -> Arc<Self> {
        let dispatcher = dispatcher_of(&context);
        let (executor, limit) = (host.executor_for(&dispatcher.executor), dispatcher.limit.clone());
        let (is_named, binds) = (context.get::<Name>().is_some(), context.has_bound_values());
        Arc::new(Self { context, executor, limit, host, is_named, binds, on_io: OnceLock::new() })
    }

    pub(crate) fn with(&self, additions: Context) -> Arc<Self> {
        Self::new(self.context.merged(additions), self.host.clone())
    }

    #[inline]
    pub(crate) fn on(&self, dispatcher: Dispatcher) -> Arc<Self> {
        let derive =
            |dispatcher: Dispatcher| self.with(self.context.with_ambient(dispatcher.into()));
        // Only `io` has a static limit.
        if !matches!(dispatcher.limit, Some(Ref::Static(_))) || is_in_span() {
            return derive(dispatcher);
        }
        let kept = self.on_io.get_or_init(|| derive(dispatcher.clone()));
        // A test may have paused the clock since.
        if kept.executor == self.host.executor_for(&dispatcher.executor) {
            kept.clone()
        } else {
            derive(dispatcher)
        }
    }

    /// The environment of a child launched with `given`, unless it can share this one.
    pub(crate) fn for_child(&self, given: &Context) -> Option<Arc<Self>> {
        let additions = self.context.additions_for_child(given);
        (!additions.is_empty()).then(|| self.with(additions))
    }

    pub(crate) fn dispatcher(&self) -> &Dispatcher {
        dispatcher_of(&self.context)
    }
}

fn dispatcher_of(context: &Context) -> &Dispatcher {
    context.get().expect("an environment starts with a dispatcher, and none can be removed")
}
