//! Looking at the tree for what is stuck: cycles of waits, cancellations that do not end, and the like.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::panic::Location;
use std::time::Duration;

use super::coroutine::Caller;
use super::cycles::{Cycle, Evidence, deadlocks, lock_order_cycles};
use super::locks::Grant;
use super::warnings::{Notice, Warning};
use super::{
    Coroutine, CoroutineState, LockKind, Wait, Warnings, census, channels, locks, snapshot,
};
use crate::job::{JobId, Root, Site, expect_late_cycles};
use crate::sys::Instant;

/// Of those that the page shows.
const MOST_NOTICES: usize = 100;

/// When each was first seen, or `None` once it has been warned of.
type Suspects = HashMap<Suspect, Option<Instant>>;

#[derive(PartialEq, Eq, Hash)]
enum Suspect {
    Unwinding(JobId),
    /// Its members, and how often what each waits for has been used. Those that meet
    /// in the same way again and again are making progress.
    Cycle(Vec<(JobId, Option<u64>)>, Proof),
    /// No coroutine can run, and nothing else can make one.
    Standstill,
    Unpolled(Grant),
    FailedScope(JobId),
}

/// Whether a cycle's members are known to have what the others wait for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Proof {
    Complete,
    /// They may have passed it on, or have a way out. Such a cycle gets no warning.
    Missing,
}

impl Suspect {
    fn is_unproved(&self) -> bool {
        matches!(self, Self::Cycle(_, Proof::Missing))
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Unwinding(_) => "unwinding",
            Self::Cycle(_, Proof::Missing) => "possible_cycle",
            Self::Cycle(..) | Self::Standstill => "cycle",
            Self::Unpolled(_) => "unpolled",
            Self::FailedScope(_) => "failed_scope",
        }
    }
}

fn has_holder(one: &Coroutine) -> bool {
    one.waits.iter().any(|wait| wait.has_holder())
}

/// What is known of the coroutines that a look does not list.
#[derive(Default)]
struct LeftOut {
    may_run: bool,
    has_waiter: bool,
    has_outsider: bool,
}

impl LeftOut {
    fn add(&mut self, one: &Coroutine) {
        self.may_run |= !one.is_dormant();
        self.has_waiter |= one.is_dormant() && !one.is_bodiless;
        self.has_outsider |= is_outsider(one);
    }
}

/// Whether it counts as one that a cycle's member may have passed something on to, unless it is stuck too. The
/// program's own top does not: it is nearly always there, and what it hands out seldom comes back.
fn is_outsider(one: &Coroutine) -> bool {
    !one.is_bodiless && !matches!(one.caller, Some(Caller::Thread | Caller::Other))
}

fn callers(all: &[Coroutine], caller: Caller) -> usize {
    all.iter().filter(|one| one.caller == Some(caller)).count()
}

/// The latest look at the tree.
#[derive(Default)]
pub(super) struct Look {
    limits: Warnings,
    before: Suspects,
    suspects: Suspects,
    overdue: Vec<Notice>,
}

impl Look {
    /// Looks again, and returns whether a further look is needed. It `is_quiet` if no wait has begun since the last.
    pub(super) fn take(&mut self, root: &Root, limits: Warnings, is_quiet: bool) -> bool {
        (self.limits, self.before) = (limits, std::mem::take(&mut self.suspects));
        channels::begin_look();
        let grants = if limits.unpolled == Duration::MAX { Vec::new() } else { locks::untaken() };
        let served: HashSet<_> = grants.iter().filter_map(|grant| grant.to).collect();
        let mut left_out = LeftOut::default();
        let is_wanted = |one: &Coroutine| {
            let was_served =
                served.contains(&one.id) || one.hop.is_some_and(|hop| served.contains(&hop));
            // A borrowed child may have its task's guards.
            let may_be_in_cycle = has_holder(one) || one.host.is_some();
            let is_wanted = one.unwinding.is_some()
                || one.failed_scope.is_some()
                || may_be_in_cycle
                || was_served;
            if !is_wanted {
                left_out.add(one);
            }
            is_wanted
        };
        let is_off = limits.soonest() == Duration::MAX;
        let all = snapshot(if is_off { Vec::new() } else { root.children() }, is_wanted);
        // A body that ended during this look did not yet know to call.
        let may_have_missed = expect_late_cycles(left_out.has_waiter || all.iter().any(has_holder));
        self.for_cycles(&all, &left_out);
        self.for_unwinding(&all);
        self.for_failed_scopes(&all);
        self.for_unpolled(&all, &grants);
        // Any other warning says more.
        let has_no_other = self.suspects.keys().all(Suspect::is_unproved);
        if is_quiet && has_no_other && !left_out.may_run && limits.cycle != Duration::MAX {
            self.for_standstill(&all, root);
        }
        self.before = Suspects::new();
        Notice::set_lasting(std::mem::take(&mut self.overdue));
        may_have_missed
            // A coroutine that could still take its grant may suspend without doing so.
            || grants.iter().any(|&grant| !self.suspects.contains_key(&Suspect::Unpolled(grant)))
            // What keeps a cycle from being proved may yet end.
            || self.suspects.iter().any(|(suspect, since)| since.is_some() || suspect.is_unproved())
    }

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
        let is_unproved = suspect.is_unproved();
        let is_due = earlier.flatten().is_some_and(|since| since.elapsed() >= limit);
        let since = earlier.unwrap_or(Some(Instant::now())).filter(|_| !is_due);
        self.suspects.insert(suspect, since);
        if since.is_none() && self.overdue.len() < MOST_NOTICES {
            self.overdue.push(Notice { kind, message: message.to_string() });
        }
        if is_due && let Some(warning) = Warning::claim(kind, site) {
            if is_unproved { warning.mention(message) } else { warning.give(message) }
        }
    }

    fn for_cycles(&mut self, all: &[Coroutine], left_out: &LeftOut) {
        let certain = deadlocks(all, Evidence::Certain);
        certain.cycles.iter().for_each(|cycle| self.judge_cycle(cycle, Proof::Complete));
        let mut possible = deadlocks(all, Evidence::LastSeen);
        possible.cycles.retain(|it| it.0.iter().all(|(one, _)| !certain.stuck.contains(&one.id)));
        let is_alone = !possible.cycles.is_empty()
            && !left_out.has_outsider
            && all.iter().all(|one| possible.stuck.contains(&one.id) || !is_outsider(one))
            && census::outsiders().is_some_and(|others| {
                others.threads <= others.main_threads
                    && others.tokio_tasks <= callers(all, Caller::TokioTask)
            });
        let proof = if is_alone { Proof::Complete } else { Proof::Missing };
        possible.cycles.iter().for_each(|cycle| self.judge_cycle(cycle, proof));
        for cycle in lock_order_cycles(all) {
            if cycle.0.iter().all(|(one, _)| !possible.stuck.contains(&one.id)) {
                self.judge_cycle(&cycle, Proof::Missing);
            }
        }
    }

    fn judge_cycle(&mut self, cycle: &Cycle<'_>, proof: Proof) {
        // That has a warning of its own, which says more.
        let is_unpolled = |(_, wait): &(_, Wait)| {
            matches!(
                wait,
                Wait::Lock { untaken: true, .. } | Wait::Permit { untaken_by: Some(_), .. }
            )
        };
        if self.limits.unpolled != Duration::MAX && cycle.0.iter().any(is_unpolled) {
            return;
        }
        let mut members: Vec<_> =
            cycle.0.iter().map(|&(one, wait)| (one.id, wait.turns())).collect();
        members.sort_unstable();
        let doubt = match proof {
            Proof::Complete => "",
            Proof::Missing => {
                ". It is real unless one of them has passed that guard or end on, or has a way out that coscope cannot see"
            }
        };
        let (suspect, site) = (Suspect::Cycle(members, proof), cycle.0[0].0.launch_site);
        self.judge(suspect, self.limits.cycle, site, format_args!("{cycle}{doubt}"));
    }

    /// It needs to know no holder, so it also covers `select`, `oneshot` and ends that were never used.
    fn for_standstill(&mut self, listed: &[Coroutine], root: &Root) {
        const SHOWN: usize = 16;
        let is_still = |all: &[Coroutine]| all.iter().all(Coroutine::is_dormant);
        let others = is_still(listed).then(census::outsiders).flatten();
        let Some(others) = others.filter(|it| it.tokio_tasks == 0) else { return };
        let mut shown = 0..SHOWN;
        let all = snapshot(root.children(), |one| one.caller.is_some() || shown.next().is_some());
        let mut waiters = all.iter().filter(|one| !one.is_bodiless).take(SHOWN).peekable();
        if is_still(&all)
            && others.threads == callers(&all, Caller::Thread)
            && let Some(site) = waiters.peek().map(|first| first.launch_site)
        {
            let waits: Vec<_> = waiters.map(|one| format!("{one} {}", Doing(one))).collect();
            self.judge(
                Suspect::Standstill,
                self.limits.cycle,
                site,
                format_args!(
                    "a cycle of waits: every coroutine waits for another, and there is no timer, task or thread \
                     that could end that: {}",
                    waits.join("; ")
                ),
            );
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
