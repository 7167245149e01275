//! Turning timings on.

use crate::job::timing::Watcher;

/// Has every poll in the process timed until the result is dropped. Meanwhile dumps have
/// [timings](super::Coroutine::timings) and [launch sites](super::Dump::sites).
///
/// Watches may overlap. The figures start from zero when the first begins.
///
/// ```
/// use coscope::{debug, scope, yield_now};
///
/// # coscope::run_blocking(async {
/// let _watch = debug::watch();
/// let job = scope(async |s| s.launch(yield_now())).await;
///
/// let dump = debug::dump();
/// let site = dump.sites().iter().find(|site| site.location() == job.launch_site()).unwrap();
/// assert_eq!((site.timings().polls(), site.live()), (2, 0));
/// # });
/// ```
pub fn watch() -> Watch {
    Watch { _watcher: Watcher::new() }
}

/// What [`watch`] gives.
#[derive(Debug)]
#[must_use = "the watching ends when this is dropped"]
pub struct Watch {
    _watcher: Watcher,
}
