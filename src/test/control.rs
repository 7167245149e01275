//! What a running test can ask of its clock and its threads.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use super::goals::Goal;
use super::world::World;
use crate::dispatch::Task;
use crate::frame::current;
use crate::interop::suspend_cancellable;
use crate::job::{Context, Dispatcher};
use crate::scope::policy::Supervised;
use crate::scope::{OwnedScope, Spawner};
use crate::time::wait_nanos;
use crate::timer::{HoldReason, Pause};

/// The virtual time since the test began.
///
/// # Panics
/// Outside [`run_test`](super::run_test), as does everything else here that needs its clock.
#[doc(alias = "currentTime", alias = "testTimeSource")]
#[track_caller]
pub fn current_time() -> Duration {
    Duration::from_nanos(World::current("current_time").clock.now())
}

#[track_caller]
fn reach(caller: &str, goal: impl FnOnce(u64) -> Goal + Send) -> impl Future<Output = ()> + Send {
    let world = World::current(caller);
    let reached = suspend_cancellable(move |continuation| {
        let key = world.goals.lock().add(goal(world.clock.now()), continuation);
        move || {
            let withdrawn = world.goals.lock().remove(key);
            drop(withdrawn);
        }
    });
    async { reached.await.unwrap_or_default() }
}

/// Runs everything that is ready or due now, and whatever that makes ready. The clock stays, unless
/// one of those coroutines steps it.
///
/// # Cancellation
/// It stops waiting.
#[doc(alias = "runCurrent")]
#[track_caller]
pub fn run_current() -> impl Future<Output = ()> + Send {
    reach("run_current", |_| Goal::Current)
}

/// Moves the clock on by `duration`, running what is due on the way, also under a
/// [`hold_clock`]. What is due at the very end has not run yet; [`run_current`] does that.
///
/// # Cancellation
/// The clock stays where it had got to.
#[doc(alias = "advanceTimeBy")]
#[track_caller]
pub fn advance_time_by(duration: Duration) -> impl Future<Output = ()> + Send {
    reach("advance_time_by", move |now| Goal::Time(now.saturating_add(wait_nanos(duration))))
}

/// Runs everything, moving the clock on, until only the [`background_scope`] has timers left.
///
/// # Cancellation
/// The clock stays where it had got to.
#[doc(alias = "advanceUntilIdle")]
#[track_caller]
pub fn advance_until_idle() -> impl Future<Output = ()> + Send {
    reach("advance_until_idle", |_| Goal::Idle)
}

/// Launches jobs that run as time passes, and that the test does not wait for. They are cancelled when
/// its body ends, and their cleanup is awaited. A failure in one fails the test then.
#[doc(alias = "backgroundScope")]
#[track_caller]
pub fn background_scope() -> Spawner<Supervised> {
    let world = World::current("background_scope");
    let site = Location::caller();
    Spawner::clone(world.background.get_or_init(|| {
        let runtime = world.background_runtime.get().expect("it is set before the body runs");
        let _entered = runtime.enter();
        current::leave(|| OwnedScope::at(site, Context::new()))
    }))
}

/// The real threads of `cpu()`, `io()` or a view of one, for which a test would otherwise use its own.
///
/// Delays there still follow the virtual clock, and the clock waits while a coroutine is queued or
/// running there, unless that has [`IgnoredByClock`](super::IgnoredByClock). The same holds for a
/// [`ThreadPool`](crate::ThreadPool) or an executor of your own.
///
/// ```
/// use coscope::test::{real, run_test};
/// use coscope::{Dispatcher, with_dispatcher, with_timeout};
/// use std::time::Duration;
///
/// run_test(async {
///     let sleep = async { std::thread::sleep(Duration::from_millis(20)) };
///     let work = with_dispatcher(real(Dispatcher::io()), sleep);
///     assert!(with_timeout(Duration::from_millis(1), work).await.is_ok());
/// });
/// ```
pub fn real(dispatcher: Dispatcher) -> Dispatcher {
    let name = format!("real {dispatcher:?}");
    Dispatcher::new(name, move |task: Task| task.run_on_pool(dispatcher.clone()))
}

/// Keeps the clock from moving by itself until the guard is dropped. Hold one while waiting for
/// something that the test cannot see, such as a socket or a plain thread, or a timeout around that
/// wait expires at once. Meanwhile a [`delay`](crate::delay) ends only through [`advance_time_by`].
#[track_caller]
pub fn hold_clock() -> ClockHold {
    ClockHold {
        _hold: World::current("hold_clock").clock.hold(HoldReason::Guard(Location::caller())),
    }
}

/// The guard of [`hold_clock`]. It may be dropped on any thread.
#[must_use = "the clock moves again when this is dropped"]
pub struct ClockHold {
    _hold: Pause,
}

impl fmt::Debug for ClockHold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClockHold").finish_non_exhaustive()
    }
}
