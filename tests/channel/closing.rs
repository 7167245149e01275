//! Closing and cancelling a channel.

use coscope::channel::Overflow::Wait;
use coscope::channel::{self, SendError, TryRecvError, TrySendError};
use coscope::{delay, join};
use futures_util::StreamExt;

use crate::support::{Log, ms};
use crate::{CANCELLED, CLOSED, drain, fill, hooked, waiting, why};

#[coscope::test]
async fn close_refuses_sends_at_once_and_receives_after_the_drain() {
    let (tx, rx, undelivered) = hooked(2, Wait);
    fill(&tx, [1]);
    assert_eq!([tx.close(), tx.close()], [true, false]);
    assert_eq!((tx.is_closed(), rx.is_closed(), rx.is_empty()), (true, false, false));
    let SendError { value, closed } = tx.send(2).await.unwrap_err();
    assert_eq!((value, why(closed.clone())), (2, CLOSED.into()));
    assert_eq!(
        tx.try_send(3),
        Err(TrySendError::Closed(SendError { value: 3, closed: closed.clone() }))
    );
    assert_eq!([rx.recv().await, rx.recv().await], [Ok(1), Err(closed.clone())]);
    assert_eq!((rx.is_closed(), rx.is_empty()), (true, true));
    assert_eq!(rx.try_recv(), Err(TryRecvError::Closed(closed)));
    assert_eq!(undelivered.texts(), [""; 0]);
}

#[coscope::test]
async fn close_and_cancel_wake_every_waiting_receiver() {
    for expected in [CLOSED, CANCELLED] {
        let (tx, rx) = channel::rendezvous::<u32>();
        let end = async {
            delay(ms(5)).await;
            if expected == CLOSED { _ = tx.close() } else { rx.cancel() }
        };
        let (a, b, ()) = join((rx.recv(), rx.recv(), end)).await;
        assert_eq!([a, b].map(|received| why(received.unwrap_err())), [expected; 2]);
    }
}

#[coscope::test]
async fn a_sender_that_waits_at_close_still_delivers() {
    for capacity in [0, 1] {
        let (tx, rx) = channel::bounded(capacity);
        fill(&tx, 0..capacity);
        let send = waiting(tx.send(capacity));
        tx.close();
        let send = waiting(send);
        assert!(!rx.is_closed());
        assert_eq!(drain(&rx), Vec::from_iter(0..=capacity));
        assert_eq!((send.await, rx.is_closed()), (Ok(()), true));
    }
}

#[coscope::test]
async fn the_first_cause_reaches_senders_at_once_and_receivers_last() {
    let (tx, rx) = channel::bounded(1);
    fill(&tx, [1]);
    assert_eq!([tx.close_with("first"), tx.close_with("second")], [true, false]);
    let closed = tx.send(2).await.unwrap_err().closed;
    assert_eq!([rx.recv().await, rx.recv().await], [Ok(1), Err(closed.clone())]);
    assert_eq!(why(closed), format!("{CLOSED}: first"));
}

#[coscope::test]
async fn cancel_discards_the_buffer_and_returns_waiting_values() {
    let (tx, rx, undelivered) = hooked(2, Wait);
    fill(&tx, [1, 2]);
    let cancel = async {
        delay(ms(5)).await;
        rx.cancel();
        (tx.is_closed(), rx.is_closed())
    };
    let (sent, flags) = join((tx.send(3), cancel)).await;
    let SendError { value, closed } = sent.unwrap_err();
    assert_eq!((value, closed.is_cancelled(), flags), (3, true, (true, true)));
    assert_eq!(rx.recv().await, Err(closed));
    assert_eq!(undelivered.texts(), ["1", "2"]);
}

#[coscope::test]
async fn cancel_after_close_discards_but_keeps_the_cause() {
    let (tx, rx, undelivered) = hooked(1, Wait);
    fill(&tx, [1]);
    tx.close_with("boom");
    rx.cancel();
    assert_eq!(why(rx.recv().await.unwrap_err()), format!("{CLOSED}: boom"));
    assert_eq!(undelivered.texts(), ["1"]);
}

#[coscope::test]
async fn only_the_last_sender_closes_when_dropped() {
    let (tx, rx) = channel::bounded(1);
    drop(tx.clone());
    fill(&tx, [1]);
    drop(tx);
    assert_eq!(
        [rx.recv().await, rx.recv().await].map(|r| r.map_err(why)),
        [Ok(1), Err(CLOSED.into())]
    );
}

#[coscope::test]
async fn only_consuming_the_last_receiver_cancels() {
    let (tx, rx, undelivered) = hooked(3, Wait);
    fill(&tx, 1..=3);
    assert_eq!(rx.clone().take(1).collect::<Vec<_>>().await, [1]);
    assert!(!tx.is_closed());
    assert_eq!(rx.take(1).collect::<Vec<_>>().await, [2]);
    assert_eq!(why(tx.send(4).await.unwrap_err().closed), CANCELLED);
    assert_eq!(undelivered.texts(), ["3"]);
}

#[coscope::test]
async fn every_sender_can_wait_for_the_close() {
    for (is_dropped, expected) in [(true, CANCELLED), (false, CLOSED)] {
        let (log, (tx, rx)) = (Log::new(), channel::bounded::<u8>(1));
        assert!(coscope::with_timeout(ms(5), tx.closed()).await.is_err());
        let closing = async {
            delay(ms(5)).await;
            if is_dropped { drop(rx) } else { assert!(tx.close()) }
        };
        let (first, second, ()) = join((tx.closed(), tx.closed(), closing)).await;
        assert_eq!([first, second, tx.closed().await].map(why), [expected; 3]);
        assert_eq!(log.elapsed_ms(), 10);
    }
}
