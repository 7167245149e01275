//! Reducing a schedule that fails to the switches that matter.

use std::cell::Cell;
use std::sync::Once;
use std::time::Duration;

use super::Schedule;
use super::holds::Log;
use crate::sys::Instant;
use crate::sys::unwind::OnDrop;

/// No run is begun after this long.
const PATIENCE: Duration = Duration::from_secs(10);

/// Leaves out holds of `seed`'s schedule for as long as `fails_alike` is still true, and describes the
/// rest. `None` if the test does not fail the same way twice.
///
/// `fails_alike` is also told whether the run looks up source lines.
pub(in crate::test) fn reduce(
    seed: u64,
    mut fails_alike: impl FnMut(Schedule, bool) -> bool,
) -> Option<String> {
    let (began, _quiet) = (Instant::now(), silence_panics());
    let mut log_if_failing = |schedule: Schedule, finds_sources| -> Option<Log> {
        fails_alike(schedule.clone(), finds_sources).then(|| schedule.take_log())
    };
    let mut holds = log_if_failing(Schedule::logged(seed), false)?.holds;
    let (mut length, mut has_shrunk) = (holds.len(), false);
    while length > 0 && began.elapsed() < PATIENCE {
        // From the end, where most holds come after the race.
        let mut end = holds.len();
        while end > 0 && began.elapsed() < PATIENCE {
            let start = end.saturating_sub(length);
            let rest = [&holds[..start], &holds[end..]].concat();
            let log = log_if_failing(Schedule::replaying(seed, &rest, false), false);
            if let Some(log) = log.filter(|log| log.holds.len() < holds.len()) {
                (holds, has_shrunk) = (log.holds, true);
            }
            end = start.min(holds.len());
        }
        // Short stretches are left out at each length, since a hold and its undoing come together.
        length = match length {
            1 if std::mem::take(&mut has_shrunk) => holds.len().min(4),
            ..=4 => length - 1,
            _ => length.div_ceil(2).max(4),
        };
    }
    let log = log_if_failing(Schedule::replaying(seed, &holds, true), true)?;
    Some(match log.holds.len() {
        0 => "It also fails when coroutines run first in, first out.".to_owned(),
        _ => format!(
            "It fails when coroutines run first in, first out, except that:{}",
            log.describe()
        ),
    })
}

/// Keeps this thread's panics from being printed, until the result is dropped.
fn silence_panics() -> impl Drop {
    static WRAP_HOOK: Once = Once::new();
    thread_local!(static IS_QUIET: Cell<bool> = const { Cell::new(false) });
    WRAP_HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !IS_QUIET.get() {
                print(panic);
            }
        }));
    });
    IS_QUIET.set(true);
    OnDrop(|| IS_QUIET.set(false))
}
