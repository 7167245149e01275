//! A dump on a signal.

use std::io;

use crate::sys::{tokio, unwind};

/// From now on, `SIGUSR1` writes a [`dump`](super::dump) to standard error, as text, and does not end
/// the process. It has a thread of its own, so it works when every worker is stuck.
///
/// # Errors
/// If the system refuses the handler or the thread.
pub fn dump_on_signal() -> io::Result<()> {
    tokio::on_user_signal("coscope-dump", || unwind::complain(format_args!("{}", super::dump())))
}
