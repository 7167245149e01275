//! The rate limiter.

use std::time::{Duration, Instant};

use coscope::sync::RateLimiter;
use coscope::test::{current_time, run_test};
use coscope::{delay, join, time, with_timeout};

use crate::support::{Log, ms, panic_message, within_time_limit};

const SECOND: Duration = Duration::from_secs(1);

/// The millisecond of each of `count` calls in a row, from now.
async fn times(limiter: &RateLimiter, count: usize) -> Vec<u128> {
    let (start, mut times) = (time::now(), Vec::new());
    for _ in 0..count {
        limiter.acquire().await;
        times.push((time::now() - start).as_millis());
    }
    times
}

#[coscope::test]
async fn it_saves_up_to_its_burst_and_no_more() {
    let limiter = RateLimiter::new(10, SECOND).with_burst(3);
    assert_eq!(times(&limiter, 5).await, [0, 0, 0, 100, 200]);
    delay(ms(150)).await;
    assert_eq!(times(&limiter, 3).await, [0, 50, 150]);
    delay(SECOND * 3600).await;
    assert_eq!(times(&limiter, 4).await, [0, 0, 0, 100]);
}

#[coscope::test]
async fn with_no_burst_a_late_caller_does_not_shorten_the_next_gap() {
    let limiter = RateLimiter::new(10, SECOND);
    assert_eq!(times(&limiter, 2).await, [0, 100]);
    delay(ms(103)).await;
    assert_eq!(times(&limiter, 2).await, [0, 100]);
}

#[coscope::test]
async fn a_rate_that_is_no_whole_millisecond_does_not_drift() {
    for (rate, burst) in [(3, 1), (60, 1), (5000, 1), (20_000, 4)] {
        let limiter = RateLimiter::new(rate, SECOND).with_burst(burst);
        assert_eq!(times(&limiter, (rate + burst) as usize).await.last(), Some(&1000), "{rate}");
    }
}

#[coscope::test]
async fn waiters_keep_their_order_and_a_cancelled_one_uses_nothing() {
    let (log, limiter) = (Log::new(), RateLimiter::new(10, SECOND).with_burst(5));
    limiter.acquire_many(5).await;
    let ask = async |name, tokens, patience| {
        if with_timeout(ms(patience), limiter.acquire_many(tokens)).await.is_ok() {
            log.push(name);
        }
    };
    join((ask("a", 5, 250), ask("b", 1, 999), ask("c", 4, 50), ask("d", 3, 999), ask("e", 1, 999)))
        .await;
    assert_eq!(log.timed(), ["b@250", "d@400", "e@500"]);
}

#[coscope::test]
async fn a_refusal_counts_those_who_wait_and_uses_nothing() {
    let limiter = RateLimiter::new(10, SECOND).with_burst(3);
    assert_eq!(limiter.try_acquire_many(2), Ok(()));
    assert_eq!(limiter.try_acquire_many(3).unwrap_err().retry_after(), ms(200));
    let behind = async {
        let wait = limiter.try_acquire().unwrap_err().retry_after();
        delay(wait).await;
        (wait, limiter.try_acquire())
    };
    assert_eq!(join((limiter.acquire_many(3), behind)).await.1, (ms(300), Ok(())));
}

#[coscope::test]
async fn misuse_is_refused_by_name() {
    let too_many = panic_message(async { RateLimiter::new(9, SECOND).acquire_many(2).await }).await;
    assert_eq!(too_many, "2 tokens are more than the rate limiter's burst of 1");
    assert!(panic_message(async { RateLimiter::new(0, SECOND) }).await.contains("one token"));
    assert!(panic_message(async { RateLimiter::new(1, ms(0)) }).await.contains("above zero"));
    assert!(
        panic_message(async { RateLimiter::new(1, SECOND).with_burst(0) }).await.contains("burst")
    );
}

#[coscope::test]
async fn the_extremes_do_not_overflow() {
    let rare = RateLimiter::new(1, Duration::MAX).with_burst(u32::MAX);
    rare.acquire_many(u32::MAX).await;
    assert_eq!(rare.try_acquire().unwrap_err().retry_after(), Duration::MAX);
    let frequent = RateLimiter::new(u32::MAX, Duration::from_nanos(1));
    assert_eq!(times(&frequent, 3).await, [0, 1, 1]);
}

#[test]
fn a_static_does_not_carry_one_tests_time_into_the_next() {
    static LIMITER: RateLimiter = RateLimiter::new(1, SECOND);
    run_test(times(&LIMITER, 100));
    assert_eq!(run_test(async { (LIMITER.acquire().await, current_time()).1 }), SECOND);
}

#[tokio::test(start_paused = true)]
async fn it_follows_a_paused_tokio_clock() {
    let (limiter, start) = (RateLimiter::new(1, SECOND * 3600), tokio::time::Instant::now());
    tokio::time::timeout(SECOND * 36_000, times(&limiter, 3)).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 7200);
}

#[test]
fn plain_threads_share_the_rate() {
    let elapsed = within_time_limit(|| {
        let (limiter, start) = (RateLimiter::new(2000, SECOND), Instant::now());
        let work = || (0..50).for_each(|_| limiter.acquire_blocking());
        std::thread::scope(|threads| (0..2).for_each(|_| drop(threads.spawn(work))));
        start.elapsed()
    });
    assert!(elapsed >= ms(49), "{elapsed:?}");
}
