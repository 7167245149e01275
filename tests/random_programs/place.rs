//! Where a step runs: the blocks around it, and what its whole program shares.

use std::iter::successors;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use coscope::Dispatcher;
use coscope::sync::{Mutex, Semaphore};

use crate::ledger::Ledger;
use crate::program::{LOCKS, Threads};

pub(crate) struct Commons {
    pub(crate) mutexes: [Mutex<()>; LOCKS - 1],
    pub(crate) semaphore: Semaphore,
    /// How many steps are inside each lock.
    pub(crate) holders: [AtomicUsize; LOCKS],
    cpu_view: Dispatcher,
    io_view: Dispatcher,
}

pub(crate) const PERMITS: usize = 2;

#[derive(Default)]
struct Region {
    outer: Option<Arc<Region>>,
    /// The steps in it, at any depth, that have not been dropped.
    alive: AtomicUsize,
    /// Foreign code has dropped it.
    dropped: AtomicBool,
    /// It is owned, so a foreign drop further out must not destroy its locals.
    is_sheltered: bool,
}

#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) commons: Arc<Commons>,
    region: Arc<Region>,
}

impl Place {
    pub(crate) fn new() -> Self {
        let commons = Commons {
            mutexes: Default::default(),
            semaphore: Semaphore::new(PERMITS),
            holders: Default::default(),
            cpu_view: Dispatcher::cpu().limited_parallelism(1),
            io_view: Dispatcher::io().limited_parallelism(2),
        };
        Self { ledger: Arc::default(), commons: Arc::new(commons), region: Arc::default() }
    }

    pub(crate) fn dispatcher(&self, threads: Threads) -> Dispatcher {
        match threads {
            Threads::Cpu => Dispatcher::cpu(),
            Threads::Io => Dispatcher::io(),
            Threads::CpuView => self.commons.cpu_view.clone(),
            Threads::IoView => self.commons.io_view.clone(),
            Threads::Unconfined => Dispatcher::unconfined(),
        }
    }

    fn nested(&self, is_sheltered: bool) -> Self {
        let region = Region { outer: Some(self.region.clone()), is_sheltered, ..Region::default() };
        Self { region: Arc::new(region), ..self.clone() }
    }

    pub(crate) fn inner(&self) -> Self {
        self.nested(false)
    }

    /// The place of a future that the library owns.
    pub(crate) fn sheltered(&self) -> Self {
        self.nested(true)
    }

    fn regions(&self) -> impl Iterator<Item = &Region> {
        successors(Some(&*self.region), |region| region.outer.as_deref())
    }

    pub(crate) fn note_foreign_drop(&self) {
        self.region.dropped.store(true, SeqCst);
    }

    pub(crate) fn check_empty(&self, when: &str) {
        let alive = self.region.alive.load(SeqCst);
        self.ledger.check(alive == 0, || format!("{alive} steps were still alive when {when}"));
    }

    pub(crate) fn occupy(&self) -> Occupant {
        self.regions().for_each(|region| _ = region.alive.fetch_add(1, SeqCst));
        Occupant(self.clone())
    }
}

/// Lives in a step's future.
pub(crate) struct Occupant(Place);

impl Drop for Occupant {
    fn drop(&mut self) {
        self.0.regions().for_each(|region| _ = region.alive.fetch_sub(1, SeqCst));
    }
}

/// A local declared outside a block. However the block ends, all that was in it must go first.
pub(crate) struct OuterLocal(pub(crate) Place);

impl Drop for OuterLocal {
    fn drop(&mut self) {
        let mut exposed = self.0.regions().take_while(|region| !region.is_sheltered);
        if !exposed.any(|region| region.dropped.load(SeqCst)) {
            self.0.check_empty("a local outside their block was dropped");
        }
    }
}
