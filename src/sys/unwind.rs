//! Calling user code that may panic.

use std::any::Any;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

pub(crate) type Payload = Box<dyn Any + Send>;

/// Runs `f` and hands its panic to the caller, who must deliver it.
#[inline]
pub(crate) fn catch<T>(f: impl FnOnce() -> T) -> Result<T, Payload> {
    catch_unwind(AssertUnwindSafe(f))
}

/// Runs `f`, whose panic nobody can receive. The panic hook has already shown it.
#[inline]
pub(crate) fn contain(f: impl FnOnce()) {
    if let Err(payload) = catch(f)
        && let Err(from_its_destructor) = catch(|| drop(payload))
    {
        std::mem::forget(from_its_destructor);
    }
}

/// Wakes a waker of unknown origin, so that its panic cannot strand the waiters after it.
#[inline]
pub(crate) fn wake(waker: Waker) {
    contain(|| waker.wake());
}

/// The last resort. Unlike `eprintln!`, it does not panic when standard error is closed.
pub(crate) fn complain(message: std::fmt::Arguments<'_>) {
    contain(|| {
        // Formatting may run user code, so it ends before standard error is locked.
        let line = format!("coscope: {message}\n");
        #[cfg(target_family = "wasm")]
        super::browser::log_error(line.trim_end());
        #[cfg(not(target_family = "wasm"))]
        let _ = std::io::stderr().write_all(line.as_bytes());
    });
}

/// For a state in which going on would be unsound.
#[cold]
pub(crate) fn abort(why: &str) -> ! {
    complain(format_args!("aborting, because {why}"));
    std::process::abort()
}

/// Calls its function when it is dropped, and so also in a panic.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    #[inline(always)]
    fn drop(&mut self) {
        (self.0)();
    }
}
