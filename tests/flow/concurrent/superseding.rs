//! What a `_latest` operator does with a call that it has cancelled, and that goes on in a shield.

use coscope::flow::{self, Flow, Never};
use coscope::{non_cancellable, with_context};

use crate::fixtures::{Fault, after, timetable, trace};
use crate::support::{Log, panic_message};

type Query = &'static str;

fn typed() -> impl Flow<Item = Query, Error = Never> {
    timetable(&[("old", 0), ("new", 50)], 50)
}

fn search(query: Query) -> impl Future<Output = Query> {
    non_cancellable(after(200, query))
}

async fn try_search(query: Query) -> Result<Query, Fault> {
    if search(query).await == "old" { Err("stale") } else { Ok(query) }
}

#[coscope::test]
async fn its_value_is_dropped() {
    let inner = |query| flow::from_async(move || search(query));
    let flows = [
        typed().map_latest(search).boxed_once(),
        typed().flat_map_latest(inner).boxed_once(),
        typed().flat_map_latest(|query| inner(query).buffer(1)).boxed_once(),
        typed().flat_map_latest(|query| flow::iter([query]).map_async(search)).boxed_once(),
        typed()
            .transform_latest(async |query, out| out.emit(search(query).await).await)
            .boxed_once(),
    ];
    for flow in flows {
        assert_eq!(trace(flow, 0).await, "new@400 end@400");
    }
}

#[coscope::test]
async fn its_error_goes_to_the_handler_and_the_flow_goes_on() {
    let inner = |query| flow::try_from_async(move || try_search(query));
    let flows = [
        typed().try_map_latest(try_search).boxed_once(),
        typed().flat_map_latest(inner).boxed_once(),
        typed().flat_map_latest(|query| inner(query).retry(2)).boxed_once(),
        typed().map_latest(try_search).try_map(|result| result).boxed_once(),
        typed()
            .transform_latest(async |query, out| -> Result<(), Fault> {
                out.emit(try_search(query).await?).await;
                Ok(())
            })
            .boxed_once(),
    ];
    for flow in flows {
        let log = Log::new();
        assert_eq!(with_context(log.handler(), trace(flow, 0)).await, "new@400 end@400");
        assert!(
            matches!(&log.texts()[..], [only] if only.starts_with("handled")),
            "{:?}",
            log.texts()
        );
    }
}

#[coscope::test]
async fn its_error_does_not_end_for_each_latest() {
    let log = Log::new();
    let each = typed().for_each_latest(async |query| try_search(query).await.map(drop));
    assert_eq!(with_context(log.handler(), each).await, Ok(()));
    assert_eq!(log.timed(), ["handled stale@200"]);
}

#[coscope::test]
async fn its_panic_still_reaches_the_caller() {
    let results = typed().map_latest(async |query| assert!(search(query).await == "new", "bug"));
    assert_eq!(panic_message(results.count()).await, "bug");
}
