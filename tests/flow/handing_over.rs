//! Flows to and from jobs, channels and callbacks.

use std::cell::RefCell;

use coscope::channel::{bounded, unbounded};
use coscope::flow::{self, Flow, callback_flow, channel_flow, from_channel, try_callback_flow};
use coscope::{
    Dispatcher, delay, join, scope, supervisor_scope, try_scope, with_context, with_timeout,
};

use crate::fixtures::{after, breaking, describe, sensor, trace};
use crate::support::work::cancel_own_job;
use crate::support::{Log, ms};

#[coscope::test]
async fn a_channel_flow_ends_with_its_block_and_children() {
    let sent = channel_flow(|out| {
        scope(async move |s| {
            for wait in [30, 10, 20] {
                let out = out.clone();
                s.launch(async move { out.send(after(wait, wait).await).await });
            }
            s.launch(delay(ms(50)));
        })
    });
    assert_eq!(trace(sent, 0).await, "10@10 20@20 30@30 end@50");
    let failing = channel_flow(async |out| {
        out.send(1).await;
        out.send(2).await;
        Err("broken")
    });
    assert_eq!(trace(failing, 10).await, "1@0 2@10 failed@20");
}

#[coscope::test]
async fn a_listener_is_removed_once_however_the_collection_ends() {
    let (log, listener) = (Log::new(), RefCell::new(None));
    let events = callback_flow(|out| {
        out.try_send(1).unwrap();
        listener.replace(Some(out));
        || log.push("removed")
    });
    assert_eq!(events.clone().first().await, Some(1));
    assert!(listener.take().unwrap().is_closed());
    assert!(with_timeout(ms(10), events.clone().count()).await.is_err());
    let closing = async { after(10, &listener).await.borrow().as_ref().unwrap().close() };
    assert_eq!(join((events.clone().count(), closing)).await.0, 1);
    let dropping = async { drop(after(10, &listener).await.take()) };
    assert_eq!(join((events.count(), dropping)).await.0, 1);
    assert_eq!(log.timed(), ["removed@0", "removed@10", "removed@20", "removed@30"]);
}

#[coscope::test]
async fn collectors_of_one_channel_share_its_values_out() {
    let (tx, rx) = unbounded();
    (1..=5).for_each(|n| tx.try_send(n).unwrap());
    let values = from_channel(rx);
    assert_eq!(values.clone().take(2).to_vec().await.unwrap(), [1, 2]);
    assert!(!tx.is_closed());
    assert_eq!(values.take(2).to_vec().await.unwrap(), [3, 4]);
    assert!(tx.is_closed());
}

#[coscope::test]
async fn a_channel_that_was_closed_with_a_cause_fails_its_flow() {
    let (tx, rx) = bounded(4);
    tx.try_send(1).unwrap();
    tx.close_with("broken");
    assert_eq!(trace(from_channel(rx), 0).await, "1@0 failed@0");
    let (_, rx) = bounded::<u8>(4);
    assert_eq!(trace(from_channel(rx), 0).await, "end@0");
}

#[coscope::test]
async fn cancelling_the_job_or_the_channel_stops_the_source() {
    let log = &Log::new();
    scope(async |s| after(700, sensor(log).launch_in(&s)).await.cancel()).await;
    scope(async |s| {
        let readings = sensor(log).produce_in(&s);
        assert_eq!(readings.recv().await.unwrap(), 1);
        readings.cancel();
    })
    .await;
    assert_eq!(log.timed(), ["off@750", "off@1000"]);
}

#[coscope::test]
async fn a_launched_flows_failure_is_its_jobs() {
    let (log, bad) = (Log::new(), || breaking(&[(1, 0)], 10));
    let launched = try_scope(async |s| {
        flow::iter([1]).launch_in(&s);
        bad().launch_in(&s);
        Ok(())
    });
    assert_eq!(launched.await, Err("broken"));
    let produced = try_scope(async |s| Ok(from_channel(bad().produce_in(&s)).count().await.ok()));
    assert_eq!(produced.await, Err("broken"));
    with_context(log.handler(), supervisor_scope(async |s| drop(bad().launch_in(&s)))).await;
    assert_eq!(log.timed(), ["handled broken@30"]);
}

#[coscope::test]
async fn a_listener_can_fail_its_flow() {
    let log = &Log::new();
    let failing = try_callback_flow(|out| {
        out.try_send(1).unwrap();
        out.try_send(2).unwrap();
        out.fail("broken");
        assert!(out.try_send(3).is_err());
        Ok(|| log.push("removed"))
    });
    assert_eq!(trace(failing.clone(), 10).await, "1@0 2@10 failed@20");
    assert_eq!(failing.clone().conflate().count().await, Err("broken"));
    assert_eq!(with_context(log.handler(), failing.first()).await, Ok(Some(1)));
    assert_eq!(log.texts(), ["removed", "removed", "handled broken", "removed"]);
    let refused = try_callback_flow::<u8, _, _, fn()>(|_| Err("no device"));
    assert_eq!(refused.count().await, Err("no device"));
}

#[coscope::test]
async fn a_child_that_is_cancelled_before_its_first_turn_still_cleans_up() {
    let log = Log::new();
    let guarded = || {
        let (source, inner, outer) = (log.clone(), log.clone(), log.clone());
        flow::from_async(async move || source.push("ran"))
            .on_completion(async move |outcome| inner.after(5, &describe(&outcome)).await)
            .buffer(1)
            .map(|()| ())
            .on_completion(async move |_| outer.push("outer"))
    };
    scope(async |s| guarded().produce_in(&s).cancel()).await;
    let beside = guarded().flow_on(Dispatcher::io()).merge(flow::iter([()]));
    assert_eq!(beside.first().await, Some(()));
    assert_eq!(log.timed(), ["Requested@5", "outer@5", "Unwanted@10", "outer@10"]);
    scope(async |s| guarded().flow_on(Dispatcher::io()).produce_in(&s).cancel()).await;
    assert_eq!(log.timed()[4..], ["Requested@15", "outer@15"]);
}

#[coscope::test]
async fn a_cancelled_collector_of_a_channel_goes_on_until_it_suspends() {
    for (queued, handled) in [(3, 3..=3), (1000, 2..=128)] {
        let (tx, rx) = unbounded();
        (0..queued).for_each(|n| tx.try_send(n).unwrap());
        let values = from_channel(rx.clone());
        scope(async |s| _ = s.launch(async { _ = values.for_each(|_| cancel_own_job()).await }))
            .await;
        assert!(handled.contains(&(queued - rx.len())), "{} are left", rx.len());
    }
}
