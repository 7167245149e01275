//! The cache whose callers share loads.

use coscope::sync::SingleFlight;
use coscope::{delay, fan_out, join, with_timeout};

use crate::support::work::{after, until_cancelled};
use crate::support::{Log, ms, panic_message};

type Loaded = Result<u8, &'static str>;

#[derive(Default)]
struct Cache(SingleFlight<&'static str, u8, &'static str>);

impl Cache {
    /// A load records its key, and gives `loaded` after 100 ms.
    async fn get(&self, log: &Log, key: &'static str, loaded: Loaded) -> Loaded {
        let log = log.clone();
        let load = move || {
            log.push(key);
            after(100, loaded)
        };
        self.0.get(key, load).await
    }
}

#[coscope::test]
async fn each_key_is_loaded_once_and_a_failure_is_shared_but_not_kept() {
    let (log, cache) = (Log::new(), Cache::default());
    let mut values = Vec::new();
    for (key, n) in ["a", "b", "a", "c", "b", "a", "c"].into_iter().zip(0..) {
        values.push(cache.get(&log, key, Ok(n)).await);
    }
    assert_eq!(values, [0, 1, 0, 3, 1, 0, 3].map(Ok));
    assert_eq!(fan_out(7..10, 3, |n| cache.get(&log, "d", Ok(n))).to_vec().await, [Ok(7); 3]);
    let failing = fan_out([Err("down"), Ok(1)], 2, |loaded| cache.get(&log, "e", loaded));
    assert_eq!(failing.to_vec().await, [Err("down"); 2]);
    assert_eq!(cache.get(&log, "e", Ok(2)).await, Ok(2));
    assert_eq!(log.timed(), ["a@0", "b@100", "c@200", "d@300", "e@400", "e@500"]);
}

#[coscope::test]
async fn a_load_outlives_the_caller_that_began_it() {
    let (log, cache) = (Log::new(), Cache::default());
    assert!(with_timeout(ms(50), cache.get(&log, "a", Ok(1))).await.is_err());
    assert_eq!((cache.get(&log, "a", Ok(2)).await, log.elapsed_ms()), (Ok(1), 100));
}

#[coscope::test]
async fn an_invalidated_load_serves_its_waiters_and_does_not_evict_its_successor() {
    let (log, cache) = (Log::new(), Cache::default());
    let reloading = async {
        cache.0.invalidate(after(50, "a").await);
        cache.get(&log, "a", Ok(2)).await
    };
    assert_eq!(join((cache.get(&log, "a", Err("stale")), reloading)).await, (Err("stale"), Ok(2)));
    assert_eq!(cache.get(&log, "a", Ok(3)).await, Ok(2));
    assert_eq!(log.timed(), ["a@0", "a@50"]);
}

#[coscope::test]
async fn a_panic_reaches_the_caller_and_is_not_kept() {
    let (log, cache) = (Log::new(), Cache::default());
    assert_eq!(panic_message(cache.0.get("a", async || panic!("boom"))).await, "boom");
    assert_eq!(cache.get(&log, "a", Ok(1)).await, Ok(1));
}

#[coscope::test]
#[should_panic(expected = "failed: \"down\"")]
async fn a_failure_with_no_caller_left_reaches_the_runtimes_handler() {
    let cache = Cache::default();
    assert!(with_timeout(ms(50), cache.get(&Log::new(), "a", Err("down"))).await.is_err());
    delay(ms(500)).await;
}

#[coscope::test]
async fn dropping_the_cache_cancels_its_loads() {
    let (log, cache) = (Log::new(), Cache::default());
    let for_load = log.clone();
    let load = async move || until_cancelled(&for_load, 10, "cleaned").await;
    assert!(with_timeout(ms(50), cache.0.get("a", load)).await.is_err());
    drop(after(50, cache).await);
    delay(ms(500)).await;
    assert_eq!(log.timed(), ["cleaned@110"]);
}
