//! The calls that are stepping a test's clock, and which of them returns next.
//!
//! In Kotlin each call runs the others inside itself. So a call that waits for things to settle also waits
//! for the calls that were made meanwhile, and not for earlier ones.

use crate::interop::Continuation;
use crate::job::JobId;

/// How far the clock is to go before a caller is resumed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Goal {
    /// What is due now has run.
    Current,
    /// What is due before this time has run, and the clock reads it.
    Time(u64),
    /// Only the background has timers left.
    Idle,
}

/// In the order of the calls. The id only tells them apart.
#[derive(Default)]
pub(super) struct Goals(Vec<(Goal, JobId, Continuation<()>)>);

impl Goals {
    pub(super) fn add(&mut self, goal: Goal, caller: Continuation<()>) -> JobId {
        let id = JobId::next();
        self.0.push((goal, id, caller));
        id
    }

    pub(super) fn remove(&mut self, id: JobId) -> Option<Continuation<()>> {
        let place = self.0.iter().position(|&(_, other, _)| other == id)?;
        Some(self.0.remove(place).2)
    }

    /// The one to work towards. `is_idle` tells whether only the background has timers.
    pub(super) fn next(&self, is_idle: bool) -> Option<(Goal, JobId)> {
        let all = self.0.iter().map(|&(goal, id, _)| (goal, id));
        let needs_no_time = |goal| goal == Goal::Current || (goal == Goal::Idle && is_idle);
        let innermost = all.clone().next_back().filter(|&(goal, _)| needs_no_time(goal));
        innermost.or_else(|| all.filter(|&(goal, _)| !needs_no_time(goal)).min_by_key(|it| it.0))
    }
}
