//! Every kind of operator, ended in every way: cleanup is awaited, failures arrive once, and values
//! are dropped.

use std::pin::pin;
use std::sync::Arc;

use coscope::channel::Overflow;
use coscope::flow::{self, BoxFlow, Flow, channel_flow, flow};
use coscope::{Dispatcher, Name, delay, finally, scope, with_context, with_timeout};
use futures_util::future::select;

use crate::fixtures::{Fault, after, holder, sensor};
use crate::support::{Log, ms, panic_message};

/// Its count tells how many values are alive.
type Token = Arc<()>;
type Tokens = BoxFlow<'static, Token, Fault>;
type Operator = fn(Tokens) -> Tokens;

/// These hand each value over within the upstream's emit.
const LOCKSTEP: &[(&str, Operator)] = &[
    ("none", |f| f),
    ("map", |f| f.map(|token| token).boxed()),
    ("map_async", |f| f.map_async(|token| after(1, token)).boxed()),
    ("transform", |f| f.transform(|token, out| out.emit(token)).boxed()),
    ("flat_map", |f| f.flat_map(|token| flow(|out| out.emit(token))).boxed()),
    ("inner", |f| flow::iter([f]).flat_map(|f| f).boxed()),
    ("emit_all", |f| flow(|out| out.emit_all(f)).boxed()),
    ("on_start", |f| f.on_start(async |_| {}).boxed()),
    ("on_completion", |f| f.on_completion(async |_| {}).boxed()),
    ("catch", |f| f.catch(async |error, _| Err(error)).boxed()),
    ("map_err", |f| f.map_err(|error| error).boxed()),
    ("retry", |f| f.retry(0).boxed()),
    ("zip first", |f| f.zip(flow::iter(0..)).map(|pair| pair.0).boxed()),
];

const AHEAD: &[(&str, Operator)] = &[
    ("buffer", |f| f.buffer(2).boxed()),
    ("conflate", |f| f.conflate().boxed()),
    ("flow_on io", |f| f.flow_on(Dispatcher::io()).boxed()),
    ("flow_on name", |f| f.flow_on(Name::new("other")).boxed()),
    ("map_concurrent", |f| f.map_concurrent(2, |token| after(1, token)).boxed()),
    ("map_latest", |f| f.map_latest(|token| after(1, token)).boxed()),
    ("merge", |f| f.merge(flow::empty()).boxed()),
    ("merged inner", |f| flow::iter([f]).flat_map_merge(2, |f| f).boxed()),
    ("latest inner", |f| flow::iter([f]).flat_map_latest(|f| f).boxed()),
    ("zip second", |f| flow::iter(0..).zip(f).map(|pair| pair.1).boxed()),
    ("combine", |f| f.combine(flow::iter([0])).map(|pair| pair.0).boxed()),
    ("debounce", |f| f.debounce(ms(1)).boxed()),
    ("sample", |f| f.sample(ms(3)).boxed()),
    ("throttle", |f| f.throttle(ms(1), Overflow::Wait).boxed()),
    ("batch", |f| f.batch(2, ms(1)).flat_map(flow::iter).boxed()),
    ("timeout", |f| {
        let limited = f.map_err(anyhow::Error::msg).timeout(ms(90));
        limited.map_err(|error| error.downcast().unwrap_or("timed out")).boxed()
    }),
    ("channel_flow", |f| {
        channel_flow(async |out| f.for_each_async(|token| out.send(token)).await).boxed()
    }),
];

/// How the source ends after its third value, and how its cleanup does.
#[derive(Clone, Copy)]
struct Source {
    end: fn() -> Result<(), Fault>,
    cleanup: fn() -> Result<(), Fault>,
}

const SOUND: Source = Source { end: || Ok(()), cleanup: || Ok(()) };

/// Gives `collect` each operator over a source that emits every 10 ms and cleans up for 20. It must
/// leave `expected` in the log and no value alive, with nothing more to come.
async fn check<'a>(
    operators: impl IntoIterator<Item = &'a (&'a str, Operator)>,
    source: Source,
    expected: &[&str],
    collect: impl AsyncFn(Tokens, &Log) -> String,
) {
    let mut wrong = Vec::new();
    for (name, operator) in operators {
        let (log, token) = (Log::new(), Token::default());
        let (events, weak) = (log.clone(), Arc::downgrade(&token));
        let tokens = flow(move |out| {
            let body = async move {
                for _ in 0..3 {
                    out.emit(after(10, weak.upgrade().unwrap()).await).await;
                }
                (after(10, source.end).await)()
            };
            finally(body, async move {
                events.after(20, "closed").await;
                (source.cleanup)()
            })
        });
        let collection = async { log.push(collect(operator(tokens.boxed()), &log).await) };
        with_context(log.handler(), collection).await;
        let alive = Arc::strong_count(&token) - 1;
        delay(ms(1000)).await;
        if log.texts() != expected || alive > 0 {
            wrong.push(format!("{name}: {:?}, {alive} alive", log.timed()));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn all() -> impl Iterator<Item = &'static (&'static str, Operator)> {
    LOCKSTEP.iter().chain(AHEAD)
}

async fn count(tokens: Tokens, _: &Log) -> String {
    format!("{:?}", tokens.count().await)
}

async fn first(tokens: Tokens, log: &Log) -> String {
    count(tokens.take(1).boxed(), log).await
}

async fn refuse(tokens: Tokens, _: &Log) -> String {
    format!("{:?}", tokens.for_each_async(|_| after(1, Err("refused"))).await)
}

async fn count_until_panic(tokens: Tokens, _: &Log) -> String {
    panic_message(tokens.count()).await
}

/// Cancels a collector that is stuck on the first value, and needs 30 ms to leave it.
async fn time_out(tokens: Tokens, log: &Log) -> String {
    let stuck = tokens.for_each_async(|_| holder::<()>(log, 30, "left"));
    format!("{:?}", with_timeout(ms(25), stuck).await.ok())
}

#[coscope::test]
async fn a_completed_source() {
    check(all(), SOUND, &["closed", "Ok(3)"], count).await;
}

#[coscope::test]
async fn a_failed_source() {
    let source = Source { end: || Err("broken"), ..SOUND };
    check(all(), source, &["closed", r#"Err("broken")"#], count).await;
}

#[coscope::test]
async fn a_panic_in_the_source_or_its_cleanup() {
    let bug = || panic!("bug");
    check(all(), Source { end: bug, ..SOUND }, &["closed", "bug"], count_until_panic).await;
    check(all(), Source { cleanup: bug, ..SOUND }, &["closed", "bug"], count_until_panic).await;
    let stopped = async |tokens: Tokens, _: &Log| panic_message(tokens.first()).await;
    check(all(), Source { cleanup: bug, ..SOUND }, &["closed", "bug"], stopped).await;
}

#[coscope::test]
async fn a_collector_that_stops_fails_or_panics() {
    check(all(), SOUND, &["closed", "Ok(1)"], first).await;
    check(all(), SOUND, &["closed", r#"Err("refused")"#], refuse).await;
    let bug = || -> Result<(), Fault> { panic!("bug") };
    let at_once = async |tokens: Tokens, _: &Log| panic_message(tokens.for_each(|_| bug())).await;
    check(all(), SOUND, &["closed", "bug"], at_once).await;
    let later = async |tokens: Tokens, _: &Log| {
        panic_message(tokens.for_each_async(async |_token| (after(1, bug).await)())).await
    };
    check(all(), SOUND, &["closed", "bug"], later).await;
}

#[coscope::test]
async fn cancellation_unwinds_the_collector_first_unless_the_source_runs_ahead() {
    check(LOCKSTEP, SOUND, &["left", "closed", "None"], time_out).await;
    check(AHEAD, SOUND, &["closed", "left", "None"], time_out).await;
}

#[coscope::test]
async fn a_cleanups_failure_after_the_collectors_is_reported() {
    let source = Source { cleanup: || Err("unclean"), ..SOUND };
    check(all(), source, &["closed", "handled unclean", r#"Err("refused")"#], refuse).await;
}

#[coscope::test]
async fn a_cleanups_failure_after_a_stop_or_a_cancellation_is_seen_once() {
    /// Records a failure that the caller gets just as the handler does.
    fn note<T>(log: &Log, result: Result<T, Fault>) -> String {
        result.map_err(|error| log.push(format!("handled {error}"))).ok();
        "done".into()
    }
    let source = Source { cleanup: || Err("unclean"), ..SOUND };
    let once = ["closed", "handled unclean", "done"];
    check(all(), source, &once, async |tokens, log| note(log, tokens.first().await)).await;
    let cancelled = async |tokens: Tokens, log: &Log| {
        note(log, with_timeout(ms(25), tokens.count()).await.unwrap_or(Ok(0)))
    };
    check(all(), source, &once, cancelled).await;
}

#[coscope::test]
async fn a_foreign_drop_leaves_the_cleanup_to_the_enclosing_scope() {
    let drop_it = async |tokens: Tokens, log: &Log| {
        scope(async |_| {
            let stuck = tokens.for_each_async(|_| holder::<()>(log, 5, "left"));
            select(Box::pin(stuck), pin!(delay(ms(25)))).await;
            log.push("dropped");
        })
        .await;
        "done".into()
    };
    check(all(), SOUND, &["dropped", "left", "closed", "done"], drop_it).await;
}

#[coscope::test]
async fn nested_cleanup_runs_from_the_inside_out() {
    let log = &Log::new();
    let events = log.clone();
    let stopped = sensor(log)
        .transform(|n, out| finally(out.emit(n), log.after(10, "transform")))
        .flat_map(|n| flow(move |out| finally(out.emit(n), log.after(10, "inner"))))
        .on_completion(move |_| events.after(10, "completion"));
    assert_eq!(stopped.first().await, Some(1));
    assert_eq!(log.timed(), ["inner@210", "transform@220", "off@270", "completion@280"]);
}

#[coscope::test]
async fn a_panic_in_any_closure_awaits_the_upstreams_cleanup() {
    fn bug<T>() -> T {
        panic!("bug")
    }
    let buggy: &[(&str, Operator)] = &[
        ("map", |f| f.map(|_| bug()).boxed()),
        ("map_async", |f| f.map_async(async |_| bug()).boxed()),
        ("transform", |f| f.transform(async |_, _| bug::<()>()).boxed()),
        ("flat_map", |f| f.flat_map(|_| bug::<Tokens>()).boxed()),
        ("flat_map_merge", |f| f.flat_map_merge(2, |_| bug::<Tokens>()).boxed()),
        ("flat_map_latest", |f| f.flat_map_latest(|_| bug::<Tokens>()).boxed()),
        ("map_concurrent", |f| f.map_concurrent(2, async |_| bug()).boxed()),
        ("map_latest", |f| f.map_latest(async |_| bug()).boxed()),
        ("debounce_by", |f| f.debounce_by(|_| bug()).boxed()),
        ("on_completion", |f| f.on_completion(async |_| bug::<()>()).boxed()),
        ("catch", |f| f.catch(async |_, _| bug::<Result<(), Fault>>()).boxed()),
        ("map_err", |f| f.map_err(|_| bug()).boxed()),
        ("retry_when", |f| f.retry_when(|_, _| bug()).boxed()),
    ];
    let (on_values, on_endings) = buggy.split_at(10);
    check(on_values, SOUND, &["closed", "bug"], count_until_panic).await;
    let source = Source { end: || Err("broken"), ..SOUND };
    check(on_endings, source, &["closed", "bug"], count_until_panic).await;
}
