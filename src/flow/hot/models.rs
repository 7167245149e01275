//! Loom models of shared and state flows. A lost wake-up shows as a deadlock.
//!
//! Run them with `RUSTFLAGS="--cfg coscope_loom" cargo test --lib flow::hot`.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;

use loom::future::block_on;
use loom::thread::spawn;

use super::{MutableSharedFlow, MutableStateFlow, SharedBuilder, Subscription};
use crate::channel::Overflow;
use crate::flow::Flow;
use crate::flow::engine::{HANDLED, Handled, Sink, Source};
use crate::sys::sync::{AtomicBool, Ordering::Relaxed, model, waiting};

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
        let first = waiting(shared.emit(1));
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

/// A value that lets other threads run while it is being cloned, and notices if one drops it.
struct Watched {
    number: u8,
    dropped: Arc<AtomicBool>,
}

impl Watched {
    fn new(number: u8) -> Self {
        Self { number, dropped: Arc::default() }
    }
}

impl Clone for Watched {
    fn clone(&self) -> Self {
        let (number, dropped) = (self.number, self.dropped.clone());
        assert!(!dropped.swap(false, Relaxed), "a value was dropped while it was lent");
        Self::new(number)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.dropped.swap(true, Relaxed);
    }
}

impl Sink<Watched> for Vec<u8> {
    fn emit(&mut self, value: Watched, _: Source<'_, Watched>, _: &mut Context<'_>) -> Handled {
        self.push(value.number);
        HANDLED
    }
}

/// As a flow, a subscription reads ahead with no loan.
fn collect(mut subscription: Subscription<Watched>) -> Vec<u8> {
    let mut seen = Vec::new();
    assert!(block_on(poll_fn(|cx| Pin::new(&mut subscription).poll_flow(&mut seen, cx))).is_ok());
    seen
}

/// Fills the smallest buffer that a reader looks ahead in, and explores `body` against that reader.
/// The reader must see the numbers up to `last`.
fn while_reading_ahead(last: u8, body: fn(MutableSharedFlow<Watched>)) {
    model(3, move || {
        let shared = MutableSharedFlow::new(4);
        let subscription = shared.subscribe();
        (1..=4).for_each(|n| assert!(shared.try_emit(Watched::new(n)).is_ok()));
        let reading = spawn(|| collect(subscription));
        body(shared);
        assert_eq!(reading.join().unwrap(), Vec::from_iter(1..=last));
    });
}

#[test]
fn values_that_are_read_ahead_outlive_a_close() {
    while_reading_ahead(4, |shared| assert!(shared.close()));
}

#[test]
fn values_that_are_read_ahead_make_room_for_an_emitter() {
    while_reading_ahead(6, |shared| (5..=6).for_each(|n| block_on(shared.emit(Watched::new(n)))));
}

/// Fills that buffer, for a subscriber that has read one value with `next` and been lent another.
fn with_a_loan(overflow: Overflow, body: fn(MutableSharedFlow<Watched>, Subscription<Watched>)) {
    model(3, move || {
        let shared = SharedBuilder::new().buffer(4).on_overflow(overflow).build();
        let mut subscription = shared.subscribe();
        (1..=4).for_each(|n| assert!(shared.try_emit(Watched::new(n)).is_ok()));
        assert_eq!(read(&mut subscription), Some(1));
        body(shared, subscription);
    });
}

fn read(subscription: &mut Subscription<Watched>) -> Option<u8> {
    block_on(subscription.next()).map(|value| value.number)
}

#[test]
fn a_lent_value_makes_room_although_its_subscriber_reads_no_more() {
    with_a_loan(Overflow::Wait, |shared, mut subscription| {
        let reading = spawn(|| (read(&mut subscription), subscription));
        (5..=6).for_each(|n| block_on(shared.emit(Watched::new(n))));
        assert!(shared.try_emit(Watched::new(7)).is_err());
        let (second, mut subscription) = reading.join().unwrap();
        assert_eq!([second, read(&mut subscription)], [Some(2), Some(3)]);
    });
}

#[test]
fn a_lent_value_is_either_read_whole_or_dropped_as_the_oldest() {
    with_a_loan(Overflow::DropOldest, |shared, mut subscription| {
        let reading = spawn(|| (read(&mut subscription), subscription));
        (5..=6).for_each(|n| block_on(shared.emit(Watched::new(n))));
        let (second, _subscription) = reading.join().unwrap();
        assert_eq!(second, Some(2 + shared.dropped_count() as u8));
    });
}
