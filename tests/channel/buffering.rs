//! Capacities, overflow policies, order, batches and streams.

use coscope::channel::Overflow::{DropLatest, DropOldest, Wait};
use coscope::channel::{self, TryRecvError, TrySendError};
use coscope::{delay, join};
use futures_util::StreamExt;

use crate::support::{Log, ms, panic_message};
use crate::{CLOSED, drain, fill, hooked, waiting, why};

#[coscope::test]
async fn a_rendezvous_send_waits_for_a_receiver() {
    let ((tx, rx), log) = (channel::rendezvous(), Log::new());
    let send = async { (tx.send(1).await, log.elapsed_ms()) };
    let recv = async {
        delay(ms(30)).await;
        rx.recv().await
    };
    assert_eq!(join((send, recv)).await, ((Ok(()), 30), Ok(1)));
}

#[coscope::test]
async fn rendezvous_attempts_work_only_if_the_other_side_waits() {
    let (tx, rx) = channel::rendezvous();
    assert_eq!(tx.try_send(1), Err(TrySendError::Full(1)));
    assert_eq!(rx.try_recv(), Err(TryRecvError::Empty));
    let recv = waiting(rx.recv());
    assert_eq!((tx.try_send(2), recv.await), (Ok(()), Ok(2)));
    let send = waiting(tx.send(3));
    assert_eq!((rx.try_recv(), send.await), (Ok(3), Ok(())));
}

#[coscope::test]
async fn a_full_buffer_admits_the_waiting_sender_after_one_receive() {
    for capacity in [1, 2, 64] {
        let (tx, rx) = channel::bounded(capacity);
        fill(&tx, 0..capacity);
        let send = waiting(tx.send(capacity));
        assert_eq!((rx.recv().await, rx.len()), (Ok(0), capacity));
        assert_eq!(send.await, Ok(()));
        assert_eq!(drain(&rx), Vec::from_iter(1..=capacity));
    }
}

#[test]
fn huge_and_unbounded_channels_neither_preallocate_nor_drop() {
    let (tx, rx, dropped) = hooked(usize::MAX, DropOldest);
    for (tx, rx) in [channel::bounded(usize::MAX / 2), channel::unbounded(), (tx, rx)] {
        fill(&tx, 0..10_000);
        assert_eq!(drain(&rx), Vec::from_iter(0..10_000));
    }
    assert_eq!(dropped.texts(), [""; 0]);
}

#[coscope::test]
async fn waiters_are_served_in_order_of_arrival() {
    for capacity in [0, 1] {
        let (tx, rx) = channel::bounded(capacity);
        let [a, b, c] = [(); 3].map(|()| waiting(rx.recv()));
        let send = async {
            for n in 1..=3 {
                tx.send(n).await.unwrap();
            }
        };
        assert_eq!(join((c, b, a, send)).await, (Ok(3), Ok(2), Ok(1), ()));

        fill(&tx, 0..capacity);
        let _sends = [1, 2, 3].map(|n| waiting(tx.send(n)));
        assert_eq!(drain(&rx)[capacity..], [1, 2, 3]);
    }
}

#[coscope::test]
async fn a_handoff_uses_no_slot_under_any_policy() {
    let full = Err(TrySendError::Full(3));
    for (policy, third, kept) in [(Wait, full, 2), (DropOldest, Ok(()), 3), (DropLatest, Ok(()), 2)]
    {
        let (tx, rx, _) = hooked(1, policy);
        let recv = waiting(rx.recv());
        assert_eq!([1, 2, 3].map(|n| tx.try_send(n)), [Ok(()), Ok(()), third]);
        assert_eq!((recv.await, drain(&rx)), (Ok(1), vec![kept]));
    }
}

#[coscope::test]
async fn a_conflated_channel_keeps_the_latest_value() {
    let (tx, rx) = channel::conflated();
    for n in 1..=3 {
        tx.send(n).await.unwrap();
    }
    assert_eq!(drain(&rx), [3]);
}

#[coscope::test]
async fn a_drop_policy_reports_success_and_gives_its_drops_to_the_hook() {
    for (policy, kept, lost) in
        [(DropOldest, [4, 5], ["1", "2", "3"]), (DropLatest, [1, 2], ["3", "4", "5"])]
    {
        let (tx, rx, dropped) = hooked(2, policy);
        fill(&tx, 1..=4);
        assert_eq!(tx.send(5).await, Ok(()));
        assert_eq!(drain(&rx), kept);
        assert_eq!(dropped.texts(), lost);
    }
}

#[test]
fn a_drop_policy_turns_no_buffer_into_one_slot() {
    for (policy, kept) in [(DropOldest, 3), (DropLatest, 1)] {
        let (tx, rx, _) = hooked(0, policy);
        fill(&tx, 1..=3);
        assert_eq!(drain(&rx), [kept]);
    }
}

#[coscope::test]
async fn values_need_not_be_clone_or_debug() {
    struct Token(u32);
    let (tx, rx) = channel::bounded(1);
    tx.clone().send(Token(1)).await.unwrap();
    assert_eq!(tx.try_send(Token(2)).unwrap_err().into_value().0, 2);
    assert_eq!(rx.clone().recv().await.unwrap().0, 1);
}

#[coscope::test]
async fn recv_many_appends_what_is_ready_up_to_its_limit() {
    for limit in [1, 2, 256, 257, 258, 513, usize::MAX] {
        let ((tx, rx), mut batch) = (channel::unbounded(), vec![0]);
        fill(&tx, 1..=600);
        let count = limit.min(600);
        assert_eq!(rx.recv_many(&mut batch, limit).await, Ok(count));
        assert_eq!((batch, rx.len()), (Vec::from_iter(0..=count), 600 - count));
    }
}

#[coscope::test]
async fn recv_many_waits_for_one_value_and_takes_from_waiting_senders() {
    let ((tx, rx), mut batch) = (channel::rendezvous(), Vec::new());
    let many = waiting(Box::pin(rx.recv_many(&mut batch, 9)));
    let _sends = [1, 2, 3].map(|n| waiting(tx.send(n)));
    tx.close();
    assert_eq!(many.await, Ok(3));
    assert_eq!(why(rx.recv_many(&mut batch, 9).await.unwrap_err()), CLOSED);
    assert_eq!(batch, [1, 2, 3]);
}

#[coscope::test]
async fn recv_many_rejects_a_limit_of_zero() {
    let (_tx, rx) = channel::bounded::<u32>(1);
    let message = panic_message(async { rx.recv_many(&mut Vec::new(), 0).await }).await;
    assert_eq!(message, "`recv_many` needs a limit of at least 1");
}

#[coscope::test]
async fn a_stream_ends_when_drained_and_recv_then_tells_why() {
    let (tx, mut rx) = channel::bounded(2);
    fill(&tx, [1, 2]);
    tx.close_with("boom");
    assert_eq!(rx.by_ref().collect::<Vec<_>>().await, [1, 2]);
    assert_eq!(why(rx.recv().await.unwrap_err()), format!("{CLOSED}: boom"));
}

#[coscope::test]
async fn a_value_handed_to_an_abandoned_stream_is_not_lost() {
    let (tx, mut rx) = channel::bounded(1);
    let other = rx.clone();
    drop(waiting(rx.next()));
    fill(&tx, [1, 2]);
    assert_eq!(drain(&rx), [1, 2]);
    drop(waiting(rx.next()));
    let recv = waiting(other.recv());
    fill(&tx, [3]);
    drop(rx);
    assert_eq!(recv.await, Ok(3));
}
