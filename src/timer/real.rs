//! The wall clock, in nanoseconds.

use std::sync::LazyLock;
use std::time::Duration;

use super::to_nanos;
use crate::sys::Instant;

/// The reading at [`ORIGIN`]. It is two years, since a paused clock may be behind the real one.
pub(super) const START: u64 = 1 << 56;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

#[inline]
pub(super) fn now() -> u64 {
    nanos_at(Instant::now())
}

#[inline]
pub(super) fn nanos_at(instant: Instant) -> u64 {
    match instant.checked_duration_since(*ORIGIN) {
        Some(since) => START.saturating_add(to_nanos(since)),
        None => START.saturating_sub(to_nanos(*ORIGIN - instant)),
    }
}

pub(super) fn instant_at(nanos: u64) -> Instant {
    let apart = Duration::from_nanos(nanos.abs_diff(START));
    if nanos >= START { *ORIGIN + apart } else { *ORIGIN - apart }
}
