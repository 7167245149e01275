//! A clock for timing polls, which are often shorter than two readings of the system's.
//!
//! Where Linux keeps its own time by the processor's counter, it has checked that the counter is steady
//! and that the cores agree. There this reads the counter itself, and anywhere else the system's clock.
#![allow(unsafe_code)]

use std::sync::LazyLock;
use std::time::Duration;

use super::Instant;

struct Clock {
    origin: Instant,
    /// The counter at about then, and the nanoseconds in 2^32 of its ticks.
    counter: Option<(u64, u64)>,
}

static CLOCK: LazyLock<Clock> =
    LazyLock::new(|| Clock { origin: Instant::now(), counter: calibrate() });

#[inline(always)]
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction, which touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

fn calibrate() -> Option<(u64, u64)> {
    const SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    if !cfg!(target_arch = "x86_64") || std::fs::read_to_string(SOURCE).ok()?.trim() != "tsc" {
        return None;
    }
    // The closest of a few pairs of readings, since the thread may lose its core inside one.
    let read_both = || {
        let pairs = (0..8).map(|_| (ticks(), Instant::now(), ticks()));
        pairs.min_by_key(|&(before, _, after)| after.wrapping_sub(before))
    };
    let (first, began, _) = read_both()?;
    std::thread::sleep(Duration::from_millis(2));
    let (last, ended, _) = read_both()?;
    let scale = ((ended - began).as_nanos() << 32).checked_div(last.checked_sub(first)?.into())?;
    Some((first, scale.try_into().ok()?))
}

/// Nanoseconds since some time, and never zero. The first call may take 2 ms.
#[inline(always)]
pub(crate) fn now() -> u64 {
    let clock = &*CLOCK;
    let nanos = match clock.counter {
        Some((first, scale)) => {
            (u128::from(ticks().saturating_sub(first)) * u128::from(scale)) >> 32
        }
        None => clock.origin.elapsed().as_nanos(),
    };
    nanos as u64 + 1
}
