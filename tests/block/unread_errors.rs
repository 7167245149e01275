//! An `Err` that comes after its caller has gone reaches the failure handler, once, with its site.

use std::future::pending;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use coscope::select::select;
use coscope::test::run_test;
use coscope::{
    Dispatcher, FailureHandler, blocking, delay, fan_out, finally, in_parallel, join,
    non_cancellable, race, race_ok, run_blocking, scope, unwind_on_drop, with_context,
    with_dispatcher, with_timeout,
};

use crate::support::work::{Fallible, after, drop_after, fail_after, forever};
use crate::support::{Log, ms, within_time_limit};

type Work = Pin<Box<dyn Future<Output = Fallible> + Send>>;

fn commit(result: Fallible) -> impl Future<Output = Fallible> + Send {
    non_cancellable(after(10, result))
}

/// Runs `program` in a job, and gives the reports that it makes.
fn reports(program: impl Future<Output = ()>) -> Vec<String> {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let for_handler = reports.clone();
    let handler = FailureHandler::new(move |failure| {
        assert_eq!(failure.launch_site().file(), file!());
        for_handler.lock().unwrap().push(failure.to_string());
    });
    run_test(with_context(handler, scope(async |_| program.await)));
    Arc::into_inner(reports).unwrap().into_inner().unwrap()
}

/// `program` is given a result to lose.
#[track_caller]
fn reports_only_an_error<F: Future<Output = ()>>(program: impl Fn(Fallible) -> F) {
    assert_eq!(reports(program(Ok(()))), [""; 0]);
    let reports = reports(program(Err("refused")));
    assert_eq!(reports.len(), 1, "{reports:?}");
    assert!(reports[0].contains("Result<(), &str>"), "{reports:?}");
}

#[test]
fn work_that_outlives_a_foreign_drop_reports_its_error() {
    reports_only_an_error(|result| drop_after(5, commit(result)));
    reports_only_an_error(|result| drop_after(5, unwind_on_drop(commit(result))));
    reports_only_an_error(|result| {
        drop_after(5, with_dispatcher(Dispatcher::cpu(), commit(result)))
    });
    reports_only_an_error(|result| drop_after(5, in_parallel(commit(result))));
    reports_only_an_error(|result| drop_after(5, finally(async move { result }, delay(ms(10)))));
    reports_only_an_error(|result| {
        drop_after(5, scope(async move |s| (s.launch(forever()), result).1))
    });
}

#[test]
fn a_blocking_call_that_outlives_its_caller_reports_its_error() {
    let on_real_threads = |program| within_time_limit(|| run_blocking(program));
    let dropped_call = async |result: Fallible| {
        let ((started, has_started), (go, may_go)) =
            (std::sync::mpsc::channel(), std::sync::mpsc::channel());
        let mut call = Box::pin(blocking(move || {
            started.send(()).unwrap();
            may_go.recv().map_or(Ok(()), |()| result)
        }));
        assert!(futures_util::poll!(&mut call).is_pending());
        has_started.recv().unwrap();
        drop(call);
        go.send(()).unwrap();
    };
    for (result, expected) in [(Ok(()), 0), (Err("refused"), 1)] {
        let log = Log::new();
        on_real_threads(with_context(log.handler(), dropped_call(result)));
        assert_eq!(log.texts().len(), expected);
    }
}

#[test]
fn a_loser_reports_its_error() {
    reports_only_an_error(async |result| race((after(5, Ok(())), commit(result))).await.unwrap());
    reports_only_an_error(async |result| _ = select((delay(ms(5)), commit(result))).await);
    reports_only_an_error(async |result| {
        race((after(5, Ok(())), in_parallel(commit(result)))).await.unwrap();
    });
}

#[test]
fn a_cancelled_block_that_gives_no_value_reports_the_error_in_it() {
    async fn cancelled<T>(body: impl Future<Output = T>) {
        assert!(with_timeout(ms(5), body).await.is_err());
    }
    reports_only_an_error(|result| cancelled(scope(async move |_| commit(result).await)));
    reports_only_an_error(|result| cancelled(scope(async move |s| _ = s.spawn(commit(result)))));
    reports_only_an_error(|result| cancelled(select((commit(result), forever()))));
    reports_only_an_error(|result| cancelled(join((commit(result), forever()))));
    reports_only_an_error(|result| {
        let work: [Work; 2] = [Box::pin(commit(result)), Box::pin(pending())];
        cancelled(fan_out(work, 2, |work| work).to_vec())
    });
}

#[test]
fn a_child_that_nobody_awaits_reports_its_error() {
    for keeps_handle in [false, true] {
        reports_only_an_error(|result| {
            scope(async move |s| {
                let _handle = Some(s.spawn(after(1, result))).filter(|_| keeps_handle);
                let read = [s.spawn(after(1, result)), s.spawn_borrowed(after(1, result))];
                assert_eq!(coscope::await_all(read).await, [result; 2]);
                assert_eq!(s.spawn(after(1, result)).shared().await.ok(), Some(result));
            })
        });
    }
}

#[test]
fn an_error_that_reaches_its_caller_is_not_reported() {
    let reports = reports(async {
        let late = || commit(Err("refused"));
        assert_eq!(with_timeout(ms(5), late()).await, Ok(Err("refused")));
        assert_eq!(with_timeout(ms(5), race((late(), pending()))).await, Ok(Err("refused")));
        assert!(with_timeout(ms(5), join((late(), late()))).await.is_ok());
        assert!(with_timeout(ms(5), with_dispatcher(Dispatcher::cpu(), late())).await.is_ok());
        assert_eq!(blocking(|| Fallible::<()>::Err("refused")).await, Err("refused"));

        let mut consumed = Vec::new();
        let work: [Work; 2] = [Box::pin(late()), Box::pin(pending())];
        let each = fan_out(work, 2, |work| work).for_each(|result| consumed.push(result));
        assert!(with_timeout(ms(5), each).await.is_err());
        assert_eq!(consumed, [Err("refused")]);
    });
    assert_eq!(reports, [""; 0]);
}

#[test]
fn errors_before_a_success_were_tolerated_but_a_losers_is_reported() {
    let tolerated = reports(async {
        let mirrors = (fail_after(1, "down"), fail_after(2, "down"), after(5, Ok(())));
        race_ok(mirrors).await.unwrap();
    });
    assert_eq!(tolerated, [""; 0]);

    let late =
        reports(async { race_ok((after(5, Ok(())), commit(Err("refused")))).await.unwrap() });
    assert!(matches!(&late[..], [report] if report.contains("refused")), "{late:?}");
}
