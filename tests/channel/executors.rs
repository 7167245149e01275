//! Channels on plain threads and on another executor.

use std::thread;

use coscope::channel;
use futures_util::StreamExt;

use crate::support::within_time_limit;
use crate::{CANCELLED, why};

#[test]
fn threads_receive_each_value_once_and_in_its_senders_order() {
    for capacity in [0, 1, 16] {
        within_time_limit(move || {
            let (tx, rx) = channel::bounded(capacity);
            for values in [0..1000, 1000..2000] {
                let tx = tx.clone();
                thread::spawn(move || values.for_each(|n| tx.send_blocking(n).unwrap()));
            }
            drop(tx);
            let readers = [rx.clone(), rx].map(|rx| {
                thread::spawn(move || {
                    Vec::from_iter(std::iter::from_fn(|| rx.recv_blocking().ok()))
                })
            });
            let seen = readers.map(|reader| reader.join().unwrap());
            for values in &seen {
                let (low, high): (Vec<u32>, _) = values.iter().partition(|&&n| n < 1000);
                assert!(low.is_sorted() && high.is_sorted(), "{values:?}");
            }
            let mut all = seen.concat();
            all.sort();
            assert_eq!(all, Vec::from_iter(0..2000));
        });
    }
}

#[test]
fn dropping_the_receiver_ends_a_blocking_send() {
    within_time_limit(|| {
        let (tx, rx) = channel::rendezvous();
        let sender = thread::spawn(move || (1..).find_map(|n| tx.send_blocking(n).err()).unwrap());
        assert_eq!(rx.recv_blocking(), Ok(1));
        drop(rx);
        let error = sender.join().unwrap();
        assert_eq!((error.value, why(error.closed)), (2, CANCELLED.into()));
    });
}

#[test]
fn tokio_tasks_use_a_channel_outside_any_scope() {
    for capacity in [0, 1, usize::MAX] {
        let received: Vec<_> = within_time_limit(move || {
            let (runtime, (tx, rx)) =
                (tokio::runtime::Runtime::new().unwrap(), channel::bounded(capacity));
            runtime.spawn(async move {
                for n in 0..1000 {
                    tx.send(n).await.unwrap();
                }
            });
            runtime.block_on(rx.collect())
        });
        assert_eq!(received, Vec::from_iter(0..1000));
    }
}
