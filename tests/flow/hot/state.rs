//! Reading and writing a state flow.

use std::sync::Arc;
use std::thread;

use coscope::flow::{Flow, MutableStateFlow, StateFlow};

use super::drain;
use crate::support::within_time_limit;

#[coscope::test]
async fn a_subscriber_gets_the_current_value_and_then_only_the_latest() {
    let state = MutableStateFlow::new(0);
    let mut subscription = state.subscribe();
    assert_eq!(drain(&mut subscription), [0]);
    (1..=3).for_each(|n| state.set(n));
    assert_eq!(drain(&mut subscription), [3]);
}

#[coscope::test]
async fn an_equal_value_is_not_emitted_or_kept() {
    let original = Arc::new('a');
    let state = MutableStateFlow::new(original.clone());
    let mut subscription = state.subscribe();
    assert_eq!(drain(&mut subscription).len(), 1);
    state.set(Arc::new('a'));
    assert!(Arc::ptr_eq(&state.get(), &original));
    state.set(Arc::new('b'));
    state.set(Arc::new('a'));
    assert_eq!(drain(&mut subscription), []);
}

#[test]
fn compare_and_set_goes_by_equality() {
    let state = MutableStateFlow::new(Box::new(1));
    assert!(!state.compare_and_set(&Box::new(2), Box::new(3)));
    assert!(!state.compare_and_set(&Box::new(2), Box::new(1)));
    assert!(state.compare_and_set(&Box::new(1), Box::new(1)));
    assert!(state.compare_and_set(&Box::new(1), Box::new(2)));
    state.close();
    assert!(!state.compare_and_set(&Box::new(2), Box::new(3)));
    assert_eq!(*state.get(), 2);
}

#[test]
fn an_update_runs_again_if_another_writer_got_in() {
    within_time_limit(|| {
        let (state, mut seen) = (MutableStateFlow::new(1), Vec::new());
        let after = state.update_and_get(|&n| {
            seen.push(n);
            state.set(10);
            n + 1
        });
        assert_eq!((seen, after), (vec![1, 10], 11));
        assert_eq!((state.get_and_update(|n| n * 2), state.get()), (11, 22));
    });
}

#[test]
fn a_reader_holds_a_snapshot_and_no_lock() {
    within_time_limit(|| {
        let state = MutableStateFlow::new(1);
        state.with(|held| {
            thread::scope(|s| drop(s.spawn(|| state.set(2))));
            assert_eq!((*held, state.get()), (1, 2));
        });
    });
}

#[coscope::test]
async fn conflating_or_deduplicating_changes_nothing() {
    let state = MutableStateFlow::new(1);
    state.set(2);
    state.close();
    assert_eq!(state.as_flow().conflate().distinct_until_changed().to_vec().await, [2]);
}

/// Takes its flow's lock whenever it is cloned, compared or dropped.
struct Meddler(u32, Option<StateFlow<Meddler>>);

impl Meddler {
    fn meddle(&self) -> u32 {
        self.1.as_ref().map(StateFlow::subscription_count);
        self.0
    }
}

impl Clone for Meddler {
    fn clone(&self) -> Self {
        Self(self.meddle(), self.1.clone())
    }
}

impl PartialEq for Meddler {
    fn eq(&self, other: &Self) -> bool {
        self.meddle() == other.meddle()
    }
}

impl Drop for Meddler {
    fn drop(&mut self) {
        self.meddle();
    }
}

#[test]
fn a_value_may_use_its_own_flow_when_it_is_cloned_compared_or_dropped() {
    within_time_limit(|| {
        let state = MutableStateFlow::new(Meddler(0, None));
        let meddler = |n| Meddler(n, Some(state.read_only()));
        let mut subscription = state.subscribe();
        for n in [1, 1, 2] {
            state.set(meddler(n));
            state.update(|present| meddler(present.0 + 10));
        }
        assert_eq!(drain(&mut subscription)[0].0, 12);
        assert!(state.compare_and_set(&meddler(12), Meddler(13, None)));
        state.close();
        state.set(meddler(14));
        assert_eq!(state.get().0, 13);
    });
}
