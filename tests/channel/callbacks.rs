//! User code that a channel runs: hooks, close callbacks, wakers and destructors.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use coscope::channel::{self, Builder, Overflow, Receiver, Sender};
use coscope::with_context;
use futures_util::FutureExt;

use crate::support::{Log, within_time_limit};
use crate::{CANCELLED, CLOSED, drain, fill, why};

fn record_close<T>(tx: &Sender<T>, log: &Log, name: &'static str) {
    let log = log.clone();
    tx.on_close(move |closed| log.push(format!("{name}: {}", why(closed.clone()))));
}

#[test]
fn close_callbacks_run_once_at_the_close_or_at_once_after_it() {
    let ((tx, rx), log) = (channel::bounded(1), Log::new());
    fill(&tx, [1]);
    record_close(&tx, &log, "a");
    record_close(&tx, &log, "b");
    tx.close_with("boom");
    record_close(&tx, &log, "late");
    let expected = ["a", "b", "late"].map(|name| format!("{name}: {CLOSED}: boom"));
    assert_eq!(log.texts(), expected);
    drop((tx, rx));
    assert_eq!(log.texts(), expected);
}

#[coscope::test]
async fn panicking_callbacks_reach_the_handler_and_stop_nothing() {
    let log = Log::new();
    with_context(log.handler(), async {
        let builder = Builder::new(2).on_overflow(Overflow::DropOldest);
        let (tx, rx) = builder.on_undelivered(|n: u32| panic!("{n}")).build();
        tx.on_close(|_| panic!("close"));
        record_close(&tx, &log, "next");
        fill(&tx, 1..=3);
        drop(rx);
    })
    .await;
    let next = format!("next: {CANCELLED}");
    assert_eq!(log.texts(), ["handled 1", "handled 2", "handled 3", "handled close", &next]);
}

#[test]
fn a_close_callback_may_use_its_channel() {
    within_time_limit(|| {
        let ((tx, _rx), log) = (channel::bounded::<u32>(1), Log::new());
        let (inner, inner_log) = (tx.clone(), log.clone());
        tx.on_close(move |_| {
            inner_log.push(inner.close().to_string());
            record_close(&inner, &inner_log, "inner");
        });
        tx.close();
        assert_eq!(log.texts(), ["false", &format!("inner: {CLOSED}")]);
    });
}

#[test]
fn a_destructor_may_use_its_channel_whether_or_not_a_hook_runs_it() {
    struct Probe(Sender<Probe>, Log);
    impl Drop for Probe {
        fn drop(&mut self) {
            self.1.push(if self.0.is_closed() { "closed" } else { "open" });
        }
    }
    within_time_limit(|| {
        for builder in [Builder::new(1), Builder::new(1).on_undelivered(drop)] {
            let ((tx, rx), log) = (builder.on_overflow(Overflow::DropOldest).build(), Log::new());
            fill(&tx, (0..2).map(|_| Probe(tx.clone(), log.clone())));
            drop(rx);
            assert_eq!(log.texts(), ["open", "closed"]);
        }
    });
}

/// A waker that receives from the channel when it is woken, and looks at it when it is dropped.
struct Meddler(Receiver<u32>, Log);

impl Wake for Meddler {
    fn wake(self: Arc<Self>) {
        self.1.push(format!("took {:?}", drain(&self.0)));
    }
}

impl Drop for Meddler {
    fn drop(&mut self) {
        self.1.push(format!("saw {}", self.0.len()));
    }
}

#[test]
fn a_waker_may_use_the_channel_when_replaced_woken_or_withdrawn() {
    within_time_limit(|| {
        let ((tx, rx), log) = (channel::bounded(1), Log::new());
        let meddle = |send: &mut (dyn Future<Output = _> + Unpin)| {
            let waker = Waker::from(Arc::new(Meddler(rx.clone(), log.clone())));
            assert!(send.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
        };
        fill(&tx, [1]);
        let mut send = tx.send(2);
        meddle(&mut send);
        meddle(&mut send);
        meddle(&mut tx.send(3));
        assert_eq!((rx.try_recv(), send.now_or_never()), (Ok(1), Some(Ok(()))));
        assert_eq!(log.texts(), ["saw 1", "saw 1", "took [2]", "saw 0"]);
    });
}
