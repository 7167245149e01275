//! Asserting on flows.

use std::fmt::Debug;
use std::panic::Location;

use crate::flow::{Flow, FlowError};
use crate::time::now;

/// Pairs each value with the milliseconds since this call.
pub fn timed<F, T>(flow: F) -> impl Flow<Item = (u64, T), Error = F::Error>
where
    F: Flow<Item = T>,
{
    let start = now();
    flow.map(move |value| ((now() - start).as_millis() as u64, value))
}

/// Collects `flow`, and asserts that it emits exactly `expected` and completes. For one that never
/// ends, use [`take`](Flow::take).
///
/// ```
/// use coscope::channel::Overflow;
/// use coscope::flow::{self, Flow};
/// use coscope::test::{assert_emits, run_test, timed};
/// use std::time::Duration;
///
/// run_test(async {
///     let paced = flow::iter(['a', 'b']).throttle(Duration::from_millis(100), Overflow::Wait);
///     assert_emits(timed(paced), [(0, 'a'), (100, 'b')]).await;
/// });
/// ```
///
/// # Panics
/// At the first value that differs or is one too many, and if the flow ends too soon or fails.
///
/// # Cancellation
/// The flow is cancelled, and nothing is asserted.
#[track_caller]
pub fn assert_emits<T: PartialEq<U> + Debug, U: Debug, E: FlowError>(
    flow: impl Flow<Item = T, Error = E>,
    expected: impl IntoIterator<Item = U>,
) -> impl Future<Output = ()> {
    let (site, expected) = (Location::caller(), Vec::from_iter(expected));
    async move {
        let mut got = Vec::new();
        let mut rest = expected.iter();
        let up_to_a_surprise =
            flow.take_while_inclusive(|value| rest.next().is_some_and(|next| value == next));
        let mut failure = None;
        let gathered = up_to_a_surprise.map(|value| got.push(value));
        let caught = gathered.catch(async |error, _| failure = Some(error.hold().into_text()));
        caught.for_each(drop).await;
        let failure = failure.map(|error| format!(", and then {error}"));
        assert!(
            failure.is_none() && got == expected,
            "the flow at {site} emitted {got:?}{}\n  expected {expected:?}",
            failure.unwrap_or_default(),
        );
    }
}
