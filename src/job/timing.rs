//! Timing polls, while somebody watches.
//!
//! Unwatched, a launch, a wake and a poll each test [`is_watched`], and nothing is stored. Watched, a
//! coroutine's totals are kept with its node's rarely needed facts, and a launch site's in the shard of
//! the thread that polls.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use crossbeam_utils::CachePadded;

#[cfg(feature = "serde")]
use super::tape::Tracks;
use super::watch::Extra;
use super::{Kind, Node, Site};
use crate::sys::{self, quick_clock, sync::Mutex, sync::MutexGuard};

/// When the watching began, or zero. It also tells this watch's figures from an earlier one's.
static BEGAN: AtomicU64 = AtomicU64::new(0);
static WATCHERS: std::sync::Mutex<usize> = std::sync::Mutex::new(0);

pub(super) static SHARDS: LazyLock<Box<[CachePadded<Mutex<Shard>>]>> = LazyLock::new(|| {
    (0..sys::shards().next_power_of_two()).map(|_| CachePadded::default()).collect()
});

#[inline]
pub(super) fn own_shard() -> MutexGuard<'static, Shard> {
    let shards = &**SHARDS;
    shards[sys::thread_number() & (shards.len() - 1)].lock()
}

thread_local! {
    /// While a poll is being timed: how long those inside it have taken.
    static NESTED: Cell<Option<u64>> = const { Cell::new(None) };
    /// When the latest timed poll suspended. Zero if it ended its task, after which user code may run.
    static SUSPENDED_AT: Cell<u64> = const { Cell::new(0) };
    /// Watched, each launch needs one of these, which are too large for an allocator's quickest lists.
    #[expect(clippy::vec_box)]
    static SPARE_EXTRAS: RefCell<Vec<Box<Extra>>> = const { RefCell::new(Vec::new()) };
}

#[inline(always)]
pub(crate) fn is_watched() -> bool {
    BEGAN.load(Ordering::Relaxed) != 0
}

/// Polls are timed for as long as one of these exists.
#[derive(Debug)]
pub(crate) struct Watcher(());

impl Watcher {
    pub(crate) fn new() -> Self {
        let mut watchers = WATCHERS.lock().expect("nothing panics under this lock");
        if *watchers == 0 {
            SHARDS.iter().for_each(|shard| shard.lock().sites.clear());
            BEGAN.store(quick_clock::now(), Ordering::Relaxed);
        }
        *watchers += 1;
        Self(())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut watchers = WATCHERS.lock().expect("nothing panics under this lock");
        *watchers -= 1;
        if *watchers == 0 {
            BEGAN.store(0, Ordering::Relaxed);
        }
    }
}

/// Times are in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) polls: u64,
    pub(crate) busy: u64,
    pub(crate) longest: u64,
    pub(crate) ready: u64,
}

impl Totals {
    #[inline]
    pub(crate) fn add(&mut self, more: Self) {
        self.polls += more.polls;
        self.busy += more.busy;
        self.longest = self.longest.max(more.longest);
        // A million coroutines in a queue add 584 years in five hours.
        self.ready = self.ready.saturating_add(more.ready);
    }
}

/// One node's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timing {
    /// The watch that the rest is from.
    began: u64,
    /// Or when the watching began, if that was later.
    pub(crate) launched: u64,
    /// Meaningful only while the node waits for a thread. Zero if it is not known.
    pub(crate) ready_since: u64,
    pub(crate) totals: Totals,
}

impl Timing {
    #[inline]
    fn in_watch(&mut self, began: u64) -> &mut Self {
        if self.began != began {
            *self = Self { began, launched: began, ..Self::default() };
        }
        self
    }
}

#[derive(Default)]
pub(super) struct Shard {
    /// In the order of their addresses, which are quicker to compare than paths.
    sites: Vec<(Site, Totals)>,
    /// Where the latest site with each hash was found.
    hints: [usize; 32],
    #[cfg(feature = "serde")]
    pub(super) tracks: Tracks,
}

impl Shard {
    #[inline]
    fn totals(&mut self, site: Site) -> &mut Totals {
        let hash = ptr::from_ref(site).addr() / 8 % self.hints.len();
        if !self.sites.get(self.hints[hash]).is_some_and(|&(known, _)| ptr::eq(known, site)) {
            self.hints[hash] = self.find(site);
        }
        &mut self.sites[self.hints[hash]].1
    }

    #[cold]
    fn find(&mut self, site: Site) -> usize {
        let found = self.sites.binary_search_by_key(&ptr::from_ref(site), |&(site, _)| site);
        found.unwrap_or_else(|place| (self.sites.insert(place, (site, Totals::default())), place).1)
    }
}

/// The totals of each launch site. One may be there several times.
pub(crate) fn site_totals() -> Vec<(Site, Totals)> {
    SHARDS.iter().flat_map(|shard| shard.lock().sites.clone()).collect()
}

/// A poll that is being timed.
pub(crate) struct Stopwatch {
    start: u64,
    outer: Option<u64>,
}

impl Stopwatch {
    /// A poll that `follows` another at once shares a reading of the clock with it.
    #[inline]
    fn start(follows: bool) -> Self {
        let is_recent = |&at: &u64| follows && at >= BEGAN.load(Ordering::Relaxed);
        let start = Some(SUSPENDED_AT.get()).filter(is_recent).unwrap_or_else(quick_clock::now);
        Self { start, outer: NESTED.replace(Some(0)) }
    }

    /// For a frame, which counts only if it is in no other poll that is being timed.
    #[inline(always)]
    pub(crate) fn start_if_outermost(has_node: impl FnOnce() -> bool) -> Option<Self> {
        (is_watched() && NESTED.get().is_none() && has_node()).then(|| Self::start(false))
    }

    #[inline(never)]
    pub(super) fn time(task: &Node, follows: bool, poll: impl FnOnce() -> Poll<()>) -> Poll<()> {
        let (stopwatch, polled) = (Self::start(follows), poll());
        stopwatch.stop(task, polled.is_ready());
        polled
    }

    pub(crate) fn discard(self) {
        NESTED.set(self.outer);
    }

    /// The caller is still the poller of `node`.
    #[inline(always)]
    pub(crate) fn stop(self, node: &Node, has_ended: bool) {
        let (Self { start, outer }, end) = (self, quick_clock::now());
        let lasted = end.saturating_sub(start);
        let nested = NESTED.replace(outer.map(|earlier| earlier + lasted)).unwrap_or(0);

        SUSPENDED_AT.set(if has_ended { 0 } else { end });

        let (busy, kind) = (lasted.saturating_sub(nested), node.kind());
        let count = |timing: &mut Timing| {
            // A task that goes on at once is not woken. One that suspends is, which replaces this.
            let again = if kind.is_dispatched() { end } else { 0 };
            let since = std::mem::replace(&mut timing.ready_since, again);
            let ready = if since == 0 { 0 } else { start.saturating_sub(since) };
            let poll = Totals { polls: 1, busy, longest: busy, ready };
            timing.totals.add(poll);
            poll
        };
        let Some(poll) = node.with_timing(count) else { return };
        if kind == Kind::Hop && has_ended {
            node.leave_timing_to_caller();
        }
        let mut shard = own_shard();
        shard.totals(node.site()).add(poll);
        #[cfg(feature = "serde")]
        if !shard.tracks.is_empty() {
            Tracks::add_poll(shard, node, start..end, poll.ready, has_ended);
        }
    }
}

/// For a node that is being freed while somebody watches.
#[inline(never)]
pub(super) fn recycle(extra: Box<Extra>) {
    const MOST_SPARES: usize = 256;
    if !extra.is_blank() {
        return;
    }
    let _ = SPARE_EXTRAS.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        if spares.len() < MOST_SPARES {
            spares.push(extra);
        }
    });
}

impl Node {
    #[inline(always)]
    fn with_timing<T>(&self, f: impl FnOnce(&mut Timing) -> T) -> Option<T> {
        let began = BEGAN.load(Ordering::Relaxed);
        if began == 0 {
            return None;
        }
        Some(f(self.lock().extra().timing.in_watch(began)))
    }

    /// `None` if nobody watches. It allocates nothing.
    pub(crate) fn timing(&self) -> Option<Timing> {
        let began = Some(BEGAN.load(Ordering::Relaxed)).filter(|&began| began != 0)?;
        let mut timing = self.lock().extra.as_ref().map(|extra| extra.timing).unwrap_or_default();
        Some(*timing.in_watch(began))
    }

    /// For a node that has just been linked.
    #[inline(always)]
    pub(super) fn note_launch(&self) {
        // A block counts only at the top of the tree.
        if is_watched() && (self.kind() != Kind::Block || self.state().is_at_root()) {
            self.time_launch();
        }
    }

    #[inline(never)]
    fn time_launch(&self) {
        let state = self.state();
        let now = quick_clock::now();
        let is_polled = state.kind().is_dispatched() || state.kind() == Kind::Borrowed;
        let ready_since = if is_polled && !state.is_unstarted() { now } else { 0 };
        let (began, totals) = (BEGAN.load(Ordering::Relaxed), Totals::default());
        let spare = || SPARE_EXTRAS.try_with(|spares| spares.borrow_mut().pop()).ok().flatten();
        self.lock().extra.get_or_insert_with(|| spare().unwrap_or_default()).timing =
            Timing { began, launched: now, ready_since, totals };
    }

    /// For a task that was suspended or unstarted, and now needs a thread.
    #[inline(always)]
    pub(super) fn note_ready(&self) {
        if is_watched() {
            self.time_wake();
        }
    }

    #[inline(never)]
    fn time_wake(&self) {
        let now = quick_clock::now();
        self.with_timing(|timing| timing.ready_since = now);
    }

    /// This node or the nearest above it that a dump lists.
    pub(super) fn coroutine(&self) -> Self {
        let mut node = self.clone();
        while !node.kind().is_coroutine()
            && let Some(parent) = node.parent()
        {
            node = parent;
        }
        node
    }

    /// A hop is part of its caller, whose totals must not fall when it ends.
    #[cold]
    fn leave_timing_to_caller(&self) {
        if let Some(totals) = self.with_timing(|timing| std::mem::take(&mut timing.totals)) {
            self.coroutine().with_timing(|timing| timing.totals.add(totals));
        }
    }
}
