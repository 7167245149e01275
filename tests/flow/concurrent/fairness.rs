//! No flow starves another, or the collector.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;

use coscope::flow::{self, Flow, Never, flow, merge_all};
use coscope::test::run_test;
use tokio::task::coop::consume_budget;

use crate::support::within_time_limit;

const ROUNDS: u64 = 100_000;

/// Uses up tokio's budget in every poll, as reading a busy socket does, and counts its rounds.
fn greedy(rounds: &Cell<u64>) -> impl Flow<Item = u64, Error = Never> {
    flow(async move |out| {
        out.emit(0).await;
        while rounds.get() < ROUNDS {
            rounds.set(rounds.get() + 1);
            consume_budget().await;
        }
    })
}

async fn needs_budget() -> u64 {
    consume_budget().await;
    1
}

/// Checks that `collect` ends long before a greedy flow that it runs.
fn is_not_starved(collect: impl AsyncFnOnce(&Cell<u64>) -> bool + Send + 'static) {
    on_tokio(async || {
        let rounds = Cell::new(0);
        assert!(collect(&rounds).await);
        assert!(rounds.get() < ROUNDS / 10, "it waited for {} rounds", rounds.get());
    });
}

fn on_tokio(test: impl AsyncFnOnce() + Send + 'static) {
    within_time_limit(|| {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(test());
    });
}

#[test]
fn a_producer_leaves_the_collector_some_of_tokios_budget() {
    is_not_starved(async |rounds| {
        greedy(rounds).conflate().map_async(|_| needs_budget()).any(|value| value == 1).await
    });
}

#[test]
fn a_merged_flow_leaves_the_others_some_of_tokios_budget() {
    is_not_starved(async |rounds| {
        let pair = greedy(rounds).merge(flow::from_async(needs_budget));
        pair.merge(greedy(rounds)).any(|value| value == 1).await
    });
    is_not_starved(async |rounds| {
        let modest = flow::from_async(needs_budget);
        let each = |is_greedy| flow::iter([()]).filter(move |()| is_greedy);
        let flows = [true, true, false]
            .map(|is_greedy| each(is_greedy).flat_map(|()| greedy(rounds)).chain(modest.clone()));
        merge_all(flows).any(|value| value == 1).await
    });
}

#[test]
fn an_outer_flow_leaves_inner_ones_some_of_tokios_budget() {
    is_not_starved(async |rounds| {
        greedy(rounds).map_unordered(2, |_| needs_budget()).any(|value| value == 1).await
    });
    is_not_starved(async |rounds| {
        greedy(rounds).map_latest(|_| needs_budget()).any(|value| value == 1).await
    });
}

#[test]
fn lanes_are_not_polled_in_vain_once_tokios_budget_is_spent() {
    const LANES: usize = 5000;
    on_tokio(async || {
        let (polls, started) = (Cell::new(0), Cell::new(0));
        let gate = tokio::sync::Semaphore::new(0);
        let calls = flow::iter(0..LANES).map_unordered(LANES, async |_| {
            started.set(started.get() + 1);
            if started.get() == LANES {
                gate.add_permits(LANES);
            }
            let mut passing = pin!(gate.acquire());
            let counted = poll_fn(|cx| {
                polls.set(polls.get() + 1);
                passing.as_mut().poll(cx)
            });
            counted.await.unwrap().forget();
        });
        assert_eq!(calls.count().await, LANES);
        assert!(polls.get() < 4 * LANES, "{} polls", polls.get());
    });
}

#[test]
fn endless_flows_get_like_shares_of_a_merge() {
    run_test(async {
        let flows = (0..3).map(|number| flow::iter(std::iter::repeat(number)));
        let mut shares = [0; 3];
        merge_all(flows).take(3000).for_each(|number: usize| shares[number] += 1).await;
        assert!(shares.iter().all(|&share| share > 700), "{shares:?}");
    });
}
