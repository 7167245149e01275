//! Walking the job tree into a list of coroutines. It stops nobody, so it is not of one instant.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, vec};

use super::{Coroutine, CoroutineState, Function, Wait, calls, locks};
use crate::context::{Dispatcher, Name};
use crate::job::{Doing, Flags, Host, JobId, Node, Times, Waiting};

const MOST_WAITS: usize = 8;
const NANOS_PER_MILLI: u64 = 1_000_000;

/// Lists the coroutines in and under `tops`, each before its children. One with no listed child is
/// left out unless it is `wanted`.
pub(crate) fn snapshot(mut tops: Vec<Node>, wanted: fn(&Coroutine) -> bool) -> Vec<Coroutine> {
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
    name: Option<Name>,
    dispatcher: Arc<str>,
    times: Times,
    deadline: Option<u64>,
    /// Where the traced calls so far are in `chains`, unless there are none.
    chain: Option<usize>,
    /// Whether its coroutine waits for the children of this node, or of one around it.
    awaits_children: bool,
}

#[derive(Default)]
struct Walk {
    listed: Vec<Coroutine>,
    /// A frame can change its parent during the walk, and so be met twice.
    frames: HashSet<JobId>,
    /// The job that each task on another dispatcher works for.
    hops: HashMap<JobId, JobId>,
    chains: Vec<Arc<[&'static Function]>>,
    extended: HashMap<(Option<usize>, u16), usize>,
    /// The latest of each, since neighbours nearly always share them.
    dispatcher: Option<(Dispatcher, Arc<str>)>,
    times: Option<(Arc<dyn Host>, Times)>,
}

impl Walk {
    fn visit(&mut self, node: &Node, outer: &Around) -> Option<Level> {
        let (flags, doing) = (node.flags(), node.doing());
        let is_new = flags.contains(Flags::TASK) || self.frames.insert(node.id());
        if flags.contains(Flags::FINISHED) || !is_new {
            return None;
        }
        let children = node.children_gradually();
        let is_heir = flags.contains(Flags::TASK | Flags::SHIELD);
        let opened = flags.contains(Flags::JOB) || is_heir || outer.owner.is_none();
        let is_inert = doing.waiting == Waiting::NeverPolled && children.is_empty();
        if is_inert && !flags.intersects(Flags::JOB | Flags::TASK) {
            return None;
        }

        let mut around = outer.clone();
        if flags.contains(Flags::OWNS_ENV) || outer.owner.is_none() {
            self.read_env(node, &mut around)?;
        }
        let inherited = || match outer.owner {
            _ if flags.contains(Flags::SHIELD) => None,
            Some(_) => outer.deadline,
            None => node.lineage().nth(1)?.own_deadline(),
        };
        around.deadline = node.own_deadline().or_else(inherited).filter(|&at| at != u64::MAX);
        if opened {
            self.open(node, flags, &around);
            (around.chain, around.awaits_children) = (None, false);
            around.owner = Some(self.listed.len() - 1);
        }
        if doing.call != 0 {
            around.chain = Some(self.extend_chain(around.chain, doing.call));
        }

        let owner = &mut self.listed[around.owner?];
        if flags.contains(Flags::TASK) && !opened {
            (owner.hop, owner.dispatcher) = (Some(node.id()), around.dispatcher.clone());
            self.hops.insert(node.id(), owner.id);
        }
        if opened || flags.contains(Flags::TASK) {
            let is_queued_hop = !opened && doing.waiting == Waiting::NeverPolled;
            let state = if is_queued_hop { CoroutineState::Ready } else { state(flags, doing) };
            owner.state = owner.state.max(state);
        }
        // An empty `OwnedScope` has nothing to unwind, however long it is kept.
        if flags.contains(Flags::CANCELLED) && !(is_inert && flags.contains(Flags::HOLD)) {
            owner.unwinding.get_or_insert(node.id());
        }
        if let Some(deadline) = around.deadline {
            let left = Duration::from_nanos(deadline.saturating_sub(around.times.now));
            owner.time_left = Some(owner.time_left.map_or(left, |earlier| earlier.min(left)));
        }
        if let Some(calls) = around.chain.map(|chain| &self.chains[chain])
            && calls.len() > owner.calls.len()
        {
            owner.calls = calls.clone();
        }
        let cleanup = (doing.is_cleanup || (is_heir && opened)).then_some(Wait::Cleanup);
        for wait in cleanup.into_iter().chain(wait(flags, doing, &children, around.times)) {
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
        self.dispatcher.take_if(|(known, _)| known != env.dispatcher());
        let describe = || (env.dispatcher().clone(), format!("{:?}", env.dispatcher()).into());
        around.dispatcher = self.dispatcher.get_or_insert_with(describe).1.clone();
        self.times.take_if(|(known, _)| !ptr::addr_eq(&**known, &*env.host));
        around.times = self.times.get_or_insert_with(|| (env.host.clone(), env.host.times())).1;
        around.name = env.is_named.then(|| env.context.get().cloned()).flatten();
        Some(())
    }

    fn open(&mut self, node: &Node, flags: Flags, around: &Around) {
        let parent = around.owner.map(|parent| &self.listed[parent]);
        let is_borrowed_top = parent.is_none() && !flags.contains(Flags::TASK);
        let is_inline = (is_borrowed_top || flags.intersects(Flags::HOLD | Flags::LOCAL))
            && node.doing().waiting != Waiting::NeverPolled;
        let dispatcher = match parent {
            _ if is_inline => "caller".into(),
            Some(parent) if !flags.contains(Flags::TASK) => parent.dispatcher.clone(),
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
            cancelled: flags.contains(Flags::CANCELLED),
            time_left: None,
            waits: Vec::new(),
            calls: Arc::default(),
            unwinding: None,
            is_awaited: around.awaits_children,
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

    /// A lock knows only which task took it.
    fn name_holders_by_job(&mut self) {
        for wait in self.listed.iter_mut().flat_map(|coroutine| &mut coroutine.waits) {
            if let Wait::Lock { holder: Some(id), .. } | Wait::Permit { untaken_by: Some(id), .. } =
                wait
            {
                *id = self.hops.get(id).copied().unwrap_or(*id);
            }
        }
    }
}

fn state(flags: Flags, doing: Doing) -> CoroutineState {
    match doing.waiting {
        _ if doing.is_running => CoroutineState::Running,
        Waiting::NeverPolled if !flags.intersects(Flags::HOLD | Flags::BODY_DONE) => {
            CoroutineState::New
        }
        Waiting::BodyEnded | Waiting::NeverPolled => CoroutineState::Suspended,
        _ if flags.contains(Flags::ACTIVE) => CoroutineState::Ready,
        _ => CoroutineState::Suspended,
    }
}

/// What a node itself waits for, apart from the frames inside it.
fn wait(flags: Flags, doing: Doing, children: &[Node], times: Times) -> Option<Wait> {
    let has_child =
        |matches: fn(Flags) -> bool| children.iter().any(|child| matches(child.flags()));
    let subject = doing.subject;
    Some(match doing.waiting {
        _ if doing.is_running => return None,
        Waiting::NeverPolled if flags.contains(Flags::JOB | Flags::HOLD) => Wait::Owner,
        Waiting::NeverPolled if !flags.contains(Flags::BODY_DONE) => return None,
        Waiting::NeverPolled | Waiting::BodyEnded
            if has_child(|child| child.contains(Flags::JOB)) =>
        {
            Wait::Children
        }
        Waiting::NeverPolled | Waiting::BodyEnded if !children.is_empty() => Wait::Cleanup,
        Waiting::NeverPolled | Waiting::BodyEnded | Waiting::Sibling => return None,
        Waiting::Unknown if has_child(|child| child.contains(Flags::HOLD)) => return None,
        Waiting::Unknown | Waiting::Foreign => Wait::Other,
        Waiting::Delay => {
            let left = subject.saturating_sub(times.timers.div_ceil(NANOS_PER_MILLI));
            Wait::Delay {
                remaining: (subject != Waiting::LARGEST_SUBJECT)
                    .then(|| Duration::from_millis(left)),
            }
        }
        Waiting::Receive => Wait::Receive { channel: subject },
        Waiting::Send => Wait::Send { channel: subject },
        Waiting::Lock => match locks::look_up(subject)? {
            (held, true) => Wait::Lock {
                lock: subject,
                holder: held.id(),
                untaken: held.is_untaken(),
                owned: held.is_movable(),
            },
            (held, false) => Wait::Permit {
                semaphore: subject,
                untaken_by: held.id().filter(|_| held.is_untaken()),
            },
        },
        Waiting::Job => Wait::Job { job: JobId::new(subject)? },
        Waiting::Select => Wait::Select,
        Waiting::Subscription => Wait::Subscription,
        Waiting::Emit => Wait::Emit,
        Waiting::Callback => Wait::Callback,
    })
}
