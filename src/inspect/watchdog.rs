//! The thread that looks for what is stuck: cycles of waits, cancellations that do not end, and the
//! like. It exists only while there may be something to find.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::panic::Location;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use super::locks::Grant;
use super::warnings::{Notice, Warning};
use super::{Coroutine, CoroutineState, LockKind, Wait, Warnings, cycles, locks, snapshot};
use crate::job::{JobId, Root, Site, WILL_LOOK, expect_late_cycles};
use crate::sys::Instant;
use crate::sys::tally;

const LONGEST_PERIOD: Duration = Duration::from_secs(1);
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
/// It rests for at least this many times as long as it has just worked.
const RESTS: u32 = 200;
/// A look that took longer than this for each job was held up, and earns no longer rest for that.
const MOST_WORK_PER_JOB: Duration = Duration::from_micros(50);

/// Of those that the page shows.
const MOST_NOTICES: usize = 100;

/// When each was first seen, or `None` once it has been warned of.
type Suspects = HashMap<Suspect, Option<Instant>>;

struct Watch {
    is_running: bool,
    suspects: Option<Suspects>,
}

#[derive(PartialEq, Eq, Hash)]
enum Suspect {
    Unwinding(JobId),
    /// Its members, and how often what each waits for has been used. Those that meet
    /// in the same way again and again are making progress.
    Cycle(Vec<(JobId, Option<u64>)>),
    Unpolled(Grant),
    FailedScope(JobId),
}

impl Suspect {
    fn kind(&self) -> &'static str {
        match self {
            Self::Unwinding(_) => "unwinding",
            Self::Cycle(_) => "cycle",
            Self::Unpolled(_) => "unpolled",
            Self::FailedScope(_) => "failed_scope",
        }
    }
}

static WATCH: Mutex<Watch> = Mutex::new(Watch { is_running: false, suspects: None });

/// Call it, under no lock, when something may have got stuck.
#[inline]
pub(crate) fn keep_watch() {
    if !WILL_LOOK.load(Ordering::Relaxed) {
        start();
    }
}

#[cold]
fn start() {
    if WILL_LOOK.swap(true, Ordering::Relaxed) {
        return;
    }
    let mut watch = WATCH.lock().unwrap_or_else(PoisonError::into_inner);
    if !std::mem::replace(&mut watch.is_running, true) {
        drop(watch);
        // If it is refused there are no more warnings, and no attempt at each wait either.
        let _ = thread::Builder::new()
            .name("coscope-watchdog".into())
            .spawn(|| run(Root::of_process()));
    }
}

fn run(root: &Root) {
    let lock = || WATCH.lock().unwrap_or_else(PoisonError::into_inner);
    let mut suspects = lock().suspects.take().unwrap_or_default();
    let mut rest = Duration::ZERO;
    loop {
        let limits = Warnings::installed();
        let soonest =
            limits.unwinding.min(limits.cycle).min(limits.unpolled).min(limits.failed_scope);
        thread::sleep(soonest.clamp(SHORTEST_PERIOD, LONGEST_PERIOD).max(rest));
        let mut was_called = WILL_LOOK.swap(false, Ordering::Relaxed);
        let began = Instant::now();
        let grants = if limits.unpolled == Duration::MAX { Vec::new() } else { locks::untaken() };
        let served: HashSet<_> = grants.iter().filter_map(|grant| grant.to).collect();
        let is_wanted = |one: &Coroutine| {
            let was_served =
                served.contains(&one.id) || one.hop.is_some_and(|hop| served.contains(&hop));
            one.unwinding.is_some() || one.failed_scope.is_some() || has_culprit(one) || was_served
        };
        let all = if soonest == Duration::MAX {
            Vec::new()
        } else {
            snapshot(root.children(), is_wanted)
        };
        // A body that ended during this look did not yet know to call.
        was_called |= expect_late_cycles(all.iter().any(has_culprit));
        let mut look =
            Look { limits, before: suspects, suspects: Suspects::new(), overdue: Vec::new() };
        look.for_cycles(&all);
        look.for_unwinding(&all);
        look.for_failed_scopes(&all);
        look.for_unpolled(&all, &grants);
        Notice::set_lasting(look.overdue);
        suspects = look.suspects;
        // A coroutine that could still take its grant may suspend without doing so.
        was_called |= grants.iter().any(|&grant| !suspects.contains_key(&Suspect::Unpolled(grant)));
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
    let is_shared = |wait: &Wait| wait.ends_with_any() || matches!(wait, Wait::Readers { .. });
    one.waits.iter().any(|wait| wait.culprit().is_some() || is_shared(wait))
}

/// One look at the tree.
struct Look {
    limits: Warnings,
    before: Suspects,
    suspects: Suspects,
    overdue: Vec<Notice>,
}

impl Look {
    /// Warns once, when `suspect` has lasted for `limit`.
    fn judge(
        &mut self,
        suspect: Suspect,
        limit: Duration,
        site: Site,
        message: fmt::Arguments<'_>,
    ) {
        if limit == Duration::MAX || self.suspects.contains_key(&suspect) {
            return;
        }
        let (kind, earlier) = (suspect.kind(), self.before.remove(&suspect));
        let is_due = earlier.flatten().is_some_and(|since| since.elapsed() >= limit);
        let since = earlier.unwrap_or(Some(Instant::now())).filter(|_| !is_due);
        self.suspects.insert(suspect, since);
        if since.is_none() && self.overdue.len() < MOST_NOTICES {
            self.overdue.push(Notice { kind, message: message.to_string() });
        }
        if is_due && let Some(warning) = Warning::claim(kind, site) {
            warning.give(message);
        }
    }

    fn for_cycles(&mut self, all: &[Coroutine]) {
        // That has a warning of its own, which says more.
        let is_unpolled = |(_, wait): &(_, Wait)| matches!(wait, Wait::Lock { untaken: true, .. });
        for cycle in cycles(all, false) {
            if self.limits.unpolled == Duration::MAX || !cycle.0.iter().any(is_unpolled) {
                let mut members: Vec<_> =
                    cycle.0.iter().map(|&(one, wait)| (one.id, wait.turns())).collect();
                members.sort_unstable();
                let site = cycle.0[0].0.launch_site;
                self.judge(
                    Suspect::Cycle(members),
                    self.limits.cycle,
                    site,
                    format_args!("{cycle}"),
                );
            }
        }
    }

    fn for_unwinding(&mut self, all: &[Coroutine]) {
        // A parent only waits for such a child, so the child is the one to name.
        let excused: HashSet<_> =
            all.iter().filter(|one| one.unwinding.is_some()).filter_map(|one| one.parent).collect();
        for one in all.iter().filter(|one| !excused.contains(&one.id)) {
            let (Some(node), limit) = (one.unwinding, self.limits.unwinding) else { continue };
            let what =
                if one.cancelled { "was cancelled" } else { "has a block that was cancelled" };
            self.judge(
                Suspect::Unwinding(node),
                limit,
                one.launch_site,
                format_args!(
                    "{one} {what} over {limit:?} ago and has not ended: it {}",
                    Doing(one)
                ),
            );
        }
    }

    fn for_failed_scopes(&mut self, all: &[Coroutine]) {
        for one in all {
            let (Some((scope, site)), limit) = (one.failed_scope, self.limits.failed_scope) else {
                continue;
            };
            self.judge(
                Suspect::FailedScope(scope),
                limit,
                site,
                format_args!(
                    "the body of the scope at {site}, in {one}, returned `Err` over {limit:?} ago, and the scope \
                     still waits for its children: in a `try_scope`, an error cancels them"
                ),
            );
        }
    }

    fn for_unpolled(&mut self, all: &[Coroutine], grants: &[Grant]) {
        let by_id: HashMap<_, _> = all
            .iter()
            .flat_map(|one| [one.id].into_iter().chain(one.hop).map(move |id| (id, one)))
            .collect();
        // One that is waiting for a thread may yet take it.
        let is_suspended =
            |id| by_id.get(&id).is_some_and(|one| one.state == CoroutineState::Suspended);
        for &grant in grants {
            let holder = grant.to.and_then(|id| by_id.get(&id));
            if !grant.to.into_iter().chain(holder.and_then(|one| one.host)).all(is_suspended) {
                continue;
            }
            let what = match grant.kind {
                LockKind::Lock => "lock",
                LockKind::Semaphore => "a permit of semaphore",
                LockKind::RateLimiter => "the turn at rate limiter",
            };
            let (lock, limit) = (grant.lock, self.limits.unpolled);
            let whose = holder.map_or("outside any job".into(), |one| format!("of {one}"));
            self.judge(
                Suspect::Unpolled(grant),
                limit,
                holder.map_or(Location::caller(), |one| one.launch_site),
                format_args!(
                    "{what} {lock} went to a future {whose} over {limit:?} ago, which nobody has polled since, \
                     and others wait behind it: drop that future, or go on polling it"
                ),
            );
        }
    }
}

struct Doing<'a>(&'a Coroutine);

impl fmt::Display for Doing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, others)) = self.0.waits.split_first() else {
            return write!(f, "is {}", self.0.state);
        };
        write!(f, "waits for {first}")?;
        others.iter().try_for_each(|wait| write!(f, ", and {wait}"))
    }
}
