//! The thread that looks for cycles of waits, and for cancellations that do not end. It exists only
//! while there may be something to find.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::warnings::Warning;
use super::{Coroutine, Wait, Warnings, cycles, locks, snapshot};
use crate::job::{JobId, Root, WILL_LOOK, expect_late_cycles};
use crate::sys::tally;

const LONGEST_PERIOD: Duration = Duration::from_secs(1);
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
/// It rests for at least this many times as long as it has just worked.
const RESTS: u32 = 200;
/// A look that took longer than this for each job was held up, and earns no longer rest for that.
const MOST_WORK_PER_JOB: Duration = Duration::from_micros(50);

struct Watch {
    is_running: bool,
    /// When each was first seen, or `None` once it has been warned of.
    suspects: Option<HashMap<Suspect, Option<Instant>>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Suspect {
    Unwinding(JobId),
    /// Its members, and how often the lock that each waits for has changed hands. Those that meet
    /// in the same way again and again are making progress.
    Cycle(Vec<(JobId, Option<u64>)>),
}

static WATCH: Mutex<Watch> = Mutex::new(Watch { is_running: false, suspects: None });

pub(crate) fn keep_watch(root: &'static Root) {
    if WILL_LOOK.swap(true, Ordering::Relaxed) {
        return;
    }
    let mut watch = WATCH.lock().unwrap_or_else(PoisonError::into_inner);
    if !std::mem::replace(&mut watch.is_running, true) {
        drop(watch);
        // If it is refused there are no more warnings, and no attempt at each wait either.
        let _ = thread::Builder::new().name("coscope-watchdog".into()).spawn(|| run(root));
    }
}

fn run(root: &Root) {
    let lock = || WATCH.lock().unwrap_or_else(PoisonError::into_inner);
    let mut suspects = lock().suspects.take().unwrap_or_default();
    let mut rest = Duration::ZERO;
    loop {
        let limits = Warnings::installed();
        let soonest = limits.unwinding.min(limits.cycle);
        thread::sleep(soonest.clamp(SHORTEST_PERIOD, LONGEST_PERIOD).max(rest));
        let mut was_called = WILL_LOOK.swap(false, Ordering::Relaxed);
        let began = Instant::now();
        let all = match soonest {
            Duration::MAX => Vec::new(),
            _ => snapshot(root.children(), |one| one.unwinding.is_some() || has_culprit(one)),
        };
        // A body that ended during this look did not yet know to call.
        was_called |= expect_late_cycles(all.iter().any(has_culprit));
        suspects = look(&all, limits, suspects);
        let jobs = u32::try_from(tally::total()).unwrap_or(u32::MAX);
        rest = began.elapsed().min(MOST_WORK_PER_JOB * jobs) * RESTS;
        let mut watch = lock();
        if !was_called
            && !WILL_LOOK.load(Ordering::Relaxed)
            && suspects.values().all(Option::is_none)
        {
            *watch = Watch { is_running: false, suspects: Some(suspects) };
            return;
        }
    }
}

fn has_culprit(one: &Coroutine) -> bool {
    // Readers are named only after the walk.
    one.waits.iter().any(|wait| wait.culprit().is_some() || matches!(wait, Wait::Readers { .. }))
}

fn look(
    all: &[Coroutine],
    limits: Warnings,
    mut before: HashMap<Suspect, Option<Instant>>,
) -> HashMap<Suspect, Option<Instant>> {
    let mut suspects = HashMap::new();
    let mut is_overdue = |suspect, limit: Duration| {
        if limit == Duration::MAX {
            return false;
        }
        let earlier = before.remove(&suspect);
        let is_overdue = earlier.flatten().is_some_and(|since| since.elapsed() >= limit);
        suspects.insert(suspect, earlier.unwrap_or(Some(Instant::now())).filter(|_| !is_overdue));
        is_overdue
    };

    for cycle in cycles(all) {
        let mut members: Vec<_> = cycle
            .0
            .iter()
            .map(|&(one, wait)| (one.id, wait.lock().and_then(locks::turns)))
            .collect();
        members.sort_unstable();
        if is_overdue(Suspect::Cycle(members), limits.cycle)
            && let Some(warning) = Warning::claim("cycle", cycle.0[0].0.launch_site)
        {
            warning.give(format_args!("{cycle}"));
        }
    }
    // A parent only waits for such a child, so the child is the one to name.
    let excused: HashSet<_> =
        all.iter().filter(|one| one.unwinding.is_some()).filter_map(|one| one.parent).collect();
    for one in all.iter().filter(|one| !excused.contains(&one.id)) {
        if one.unwinding.is_some_and(|node| is_overdue(Suspect::Unwinding(node), limits.unwinding))
            && let Some(warning) = Warning::claim("unwinding", one.launch_site)
        {
            let what =
                if one.cancelled { "was cancelled" } else { "has a block that was cancelled" };
            let waits: Vec<_> = one.waits.iter().map(ToString::to_string).collect();
            let doing = match &waits[..] {
                [] => format!("is {}", one.state),
                waits => format!("waits for {}", waits.join(", and ")),
            };
            warning.give(format_args!(
                "{one} {what} over {:?} ago and has not ended: it {doing}",
                limits.unwinding
            ));
        }
    }
    suspects
}
