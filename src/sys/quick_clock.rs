//! A clock for timing polls, which are often shorter than two readings of the system's.
//!
//! Where Linux keeps its own time by the processor's counter, it has checked that the counter is steady
//! and that the cores agree. There this reads the counter itself, and anywhere else the system's clock.
#![allow(unsafe_code)]

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::Instant;

/// The nanoseconds in 2^32 ticks of the counter. Zero until it is known, and where the counter is not used.
static SCALE: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction, which touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

fn calibrate() -> Option<u64> {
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
    scale.try_into().ok()
}

/// Nanoseconds since some time, and never zero. The first call may take 2 ms.
#[inline(always)]
pub(crate) fn now() -> u64 {
    match SCALE.load(Ordering::Relaxed) {
        0 => now_without_scale(),
        scale => scaled_ticks(scale),
    }
}

#[inline(always)]
fn scaled_ticks(scale: u64) -> u64 {
    ((u128::from(ticks()) * u128::from(scale)) >> 32) as u64
}

#[inline(never)]
fn now_without_scale() -> u64 {
    static CLOCK: LazyLock<(Instant, Option<u64>)> = LazyLock::new(|| {
        (Instant::now(), calibrate().inspect(|&scale| SCALE.store(scale, Ordering::Relaxed)))
    });
    CLOCK.1.map_or_else(|| CLOCK.0.elapsed().as_nanos() as u64 + 1, scaled_ticks)
}
