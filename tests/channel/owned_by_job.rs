//! `produce` and `actor`.

use coscope::channel::{Receiver, Sender};
use coscope::{OwnedScope, Start, delay, finally, scope, try_scope};
use futures_util::StreamExt;

use crate::support::{Log, ms};
use crate::{CANCELLED, CLOSED, drain, fill, why};

/// Counts from 1, one value every 10 ms.
async fn count(out: Sender<u32>, log: Log) {
    let _end = log.on_drop("ended");
    for n in 1.. {
        log.after(10, &format!("made {n}")).await;
        let _ = out.send(n).await;
    }
}

async fn record_all(inbox: Receiver<u32>, log: Log) {
    log.push("started");
    while let Ok(n) = inbox.recv().await {
        log.push(format!("got {n}"));
    }
}

/// Gives `body` a log of its own, as a closure that `produce` or `actor` takes.
fn logging<End, Fut>(
    log: &Log,
    body: fn(End, Log) -> Fut,
) -> impl FnOnce(End) -> Fut + use<End, Fut> {
    let log = log.clone();
    move |end| body(end, log)
}

#[coscope::test]
async fn a_produced_channel_closes_when_the_producer_and_its_children_end() {
    let log = Log::new();
    let producer = async |out: Sender<u32>| {
        scope(async move |s| {
            s.launch(delay(ms(30)));
            out.send(1).await.unwrap();
        })
        .await
    };
    scope(async |s| {
        let rx = s.produce(0, producer);
        assert_eq!((rx.recv().await, log.elapsed_ms()), (Ok(1), 0));
        assert_eq!((rx.recv().await.map_err(why), log.elapsed_ms()), (Err(CLOSED.into()), 30));
    })
    .await;
}

#[coscope::test]
async fn a_reader_that_cancels_stops_the_producer() {
    let log = Log::new();
    scope(async |s| {
        let rx = s.produce(0, logging(&log, count));
        assert_eq!([rx.recv().await, rx.recv().await], [Ok(1), Ok(2)]);
        delay(ms(5)).await;
        rx.cancel();
        delay(ms(50)).await;
    })
    .await;
    assert_eq!(log.timed(), ["made 1@10", "made 2@20", "ended@25"]);
}

#[coscope::test]
async fn cancelling_stops_a_producer_that_has_closed_its_channel() {
    let log = Log::new();
    let producer = async |out: Sender<u32>| {
        out.close();
        delay(ms(100)).await;
    };
    scope(async |s| {
        let rx = s.produce(0, producer);
        delay(ms(5)).await;
        rx.cancel();
    })
    .await;
    assert_eq!(log.elapsed_ms(), 5);
}

#[coscope::test]
async fn a_failed_producer_fails_its_parent_and_its_buffer_stays_readable() {
    let mut kept = None;
    let result: Result<(), _> = try_scope(async |s| {
        kept = Some(s.produce(2, async |out| {
            fill(&out, [1, 2]);
            Err::<(), _>("boom")
        }));
        Ok(())
    })
    .await;
    let rx = kept.unwrap();
    assert_eq!((result, drain(&rx)), (Err("boom"), vec![1, 2]));
    assert_eq!(why(rx.recv().await.unwrap_err()), format!("{CLOSED}: its producer failed"));
}

#[coscope::test]
async fn a_cancelled_producer_closes_its_channel_only_after_its_cleanup() {
    let (owner, log) = (OwnedScope::new(), Log::new());
    let rx = owner.produce(2, async |out| {
        fill(&out, [1, 2]);
        finally(delay(ms(100)), async { delay(ms(20)).await }).await
    });
    delay(ms(5)).await;
    owner.cancel();
    assert_eq!(drain(&rx), [1, 2]);
    let closed = rx.recv().await.unwrap_err();
    assert!(closed.cause().unwrap().is::<coscope::Cancelled>());
    assert_eq!((closed.is_cancelled(), log.elapsed_ms()), (false, 25));
}

#[coscope::test]
async fn a_lazy_producer_starts_at_the_first_receive_or_never() {
    let log = Log::new();
    scope(async |s| {
        let [_unused, mut rx] =
            [(); 2].map(|()| s.starting(Start::Lazy).produce(0, logging(&log, count)));
        delay(ms(50)).await;
        assert_eq!(rx.next().await, Some(1));
    })
    .await;
    assert_eq!(log.timed(), ["made 1@60", "ended@60"]);
}

#[coscope::test]
async fn an_actor_drains_its_mailbox_and_a_lazy_one_starts_at_the_first_send() {
    for (start, started) in [(Start::Default, "started@0"), (Start::Lazy, "started@50")] {
        let log = Log::new();
        scope(async |s| {
            let tx = s.starting(start).actor(2, logging(&log, record_all));
            delay(ms(50)).await;
            tx.send(1).await.unwrap();
            log.after(10, "sending").await;
            fill(&tx, [2, 3]);
        })
        .await;
        assert_eq!(log.timed(), [started, "got 1@50", "sending@60", "got 2@60", "got 3@60"]);
    }
}

#[coscope::test]
async fn an_unused_lazy_actor_does_not_hang_its_scope() {
    let log = Log::new();
    scope(async |s| drop(s.starting(Start::Lazy).actor(0, logging(&log, record_all)))).await;
    assert_eq!(log.timed(), ["started@0"]);
}

#[coscope::test]
async fn sends_fail_once_an_actor_has_ended_or_panicked() {
    let log = Log::new();
    let owner = OwnedScope::with_context(log.handler());
    for (n, cause) in [(1, ""), (0, ": its actor panicked: \"zero\"")] {
        let tx = owner
            .actor(0, async |inbox: Receiver<u32>| assert!(inbox.recv().await != Ok(0), "zero"));
        tx.send(n).await.unwrap();
        let error = tx.send(9).await.unwrap_err();
        assert_eq!((error.value, why(error.closed)), (9, format!("{CANCELLED}{cause}")));
    }
    owner.cancel_and_join().await;
    assert_eq!(log.texts(), ["handled zero"]);
}
