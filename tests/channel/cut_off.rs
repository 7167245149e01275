//! A coroutine that is running when a cancellation closes its channel stops, and does not fail.

use std::time::Duration;

use coscope::channel::{self, Closed, Receiver, Sender};
use coscope::select::{on_timeout, select};
use coscope::{
    Dispatcher, Job, defer_cancellation, delay, run_blocking, scope, try_scope, with_timeout,
};
use futures_util::StreamExt;

use crate::support::{Log, ms, within_time_limit};

/// Cancels a job in the middle of its poll, which at once ends the child that has `other_end`. The
/// job goes on to `operation`, and this gives whether it got past that.
async fn gets_past(
    other_end: impl Send + 'static,
    operation: impl Future<Output = ()> + Send + 'static,
) -> bool {
    let log = Log::new();
    let for_job = log.clone();
    let job = scope(async move |s| {
        s.with(Dispatcher::unconfined()).launch(async move {
            let _held = other_end;
            delay(ms(100)).await;
        });
        delay(ms(1)).await;
        Job::current().unwrap().cancel();
        operation.await;
        for_job.push("past");
    });
    scope(async |s| _ = s.launch(job)).await;
    !log.texts().is_empty()
}

fn ends() -> (Sender<u32>, Receiver<u32>) {
    channel::bounded(1)
}

#[coscope::test]
async fn each_operation_stops_at_an_end_that_its_own_cancellation_dropped() {
    let (tx, rx) = ends();
    assert!(!gets_past(rx, async move { _ = tx.send(1).await }).await);
    let (tx, rx) = ends();
    assert!(
        !gets_past(rx, async move { _ = select((tx.on_send(&mut Some(1)), delay(ms(9)))).await })
            .await
    );
    let (tx, rx) = ends();
    assert!(!gets_past(tx, async move { _ = rx.recv().await }).await);
    let (tx, rx) = ends();
    assert!(
        !gets_past(tx, async move { _ = select((rx.on_recv(), on_timeout(ms(9)))).await }).await
    );
    let (tx, mut rx) = ends();
    assert!(!gets_past(tx, async move { _ = rx.next().await }).await);
}

#[coscope::test]
async fn no_later_clause_of_a_select_wins_instead() {
    let ((tx, rx), (feed, work)) = (ends(), ends());
    feed.try_send(7).unwrap();
    let other = work.clone();
    assert!(!gets_past(tx, async move { _ = select((rx.on_recv(), other.on_recv())).await }).await);
    assert_eq!(work.try_recv(), Ok(7));
}

#[coscope::test]
async fn an_operation_that_cannot_be_stopped_gets_its_error() {
    let (tx, rx) = ends();
    assert!(gets_past(rx, async move { assert!(tx.send_blocking(1).is_err()) }).await);
    let (tx, rx) = ends();
    assert!(gets_past(tx, async move { assert!(rx.recv_blocking().is_err()) }).await);
}

#[coscope::test]
async fn a_coroutine_that_is_not_cancelled_gets_its_error() {
    let (tx, rx) = ends();
    assert!(gets_past(tx, async {}).await);
    assert!(defer_cancellation(rx.recv()).await.is_err());
}

#[coscope::test]
async fn a_running_producer_stops_at_its_next_send_when_its_receiver_is_dropped() {
    let (give, take) = channel::bounded::<Receiver<u32>>(1);
    let ended = try_scope(async |s| -> Result<(), Closed> {
        let rx = s.produce(1, async move |out| {
            drop(take.recv().await?);
            out.send(1).await.map_err(|refused| refused.closed)
        });
        give.send(rx).await.map_err(|refused| refused.closed)
    });
    assert_eq!(ended.await, Ok(()));
}

#[test]
fn on_real_threads_stopping_a_pipeline_never_fails_it() {
    async fn count(out: Sender<u32>) -> Result<(), Closed> {
        scope(async |_| {
            loop {
                out.send(1).await.map_err(|refused| refused.closed)?;
            }
        })
        .await
    }
    async fn read(rx: Receiver<u32>) -> Result<(), Closed> {
        loop {
            rx.recv().await?;
        }
    }
    let rounds = async {
        for round in 0..200 {
            let read_one = try_scope(async |s| s.produce(usize::MAX, count).recv().await);
            assert_eq!(read_one.await, Ok(1));
            let endless = try_scope(async |s| {
                let (tx, rx) = channel::bounded(1000);
                s.launch(count(tx));
                s.launch(read(rx));
                Ok(())
            });
            let ended = with_timeout(Duration::from_micros(50 + round), endless).await;
            assert!(ended.is_err(), "{ended:?}");
        }
    };
    within_time_limit(|| run_blocking(rounds));
}
