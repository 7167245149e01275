//! Walking the job tree into a list of coroutines. It stops nobody, so it is not of one instant.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, vec};

use super::coroutine::Caller;
use super::cycles::{Evidence, Holder};
use super::{Coroutine, CoroutineState, Function, Timings, Wait, calls, locks};
use crate::job::{Dispatcher, Name};
use crate::job::{Doing, JobId, Kind, Node, Noted, Runtime, Snapshot, Waiting};
use crate::sys::{defer, quick_clock};
use crate::timer::NEVER;

const MOST_WAITS: usize = 8;
const NANOS_PER_MILLI: u64 = 1_000_000;

/// Lists the coroutines in and under `tops`, each before its children. One with no listed child is
/// left out unless it is `wanted`.
pub(crate) fn snapshot(
    mut tops: Vec<Node>,
    mut wanted: impl FnMut(&Coroutine) -> bool,
) -> Vec<Coroutine> {
    tops.sort_unstable_by_key(Node::id);
    let mut walk = Walk::default();
    let mut path =
        vec![Level { nodes: tops.into_iter(), around: Around::default(), opened: false }];
    while let Some(level) = path.last_mut() {
        match level.nodes.next() {
            Some(node) => {
                let inner = walk.visit(&node, &level.around);
                path.extend(inner);
            }
            None => {
                let is_last =
                    level.opened && level.around.owner == walk.listed.len().checked_sub(1);
                walk.listed.pop_if(|last| is_last && !wanted(last));
                path.pop();
            }
        }
    }
    walk.name_holders_by_job();
    walk.listed
}

struct Level {
    nodes: vec::IntoIter<Node>,
    around: Around,
    /// Whether the node whose children these are is a coroutine.
    opened: bool,
}

/// What a node inherits.
#[derive(Clone, Default)]
struct Around {
    /// Where its coroutine is in the list.
    owner: Option<usize>,
    /// Where the one is whose task polls that.
    host: usize,
    name: Option<Name>,
    dispatcher: Arc<str>,
    now: u64,
    deadline: Option<u64>,
    /// Where the traced calls so far are in `chains`, unless there are none.
    chain: Option<usize>,
    /// Whether its coroutine waits for the children of this node, or of one around it.
    awaits_children: bool,
}

#[derive(Default)]
struct Walk {
    listed: Vec<Coroutine>,
    /// A subscriber can change its parent during the walk, and so be met twice.
    movable: HashSet<JobId>,
    /// The job that each task on another dispatcher works for.
    hops: HashMap<JobId, JobId>,
    chains: Vec<Arc<[&'static Function]>>,
    extended: HashMap<(Option<usize>, u16), usize>,
    /// The latest of each, since neighbours nearly always share them.
    dispatcher: Option<(Dispatcher, Arc<str>)>,
    now: Option<(Arc<Runtime>, u64)>,
}

impl Walk {
    fn visit(&mut self, node: &Node, outer: &Around) -> Option<Level> {
        let (state, doing) = (node.state(), node.doing());
        let (kind, first_wait) = (state.kind(), doing.waits[0].kind());
        if matches!(kind, Kind::Block | Kind::Hop | Kind::Owned) && !self.movable.insert(node.id())
        {
            return None;
        }
        let children = node.children();
        if state.is_finished() {
            // What it has left is owned elsewhere.
            return Some(Level {
                nodes: children.into_iter(),
                around: Around::default(),
                opened: false,
            });
        }
        let opened = kind.is_coroutine() || outer.owner.is_none();
        let is_inert = first_wait == Waiting::NeverPolled && children.is_empty();
        if is_inert && kind == Kind::Block {
            return None;
        }

        let mut around = outer.clone();
        if state.owns_env() || outer.owner.is_none() {
            self.read_env(node, &mut around)?;
        }
        let inherited = || match outer.owner {
            _ if state.is_shielded() => None,
            Some(_) => outer.deadline,
            None => node.parent()?.own_deadline(),
        };
        around.deadline = node.own_deadline().or_else(inherited);
        if opened {
            self.open(node, first_wait, &around);
            (around.chain, around.awaits_children) = (None, false);
            let own = self.listed.len() - 1;
            let parent = around.owner.replace(own);
            if parent.is_some() && kind == Kind::Borrowed {
                self.listed[own].host = Some(self.listed[around.host].id);
            } else {
                around.host = own;
            }
        }
        if doing.call != 0 {
            around.chain = Some(self.extend_chain(around.chain, doing.call));
        }

        self.listed.get_mut(around.host)?.unseen_wakers += unseen_wakers(node, state, &doing);
        let owner = &mut self.listed[around.owner?];
        let goes_on = |child: &Node| child.state().is_awaited() && !child.is_cancelled();
        if doing.waits[0] == Waiting::BodyEnded.on(1)
            && !state.is_cancelled()
            && children.iter().any(goes_on)
        {
            owner.failed_scope = Some((node.id(), node.site()));
        }
        if let Some((count, failure)) = node.restarts() {
            (owner.restarts, owner.last_failure) = (owner.restarts + count, Some(failure));
        }
        if kind == Kind::Hop && !opened {
            (owner.hop, owner.dispatcher) = (Some(node.id()), around.dispatcher.clone());
            self.hops.insert(node.id(), owner.id);
        }
        if opened || kind == Kind::Hop {
            let is_queued_hop = !opened && first_wait == Waiting::NeverPolled;
            let own = if is_queued_hop { CoroutineState::Ready } else { state_of(state, &doing) };
            owner.state = owner.state.max(own);
            if let Some(mut timing) = node.timing() {
                let now = quick_clock::now();
                let since = |time| now.saturating_sub(time);
                let is_queued = matches!(own, CoroutineState::New | CoroutineState::Ready);
                let has_waited = is_queued && timing.ready_since != 0;
                let still_ready = if has_waited { since(timing.ready_since) } else { 0 };
                timing.totals.ready += still_ready;
                let new =
                    Timings { age: since(timing.launched), still_ready, ..Timings::default() };
                owner.timings.get_or_insert(new).totals.add(timing.totals);
            }
        }
        // An empty `OwnedScope` has nothing to unwind, however long it is kept.
        if state.is_cancelled() && !(is_inert && kind == Kind::Owned) {
            owner.unwinding.get_or_insert(node.id());
        }
        let deadline = around.deadline.unwrap_or(NEVER);
        // One inside it is known only to the millisecond.
        let inside = doing.deadline.saturating_sub(around.now.next_multiple_of(NANOS_PER_MILLI));
        if deadline.min(doing.deadline) != NEVER {
            let left = Duration::from_nanos(deadline.saturating_sub(around.now).min(inside));
            owner.time_left = Some(owner.time_left.map_or(left, |earlier| earlier.min(left)));
        }
        if let Some(calls) = around.chain.map(|chain| &self.chains[chain])
            && calls.len() > owner.calls.len()
        {
            owner.calls = calls.clone();
        }
        let noted = doing.waits.iter().filter(|_| !doing.is_running);
        let waits = noted.filter_map(|&noted| wait(state, noted, &children, around.now));
        for wait in node.is_orphan().then_some(Wait::Cleanup).into_iter().chain(waits) {
            around.awaits_children |= wait == Wait::Children;
            if owner.waits.len() < MOST_WAITS && !owner.waits.contains(&wait) {
                // The one that says least comes last.
                let other = owner.waits.pop_if(|last| *last == Wait::Other);
                owner.waits.extend([wait].into_iter().chain(other));
            }
        }
        Some(Level { nodes: children.into_iter(), around, opened })
    }

    /// `None` if the node has finished meanwhile.
    fn read_env(&mut self, node: &Node, around: &mut Around) -> Option<()> {
        let env = node.shared_env()?;
        self.dispatcher.take_if(|(known, _)| *known != env.dispatcher);
        let describe = || (env.dispatcher.clone(), format!("{:?}", env.dispatcher).into());
        around.dispatcher = self.dispatcher.get_or_insert_with(describe).1.clone();
        self.now.take_if(|(known, _)| !Arc::ptr_eq(known, &env.runtime));
        let read_clock = || (env.runtime.clone(), env.runtime.now_from_outside());
        around.now = self.now.get_or_insert_with(read_clock).1;
        around.name = env.is_named.then(|| env.context.get().cloned()).flatten();
        Some(())
    }

    fn open(&mut self, node: &Node, first_wait: Waiting, around: &Around) {
        let (parent, kind) = (around.owner.map(|parent| &self.listed[parent]), node.kind());
        // A local child stays on its launcher's thread, which for one of `main` is that dispatcher's.
        let is_local = kind == Kind::Local && !around.dispatcher.starts_with("main");
        let is_inline = is_local || (parent.is_none() && !kind.is_dispatched());
        let dispatcher = match parent {
            _ if is_inline && first_wait != Waiting::NeverPolled => "caller".into(),
            Some(parent) if !kind.is_dispatched() => parent.dispatcher.clone(),
            _ => around.dispatcher.clone(),
        };
        self.listed.push(Coroutine {
            id: node.id(),
            parent: parent.map(|parent| parent.id),
            depth: parent.map_or(0, |parent| parent.depth + 1),
            name: around.name.clone(),
            launch_site: node.site(),
            dispatcher,
            state: CoroutineState::New,
            cancelled: node.is_cancelled(),
            time_left: None,
            waits: Vec::new(),
            calls: Arc::default(),
            timings: None,
            unwinding: None,
            is_awaited: around.awaits_children,
            failed_scope: None,
            host: None,
            unseen_wakers: 0,
            is_bodiless: kind == Kind::Owned,
            caller: match kind {
                Kind::Main if parent.is_none() => Some(Caller::Thread),
                Kind::Block if parent.is_none() && node.keeps_waker(defer::is_task_waker) => {
                    Some(Caller::TokioTask)
                }
                Kind::Block if parent.is_none() => Some(Caller::Other),
                _ => None,
            },
            background: node.state().is_background(),
            restarts: 0,
            last_failure: None,
            hop: None,
        });
    }

    fn extend_chain(&mut self, outer: Option<usize>, call: u16) -> usize {
        *self.extended.entry((outer, call)).or_insert_with(|| {
            let mut chain = outer.map(|outer| self.chains[outer].to_vec()).unwrap_or_default();
            let mut added = calls::functions(call);
            added.retain(|added| !chain.iter().any(|earlier| ptr::eq(*earlier, *added)));
            chain.extend(added);
            self.chains.push(chain.into());
            self.chains.len() - 1
        })
    }

    fn name_holders_by_job(&mut self) {
        // A lock knows only which task took it.
        let job = |task| self.hops.get(&task).copied().unwrap_or(task);
        let mut a_reader_of = HashMap::new();
        for wait in self.listed.iter_mut().flat_map(|coroutine| &mut coroutine.waits) {
            if let Wait::Readers { lock, reader, .. } = wait {
                let is_kept = |it: &Holder| it.evidence < Evidence::LastSeen;
                let first =
                    || Some(locks::holders(*lock).into_iter().flatten().find(is_kept)?.task);
                *reader = *a_reader_of.entry(*lock).or_insert_with(first);
            }
            if let Some(holder) = wait.holder_mut() {
                *holder = holder.map(job);
            }
        }
    }
}

fn state_of(state: Snapshot, doing: &Doing) -> CoroutineState {
    match doing.waits[0].kind() {
        _ if doing.is_running => CoroutineState::Running,
        Waiting::NeverPolled if state.is_awaited() && !state.is_detached() => CoroutineState::New,
        Waiting::NeverPolled if state.kind() == Kind::Hop => CoroutineState::New,
        Waiting::BodyEnded | Waiting::NeverPolled => CoroutineState::Suspended,
        _ if state.is_scheduled() => CoroutineState::Ready,
        _ => CoroutineState::Suspended,
    }
}

/// A node's wakers, less those that it keeps or has given to what it waits for.
fn unseen_wakers(node: &Node, state: Snapshot, doing: &Doing) -> i64 {
    let given =
        doing.waits.iter().map(|wait| match wait.kind() {
            // What is behind another waker, such as a `FuturesUnordered`'s, cannot be counted.
            Waiting::Receive | Waiting::Send | Waiting::Lock | Waiting::Job => {
                if wait.has_own_waker() { 1 } else { -1 }
            }
            Waiting::Select if wait.has_own_waker() => wait.object() as i64,
            Waiting::Select => -1,
            _ => 0,
        });
    let kept = node.keeps_waker(Node::is_own_waker) || state.kind() == Kind::Hop;
    state.wakers() as i64 - given.sum::<i64>() - i64::from(kept)
}

/// What a node itself waits for, apart from the nodes inside it.
fn wait(state: Snapshot, noted: Noted, children: &[Node], now: u64) -> Option<Wait> {
    let subject = noted.object();
    let awaited = || children.iter().filter(|child| child.state().is_awaited());
    Some(match noted.kind() {
        Waiting::NeverPolled if state.kind() == Kind::Owned && !state.is_detached() => Wait::Owner,
        Waiting::NeverPolled if !state.is_detached() => return None,
        kind if state.is_detached() || kind == Waiting::BodyEnded => match awaited().next()? {
            _ if awaited().any(|child| child.kind().is_job() && !child.is_orphan()) => {
                Wait::Children
            }
            _ => Wait::Cleanup,
        },
        Waiting::NeverPolled | Waiting::BodyEnded | Waiting::Sibling | Waiting::Deadline => {
            return None;
        }
        Waiting::Foreign => Wait::Other,
        Waiting::Cleanup => Wait::Cleanup,
        Waiting::Delay => {
            let left = noted.time().saturating_sub(now.next_multiple_of(NANOS_PER_MILLI));
            Wait::Delay { remaining: (noted.time() != NEVER).then(|| Duration::from_nanos(left)) }
        }
        Waiting::Receive => Wait::Receive { channel: subject },
        Waiting::Send => Wait::Send { channel: subject },
        Waiting::Closing => Wait::Closing { channel: subject },
        Waiting::Lock => locks::wait(subject)?,
        Waiting::Job => Wait::Job { job: JobId::new(subject)? },
        Waiting::Select => Wait::Select,
        Waiting::Subscription => Wait::Subscription,
        Waiting::Emit => Wait::Emit,
        Waiting::Callback if subject == 1 => Wait::Lease,
        Waiting::Callback => Wait::Callback,
    })
}
