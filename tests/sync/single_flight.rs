//! The cache whose callers share loads.

use std::future::pending;
use std::sync::Arc;

use coscope::sync::SingleFlight;
use coscope::{debug, delay, fan_out, join, scope, with_timeout};

use crate::heap::bytes_in_use;
use crate::support::work::{after, until_cancelled};
use crate::support::{Log, ms, panic_message};

const STALLS: u64 = u64::MAX;

type Loaded = Result<u8, &'static str>;

#[derive(Default)]
struct Cache(SingleFlight<&'static str, u8, &'static str>);

impl Cache {
    /// A load records its key, and gives `loaded` after 100 ms.
    async fn get(&self, log: &Log, key: &'static str, loaded: Loaded) -> Loaded {
        self.get_in(100, log, key, loaded).await
    }

    async fn get_in(&self, millis: u64, log: &Log, key: &'static str, loaded: Loaded) -> Loaded {
        let log = log.clone();
        let load = move || {
            log.push(key);
            after(millis, loaded)
        };
        self.0.get(key, load).await
    }

    /// Asks again and again, for 100 ms each time, until it is served.
    async fn insist(&self, log: &Log, latency: impl Fn() -> u64) {
        while with_timeout(ms(100), self.get_in(latency(), log, "a", Ok(1))).await.is_err() {}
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

#[coscope::test]
async fn a_stalled_load_is_overtaken_and_its_patient_callers_are_served_too() {
    let (log, cache) = (Log::new(), Cache::default());
    let for_load = log.clone();
    let patient = cache.0.get("a", async move || until_cancelled(&for_load, 0, "cancelled").await);
    let later = async {
        assert!(with_timeout(ms(50), cache.get(&log, "a", Ok(1))).await.is_err());
        cache.get(&log, "a", Ok(2)).await
    };
    assert_eq!(join((patient, later)).await, (Ok(2), Ok(2)));
    assert_eq!(cache.get(&log, after(1, "a").await, Ok(3)).await, Ok(2));
    assert_eq!(log.timed(), ["a@50", "cancelled@150"]);
}

#[coscope::test]
async fn a_slow_load_fills_the_cache_while_a_crowd_keeps_giving_up() {
    let (log, cache) = (Log::new(), Cache::default());
    scope(async |s| {
        for _ in 0..100 {
            s.launch_borrowed(cache.insist(&log, || 1000));
            delay(ms(1)).await;
        }
    })
    .await;
    assert_eq!(log.timed(), ["a@0", "a@100", "a@200", "a@400", "a@800"]);
    assert_eq!(log.elapsed_ms(), 1000);
}

#[coscope::test]
async fn a_long_outage_leaves_few_loads_and_a_slow_one_ends_it() {
    const OUTAGE: u128 = 300_000;
    for (latency, within) in [(1, 5_100), (30_000, 75_000)] {
        let (log, cache) = (Log::new(), Cache::default());
        let latency = || if log.elapsed_ms() < OUTAGE { STALLS } else { latency };
        let count = async {
            delay(ms(OUTAGE as u64 - 1)).await;
            debug::dump().coroutines().len()
        };
        let ((), running) = join((cache.insist(&log, latency), count)).await;
        assert!(running <= 12, "{running}");
        assert!(log.elapsed_ms() - OUTAGE <= within, "{}", log.elapsed_ms());
    }
}

#[coscope::test]
async fn callers_that_give_up_at_once_share_one_load() {
    let (log, cache) = (Log::new(), Cache::default());
    for _ in 0..100 {
        coscope::race((async { _ = cache.get(&log, "a", Ok(1)).await }, async {})).await;
    }
    delay(ms(1)).await;
    assert_eq!(log.timed(), ["a@0"]);
}

#[coscope::test]
async fn a_second_loads_failure_does_not_stop_the_first() {
    let (log, cache) = (Log::new(), Cache::default());
    assert!(with_timeout(ms(50), cache.get(&log, "a", Ok(1))).await.is_err());
    assert_eq!(cache.get_in(10, &log, "a", Err("down")).await, Err("down"));
    assert_eq!(cache.get(&log, after(100, "a").await, Ok(2)).await, Ok(1));
}

#[coscope::test]
async fn invalidating_cancels_a_load_that_nobody_waits_for() {
    let (cache, captured) = (Cache::default(), Arc::new(()));
    let for_load = captured.clone();
    let load = async move || (pending().await, drop(for_load)).0;
    assert!(with_timeout(ms(50), cache.0.get("a", load)).await.is_err());
    cache.0.invalidate("a");
    assert_eq!(Arc::strong_count(after(1, &captured).await), 1);
}

#[coscope::test]
async fn a_loop_of_hits_can_be_cancelled() {
    let (log, cache) = (Log::new(), Cache::default());
    cache.get(&log, "a", Ok(1)).await.unwrap();
    let spinning = async {
        for _ in 0..1000 {
            cache.get(&log, "a", Ok(1)).await.unwrap();
        }
        "spun"
    };
    assert_eq!(coscope::race((spinning, async { "stopped" })).await, "stopped");
}

#[coscope::test]
async fn a_key_costs_its_value_and_not_its_load() {
    const KEYS: u64 = 10_000;
    let (cache, before) = (SingleFlight::new(), bytes_in_use());
    for key in 0..KEYS {
        let load = async move || {
            let buffer = [1_u8; 4096];
            coscope::yield_now().await;
            Ok::<_, ()>(key * u64::from(std::hint::black_box(buffer)[0]))
        };
        assert_eq!(cache.get(key, load).await, Ok(key));
    }
    let per_key = (bytes_in_use() - before) / KEYS as isize;
    assert!(per_key <= 94, "{per_key}");
    (0..KEYS).for_each(|key| cache.invalidate(&key));
    assert!(bytes_in_use() - before < 16_000, "{}", bytes_in_use() - before);
}
