//! Ending a pipeline without losing the work that is under way.

use std::future::{pending, ready};

use coscope::flow::{self, Flow, Never, flow};
use coscope::test::{assert_emits, timed};
use coscope::{delay, finally};

use crate::support::{Log, ms};

/// Emits 1, 2 and 3, 10 ms apart, and then nothing. Closing takes 5 ms.
fn source(log: &Log) -> impl Flow<Item = u32, Error = Never> + use<> {
    let closed = log.after(5, "closed");
    flow(async |out| {
        let numbers = async {
            for number in 1..=3 {
                delay(ms(10)).await;
                out.emit(number).await;
            }
            pending::<()>().await
        };
        finally(numbers, closed).await
    })
}

async fn slowly<T>(value: T) -> T {
    delay(ms(100)).await;
    value
}

#[coscope::test]
async fn take_until_stops_an_idle_source_and_lets_the_stages_below_finish() {
    let log = Log::new();
    let rows = source(&log).take_until(delay(ms(50))).map_concurrent(8, slowly);
    assert_emits(timed(rows.batch(100, ms(1000))), [(130, vec![1, 2, 3])]).await;
    assert_eq!(log.timed(), ["closed@55"]);
}

#[coscope::test]
async fn take_until_lets_a_busy_collector_finish_its_value() {
    let log = Log::new();
    assert_emits(timed(source(&log).take_until(delay(ms(50))).map_async(slowly)), [(110, 1)]).await;
    assert_eq!(log.timed(), ["closed@115"]);
}

#[coscope::test]
async fn take_until_starts_nothing_after_its_signal_and_passes_other_endings_on() {
    assert_emits(flow::iter(0..).take_until(ready(())), [0; 0]).await;
    assert_emits(flow::iter(0..).take_until(pending::<()>()).chain(flow::iter([9])).take(1), [0])
        .await;
    let failing = flow::fail::<u8, _>("broken").take_until(pending::<()>());
    assert_eq!(failing.to_vec().await, Err("broken"));
}

#[coscope::test]
async fn calls_under_way_finish_before_an_upstream_failure() {
    let rows = flow::iter([1, 2, 3]).chain(flow::fail("bad line")).map_concurrent(8, slowly);
    let marked = rows.catch(async |_, out| out.emit(0).await);
    assert_emits(timed(marked), [(100, 1), (100, 2), (100, 3), (100, 0)]).await;
}
