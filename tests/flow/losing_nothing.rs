//! A value from a channel is handled, still in its channel, or given to that channel's hook.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use coscope::channel::{Builder, Overflow, Receiver, Sender};
use coscope::flow::{self, BoxFlowOnce, Flow, from_channel};
use coscope::test::run_test;
use coscope::{Dispatcher, Name, delay, join, race, try_scope, with_context, with_timeout};
use fastrand::Rng;

use crate::fixtures::after;
use crate::support::{Log, ms, within_time_limit};

type Seen = Arc<Mutex<Vec<u32>>>;

struct Jobs {
    sender: Sender<u32>,
    receiver: Receiver<u32>,
    undelivered: Seen,
}

impl Jobs {
    fn new(capacity: usize) -> Self {
        let undelivered = Seen::default();
        let hook = undelivered.clone();
        let builder = Builder::new(capacity).on_undelivered(move |n| hook.lock().unwrap().push(n));
        let (sender, receiver) = builder.build();
        Self { sender, receiver, undelivered }
    }

    fn of(values: impl IntoIterator<Item = u32>) -> Self {
        let jobs = Self::new(usize::MAX);
        values.into_iter().for_each(|n| jobs.sender.try_send(n).unwrap());
        jobs
    }

    fn flow(&self) -> BoxFlowOnce<'static, u32, &'static str> {
        from_channel(self.receiver.clone()).map_err(|_| "closed").boxed_once()
    }

    fn left(&self) -> Vec<u32> {
        std::iter::from_fn(|| self.receiver.try_recv().ok()).collect()
    }

    fn undelivered(&self) -> Vec<u32> {
        self.undelivered.lock().unwrap().clone()
    }
}

#[coscope::test]
async fn a_cancelled_merge_leaves_each_channel_its_own_values_in_order() {
    let (a, b, handled) = (Jobs::of(0..100), Jobs::of(100..200), RefCell::new(Vec::new()));
    let work = a.flow().merge(b.flow()).buffer(80).for_each_async(|n| {
        handled.borrow_mut().push(n);
        delay(ms(10))
    });
    assert!(with_timeout(ms(25), work).await.is_err());
    assert_eq!(handled.take(), [0, 1, 2]);
    assert_eq!((a.left(), b.left()), ((3..100).collect(), (100..200).collect()));
    assert_eq!([a.undelivered(), b.undelivered()], [[0; 0]; 2]);
}

#[coscope::test]
async fn values_that_cannot_go_back_reach_the_hook() {
    let Jobs { sender: _open, receiver, undelivered } = Jobs::of(0..100);
    assert_eq!(from_channel(receiver).buffer(8).first().await, Ok(Some(0)));
    undelivered.lock().unwrap().sort();
    assert_eq!(*undelivered.lock().unwrap(), Vec::from_iter(1..100));
}

#[coscope::test]
async fn a_value_that_a_policy_drops_reaches_the_hook_and_does_not_come_back() {
    let jobs = Jobs::of(1..=5);
    assert_eq!(jobs.flow().conflate().take(2).to_vec().await, Ok(vec![1, 5]));
    assert_eq!((jobs.undelivered(), jobs.left()), (vec![2, 3, 4], vec![]));
}

#[coscope::test]
async fn a_partial_group_and_a_value_with_no_partner_go_back() {
    let jobs = Jobs::of(1..=5);
    assert!(with_timeout(ms(5), jobs.flow().chunked(2).count()).await.is_err());
    assert!(with_timeout(ms(5), jobs.flow().batch(2, ms(9)).count()).await.is_err());
    assert_eq!(jobs.flow().take_while(|&n| n < 5).count().await, Ok(0));
    let idle = Jobs::of([]);
    assert!(with_timeout(ms(5), jobs.flow().zip(idle.flow()).count()).await.is_err());
    assert!(with_timeout(ms(5), jobs.flow().combine(idle.flow()).count()).await.is_err());
    assert!(
        with_timeout(ms(5), flow::combine_all([jobs.flow(), idle.flow()]).count()).await.is_err()
    );
    assert_eq!((jobs.left(), jobs.undelivered()), (vec![5], vec![]));
}

#[coscope::test]
async fn a_waiting_reader_gets_what_comes_back() {
    let jobs = Jobs::of(1..=3);
    let quitter = jobs.flow().buffer(8).for_each_async(|_| after(10, Err("tired")));
    let (_, next) = join((quitter, async { after(1, &jobs).await.receiver.recv().await })).await;
    assert_eq!((next, jobs.left()), (Ok(2), vec![3]));
}

#[coscope::test]
async fn a_produced_channel_passes_what_it_discards_to_the_hook_of_its_source() {
    let jobs = Jobs::of(1..=9);
    let read_one = try_scope(async |s| {
        let produced = jobs.flow().buffer(3).produce_in(&s);
        Ok(after(1, produced).await.recv().await.ok())
    });
    assert_eq!(read_one.await, Ok(Some(1)));
    let mut lost = jobs.undelivered();
    lost.sort();
    assert_eq!((lost, jobs.left()), (vec![2, 3, 4], vec![5, 6, 7, 8, 9]));
}

type Values = BoxFlowOnce<'static, u32, &'static str>;

/// Makes a chain that changes no value. What it consumes on purpose goes to `handled`.
struct Chains<'a> {
    random: Rng,
    channels: &'a [Jobs],
    handled: Seen,
}

impl Chains<'_> {
    fn note(&self) -> impl Fn(u32) + Clone + Send + 'static {
        let handled = self.handled.clone();
        move |n| handled.lock().unwrap().push(n)
    }

    fn build(&mut self, depth: u32) -> Values {
        if depth == 0 {
            return self.channels[self.random.usize(..self.channels.len())].flow();
        }
        let (up, note) = (self.build(depth - 1), self.note());
        let (size, wait) = (self.random.usize(0..6), ms(self.random.u64(0..8)));
        let policies = [Overflow::Wait, Overflow::DropOldest, Overflow::DropLatest];
        let policy = self.random.choice(policies).unwrap();
        match self.random.u32(..19) {
            0 | 1 => up.buffer(size).boxed_once(),
            2 => up.buffer_with(size, policy).boxed_once(),
            3 | 4 => up.merge(self.build(depth / 2)).boxed_once(),
            5 => flow::merge_all([up, self.build(depth / 2), self.build(0)]).boxed_once(),
            6 => up.flow_on(Dispatcher::io()).boxed_once(),
            7 => up.flow_on(Name::new("other")).boxed_once(),
            8 => up.debounce(wait).boxed_once(),
            9 => up.sample(wait + ms(1)).boxed_once(),
            10 => up.throttle(wait, policy).boxed_once(),
            11 => up.filter(move |&n| n % 7 > 0 || (note(n), false).1).boxed_once(),
            12 => up.on_each_async(move |_| delay(wait)).boxed_once(),
            13 => up.on_completion(move |_| delay(wait)).boxed_once(),
            14 => up.take(size * 4).chain(self.build(0)).boxed_once(),
            15 => up.take_until(delay(wait * 4)).boxed_once(),
            16 => up.take_while_async(move |n| after(1, n % 13 > 0)).boxed_once(),
            17 => flow::flow(move |out| out.emit_all(up)).boxed_once(),
            _ => up.take_while(|&n| n % 17 > 0).boxed_once(),
        }
    }

    /// Collects with an ending of some kind, or none.
    async fn collect(&mut self, values: Values) {
        let (note, size) = (self.note(), self.random.usize(1..6));
        let (wait, last) = (self.random.u64(0..5), self.random.u32(0..40));
        let handle = |n| {
            note(n);
            after(wait, if n % 40 == last { Err("enough") } else { Ok(()) })
        };
        let handle_all = |group: Vec<u32>| {
            group.into_iter().for_each(&note);
            delay(ms(wait))
        };
        let _ = match self.random.u32(..9) {
            0 => values.for_each_async(handle).await,
            1 => values.for_each_latest(handle).await,
            2 => values.try_map_concurrent(size, handle).count().await.map(drop),
            3 => values.flat_map_merge(size, |n| flow::iter([handle(n)])).count().await.map(drop),
            4 => values.chunked(size).for_each_async(handle_all).await,
            5 => values.batch(size, ms(3)).for_each_async(handle_all).await,
            6 => values.zip(self.build(1)).for_each_async(|(a, b)| handle_all(vec![a, b])).await,
            7 => values.first().await.map(|first| first.into_iter().for_each(&note)),
            _ => {
                let reading = values.with_cursor(async |values| {
                    while let Some(n) = values.next().await {
                        handle(n).await?;
                    }
                    Ok(())
                });
                reading.await.and_then(|read| read)
            }
        };
    }
}

async fn check(seed: u64) -> [usize; 3] {
    let mut random = Rng::with_seed(seed);
    let channels = [(); 2].map(|()| Jobs::new(random.choice([0, 1, 8, 100]).unwrap()));
    let (pauses, closes, limit) = (random.u64(0..3), random.bool(), ms(random.u64(0..60)));
    let (is_dropped, depth, handled) = (random.u8(..4) == 0, random.u32(0..5), Seen::default());
    let mut chains = Chains { random, channels: &channels, handled: handled.clone() };
    let sent = RefCell::new(Vec::new());
    let feed = async |index: usize| {
        for n in (0..60).map(|n| 1000 * index as u32 + n) {
            // A cancelled send gives its value to the hook.
            sent.borrow_mut().push(n);
            channels[index].sender.send(n).await.unwrap();
            delay(ms(pauses * u64::from(n % 3))).await;
        }
        if closes {
            channels[index].sender.close();
        }
        delay(ms(9000)).await;
    };
    let collecting = async {
        let values = chains.build(depth);
        if is_dropped {
            futures_util::future::select(Box::pin(chains.collect(values)), Box::pin(delay(limit)))
                .await;
        } else {
            let _ = with_timeout(limit, chains.collect(values)).await;
        }
        delay(ms(100)).await;
    };
    race((collecting, feed(0), feed(1))).await;

    let (mut found, mut counts) = (handled.lock().unwrap().clone(), [0; 3]);
    counts[0] = found.len();
    for (index, jobs) in (0..).zip(&channels) {
        for (kind, values) in [(1, jobs.left()), (2, jobs.undelivered())] {
            assert!(values.iter().all(|n| n / 1000 == index), "seed {seed}: the wrong channel");
            counts[kind] += values.len();
            found.extend(values);
        }
    }
    let mut sent = sent.take();
    found.sort();
    sent.sort();
    assert_eq!(found, sent, "seed {seed}");
    counts
}

#[test]
fn random_chains_lose_and_repeat_no_value() {
    let programs = std::env::var("COSCOPE_PROGRAMS").map_or(400, |count| count.parse().unwrap());
    let counts: Vec<_> = (0..programs)
        .map(|seed| {
            // A second failure is reported, which is no fault here.
            within_time_limit(move || {
                run_test(async { with_context(Log::new().handler(), check(seed)).await })
            })
        })
        .collect();
    for fate in 0..3 {
        assert!(counts.iter().filter(|counts| counts[fate] > 2).count() > counts.len() / 20);
    }
}
