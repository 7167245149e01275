//! A cancelled wait consumes nothing.

use std::cell::Cell;

use coscope::channel::Overflow::Wait;
use coscope::{channel, delay, race, scope, with_timeout, yield_now};
use futures_util::{FutureExt, StreamExt};

use crate::support::{ms, within_time_limit};
use crate::{CANCELLED, drain, fill, hooked, waiting, why};

#[coscope::test]
async fn cancelled_waiters_leave_the_line_and_the_channel_open() {
    let (tx, rx, undelivered) = hooked(0, Wait);
    assert!(with_timeout(ms(5), rx.recv()).await.is_err());
    assert!(with_timeout(ms(5), tx.send(1)).await.is_err());
    let [_first, second, _third] = [2, 3, 4].map(|n| waiting(tx.send(n)));
    drop(second);
    assert_eq!(drain(&rx), [2, 4]);
    assert_eq!(undelivered.timed(), ["1@10", "3@10"]);
}

#[coscope::test]
async fn a_receiver_cancelled_after_a_handoff_leaves_the_value_first_in_line() {
    let (tx, rx, undelivered) = hooked(1, Wait);
    scope(async |s| {
        let receiver = s.launch_borrowed(async { assert_eq!(rx.recv().await, Ok(0), "cancelled") });
        delay(ms(1)).await;
        fill(&tx, [1, 2]);
        receiver.cancel();
    })
    .await;
    assert_eq!((drain(&rx), undelivered.texts()), (vec![1, 2], vec![]));
}

#[test]
fn values_handed_to_several_cancelled_receivers_keep_their_order() {
    let (tx, rx) = channel::bounded(4);
    let receives = [(); 2].map(|()| waiting(rx.recv()));
    fill(&tx, 1..=3);
    drop(receives);
    assert_eq!(drain(&rx), [1, 2, 3]);
}

#[test]
fn a_handed_value_goes_to_the_hook_if_the_channel_was_cancelled_too() {
    let (tx, rx, undelivered) = hooked(1, Wait);
    let recv = waiting(rx.recv());
    fill(&tx, [1]);
    rx.cancel();
    drop(recv);
    assert_eq!((drain(&rx), undelivered.texts()), (vec![], vec!["1".into()]));
}

#[coscope::test]
async fn a_rendezvous_send_outlasts_a_receiver_that_never_took_its_value() {
    let (tx, rx) = channel::rendezvous();
    let [first, second] = [(); 2].map(|()| waiting(rx.recv()));
    let send = waiting(tx.send(1));
    drop(first);
    let send = waiting(send);
    assert_eq!((second.await, send.await), (Ok(1), Ok(())));
}

#[test]
fn a_send_cancelled_after_its_value_was_taken_is_delivered_once() {
    let ((tx, rx, undelivered), mut slot) = (hooked(0, Wait), Some(2));
    let sends = (waiting(tx.send(1)), waiting(tx.send_from(&mut slot)));
    assert_eq!(drain(&rx), [1, 2]);
    drop(sends);
    assert_eq!((slot, drain(&rx), undelivered.texts()), (None, vec![], vec![]));
}

#[coscope::test]
async fn send_from_keeps_its_value_unless_it_was_sent() {
    let ((tx, rx, undelivered), mut slot) = (hooked(1, Wait), Some(1));
    assert_eq!((tx.send_from(&mut slot).await, slot), (Ok(()), None));
    assert_eq!((tx.send_from(&mut slot).await, rx.len()), (Ok(()), 1));
    slot = Some(2);
    assert!(with_timeout(ms(5), tx.send_from(&mut slot)).await.is_err());
    assert_eq!(slot, Some(2));
    let send = waiting(tx.send_from(&mut slot));
    rx.cancel();
    assert_eq!((send.await.map_err(why), slot), (Err(CANCELLED.into()), Some(2)));
    assert_eq!(undelivered.texts(), ["1"]);
}

#[test]
fn always_ready_loops_yield_and_are_cancelled() {
    const PLENTY: u32 = 10_000;
    for operation in ["send", "send_from", "recv", "recv_many", "stream"] {
        let steps = within_time_limit(move || {
            let ((tx, mut rx), steps) = (channel::unbounded(), Cell::new(0));
            fill(&tx, 0..PLENTY);
            let busy = async {
                for n in 0..PLENTY {
                    match operation {
                        "send" => tx.send(n).await.unwrap(),
                        "send_from" => tx.send_from(&mut Some(n)).await.unwrap(),
                        "recv" => assert_eq!(rx.recv().await, Ok(n)),
                        "recv_many" => assert_eq!(rx.recv_many(&mut Vec::new(), 1).await, Ok(1)),
                        _ => assert_eq!(rx.next().await, Some(n)),
                    }
                    steps.set(n + 1);
                }
            };
            coscope::test::run_test(race((busy, yield_now())));
            steps.get()
        });
        assert!((1..=512).contains(&steps), "{operation} ran {steps} times");
    }
}

#[test]
fn a_channel_is_not_drained_while_a_value_can_come_back() {
    let (tx, rx) = channel::bounded(4);
    let handed = waiting(rx.recv());
    tx.try_send(1).unwrap();
    drop(tx);
    let later = waiting(rx.recv());
    drop(handed);
    assert_eq!(later.now_or_never(), Some(Ok(1)));
}

#[test]
fn a_conflated_channel_keeps_only_the_latest_after_a_cancelled_receive() {
    let (tx, rx) = channel::conflated();
    let handed = waiting(rx.recv());
    (1..=2).for_each(|n| tx.try_send(n).unwrap());
    drop(handed);
    assert_eq!(drain(&rx), [2]);
}

#[coscope::test]
async fn asking_for_the_length_keeps_a_stream_in_line() {
    let (tx, mut rx) = channel::bounded(4);
    scope(async |s| {
        s.launch(async move {
            delay(ms(5)).await;
            tx.try_send(1).unwrap();
        });
        let next = std::future::poll_fn(|cx| {
            let polled = rx.poll_next_unpin(cx);
            assert!(rx.is_empty());
            polled
        });
        assert_eq!(with_timeout(ms(10), next).await, Ok(Some(1)));
    })
    .await;
}
