//! `sys::coop` for a page, where there is no budget of tokio's, and the browser is the reactor.

pub(crate) use super::{
    has_time as may_go_on, wake_when_there_is_time as wake_after_reactor,
    wake_when_there_is_time as wake_after_yield,
};

pub(crate) fn has_budget_remaining() -> bool {
    true
}

pub(crate) enum Refund {}

impl Refund {
    pub(crate) fn begin() -> Option<Self> {
        None
    }

    pub(crate) fn forgo(&self) {}
}

pub(crate) fn with_budget<T>(poll: impl FnOnce() -> T) -> T {
    poll()
}

pub(crate) use with_budget as without_budget;
