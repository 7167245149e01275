//! What a program is made of. A bare number is a count of yields, unless it is named.

use std::sync::Arc;

use coscope::Start;

pub(crate) type Step = Arc<Op>;

/// The last is a semaphore with two permits, and the others are mutexes.
pub(crate) const LOCKS: usize = 3;

#[derive(Debug)]
pub(crate) enum Op {
    Yield(u8),
    /// Keeps the thread for long enough that other work is stolen from it.
    Spin,
    Delay,
    /// Never ends, so it stands only where cancellation is certain.
    Park,
    Fail,
    Panic,
    Then(Step, Step),
    /// Receives an error or a panic, and goes on.
    Catch(Step),
    Lock(usize, Step),
    Scope(ScopeKind, Vec<Child>, Step),
    Group(GroupKind, Vec<Step>),
    Block(BlockKind, Step),
    Finally {
        body: Step,
        cleanup: Step,
    },
    Using {
        acquire: Step,
        body: Step,
        release: Step,
    },
    /// Another crate's select drops the step after so many yields.
    ForeignDrop(u8, Step),
    /// The step is kept, and polled by one impatient block after another. None may harm it.
    Kept(Lending, GiveUpBy, Step),
    /// Several children await the step, and each gives up after so many yields. Then the parent does.
    Shared(Vec<(Threads, u8)>, Step),
    Channel {
        capacity: usize,
        senders: Vec<Party>,
        receivers: Vec<Party>,
    },
    /// Launches that race with the end of their scope, which comes after so many yields.
    LateLaunches {
        drains: bool,
        ends_after: u8,
        launchers: Vec<Launcher>,
    },
    Collect(Pipe, Terminal),
    Share(Pipe, Sharing, Vec<Subscriber>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ScopeKind {
    Plain,
    Try,
    Supervisor,
    TrySupervisor,
    Owned,
}

#[derive(Debug)]
pub(crate) struct Child {
    pub(crate) home: Home,
    pub(crate) start: Start,
    pub(crate) is_background: bool,
    pub(crate) handle: Handle,
    pub(crate) cancel_after: Option<u8>,
    pub(crate) step: Step,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Home {
    Borrowed,
    Inherited,
    On(Threads),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Threads {
    Cpu,
    Io,
    CpuView,
    IoView,
    Unconfined,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Handle {
    Launched,
    Awaited,
    Unread,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum GroupKind {
    Join,
    TryJoin,
    Race,
    RaceOk,
    Select,
    FanOut,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum BlockKind {
    Hop(Threads),
    Timeout { millis: u64 },
    NonCancellable,
    DeferCancellation,
    UnwindOnDrop,
    Restarting,
}

#[derive(Debug)]
pub(crate) struct Launcher {
    pub(crate) threads: Threads,
    pub(crate) is_inside: bool,
    pub(crate) after: u8,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Lending {
    /// As `&mut`.
    Directly,
    /// As the `next` of a `FuturesUnordered`.
    InSet,
    /// Inside an `async` block, with `resumable`.
    Resumable,
}

/// One end of a channel. It gives each operation up once before it waits for good.
#[derive(Debug)]
pub(crate) struct Party {
    pub(crate) threads: Threads,
    pub(crate) gives_up: GiveUpBy,
    pub(crate) patience: u8,
    pub(crate) after_each: Step,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum GiveUpBy {
    Race,
    Select,
    Timeout,
    Drop,
}

/// A cold flow.
pub(crate) type Pipe = Arc<Stage>;

#[derive(Debug)]
pub(crate) enum Stage {
    Iter { values: usize },
    Block { values: usize, before_each: Step },
    ChannelFlow { values: usize, producers: Vec<Threads> },
    Map(Pipe, Step),
    MapConcurrent(Pipe, Step),
    MapUnordered(Pipe, Step),
    Buffer { upstream: Pipe, capacity: usize },
    Conflate(Pipe),
    FlowOn(Pipe, Threads),
    Take { upstream: Pipe, values: usize },
    Catch(Pipe),
    OnCompletion(Pipe, Step),
    Debounce(Pipe),
    Batch(Pipe),
    Pair(Pairing, Pipe, Pipe),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Pairing {
    Chain,
    Merge,
    Zip,
    Combine,
    FlatMap,
    FlatMapMerge,
    FlatMapLatest,
}

#[derive(Debug)]
pub(crate) enum Terminal {
    ForEach(Step),
    ForEachLatest(Step),
    First,
    Cursor { values: usize, after_each: Step },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Sharing {
    Emit { buffer: usize },
    Eagerly,
    Lazily,
    State,
}

#[derive(Debug)]
pub(crate) struct Subscriber {
    pub(crate) threads: Threads,
    pub(crate) values: usize,
    pub(crate) after_each: Step,
}

impl Stage {
    /// How many values it emits if it completes, where that does not depend on the schedule.
    pub(crate) fn length(&self) -> Option<usize> {
        match self {
            Self::Iter { values } | Self::Block { values, .. } => Some(*values),
            Self::ChannelFlow { values, producers } => Some(values * producers.len()),
            Self::Map(upstream, _)
            | Self::MapConcurrent(upstream, _)
            | Self::MapUnordered(upstream, _)
            | Self::Buffer { upstream, .. }
            | Self::FlowOn(upstream, _)
            | Self::OnCompletion(upstream, _)
            | Self::Batch(upstream) => upstream.length(),
            Self::Take { upstream, values } => Some(upstream.length()?.min(*values)),
            Self::Conflate(_) | Self::Catch(_) | Self::Debounce(_) => None,
            Self::Pair(pairing, left, right) => match pairing {
                Pairing::Chain | Pairing::Merge => Some(left.length()? + right.length()?),
                Pairing::Zip => Some(left.length()?.min(right.length()?)),
                Pairing::FlatMap | Pairing::FlatMapMerge => Some(left.length()? * right.length()?),
                Pairing::Combine | Pairing::FlatMapLatest => None,
            },
        }
    }
}
