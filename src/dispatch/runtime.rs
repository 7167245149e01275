//! The runtimes that coroutines run in, and the one that code outside any coroutine gets.

use std::sync::{Arc, LazyLock};

use super::hosted_env;
use crate::inspect;
use crate::job::{Dispatcher, Ending, Env, Ref, Root, Runtime};
use crate::sys::tokio::Handle;
use crate::timer::{self, Clock};

/// One whose coroutines belong to the process, and not to a test.
pub(super) fn new_runtime(
    clock: Clock,
    dispatcher: Dispatcher,
    tokio: Option<Handle>,
) -> Arc<Runtime> {
    #[cfg(not(target_family = "wasm"))]
    super::census::install();
    let root = match tokio {
        Some(_) => Ref::Shared(Root::new_in_process()),
        None => Ref::Static(Root::of_process()),
    };
    Arc::new(Runtime {
        clock,
        base: dispatcher.into(),
        tokio,
        root,
        stand_in: None,
        ending: Ending::default(),
        notify_watchdog: inspect::keep_watch,
    })
}

/// For coroutines outside a tokio application.
pub(crate) fn standalone() -> Arc<Runtime> {
    static RUNTIME: LazyLock<Arc<Runtime>> =
        LazyLock::new(|| new_runtime(Clock::Real, Dispatcher::cpu(), None));
    RUNTIME.clone()
}

/// The environment of code outside any coroutine: that of the runtime which this thread has entered, or
/// else of the tokio application around it, or else coscope's own.
pub(crate) fn default_env() -> Arc<Env> {
    Runtime::entered().map(Runtime::base_env).or_else(hosted_env).unwrap_or_else(|| {
        thread_local!(static ENV: Arc<Env> = {
            #[cfg(not(target_family = "wasm"))]
            super::exit::note_plain_thread();
            standalone().base_env()
        });
        ENV.try_with(Arc::clone).unwrap_or_else(|_| standalone().base_env())
    })
}

/// The time on the clock of [`default_env`].
#[inline]
pub(crate) fn default_now() -> u64 {
    Runtime::entered().map_or_else(timer::tokio_now, |runtime| runtime.clock.now())
}
