//! The loads that are under way for one key.
//!
//! Nothing tells a load that has stalled from one that is slow. So a load that a caller has given up on
//! goes on, a later caller begins another beside it, and the first value serves everybody.
//!
//! - *Few begin*: the gap between loads doubles, up to [`LONGEST_GAP`].
//! - *Few run*: the first is kept, and of the others the latest with each count of trailing zeros in its
//!   number. So `n` loads leave `log n` running, and however long one needs, some load gets that long.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use futures_util::future::{Either, select};

use crate::job::{Job, JobId, Outcome};
use crate::scope::SharedDeferred;
use crate::wait::Latch;

/// In nanoseconds. It keeps callers that give up at once from beginning a load each.
const SHORTEST_GAP: u64 = 10_000_000;
/// In nanoseconds. It is how late the end of a long outage may be noticed.
const LONGEST_GAP: u64 = 5_000_000_000;

pub(super) type LoadJob<V, E> = SharedDeferred<Arc<V>, E>;

/// Dropping it may run user code.
pub(super) struct Flight<V, E> {
    result: Arc<FirstValue<V>>,
    first_began: u64,
    begun: u64,
    /// From the oldest.
    loads: Vec<Arc<Load<V, E>>>,
}

struct FirstValue<V> {
    value: OnceLock<Arc<V>>,
    is_set: Latch,
}

/// It is cancelled when neither its flight nor a caller has it.
pub(super) struct Load<V, E> {
    job: LoadJob<V, E>,
    number: u64,
    began: u64,
    was_given_up_on: AtomicBool,
    result: Arc<FirstValue<V>>,
}

impl<V, E> Flight<V, E> {
    pub(super) fn new(now: u64) -> Self {
        let result = Arc::new(FirstValue { value: OnceLock::new(), is_set: Latch::new() });
        Self { result, first_began: now, begun: 0, loads: Vec::new() }
    }

    /// The load that a new caller should wait for, unless it should begin one.
    pub(super) fn load_to_join(&self, now: u64) -> Option<Arc<Load<V, E>>> {
        let newest = self.loads.iter().rfind(|load| !load.job.is_cancelled())?;
        let gap = newest.began.saturating_sub(self.first_began).clamp(SHORTEST_GAP, LONGEST_GAP);
        let may_have_stalled = newest.was_given_up_on.load(Ordering::Relaxed)
            && now.saturating_sub(newest.began) >= gap
            && !newest.job.is_finished();
        (!may_have_stalled).then(|| newest.clone())
    }

    /// Also gives the load that the new one replaces.
    pub(super) fn add(&mut self, job: LoadJob<V, E>, now: u64) -> Added<V, E> {
        let (number, result) = (self.begun, self.result.clone());
        self.begun += 1;
        let replaced = self.take(|load| load.number.trailing_zeros() == number.trailing_zeros());
        let load =
            Arc::new(Load { job, number, began: now, was_given_up_on: false.into(), result });
        self.loads.push(load.clone());
        (load, replaced)
    }

    pub(super) fn remove(&mut self, job: JobId) -> Option<Arc<Load<V, E>>> {
        self.take(|load| Job::id(&load.job) == job)
    }

    fn take(&mut self, is_it: impl Fn(&Load<V, E>) -> bool) -> Option<Arc<Load<V, E>>> {
        let place = self.loads.iter().position(|load| is_it(load))?;
        Some(self.loads.remove(place))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.loads.is_empty()
    }

    /// Whether `load` is or was one of its own.
    pub(super) fn began(&self, load: &Load<V, E>) -> bool {
        Arc::ptr_eq(&self.result, &load.result)
    }
}

type Added<V, E> = (Arc<Load<V, E>>, Option<Arc<Load<V, E>>>);

impl<V, E: Clone> Load<V, E> {
    /// How this load ended, or the value of another in its flight if that comes first.
    pub(super) async fn outcome(&self) -> Outcome<Arc<V>, E> {
        let mut waiting = GivesUp(Some(&self.was_given_up_on));
        let outcome = match select(self.result.is_set.opened(), self.job.clone()).await {
            Either::Left(_) => Outcome::Completed(self.first_value().expect("it is set").clone()),
            Either::Right((outcome, _)) => outcome,
        };
        waiting.0 = None;
        outcome
    }
}

impl<V, E> Load<V, E> {
    pub(super) fn job(&self) -> &LoadJob<V, E> {
        &self.job
    }

    fn first_value(&self) -> Option<&Arc<V>> {
        self.result.value.get()
    }

    /// For a load that has completed: serves those who wait for the others, and gives the flight's value.
    pub(super) fn share_value(&self) -> Option<Arc<V>> {
        let Outcome::Completed(own) = self.job.get()? else { return None };
        let first = self.result.value.get_or_init(|| own.clone()).clone();
        self.result.is_set.open();
        Some(first)
    }
}

impl<V, E> Drop for Load<V, E> {
    fn drop(&mut self) {
        if !self.job.is_finished() {
            self.job.cancel();
        }
    }
}

/// Notes that a caller left before the end.
struct GivesUp<'a>(Option<&'a AtomicBool>);

impl Drop for GivesUp<'_> {
    fn drop(&mut self) {
        self.0.inspect(|flag| flag.store(true, Ordering::Relaxed));
    }
}
