//! With the feature `test-util`: a test's own tokio runtime, whose clock moves with the test's.
//!
//! Tokio does not tell when its next timer is due. So the test lets that clock jump first, as far as its
//! own next timer, and then follows.

use std::pin::pin;
use std::time::{Duration, Instant};

use super::world::World;
use crate::debug::{Coroutine, Dump};
use crate::dispatch::Queued;
use crate::job::{Node, budget};
use crate::sys::paused::Paused;
use crate::sys::tokio::Handle;
use crate::timer::{Clock, Ground, Timer, VirtualClock, to_nanos};

/// The length of tokio's ticks, and how often its sockets are looked at while the test waits.
const TICK: Duration = Duration::from_millis(1);
/// After this many turns of coroutines, tokio gets one even if it has no tasks, for its sockets.
const MOST_TURNS: u32 = 64;
/// Tokio has no timer once its clock has stayed this often, each time for twice as long. It may stay once
/// because this thread is slow.
const PROBES: u32 = 5;

pub(super) struct Tokio {
    runtime: Paused,
    /// What tokio's clock reads when the test's is at zero.
    origin: Instant,
    turns: u32,
    /// How often its clock has stayed while a caller wanted to know whether it has timers.
    stays: u32,
    is_probing: bool,
}

impl Tokio {
    pub(super) fn new() -> Self {
        let runtime = Paused::new(|| Queued::here(|queued| queued.len() > 0));
        Self { origin: runtime.now(), runtime, turns: 0, stays: 0, is_probing: false }
    }

    pub(super) fn handle(&self) -> Option<Handle> {
        Some(self.runtime.handle().clone())
    }

    pub(super) fn origin(&self) -> Instant {
        self.origin
    }

    /// They hold its clock.
    pub(super) fn has_blocking_calls(&self) -> bool {
        self.runtime.has_blocking_calls()
    }

    pub(super) fn has_tasks(&self) -> bool {
        self.runtime.has_tasks()
    }

    /// Moves whichever clock is behind.
    pub(super) fn keep_in_step(&self, clock: &VirtualClock) {
        let (theirs, ours) = (self.now(), clock.now());
        clock.move_to(theirs);
        if theirs < ours {
            self.runtime.advance(Duration::from_nanos(ours - theirs));
        }
    }

    fn now(&self) -> u64 {
        to_nanos(self.runtime.now() - self.origin)
    }

    /// After a coroutine's turn. `wanted` tells how many turns tokio's tasks get.
    pub(super) fn take_turns(&mut self, wanted: impl FnOnce() -> u32) {
        (self.turns, self.stays) = (self.turns + 1, 0);
        let wanted = if self.runtime.has_tasks() { wanted() } else { 0 };
        for _ in 0..wanted.max(self.turns / MOST_TURNS) {
            self.turns = 0;
            budget::refill();
            self.runtime.step();
        }
    }

    /// For a test with no coroutine to run: gives tokio a turn, and returns whether anything may be ready.
    pub(super) fn has_work(&mut self) -> bool {
        budget::refill();
        !self.runtime.step_towards_idle() || Queued::here(|queued| queued.len() > 0)
    }

    /// Moves both clocks towards tokio's next timer, if that may be due by `limit`. Returns false once it
    /// is known not to be, or with no limit, if the clock has stayed.
    pub(super) fn advance(&mut self, limit: Option<u64>, clock: &VirtualClock) -> bool {
        let (before, limit) = (self.now(), limit.map(|limit| limit - limit % to_nanos(TICK)));
        if limit.is_some_and(|limit| limit <= before) {
            return false;
        }
        let stays = if std::mem::take(&mut self.is_probing) { self.stays + 1 } else { 0 };
        let (mut timer, patience) = (pin!(Timer::new(0)), to_nanos(TICK) << stays);
        let give_up = |waker| Clock::Real.arm(timer.as_mut(), Clock::Real.now() + patience, waker);
        self.runtime.park(limit.map(|limit| self.origin + Duration::from_nanos(limit)), give_up);
        self.keep_in_step(clock);
        let has_moved = self.now() > before;
        self.stays = if has_moved { 0 } else { stays };
        has_moved || limit.is_some()
    }

    /// Whether a coroutine outside the background may be waiting for one of tokio's timers. That can be
    /// found out only while the background has none of the test's.
    pub(super) fn may_have_foreground_timers(&mut self, world: &World) -> bool {
        let background = world.background.get().and_then(|scope| scope.node.as_ref().map(Node::id));
        let foreground = || {
            let mut tops = world.root.children();
            tops.retain(|top| Some(top.id()) != background);
            Dump::of(tops)
        };
        if self.has_blocking_calls() {
            self.stays = 0;
        }
        self.is_probing = self.stays < PROBES
            && !world.clock.has_timers(Ground::Back)
            && foreground().coroutines().iter().any(Coroutine::waits_for_another_crate);
        self.is_probing
    }

    /// Waits for up to `longest` of real time. Under a `hold_clock`, tokio's timers follow that, since they
    /// belong to whatever the test is waiting for.
    pub(super) fn wait(&mut self, longest: Duration, is_held: bool) {
        let began = Instant::now();
        std::thread::park_timeout(longest.min(TICK));
        if is_held && began.elapsed() >= TICK {
            self.runtime.advance(TICK);
            self.origin += TICK;
        }
    }

    pub(super) fn shut_down(self) {
        self.runtime.shut_down();
    }
}
