//! Judging a poll that has kept a thread of `cpu` or of tokio for a long time.

use std::fmt;
use std::thread;
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;

use super::warnings::Warning;
use super::{CoroutineState, Warnings, snapshot};
use crate::job::{JobId, Node, Root, Runnable, Site, describe};
use crate::sys::Instant;
use crate::sys::thread_probe::ThreadProbe;

const BETWEEN_SAMPLES: Duration = Duration::from_millis(10);
/// A longer gap between two samples means that the whole process was stopped.
const LONGEST_GAP: Duration = Duration::from_millis(500);

/// What a thread has been given to poll. The parts agree once that poll has lasted a while.
#[derive(Default)]
pub(crate) struct Polling {
    /// `None` between polls.
    site: AtomicCell<Option<Site>>,
    id: AtomicCell<u64>,
    thread: AtomicCell<ThreadProbe>,
}

impl Polling {
    #[inline]
    pub(crate) fn set(&self, task: &Runnable, thread: ThreadProbe) {
        self.set_node(task.node());
        self.set_thread(thread);
    }

    #[inline]
    pub(super) fn set_node(&self, node: &Node) {
        self.site.store(Some(node.site()));
        self.id.store(node.id().get());
    }

    #[inline]
    pub(super) fn set_thread(&self, thread: ThreadProbe) {
        self.thread.store(thread);
    }

    pub(super) fn thread(&self) -> ThreadProbe {
        self.thread.load()
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.site.load().is_some()
    }

    #[inline]
    pub(crate) fn clear(&self) {
        self.site.store(None);
    }

    /// Whether its thread sleeps in a poll, if the system says.
    pub(crate) fn is_asleep(&self) -> Option<bool> {
        self.site.load().map_or(Some(false), |_| self.thread.load().is_asleep())
    }
}

/// One poll that has been seen more than once.
pub(crate) struct Stall {
    since: Instant,
    sampled: Instant,
    asleep: Duration,
    /// The kind of warning that it has had.
    warned: Option<&'static str>,
}

impl Stall {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        Self { since: now, sampled: now, asleep: Duration::ZERO, warned: None }
    }

    pub(super) fn has_warned(&self) -> bool {
        self.warned.is_some()
    }

    /// Warns once, if the poll on the dispatcher `on` has lasted too long.
    pub(crate) fn watch(&mut self, polling: &Polling, on: &'static str, root: &'static Root) {
        let unsampled = self.sampled.elapsed();
        if unsampled < BETWEEN_SAMPLES {
            return;
        }
        self.sampled += unsampled;
        if unsampled > LONGEST_GAP {
            self.since += unsampled;
        }
        let Some((id, site)) = JobId::new(polling.id.load()).zip(polling.site.load()) else {
            return;
        };
        if let Some(kind) = self.warned {
            return Warning::renew(kind, site);
        }
        let (is_asleep, limits) = (polling.thread.load().is_asleep(), Warnings::installed());
        // One sample must not stand for a time when the caller itself could not run.
        self.asleep += unsampled.min(2 * BETWEEN_SAMPLES) * u32::from(is_asleep == Some(true));
        let lasted = self.since.elapsed();
        let mostly_asleep = self.asleep > lasted / 2;
        let (kind, what, remedy) = match is_asleep {
            _ if mostly_asleep && lasted >= limits.blocked => {
                ("blocked", "has blocked a thread of", BLOCKED)
            }
            _ if mostly_asleep || lasted < limits.computing => return,
            Some(_) => ("computing", "has computed without suspending on", COMPUTING),
            None => ("computing", "has computed or blocked without suspending on", UNKNOWN),
        };
        self.warned = Some(kind);
        let Some(warning) = Warning::claim(kind, site) else { return };
        // Neither the walk nor a subscriber may hold the caller up.
        let _ = thread::Builder::new().name("coscope-warning".into()).spawn(move || {
            let who = Culprit(id, site, root);
            warning
                .give(format_args!("{who} {what} `{on}` for {} ms: {remedy}", lasted.as_millis()));
        });
    }
}

const BLOCKED: &str = "move the call into `coscope::blocking`";
const COMPUTING: &str = "call `yield_now` now and then, so that other coroutines get a turn";
const UNKNOWN: &str = "call `yield_now` now and then, or move the call into `coscope::blocking`";

struct Culprit(JobId, Site, &'static Root);

impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(id, site, root) = *self;
        let running = snapshot(root.children(), |one| one.state == CoroutineState::Running);
        let Some(found) = running.iter().find(|one| one.id == id || one.hop == Some(id)) else {
            return describe(f, None, id, site);
        };
        write!(f, "{found}")?;
        found.calls.last().map_or(Ok(()), |call| write!(f, ", in {call},"))
    }
}
