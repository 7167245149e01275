//! Who waits for a coroutine, and where its failure goes: a scope that fails fast, a supervisor,
//! a component's own scope, and the process-wide one.
//!
//! Run it with `cargo run --example supervision`.

use std::time::Duration;

use coscope::children::ChildSet;
use coscope::{FailureHandler, Name, OwnedScope, Stragglers, Unstructured, time::Ticker};
use coscope::{delay, finally, global_scope, scope, shutdown, supervisor_scope, try_scope};

const SENSORS: [(&str, u64); 4] = [("wind", 50), ("rain", 200), ("heat", 100), ("light", 300)];

#[coscope::main]
async fn main() -> Result<(), Stragglers> {
    fail_fast().await;
    supervise().await;
    own_a_scope().await;

    println!("\nNothing but `shutdown` waits for a job on the process-wide scope");
    global_scope(Unstructured).launch(async {
        delay(Duration::from_millis(100)).await;
        println!("  metrics sent");
    });
    shutdown(Duration::from_secs(5)).await
}

async fn read(sensor: &str, millis: u64) -> Result<u64, String> {
    delay(Duration::from_millis(millis)).await;
    if sensor == "rain" { Err(format!("{sensor} is offline")) } else { Ok(millis) }
}

async fn fail_fast() {
    println!("The first failure cancels its siblings, and reaches the caller after their cleanup");
    let result = try_scope(async |s| {
        for (sensor, millis) in SENSORS {
            let report = async move {
                println!("  {sensor}: {}", read(sensor, millis).await?);
                Ok::<_, String>(())
            };
            s.launch(finally(report, async move { println!("  {sensor} switched off") }));
        }
        Ok(()) // The body ends here, and the scope goes on waiting for its children.
    })
    .await;
    println!("  caller: {result:?}");
}

async fn supervise() {
    println!("\nUnder a supervisor, each child has an outcome of its own");
    supervisor_scope(async |s| {
        let readings = SENSORS.map(|(name, millis)| s.spawn(read(name, millis)));
        readings[2].cancel_with("not needed");

        let mut running = ChildSet::from_iter(readings);
        while let Some(outcome) = running.join_next().await {
            println!("  {outcome:?}");
        }
    })
    .await;
}

/// A component whose background work lasts as long as it does.
struct Station {
    background: OwnedScope,
}

impl Station {
    fn new() -> Self {
        let log = FailureHandler::new(|failure| println!("  handler: {failure}"));
        Self { background: OwnedScope::with_context(log) }
    }

    fn start(&self) {
        self.background.with(Name::new("rain gauge")).launch(async {
            read("rain", 150).await?;
            Ok::<_, String>(())
        });
        let count = async {
            let mut ticker = Ticker::fixed_rate(Duration::from_millis(100));
            for beat in 1.. {
                ticker.tick().await;
                println!("  heartbeat {beat}");
            }
        };
        self.background.launch(finally(count, async { println!("  heartbeat stopped") }));
    }
}

async fn own_a_scope() {
    println!("\nA component's jobs outlast one another's failures, and stop when it is dropped");
    // The scope around the drop waits for their cleanup.
    scope(async |_| {
        let station = Station::new();
        station.start();
        delay(Duration::from_millis(350)).await;
        drop(station);
    })
    .await;
}
