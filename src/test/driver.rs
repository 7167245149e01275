//! What a test's loop does between turns: it moves the clock, and notices a hang.

use std::fmt::Write;
use std::time::Duration;

use super::faults::{Faults, unfinished_tasks};
use super::goals::Goal;
use super::hosted::Tokio;
use super::schedule::{Running, Schedule};
use super::world::World;
use crate::debug::Dump;
use crate::dispatch::{Idle, Queued};
use crate::inspect::cycle_in_test;
use crate::job::{CancelCause, Job};
use crate::sys::{HAS_THREADS, Instant};
use crate::timer::{Ground, HoldReason};

/// How long nothing may happen before the test is searched for a cycle of waits.
const QUIET: Duration = Duration::from_millis(250);

/// How long a test that has hung gets for its cleanup.
const UNWINDING: Duration = Duration::from_secs(1);

/// How long the cleanup that a test's body has left may wait for something that the test cannot see.
const LEFTOVER_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Driver<'a> {
    world: &'a World,
    faults: &'a Faults,
    pub(super) tokio: Tokio,
    has_hung: bool,
    pub(super) has_body_ended: bool,
    schedule: Option<Running>,
    limit: Duration,
    began: Instant,
    /// When the test last had something to do, and how long after that it is next searched.
    quiet_since: Option<(Instant, Duration)>,
    /// The state of the clock's holds from before the queue was last looked at.
    changes_seen: u64,
}

impl<'a> Driver<'a> {
    pub(super) fn new(
        world: &'a World,
        faults: &'a Faults,
        tokio: Tokio,
        schedule: Option<Schedule>,
        limit: Duration,
    ) -> Self {
        let schedule = schedule.map(Schedule::begin);
        Self {
            world,
            faults,
            tokio,
            has_hung: false,
            has_body_ended: false,
            schedule,
            limit,
            began: Instant::now(),
            quiet_since: None,
            changes_seen: 0,
        }
    }

    /// Returns whether anything may be ready now.
    fn advance(&mut self) -> bool {
        self.schedule.iter().for_each(Running::referee_tokio);
        if self.tokio.has_work() {
            return true;
        }
        let clock = &self.world.clock;
        let (changes, held_by_job, held_by_guard) = clock.held();
        if held_by_job {
            return false;
        }
        // A real thread may have queued a wake, and released its hold, since the queue was empty.
        if std::mem::replace(&mut self.changes_seen, changes) != changes {
            return true;
        }
        let world = self.world;
        let next = |is_idle| world.goals.lock().next(is_idle);
        let wants_idle = matches!(next(true), Some((Goal::Idle, _)));
        let is_idle = !(clock.has_timers(Ground::Fore)
            || (wants_idle && self.tokio.may_have_foreground_timers(world)));
        let nearest = next(is_idle);
        let limit = match nearest.map(|(goal, _)| goal) {
            Some(Goal::Time(time)) => Some(time),
            Some(Goal::Idle) if !is_idle => None,
            None if !held_by_guard => None,
            _ => Some(clock.now().saturating_add(1)),
        };
        if self.fire_next_before(limit) {
            return true;
        }
        let Some((reached, id)) = nearest else { return false };
        match reached {
            Goal::Time(time) => self.move_clock_to(time),
            // Tokio may have a timer yet.
            Goal::Idle if !is_idle && !self.world.clock.has_timers(Ground::Fore) => return true,
            Goal::Idle | Goal::Current => {}
        }
        let caller = self.world.goals.lock().remove(id);
        let _ = caller.map(|caller| caller.resume(()));
        true
    }

    /// Jumps towards the earliest timer before `limit`, and fires all that are due then. Returns false if
    /// there is none.
    fn fire_next_before(&mut self, limit: Option<u64>) -> bool {
        let (clock, end) = (&self.world.clock, limit.unwrap_or(u64::MAX));
        while clock.now() < end {
            let (has_fired, next) = clock.fire_due();
            let next = next.filter(|&next| next < end);
            if has_fired || self.tokio.advance(next.or(limit.map(|limit| limit - 1)), clock) {
                return true;
            }
            let Some(next) = next else { break };
            self.move_clock_to(next);
        }
        false
    }

    fn move_clock_to(&self, time: u64) {
        self.world.clock.move_to(time);
        self.tokio.keep_in_step(&self.world.clock);
    }

    fn count_turn(&self) {
        let mut countdown = self.world.countdown.lock();
        let due =
            countdown.take_if(|(left, _)| left.checked_sub(1).map(|rest| *left = rest).is_none());
        drop(countdown);
        if let Some((_, node)) = due {
            node.cancel(CancelCause::Requested);
        }
    }

    /// Cancels the test, so that its cleanup runs. If that hangs too, leaves it behind.
    fn give_up(&mut self, hang: String) {
        if std::mem::replace(&mut self.has_hung, true) {
            panic!("{}\nits cleanup did not end either", self.faults.report().unwrap_or(hang));
        }
        self.faults.note_hang(hang, Dump::of(self.world.root.children()));
        (self.began, self.limit, self.quiet_since) = (Instant::now(), UNWINDING, None);
        self.world.cancel(self.world.root.children());
    }

    /// For a test that has had nothing to do for this long.
    fn find_hang(&self, quiet: Duration) -> Option<String> {
        let root = &self.world.root;
        if !self.world.clock.reasons().is_empty() {
            return None;
        }
        let has_calls = self.tokio.has_blocking_calls();
        if let Some(cycle) = cycle_in_test(Dump::of(root.children()).coroutines(), has_calls) {
            return Some(format!("the test is deadlocked, in {cycle}"));
        }
        let is_overdue =
            self.has_body_ended && !self.has_hung && !has_calls && quiet >= LEFTOVER_WAIT;
        let job =
            Job::of(is_overdue.then(|| unfinished_tasks(root.children()))?.into_iter().next()?);
        Some(format!(
            "the test's body has ended, and the cleanup of {job} is stuck: if it waits for a socket or a \
             thread, call `hold_clock` in it"
        ))
    }

    fn hint_about_tokio(&self) -> &'static str {
        let wants_idle = matches!(self.world.goals.lock().next(true), Some((Goal::Idle, _)));
        if self.tokio.has_blocking_calls() {
            "\nthe clock is waiting for a call of `spawn_blocking`; run one that lasts on a thread of its own"
        } else if wants_idle && self.tokio.has_tasks() {
            "\n`advance_until_idle` never returns while a tokio task keeps setting timers; use `advance_time_by`"
        } else {
            ""
        }
    }

    fn wait(&mut self, left: Duration) {
        let (since, next_search) = self.quiet_since.get_or_insert_with(|| (Instant::now(), QUIET));
        let quiet = since.elapsed();
        if !HAS_THREADS || quiet >= *next_search {
            *next_search = quiet + QUIET;
            if let Some(hang) = self.find_hang(quiet) {
                return self.give_up(hang);
            }
        }
        if !HAS_THREADS {
            return self.give_up(
                "the test waits for something outside it, such as a promise, but has the page's only thread".into(),
            );
        }
        let (.., is_held) = self.world.clock.held();
        self.tokio.wait(left.min(QUIET), is_held);
    }
}

impl Idle for Driver<'_> {
    fn pick(&mut self, queued: Queued<'_>) -> Option<usize> {
        match &self.schedule {
            _ if queued.len() == 0 => None,
            Some(schedule) => Some(schedule.pick(queued)),
            None => Some(0),
        }
    }

    fn between_rounds(&mut self, ready: bool) {
        let left = self.limit.saturating_sub(self.began.elapsed());
        if left.is_zero() {
            return self.give_up(overdue(self.world, self.limit) + self.hint_about_tokio());
        }
        self.tokio.keep_in_step(&self.world.clock);
        if ready {
            self.count_turn();
            self.tokio.take_turns(|| self.schedule.as_ref().map_or(1, Running::turns_for_tokio));
        }
        if ready || self.advance() {
            self.quiet_since = None;
        } else {
            self.wait(left);
        }
    }
}

pub(super) fn overdue(world: &World, limit: Duration) -> String {
    let mut report = format!("the test did not end within {limit:?} of real time");
    for holder in world.clock.reasons() {
        let _ = match holder {
            HoldReason::Job(job) => write!(
                report,
                "\nthe clock is waiting for {job}, on a real thread; `IgnoredByClock` would exempt it"
            ),
            HoldReason::Guard(site) => {
                write!(
                    report,
                    "\nthe clock is held by `hold_clock` at {site}, so only `advance_time_by` ends a delay"
                )
            }
        };
    }
    report
}
