//! Sharing work and results: a producer held back by its reader, a pool of workers on one channel,
//! and a cache in which callers share a load.
//!
//! Run it with `cargo run --example workers`.

use std::time::{Duration, Instant};

use anyhow::Result;
use coscope::channel::{self, Receiver, TrySendError};
use coscope::sync::SingleFlight;
use coscope::{delay, join, try_scope};

#[coscope::main]
async fn main() -> Result<()> {
    read_a_few().await?;
    share_orders().await?;
    share_loads().await;
    Ok(())
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

async fn read_a_few() -> Result<()> {
    println!("A full channel holds its producer back, and dropping the receiver stops it");
    let start = Instant::now();
    try_scope(async |s| {
        let pages = s.produce(2, async move |pages| {
            for page in 1.. {
                pages.send(page).await?;
                println!("  sent page {page} at {:.0?}", start.elapsed());
            }
            Ok(())
        });
        for _ in 0..3 {
            delay(ms(100)).await;
            println!("  read page {}", pages.recv().await?);
        }
        Ok(())
    })
    .await
}

async fn share_orders() -> Result<()> {
    println!("\nTwo workers share a queue, and end when it is closed and empty");
    try_scope(async |s| {
        let (orders, queue) = channel::bounded(2);
        for worker in 1..=2 {
            s.launch(work(worker, queue.clone()));
        }
        for order in 1..=8 {
            delay(ms(25)).await;
            match orders.try_send(order) {
                Err(TrySendError::Full(order)) => {
                    println!("  order {order} has to wait for room");
                    orders.send(order).await?;
                }
                sent => sent?,
            }
        }
        Ok(()) // Dropping the last sender closes the channel.
    })
    .await
}

async fn work(worker: u32, queue: Receiver<u32>) -> Result<()> {
    while let Ok(order) = queue.recv().await {
        delay(ms(200)).await;
        println!("  worker {worker} finished order {order}");
    }
    Ok(())
}

async fn share_loads() {
    println!("\nCallers that miss on one key share one load, and a failure is not kept");
    let cache = SingleFlight::new();
    let price = |item| cache.get(item, move || load_price(item));

    println!("  three at once: {:?}", join(["tea"; 3].map(price)).await);
    for item in ["tea", "coffee", "coffee", "cocoa", "cocoa"] {
        println!("  {item}: {:?}", price(item).await);
    }
}

async fn load_price(item: &str) -> Result<u32, String> {
    println!("  (loading {item})");
    delay(ms(50)).await;
    match item {
        "tea" => Ok(3),
        "coffee" => Ok(4),
        _ => Err(format!("no price for {item}")),
    }
}
