//! A context, resolved against the runtime that it lives in.

use std::ops::Deref;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, OnceLock};

use super::{Context, Dispatcher, Name, Placement, Ref, Runtime, is_in_span};

pub(crate) struct Env {
    pub(crate) context: Context,
    placement: Arc<Placement>,
    pub(crate) is_named: bool,
    /// Whether its context has thread-bound values to install.
    pub(crate) binds: bool,
    /// This environment on `cpu` and on `io`, kept because hops there come in loops.
    on_pool: [OnceLock<Arc<Env>>; 2],
    /// Its own `Arc`'s pointer, which unlike a reference may reach the counts.
    address: AtomicPtr<Env>,
}

impl Deref for Env {
    type Target = Placement;

    #[inline(always)]
    fn deref(&self) -> &Placement {
        &self.placement
    }
}

impl Env {
    /// `context` must have a dispatcher.
    pub(crate) fn new(context: Context, runtime: &Arc<Runtime>) -> Arc<Self> {
        let placement = Placement::new(dispatcher_of(&context), runtime);
        Self::placed(context, placement)
    }

    fn placed(context: Context, placement: Arc<Placement>) -> Arc<Self> {
        let (is_named, binds) = (context.get::<Name>().is_some(), context.has_bound_values());
        let (on_pool, address) = Default::default();
        let env = Arc::new(Self { context, placement, is_named, binds, on_pool, address });
        env.address.store(Arc::as_ptr(&env).cast_mut(), Ordering::Relaxed);
        env
    }

    #[inline]
    pub(super) fn address(&self) -> *const Self {
        self.address.load(Ordering::Relaxed)
    }

    pub(crate) fn with(&self, additions: Context) -> Arc<Self> {
        let placement = match additions.get() {
            Some(dispatcher) => Placement::new(dispatcher, &self.runtime),
            None => self.placement.for_this_thread(),
        };
        Self::placed(self.context.merged_on(additions, Some(&placement)), placement)
    }

    #[cold]
    pub(super) fn without_bound_values(&self) -> Arc<Self> {
        Self::placed(self.context.without_bound_values(), self.placement.for_this_thread())
    }

    /// The same context in another runtime, unless that has ended too. The default dispatcher changes with it.
    pub(crate) fn moved_to(&self, runtime: &Arc<Runtime>) -> Option<Arc<Self>> {
        let is_default = &self.dispatcher == dispatcher_of(&self.runtime.base);
        let base = if is_default { runtime.base.clone() } else { Context::new() };
        (!runtime.has_ended()).then(|| Self::new(self.context.merged(base), runtime))
    }

    /// Calls `f` with the environment of a block that goes to `dispatcher`.
    #[inline]
    pub(crate) fn on<T>(&self, dispatcher: Dispatcher, f: impl FnOnce(&Self) -> T) -> T {
        let derive = || self.with(self.context.with_ambient(dispatcher.clone().into()));
        let kept = match (&dispatcher.executor, &dispatcher.limit) {
            _ if is_in_span() => None,
            _ if dispatcher == self.dispatcher => Some(self),
            (Ref::Static(_), None) => Some(&**self.on_pool[0].get_or_init(derive)),
            (Ref::Static(_), Some(Ref::Static(_))) => Some(&**self.on_pool[1].get_or_init(derive)),
            _ => None,
        };
        // Another dispatcher may have taken the place, or a test may have paused the clock since.
        let fits = |kept: &&Self| kept.dispatcher == dispatcher && kept.is_current();
        match kept.filter(fits) {
            Some(kept) => f(kept),
            None => f(&derive()),
        }
    }

    /// The environment of a child launched with `given`, unless it can share this one.
    pub(crate) fn for_child(&self, given: &Context) -> Option<Arc<Self>> {
        let additions = self.context.additions_for_child(given);
        (!additions.is_empty()).then(|| self.with(additions))
    }
}

#[inline]
fn dispatcher_of(context: &Context) -> &Dispatcher {
    context.get().expect("an environment starts with a dispatcher, and none can be removed")
}
