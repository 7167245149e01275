//! Runs senders and receivers that keep giving up, and checks that this loses no value. However they
//! end, each value is received, given back or handed to the hook, and no receiver takes a failure for the end.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use coscope::channel::{Builder, Receiver, Sender};
use coscope::select::{Selected, select};
use coscope::{race, try_scope, with_timeout};
use futures_util::FutureExt;

use crate::ledger::{Due, Fault, Value};
use crate::place::Place;
use crate::program::{GiveUpBy, Party, Step};
use crate::steps::{Ending, give_up_after, run, yields};
use crate::support::ms;

const VALUES_EACH: usize = 3;

pub(crate) async fn exchange(
    capacity: usize,
    senders: &[Party],
    receivers: &[Party],
    place: &Place,
) -> Ending {
    let (sender, receiver) = Builder::new(capacity).on_undelivered(Parcel::open).build();
    let unfinished = Arc::new(AtomicUsize::new(senders.len()));
    try_scope(async |s| {
        let on = |party: &Party| s.with(place.dispatcher(party.threads));
        let actor = |party: &Party| Actor {
            gives_up: party.gives_up,
            patience: party.patience,
            after_each: party.after_each.clone(),
            place: place.sheltered(),
            unfinished: unfinished.clone(),
        };
        let sending =
            senders.iter().map(|party| on(party).spawn(actor(party).send(sender.clone())));
        let sending = Vec::from_iter(sending);
        let receiving =
            receivers.iter().map(|party| on(party).spawn(actor(party).receive(receiver.clone())));
        let receiving = Vec::from_iter(receiving);
        drop(sender);

        let mut sent = coscope::await_all(sending).await.concat();
        let mut received = coscope::await_all(receiving).await.concat();
        sent.sort_unstable();
        received.sort_unstable();
        place.ledger.check(sent == received, || format!("sent {sent:?}, received {received:?}"));
        Ok(())
    })
    .await
}

struct Actor {
    gives_up: GiveUpBy,
    patience: u8,
    after_each: Step,
    place: Place,
    /// The senders that have yet to send all their values.
    unfinished: Arc<AtomicUsize>,
}

/// Merely dropping it does not count.
struct Parcel(Value, Due);

impl Parcel {
    fn open(self) {
        self.1.happen();
    }
}

/// The place of a value that is still its sender's.
struct Slot(Option<Parcel>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Parcel::open);
    }
}

impl Actor {
    async fn send(self, sender: Sender<Parcel>) -> Result<Vec<usize>, Fault> {
        let mut sent = Vec::new();
        for _ in 0..VALUES_EACH {
            let value = self.place.ledger.value();
            sent.push(value.id());
            let mut kept =
                Slot(Some(Parcel(value, self.place.ledger.expect("a value was accounted for"))));
            let (slot, impatience) = (&mut kept.0, yields(self.patience));
            match self.gives_up {
                GiveUpBy::Race => race((sender.send_from(slot).map(drop), impatience)).await,
                GiveUpBy::Select => drop(select((sender.on_send(slot), impatience)).await),
                GiveUpBy::Timeout => {
                    drop(with_timeout(ms(self.patience.into()), sender.send_from(slot)).await)
                }
                GiveUpBy::Drop => drop(give_up_after(self.patience, sender.send_from(slot)).await),
            }
            if let Some(value) = slot.take() {
                // A refusal means that the scope is going, or else shows as a missing value.
                sender.send(value).await.unwrap_or_else(|refused| refused.value.open());
            }
            run(&self.after_each, &self.place).await?;
        }
        self.unfinished.fetch_sub(1, SeqCst);
        Ok(sent)
    }

    async fn receive(self, receiver: Receiver<Parcel>) -> Result<Vec<usize>, Fault> {
        let mut received = Vec::new();
        loop {
            let impatience = yields(self.patience).map(|()| None);
            let attempt = match self.gives_up {
                GiveUpBy::Race => race((impatience, receiver.recv().map(Some))).await,
                GiveUpBy::Select => match select((receiver.on_recv(), impatience)).await {
                    Selected::First(next) => Some(next),
                    Selected::Second(nothing) => nothing,
                },
                GiveUpBy::Timeout => {
                    with_timeout(ms(self.patience.into()), receiver.recv()).await.ok()
                }
                GiveUpBy::Drop => give_up_after(self.patience, receiver.recv()).await,
            };
            let next = match attempt {
                Some(next) => next,
                None => receiver.recv().await,
            };
            let Ok(value) = next else {
                let is_whole = self.unfinished.load(SeqCst) == 0;
                self.place.ledger.check(is_whole, || "a failed sender looked like the end".into());
                return Ok(received);
            };
            received.push(value.0.id());
            value.open();
            run(&self.after_each, &self.place).await?;
        }
    }
}
