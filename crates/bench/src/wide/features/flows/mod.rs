//! One operation is one value that enters an operator, or one read or write of a hot flow.

mod flowing;
mod streaming;

use std::hint::black_box;
use std::time::Duration;

use super::{Feature, numbers};
use crate::wide::run::sum_to;

/// Each side of a row is the function of the row's name, in `flowing` and in `streaming`.
macro_rules! rows {
    ($($sizing:ident $name:ident: $peer:literal,)*) => {
        &[$(Feature::$sizing(
            stringify!($name),
            |run| run.time(flowing::$name),
            $peer,
            |run| run.time(streaming::$name),
        )),*]
    };
}

pub(super) const FEATURES: &[Feature] = rows! {
    repeated state_set: "watch",
    repeated state_set_watched: "watch",
    repeated state_get: "watch",
    sized shared_flow: "broadcast(64)",
    sized shared_flow_waiting: "async-broadcast",
    sized buffer: "spawn, mpsc(64)",
    sized conflate: "spawn, watch",
    sized flow_on: "spawn, mpsc(64)",
    sized flow_on_io: "spawn_blocking, mpsc(64)",
    sized channel_flow: "join!, mpsc(64)",
    sized merge: "merge",
    sized zip: "zip",
    sized combine: "merge, filter_map",
    sized combine_five: "select_all, filter_map",
    sized flat_map: "flat_map",
    sized flat_map_merge: "flatten_unordered",
    sized flat_map_latest: "select! loop",
    sized try_map_latest: "select! loop",
    sized map_async: "then",
    sized take_while_async: "take_while",
    sized scan_async: "scan",
    sized fold_async: "fold",
    sized channel_merge: "merge of mpsc",
    sized map_concurrent: "buffered",
    sized map_unordered: "buffer_unordered",
    sized debounce: "select! loop",
    sized sample: "select! loop",
    sized throttle: "filter, Instant",
    sized batch: "chunks_timeout",
    sized flow_timeout: "timeout",
    sized with_cursor: "async-stream",
    sized into_stream: "async-stream",
};

const CAPACITY: usize = 64;
const AT_ONCE: usize = 16;
/// No run waits for this long.
const LONG: Duration = Duration::from_secs(3600);
const PERIOD: Duration = Duration::from_millis(1);

/// The numbers, hidden so that the compiler cannot replace a chain with a formula.
fn opaque(n: u64) -> impl Iterator<Item = u64> + Send + 'static {
    numbers(n).map(black_box)
}

/// The odd numbers and the even ones.
fn halves(n: u64) -> [impl Iterator<Item = u64> + Send + 'static; 2] {
    [1, 2].map(|first| (first..n + 1).step_by(2).map(black_box))
}

fn add(sum: u64, number: u64) -> u64 {
    sum + number
}

/// Folds values that may skip but must be in order, to the last.
fn later(last: u64, number: u64) -> u64 {
    assert!(number > last, "{number} came after {last}");
    number
}

/// For an operator whose last pair must be the last of both sides.
fn pair_verdict((left, right): (u64, u64)) -> u64 {
    assert_eq!(left, right);
    sum_to(left)
}
