//! Search as you type: wait for a pause, abandon a search that is out of date, and retry a backend
//! that fails.
//!
//! Run it with `cargo run --example search`.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use coscope::flow::{Flow, MutableStateFlow};
use coscope::retry::Backoff;
use coscope::{delay, join};

const WORDS: [&str; 6] = ["cancel", "channel", "chain", "flow", "fold", "scope"];

#[coscope::main]
async fn main() -> Result<()> {
    let backend = &Backend { started: Instant::now(), outages: AtomicU32::new(0) };
    let query = MutableStateFlow::new("");
    let patiently = Backoff::exponential(3, ms(50));

    let screens = query
        .subscribe()
        .debounce(ms(150))
        .filter(|text| !text.is_empty())
        // Handled in here, a failure ends one search and not the search box.
        .map_latest(async |text| match patiently.retry(|| backend.search(text)).await {
            Ok(found) => format!("{text}: {}", found.join(", ")),
            Err(error) => format!("{text}: {error}"),
        })
        .on_each(|screen| backend.say(&format!("showing \"{screen}\"")));

    let (last, ()) = join((screens.last(), type_into(query, backend))).await;
    ensure!(last.as_deref() == Some("sc: scope"), "the screen ended on {last:?}");
    Ok(())
}

/// Dropping `query` closes it, which ends the flow after its last search.
async fn type_into(query: MutableStateFlow<&str>, backend: &Backend) {
    let keys = async |texts: &[_], then_pause| {
        for &text in texts {
            query.set(text);
            delay(ms(30)).await;
        }
        delay(ms(then_pause)).await;
    };

    println!("Quick keys make one search");
    keys(&["c", "ch", "cha"], 600).await;

    println!("\nA new query cancels the search for the old one");
    keys(&["f"], 200).await;
    keys(&["fl"], 600).await;

    println!("\nA backend that stays down is given up on");
    backend.outages.store(4, Ordering::Relaxed);
    keys(&["s"], 700).await;

    println!("\nOne that comes back is retried until it answers");
    backend.outages.store(2, Ordering::Relaxed);
    keys(&["sc"], 0).await;
}

struct Backend {
    started: Instant,
    /// How many of the next requests fail.
    outages: AtomicU32,
}

impl Backend {
    async fn search(&self, text: &str) -> Result<Vec<&'static str>> {
        let one_less = |outages: u32| outages.checked_sub(1);
        if self.outages.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_less).is_ok() {
            self.say(&format!("searching for \"{text}\" failed"));
            bail!("the backend is down");
        }
        self.say(&format!("searching for \"{text}\""));
        delay(ms(350)).await;
        Ok(WORDS.into_iter().filter(|word| word.starts_with(text)).collect())
    }

    fn say(&self, event: &str) {
        println!("  {:>4} ms  {event}", self.started.elapsed().as_millis());
    }
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
