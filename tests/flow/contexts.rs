//! Which context each part of a flow runs in.

use std::sync::{Arc, Barrier};
use std::thread;

use coscope::flow::{self, Flow, Never, channel_flow};
use coscope::{
    Context, Dispatcher, Name, in_parallel, join, run_blocking, scope, time, with_context,
    with_dispatcher, with_timeout,
};

use crate::fixtures::{after, breaking, trace};
use crate::support::{ms, within_time_limit};

#[derive(Clone, Copy, Debug, PartialEq)]
struct Request(u32);

fn name() -> String {
    Context::current().get().map_or("none", Name::as_str).to_owned()
}

fn is_on_io() -> bool {
    Context::current().get() == Some(&Dispatcher::io())
}

#[coscope::test]
async fn only_the_upstream_moves_and_the_nearer_context_wins() {
    let seen = flow::from_async(async || vec![(name(), is_on_io())]);
    let note = |seen: Vec<_>| [seen, vec![(name(), is_on_io())]].concat();
    let moved = seen.flow_on(Name::new("near")).map(note);
    let moved = moved.flow_on(Name::new("far") + Dispatcher::io()).map(note);
    let seen = with_context(Name::new("own"), moved.single()).await.unwrap();
    assert_eq!(seen, [("near".into(), true), ("far".into(), true), ("own".into(), false)]);
}

#[coscope::test]
async fn the_upstream_runs_ahead_unless_it_is_already_alone_on_its_dispatcher() {
    let made = || flow::iter(1..=3).map_async(|n| after(100, n));
    let (ahead, lockstep) = ("1@100 2@400 3@700 end@1000", "1@100 2@500 3@900 end@1200");
    assert_eq!(trace(made().flow_on(Dispatcher::io()), 300).await, ahead);
    assert_eq!(trace(made().flow_on(Name::new("other")), 300).await, lockstep);
    let in_place = async move { trace(made().flow_on(Context::current()), 300).await };
    assert_eq!(in_parallel(in_place).await, lockstep);
}

#[test]
fn the_upstream_leaves_a_thread_that_only_inherits_its_dispatcher() {
    async fn leaves() -> bool {
        let there = flow::from_async(async || thread::current().id()).flow_on(Dispatcher::cpu());
        there.single().await != Some(thread::current().id())
    }
    within_time_limit(|| {
        assert!(run_blocking(leaves()));
        assert!(run_blocking(scope(|s| s.spawn_local(leaves()))));
    });
}

#[test]
fn upstreams_that_share_a_collector_on_their_dispatcher_run_in_parallel() {
    fn meeting(all: &Arc<Barrier>) -> impl Flow<Item = (), Error = Never> + Send + use<> {
        let all = all.clone();
        flow::from_async(async move || _ = all.wait()).flow_on(Dispatcher::io())
    }
    let on_io = async {
        let all = &Arc::new(Barrier::new(2));
        assert_eq!(flow::iter(0..2).flat_map_merge(2, |_| meeting(all)).count().await, 2);
        assert_eq!(meeting(all).zip(meeting(all)).count().await, 1);
        assert_eq!(join((meeting(all).count(), meeting(all).count())).await, (1, 1));
        scope(async |s| (0..2).for_each(|_| _ = s.spawn_borrowed(meeting(all).count()))).await;
    };
    within_time_limit(|| run_blocking(with_dispatcher(Dispatcher::io(), on_io)));
}

#[coscope::test]
async fn an_upstream_elsewhere_keeps_the_deadline_and_is_no_child_to_cancel() {
    let seen = flow::from_async(|| after(10, time::deadline())).flow_on(Dispatcher::io());
    let (limit, twice) =
        (time::now() + ms(50), seen.merge(flow::iter([None])).flow_on(Dispatcher::cpu()));
    let all = scope(async |s| twice.on_each(|_| s.cancel_children()).to_vec().await);
    assert_eq!(with_timeout(limit, all).await, Ok(vec![None, Some(limit)]));
}

#[coscope::test]
async fn a_failure_elsewhere_comes_after_the_values() {
    let moved = breaking(&[(1, 0), (2, 0)], 0).flow_on(Dispatcher::io());
    assert_eq!(trace(moved.clone(), 10).await, "1@0 2@10 failed@20");
    assert_eq!(moved.count().await, Err("broken"));
}

#[coscope::test]
async fn every_producer_inherits_the_collectors_values() {
    let request = async || Context::current().get::<Request>().copied();
    let source = move || flow::from_async(request);
    let from_child = channel_flow(|out| {
        scope(async move |s| drop(s.launch(async move { out.send(request().await).await })))
    });
    let all = source()
        .buffer(1)
        .merge(source().flow_on(Dispatcher::io()))
        .merge(from_child)
        .chain(source().map_concurrent(2, |_| request()))
        .chain(source().map_latest(|_| request()))
        .chain(flow::from_stream(source().into_stream()))
        .chain(source().flow_on(Context::of(Request(2))))
        .chain(source().flow_on(Context::without::<Request>()))
        .map(|request| request.map_or(0, |request| request.0));
    let seen = with_context(Context::of(Request(1)), all.to_vec()).await;
    assert_eq!(seen, [1, 1, 1, 1, 1, 1, 2, 0]);
}
