//! The thread that looks for cycles of waits, and for cancellations that do not end. It exists only
//! while there may be something to find.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::warnings::Warning;
use super::{Coroutine, Warnings, cycles, snapshot};
use crate::job::{JobId, Root, WILL_LOOK};

const LONGEST_PERIOD: Duration = Duration::from_secs(1);
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
/// It rests for at least this many times as long as it has just worked.
const RESTS: u32 = 200;

struct Watch {
    is_running: bool,
    /// When each was first seen, or `None` once it has been warned of.
    suspects: Option<HashMap<Suspect, Option<Instant>>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Suspect {
    Unwinding(JobId),
    Cycle(Vec<JobId>),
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
        let was_called = WILL_LOOK.swap(false, Ordering::Relaxed);
        let began = Instant::now();
        if soonest != Duration::MAX {
            suspects = look(root, limits, suspects);
        }
        rest = began.elapsed() * RESTS;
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

fn look(
    root: &Root,
    limits: Warnings,
    mut before: HashMap<Suspect, Option<Instant>>,
) -> HashMap<Suspect, Option<Instant>> {
    let is_suspect = |one: &Coroutine| {
        one.unwinding.is_some()
            || (one.depends_on_others() && one.waits.iter().any(|wait| wait.culprit().is_some()))
    };
    let all = snapshot(root.children(), is_suspect);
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

    for cycle in cycles(&all) {
        let mut members: Vec<_> = cycle.0.iter().map(|(one, _)| one.id).collect();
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
