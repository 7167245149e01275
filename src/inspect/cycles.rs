//! Finding coroutines that wait for one another.
//!
//! A wait leads to *holders*: the coroutines that have what it waits for. Rust moves a value without a trace, so
//! a holder is certain only if a lifetime keeps the thing in its task, as it does a guard that borrows a lock
//! which is not `static`. Any other is only the last coroutine that was seen with it.

use std::collections::{HashMap, HashSet};
use std::fmt;

use super::coroutine::Caller;
use super::{Coroutine, CoroutineState, End, Wait, channels, locks};
use crate::job::JobId;

/// Which holders a search follows. A wait for any other may end.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Evidence {
    /// What it has cannot leave its task.
    Certain,
    /// It has a guard that borrows a `static`.
    Borrowed,
    /// It has a permit of a semaphore that has grown, and may again.
    Growing,
    /// It has an owned guard, or an end of a channel.
    LastSeen,
}

#[derive(Clone, Copy)]
pub(super) struct Holder {
    pub(super) task: JobId,
    pub(super) evidence: Evidence,
}

impl Holder {
    pub(super) fn certain(task: JobId) -> Self {
        Self { task, evidence: Evidence::Certain }
    }
}

impl Wait {
    /// Whether any one of its holders can end it. Other waits need them all.
    fn ends_with_any(self) -> bool {
        matches!(self, Self::Permit { .. } | Self::Send { .. } | Self::Receive { .. })
    }

    /// One that is not known is `None`.
    fn holders(self) -> Vec<Option<Holder>> {
        let last_seen = |task| Holder { task, evidence: Evidence::LastSeen };
        match self {
            Self::Job { job } => vec![Some(Holder::certain(job))],
            Self::Writer { writer, .. } => vec![writer.map(Holder::certain)],
            Self::Lock { lock, .. } | Self::Readers { lock, .. } => locks::holders(lock),
            Self::Permit { semaphore, .. } => locks::holders(semaphore),
            Self::Send { channel } => vec![channels::user(channel, End::Receiving).map(last_seen)],
            Self::Receive { channel } => vec![channels::user(channel, End::Sending).map(last_seen)],
            _ => Vec::new(),
        }
    }

    /// Whether it may be part of a cycle.
    pub(super) fn has_holder(self) -> bool {
        match self {
            Self::Send { .. } | Self::Receive { .. } => self.holders()[0].is_some(),
            _ => {
                self.culprit().is_some()
                    || matches!(self, Self::Readers { .. } | Self::Permit { .. })
            }
        }
    }

    /// A number that changes whenever its lock or channel is used.
    pub(super) fn turns(self) -> Option<u64> {
        match self {
            Self::Permit { semaphore, .. } => locks::turns(semaphore),
            Self::Send { channel } | Self::Receive { channel } => channels::turns(channel),
            _ => locks::turns(self.lock()?),
        }
    }
}

impl Coroutine {
    /// Whether it shows no wait that a clock or another crate could end.
    fn waits_for_others(&self) -> bool {
        let is_for_others = |wait: &Wait| {
            wait.ends_with_any()
                || wait.lock().is_some()
                || matches!(wait, Wait::Job { .. } | Wait::Children | Wait::Cleanup | Wait::Select)
        };
        self.state == CoroutineState::Suspended
            && self.time_left.is_none_or(|left| left.is_zero())
            && self.waits.iter().all(is_for_others)
    }

    /// Whether it waits for another crate's future, perhaps beside one of coscope's.
    #[cfg(feature = "test-util")]
    pub(crate) fn waits_for_another_crate(&self) -> bool {
        self.waits.contains(&Wait::Other) || (self.caller.is_none() && self.unseen_wakers > 0)
    }

    /// Whether it runs no code of its own until other code acts.
    pub(super) fn is_dormant(&self) -> bool {
        self.is_bodiless || (self.waits_for_others() && self.unseen_wakers == 0)
    }
}

/// Each waits for the next, and the last for the first.
pub(crate) struct Cycle<'a>(pub(super) Vec<(&'a Coroutine, Wait)>);

pub(super) struct Deadlocks<'a> {
    /// No two share a coroutine.
    pub(super) cycles: Vec<Cycle<'a>>,
    /// Those in the cycles, and those that wait for them.
    pub(super) stuck: HashSet<JobId>,
}

/// A coroutine, a task or a wait, which is *free* once enough of what it depends on is.
#[derive(Default)]
struct Vertex {
    /// How many more of those must be free.
    needs: usize,
    dependents: Vec<usize>,
}

struct Graph(Vec<Vertex>);

impl Graph {
    fn add(&mut self, needs: usize, of: impl IntoIterator<Item = usize>) -> usize {
        let new = self.0.len();
        self.0.push(Vertex { needs, dependents: Vec::new() });
        of.into_iter().for_each(|other| self.0[other].dependents.push(new));
        new
    }

    fn is_free(&self, vertex: usize) -> bool {
        self.0[vertex].needs == 0
    }

    fn spread_freedom(&mut self) {
        let mut free: Vec<_> = (0..self.0.len()).filter(|&it| self.is_free(it)).collect();
        while let Some(vertex) = free.pop() {
            for dependent in std::mem::take(&mut self.0[vertex].dependents) {
                let needs = &mut self.0[dependent].needs;
                free.extend((*needs == 1).then_some(dependent));
                *needs = needs.saturating_sub(1);
            }
        }
    }
}

/// A wait, which all its waiters share, so that a long line at a semaphore does not multiply its holders.
struct Obstacle {
    vertex: usize,
    /// Each with the vertex that is free if it may let go.
    holders: Vec<(usize, usize)>,
    /// The one holder of something owned. If that waits for it too, it has passed it on.
    only_user: Option<usize>,
}

/// The search. The first vertices are the coroutines, in their order.
struct Search<'a> {
    all: &'a [Coroutine],
    least: Evidence,
    /// Whether to follow a guard to another crate's task, whose other branches and timeouts cannot be seen.
    follows_tasks: bool,
    index: HashMap<JobId, usize>,
    graph: Graph,
    /// For each coroutine, the vertex for all that may have its guards, which can move between a task's borrowed
    /// children.
    keepers: Vec<usize>,
}

impl<'a> Search<'a> {
    /// With `only_down`, a guard is taken to move only from a parent to its children.
    fn new(all: &'a [Coroutine], least: Evidence, only_down: bool) -> Self {
        let ids = |(i, one): (usize, &Coroutine)| [Some(one.id), one.hop].map(|id| Some((id?, i)));
        let index: HashMap<_, _> = all.iter().enumerate().flat_map(ids).flatten().collect();
        let mut graph = Graph(all.iter().map(|_| Vertex::default()).collect());
        let mut keepers = Vec::new();
        for (own, one) in all.iter().enumerate() {
            let lender = one.parent.filter(|_| one.host.is_some()).map(|id| keepers[index[&id]]);
            let keeper = lender.filter(|_| !only_down).unwrap_or_else(|| graph.add(1, []));
            graph.0[own].dependents.push(keeper);
            graph.0[keeper].dependents.extend(lender.filter(|_| only_down));
            keepers.push(keeper);
        }
        Self { all, least, follows_tasks: false, index, graph, keepers }
    }

    fn obstacle(&mut self, wait: Wait, holders: Vec<Option<Holder>>) -> Obstacle {
        let followed = holders.iter().flatten().filter(|holder| holder.evidence <= self.least);
        let can_move = followed.clone().all(|holder| holder.evidence == Evidence::LastSeen);
        let is_for_end = matches!(wait, Wait::Job { .. } | Wait::Children);
        let vertex_of = |holder| if is_for_end { holder } else { self.keepers[holder] };
        let is_task = |&&holder: &&usize| {
            matches!(self.all[holder].caller, Some(Caller::TokioTask | Caller::Other))
        };
        let listed = followed.filter_map(|holder| self.index.get(&holder.task));
        let listed = listed.filter(|holder| is_for_end || self.follows_tasks || !is_task(holder));
        let mut known: Vec<_> = listed.map(|&holder| (holder, vertex_of(holder))).collect();
        let is_all = known.len() == holders.len();
        known.sort_unstable();
        known.dedup();
        let only_user = known.first().filter(|_| can_move && known.len() == 1).map(|it| it.0);
        let mut needs =
            if wait.ends_with_any() { usize::from(is_all).min(known.len()) } else { known.len() };
        let mut vertices: Vec<_> = known.iter().map(|it| it.1).collect();
        if let Wait::Permit { semaphore, .. } = wait {
            // Those behind it may want fewer, and get them when it gives up.
            match locks::first_waiter(semaphore).and_then(|first| self.index.get(&first)) {
                Some(&first) => vertices.push(first),
                None => needs = 0,
            }
        }
        Obstacle { vertex: self.graph.add(needs, vertices), holders: known, only_user }
    }

    fn run(mut self, is_waiting: impl Fn(&Coroutine) -> bool) -> Deadlocks<'a> {
        let all = self.all;
        let mut children = HashMap::<_, Vec<_>>::new();
        for one in all.iter().filter(|one| one.is_awaited) {
            children.entry(one.parent).or_default().push(Some(Holder::certain(one.id)));
        }
        let waits = |own: usize| {
            let key = move |&wait: &Wait| (wait, (wait == Wait::Children).then_some(all[own].id));
            all[own].waits.iter().filter(|&&wait| wait != Wait::Cleanup).map(key)
        };
        let mut obstacles = HashMap::new();
        for own in (0..all.len()).filter(|&own| is_waiting(&all[own])) {
            // Several waits may be those of a `race`, so any one frees it.
            let mut is_held = None;
            for key @ (wait, parent) in waits(own) {
                let obstacle = obstacles.entry(key).or_insert_with(|| {
                    let children = parent.and_then(|_| children.remove(&parent));
                    self.obstacle(wait, children.unwrap_or_else(|| wait.holders()))
                });
                self.graph.0[obstacle.vertex].dependents.push(own);
                *is_held.get_or_insert(true) &= obstacle.only_user != Some(own);
            }
            self.graph.0[own].needs = usize::from(is_held == Some(true));
        }
        self.graph.spread_freedom();

        for obstacle in obstacles.values_mut() {
            obstacle.holders.retain(|&(_, vertex)| !self.graph.is_free(vertex));
        }
        let stuck = (0..all.len()).filter(|&own| !self.graph.is_free(own));
        let next = |own| {
            let holders = waits(own).flat_map(|key| {
                obstacles[&key].holders.iter().take(2).map(move |&(holder, _)| (key.0, holder))
            });
            Some((own, holders.min_by_key(|&(_, holder)| holder == own)?))
        };
        let mut next: HashMap<_, _> = stuck.clone().filter_map(next).collect();
        let mut cycles = Vec::new();
        for start in stuck.clone() {
            let (mut path, mut own) = (Vec::new(), start);
            while let Some((wait, holder)) = next.remove(&own) {
                path.push((&all[std::mem::replace(&mut own, holder)], wait));
            }
            let first = path.iter().position(|(one, _)| one.id == all[own].id);
            cycles.extend(first.map(|first| Cycle(path.split_off(first))));
        }
        Deadlocks { cycles, stuck: stuck.map(|own| all[own].id).collect() }
    }
}

/// The snapshot is not of one instant, so a cycle is real only if it lasts.
pub(super) fn deadlocks(all: &[Coroutine], least: Evidence) -> Deadlocks<'_> {
    let may_be_woken: HashSet<_> =
        all.iter().filter(|one| one.unseen_wakers > 0).map(|one| one.id).collect();
    Search::new(all, least, false)
        .run(|one| one.waits_for_others() && !may_be_woken.contains(&one.host.unwrap_or(one.id)))
}

/// Coroutines that have taken locks in opposite orders, whatever else may yet wake them. A waker that one has left
/// with another crate is nearly always stale by then.
pub(super) fn lock_order_cycles(all: &[Coroutine]) -> Vec<Cycle<'_>> {
    let waits_for_lock = |one: &Coroutine| one.waits.iter().all(|wait| wait.lock().is_some());
    let search = Search { follows_tasks: true, ..Search::new(all, Evidence::LastSeen, false) };
    let mut cycles = search.run(|one| one.waits_for_others() && waits_for_lock(one)).cycles;
    cycles.retain(|cycle| cycle.0.len() > 1);
    cycles
}

/// For a test in which nothing is ready and no timer is set. The wakers of its body cannot be counted, so
/// the end of a blocking call may wake that.
pub(crate) fn cycle_in_test(all: &[Coroutine], has_blocking_calls: bool) -> Option<Cycle<'_>> {
    if has_blocking_calls {
        let is_counted = |cycle: &Cycle<'_>| cycle.0.iter().all(|(one, _)| one.caller.is_none());
        return deadlocks(all, Evidence::Borrowed).cycles.into_iter().find(is_counted);
    }
    let found = Search::new(all, Evidence::Growing, true).run(Coroutine::waits_for_others);
    found.cycles.into_iter().next()
}

impl fmt::Display for Cycle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        f.write_str("a cycle of waits")?;
        let next_ones = self.0.iter().cycle().skip(1);
        for (i, ((one, wait), (next, _))) in self.0.iter().zip(next_ones).take(SHOWN).enumerate() {
            write!(f, "{} {one} waits for ", if i == 0 { ":" } else { ";" })?;
            let mut wait = *wait;
            if let Wait::Readers { reader, .. } = &mut wait {
                *reader = Some(next.id);
            }
            let name = next.name().unwrap_or("coroutine");
            wait.describe(f, name)?;
            if wait.ends_with_any() {
                write!(f, ", which depends on {}#{}", name.escape_debug(), next.id)?;
            }
        }
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}
