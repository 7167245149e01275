//! `delay`, tickers and the order of timers.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use coscope::test::run_test;
use coscope::time::{self, Ticker};
use coscope::{delay, scope, with_timeout};
use tokio::sync::oneshot;

use crate::support::work::{after, cancel_own_job, each_kind, forever};
use crate::support::{Log, ms, panic_message, within_time_limit};

const CENTURY: Duration = Duration::from_secs(36_525 * 24 * 3600);
const ENDLESS: [Duration; 3] =
    [CENTURY.saturating_mul(6), Duration::from_secs(u64::MAX), Duration::MAX];

async fn time_of(work: impl Future) -> Duration {
    let start = time::now();
    work.await;
    time::now() - start
}

#[test]
fn a_zero_delay_neither_yields_nor_checks_for_cancellation() {
    each_kind(&["went on@0", "queued@0"], async |kind, s, log| {
        let (for_child, queued) = (log.clone(), log.after(0, "queued"));
        kind.launch(&s, async move {
            cancel_own_job();
            delay(Duration::ZERO).await;
            for_child.push("went on");
        });
        kind.launch(&s, queued);
    });
}

#[coscope::test]
async fn delays_round_up_to_whole_milliseconds() {
    for (nanos, millis) in [(0, 0), (1, 1), (999_999, 1), (1_000_000, 1), (1_000_001, 2)] {
        assert_eq!(time_of(delay(Duration::from_nanos(nanos))).await, ms(millis));
    }
}

#[coscope::test]
async fn a_huge_delay_ends_on_time_or_never() {
    assert_eq!(time_of(delay(CENTURY)).await, CENTURY);
    for endless in ENDLESS {
        assert!(with_timeout(CENTURY, delay(endless)).await.is_err());
    }
}

#[test]
fn cancelled_finished_and_endless_waits_leave_no_timer() {
    within_time_limit(|| {
        each_kind(&["woken@10", "idle@11"], async |kind, s, log| {
            let endless = kind.launch(&s, forever());
            after(10, kind.launch(&s, delay(ms(1000)))).await.cancel_and_join().await;
            log.push("woken");
            with_timeout(ms(2000), delay(ms(1))).await.unwrap();
            // While the test waits for a real thread, the clock would jump to any timer left.
            let (sender, receiver) = oneshot::channel();
            std::thread::spawn(|| {
                std::thread::sleep(ms(20));
                sender.send("idle")
            });
            log.push(receiver.await.unwrap());
            endless.cancel();
        });
    });
}

/// The times of the ticks until `stop`, with `work` after each.
async fn ticks(mut ticker: Ticker, stall: u64, work: u64, stop: u64) -> Vec<u128> {
    let (log, mut times) = (Log::new(), Vec::new());
    let ticking = async {
        delay(ms(stall)).await;
        loop {
            ticker.tick().await;
            times.push(log.elapsed_ms());
            delay(ms(work)).await;
        }
    };
    assert!(with_timeout(ms(stop), ticking).await.is_err());
    times
}

#[coscope::test]
async fn work_shifts_a_fixed_delay_but_not_a_fixed_rate() {
    assert_eq!(ticks(Ticker::fixed_delay(ms(500)), 0, 100, 2200).await, [500, 1100, 1700]);
    assert_eq!(ticks(Ticker::fixed_rate(ms(500)), 0, 100, 2200).await, [500, 1000, 1500, 2000]);
}

#[coscope::test]
async fn missed_ticks_never_come_in_a_burst() {
    assert_eq!(ticks(Ticker::fixed_rate(ms(100)), 350, 0, 560).await, [350, 400, 500]);
    assert_eq!(ticks(Ticker::fixed_delay(ms(100)), 350, 0, 560).await, [350, 450, 550]);
}

async fn keeps_the_rate() {
    for (period, count) in [(Duration::from_secs(1) / 60, 600), (Duration::from_micros(200), 5000)]
    {
        let mut ticker = Ticker::fixed_rate(period);
        let all = time_of(async {
            for _ in 0..count {
                ticker.tick().await;
            }
        });
        let all = all.await;
        assert!((period * count..period * count + ms(2)).contains(&all), "{period:?}: {all:?}");
    }
}

#[coscope::test]
async fn a_rate_does_not_drift_however_fine_its_period() {
    keeps_the_rate().await;
}

#[tokio::test(start_paused = true)]
async fn a_rate_does_not_drift_on_tokios_coarser_clock() {
    keeps_the_rate().await;
}

#[coscope::test]
async fn a_fine_period_has_no_burst_after_a_stall() {
    let mut ticker = Ticker::fixed_rate(Duration::from_micros(200));
    delay(ms(3)).await;
    assert_eq!(time_of(ticker.tick()).await, Duration::ZERO);
    assert_eq!(time_of(ticker.tick()).await, Duration::from_micros(250));
}

#[coscope::test]
async fn a_reset_moves_the_beat() {
    for new in TICKERS {
        let mut ticker = new(ms(100));
        for away in [70, 350] {
            delay(ms(away)).await;
            ticker.reset();
            assert_eq!(time_of(ticker.tick()).await, ms(100));
            assert_eq!(time_of(ticker.tick()).await, ms(100));
        }
    }
}

#[coscope::test]
async fn a_wait_for_an_instant_ends_then_whenever_it_is_first_polled() {
    let start = time::now();
    let wait = time::delay_until(start + ms(100));
    delay(ms(30)).await;
    assert_eq!(time_of(wait).await, ms(70));
    assert_eq!(time_of(time::delay_until(start)).await, Duration::ZERO);
    assert!(with_timeout(CENTURY, time::delay_until(start + ENDLESS[0])).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn tokios_instant_serves_as_a_limit_and_as_the_end_of_a_wait() {
    let start = tokio::time::Instant::now();
    time::delay_until(start + ms(100)).await;
    assert_eq!(start.elapsed(), ms(100));
    assert!(with_timeout(start + ms(250), delay(CENTURY)).await.is_err());
    assert_eq!(start.elapsed(), ms(250));
}

const TICKERS: [fn(Duration) -> Ticker; 2] = [Ticker::fixed_rate, Ticker::fixed_delay];

#[coscope::test]
async fn a_cancelled_wait_loses_no_tick() {
    for new in TICKERS {
        let mut ticker = new(ms(100));
        for _ in 0..2 {
            assert!(with_timeout(ms(70), ticker.tick()).await.is_err());
            assert_eq!(time_of(ticker.tick()).await, ms(30));
        }
    }
}

#[test]
fn tickers_take_tiny_huge_and_endless_periods() {
    for new in TICKERS {
        run_test(async {
            assert_eq!(
                time_of(new(Duration::from_nanos(1)).tick()).await,
                Duration::from_micros(250)
            );
            assert_eq!(time_of(new(CENTURY).tick()).await, CENTURY);
            for endless in ENDLESS {
                assert!(with_timeout(CENTURY, new(endless).tick()).await.is_err());
            }
        });
    }
}

#[coscope::test]
async fn a_zero_period_is_rejected() {
    for new in TICKERS {
        let message = panic_message(async { new(Duration::ZERO) }).await;
        assert_eq!(message, "a ticker's period must not be zero");
    }
}

/// A linear congruential generator.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 24) % bound
    }
}

/// From 1 ms to 8 years, even in magnitude, and often at the edge of a power of two.
fn instants(random: &mut Random) -> Vec<u64> {
    let instant = |_| {
        let magnitude = 1 << random.below(38);
        let anywhere = magnitude + random.below(magnitude);
        [anywhere, anywhere, magnitude, 2 * magnitude - 1][random.below(4) as usize]
    };
    (0..600).map(instant).collect()
}

#[test]
fn thousands_of_timers_fire_exactly_on_time_with_ties_in_order() {
    for seed in 0..8 {
        let mut random = Random(seed);
        // Jobs share few instants, so timers that were set at different times often tie.
        let instants = instants(&mut random);
        let mut pick = || instants[random.below(600) as usize];
        let (armed, fired) = (Rc::new(Cell::new(0)), Rc::new(RefCell::new(Vec::new())));
        let mut expected = Vec::new();
        run_test(scope(async |s| {
            let start = time::now();
            for id in 0..2000 {
                let dues = BTreeSet::from([pick(), pick(), pick()]);
                let stop = Some(pick()).filter(|stop| id % 3 == 0 && !dues.contains(stop));
                expected.extend(dues.range(..stop.unwrap_or(u64::MAX)).map(|&due| (ms(due), id)));
                let (armed, fired) = (armed.clone(), fired.clone());
                let job = s.launch_local(async move {
                    for due in dues {
                        let turn = armed.replace(armed.get() + 1);
                        delay(start + ms(due) - time::now()).await;
                        fired.borrow_mut().push((time::now() - start, turn, id));
                    }
                });
                if let Some(stop) = stop {
                    s.launch(async move { after(stop, job).await.cancel() });
                }
            }
        }));
        let fired = fired.take();
        assert_eq!(fired.windows(2).find(|pair| pair[0] >= pair[1]), None, "seed {seed}");
        let mut actual: Vec<_> = fired.into_iter().map(|(at, _, id)| (at, id)).collect();
        actual.sort();
        expected.sort();
        assert!(actual == expected, "seed {seed}: a timer was early, late, lost or not cancelled");
    }
}
