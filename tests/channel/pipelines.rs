//! Fast producers and slow consumers.

use coscope::channel::Overflow::{DropLatest, DropOldest, Wait};
use coscope::channel::{self, Receiver};
use coscope::{delay, join, scope};

use crate::hooked;
use crate::support::{Log, ms};

/// Receives until the channel is drained, and spends `millis` on each value.
async fn work(rx: Receiver<u32>, millis: u64) -> Vec<u32> {
    let mut done = Vec::new();
    while let Ok(n) = rx.recv().await {
        delay(ms(millis)).await;
        done.push(n);
    }
    done
}

#[coscope::test]
async fn a_slow_reader_paces_the_writer() {
    let ((tx, rx), log) = (channel::bounded(2), Log::new());
    let write = async {
        for n in 1..=5 {
            delay(ms(200)).await;
            tx.send(n).await.unwrap();
            log.push(n.to_string());
        }
        drop(tx);
    };
    let read = async {
        delay(ms(700)).await;
        work(rx, 500).await
    };
    assert_eq!((join((write, read)).await.1, log.elapsed_ms()), (vec![1, 2, 3, 4, 5], 3200));
    assert_eq!(log.timed(), ["1@200", "2@400", "3@700", "4@1200", "5@1700"]);
}

#[coscope::test]
async fn two_workers_share_a_queue_that_fills_up() {
    let ((tx, rx), log) = (channel::bounded(2), Log::new());
    let order = async {
        for n in 1..=8 {
            delay(ms(50)).await;
            if let Err(full) = tx.try_send(n) {
                // The last order ties with a worker's receive.
                if n < 8 {
                    log.push(format!("full for {n}"));
                }
                tx.send(full.into_value()).await.unwrap();
            }
        }
        drop(tx);
    };
    // As jobs, so that the worker's earlier timer wins the tie with the sixth order.
    let (first, second) = scope(async |s| {
        let [first, second] = [(); 2].map(|()| s.spawn(work(rx.clone(), 400)));
        order.await;
        (first.await, second.await)
    })
    .await;
    assert_eq!((first, second, log.elapsed_ms()), (vec![1, 3, 5, 7], vec![2, 4, 6, 8], 1700));
    assert_eq!(log.timed(), ["full for 5@250", "full for 7@550"]);
}

#[coscope::test]
async fn a_burst_arrives_whole_or_with_its_drops_counted() {
    let all = Vec::from_iter(1..=100);
    for (policy, expected) in
        [(Wait, all), (DropOldest, vec![1, 99, 100]), (DropLatest, vec![1, 2, 3])]
    {
        let (tx, rx, dropped) = hooked(2, policy);
        let burst = async move {
            delay(ms(1)).await;
            for n in 1..=100 {
                tx.send(n).await.unwrap();
            }
        };
        assert_eq!(join((work(rx, 10), burst)).await.0, expected);
        assert_eq!(dropped.texts().len(), 100 - expected.len());
    }
}
