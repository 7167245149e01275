//! Context follows work to any thread.

use std::cell::Cell;

use coscope::{
    Context, Dispatcher, Name, ThreadBound, ThreadPool, blocking, finally, scope, with_context,
    with_dispatcher, yield_now,
};

use crate::fixtures::{WORKER, in_real_time, thread_name};
use crate::support::{Log, within_time_limit};

/// Calls `observe` in each kind of descendant, and checks that it always gives `expected`.
pub(crate) async fn assert_seen_everywhere(observe: fn() -> String, expected: &str) {
    let (pool, log) = (ThreadPool::new("own", 1).unwrap(), Log::new());
    let look = |place: &'static str| {
        let log = log.clone();
        async move {
            yield_now().await;
            log.push(format!("{place}: {}", observe()));
        }
    };
    scope(async |s| {
        s.spawn(look("child")).await;
        s.spawn_borrowed(look("borrowed")).await;
        s.spawn(with_dispatcher(Dispatcher::io(), look("io"))).await;
        s.spawn(with_dispatcher(pool.dispatcher(), look("pool"))).await;
        s.with(Dispatcher::unconfined()).spawn(look("unconfined")).await;
        s.launch(finally(std::future::pending::<()>(), look("cleanup"))).cancel_and_join().await;
        log.push(format!("blocking: {}", s.spawn(blocking(observe)).await));
    })
    .await;
    let places = ["child", "borrowed", "io", "pool", "unconfined", "cleanup", "blocking"];
    assert_eq!(log.texts(), places.map(|place| format!("{place}: {expected}")));
}

struct Request(u32);

thread_local!(static USER: Cell<&'static str> = const { Cell::new("nobody") });

struct User(&'static str);

impl ThreadBound for User {
    type Saved = &'static str;

    fn install(&self) -> &'static str {
        USER.replace(self.0)
    }

    fn restore(&self, saved: &'static str) {
        USER.set(saved);
    }
}

fn values() -> String {
    let context = Context::current();
    let request = context.get().map_or(0, |Request(id)| *id);
    format!("{} {request} {}", context.get().map_or("unnamed", Name::as_str), USER.get())
}

#[test]
fn values_reach_every_descendant_can_be_overridden_and_do_not_leak() {
    in_real_time(async || {
        let request =
            Name::new("get") + Context::of(Request(7)) + Context::thread_bound(User("ann"));
        let handler = scope(async |s| {
            let renamed = s.with(Name::new("audit"));
            renamed.spawn(assert_seen_everywhere(values, "audit 7 ann")).await;
            let cleared = s.with(Context::without::<Request>() + Context::without::<User>());
            cleared.spawn(assert_seen_everywhere(values, "get 0 nobody")).await;
            assert_seen_everywhere(values, "get 7 ann").await;
        });
        with_context(request, handler).await;
        assert_seen_everywhere(values, "unnamed 0 nobody").await;
    });
}

#[test]
fn a_handle_that_has_launched_on_the_pool_notices_when_the_clock_is_paused() {
    let launches = scope(async |s| {
        let on_cpu = s.with(Dispatcher::cpu());
        let before = on_cpu.spawn(async { thread_name() }).await;
        tokio::time::pause();
        [before, on_cpu.spawn(async { thread_name() }).await].map(|name| name == WORKER)
    });
    let tokio = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    assert_eq!(within_time_limit(move || tokio.block_on(launches)), [true, false]);
}
