//! What lets exactly one clause of a `select` take effect.
//!
//! - *Claim first*: another party completes a waiting clause only after moving its claim from `OPEN` to that
//!   clause's number. The `select` itself completes one only while it holds the claim `SHUT`.
//! - *Never wait*: a party that finds the claim taken drops the waiter from its line, and does not wait. The
//!   `select` lines its clauses up again after it reopens the claim, so no wake-up is lost.

use std::sync::Arc;

use crate::sys::sync::{AtomicUsize, Ordering};

const OPEN: usize = usize::MAX;
const SHUT: usize = usize::MAX - 1;

pub(crate) struct Claim(Arc<AtomicUsize>);

/// One clause's right to be chosen.
#[derive(Clone)]
pub struct Ticket {
    claim: Arc<AtomicUsize>,
    clause: usize,
}

impl Claim {
    pub(crate) fn new() -> Self {
        Self(Arc::new(AtomicUsize::new(SHUT)))
    }

    /// Only while it is shut.
    pub(crate) fn open(&self) {
        self.0.store(OPEN, Ordering::Release);
    }

    /// Gives the clause that another party has completed, if one has.
    pub(crate) fn shut(&self) -> Option<usize> {
        Some(self.0.swap(SHUT, Ordering::AcqRel)).filter(|&clause| clause < SHUT)
    }

    pub(crate) fn ticket(&self, clause: usize) -> Ticket {
        Ticket { claim: self.0.clone(), clause }
    }
}

impl Ticket {
    pub(super) fn redeem(&self) -> bool {
        self.claim.compare_exchange(OPEN, self.clause, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }
}
