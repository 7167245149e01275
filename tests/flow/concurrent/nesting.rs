//! Emits and reads that have a waker of their own.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use coscope::flow::{Flow, Never, flow};
use coscope::test::run_test;
use coscope::{delay, join};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{after_each, silent};
use crate::support::ms;

/// Emits 1 to 200 from a future that is polled only after its own wake.
fn nested(is_foreign: bool) -> impl Flow<Item = u64, Error = Never> {
    flow(async move |out| {
        let emitting = vec![async move {
            for value in 1..=200 {
                out.emit(value).await;
            }
        }];
        if is_foreign {
            FuturesUnordered::from_iter(emitting).collect::<()>().await;
        } else {
            join(emitting).await;
        }
    })
}

async fn slow_sum(values: impl Flow<Item = u64, Error = Never>) -> u64 {
    values.on_each_async(|_| delay(ms(1))).fold(0, |sum, value| sum + value).await
}

#[test]
fn a_nested_emit_is_woken_by_every_kind_of_collector() {
    const SUM: u64 = 200 * 201 / 2;
    run_test(async {
        for is_foreign in [false, true] {
            let values = || nested(is_foreign);
            let slowly = |value| after_each(&[1]).map(move |_| value);
            assert_eq!(slow_sum(values().buffer(0)).await, SUM);
            assert_eq!(slow_sum(values().merge(values())).await, 2 * SUM);
            assert_eq!(slow_sum(values().zip(values()).map(|(a, b)| a + b)).await, 2 * SUM);
            assert_eq!(slow_sum(values().flat_map_merge(3, slowly)).await, SUM);
            assert_eq!(slow_sum(values().map_concurrent(3, async |value| value)).await, SUM);
            assert_eq!(values().map_latest(async |value| value).last().await, Some(200));
            assert_eq!(slow_sum(values().batch(7, ms(5)).map(|b| b.iter().sum())).await, SUM);
            assert_eq!(values().combine(values()).last().await, Some((200, 200)));
        }
    });
}

#[test]
fn nested_readers_share_the_values_of_a_cursor() {
    run_test(async {
        let counts = after_each(&[1; 30]).with_cursor(async |values| {
            let reader = || async move {
                let mut count = 0;
                while values.next().await.is_some() {
                    count += 1;
                    delay(ms(2)).await;
                }
                count
            };
            FuturesUnordered::from_iter([reader(), reader(), reader()]).collect::<Vec<_>>().await
        });
        assert_eq!(counts.await.iter().sum::<u32>(), 30);
    });
}

#[test]
fn a_cursor_keeps_no_waker_of_a_read_that_was_given_up() {
    struct Unused;

    impl Wake for Unused {
        fn wake(self: Arc<Self>) {}
    }

    run_test(silent().with_cursor(async |values| {
        let unused = Arc::new(Unused);
        let waker = Waker::from(unused.clone());
        assert!(pin!(values.next()).poll(&mut Context::from_waker(&waker)).is_pending());
        drop(waker);
        assert_eq!(Arc::strong_count(&unused), 1);
    }));
}
