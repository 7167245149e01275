//! Clocks, stacks and contexts that tokio's idiom takes for granted.

use std::future::pending;
use std::hint::black_box;
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Wake, Waker};
use std::time::Duration;

use coscope::sync::SingleFlight;
use coscope::{
    Context, Dispatcher, Name, OwnedScope, PoolBuilder, blocking, delay, run_blocking, scope,
    with_context, with_dispatcher, with_timeout,
};
use futures_util::poll;

use crate::runtime;
use crate::support::{ms, own_process, panic_message, within_time_limit};

#[test]
fn a_paused_clock_is_not_taken_for_a_real_one_when_the_two_cross() {
    within_time_limit(|| {
        for _ in 0..100 {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            builder.enable_time().start_paused(true).build().unwrap().block_on(async {
                delay(ms(2)).await;
                let hour = || delay(Duration::from_secs(3600));
                scope(async |s| (0..1000).for_each(|_| drop(s.launch(hour())))).await;
            });
        }
    });
}

#[test]
fn a_scope_and_a_cache_serve_one_runtime_after_another() {
    within_time_limit(|| {
        let (owner, cache) =
            runtime(0).block_on(async { (OwnedScope::new(), SingleFlight::new()) });
        for workers in [0, 2, 0] {
            let answer =
                move || async move { (tokio::time::sleep(ms(1)).await, Ok::<_, ()>(workers)).1 };
            runtime(workers).block_on(async {
                assert_eq!(owner.spawn(answer()).await.ok(), Some(workers));
                assert_eq!(cache.get(workers, answer).await, Ok(workers));
            });
        }
    });
}

#[test]
fn run_blocking_inside_a_blocking_call_has_its_context() {
    let callback = || {
        run_blocking(async {
            Context::with_current(|it| (it.get::<u8>().copied(), it.get::<Name>().is_some()))
        })
    };
    let call = with_context(Name::new("request") + Context::of(7_u8), blocking(callback));
    assert_eq!(within_time_limit(|| runtime(2).block_on(call)), (Some(7), true));
}

#[test]
fn the_pool_has_the_stack_that_it_was_given() {
    own_process::run(|| {
        PoolBuilder::new().stack_size(32 << 20).install().unwrap();
        let deep = || black_box(&[black_box(1_u8); 4 << 20])[0];
        assert_eq!(runtime(2).block_on(blocking(deep)), 1);
    });
}

#[test]
fn a_waker_that_parks_the_timer_thread_does_not_stall_later_delays() {
    own_process::run(|| {
        let sleeper = async {
            for _ in 0..20 {
                delay(ms(1)).await;
                let mut next = pin!(delay(ms(1)));
                assert!(poll!(next.as_mut()).is_pending());
                std::thread::park_timeout(Duration::ZERO);
                next.await;
            }
        };
        run_blocking(with_dispatcher(Dispatcher::unconfined(), sleeper));
    });
}

#[test]
fn a_delay_on_a_paused_runtime_without_timers_panics_as_a_sleep_does() {
    within_time_limit(|| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.start_paused(true).build().unwrap().block_on(async {
            let of_tokio = panic_message(async { tokio::time::sleep(ms(1)).await }).await;
            assert_eq!(panic_message(delay(ms(1))).await, of_tokio);
        });
    });
}

#[test]
#[cfg(all(feature = "signal", unix))]
fn a_signal_is_heard_on_a_runtime_without_a_reactor() {
    own_process::run(|| {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let stop = coscope::shutdown_signal().unwrap();
            let kill = format!("kill -TERM {}", std::process::id());
            assert!(
                std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success()
            );
            stop.await;
        });
    });
}

#[test]
#[cfg_attr(windows, ignore = "Windows starts no thread while such a destructor runs")]
fn run_blocking_works_in_a_thread_locals_destructor() {
    struct Flush(std::sync::mpsc::Sender<u8>);

    impl Drop for Flush {
        fn drop(&mut self) {
            let child = async { (delay(ms(1)).await, 7).1 };
            self.0.send(run_blocking(scope(|s| s.spawn(child)))).unwrap();
        }
    }

    thread_local!(static FLUSH: std::cell::OnceCell<Flush> = const { std::cell::OnceCell::new() });
    own_process::run(|| {
        // Thread-locals are destroyed in an order that depends on their first use.
        for (before, after) in [(0, 0), (1, 0), (0, 1)] {
            let (sender, flushed) = std::sync::mpsc::channel();
            std::thread::spawn(move || {
                (0..before).for_each(|_| run_blocking(delay(ms(1))));
                FLUSH.with(|flush| _ = flush.set(Flush(sender)));
                (0..after).for_each(|_| run_blocking(delay(ms(1))));
            });
            assert_eq!(flushed.recv(), Ok(7));
        }
    });
}

#[test]
fn a_timeout_wakes_its_latest_waker_though_that_is_where_an_earlier_one_was() {
    struct Notify(std::sync::mpsc::Sender<()>);

    impl Wake for Notify {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }

    within_time_limit(|| {
        let mut timeout = pin!(with_timeout(ms(200), scope(|_| pending::<()>())));
        let mut poll_afresh = || {
            let (sender, woken) = std::sync::mpsc::channel();
            let waker = Waker::from(Arc::new(Notify(sender)));
            timeout
                .as_mut()
                .poll(&mut task::Context::from_waker(&waker))
                .is_pending()
                .then_some(woken)
        };
        drop(poll_afresh());
        while let Some(woken) = poll_afresh() {
            woken.recv().expect("the waker should have been kept");
        }
    });
}
