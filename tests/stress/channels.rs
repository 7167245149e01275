//! Every way to send races every way to receive, over two channels.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use coscope::channel::{Builder, Closed, Receiver, Sender};
use coscope::defer_cancellation;
use coscope::select::Selected::{First, Second, Third};
use coscope::select::{on_timeout, select, select_unbiased};
use fastrand::Rng;
use futures_util::{FutureExt, StreamExt};

use crate::{Interruption, run_all, yields};

const SENDS: usize = 60;
const BRIEFLY: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Received,
    Kept,
    Undelivered,
}

#[derive(Debug, Default)]
struct Entry {
    fates: Vec<Fate>,
    /// A send that can wait returned `Ok`.
    sent: bool,
}

/// A value is its index here.
#[derive(Clone, Default)]
struct Ledger(Arc<Mutex<Vec<Entry>>>);

impl Ledger {
    fn issue(&self) -> usize {
        let mut entries = self.0.lock().unwrap();
        entries.push(Entry::default());
        entries.len() - 1
    }

    fn record(&self, fate: Fate, values: impl IntoIterator<Item = usize>) {
        values.into_iter().for_each(|value| self.0.lock().unwrap()[value].fates.push(fate));
    }

    fn received(&self, values: impl IntoIterator<Item = usize>) {
        self.record(Fate::Received, values);
    }

    fn sent(&self, value: usize) {
        self.0.lock().unwrap()[value].sent = true;
    }

    fn slot(&self) -> Slot<'_> {
        let issued = self.issue();
        Slot { ledger: self, issued, value: Some(issued) }
    }
}

/// What is left in it, however the send ends, is back with its sender.
struct Slot<'a> {
    ledger: &'a Ledger,
    issued: usize,
    value: Option<usize>,
}

impl Slot<'_> {
    fn won(&self, result: Result<(), Closed>) {
        assert_eq!(result.is_ok(), self.value.is_none());
        result.into_iter().for_each(|()| self.ledger.sent(self.issued));
    }

    fn lost(&self) {
        assert_eq!(self.value, Some(self.issued), "a losing clause took effect");
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.ledger.record(Fate::Kept, self.value);
    }
}

/// A clause that makes a select's winner wait for it to unwind, unless the select may be dropped.
async fn rival(interruption: Interruption) {
    match interruption {
        Interruption::TokioSelect => yields(3).await,
        _ => defer_cancellation(yields(3)).await,
    }
}

async fn send(
    ledger: Ledger,
    [near, far]: [Sender<usize>; 2],
    from_far: Receiver<usize>,
    interruption: Interruption,
    way: u8,
) {
    if way == 0 {
        let value = ledger.issue();
        return match near.send(value).await {
            Ok(()) => ledger.sent(value),
            Err(refused) => ledger.record(Fate::Kept, [refused.value]),
        };
    }
    let mut slot = ledger.slot();
    match way {
        1 => slot.value = near.try_send(slot.issued).err().map(|refused| refused.into_value()),
        2 => {
            let result = near.send_from(&mut slot.value).await;
            slot.won(result);
        }
        3 => match select((near.on_send(&mut slot.value), on_timeout(BRIEFLY))).await {
            First(result) => slot.won(result),
            Second(()) => slot.lost(),
        },
        4 => match select((near.on_send(&mut slot.value), rival(interruption))).await {
            First(result) => slot.won(result),
            Second(()) => slot.lost(),
        },
        5 => {
            let mut other = ledger.slot();
            let clauses = (near.on_send(&mut slot.value), far.on_send(&mut other.value));
            let (result, winner, loser) = match select(clauses).await {
                First(result) => (result, &slot, &other),
                Second(result) => (result, &other, &slot),
            };
            winner.won(result);
            loser.lost();
        }
        _ => match select_unbiased((near.on_send(&mut slot.value), from_far.on_recv())).await {
            First(result) => slot.won(result),
            Second(value) => {
                ledger.received(value);
                slot.lost();
            }
        },
    }
}

async fn receive(
    ledger: Ledger,
    [mut near, far]: [Receiver<usize>; 2],
    interruption: Interruption,
    way: u8,
) {
    match way {
        0 => ledger.received(near.recv().await),
        1 => ledger.received(near.try_recv()),
        2 => {
            let mut batch = Vec::new();
            let count = near.recv_many(&mut batch, 3).await;
            assert!(count.unwrap_or(0) == batch.len() && batch.len() <= 3);
            ledger.received(batch);
        }
        3 => ledger.received(near.next().await),
        4 => {
            // The stream is left in line, and another kind of receive takes over.
            ledger.received(near.next().now_or_never().flatten());
            yields(1).await;
            ledger.received(near.recv().await);
        }
        5 => {
            let (First(value) | Second(value)) = select((near.on_recv(), far.on_recv())).await;
            ledger.received(value);
        }
        6 => match select((far.on_recv(), near.on_recv(), rival(interruption))).await {
            First(value) | Second(value) => ledger.received(value),
            Third(()) => {}
        },
        _ => tokio::select! {
            value = near.recv() => ledger.received(value),
            value = far.recv() => ledger.received(value),
        },
    }
}

pub(crate) async fn round(capacity: usize, mut rng: Rng) {
    let ledger = Ledger::default();
    let [(to_a, from_a), (to_b, from_b)] = [ledger.clone(), ledger.clone()].map(|ledger| {
        let hook = move |value| ledger.record(Fate::Undelivered, [value]);
        Builder::new(capacity).on_undelivered(hook).build()
    });
    let (mut senders, mut receivers) = ([to_a, to_b], [from_a, from_b]);
    // Some rounds cancel the channels in mid-flight; the others close and drain them.
    let cancel_at = (rng.u8(..4) == 0).then(|| rng.usize(..SENDS));
    // Slow receivers fill the buffer, and fast ones wait in line.
    let pause = rng.usize(..3) * 4;
    let mut workers = Vec::new();
    for _ in 0..4 {
        senders.reverse();
        receivers.reverse();
        let (mut own, book) = (rng.fork(), ledger.clone());
        let (to, from_far) = (senders.clone(), receivers[1].clone());
        workers.push(FutureExt::boxed(async move {
            for step in 0..SENDS {
                if cancel_at == Some(step) {
                    from_far.cancel();
                }
                let how = Interruption::any(&mut own);
                let send = send(book.clone(), to.clone(), from_far.clone(), how, own.u8(..8));
                how.race(&mut own, send.boxed()).await;
            }
        }));
        let (mut own, book, from) = (rng.fork(), ledger.clone(), receivers.clone());
        workers.push(FutureExt::boxed(async move {
            while !from[0].is_closed() {
                let how = Interruption::any(&mut own);
                let receive = receive(book.clone(), from.clone(), how, own.u8(..8));
                how.race(&mut own, receive.boxed()).await;
                yields(own.usize(..=pause)).await;
            }
        }));
    }
    drop(senders);
    run_all(workers).await;

    for (value, entry) in ledger.0.lock().unwrap().iter().enumerate() {
        assert_eq!(entry.fates.len(), 1, "value {value}: {entry:?}");
        if entry.sent && (capacity == 0 || cancel_at.is_none()) {
            assert_eq!(entry.fates, [Fate::Received], "value {value} was sent");
        }
    }
}
