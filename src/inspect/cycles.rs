//! Finding coroutines that wait for one another.

use std::collections::HashMap;
use std::fmt;

use super::{Coroutine, CoroutineState, Wait};

/// How many of a lock's waiting readers each writer is followed to, so that the search stays linear.
const MOST_READERS: usize = 256;

/// Each waits for the next, and the last for the first.
pub(crate) struct Cycle<'a>(pub(crate) Vec<(&'a Coroutine, Wait)>);

impl Coroutine {
    /// Whether only other coroutines can end its wait. One with a timeout frees itself.
    fn depends_on_others(&self) -> bool {
        let is_edge = |wait: &Wait| match wait {
            Wait::Lock { owned, untaken, .. } => *untaken || !owned,
            Wait::Readers { .. } | Wait::Writer { .. } => true,
            Wait::Job { .. } | Wait::Children | Wait::Cleanup => true,
            _ => false,
        };
        self.state == CoroutineState::Suspended
            && self.time_left.is_none_or(|left| left.is_zero())
            && self.waits.iter().all(is_edge)
    }
}

/// For each coroutine, those that it waits for, and how.
type Edges = Vec<Vec<(usize, Wait)>>;

fn edges(waiting: &[&Coroutine]) -> Edges {
    let index: HashMap<_, _> = waiting.iter().enumerate().map(|(i, one)| (one.id, i)).collect();
    let mut edges = vec![Vec::new(); waiting.len()];
    let mut readers = HashMap::<_, Vec<_>>::new();
    for (own, one) in waiting.iter().enumerate() {
        one.reads.iter().for_each(|&lock| readers.entry(lock).or_default().push(own));
    }
    for (own, one) in waiting.iter().enumerate() {
        for &wait in &one.waits {
            if let Wait::Readers { lock, .. } = wait {
                let readers = readers.get(&lock).into_iter().flatten().take(MOST_READERS);
                edges[own].extend(readers.map(|&next| (next, wait)));
            } else {
                edges[own]
                    .extend(wait.culprit().and_then(|id| index.get(&id)).map(|&next| (next, wait)));
            }
        }
        if let Some(&parent) = one.parent.filter(|_| one.is_awaited).and_then(|id| index.get(&id)) {
            edges[parent].push((own, Wait::Children));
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
            *obstacles.entry((own, wait)).or_insert(0_usize) += 1;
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
pub(crate) fn cycles(all: &[Coroutine]) -> Vec<Cycle<'_>> {
    let waiting: Vec<_> = all.iter().filter(|coroutine| coroutine.depends_on_others()).collect();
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
            wait.describe(f, next.name().unwrap_or("coroutine"))?;
        }
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}
