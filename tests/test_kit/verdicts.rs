//! What fails a test, and what the failure says.

use std::future::pending;
use std::sync::Arc;

use coscope::sync::{Mutex, RwLock};
use coscope::test::{Test, background_scope, run_test};
use coscope::{
    Name, OwnedScope, Unstructured, delay, finally, global_scope, scope, supervisor_scope,
    with_context, yield_now,
};

use crate::support::{Log, ms, own_process, within_time_limit};
use crate::{HOUR, assert_fails};

fn brief() -> Test {
    Test::new().time_limit(ms(300))
}

#[test]
fn a_hang_fails_with_the_dump() {
    let (_sender, receiver) = coscope::channel::rendezvous::<()>();
    assert_fails(&["did not end within 300ms", "listener#", "channel"], || {
        brief().run(scope(async |s| {
            s.with(Name::new("listener")).launch(async move { receiver.recv().await.unwrap() });
        }));
    });
}

#[test]
fn a_test_that_hangs_is_cancelled_and_cleans_up() {
    let log = Log::new();
    let body = async { finally(pending::<()>(), log.after(5, "cleaned")).await };
    assert_fails(&["did not end"], || brief().run(body));
    assert_eq!(log.texts(), ["cleaned"]);
}

#[test]
fn cleanup_that_hangs_too_is_left_behind() {
    // What is left behind is never freed, which the other tests must not be blamed for.
    own_process::run_with(&[("ASAN_OPTIONS", "detect_leaks=0")], || {
        let body = async { finally(pending::<()>(), pending::<()>()).await };
        assert_fails(&["did not end within 300ms", "cleanup did not end"], || brief().run(body));
    });
}

#[test]
fn a_hang_shows_the_failure_that_came_before_it() {
    assert_fails(&["did not end", "the server is down"], || {
        brief().run(async {
            background_scope().launch(async { Err("the server is down") });
            pending::<()>().await;
        });
    });
}

#[test]
fn the_limit_fires_beside_a_job_that_yields_for_ever() {
    assert_fails(&["did not end", "spinner#"], || {
        brief().run(async {
            background_scope().with(Name::new("spinner")).launch(async {
                loop {
                    yield_now().await;
                }
            });
            delay(HOUR).await;
        });
    });
}

#[test]
fn a_deadlock_fails_before_the_limit() {
    let (a, b) = (Arc::new(Mutex::new(())), Arc::new(Mutex::new(())));
    assert_fails(&["deadlocked", "left#", "right#"], || {
        run_test(scope(async |s| {
            for (name, first, second) in [("left", a.clone(), b.clone()), ("right", b, a)] {
                s.with(Name::new(name)).launch(async move {
                    let _first = first.lock().await;
                    yield_now().await;
                    let _second = second.lock().await;
                });
            }
        }));
    });
}

#[test]
fn a_deadlock_through_any_of_a_locks_readers_is_found() {
    let (table, journal) = (RwLock::new(()), Mutex::new(()));
    let reading = async |then_journal: bool| {
        let _table = table.read().await;
        yield_now().await;
        if then_journal { drop(journal.lock().await) } else { std::future::pending().await }
    };
    assert_fails(&["deadlocked", "held by 2 readers, including second#", "writer#"], || {
        run_test(scope(async |s| {
            s.with(Name::new("first")).launch_borrowed(reading(false));
            s.with(Name::new("second")).launch_borrowed(reading(true));
            s.with(Name::new("writer")).launch_borrowed(async {
                let _both = (journal.lock().await, table.write().await);
            });
        }));
    });
}

#[test]
fn stuck_cleanup_that_outlives_the_body_fails_before_the_limit() {
    // The failed test leaves the cleanup behind, and dropping the sender frees it.
    let (_sender, receiver) = tokio::sync::oneshot::channel::<()>();
    assert_fails(&["body has ended", "the cleanup of stuck#"], || {
        run_test(async {
            let (owner, stuck) = (OwnedScope::new(), async { drop(receiver.await) });
            owner.with(Name::new("stuck")).launch(finally(std::future::pending::<()>(), stuck));
            yield_now().await;
            assert!(owner.shutdown(HOUR, HOUR).await.is_err());
        });
    });
}

#[test]
fn a_leftover_job_fails_with_the_dump_and_cleans_up() {
    let log = Log::new();
    assert_fails(&["outlived the test's body", "stray#", "a delay"], || {
        run_test(async {
            let stray = finally(delay(HOUR), log.after(5, "cleaned"));
            global_scope(Unstructured).with(Name::new("stray")).launch(stray);
            yield_now().await;
        });
    });
    assert_eq!(log.texts(), ["cleaned"]);
}

#[test]
fn an_owned_scope_leaves_jobs_over_only_if_it_is_kept() {
    let component = async || {
        let owner = OwnedScope::new();
        owner.launch(delay(HOUR));
        owner
    };
    run_test(async { drop(component().await) });
    assert_fails(&["outlived the test's body"], || run_test(component()));
}

#[test]
fn an_unhandled_failure_fails_at_the_end_with_the_dump() {
    let log = Log::new();
    assert_fails(&["unhandled failure", "in the background", "supervised", "bystander#"], || {
        run_test(supervisor_scope(async |s| {
            s.with(Name::new("bystander")).launch(delay(HOUR));
            background_scope().launch(async { Err("in the background") });
            s.launch(async { Err("supervised") });
            log.after(10, "went on").await;
        }));
    });
    assert_eq!(log.texts(), ["went on"]);
}

#[test]
fn the_bodys_own_failure_comes_first() {
    let message = assert_fails(&[], || {
        run_test(async {
            background_scope().launch(async { Err("in the background") }).join().await;
            panic!("in the body");
        })
    });
    assert_eq!(message, "in the body");
}

#[coscope::test]
async fn a_handler_of_the_tests_own_takes_the_failure() {
    let log = Log::new();
    let supervised = supervisor_scope(async |s| drop(s.launch(async { Err("expected") })));
    with_context(log.handler(), supervised).await;
    assert_eq!(log.texts(), ["handled expected"]);
}

#[test]
fn a_blocked_test_thread_ends_the_process_with_the_dump() {
    let blocked = || {
        brief().run(scope(async |s| {
            s.with(Name::new("sleeper")).launch(async { std::thread::sleep(HOUR) });
        }));
    };
    let Some(child) = own_process::start(&[], blocked) else { return };
    let output = within_time_limit(|| child.wait_with_output().unwrap());
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(101));
    assert!(errors.contains("own thread is stuck") && errors.contains("sleeper#"), "{errors}");
}
