//! What is fixed about a node when it is made.

use std::panic::Location;

use super::Env;
use crate::timer::NEVER;

/// A place in the user's source.
pub(crate) type Site = &'static Location<'static>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A child that runs in parallel.
    Child,
    /// A child that stays on the thread that launched it.
    Local,
    /// The block of `with_dispatcher`.
    Hop,
    /// Cleanup whose owner was dropped.
    Orphan,
    /// A child that its scope's own future polls.
    Borrowed,
    /// The job of `run_blocking` or of a test.
    Main,
    /// A job with no body: an `OwnedScope` or a `CompletableDeferred`.
    Owned,
    /// A scope, or another frame that needs a node.
    Block,
    /// One of the tops of the tree. It never finishes.
    Root,
}

impl Kind {
    #[inline]
    pub(super) fn from_number(number: u64) -> Self {
        match number {
            0 => Self::Child,
            1 => Self::Local,
            2 => Self::Hop,
            3 => Self::Orphan,
            4 => Self::Borrowed,
            5 => Self::Main,
            6 => Self::Owned,
            7 => Self::Block,
            _ => Self::Root,
        }
    }

    /// Whether it is a task that an executor polls.
    #[inline]
    pub(crate) fn is_dispatched(self) -> bool {
        matches!(self, Self::Child | Self::Local | Self::Hop | Self::Orphan)
    }

    /// Whether a dump lists it even if it is inside another coroutine.
    pub(crate) fn is_coroutine(self) -> bool {
        self.is_job() || self == Self::Orphan
    }

    /// Whether users see it as a `Job`.
    #[inline]
    pub(crate) fn is_job(self) -> bool {
        matches!(self, Self::Child | Self::Local | Self::Borrowed | Self::Main | Self::Owned)
    }
}

/// Where a task's error or panic goes.
#[derive(Clone, Copy)]
pub(crate) enum OnFailure {
    Report,
    /// In a scope whose children can only panic.
    PanicParent,
    FailParent,
    KeepForHandle,
}

impl OnFailure {
    /// Indexed by discriminant.
    pub(super) const ALL: [Self; 4] =
        [Self::Report, Self::PanicParent, Self::FailParent, Self::KeepForHandle];
}

/// When a child takes its first step.
#[doc(alias = "CoroutineStart")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// It is queued at once. If it is cancelled while it is queued, its body never runs.
    #[default]
    Default,
    /// It waits to be started, joined or awaited. It is cancelled once nobody can do that: when its
    /// last handle is dropped, or when nothing but unstarted children is left in its scope.
    Lazy,
    /// It is queued at once, and runs to its first suspension even if it is cancelled first.
    Atomic,
    /// It runs to its first suspension inside the launch call, even if it is cancelled, and then
    /// continues on its own dispatcher.
    Undispatched,
}

/// How a node hangs under its parent.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    /// Whether the parent waits for it. If not it is a *subscriber*: some future owns it, and it is
    /// listed only for cancellation and for dumps.
    pub(crate) is_awaited: bool,
    /// Whether the parent's cancellation stops here.
    pub(crate) is_shielded: bool,
}

impl Edge {
    pub(crate) const CHILD: Self = Self { is_awaited: true, is_shielded: false };
    pub(crate) const ORPHAN: Self = Self { is_awaited: true, is_shielded: true };

    #[inline]
    pub(crate) fn subscriber(is_shielded: bool) -> Self {
        Self { is_awaited: false, is_shielded }
    }
}

pub(crate) struct NodeOptions<'a> {
    pub(crate) kind: Kind,
    pub(crate) edge: Edge,
    pub(crate) on_failure: OnFailure,
    pub(crate) start: Start,
    pub(crate) is_background: bool,
    pub(crate) site: Site,
    /// `None` shares the parent's.
    pub(crate) env: Option<&'a Env>,
    /// For a group or a hop, on the environment's clock. A child has its scope's.
    pub(crate) deadline: u64,
}

impl<'a> NodeOptions<'a> {
    #[inline]
    pub(crate) fn new(kind: Kind, edge: Edge, site: Site, env: Option<&'a Env>) -> Self {
        let (on_failure, start) = (OnFailure::Report, Start::Default);
        Self { kind, edge, on_failure, start, is_background: false, site, env, deadline: NEVER }
    }
}
