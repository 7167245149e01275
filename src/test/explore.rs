//! Running one test many times, each a little differently.

use std::cell::Cell;
use std::env;
use std::fmt;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use super::Test;
use super::schedule::{Schedule, Seeds, reduce};
use super::world::World;
use crate::block::with_timeout;
use crate::frame::current;
use crate::job::Panic;
use crate::sys::Instant;
use crate::sys::unwind;

const SEED: &str = "COSCOPE_SEED";
const POINT: &str = "COSCOPE_CANCEL_POINT";
const LONGEST_TO_REDUCE: Duration = Duration::from_secs(3);
const MOST_POINTS: u64 = 100_000;

/// Runs the test that `body` makes under `seeds` different schedules.
///
/// A schedule chooses among the coroutines that are ready, and may switch at an operation that needed no
/// waiting, such as taking a free lock. Half of them go through the orders of the operations on locks and
/// channels that coroutines share, however much else those do. The others switch often at random, or run one
/// coroutine far ahead and switch at up to three points. One seed always gives one order, provided that the
/// test uses no real threads. Futures inside one task keep their order.
///
/// ```should_panic
/// use coscope::{scope, sync::Mutex, test::explore_schedules};
/// use std::sync::Arc;
///
/// explore_schedules(100, async || {
///     let count = Arc::new(Mutex::new(0));
///     scope(async |s| {
///         for count in [count.clone(), count.clone()] {
///             s.launch(async move {
///                 let seen = *count.lock().await;
///                 *count.lock().await = seen + 1;
///             });
///         }
///     })
///     .await;
///     assert_eq!(*count.lock().await, 2);
/// });
/// ```
///
/// # Panics
/// At the first schedule that fails, with its seed. Set `COSCOPE_SEED` to that, or give it to
/// [`Test::seed`], to run it alone. First the test is run again for up to ten seconds, without printing its
/// panics, to find the switches that matter. The message lists those, with their source lines if the build has
/// debug information. Also if `seeds` is zero.
#[track_caller]
pub fn explore_schedules<Fut: Future<Output = ()>>(seeds: u64, mut body: impl FnMut() -> Fut) {
    assert!(seeds > 0, "`explore_schedules` needs at least one seed");
    let (only, mut untried) = (chosen(SEED), Seeds::default());
    for number in only.clone().unwrap_or(0..=seeds - 1) {
        let seed = if only.is_some() { number } else { untried.next() };
        let (schedule, began) = (Schedule::new(seed), Instant::now());
        let run =
            || Test::new().run_in(Some(schedule.clone()), true, Box::pin(async { body().await }));
        let Err(panic) = unwind::catch(run) else {
            untried.learn(&schedule);
            continue;
        };
        let (mut message, took) = (message(&panic), began.elapsed());
        if only.is_none() && took < LONGEST_TO_REDUCE {
            let brief = Test::new().time_limit(LONGEST_TO_REDUCE + 2 * took);
            let switches = reduce(seed, |schedule, finds_sources| {
                // Reading a large binary's debug information takes many seconds.
                let test = if finds_sources { Test::new() } else { brief };
                let run = || test.run_in(Some(schedule), false, Box::pin(async { body().await }));
                unwind::catch(run)
                    .is_err_and(|other| gist(&self::message(&other)).eq(gist(&message)))
            });
            message.extend(switches.map(|switches| format!("\n\n{switches}")));
        }
        fail(&format!("under seed {seed}"), SEED, seed, &message);
    }
}

fn message(panic: &unwind::Payload) -> String {
    Panic::describing(panic).message().to_owned()
}

/// What two runs that fail in the same way have in common. Ids and counts differ.
fn gist(message: &str) -> impl Iterator<Item = char> {
    message.chars().take_while(|&c| c != '\n').filter(|c| !c.is_ascii_digit())
}

/// Runs the test that `body` makes again and again. Each time, the future that it gives to
/// [`CancelPoint::run`] is cancelled one step later, until that future gets to its end. Check the
/// invariant after `run`.
///
/// A step is one turn of any coroutine, so the suspensions of children count too. An `await` that needs
/// no waiting is not a suspension. Returns how many runs were cancelled.
///
/// ```should_panic
/// use coscope::{test::explore_cancellation, yield_now};
///
/// explore_cancellation(async |point| {
///     let (mut savings, mut current) = (100, 0);
///     let transfer = async {
///         savings -= 30;
///         yield_now().await;
///         current += 30;
///     };
///     point.run(transfer).await;
///     assert_eq!(savings + current, 100);
/// });
/// ```
///
/// # Panics
/// At the first run that fails, with its point. Set `COSCOPE_CANCEL_POINT` to that to run it alone. Also
/// if the body does not call `run`, or the future takes more than 100,000 steps.
#[track_caller]
pub fn explore_cancellation<Fut: Future<Output = ()>>(
    mut body: impl FnMut(CancelPoint) -> Fut,
) -> u64 {
    let only = chosen(POINT);
    for point in only.clone().unwrap_or(0..=MOST_POINTS) {
        let reached_its_end = Rc::new(Cell::new(None));
        let handle = CancelPoint { point, reached_its_end: reached_its_end.clone() };
        if let Err(panic) = unwind::catch(|| Test::new().run(async { body(handle).await })) {
            fail(&format!("when cancelled at point {point}"), POINT, point, &message(&panic));
        }
        if reached_its_end
            .get()
            .expect("the body of `explore_cancellation` must await `point.run(..)`")
        {
            return point;
        }
    }
    assert!(only.is_some(), "the future of `explore_cancellation` took over {MOST_POINTS} steps");
    1
}

/// Where one run of [`explore_cancellation`] cancels.
pub struct CancelPoint {
    point: u64,
    reached_its_end: Rc<Cell<Option<bool>>>,
}

impl CancelPoint {
    /// Runs `work`, and cancels it at this point. Gives its output if it returned one, once it has
    /// ended or unwound.
    ///
    /// # Cancellation
    /// The work is cancelled with its caller.
    pub async fn run<T>(self, work: impl Future<Output = T>) -> Option<T> {
        let world = World::current("CancelPoint::run");
        let counted = async {
            let frame = current::with_own_node(|frame| frame.cloned());
            *world.countdown.lock() = frame.map(|frame| (self.point as usize, frame));
            work.await
        };
        let output = with_timeout(Duration::MAX, counted).await.ok();
        let unused = world.countdown.lock().take();
        self.reached_its_end.set(Some(unused.is_some()));
        output
    }
}

impl fmt::Debug for CancelPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CancelPoint").field(&self.point).finish()
    }
}

#[track_caller]
fn chosen(variable: &str) -> Option<RangeInclusive<u64>> {
    let text = env::var_os(variable).unwrap_or_default();
    let text = text.to_string_lossy();
    match text.trim().parse::<u64>() {
        Ok(number) => Some(number..=number),
        Err(_) if text.trim().is_empty() => None,
        Err(_) => panic!("{variable} must be a whole number, and is {text:?}"),
    }
}

#[track_caller]
fn fail(when: &str, variable: &str, number: u64, message: &str) -> ! {
    panic!("the test failed {when} (replay it with {variable}={number}): {message}")
}
