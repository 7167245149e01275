//! Flows on real threads and in real time.

use std::rc::Rc;
use std::thread;

use coscope::flow::{self, Flow, channel_flow, flow};
use coscope::{Dispatcher, finally, run_blocking, scope, with_timeout};
use futures_util::{FutureExt, StreamExt};

use crate::fixtures::{after, holder};
use crate::support::{Log, ms, within_time_limit};

fn on_one_tokio_thread(test: impl Future<Output = ()> + Send + 'static) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    within_time_limit(move || runtime.block_on(test));
}

async fn endless_flows_time_out() {
    async fn times_out(flow: impl Flow) {
        assert!(with_timeout(ms(10), flow.count()).await.is_err());
    }
    let endless = || flow::iter(0_u64..);
    times_out(endless()).await;
    times_out(endless().filter(|_| false)).await;
    times_out(endless().flat_map(|_| flow::empty::<u8>())).await;
    times_out(flow(async |out| {
        loop {
            out.emit(()).await
        }
    }))
    .await;
    // If the deadline passes during an attempt, that attempt's failure is the result.
    let hopeless = flow::try_from_async(async || Err::<(), _>("broken")).retry(u32::MAX);
    assert!(matches!(with_timeout(ms(10), hopeless.count()).await, Err(_) | Ok(Err("broken"))));
    times_out(endless().conflate()).await;
    times_out(endless().map_concurrent(4, async |n| n)).await;
    times_out(endless().map_latest(|n| after(1000, n))).await;
    times_out(endless().zip(endless()).combine(endless()).debounce(ms(1000))).await;
    times_out(endless().flow_on(Dispatcher::io())).await;
    times_out(flow::from_stream(endless().into_stream())).await;
}

async fn a_pipeline_crosses_threads() {
    let sent = channel_flow(async |out| {
        thread::spawn(move || (0..2000_u64).all(|n| out.send_blocking(n)));
    });
    let doubled = sent.map(|n| n * 2).flow_on(Dispatcher::io());
    let calls = doubled.map_concurrent(8, |n| coscope::in_parallel(async move { n + 1 }));
    let all = calls.flow_on(Dispatcher::cpu()).batch(50, ms(1)).flat_map(flow::iter);
    assert_eq!(all.to_vec().await, Vec::from_iter((1..4000).step_by(2)));
}

async fn stopping_awaits_cleanup_on_another_thread() {
    for round in 0..50 {
        let log = Log::new();
        let closed = log.after(0, "closed");
        let source = flow(|out| finally(out.emit_all(flow::iter(0..)), closed));
        assert_eq!(source.flow_on(Dispatcher::io()).skip(round).first().await, Some(round));
        assert_eq!(log.texts(), ["closed"]);
    }
}

async fn everything() {
    endless_flows_time_out().await;
    a_pipeline_crosses_threads().await;
    stopping_awaits_cleanup_on_another_thread().await;
}

#[test]
fn flows_run_on_one_tokio_thread() {
    on_one_tokio_thread(everything());
}

#[test]
fn flows_run_on_tokios_workers() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    within_time_limit(move || runtime.block_on(runtime.spawn(everything())).unwrap());
}

#[test]
fn flows_run_on_the_pool() {
    within_time_limit(|| run_blocking(scope(async |s| s.spawn(everything()).await)));
}

#[test]
fn a_flow_in_an_aborted_tokio_task_still_cleans_up() {
    on_one_tokio_thread(async {
        let (tx, rx) = coscope::channel::unbounded();
        let events = tx.clone();
        let source = flow(|out| out.emit(1)).on_completion(async move |_| {
            tokio::time::sleep(ms(1)).await;
            events.try_send("closed").unwrap();
        });
        let task = tokio::spawn(source.for_each_async(move |_| {
            tx.try_send("busy").unwrap();
            std::future::pending::<()>()
        }));
        assert_eq!(rx.recv().await.unwrap(), "busy");
        task.abort();
        assert_eq!(rx.collect::<Vec<_>>().await, ["closed"]);
    });
}

#[test]
fn a_flow_that_never_waits_needs_no_executor() {
    let doubled = flow::iter(1..=3).transform(|n, out| out.emit(n * 2)).take(2);
    assert_eq!(doubled.to_vec().now_or_never(), Some(vec![2, 4]));
}

#[coscope::test]
async fn values_and_closures_need_not_be_send() {
    let (log, one) = (Log::new(), Rc::new(1));
    let source = flow(async |out| {
        out.emit(one.clone()).await;
        holder::<()>(&log, 10, "closed").await;
    });
    let all = source
        .on_completion(async |_| {})
        .buffer(1)
        .map_concurrent(2, |n| after(1, n))
        .flat_map_latest(|n| flow::iter([n, one.clone()]))
        .zip(channel_flow(async |out| out.send(one.clone()).await))
        .debounce(ms(1))
        .timeout(ms(100));
    assert_eq!(all.first().await, Ok(Some((one.clone(), one.clone()))));
    assert_eq!((log.texts(), Rc::strong_count(&one)), (vec!["closed".into()], 1));
}
