//! Closing and failing, and who hears of it.

use std::sync::Arc;

use coscope::flow::{Flow, MutableSharedFlow, MutableStateFlow, SharedBuilder};
use coscope::with_context;

use super::{drain, fill, is_done, waiting};
use crate::support::Log;

#[coscope::test]
async fn closing_delivers_the_values_of_waiting_emitters_first() {
    for buffer in [0, 1] {
        let shared = MutableSharedFlow::new(buffer);
        let subscription = shared.subscribe();
        fill(&shared, 0..buffer as u32);
        let mut emits = [1, 2].map(|n| waiting(shared.emit(n)));
        assert_eq!((shared.close(), shared.close()), (true, false));
        assert!(emits.iter_mut().all(is_done));
        assert_eq!(shared.try_emit(3), Err(3));
        assert_eq!(subscription.to_vec().await, [0, 1, 2][1 - buffer..]);
    }
}

#[coscope::test]
async fn only_writers_keep_a_flow_open() {
    let state = MutableStateFlow::new(1);
    let (writer, reader) = (state.clone(), state.read_only());
    drop(state);
    writer.set(2);
    assert!(!reader.is_closed());
    drop(writer);
    assert_eq!((reader.subscribe().to_vec().await, reader.get()), (vec![2], 2));
}

#[coscope::test]
async fn a_failure_reaches_present_and_late_subscribers_and_not_the_handler() {
    let log = Log::new();
    with_context(log.handler(), async {
        let shared = SharedBuilder::new().replay(1).buffer(1).build_fallible();
        let mut present = shared.subscribe();
        fill(&shared, 1..=2);
        assert!(shared.fail("broken"));
        assert_eq!(present.next().await, Ok(Some(1)));
        for mut subscription in [present, shared.subscribe()] {
            assert_eq!(subscription.next().await, Ok(Some(2)));
            assert_eq!(subscription.next().await, Err("broken"));
        }
    })
    .await;
    assert_eq!(log.texts(), [""; 0]);
}

#[coscope::test]
async fn failures_that_no_subscriber_receives_reach_the_handler_once() {
    let log = Log::new();
    with_context(log.handler(), async {
        let state = MutableStateFlow::fallible(0);
        let _unread = [state.subscribe(), state.subscribe()];
        assert_eq!((state.fail("first"), state.fail("second")), (true, false));
        assert_eq!(state.subscribe().first().await, Ok(Some(0)));
    })
    .await;
    assert_eq!(log.texts(), ["handled second", "handled first"]);
}

#[coscope::test]
async fn a_closed_flow_keeps_only_its_replay_once_its_subscribers_have_gone() {
    let (shared, value) = (SharedBuilder::new().replay(1).buffer(8).build(), Arc::new(()));
    let (mut reader, idler) = (shared.subscribe(), shared.subscribe());
    (0..5).for_each(|_| shared.try_emit(value.clone()).unwrap());
    shared.close();
    assert_eq!(drain(&mut reader).len(), 5);
    drop((reader, idler));
    assert_eq!(Arc::strong_count(&value), 2);
    shared.reset_replay_cache();
    assert_eq!((Arc::strong_count(&value), shared.subscribe().count().await), (1, 0));
}
