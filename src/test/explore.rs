//! Running one test many times, each a little differently.

use std::cell::Cell;
use std::env;
use std::fmt;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use super::Test;
use super::world::World;
use crate::block::with_timeout;
use crate::frame::current;
use crate::job::Panic;
use crate::sys::unwind;

const SEED: &str = "COSCOPE_SEED";
const POINT: &str = "COSCOPE_CANCEL_POINT";
const MOST_POINTS: u64 = 100_000;

/// Runs the test that `body` makes under each of `seeds` schedules, numbered from zero.
///
/// A schedule picks at random among the coroutines that are ready, and now and then switches at an
/// operation that needed no waiting, such as taking a free lock. One seed always gives one order,
/// provided that the test uses no real threads. Futures inside one task keep their order.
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
/// [`Test::seed`], to run it alone. Also if `seeds` is zero.
#[track_caller]
pub fn explore_schedules<Fut: Future<Output = ()>>(seeds: u64, mut body: impl FnMut() -> Fut) {
    assert!(seeds > 0, "`explore_schedules` needs at least one seed");
    for seed in chosen(SEED).unwrap_or(0..=seeds - 1) {
        if let Err(panic) = unwind::catch(|| Test::new().seed(seed).run(async { body().await })) {
            fail(&format!("under seed {seed}"), SEED, seed, &panic);
        }
    }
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
            fail(&format!("when cancelled at point {point}"), POINT, point, &panic);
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
fn fail(when: &str, variable: &str, number: u64, panic: &unwind::Payload) -> ! {
    let message = Panic::describing(panic);
    panic!("the test failed {when} (replay it with {variable}={number}): {}", message.message())
}
