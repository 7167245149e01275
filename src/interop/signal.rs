//! The operating system's request to stop.

use std::io;

use crate::sys::tokio;

/// Starts listening for Ctrl-C and, on Unix, `SIGTERM`, and gives a future that waits for either.
/// Follow it with [`OwnedScope::shutdown`](crate::OwnedScope::shutdown).
///
/// From this call on, neither signal ends the process by itself.
///
/// # Errors
/// If the system refuses a signal handler, or the thread that listens.
///
/// # Cancellation
/// It stops waiting; the default action of the signals does not come back.
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    tokio::stop_signal()
}
