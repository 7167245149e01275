//! Where an emitter works, and what happens when it is used elsewhere.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use coscope::cleanup::finally_local;
use coscope::flow::{self, BoxFlow, Flow, flow};
use coscope::{
    Dispatcher, Name, defer_cancellation, delay, finally, join, non_cancellable, scope,
    with_context, with_dispatcher, with_timeout,
};
use futures_util::FutureExt;

use crate::fixtures::{after, breaking, holder, sensor, trace};
use crate::support::{Log, ms, panic_message};

async fn assert_misplaced(flow: impl Flow) {
    let message = panic_message(flow.for_each_async(|_| after(10, ()))).await;
    assert!(message.contains("use `channel_flow`"), "{message}");
}

#[coscope::test]
async fn emitting_from_another_coroutine_or_context_panics() {
    assert_misplaced(flow(|out| scope(async move |s| drop(s.launch(out.emit(1)))))).await;
    assert_misplaced(flow(|out| scope(async move |s| drop(s.launch_borrowed(out.emit(1)))))).await;
    assert_misplaced(flow(|out| with_dispatcher(Dispatcher::io(), out.emit(1)))).await;
    assert_misplaced(flow(|out| with_context(Name::new("other"), out.emit(1)))).await;
}

#[coscope::test]
async fn emitting_during_another_emit_panics() {
    assert_misplaced(flow(|out| join((out.emit(1), out.emit(2))).map(drop))).await;
    let leaked = Cell::new(None);
    let source = flow(|out| {
        leaked.set(Some(out));
        out.emit(1)
    });
    assert_misplaced(source.map_async(|n| leaked.get().unwrap().emit(n))).await;
}

#[coscope::test]
async fn a_refused_emit_does_not_disturb_the_one_under_way() {
    let log = &Log::new();
    let source = flow(async |out| {
        join((out.emit(1), panic_message(out.emit(2)))).await;
    });
    source.for_each_async(|n| log.after(10, &n.to_string())).await;
    assert_eq!(log.timed(), ["1@10"]);
}

#[coscope::test]
async fn an_emitter_that_has_outlived_its_collection_panics() {
    let leaked = Cell::new(None);
    flow(async |out| leaked.set(Some(out))).count().await;
    assert_misplaced(flow::<u8, _, _, _>(|_| leaked.get().unwrap().emit(1))).await;
}

#[coscope::test]
async fn the_work_of_a_forgotten_emit_is_dropped_with_its_block() {
    let log = &Log::new();
    let forgetful = flow(async |out| {
        let mut emit = out.emit(1);
        assert!(futures_util::poll!(&mut emit).is_pending());
        std::mem::forget(emit);
    });
    let collect = async |n: u8| {
        let _work = log.on_drop(&format!("left {n}"));
        delay(ms(10)).await;
    };
    forgetful.chain(flow::iter([2])).for_each_async(collect).await;
    assert_eq!(log.timed(), ["left 1@0", "left 2@10"]);
}

#[coscope::test]
async fn a_timeout_in_the_block_takes_effect_when_the_collector_has_dealt_with_a_value() {
    let log = &Log::new();
    let impatient = flow(async |out| {
        let emitting = async {
            for n in 1.. {
                out.emit(n).await;
            }
        };
        assert!(with_timeout(ms(15), emitting).await.is_err());
        log.push("timed out");
        coscope::race((out.emit(9).then(|()| std::future::pending()), coscope::delay(ms(1)))).await;
    });
    let save = |n| async move {
        assert_eq!(coscope::time::deadline(), None);
        coscope::scope(async |s| drop(s.launch(log.after(10, &format!("saved {n}"))))).await;
    };
    impatient.for_each_async(save).await;
    assert_eq!(log.timed(), ["saved 1@10", "saved 2@20", "timed out@20", "saved 9@30"]);
}

#[coscope::test]
async fn cancelling_the_flow_cancels_the_collector_inside_the_blocks_own_timeout() {
    for expired in [false, true] {
        let log = &Log::new();
        let limit = ms(if expired { 5 } else { 500 });
        let numbers =
            flow(|out| finally(with_timeout(limit, out.emit(1)).map(drop), log.after(1, "block")));
        let collect = numbers.for_each_async(|_| holder::<()>(log, 5, "collector"));
        assert!(with_timeout(ms(10), collect).await.is_err());
        assert_eq!(log.timed(), ["collector@15", "block@16"]);
    }
}

#[coscope::test]
async fn shields_and_cleanup_can_emit_until_the_flow_is_stopped() {
    let log = &Log::new();
    let numbers = flow(|out| {
        let body = defer_cancellation(async move {
            out.emit(1).await;
            out.emit(after(10, 2).await).await;
        });
        let done = log.after(10, "done");
        finally(body, async move {
            out.emit(3).await;
            non_cancellable(out.emit(4)).await;
            done.await;
        })
    });
    assert_eq!(trace(numbers.clone(), 0).await, "1@0 2@10 3@10 4@10 end@20");
    assert_eq!(trace(numbers.clone().take(1), 0).await, "1@0 end@20");
    assert_eq!(trace(numbers.clone().take(3), 5).await, "1@0 2@15 3@20 end@35");
    assert!(with_timeout(ms(5), numbers.for_each(|n| log.push(n.to_string()))).await.is_err());
    assert_eq!(log.timed(), ["done@20", "done@40", "done@75", "1@75", "done@95"]);
}

#[coscope::test]
async fn cleanup_that_emits_after_a_foreign_drop_runs_to_its_end() {
    let log = &Log::new();
    let numbers = flow(|out| {
        let done = log.after(10, "done");
        finally(after(100, ()), async move {
            out.emit(1).await;
            done.await;
        })
    });
    scope(async |_| assert_eq!(numbers.count().now_or_never(), None)).await;
    assert_eq!(log.timed(), ["done@10"]);
}

#[coscope::test]
async fn so_does_that_of_a_finally_local() {
    let log = &Log::new();
    let numbers = flow(|out| {
        let done = log.after(10, "done");
        finally_local(after(100, ()), async move {
            out.emit(1).await;
            done.await;
        })
    });
    scope(async |_| assert_eq!(numbers.count().now_or_never(), None)).await;
    assert_eq!(log.timed(), ["done@10"]);
}

#[coscope::test]
async fn an_emit_in_cleanup_after_the_collectors_panic_is_not_collected() {
    let log = &Log::new();
    let numbers = flow(|out| finally(out.emit(1), out.emit(2)));
    let collect = |n: u8| {
        log.push(n.to_string());
        assert!(n > 1, "bug");
    };
    assert_eq!(panic_message(numbers.for_each(collect)).await, "bug");
    assert_eq!(log.texts(), ["1"]);
}

#[coscope::test]
async fn a_block_cannot_swallow_its_collectors_panic() {
    let stubborn = flow(async |out| {
        loop {
            panic_message(out.emit(1)).await;
        }
    });
    let message = panic_message(stubborn.for_each(|n: u8| assert!(n > 1, "bug"))).await;
    assert_eq!(message, "the block of a flow caught a panic of its collector");
}

#[coscope::test]
async fn emit_all_relays_values_failures_and_stops() {
    let log = &Log::new();
    let recovered = flow(async |out| {
        assert_eq!(out.emit_all(breaking(&[(0, 5)], 10)).await, Err("broken"));
        out.emit_all(sensor(log)).await;
        log.push("went on");
    });
    assert_eq!(trace(recovered.take(2), 0).await, "0@5 1@210 end@260");
    assert_eq!(log.timed(), ["off@260"]);
}

#[coscope::test]
async fn clones_keep_their_values_apart_side_by_side_and_nested() {
    let pair = flow(async |out| {
        out.emit(after(10, 1).await).await;
        out.emit(after(10, 2).await).await;
    });
    assert_eq!(pair.clone().zip(pair.clone()).to_vec().await, [(1, 1), (2, 2)]);
    let nested = pair.clone().flat_map(|outer| pair.clone().map(move |inner| outer * 10 + inner));
    assert_eq!(trace(nested, 5).await, "11@20 12@35 21@60 22@75 end@80");
}

#[coscope::test]
async fn a_flow_can_relay_a_clone_of_itself() {
    let itself = Arc::new(OnceLock::<BoxFlow<u32>>::new());
    let weak = Arc::downgrade(&itself);
    let powers = flow(move |out| async move {
        out.emit(1).await;
        out.emit_all(weak.upgrade().unwrap().get().unwrap().clone().map(|n| n * 2)).await;
    });
    let powers = itself.get_or_init(|| powers.boxed()).clone();
    assert_eq!(trace(powers.take(4), 10).await, "1@0 2@10 4@20 8@30 end@40");
}
