//! Verdicts in a lock's line.
//!
//! Whoever waits there keeps the lock from everybody else. So it waits only for a failure that could cancel it,
//! and leaves any other verdict with the lock, for those behind it.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use super::{Shared, Verdict};
use crate::frame::current;
use crate::job::{JobId, Kind, Node};

/// Which coroutines the failure of the code that dropped a handle can cancel.
#[derive(Clone, Default)]
pub(super) enum Reach {
    #[default]
    Nobody,
    /// Yet to be worked out, from the outermost node of the poll. One further in could finish first.
    From(Node),
    /// This node and its descendants.
    Under(JobId),
}

impl Shared {
    /// The highest node that the failure can cancel, if nothing handles it.
    pub(super) fn resolve_reach(&self) -> Option<JobId> {
        let reach = self.state.lock().reach.clone();
        let origin = match reach {
            Reach::Nobody => return None,
            Reach::From(origin) => origin,
            Reach::Under(top) => return Some(top),
        };
        let mut top = origin.id();
        for above in origin.lineage() {
            top = above.id();
            if !matches!(above.kind(), Kind::Block | Kind::Hop) && !above.state().fails_parent() {
                break;
            }
        }
        // The first answer stands: a later walk may have been cut short by the end of `origin`, which we keep.
        let mut state = self.state.lock();
        match state.reach {
            Reach::Under(first) => top = first,
            _ => state.reach = Reach::Under(top),
        }
        drop(state);
        Some(top)
    }
}

impl Verdict {
    fn while_open(&self) -> Weak<Weak<Shared>> {
        let mut state = self.0.state.lock();
        if !state.is_open {
            return Weak::new();
        }
        Arc::downgrade(state.while_open.get_or_insert_with(|| Arc::new(Arc::downgrade(&self.0))))
    }

    fn poll_if_in_reach(&self, cx: &Context<'_>) -> Poll<()> {
        let is_around_us = |top| {
            current::with_nearest_node(|node| {
                node.is_some_and(|node| node.lineage().any(|above| above.id() == top))
            })
        };
        if self.is_undecided() && self.0.resolve_reach().is_some_and(is_around_us) {
            return self.poll(cx);
        }
        Poll::Ready(())
    }
}

/// The verdicts that a lock's holders did not wait for. No method but the poll runs user code.
#[derive(Clone)]
pub(crate) struct Skipped {
    /// Each ends when its verdict closes, which a channel may keep for longer.
    verdicts: Vec<Weak<Weak<Shared>>>,
    /// Whether one that is no longer kept may have failed, while somebody who is still in line was being polled.
    may_have_failed: bool,
}

impl Skipped {
    /// Each waiter looks at them all. With this many it waits for the next, and skips no more.
    const MOST: usize = 16;

    pub(crate) const fn new() -> Self {
        Self { verdicts: Vec::new(), may_have_failed: false }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.verdicts.is_empty() && !self.may_have_failed
    }

    /// Whether one of them may still hold a waiter up.
    #[inline]
    pub(crate) fn may_be_open(&self) -> bool {
        self.verdicts.iter().any(|earlier| earlier.strong_count() > 0)
    }

    /// For a waiter that takes the lock, with the verdict on whoever served it.
    #[inline]
    pub(crate) fn update(&mut self, verdict: Option<&Verdict>, has_line: bool) {
        // Asked first, since one that is decided later is kept.
        let undecided = verdict.filter(|verdict| verdict.is_undecided());
        self.may_have_failed =
            has_line && (!self.is_empty() || verdict.is_some_and(Verdict::has_failed));
        self.verdicts.retain(|earlier| earlier.strong_count() > 0);
        if let Some(verdict) = undecided {
            self.add(verdict.while_open());
        }
    }

    fn add(&mut self, verdict: Weak<Weak<Shared>>) {
        // Readers that were served together have the same one.
        if self.verdicts.len() < Self::MOST
            && !self.verdicts.iter().any(|earlier| earlier.ptr_eq(&verdict))
        {
            self.verdicts.push(verdict);
        }
    }

    /// Like [`Verdict::poll_may_go_on`] for all of them, and for the `latest`, which is on whoever served the caller.
    pub(crate) fn poll_may_take_lock(
        &self,
        latest: Option<&Verdict>,
        has_paused: &mut bool,
        cx: &Context<'_>,
    ) -> Poll<()> {
        let mut kept = 0;
        for earlier in self.verdicts.iter().filter_map(|it| it.upgrade()?.upgrade()) {
            kept += 1;
            ready!(Verdict(earlier).poll_if_in_reach(cx));
        }
        if let Some(latest) = latest {
            ready!(if kept < Self::MOST { latest.poll_if_in_reach(cx) } else { latest.poll(cx) });
        }
        match latest {
            Some(latest) if self.is_empty() => latest.poll_unless_stopped(has_paused, cx),
            _ => current::poll_unless_stopped(has_paused, cx),
        }
    }
}
