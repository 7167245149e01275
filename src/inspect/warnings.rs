//! When to warn, how often, and where to.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::subscriber::NoSubscriber;

use crate::job::Site;
use crate::sys::unwind;

/// Of one kind, about coroutines from one launch site.
const QUIET: Duration = Duration::from_secs(60);

/// Says how long a coroutine may be stuck before coscope warns of it. `Duration::MAX` turns a warning
/// off.
///
/// | Warning | After |
/// |---|---|
/// | A coroutine [blocks](Self::blocked_after) a thread of `cpu` | 100 ms |
/// | A coroutine [computes](Self::computing_after) on `cpu` without suspending | 2 s |
/// | A coroutine was cancelled and [has not ended](Self::unwinding_after) | 5 s |
/// | Coroutines wait for one another's locks or ends, in a [cycle](Self::cycle_after) | 1 s |
///
/// A warning is a `tracing` event with the target `coscope`, or a line on standard error if there is no
/// global subscriber. It names the coroutine and its launch site, and is given at most once a minute
/// for each site. Only Linux tells blocking from computing; elsewhere both get the second warning.
///
/// The last two come from a look at the job tree, about once a second while jobs are being cancelled
/// or awaited, and less often if the tree is so large that this would take 0.5% of a core.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing changes until `install` is called"]
pub struct Warnings {
    pub(super) blocked: Duration,
    pub(super) computing: Duration,
    pub(super) unwinding: Duration,
    pub(super) cycle: Duration,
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
        }
    }

    /// Starts with every warning off.
    pub const fn none() -> Self {
        let never = Duration::MAX;
        Self { blocked: never, computing: never, unwinding: never, cycle: never }
    }

    /// For a coroutine on `cpu` whose thread is asleep in a blocking call.
    pub fn blocked_after(self, blocked: Duration) -> Self {
        Self { blocked, ..self }
    }

    /// For a coroutine on `cpu` that computes without suspending.
    pub fn computing_after(self, computing: Duration) -> Self {
        Self { computing, ..self }
    }

    /// For a coroutine, or a block in one, that was cancelled and has not ended.
    pub fn unwinding_after(self, unwinding: Duration) -> Self {
        Self { unwinding, ..self }
    }

    /// For a cycle of waits among locks, jobs and scopes, with no timeout around any and no other
    /// branch that could end.
    pub fn cycle_after(self, cycle: Duration) -> Self {
        Self { cycle, ..self }
    }

    /// Applies these to the whole process, from now on.
    pub fn install(self) {
        *SETTINGS.lock().unwrap_or_else(PoisonError::into_inner) = self;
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

/// The right to give one warning.
pub(super) struct Warning {
    kind: &'static str,
    /// How many were left out since the last.
    omitted: u64,
}

impl Warning {
    /// `None` if one like it was given lately.
    pub(super) fn claim(kind: &'static str, site: Site) -> Option<Self> {
        type Latest = (Instant, u64);
        static GIVEN: Mutex<BTreeMap<(&str, Site), Latest>> = Mutex::new(BTreeMap::new());
        let mut given = GIVEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, omitted)) =
            given.get_mut(&(kind, site)).filter(|(at, _)| at.elapsed() < QUIET)
        {
            *omitted += 1;
            return None;
        }
        let earlier = given.insert((kind, site), (Instant::now(), 0));
        Some(Self { kind, omitted: earlier.map_or(0, |(_, omitted)| omitted) })
    }

    pub(super) fn give(self, message: fmt::Arguments<'_>) {
        let Self { kind, omitted } = self;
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
