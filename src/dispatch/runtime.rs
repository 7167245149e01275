//! What a coroutine's surroundings provide: a tokio runtime, a clock, and a root for strays.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use super::{hosted, main_loop, pool};
use crate::context::{Context, Dispatcher, Executor};
use crate::inspect;
use crate::job::{Env, Host, Node, Root, Times, current};
use crate::platform::tokio_bridge::{self, EnterGuard, Handle, Id};
use crate::platform::unwind;
use crate::timer::Clock;

static PROCESS_ROOT: LazyLock<Root> = LazyLock::new(|| Root::new(crate::platform::shards()));

thread_local! {
    static ENTERED: RefCell<Option<(Id, Arc<Runtime>)>> = const { RefCell::new(None) };
}

pub(crate) struct Runtime {
    pub(crate) clock: Clock,
    /// What a coroutine with no parent starts from.
    base: Context,
    /// `None` is the side runtime, which starts when it is first needed.
    tokio: Option<Handle>,
    test: Option<TestParts>,
}

struct TestParts {
    root: Arc<Root>,
    executor: Executor,
}

impl Runtime {
    /// For coroutines outside a tokio application.
    pub(crate) fn standalone() -> Arc<Self> {
        static RUNTIME: LazyLock<Arc<Runtime>> = LazyLock::new(|| {
            let base = Dispatcher::cpu().into();
            Arc::new(Runtime { clock: Clock::Real, base, tokio: None, test: None })
        });
        RUNTIME.clone()
    }

    pub(super) fn hosted(tokio: Handle, clock: Clock, dispatcher: Dispatcher) -> Arc<Self> {
        Arc::new(Self { clock, base: dispatcher.into(), tokio: Some(tokio), test: None })
    }

    /// A world of its own, where `executor` stands in for the shared pool.
    pub(crate) fn for_test(
        clock: Clock,
        root: Arc<Root>,
        executor: Executor,
        context: Context,
    ) -> Arc<Self> {
        let test = Some(TestParts { root, executor });
        Arc::new(Self { clock, base: Dispatcher::cpu() + context, tokio: None, test })
    }

    #[inline]
    pub(crate) fn of(env: &Env) -> &Self {
        (&*env.host as &dyn Any).downcast_ref().expect("`Runtime` is the only host")
    }

    pub(crate) fn shared(env: &Env) -> Arc<Self> {
        let host: Arc<dyn Any + Send + Sync> = env.host.clone();
        host.downcast().unwrap_or_else(|_| unreachable!("`Runtime` is the only host"))
    }

    pub(crate) fn base_env(self: Arc<Self>) -> Arc<Env> {
        Env::new(self.base.clone(), self)
    }

    pub(crate) fn process_root() -> &'static Root {
        &PROCESS_ROOT
    }

    /// The tops of the tree that the calling code is in: a test's, or else the process's.
    pub(crate) fn top_nodes() -> Vec<Node> {
        let runtime = current::with_env(|env| env.map(Self::shared)).or_else(entered);
        runtime.map_or_else(|| Self::process_root().children(), |runtime| runtime.root().children())
    }

    fn tokio(&self) -> &Handle {
        self.tokio.as_ref().unwrap_or_else(|| tokio_bridge::side_runtime())
    }

    /// Makes this the thread's runtime: tokio's sockets, timers and `spawn` work, and code that
    /// runs between coroutines, such as a completion callback, has their clock.
    pub(crate) fn enter(self: &Arc<Self>) -> Entered<'_> {
        // A task can run from a thread-local's destructor, when the others may be gone.
        let tokio = tokio_bridge::enter(self.tokio());
        let entry = Some((self.tokio().id(), self.clone()));
        Entered { outer: ENTERED.try_with(|entered| entered.replace(entry)).ok().flatten(), tokio }
    }
}

pub(crate) struct Entered<'a> {
    outer: Option<(Id, Arc<Runtime>)>,
    tokio: Option<EnterGuard<'a>>,
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        drop(ENTERED.try_with(|entered| entered.replace(self.outer.take())));
        // It panics if a coroutine has kept a guard of its own across a suspension.
        unwind::contain(|| self.tokio = None);
    }
}

/// The runtime that this thread has entered, unless user code has since entered another of tokio's.
fn entered() -> Option<Arc<Runtime>> {
    let (id, runtime) = ENTERED.try_with(|entered| entered.borrow().clone()).ok()??;
    Handle::try_current().is_ok_and(|tokio| tokio.id() == id).then_some(runtime)
}

impl Host for Runtime {
    fn root(&self) -> &Root {
        self.test.as_ref().map_or_else(|| Self::process_root(), |test| &test.root)
    }

    fn executor_for(&self, executor: &Executor) -> Executor {
        let (is_pool, is_main) = (pool::serves(executor), main_loop::is_main(executor));
        match (&self.test, &self.clock) {
            (Some(test), _) if is_pool || is_main => test.executor.clone(),
            _ if is_main => main_loop::installed(),
            (_, Clock::Tokio { .. }) if is_pool && tokio_bridge::clock_is_simulated() => {
                hosted::clock_holding_executor(self.tokio().clone())
            }
            _ => executor.clone(),
        }
    }

    fn times(&self) -> Times {
        let _tokio = self.tokio.as_ref().and_then(tokio_bridge::enter);
        self.clock.times()
    }

    /// A test finds its own hangs.
    fn keep_watch(&self) {
        if self.test.is_none() {
            inspect::keep_watch(Self::process_root());
        }
    }
}

/// The environment for code that inherits nothing but its runtime: the current coroutine's, or else
/// that of the tokio application around it, or else coscope's own.
pub(crate) fn base_env() -> Arc<Env> {
    let inherited = current::with_env(|env| env.map(Runtime::shared)).or_else(entered);
    inherited.map(Runtime::base_env).or_else(hosted::env).unwrap_or_else(|| {
        thread_local!(static ENV: Arc<Env> = Runtime::standalone().base_env());
        ENV.try_with(Arc::clone).unwrap_or_else(|_| Runtime::standalone().base_env())
    })
}

/// Calls `f` with the current coroutine's environment, or else with the base one.
#[inline]
pub(crate) fn with_current_env<T>(f: impl FnOnce(&Env) -> T) -> T {
    current::with_env(|env| match env {
        Some(env) => f(env),
        None => f(&base_env()),
    })
}

impl Context {
    /// The context of the running code. Outside any coroutine it holds only the dispatcher that a
    /// scope would use.
    #[doc(alias = "currentCoroutineContext")]
    pub fn current() -> Self {
        Self::with_current(Self::clone)
    }

    /// Lends `read` the [`current`](Self::current) context. On a hot path it saves counting a
    /// reference that other threads share.
    #[inline]
    pub fn with_current<T>(read: impl FnOnce(&Self) -> T) -> T {
        with_current_env(|env| read(&env.context))
    }
}
