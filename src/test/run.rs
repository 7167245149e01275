//! Running one test, and judging how it ended.

use std::panic::Location;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::driver::{Driver, overdue};
use super::faults::{Faults, Leftovers, is_running_block, unfinished_tasks};
use super::hosted::Tokio;
use super::schedule::Schedule;
use super::world::{InWorld, World};
use crate::debug::Dump;
use crate::dispatch::EventLoop;
use crate::job::{Context, FailureHandler};
use crate::job::{Dispatcher, Finished, Node, Ref, Root, Runtime};
use crate::scope::{main_job, on_this_thread};
use crate::sys::unwind;
use crate::timer::{Clock, Ground, Timer, VirtualClock, to_nanos};

/// How long after its limit a test whose own thread is stuck ends the process.
const GRACE: Duration = Duration::from_secs(5);

/// Runs `body` in virtual time, on this thread. `#[coscope::test]` is short for calling this in a
/// test.
///
/// Whenever nothing is ready, the clock jumps to the next timer, so an hour's
/// [`delay`](crate::delay) takes no time. Coroutines run first in, first out, including those on
/// `cpu()`, `io()` and `main()`, so a test has one possible order. Each test has its own clock and its
/// own [`global_scope`](crate::global_scope), so tests can run in parallel.
///
/// The clock waits for coroutines on [real threads](super::real). It cannot see sockets or plain
/// threads: [hold it](super::hold_clock) while waiting for those. With the cargo feature `test-util`, tokio's
/// timers follow it too, and tasks from `tokio::spawn` run on this thread. Without, those use real time.
///
/// ```
/// use coscope::{delay, test};
/// use std::time::Duration;
///
/// test::run_test(async {
///     delay(Duration::from_secs(3600)).await;
///     assert_eq!(test::current_time(), Duration::from_secs(3600));
/// });
/// ```
///
/// # Panics
/// If the body panics. Also, with a [dump](crate::debug::dump):
///
/// - if a failure finds no [`FailureHandler`] of the test's own;
/// - if a job outlives the body without having been cancelled, outside the
///   [`background_scope`](super::background_scope);
/// - if cleanup that outlives the body has nothing to do for two seconds of real time, and holds no clock;
/// - if coroutines wait for one another in a cycle, or the test takes 60 s of real time. It is then
///   cancelled, and its cleanup has a second to run.
///
/// A test whose own thread is blocked cannot be made to panic. Five seconds after its limit, the dump
/// is printed and the process exits.
#[doc(alias = "runTest")]
#[track_caller]
pub fn run_test<T>(body: impl Future<Output = T>) -> T {
    Test::new().run(body)
}

/// [`run_test`], with options.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Test {
    limit: Duration,
    seed: Option<u64>,
}

impl Default for Test {
    fn default() -> Self {
        Self::new()
    }
}

impl Test {
    /// Starts from what `run_test` does.
    pub fn new() -> Self {
        Self { limit: Duration::from_secs(60), seed: None }
    }

    /// Sets the limit on real time.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Runs coroutines in the order that `seed` stands for; see
    /// [`explore_schedules`](super::explore_schedules).
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Runs the test.
    ///
    /// # Panics
    /// As [`run_test`] does.
    #[track_caller]
    pub fn run<T>(self, body: impl Future<Output = T>) -> T {
        self.run_in(self.seed.map(Schedule::new), true, Box::pin(body))
    }

    /// If the body panics, `shows_faults` prints what else went wrong.
    #[track_caller]
    pub(super) fn run_in<T>(
        self,
        schedule: Option<Schedule>,
        shows_faults: bool,
        // Boxed, so that all of this is compiled once and not for each test.
        body: LocalBoxFuture<'_, T>,
    ) -> T {
        let site = Location::caller();
        let faults = Arc::new(Faults::default());
        let ended = on_this_thread(|event_loop| {
            let tokio = Tokio::new();
            let (world, runtime) = create(event_loop, &tokio, &faults);
            let _tokio = runtime.enter();
            let last_resort = Waker::from(Arc::new(LastResort(Arc::downgrade(&world), self.limit)));
            let mut timer = pin!(Timer::new(0));
            let wait = to_nanos(self.limit.saturating_add(GRACE));
            Clock::Real.arm(timer.as_mut(), Clock::Real.now().saturating_add(wait), last_resort);

            let mut driver = Driver::new(&world, &faults, tokio, schedule, self.limit);
            let ended =
                event_loop.block_on(main_job(runtime.clone().base_env(), site, body), &mut driver);
            world.background.get().inspect(|background| background.cancel());
            let leftovers = Leftovers::find(&world.root, driver.tokio.has_tasks());
            // A scope in a tokio task would panic if it were cancelled while that task goes on.
            let is_ours = |top: &Node| !is_running_block(top);
            finish_leftovers(event_loop, &world, &mut driver, is_ours);
            faults.note_leftovers(leftovers, || driver.tokio.shut_down());
            // The tasks that tokio has dropped may have left cleanup.
            if !unfinished_tasks(world.root.children()).is_empty() {
                let mut driver = Driver::new(&world, &faults, Tokio::new(), None, self.limit);
                let fresh = driver.tokio.handle();
                let _tokio = fresh.as_ref().map(|fresh| runtime.enter_with(fresh));
                finish_leftovers(event_loop, &world, &mut driver, |_| true);
                driver.tokio.shut_down();
            }
            ended
        });

        match (ended, faults.report()) {
            (Some(Err(failure)), report) => {
                report.filter(|_| shows_faults).inspect(|report| eprintln!("{report}"));
                failure.resume()
            }
            (_, Some(report)) => panic!("{report}"),
            (Some(Ok(value)), None) => value,
            (None, None) => panic!("the test's own job was cancelled"),
        }
    }
}

fn create(
    event_loop: &EventLoop,
    tokio: &Tokio,
    faults: &Arc<Faults>,
) -> (Arc<World>, Arc<Runtime>) {
    let (clock, root) = (
        Arc::new(VirtualClock::new(tokio.origin(), event_loop.unparker())),
        Arc::new(Root::new(1)),
    );
    let (goals, countdown, background, background_runtime) = Default::default();
    let world = Arc::new(World { clock, root, goals, countdown, background, background_runtime });
    let handler = FailureHandler::new({
        let (faults, root) = (faults.clone(), Arc::downgrade(&world.root));
        move |failure| {
            faults.note(format!("unhandled failure: {failure}"), root.upgrade().as_deref())
        }
    });
    let context = handler + Context::of(InWorld(Arc::downgrade(&world)));
    let runtime = |ground| {
        Arc::new(Runtime {
            clock: Clock::Virtual(world.clock.clone(), ground),
            base: Dispatcher::cpu() + context.clone(),
            tokio: tokio.handle(),
            root: Ref::Shared(world.root.clone()),
            stand_in: Some(event_loop.executor()),
            // A test finds its own hangs.
            notify_watchdog: || {},
            ending: Default::default(),
        })
    };
    world.background_runtime.get_or_init(|| runtime(Ground::Back));
    let runtime = runtime(Ground::Fore);
    (world, runtime)
}

fn finish_leftovers(
    event_loop: &EventLoop,
    world: &World,
    driver: &mut Driver<'_>,
    is_due: fn(&Node) -> bool,
) {
    let root = &world.root;
    driver.has_body_ended = true;
    loop {
        let tops = || root.children().into_iter().filter(is_due).collect();
        world.cancel(tops());
        let left = unfinished_tasks(tops());
        if left.is_empty() {
            return event_loop.finish_local_tasks(root, driver);
        }
        left.into_iter().for_each(|task| event_loop.block_on(Finished::new(task), driver));
    }
}

struct LastResort(Weak<World>, Duration);

impl Wake for LastResort {
    fn wake(self: Arc<Self>) {
        if let Some(world) = self.0.upgrade() {
            let (report, dump) = (overdue(&world, self.1), Dump::of(world.root.children()));
            unwind::complain(format_args!(
                "a test's own thread is stuck, so the process ends: {report}\n\n{dump}"
            ));
            std::process::exit(101);
        }
    }
}
