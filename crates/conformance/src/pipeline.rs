//! Builds and collects a case's flow, through coscope's public API only.

use std::time::Duration;

use coscope::flow::{BoxFlow, Flow, flow};
use coscope::{FailureHandler, TimedOut, delay, finally, with_context};

use crate::case::{Source, Stage};
use crate::trace::Trace;

#[derive(Debug)]
struct Tag(String);

impl From<TimedOut> for Tag {
    fn from(_: TimedOut) -> Self {
        Self("timeout".to_owned())
    }
}

type Values = BoxFlow<'static, i64, Tag>;

pub(crate) async fn run(stage: &Stage, collector_ms: u64, trace: Trace) -> Result<(), String> {
    let collecting = build(stage, &trace)
        .for_each_async(|value| trace.record_and_wait(format!("got {value}"), collector_ms));
    let for_handler = trace.clone();
    // Kotlin attaches a later failure to the first, so a flow's trace has no event for one.
    let handler = FailureHandler::new(move |failure| {
        if failure.downcast_ref::<Tag>().is_none() {
            for_handler.record(failure.to_string());
        }
    });
    with_context(handler, collecting).await.map_err(|Tag(tag)| tag)
}

fn mix(a: i64, b: i64) -> i64 {
    (a * 31 + b) % 10007
}

fn build(stage: &Stage, trace: &Trace) -> Values {
    let ms = Duration::from_millis;
    let up = |stage| build(stage, trace);
    let inner = |source: &Source| {
        let (source, trace) = (source.clone(), trace.clone());
        move |outer| emitting(source.clone(), outer, trace.clone())
    };
    let trace = trace.clone();
    match *stage {
        Stage::Source(ref source) => inner(source)(0),
        Stage::Map(ref f, n) => up(f).map(move |value| value % n).boxed(),
        Stage::Filter(ref f, n) => up(f).filter(move |value| value % n != 0).boxed(),
        Stage::Slow(ref f, wait) => up(f).on_each_async(move |_| delay(ms(wait))).boxed(),
        Stage::Take(ref f, n) => up(f).take(n).boxed(),
        Stage::Skip(ref f, n) => up(f).skip(n).boxed(),
        Stage::Distinct(ref f) => up(f).distinct_until_changed().boxed(),
        Stage::Scan(ref f) => up(f).scan(0, mix).boxed(),
        Stage::Chunked(ref f, n) => up(f).chunked(n).map(|chunk| chunk.iter().sum()).boxed(),
        Stage::Buffer(ref f, n, policy) => up(f).buffer_with(n, policy.into()).boxed(),
        Stage::Conflate(ref f) => up(f).conflate().boxed(),
        Stage::Debounce(ref f, quiet) => up(f).debounce(ms(quiet)).boxed(),
        Stage::Sample(ref f, period) => up(f).sample(ms(period)).boxed(),
        Stage::Timeout(ref f, limit) => up(f).timeout(ms(limit)).boxed(),
        Stage::Catch(ref f, value) => up(f)
            .catch(async move |Tag(tag), out| {
                trace.record(format!("caught {tag}"));
                out.emit(value).await;
                Ok(())
            })
            .boxed(),
        Stage::Retry(ref f, n) => up(f)
            .retry_when(move |Tag(tag), retries| {
                (retries < n).then(|| {
                    trace.record(format!("retry {tag}"));
                    Duration::ZERO
                })
            })
            .boxed(),
        Stage::Zip(ref f, ref g) => up(f).zip(up(g)).map(|(a, b)| mix(a, b)).boxed(),
        Stage::Combine(ref f, ref g) => up(f).combine(up(g)).map(|(a, b)| mix(a, b)).boxed(),
        Stage::Merge(ref f, ref g) => up(f).merge(up(g)).boxed(),
        Stage::FlatMapConcat(ref f, ref source) => up(f).flat_map(inner(source)).boxed(),
        Stage::FlatMapLatest(ref f, ref source) => up(f).flat_map_latest(inner(source)).boxed(),
        Stage::FlatMapMerge(ref f, ref source, limit) => {
            up(f).flat_map_merge(limit, inner(source)).boxed()
        }
    }
}

fn emitting(source: Source, outer: i64, trace: Trace) -> Values {
    let ms = Duration::from_millis;
    let Source { tag, values, end_ms, error, cleanup_ms } = source;
    flow(move |out| {
        let body = async move {
            for (wait, value) in values {
                delay(ms(wait)).await;
                out.emit(mix(outer, value)).await;
            }
            delay(ms(end_ms)).await;
            error.map_or(Ok(()), |tag| Err(Tag(tag)))
        };
        finally(body, async move {
            delay(ms(cleanup_ms)).await;
            trace.record(format!("{tag} closed"));
        })
    })
    .boxed()
}
