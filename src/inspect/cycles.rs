//! Finding coroutines that wait for one another.

use std::collections::{HashMap, HashSet};
use std::fmt;

use super::{Coroutine, CoroutineState, End, Wait, channels, locks};
use crate::job::JobId;

/// How many coroutines one wait for a lock or a channel is followed to, so that the search stays linear.
const MOST_FOLLOWED: usize = 256;
const SPARE_EDGES: usize = 1 << 16;

/// Each waits for the next, and the last for the first.
pub(crate) struct Cycle<'a>(pub(crate) Vec<(&'a Coroutine, Wait)>);

impl Coroutine {
    /// Whether only other coroutines can end its waits. One with a timeout frees itself.
    fn depends_on_others(&self) -> bool {
        let is_edge = |wait: &Wait| match wait {
            Wait::Lock { owned, untaken, .. } => *untaken || !owned,
            Wait::Readers { .. } | Wait::Writer { .. } => true,
            Wait::Job { .. } | Wait::Children | Wait::Cleanup => true,
            _ => wait.ends_with_any(),
        };
        self.state == CoroutineState::Suspended
            && self.time_left.is_none_or(|left| left.is_zero())
            && self.waits.iter().all(is_edge)
    }
}

impl Wait {
    /// Whether any one of the coroutines that it leads to can end it. Other waits need them all.
    pub(super) fn ends_with_any(self) -> bool {
        matches!(self, Self::Permit { .. } | Self::Send { .. } | Self::Receive { .. })
    }

    /// The tasks that have a part of what it waits for. One that is not certain is `None`.
    fn sharers(self) -> Vec<Option<JobId>> {
        match self {
            Self::Readers { lock, .. } | Self::Permit { semaphore: lock, .. } => {
                locks::sharers(lock)
            }
            Self::Send { channel } => vec![channels::user(channel, End::Receiving)],
            Self::Receive { channel } => vec![channels::user(channel, End::Sending)],
            _ => Vec::new(),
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

/// For each coroutine, those that it waits for, and how.
type Edges = Vec<Vec<(usize, Wait)>>;

fn edges(waiting: &[&Coroutine]) -> Edges {
    let ids = |(i, one): (usize, &&Coroutine)| [Some(one.id), one.hop].map(|id| Some((id?, i)));
    let index: HashMap<_, _> = waiting.iter().enumerate().flat_map(ids).flatten().collect();
    let (mut edges, mut children) =
        (vec![Vec::new(); waiting.len()], vec![Vec::new(); waiting.len()]);
    for (own, one) in waiting.iter().enumerate() {
        if let Some(&parent) = one.parent.and_then(|id| index.get(&id)) {
            children[parent].push(own);
            edges[parent].extend(one.is_awaited.then_some((own, Wait::Children)));
        }
    }
    // Those that the sharers may have passed a permit or an end on to, and the sharers. Both are empty if any
    // could end the wait. Readers come as the first, since none of them ends it alone.
    let followed = |wait: Wait| {
        let sharers = wait.sharers().into_iter().map(|id| index.get(&id?).copied());
        if !wait.ends_with_any() {
            return (sharers.flatten().take(MOST_FOLLOWED).collect(), Vec::new());
        }
        let mut sharers = sharers.collect::<Option<Vec<_>>>().unwrap_or_default();
        sharers.sort_unstable();
        sharers.dedup();
        let heirs: Vec<_> =
            sharers.iter().flat_map(|&own| &children[own]).copied().take(MOST_FOLLOWED).collect();
        let is_all = heirs.len() == sharers.iter().map(|&own| waiting[own].children).sum::<usize>();
        if is_all && sharers.len() <= MOST_FOLLOWED { (heirs, sharers) } else { Default::default() }
    };
    let mut spare_edges = SPARE_EDGES;
    let mut known = HashMap::<_, (Vec<_>, Vec<_>)>::new();
    for (own, one) in waiting.iter().enumerate() {
        for &wait in &one.waits {
            if !(wait.ends_with_any() || matches!(wait, Wait::Readers { .. })) {
                edges[own]
                    .extend(wait.culprit().and_then(|id| index.get(&id)).map(|&next| (next, wait)));
                continue;
            }
            let (heirs, sharers) = known.entry(wait).or_insert_with(|| followed(wait));
            // A long line at a semaphore would multiply its holders. Those in it are left free.
            if !sharers.is_empty() && sharers.binary_search(&own).is_err() {
                let Some(left) = spare_edges.checked_sub(heirs.len() + sharers.len() - 1) else {
                    continue;
                };
                spare_edges = left;
            }
            // One that seems to wait only for itself has more likely passed on what it had.
            if sharers[..] != [own] {
                let others = heirs
                    .iter()
                    .chain(sharers.iter())
                    .filter(|&&next| next != own || !wait.ends_with_any());
                edges[own].extend(others.map(|&next| (next, wait)));
            }
        }
    }
    edges
}

/// Several waits may be those of a `race`, so a coroutine is stuck only if each of its waits leads
/// to one that is stuck. Removes the edges of the others.
fn free_those_with_a_way_out(waiting: &[&Coroutine], edges: &mut Edges) {
    let mut waiters = vec![Vec::new(); waiting.len()];
    let mut obstacles = HashMap::new();
    for (own, edges) in edges.iter().enumerate() {
        for &(next, wait) in edges {
            waiters[next].push((own, wait));
            let count = obstacles.entry((own, wait)).or_insert(0_isize);
            *count = if wait.ends_with_any() { 1 } else { *count + 1 };
        }
    }
    let is_free = |&own: &usize| {
        let is_open = |&wait: &Wait| wait != Wait::Cleanup && !obstacles.contains_key(&(own, wait));
        edges[own].is_empty() || waiting[own].waits.iter().any(is_open)
    };
    let mut free: Vec<_> = (0..waiting.len()).filter(is_free).collect();
    while let Some(own) = free.pop() {
        edges[own].clear();
        for key in std::mem::take(&mut waiters[own]) {
            if *obstacles.entry(key).and_modify(|left| *left -= 1).or_default() == 0 {
                free.push(key.0);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    OnPath,
    Done,
}

/// No two of the cycles share a coroutine. The snapshot is not of one instant, so a cycle is real
/// only if it lasts.
///
/// The wakers of a test's body cannot be counted. So `in_test`, a wait for a lock or a job is taken as it is shown.
pub(crate) fn cycles(all: &[Coroutine], in_test: bool) -> Vec<Cycle<'_>> {
    let may_be_woken: HashSet<_> =
        all.iter().filter(|one| one.unseen_wakers > 0).map(|one| one.id).collect();
    let is_waiting = |one: &&Coroutine| {
        let is_trusted = in_test && !one.waits.iter().any(|wait| wait.ends_with_any());
        one.depends_on_others()
            && (is_trusted || !may_be_woken.contains(&one.host.unwrap_or(one.id)))
    };
    let waiting: Vec<_> = all.iter().filter(is_waiting).collect();
    let mut edges = edges(&waiting);
    free_those_with_a_way_out(&waiting, &mut edges);

    let (mut marks, mut found) = (vec![Mark::Unseen; waiting.len()], Vec::new());
    for start in 0..waiting.len() {
        let mut path =
            Vec::from_iter((marks[start] == Mark::Unseen).then_some((start, Wait::Other)));
        while let Some((own, taken)) = path.last_mut() {
            marks[*own] = Mark::OnPath;
            let Some((next, wait)) = edges[*own].pop() else {
                marks[*own] = Mark::Done;
                path.pop();
                continue;
            };
            *taken = wait;
            match marks[next] {
                Mark::Unseen => path.push((next, Wait::Other)),
                Mark::OnPath => {
                    let first = path.iter().rposition(|&(member, _)| member == next).unwrap_or(0);
                    let members =
                        path.drain(first..).inspect(|&(member, _)| marks[member] = Mark::Done);
                    found.push(Cycle(
                        members.map(|(member, wait)| (waiting[member], wait)).collect(),
                    ));
                }
                Mark::Done => {}
            }
        }
    }
    found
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
