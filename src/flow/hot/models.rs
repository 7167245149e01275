//! Loom models of shared and state flows. A lost wake-up shows as a deadlock.
//!
//! Run them with `RUSTFLAGS="--cfg coscope_loom" cargo test --lib flow::hot`.

use std::task::{Context, Waker};

use futures_util::FutureExt;
use loom::future::block_on;
use loom::thread::spawn;

use super::{MutableSharedFlow, MutableStateFlow, Subscription};
use crate::platform::sync::model;

/// Explores `body` with no buffer, and with a buffer of one.
fn at_both_capacities(preemptions: usize, body: fn(MutableSharedFlow<u8>)) {
    for capacity in [0, 1] {
        model(preemptions, move || body(MutableSharedFlow::new(capacity)));
    }
}

fn drain(mut subscription: Subscription<u8>) -> Vec<u8> {
    std::iter::from_fn(|| block_on(subscription.next())).collect()
}

#[test]
fn two_subscribers_each_get_every_value() {
    at_both_capacities(1, |shared| {
        let readers = [shared.subscribe(), shared.subscribe()].map(|s| spawn(|| drain(s)));
        (1..=2).for_each(|n| block_on(shared.emit(n)));
        drop(shared);
        assert_eq!(readers.map(|reader| reader.join().unwrap()), [[1, 2]; 2]);
    });
}

#[test]
fn two_emitters_both_get_through() {
    at_both_capacities(1, |shared| {
        let subscription = shared.subscribe();
        let emitters = [(1, shared.clone()), (2, shared)]
            .map(|(n, shared)| spawn(move || block_on(shared.emit(n))));
        assert!(matches!(drain(subscription)[..], [1, 2] | [2, 1]));
        emitters.into_iter().for_each(|emitter| emitter.join().unwrap());
    });
}

#[test]
fn a_subscriber_that_leaves_releases_the_emitter() {
    at_both_capacities(3, |shared| {
        let subscription = shared.subscribe();
        let leaving = spawn(|| drop(subscription));
        (1..=2).for_each(|n| block_on(shared.emit(n)));
        assert_eq!(shared.subscription_count(), 0);
        leaving.join().unwrap();
    });
}

#[test]
fn closing_releases_the_emitter_and_leaves_no_gap() {
    at_both_capacities(3, |shared| {
        let (subscription, emitter) = (shared.subscribe(), shared.clone());
        let emitting = spawn(move || (1..=2).for_each(|n| block_on(emitter.emit(n))));
        shared.close();
        emitting.join().unwrap();
        assert!([1, 2].starts_with(&drain(subscription)));
    });
}

#[test]
fn a_dropped_emit_passes_its_turn_on() {
    at_both_capacities(2, |shared| {
        let (subscription, second) = (shared.subscribe(), shared.clone());
        _ = shared.try_emit(0);
        let mut first = shared.emit(1);
        assert!(first.poll_unpin(&mut Context::from_waker(Waker::noop())).is_pending());
        let emitting = spawn(move || block_on(second.emit(2)));
        let reading = spawn(|| drain(subscription));
        drop(first);
        emitting.join().unwrap();
        drop(shared);
        let seen = reading.join().unwrap();
        assert!(seen.is_sorted_by(|a, b| a < b) && seen.ends_with(&[2]), "{seen:?}");
    });
}

#[test]
fn a_watcher_sees_both_of_two_racing_updates() {
    model(2, || {
        let state = MutableStateFlow::new(0);
        let writers = [state.clone(), state.clone()].map(|s| spawn(move || s.update(|n| n + 1)));
        let mut watcher = state.subscribe();
        while block_on(watcher.next()) != Some(2) {}
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        assert_eq!(state.get(), 2);
    });
}

#[test]
fn one_of_two_racing_compare_and_sets_wins() {
    model(3, || {
        let state = MutableStateFlow::new(0);
        let rival = state.clone();
        let rival = spawn(move || rival.compare_and_set(&0, 1));
        assert_ne!(state.compare_and_set(&0, 1), rival.join().unwrap());
    });
}
