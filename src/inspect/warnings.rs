//! When to warn, how often, and where to.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tracing::subscriber::NoSubscriber;

use crate::job::Site;
use crate::sys::Instant;
use crate::sys::unwind;

/// Of one kind, about coroutines from one launch site.
const QUIET: Duration = Duration::from_secs(60);

/// Says how long a coroutine may be stuck before coscope warns of it. `Duration::MAX` turns a warning
/// off.
///
/// | Warning | After |
/// |---|---|
/// | A coroutine [blocks](Self::blocked_after) a thread of `cpu` or of tokio | 100 ms |
/// | A coroutine [computes](Self::computing_after) there without suspending | 2 s |
/// | A coroutine was cancelled and [has not ended](Self::unwinding_after) | 5 s |
/// | Coroutines wait for one another, in a [cycle](Self::cycle_after) | 1 s |
/// | A lock or a permit is with a future that [nobody polls](Self::unpolled_after) | 2 s |
/// | A scope's [body has returned `Err`](Self::failed_scope_after), and its children go on | 2 s |
///
/// A warning is a `tracing` event with the target `coscope`, or a line on standard error if there is no
/// global subscriber. It names the coroutine and its launch site, and is given at most once a minute
/// for each site. Only Linux tells blocking from computing; elsewhere both get the second warning.
///
/// The last four come from a look at the job tree, about once a second while something may have got
/// stuck, and less often if the tree is so large that this would take 0.5% of a core.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing changes until `install` is called"]
pub struct Warnings {
    pub(super) blocked: Duration,
    pub(super) computing: Duration,
    pub(super) unwinding: Duration,
    pub(super) cycle: Duration,
    pub(super) unpolled: Duration,
    pub(super) failed_scope: Duration,
}

static SETTINGS: Mutex<Warnings> = Mutex::new(Warnings::new());

impl Warnings {
    /// Starts from the defaults.
    pub const fn new() -> Self {
        Self {
            blocked: Duration::from_millis(100),
            computing: Duration::from_secs(2),
            unwinding: Duration::from_secs(5),
            cycle: Duration::from_secs(1),
            unpolled: Duration::from_secs(2),
            failed_scope: Duration::from_secs(2),
        }
    }

    /// Starts with every warning off.
    pub const fn none() -> Self {
        let never = Duration::MAX;
        Self {
            blocked: never,
            computing: never,
            unwinding: never,
            cycle: never,
            unpolled: never,
            failed_scope: never,
        }
    }

    /// For a coroutine on `cpu` or on tokio's workers whose thread is asleep in a blocking call. One in
    /// tokio's `block_in_place` holds up no worker of tokio's.
    pub fn blocked_after(self, blocked: Duration) -> Self {
        Self { blocked, ..self }
    }

    /// For a coroutine on `cpu` or on tokio's workers that computes without suspending.
    pub fn computing_after(self, computing: Duration) -> Self {
        Self { computing, ..self }
    }

    /// For a coroutine, or a block in one, that was cancelled and has not ended.
    pub fn unwinding_after(self, unwinding: Duration) -> Self {
        Self { unwinding, ..self }
    }

    /// For a cycle of waits among locks, semaphores, channels, jobs and scopes, with no timeout around
    /// any and no other branch that could end.
    ///
    /// A channel's end, an owned guard or a guard of a `static` may have been passed on. So a cycle through one is a
    /// warning only if no other coroutine, tokio task or thread is left to have it. Until then it is an event at
    /// the level `DEBUG`, of the kind `possible_cycle`.
    pub fn cycle_after(self, cycle: Duration) -> Self {
        Self { cycle, ..self }
    }

    /// For a lock or a permit that others wait for, and that was handed to a future which is kept and no
    /// longer polled.
    pub fn unpolled_after(self, unpolled: Duration) -> Self {
        Self { unpolled, ..self }
    }

    /// For a scope that waits for its children although its body has returned `Err`, which only a
    /// [`try_scope`](crate::try_scope) takes for a failure.
    pub fn failed_scope_after(self, failed_scope: Duration) -> Self {
        Self { failed_scope, ..self }
    }

    /// Applies these to the whole process, from now on.
    pub fn install(self) {
        *SETTINGS.lock().unwrap_or_else(PoisonError::into_inner) = self;
    }

    /// Of those that need a look at the tree.
    pub(super) fn soonest(self) -> Duration {
        self.unwinding.min(self.cycle).min(self.unpolled).min(self.failed_scope)
    }

    pub(super) fn installed() -> Self {
        *SETTINGS.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for Warnings {
    fn default() -> Self {
        Self::new()
    }
}

/// A warning that still holds.
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(not(feature = "serde"), expect(dead_code))]
pub(crate) struct Notice {
    pub(super) kind: &'static str,
    pub(super) message: String,
}

/// What the watchdog found at its last look.
static LASTING: Mutex<Vec<Notice>> = Mutex::new(Vec::new());

impl Notice {
    pub(super) fn set_lasting(notices: Vec<Self>) {
        *LASTING.lock().unwrap_or_else(PoisonError::into_inner) = notices;
    }
}

/// What is stuck, and the long polls of the last minute. It has the watchdog look again, for the next call.
#[cfg(feature = "tower")]
pub(crate) fn current_warnings() -> Vec<Notice> {
    super::keep_watch();
    let mut notices = LASTING.lock().unwrap_or_else(PoisonError::into_inner).clone();
    for (&(kind, _), latest) in given().iter() {
        if matches!(kind, "blocked" | "computing")
            && latest.seen.elapsed() < QUIET
            && !latest.message.is_empty()
        {
            notices.push(Notice { kind, message: latest.message.clone() });
        }
    }
    notices
}

/// Of one kind and one site.
struct Latest {
    given: Instant,
    seen: Instant,
    omitted: u64,
    message: String,
}

fn given() -> MutexGuard<'static, BTreeMap<(&'static str, Site), Latest>> {
    static GIVEN: Mutex<BTreeMap<(&str, Site), Latest>> = Mutex::new(BTreeMap::new());
    GIVEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The right to give one warning.
pub(super) struct Warning {
    kind: &'static str,
    site: Site,
    /// How many were left out since the last.
    omitted: u64,
}

impl Warning {
    /// `None` if one like it was given lately.
    pub(super) fn claim(kind: &'static str, site: Site) -> Option<Self> {
        let (mut given, now) = (given(), Instant::now());
        if let Some(latest) = given.get_mut(&(kind, site)).filter(|it| now - it.given < QUIET) {
            (latest.seen, latest.omitted) = (now, latest.omitted + 1);
            return None;
        }
        let latest = Latest { given: now, seen: now, omitted: 0, message: String::new() };
        let earlier = given.insert((kind, site), latest);
        Some(Self { kind, site, omitted: earlier.map_or(0, |earlier| earlier.omitted) })
    }

    /// Says that what was warned of goes on.
    pub(super) fn renew(kind: &'static str, site: Site) {
        given().entry((kind, site)).and_modify(|latest| latest.seen = Instant::now());
    }

    /// For what may be healthy.
    pub(super) fn mention(self, message: fmt::Arguments<'_>) {
        unwind::contain(|| tracing::debug!(target: "coscope", kind = self.kind, "{message}"));
    }

    pub(super) fn give(self, message: fmt::Arguments<'_>) {
        let (Self { kind, site, omitted }, message) = (self, message.to_string());
        given().entry((kind, site)).and_modify(|latest| latest.message.clone_from(&message));
        let more = if omitted > 0 {
            format!(" ({omitted} more like this since the last)")
        } else {
            String::new()
        };
        if tracing::dispatcher::get_default(|subscriber| subscriber.is::<NoSubscriber>()) {
            unwind::complain(format_args!("warning: {message}{more}"));
        } else {
            unwind::contain(|| tracing::warn!(target: "coscope", kind, "{message}{more}"));
        }
    }
}
