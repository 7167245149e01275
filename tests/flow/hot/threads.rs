//! Emitters, writers and subscribers that race on real threads.

use std::thread;
use std::time::Duration;

use coscope::flow::{self, Flow, MutableSharedFlow, MutableStateFlow, WhileSubscribed};
use coscope::{join, run_blocking, scope, with_timeout, yield_now};

use crate::support::within_time_limit;

const SIDES: usize = 3;

/// Gives the values whose emit returned. Every fourth emit may be cancelled.
async fn emit_some(shared: MutableSharedFlow<(usize, u32)>, emitter: usize) -> Vec<u32> {
    let mut emitted = Vec::new();
    for n in 0..100 {
        let limit = if n % 4 == 0 { Duration::from_micros(20) } else { Duration::MAX };
        emitted.extend(with_timeout(limit, shared.emit((emitter, n))).await.map(|()| n));
    }
    emitted
}

async fn broadcast_round(buffer: usize) {
    scope(async |s| {
        let shared = MutableSharedFlow::new(buffer);
        let readers = [(); SIDES].map(|()| s.spawn(shared.subscribe().to_vec()));
        let visited = shared.read_only();
        s.launch(async move {
            while visited.subscribe().first().await.is_some() {
                yield_now().await;
            }
        });
        let emitters = Vec::from_iter((0..SIDES).map(|id| s.spawn(emit_some(shared.clone(), id))));
        drop(shared);
        let mut seen = Vec::new();
        for reader in readers {
            seen.push(reader.await);
        }
        // With no buffer, a cancelled emit may have reached only some.
        assert!(buffer == 0 || seen.iter().all(|values| *values == seen[0]));
        for (id, emitter) in emitters.into_iter().enumerate() {
            let emitted = emitter.await;
            for values in &seen {
                let own = Vec::from_iter(values.iter().filter(|v| v.0 == id).map(|v| v.1));
                assert!(own.is_sorted_by(|a, b| a < b), "{own:?}");
                assert!(emitted.iter().all(|n| own.contains(n)), "{emitted:?} {own:?}");
            }
        }
    })
    .await;
}

#[test]
fn subscribers_get_every_emitted_value_once_and_in_order() {
    within_time_limit(|| (0..60).for_each(|round| run_blocking(broadcast_round(round % 3))));
}

#[test]
fn no_update_is_lost_and_a_watcher_sees_the_last() {
    within_time_limit(|| {
        let state = MutableStateFlow::new(0);
        let watcher = state.subscribe();
        for state in std::iter::repeat_n(state, SIDES) {
            thread::spawn(move || (0..10_000).for_each(|_| state.update(|n| n + 1)));
        }
        let seen = run_blocking(watcher.to_vec());
        assert!(seen.is_sorted_by(|a, b| a < b));
        assert_eq!(seen.last(), Some(&(SIDES * 10_000)));
    });
}

#[test]
fn a_subscriber_that_races_a_stop_or_a_failure_is_never_stranded() {
    let visits = scope(async |s| {
        let failing = flow::iter(0..20).chain(flow::fail("broken"));
        let shared = failing.share_in(&s, WhileSubscribed::new(Duration::ZERO), 0);
        let visitor = |id: usize| {
            let shared = shared.clone();
            s.spawn(async move {
                for visit in 0..500 {
                    let seen = shared.subscribe().catch(async |_, _| {});
                    let seen = seen.take(1 + (id + visit) % 25).to_vec().await;
                    assert!(seen.is_sorted_by(|&a, &b| b == a + 1 || b == 0), "{seen:?}");
                }
            })
        };
        join([0, 7, 13].map(visitor).map(IntoFuture::into_future)).await;
    });
    let quietly = coscope::with_context(coscope::FailureHandler::new(|_| {}), visits);
    within_time_limit(|| run_blocking(quietly));
}
