//! Runs senders and receivers that keep giving up, and checks that this loses no value.

use coscope::channel::{self, Receiver, Sender};
use coscope::select::{Selected, select};
use coscope::{race, try_scope, with_timeout};
use futures_util::FutureExt;

use crate::ledger::{Fault, Value};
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
    let (sender, receiver) = channel::bounded(capacity);
    try_scope(async |s| {
        let on = |party: &Party| s.with(place.dispatcher(party.threads));
        let actor = |party: &Party| Actor {
            gives_up: party.gives_up,
            patience: party.patience,
            after_each: party.after_each.clone(),
            place: place.sheltered(),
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
}

impl Actor {
    async fn send(self, sender: Sender<Value>) -> Result<Vec<usize>, Fault> {
        let mut sent = Vec::new();
        for _ in 0..VALUES_EACH {
            let value = self.place.ledger.value();
            sent.push(value.id());
            let (mut slot, impatience) = (Some(value), yields(self.patience));
            match self.gives_up {
                GiveUpBy::Race => race((sender.send_from(&mut slot).map(drop), impatience)).await,
                GiveUpBy::Select => drop(select((sender.on_send(&mut slot), impatience)).await),
                GiveUpBy::Timeout => {
                    drop(with_timeout(ms(self.patience.into()), sender.send_from(&mut slot)).await)
                }
                GiveUpBy::Drop => {
                    drop(give_up_after(self.patience, sender.send_from(&mut slot)).await)
                }
            }
            if let Some(value) = slot {
                // A refusal means that the scope is going, or else shows as a missing value.
                drop(sender.send(value).await);
            }
            run(&self.after_each, &self.place).await?;
        }
        Ok(sent)
    }

    async fn receive(self, receiver: Receiver<Value>) -> Result<Vec<usize>, Fault> {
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
            let Ok(value) = next else { return Ok(received) };
            received.push(value.id());
            run(&self.after_each, &self.place).await?;
        }
    }
}
