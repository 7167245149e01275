//! Limited views of a dispatcher.

use std::sync::Arc;

use crate::job::{Dispatcher, Limit, Ref};

impl Dispatcher {
    /// A view of this dispatcher that runs at most `limit` coroutines at once, in the order that
    /// they became ready. It has no threads of its own, and needs no closing.
    ///
    /// Views together never exceed what this dispatcher allows, except that each view of
    /// [`io`](Self::io) has a quota of its own, beyond `io`'s. A suspended coroutine does not count,
    /// so a view limits threads in use, not requests in flight.
    ///
    /// # Panics
    /// If `limit` is zero, or this is [`unconfined`](Self::unconfined) or
    /// [`main_immediate`](Self::main_immediate).
    #[doc(alias = "limitedParallelism")]
    #[track_caller]
    #[must_use]
    pub fn limited_parallelism(&self, limit: usize) -> Self {
        assert!(limit > 0, "`limited_parallelism` needs a limit of at least 1");
        assert!(
            *self != Self::unconfined() && *self != Self::main_immediate(),
            "{self:?} runs coroutines inside their wakers, so its parallelism cannot be limited"
        );
        let outer = self.limit.clone().filter(|_| *self != Self::io());
        Self {
            executor: self.executor.clone(),
            limit: Some(Ref::Shared(Arc::new(Limit::new(limit, outer)))),
        }
    }
}
