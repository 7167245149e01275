//! One call after another.

use std::future::ready;
use std::time::Duration;

use coscope::retry::{Backoff, Rules};
use coscope::test::current_time;
use coscope::{defer_cancellation, delay, race, with_timeout};

use crate::support::work::after;
use crate::support::{Log, ms, within_time_limit};

/// When each try began, of a call that fails after each of `lengths` in turn and then succeeds.
async fn starts(
    backoff: Backoff<impl Rules<u64>>,
    lengths: &[u64],
) -> (Vec<u128>, Result<(), u64>) {
    let (log, mut times, mut lengths) = (Log::new(), Vec::new(), lengths.iter());
    let call = || {
        times.push(log.elapsed_ms());
        let length = lengths.next();
        after(*length.unwrap_or(&0), length.copied().map_or(Ok(()), Err))
    };
    let result = backoff.retry(call).await;
    (times, result)
}

#[coscope::test]
async fn a_call_is_retried_with_its_waits_until_it_succeeds_or_gives_up() {
    assert_eq!(
        starts(Backoff::exponential(5, ms(100)), &[0, 0]).await,
        (vec![0, 100, 300], Ok(()))
    );
    assert_eq!(starts(Backoff::from(1), &[1, 2, 3]).await, (vec![0, 1], Err(2)));
}

#[coscope::test]
async fn an_error_can_rule_a_retry_out_or_name_its_wait() {
    let log = Log::new();
    let policy = Backoff::fixed(9, ms(10))
        .on_retry(|error: &u64, wait| log.push(format!("{error} {wait:?}")))
        .retry_after(|&error| (error == 2).then_some(ms(500)))
        .when(|&error| error != 3);
    assert_eq!(starts(policy, &[1, 2, 3, 4]).await, (vec![0, 11, 513], Err(3)));
    assert_eq!(log.timed(), ["1 10ms@1", "2 500ms@13"]);
}

#[coscope::test]
async fn a_wait_that_would_reach_the_deadline_is_not_begun() {
    let failing =
        |limit| with_timeout(ms(limit), starts(Backoff::exponential(9, ms(100)), &[0; 9]));
    assert_eq!(failing(700).await, Ok((vec![0, 100, 300], Err(0))));
    assert_eq!(current_time(), ms(300));
    assert_eq!(failing(701).await, Ok((vec![0, 100, 300, 700], Err(0))));
    let named = Backoff::from(9).retry_after(|_| Some(Duration::MAX));
    assert_eq!(with_timeout(ms(50), starts(named, &[1])).await, Ok((vec![0], Err(1))));
}

#[coscope::test]
async fn a_slow_failure_of_a_call_counts_unless_the_policy_says_otherwise() {
    const HOUR: u64 = 3_600_000;
    assert_eq!(starts(Backoff::from(2), &[HOUR; 9]).await.1, Err(HOUR));
    let forgiving = Backoff::exponential(2, ms(10)).reset_after(ms(100));
    let expected = vec![0, 10, 30, 140, 160];
    assert_eq!(starts(forgiving, &[0, 0, 100, 0, 1]).await, (expected, Err(1)));
}

#[coscope::test]
async fn with_a_period_only_retries_that_come_too_often_give_up() {
    let policy = Backoff::from(2).within(ms(100));
    assert_eq!(starts(policy, &[50; 20]).await.1, Ok(()));
    assert_eq!(starts(policy, &[50, 50, 50, 49]).await, (vec![0, 50, 100, 150], Err(49)));
    let growing = Backoff::exponential(9, ms(10)).within(ms(100));
    assert_eq!(starts(growing, &[60; 4]).await.0, [0, 70, 150, 230, 310]);
}

#[coscope::test]
async fn cancellation_ends_the_wait_and_rules_out_another_try() {
    let endless = Backoff::fixed(u32::MAX, ms(10));
    assert_eq!(race((endless.retry(|| ready(Err(()))), after(25, Ok(7)))).await, Ok(7));
    let late = endless.retry(|| defer_cancellation(after(20, Err::<(), _>("broken"))));
    assert_eq!(with_timeout(ms(15), late).await, Ok(Err("broken")));
}

struct Client<'a> {
    name: &'a str,
    refusals: Box<dyn Iterator<Item = String> + Send>,
}

impl Client<'_> {
    async fn get(&mut self, key: &str) -> Result<String, String> {
        delay(ms(1)).await;
        self.refusals.next().map_or(Ok(format!("{}/{key}", self.name)), Err)
    }

    async fn get_patiently(&mut self, key: &str) -> Result<String, String> {
        let mut tries = Backoff::fixed(2, ms(1)).when(|error: &String| error != key).tries();
        loop {
            match self.get(key).await {
                Err(error) => tries.failed(error).await?,
                found => return found,
            }
        }
    }
}

#[test]
fn a_method_of_a_mutable_borrow_is_retried_in_a_tokio_task() {
    let task = async {
        let refusals = Box::new((1..=5).map(|n| n.to_string()));
        let mut client = Client { name: &String::from("db"), refusals };
        [client.get_patiently("a").await, client.get_patiently("b").await]
    };
    let answers = within_time_limit(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(runtime.spawn(task)).unwrap()
    });
    assert_eq!(answers, [Err("3".into()), Ok("db/b".into())]);
}

#[test]
fn a_backoff_stays_within_its_bounds() {
    assert_eq!(Backoff::fixed(9, ms(100)).at_most(ms(1000)).wait(3), Some(ms(100)));
    assert_eq!(Backoff::exponential(9, Duration::ZERO).wait(8), Some(Duration::ZERO));
    let endless = Backoff::exponential(u32::MAX, ms(1));
    assert_eq!(endless.wait(u32::MAX - 1), Some(Duration::MAX));
    assert!(endless.with_jitter().wait(500) >= Some(Duration::MAX / 4));
    let waits = [0; 100].map(|n| Backoff::fixed(1, ms(100)).with_jitter().wait(n).unwrap());
    assert!(waits.iter().all(|wait| (ms(50)..=ms(100)).contains(wait)));
    assert!(waits.iter().any(|&wait| wait != waits[0]));
}
