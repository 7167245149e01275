//! Each warning, and silence from healthy programs. Each test has a process of its own.

use std::fmt::Debug;
use std::sync::Arc;
use std::thread::sleep;

use coscope::debug::Warnings;
use coscope::sync::{Mutex, RwLock};
use coscope::{
    CompletableDeferred, Job, Name, OwnedScope, blocking, delay, finally, race, run_blocking,
    scope, with_timeout, yield_now,
};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::support::{Log, ms, own_process};
use crate::{eventually, forever};

struct Recorder(Log);

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if (event.metadata().target(), *event.metadata().level()) == ("coscope", Level::WARN) {
            let mut text = String::new();
            event.record(&mut |field: &Field, value: &dyn Debug| {
                text += &format!("{field}={value:?} ");
            });
            self.0.push(text);
        }
    }
}

/// For what the watchdog finds.
pub(crate) fn impatient() -> Warnings {
    Warnings::none()
        .cycle_after(ms(30))
        .unwinding_after(ms(30))
        .failed_scope_after(ms(30))
        .unpolled_after(ms(300))
}

pub(crate) fn record(limits: Warnings) -> Log {
    let log = Log::new();
    let subscriber = tracing_subscriber::registry().with(Recorder(log.clone()));
    tracing::subscriber::set_global_default(subscriber).unwrap();
    limits.install();
    log
}

/// Checks that `trouble`, launched under that name, gets one warning, which has all of `parts`.
pub(crate) fn assert_warns<F>(limits: Warnings, trouble: fn(Log) -> F, parts: &'static [&str])
where
    F: Future<Output = ()> + Send + 'static,
{
    let errors = own_process::run_with(&[], move || {
        let (log, owner) = (record(limits), OwnedScope::new());
        owner.with(Name::new("trouble")).launch(trouble(log.clone()));
        eventually(|| !log.texts().is_empty());
        sleep(ms(200));
        let [warning] = &log.texts()[..] else { panic!("{:?}", log.texts()) };
        for part in parts.iter().chain(&["trouble#", "launched at tests"]) {
            assert!(warning.contains(part), "no {part:?} in {warning:?}");
        }
    });
    assert_eq!(errors.unwrap_or_default(), "");
}

pub(crate) fn assert_silent(limits: Warnings, healthy: impl Future<Output = ()> + Send + 'static) {
    own_process::run(move || {
        let log = record(limits);
        run_blocking(scope(async |s| drop(s.launch(healthy))));
        assert_eq!(log.texts(), [""; 0]);
    });
}

#[cfg(target_os = "linux")]
mod on_linux {
    use super::*;

    #[test]
    fn a_lone_task_that_wakes_and_blocks_is_named_with_its_call() {
        #[coscope::traced]
        async fn report(_: Log) {
            delay(ms(300)).await;
            sleep(crate::HOUR);
        }
        assert_warns(Warnings::new(), report, &["kind=\"blocked\"", "in report", "blocking"]);
    }

    #[test]
    fn computing_is_not_called_blocking() {
        async fn spin(log: Log) {
            // The clock needs no lock, so the thread never sleeps.
            while log.elapsed_ms() < 1500 {}
        }
        assert_warns(Warnings::new().computing_after(ms(400)), spin, &["kind=\"computing\""]);
    }

    #[test]
    fn a_process_that_was_stopped_has_not_been_computing() {
        let stopped_in_a_poll = scope(async |s| {
            s.launch(async {
                let pause = "sleep 0.1; kill -STOP $PPID; sleep 2; kill -CONT $PPID; sleep 0.1";
                let mut shell =
                    std::process::Command::new("sh").args(["-c", pause]).spawn().unwrap();
                while shell.try_wait().unwrap().is_none() {}
            });
        });
        assert_silent(
            Warnings::new().blocked_after(ms(1500)).computing_after(ms(1500)),
            stopped_in_a_poll,
        );
    }

    #[test]
    fn with_no_subscriber_each_site_is_warned_of_once_on_standard_error() {
        let errors = own_process::run_with(&[], || {
            run_blocking(scope(async |s| {
                for _ in 0..3 {
                    s.launch(async { sleep(ms(500)) }).join().await;
                }
                s.launch(async { sleep(ms(500)) });
            }));
        });
        let Some(errors) = errors else { return };
        assert_eq!(errors.matches("coscope: warning: coroutine#").count(), 2, "{errors}");
    }

    #[test]
    fn the_watchdog_leaves_an_idle_process_and_comes_back() {
        fn has_watchdog() -> bool {
            let threads = std::fs::read_dir("/proc/self/task").unwrap();
            let mut names = threads.flat_map(|t| std::fs::read_to_string(t?.path().join("comm")));
            names.any(|name| name.starts_with("coscope-watch"))
        }
        own_process::run(|| {
            Warnings::none().cycle_after(ms(200)).install();
            let owner = OwnedScope::new();
            let sleeper = owner.launch(forever());
            assert!(!has_watchdog());
            for _ in 0..2 {
                owner.launch(sleeper.join());
                eventually(has_watchdog);
                eventually(|| !has_watchdog());
            }
        });
    }
}

#[test]
fn cleanup_that_does_not_end_is_named_and_its_parents_are_not() {
    async fn trouble(_: Log) {
        let (started, has_started) = coscope::channel::oneshot();
        let body = async { (started.send(()).unwrap(), forever().await).1 };
        let work = scope(async |s| drop(s.launch(finally(body, forever()))));
        race((work, async { has_started.await.unwrap() })).await;
    }
    assert_warns(impatient(), trouble, &["kind=\"unwinding\"", "was cancelled", "for cleanup"]);
}

#[test]
fn locks_taken_in_opposite_orders_are_a_cycle() {
    async fn take(first: &Mutex<()>, second: &Mutex<()>) {
        let _first = first.lock().await;
        while !second.is_locked() {
            yield_now().await;
        }
        drop(second.lock().await);
    }
    async fn trouble(_: Log) {
        let locks = Arc::new([Mutex::new(()), Mutex::new(())]);
        let same = locks.clone();
        scope(async |s| {
            s.with(Name::new("other")).launch(async move { take(&locks[0], &locks[1]).await });
            s.launch(async move { take(&same[1], &same[0]).await });
        })
        .await;
    }
    assert_warns(impatient(), trouble, &["kind=\"cycle\"", "held by other#", "held by trouble#"]);
}

#[test]
fn reading_again_behind_a_writer_is_a_cycle() {
    async fn trouble(_: Log) {
        let lock = RwLock::new(());
        let _held = lock.read().await;
        scope(async |s| {
            s.launch_borrowed(async { drop(lock.write().await) });
            yield_now().await;
            drop(lock.read().await);
        })
        .await;
    }
    assert_warns(impatient(), trouble, &["a cycle", "behind the writer", "held by 1 reader"]);
}

#[test]
fn jobs_that_join_each_other_are_a_cycle() {
    async fn trouble(_: Log) {
        let parent = Job::current().unwrap();
        scope(async |s| s.with(Name::new("child")).launch(parent.join()).join().await).await;
    }
    assert_warns(impatient(), trouble, &["the end of child#", "the end of trouble#"]);
}

#[test]
fn a_cycle_that_closes_long_after_its_first_wait_is_found() {
    async fn trouble(_: Log) {
        let mutex = Arc::new(Mutex::new(()));
        let (_held, wanted) = (mutex.lock().await, mutex.clone());
        scope(async |s| {
            s.launch(async move { drop(wanted.lock().await) });
            delay(ms(1000)).await;
        })
        .await;
    }
    assert_warns(impatient(), trouble, &["its children", "held by trouble#"]);
}

/// Runs `work` with a lock held, for which the job that it is given waits.
async fn keeping_a_child_waiting<F: Future<Output = ()>>(work: impl FnOnce(Job) -> F) {
    let mutex = Arc::new(Mutex::new(()));
    scope(async |s| {
        let (_held, wanted) = (mutex.lock().await, mutex.clone());
        work(s.launch(async move { drop(wanted.lock().await) })).await;
    })
    .await;
}

#[test]
fn waiting_for_the_children_of_another_scope_is_no_cycle() {
    let inner = |_| scope(async |s| drop(s.launch(delay(ms(800)))));
    assert_silent(impatient(), keeping_a_child_waiting(inner));
}

#[test]
fn a_race_with_a_way_out_is_no_cycle() {
    let racing = async |stuck: Job| {
        scope(async |s| race((stuck.join(), s.launch(delay(ms(800))).join())).await).await;
    };
    assert_silent(impatient(), keeping_a_child_waiting(racing));
}

#[test]
fn reading_again_behind_a_writer_that_will_give_up_is_no_cycle() {
    assert_silent(impatient(), async {
        let lock = RwLock::new(());
        let _held = lock.read().await;
        scope(async |s| {
            s.launch_borrowed(async { drop(with_timeout(ms(300), lock.write()).await) });
            yield_now().await;
            drop(lock.read().await);
        })
        .await;
    });
}

#[test]
fn a_wait_with_a_timeout_is_no_cycle() {
    let limited = async |stuck: Job| _ = with_timeout(ms(800), stuck.join()).await;
    assert_silent(impatient(), keeping_a_child_waiting(limited));
}

#[test]
fn futures_of_one_coroutine_that_take_turns_at_a_lock_are_no_cycle() {
    assert_silent(Warnings::none().cycle_after(ms(200)), async {
        let mutex = Mutex::new(());
        let turn = async || {
            for _ in 0..100 {
                let _held = mutex.lock().await;
                tokio::time::sleep(ms(5)).await;
            }
        };
        tokio::join!(turn(), turn());
    });
}

#[test]
fn what_was_cancelled_and_is_only_kept_is_not_unwinding() {
    assert_silent(Warnings::none().unwinding_after(ms(200)), async {
        let (owner, promise) = (OwnedScope::new(), CompletableDeferred::<u8>::new());
        let child = owner.launch(finally(forever(), yield_now()));
        owner.cancel();
        promise.cancel();
        delay(ms(1000)).await;
        assert!(child.is_finished());
    });
}

#[test]
fn blocking_on_io_and_computing_with_yields_are_healthy() {
    let limits = Warnings::new().computing_after(ms(400));
    let healthy = scope(async |s| {
        // The same call is quick at first, so that its thread only lends its slot.
        for pause in [0; 100].into_iter().chain([600]) {
            blocking(move || sleep(ms(pause))).await;
        }
        s.launch(async {
            let log = Log::new();
            while log.elapsed_ms() < 800 {
                yield_now().await;
            }
        });
    });
    assert_silent(limits, healthy);
}
