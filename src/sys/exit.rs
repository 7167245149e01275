//! Running code as the process exits, which only the C library offers.
//!
//! The hook runs on the thread that returned from `main` or called `exit`. Other threads are still running,
//! but this one's thread-locals may be gone. A hook must not unwind, nor wait without a limit.
#![allow(unsafe_code)]

/// If the system has no room for `hook`, or no such hooks, it is never called.
pub(crate) fn at_exit(hook: extern "C" fn()) {
    #[cfg(any(unix, windows))]
    {
        // SAFETY: this is its signature in the C standard, and it accepts any such function.
        unsafe extern "C" {
            safe fn atexit(hook: extern "C" fn()) -> std::ffi::c_int;
        }
        atexit(hook);
    }
    let _ = hook;
}
