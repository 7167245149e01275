//! `sys::tokio` for a page, which has no tokio. Its event loop answers as a runtime that is always entered,
//! never ends, and has the real clock.

use std::convert::Infallible;

use super::IS_BLOCKED;
use crate::sys::Instant;

#[derive(Clone)]
pub(crate) struct Handle;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Id;

pub(crate) type EnterGuard<'a> = &'a Handle;

impl Handle {
    pub(crate) fn try_current() -> Result<Self, Infallible> {
        Ok(Self)
    }

    pub(crate) fn id(&self) -> Id {
        Id
    }
}

pub(crate) fn side_runtime() -> &'static Handle {
    &Handle
}

pub(crate) fn enter(runtime: &Handle) -> Option<EnterGuard<'_>> {
    Some(runtime)
}

pub(crate) fn is_on_closing_worker() -> bool {
    false
}

pub(crate) fn now() -> Instant {
    Instant::now()
}

/// Only a test in virtual time blocks a page.
pub(crate) fn block_in_place<T>(f: impl FnOnce() -> T) -> Option<T> {
    let was_blocked = IS_BLOCKED.replace(true);
    let output = f();
    IS_BLOCKED.set(was_blocked);
    Some(output)
}
