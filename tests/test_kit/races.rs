//! Ten planted races, each of which needs one to three precise switches in a long run.
//!
//! `cargo test --test test_kit median -- --ignored --nocapture` prints how many runs each takes to find.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use coscope::sync::Mutex;
use coscope::test::{Test, explore_schedules, run_test};
use coscope::{channel, scope, yield_now};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::assert_fails;

thread_local! {
    /// How many times longer the unrelated work is made.
    static LENGTH: Cell<u32> = const { Cell::new(1) };
}

/// Unrelated work, which takes a free lock at each step and suspends at every other.
async fn work(steps: u32) {
    let own = Mutex::new(());
    for step in 0..steps * LENGTH.get() {
        drop(own.lock().await);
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

/// A value that the coroutines of one run share. Each access is an operation on a lock.
#[derive(Clone, Copy)]
struct Shared(&'static Mutex<u32>);

impl Shared {
    /// Each thread has its own, since one run follows another there.
    fn all<const N: usize>() -> [Self; N] {
        static CELLS: [Mutex<u32>; 64] = [const { Mutex::new(0) }; 64];
        static TAKEN: AtomicU32 = AtomicU32::new(0);
        thread_local!(static FIRST: usize = TAKEN.fetch_add(4, Relaxed) as usize);
        std::array::from_fn(|index| {
            let cell = &CELLS[FIRST.with(|first| first + index)];
            *cell.try_lock().expect("the last run has ended") = 0;
            Self(cell)
        })
    }

    async fn get(self) -> u32 {
        *self.0.lock().await
    }

    async fn set(self, value: u32) {
        *self.0.lock().await = value;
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
            *inside.0.lock().await += 1;
            work(4).await;
            assert_eq!(inside.get().await, 1, "raced");
            *inside.0.lock().await -= 1;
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
    LENGTH.set(10);
    let message = assert_fails(&["raced"], || explore_schedules(20, used_before_it_is_set_up));
    assert_fails(&["raced"], || {
        Test::new().seed(seed_in(&message)).run(used_before_it_is_set_up())
    });
}

fn seed_in(message: &str) -> u64 {
    let (_, rest) = message.split_once("COSCOPE_SEED=").unwrap();
    rest.split_once(')').unwrap().0.parse().unwrap()
}

#[test]
#[ignore = "it takes two minutes"]
fn priorities_halve_the_median_number_of_runs() {
    const MOST: u64 = 20_000;
    LENGTH.set(5);
    let (mut random, mut mixed) = (Vec::new(), Vec::new());
    for (name, race) in RACES {
        let fails = |&seed: &u64| catch_unwind(|| Test::new().seed(seed).run(race())).is_err();
        random.push((0..MOST).find(fails).map_or(MOST, |seed| seed + 1));
        let (runs, first_failure) = (Cell::new(0), Cell::new(MOST));
        let counted = async || {
            runs.set(runs.get() + 1);
            let before = first_failure.replace(first_failure.get().min(runs.get()));
            race().await;
            first_failure.set(before);
        };
        let _ = catch_unwind(AssertUnwindSafe(|| explore_schedules(MOST, counted)));
        mixed.push(first_failure.get());
        println!("{name}: {:?} random, {:?} with priorities", random.last(), mixed.last());
    }
    let [random, mixed] = [random, mixed].map(|mut runs| (runs.sort(), (runs[4] + runs[5]) / 2).1);
    assert!(2 * mixed <= random, "{mixed} against {random}");
}
