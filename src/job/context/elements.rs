//! The context's built-in elements, other than the dispatcher.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::job::Failure;
use crate::sys::send::{self, Send, Sync};

/// Names a coroutine, and its descendants, in failure reports.
#[doc(alias = "CoroutineName")]
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name(Arc<str>);

impl Name {
    /// Makes a name.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self(name.into())
    }

    /// The name's text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// Receives, exactly once, each failure that no caller can: a scope's second failure, one under a
/// supervisor, one in a handle that nobody read, one in cleanup whose owner is gone.
///
/// The handler in the failed coroutine's context is used. Without one it is the
/// [default](Self::install_as_default); without that, or if the handler panics, the failure is written
/// to standard error. It may be called on any thread, and should not block.
///
/// ```
/// use coscope::{FailureHandler, supervisor_scope};
///
/// # coscope::test::run_test(async {
/// let log = FailureHandler::new(|failure| assert_eq!(failure.downcast_ref(), Some(&"no disk")));
/// supervisor_scope(async |s| {
///     s.with(log).launch(async { Err("no disk") });
/// })
/// .await;
/// # });
/// ```
#[doc(alias = "CoroutineExceptionHandler")]
#[derive(Clone)]
pub struct FailureHandler(pub(crate) Arc<dyn Fn(&Failure) + std::marker::Send + std::marker::Sync>);

static DEFAULT: OnceLock<FailureHandler> = OnceLock::new();

impl FailureHandler {
    /// Makes a handler from a function.
    pub fn new(handler: impl Fn(&Failure) + Send + Sync + 'static) -> Self {
        let handler = send::wrap(handler);
        Self(Arc::new(move |failure| handler(failure)))
    }

    /// Makes this the handler of every coroutine in the process whose context has none, for example
    /// to send failures to a log. A test still has its own.
    ///
    /// # Errors
    /// Gives this handler back if there is a default already.
    pub fn install_as_default(self) -> Result<(), Self> {
        DEFAULT.set(self)
    }

    pub(crate) fn installed_default() -> Option<Self> {
        DEFAULT.get().cloned()
    }
}

impl fmt::Debug for FailureHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FailureHandler")
    }
}

/// A context value that is mirrored into thread-local state while a coroutine runs, for code that
/// reads a thread-local and knows nothing of coroutines. Add one with
/// [`Context::thread_bound`](crate::Context::thread_bound).
///
/// ```
/// use coscope::{Context, ThreadBound, blocking, with_context};
/// use std::cell::Cell;
///
/// thread_local!(static REQUEST: Cell<u64> = const { Cell::new(0) });
///
/// struct Request(u64);
///
/// impl ThreadBound for Request {
///     type Saved = u64;
///
///     fn install(&self) -> u64 {
///         REQUEST.replace(self.0)
///     }
///
///     fn restore(&self, saved: u64) {
///         REQUEST.set(saved);
///     }
/// }
///
/// # coscope::run_blocking(async {
/// let on_another_thread = blocking(|| REQUEST.get());
/// assert_eq!(with_context(Context::thread_bound(Request(7)), on_another_thread).await, 7);
/// assert_eq!(REQUEST.get(), 0);
/// # });
/// ```
#[doc(alias = "ThreadContextElement", alias = "CopyableThreadContextElement")]
pub trait ThreadBound: std::marker::Send + std::marker::Sync + Sized + 'static {
    /// What [`restore`](Self::restore) needs in order to undo [`install`](Self::install).
    type Saved;

    /// Called on the coroutine's thread each time that it resumes, and when its future is dropped.
    /// Calls may nest.
    fn install(&self) -> Self::Saved;

    /// Called each time that it suspends, ends or panics, in the reverse order of `install`.
    fn restore(&self, saved: Self::Saved);

    /// Gives a new child a value of its own; by default children share this one. `given` is the
    /// value of this type that the launch itself supplies, which the child gets if this is `None`.
    #[doc(alias = "copyForChild", alias = "mergeForChild")]
    fn for_child(&self, given: Option<&Self>) -> Option<Self> {
        let _ = given;
        None
    }
}
