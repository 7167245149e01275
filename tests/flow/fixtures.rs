//! Flows that keep to a timetable, and collectors that record what they get.

use std::fmt::Debug;
use std::future::pending;

use coscope::flow::{self, Flow, Never, flow};
use coscope::{Outcome, delay, finally, time};

use crate::support::{Log, ms};

pub(crate) type Fault = &'static str;

pub(crate) async fn after<T>(millis: u64, value: T) -> T {
    delay(ms(millis)).await;
    value
}

/// Emits each value at its time, counted from the start of the collection, and ends at `end`.
pub(crate) fn timetable<T: Clone + Send + Sync + 'static>(
    values: &[(T, u64)],
    end: u64,
) -> impl Flow<Item = T, Error = Never> + Clone + Send + Sync + use<T> {
    let values = values.to_vec();
    flow(move |out| async move {
        let start = time::now();
        let until = |at| delay((start + ms(at)).saturating_duration_since(time::now()));
        for (value, at) in values {
            if time::now() < start + ms(at) {
                until(at).await;
            }
            out.emit(value).await;
        }
        if time::now() < start + ms(end) {
            until(end).await;
        }
    })
}

/// Like [`timetable`], but it ends in the failure `broken`.
pub(crate) fn breaking<T: Clone + Send + Sync + 'static>(
    values: &[(T, u64)],
    end: u64,
) -> impl Flow<Item = T, Error = Fault> + Clone + Send + Sync + use<T> {
    timetable(values, end).chain(flow::fail("broken"))
}

/// Emits 1, 2 and so on, one every 200 ms. Its cleanup takes 50 ms, and records `off`.
pub(crate) fn sensor(
    log: &Log,
) -> impl Flow<Item = u32, Error = Never> + Clone + Send + Sync + use<> {
    let log = log.clone();
    flow(move |out| {
        let readings = async move {
            for reading in 1.. {
                out.emit(after(200, reading).await).await;
            }
        };
        finally(readings, log.after(50, "off"))
    })
}

/// Waits to be cancelled, and then cleans up for `millis` and records `text`.
pub(crate) fn holder<T>(log: &Log, millis: u64, text: &str) -> impl Future<Output = T> + use<T> {
    finally(pending(), log.after(millis, text))
}

/// When each value reaches a collector that then takes `busy` ms, and when and how the flow ends.
pub(crate) async fn trace(flow: impl Flow<Item: Debug>, busy: u64) -> String {
    let log = Log::new();
    let (events, mut ending) = (&log, "end");
    let collect = async |value| {
        events.push(format!("{value:?}").replace(['"', '\'', ' '], ""));
        if busy > 0 {
            delay(ms(busy)).await;
        }
    };
    let noted = flow.catch(|_, _| {
        ending = "failed";
        async {}
    });
    noted.for_each_async(collect).await;
    log.push(ending);
    log.timed().join(" ")
}

pub(crate) fn describe(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Completed(()) => "completed".into(),
        Outcome::Failed(_) => "failed".into(),
        Outcome::Panicked(_) => "panicked".into(),
        Outcome::Cancelled(cancelled) => format!("{:?}", cancelled.cause()),
    }
}
