//! Ten planted races, each of which needs one to three precise switches.
//!
//! `cargo test --test test_kit median -- --ignored --nocapture` prints how many runs each takes to find,
//! in several settings.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use coscope::sync::Mutex;
use coscope::test::{Test, explore_schedules, run_test};
use coscope::{channel, scope, yield_now};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::assert_fails;

/// What the races are set in.
#[derive(Clone, Copy, Debug)]
struct Setting {
    /// How many times longer the unrelated work is made.
    length: u32,
    /// Whether all of that work takes one lock, as it would for a counter.
    shares_a_lock: bool,
    /// Whether the race is on atomics, with a yield before each access, where no schedule can see it.
    is_unseen: bool,
}

const SHORT: Setting = Setting { length: 1, shares_a_lock: false, is_unseen: false };
const LONG: Setting = Setting { length: 5, ..SHORT };

thread_local! {
    static SETTING: Cell<Setting> = const { Cell::new(SHORT) };
}

/// Unrelated work, which takes a free lock at each step and suspends at every other.
async fn work(steps: u32) {
    let (own, setting) = (Mutex::new(()), SETTING.get());
    let lock = if setting.shares_a_lock { &Shared::cells()[3].lock } else { &own };
    for step in 0..steps * setting.length {
        drop(lock.lock().await);
        if step % 2 == 1 {
            yield_now().await;
        }
    }
}

/// Runs each as a coroutine of its own.
macro_rules! together {
    ($($body:block),* $(,)?) => {
        scope(async |s| { $(s.launch_local(async move $body);)* }).await
    };
}

/// A value that the coroutines of one run share. Another may run before each access.
struct Shared {
    lock: Mutex<()>,
    value: AtomicU32,
}

impl Shared {
    /// Each thread has its own, since one run follows another there.
    fn cells() -> &'static [Self] {
        static CELLS: [Shared; 64] =
            [const { Shared { lock: Mutex::new(()), value: AtomicU32::new(0) } }; 64];
        static TAKEN: AtomicU32 = AtomicU32::new(0);
        thread_local!(static FIRST: usize = TAKEN.fetch_add(4, Relaxed) as usize);
        &CELLS[FIRST.with(|&first| first)..]
    }

    fn all<const N: usize>() -> [&'static Self; N] {
        Self::cells()[..N].iter().for_each(|cell| cell.value.store(0, Relaxed));
        std::array::from_fn(|index| &Self::cells()[index])
    }

    async fn access(&self) -> &AtomicU32 {
        if SETTING.get().is_unseen {
            yield_now().await
        } else {
            drop(self.lock.lock().await)
        }
        &self.value
    }

    async fn get(&self) -> u32 {
        self.access().await.load(Relaxed)
    }

    async fn set(&self, value: u32) {
        self.access().await.store(value, Relaxed);
    }
}

async fn used_before_it_is_set_up() {
    let [config] = Shared::all();
    together!(
        {
            work(4).await;
            config.set(1).await
        },
        {
            work(60).await;
            assert_eq!(config.get().await, 1, "raced")
        }
    );
}

async fn closed_before_the_last_write() {
    let [is_closed] = Shared::all();
    together!(
        {
            work(10).await;
            assert_eq!(is_closed.get().await, 0, "raced")
        },
        { work(30).await },
        {
            work(50).await;
            is_closed.set(1).await
        },
    );
}

async fn the_longest_job_is_taken_for_the_last() {
    let [last] = Shared::all();
    together!(
        {
            work(10).await;
            last.set(1).await
        },
        {
            work(20).await;
            last.set(2).await
        },
        {
            work(50).await;
            last.set(3).await
        },
    );
    assert_eq!(last.get().await, 3, "raced");
}

async fn an_update_is_lost() {
    let [count] = Shared::all();
    let add = async move |before, after| {
        work(before).await;
        count.set(count.get().await + 1).await;
        work(after).await;
    };
    together!({ add(10, 30).await }, { add(40, 0).await });
    assert_eq!(count.get().await, 2, "raced");
}

async fn evicted_between_the_check_and_the_use() {
    let [entry] = Shared::all();
    entry.set(7).await;
    together!(
        {
            work(10).await;
            assert!(entry.get().await == 0 || entry.get().await == 7, "raced");
            work(20).await;
        },
        {
            work(40).await;
            entry.set(0).await
        },
    );
}

async fn announced_before_it_is_stored() {
    let ([stored], (news, inbox)) = (Shared::all(), channel::unbounded());
    together!(
        {
            work(30).await;
            news.send(()).await.unwrap();
            work(2).await;
            stored.set(1).await;
        },
        {
            inbox.recv().await.unwrap();
            work(20).await;
            assert_eq!(stored.get().await, 1, "raced");
        },
    );
}

async fn a_transfer_is_seen_half_done() {
    let [from, to] = Shared::all();
    from.set(1).await;
    together!(
        {
            work(20).await;
            from.set(0).await;
            to.set(1).await;
            work(20).await;
        },
        {
            work(20).await;
            assert!(from.get().await + to.get().await > 0, "raced")
        },
    );
}

async fn two_get_into_a_section() {
    let [is_taken, inside] = Shared::all();
    let enter = async move |before| {
        work(before).await;
        if is_taken.get().await == 0 {
            is_taken.set(1).await;
            inside.access().await.fetch_add(1, Relaxed);
            work(4).await;
            assert_eq!(inside.get().await, 1, "raced");
            inside.access().await.fetch_sub(1, Relaxed);
            is_taken.set(0).await;
        }
    };
    together!({ enter(2).await }, { enter(20).await });
}

async fn a_version_changes_and_changes_back() {
    let [version, data] = Shared::all();
    together!(
        {
            work(2).await;
            let (before, seen) = (version.get().await, data.get().await);
            work(4).await;
            assert!(before + version.get().await > 0 || seen == 0, "raced");
        },
        {
            work(16).await;
            version.set(1).await;
            data.set(1).await;
            work(4).await;
            data.set(0).await;
            version.set(0).await;
        },
    );
}

async fn a_reservation_is_used_and_rolled_back() {
    let [wanted, reserved] = Shared::all();
    together!(
        {
            work(2).await;
            wanted.set(1).await;
            work(2).await;
            wanted.set(0).await;
            assert_eq!(reserved.get().await, 0, "raced");
        },
        {
            work(16).await;
            reserved.set(wanted.get().await).await;
            work(4).await;
            reserved.set(0).await;
        },
    );
}

type Race = (&'static str, fn() -> LocalBoxFuture<'static, ()>);

macro_rules! races {
    ($($race:ident),*) => { [$((stringify!($race), || $race().boxed_local())),*] };
}

/// Three of depth one, four of depth two and three of depth three.
const RACES: [Race; 10] = races![
    used_before_it_is_set_up,
    closed_before_the_last_write,
    the_longest_job_is_taken_for_the_last,
    an_update_is_lost,
    evicted_between_the_check_and_the_use,
    announced_before_it_is_stored,
    a_transfer_is_seen_half_done,
    two_get_into_a_section,
    a_version_changes_and_changes_back,
    a_reservation_is_used_and_rolled_back
];

#[test]
fn each_is_missed_by_a_plain_run_and_reduced_to_a_few_switches() {
    for (name, race) in RACES {
        run_test(race());
        let message = assert_fails(&["raced", "except that"], || explore_schedules(3000, race));
        assert!(message.matches("is held back").count() <= 4, "{name}: {message}");
    }
}

#[test]
fn a_switch_far_into_a_long_run_is_found_and_replayed() {
    SETTING.set(Setting { length: 10, ..SHORT });
    let message = assert_fails(&["raced"], || explore_schedules(20, used_before_it_is_set_up));
    assert_fails(&["raced"], || {
        Test::new().seed(seed_in(&message)).run(used_before_it_is_set_up())
    });
}

#[test]
fn a_seed_still_replays_when_the_test_has_moved_in_its_file() {
    async fn update(count: &Shared) {
        work(40).await;
        count.set(count.get().await + 1).await;
    }
    macro_rules! test {
        () => {
            async || {
                let [count] = Shared::all();
                scope(async |s| {
                    (s.launch(update(count)), s.launch(work(9).then(|()| update(count))))
                })
                .await;
                assert_eq!(count.get().await, 2, "raced");
            }
        };
    }
    SETTING.set(LONG);
    let message = assert_fails(&["raced"], || explore_schedules(20, test!()));
    assert_fails(&["raced"], || Test::new().seed(seed_in(&message)).run(test!()()));
}

fn seed_in(message: &str) -> u64 {
    let (_, rest) = message.split_once("COSCOPE_SEED=").unwrap();
    rest.split_once(')').unwrap().0.parse().unwrap()
}

const MOST_RUNS: u64 = 20_000;

/// With random schedules alone, which are those of the small seeds.
fn runs_at_random((_, race): Race) -> u64 {
    let fails = |&seed: &u64| catch_unwind(|| Test::new().seed(seed).run(race())).is_err();
    (0..MOST_RUNS).find(fails).map_or(MOST_RUNS, |seed| seed + 1)
}

/// Also checks that the seed replays it.
fn runs_of_the_search((name, race): Race) -> u64 {
    let (runs, has_failed) = (Cell::new(0), Cell::new(false));
    let counted = async || {
        // Another message ends the reduction at once.
        assert!(!has_failed.replace(true), "it has been found");
        runs.set(runs.get() + 1);
        race().await;
        has_failed.set(false);
    };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| explore_schedules(MOST_RUNS, counted))) {
        let seed = seed_in(panic.downcast_ref::<String>().expect(name));
        assert_fails(&["raced"], || Test::new().seed(seed).run(race()));
    }
    runs.get()
}

fn median(mut runs: [u64; 10]) -> u64 {
    runs.sort_unstable();
    runs[4].midpoint(runs[5])
}

#[test]
fn the_length_of_a_test_does_not_hide_a_race_on_a_lock() {
    for setting in [SHORT, LONG, Setting { shares_a_lock: true, ..SHORT }] {
        SETTING.set(setting);
        let runs = RACES.map(runs_of_the_search);
        assert!(median(runs) <= 14 && runs.iter().all(|&runs| runs < 500), "{setting:?}: {runs:?}");
    }
}

#[test]
#[ignore = "it takes some minutes"]
fn the_search_halves_the_median_number_of_runs() {
    let unseen = [SHORT, LONG].map(|it| Setting { is_unseen: true, ..it });
    let others = [Setting { length: 0, ..SHORT }, Setting { shares_a_lock: true, ..SHORT }];
    for setting in [[SHORT, LONG], others, unseen].concat() {
        SETTING.set(setting);
        let [random, search] = [runs_at_random, runs_of_the_search].map(|count| RACES.map(count));
        println!("{setting:?}\n  random {random:?}: {}", median(random));
        println!("  search {search:?}: {}", median(search));
        assert!(search.iter().all(|&runs| runs < MOST_RUNS));
        // Random schedules are quick enough at the others.
        if setting.length > u32::from(setting.is_unseen) {
            assert!(2 * median(search) <= median(random));
        }
    }
}
