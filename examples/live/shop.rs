//! A shop that takes an order every 20 ms.

use std::time::Duration;

use coscope::channel::{self, Receiver};
use coscope::{Name, Spawner, blocking, delay, scope};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) async fn run() {
    let (_courier, deliveries) = channel::rendezvous();
    scope(async |s| {
        for number in 1.. {
            let order = take_order(number, s.spawner(), deliveries.clone());
            s.with(Name::new(format!("order-{number}"))).launch(order);
            delay(ms(20)).await;
        }
    })
    .await;
}

#[coscope::traced]
async fn take_order(number: u64, shop: Spawner, deliveries: Receiver<()>) {
    scope(async |s| {
        s.with(Name::new("stock")).launch(blocking(|| std::thread::sleep(ms(2))));
        s.with(Name::new("payment")).launch(delay(ms(30)));
        s.with(Name::new("invoice")).launch(write_invoice(number));
    })
    .await;
    shop.with(Name::new(format!("tracker-{number}"))).launch(track_parcel(deliveries));
}

/// The slow poll: one invoice in 25 is printed by a blocking call, which belongs in `blocking`.
#[coscope::traced]
async fn write_invoice(number: u64) {
    if number.is_multiple_of(25) {
        std::thread::sleep(ms(250));
    }
}

/// The leak: the courier never reports, and this has no timeout.
#[coscope::traced]
async fn track_parcel(deliveries: Receiver<()>) {
    _ = deliveries.recv().await;
}
