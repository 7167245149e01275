//! Tests in virtual time.

use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::context::FailureHandler;
use crate::dispatch::{EventLoop, Idle, Runtime};
use crate::job::{CancelCause, Finished, Flags, Host, Job, Node, Root};
use crate::platform::sync::Mutex;
use crate::scope::{on_this_thread, root_job};
use crate::timer::{Clock, VirtualClock};

const REAL_TIME_LIMIT: Duration = Duration::from_secs(60);

/// Runs `body` in virtual time, on this thread. `#[coscope::test]` is short for calling this in a
/// test.
///
/// Whenever nothing is ready, the clock jumps to the next timer, so an hour's
/// [`delay`](crate::delay) takes no time. Read it with [`time::now`](crate::time::now). Coroutines
/// run first in, first out, including those on `cpu()` and `io()`, so a test has one possible
/// order. Each test has its own clock and its own [`global_scope`](crate::global_scope), and jobs
/// that outlive the body are cancelled and awaited.
///
/// The clock does not wait for other threads or for sockets, and tokio's timers use real time.
///
/// ```
/// use coscope::{delay, test::run_test, time};
/// use std::time::Duration;
///
/// run_test(async {
///     let start = time::now();
///     delay(Duration::from_secs(3600)).await;
///     assert_eq!(time::now() - start, Duration::from_secs(3600));
/// });
/// ```
///
/// # Panics
/// If the body panics, if a failure finds no [`FailureHandler`] of the test's own, or after 60
/// seconds of real time.
#[doc(alias = "runTest")]
#[track_caller]
pub fn run_test<T>(body: impl Future<Output = T>) -> T {
    let site = Location::caller();
    let unhandled = Arc::new(Mutex::new(Vec::new()));
    let handler = FailureHandler::new({
        let unhandled = unhandled.clone();
        move |failure| {
            let report = failure.to_string();
            unhandled.lock().push(report);
        }
    });

    let ended = on_this_thread(|event_loop| {
        let clock = Arc::new(VirtualClock::new(event_loop.unparker()));
        let runtime =
            Runtime::for_test(Clock::Virtual(clock.clone()), event_loop.executor(), handler.into());
        let _tokio = runtime.enter();
        let mut idle = Advance { clock: &clock, root: runtime.root(), began: Instant::now() };
        let ended =
            event_loop.block_on(root_job(runtime.clone().base_env(), site, body), &mut idle);
        finish_leftovers(event_loop, &mut idle);
        ended
    });

    let unhandled = std::mem::take(&mut *unhandled.lock()).join("\n");
    match ended {
        Some(Err(failure)) => {
            if !unhandled.is_empty() {
                eprintln!("unhandled failures:\n{unhandled}");
            }
            failure.resume()
        }
        _ if !unhandled.is_empty() => panic!("unhandled failures:\n{unhandled}"),
        Some(Ok(value)) => value,
        None => panic!("the test's own job was cancelled"),
    }
}

fn finish_leftovers(event_loop: &EventLoop, idle: &mut Advance<'_>) {
    loop {
        let mut left = Vec::new();
        for node in idle.root.children() {
            if !node.flags().contains(Flags::SHIELD) {
                node.cancel(CancelCause::Shutdown);
            }
            // A hold belongs to a value that escaped from the test, and only its tasks can end here.
            Node::walk(vec![node], |node| {
                let is_task = node.flags().contains(Flags::TASK);
                if is_task && !node.is_finished() {
                    left.push(node.clone());
                }
                !is_task
            });
        }
        if left.is_empty() {
            return event_loop.finish_local_tasks(idle.root, idle);
        }
        left.into_iter().for_each(|task| event_loop.block_on(Finished::new(task), idle));
    }
}

/// Moves the clock when there is nothing to run, and enforces the limit on real time.
struct Advance<'a> {
    clock: &'a VirtualClock,
    root: &'a Root,
    began: Instant,
}

impl Idle for Advance<'_> {
    fn between_rounds(&mut self, ready: bool) {
        let left = REAL_TIME_LIMIT.saturating_sub(self.began.elapsed());
        if left.is_zero() {
            let mut jobs = String::new();
            self.root.for_each(|node| {
                if node.flags().contains(Flags::JOB) {
                    jobs += &format!("\n  {:?}", Job::of(node.clone()));
                }
            });
            panic!("the test did not end within {REAL_TIME_LIMIT:?} of real time:{jobs}");
        }
        if !ready && !self.clock.advance_to_next_timer() {
            std::thread::park_timeout(left);
        }
    }
}
