//! Entering coroutines from a plain thread.

use std::future::poll_fn;
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;

use crate::block::Framed;
use crate::dispatch::{self, EventLoop, Park, standalone};
use crate::frame::{Frame, Role, current};
use crate::job::{Dispatcher, Ended, Env, Limit, Ref, Root, Site, budget, dispatched};
use crate::sys::tokio;

/// Runs `body` on this thread until it and everything in it have ended. `#[coscope::main]` is short
/// for calling this in `main`.
///
/// The body and its `_local` children stay on this thread, so they need not be `Send`; other
/// children run on [`Dispatcher::cpu`](crate::Dispatcher::cpu). Tokio's sockets, timers and `spawn`
/// work throughout.
///
/// It is also how a plain thread waits for a job: `run_blocking(deferred)`.
///
/// Called inside a coroutine on the pool, or a task of a multi-thread tokio runtime, it first hands
/// that thread's other work to another. The body has the caller's context, but is a new tree, and is not
/// cancelled with the caller.
///
/// On the main thread it then waits for cleanup that has no other owner, for up to
/// [`exit_grace`](crate::PoolBuilder::exit_grace). When the process exits, the jobs that still run are
/// cancelled, and their cleanup is waited for in the same way.
///
/// # Panics
/// If the body panics, or cancels its own job. Also where blocking could deadlock: inside another
/// `run_blocking` on the same thread, in a task of a current-thread tokio runtime, on the UI thread,
/// or in a coroutine on a limited view, a [`ThreadPool`](crate::ThreadPool), an executor of your own
/// or `unconfined`.
#[doc(alias = "runBlocking", alias = "block_on")]
#[track_caller]
pub fn run_blocking<T>(body: impl Future<Output = T>) -> T {
    let site = Location::caller();
    let inherited = current::shared_env().map(|env| env.context.clone() + Dispatcher::cpu());
    let ended = on_this_thread(|event_loop| {
        let runtime = standalone();
        let _tokio = runtime.enter();
        let env = Env::new(inherited.unwrap_or_else(|| runtime.base.clone()), &runtime);
        dispatch::as_possible_main(|| {
            let ended = event_loop.block_on(main_job(env, site, body), &mut Park::default());
            event_loop.finish_local_tasks(Root::of_process(), &mut Park::default());
            ended
        })
    });
    match ended {
        Some(Ok(value)) => value,
        Some(Err(failure)) => failure.resume(),
        None => panic!("the job of `run_blocking` was cancelled, so it has no value to return"),
    }
}

/// Calls `run` with a new loop, outside whatever coroutine or task this thread was running.
#[track_caller]
pub(crate) fn on_this_thread<T>(run: impl FnOnce(&EventLoop) -> T) -> T {
    let dispatcher = dispatched::with_dispatcher(Dispatcher::clone);
    let may_block = dispatcher.as_ref().is_none_or(|dispatcher| {
        let is_view = dispatcher.limit.is_some() && *dispatcher != Dispatcher::io();
        dispatcher.executor.replaces_blocked_threads() && !is_view
    });
    let finished = may_block.then(|| EventLoop::new(None)).flatten().and_then(|event_loop| {
        dispatch::prepare_to_block();
        let _quota = dispatcher.and_then(|dispatcher| dispatcher.limit).map(LentPlace::new);
        tokio::block_in_place(|| current::leave(|| run(&event_loop)))
    });
    finished.expect(
        "cannot block a thread that other coroutines depend on: `.await` the future here; in a UI \
         callback, launch it in an `OwnedScope`; or move the call into `coscope::blocking`",
    )
}

/// The place in `io`'s quota of a task that is blocked on other coroutines, which may need it.
struct LentPlace(Ref<Limit>);

impl LentPlace {
    fn new(quota: Ref<Limit>) -> Self {
        quota.release();
        Self(quota)
    }
}

impl Drop for LentPlace {
    fn drop(&mut self) {
        self.0.overdraw();
    }
}

/// Runs `body` as a job with no parent.
pub(crate) async fn main_job<T>(
    env: Arc<Env>,
    site: Site,
    body: impl Future<Output = T>,
) -> Ended<T> {
    let mut main = pin!(Framed::new(body, Frame::new(Role::Main, site).in_env(Some(env))));
    poll_fn(|cx| {
        budget::refill();
        main.as_mut().poll_split(cx, Ok)
    })
    .await
}
