//! Background children, which end when their scope has nothing else to do.

use coscope::policy::Supervised;
use coscope::test::run_test;
use coscope::{
    Job, OwnedScope, Scope, Spawner, Start, channel, delay, finally, scope, supervisor_scope,
    try_scope, with_context, with_timeout,
};

use crate::support::work::{
    Kind, drop_after, each_kind, ending, fail_after, failing_cleanup, forever, holder, lingering,
    ok, time_out,
};
use crate::support::{Log, ms, within_time_limit};

fn background(kind: Kind, s: &Scope<'_>, child: impl Future<Output = ()> + Send + 'static) -> Job {
    match kind {
        Kind::Owned => s.launch_background(child),
        Kind::Borrowed => s.launch_background_borrowed(child),
        Kind::Local => s.launch_background_local(child),
    }
}

#[test]
fn it_is_cancelled_and_awaited_once_the_body_and_the_other_children_have_ended() {
    each_kind(&["body@10", "child@30", "sibling@50", "cleaned@55"], async |kind, s, log| {
        background(kind, &s, lingering(log, 5, "cleaned"));
        let (child, sibling, spawner) =
            (log.after(30, "child"), log.after(20, "sibling"), s.spawner());
        kind.launch(&s, async move { (child.await, spawner.launch(sibling)).0 });
        log.after(10, "body").await;
    });
}

#[test]
fn it_runs_for_as_long_as_the_body_does() {
    each_kind(&["beat@10", "body@30", "cleaned@35"], async |kind, s, log| {
        let (beat, rest) = (log.after(10, "beat"), lingering(log, 5, "cleaned"));
        background(kind, &s, async { (beat.await, rest.await).1 });
        log.after(30, "body").await;
    });
}

#[test]
fn one_that_is_launched_late_by_another_child_or_by_cleanup_ends_too() {
    each_kind(&["first@15"], async |kind, s, log| {
        let (spawner, for_cleanup, first) = (s.spawner(), s.spawner(), log.after(5, "first"));
        kind.launch(&s, async move {
            delay(ms(10)).await;
            spawner.launch_background(finally(forever(), async move {
                first.await;
                for_cleanup.launch_background(forever());
            }));
        });
    });
}

#[coscope::test]
async fn the_scope_keeps_its_value_and_the_child_tells_why_it_ended() {
    let (job, lazy) = scope(async |s| {
        (s.launch_background(forever()), s.starting(Start::Lazy).launch_background(forever()))
    })
    .await;
    assert_eq!(ending(&job), "Cancelled(OnlyBackgroundLeft)");
    assert_eq!(ending(&lazy), "Cancelled(NeverStarted)");
}

#[coscope::test]
async fn its_failure_counts_also_in_its_cleanup() {
    let early = try_scope(async |s| {
        s.launch_background(fail_after(10, "early"));
        ok(forever()).await
    });
    assert_eq!(early.await, Err("early"));
    let late = try_scope(async |s| {
        s.launch_background(failing_cleanup(5, "late"));
        ok(delay(ms(10))).await
    });
    assert_eq!(late.await, Err("late"));

    let log = Log::new();
    let supervised = supervisor_scope(async |s| {
        s.launch_background(failing_cleanup(5, "supervised"));
        delay(ms(10)).await;
    });
    with_context(log.handler(), supervised).await;
    assert_eq!(log.timed(), ["handled supervised@15"]);
}

#[coscope::test]
async fn it_serves_a_drain_and_does_not_hold_it_up() {
    let (server, log) = (OwnedScope::new(), Log::new());
    server.launch_background(lingering(&log, 500, "flushed"));
    server.launch(log.after(30, "request"));
    server.shutdown(ms(100), ms(1000)).await.unwrap();
    assert_eq!(log.timed(), ["request@30", "flushed@530"]);

    let server = OwnedScope::new();
    let slow = server.launch_background(lingering(&log, 500, "slow"));
    let endless = server.launch(lingering(&log, 500, "endless"));
    assert_eq!(server.shutdown(ms(100), ms(10)).await.unwrap_err().jobs(), [endless, slow]);
}

#[coscope::test]
async fn joining_an_owned_scope_ends_it() {
    let (owner, log) = (OwnedScope::new(), Log::new());
    owner.launch_background(lingering(&log, 5, "cleaned"));
    owner.launch(log.after(30, "child"));
    owner.join().await;
    log.push("joined");
    assert_eq!(log.timed(), ["child@30", "cleaned@35", "joined@35"]);
}

/// A logger, and a request whose cleanup sends to it after 5 ms.
fn logger_and_request(
    log: &Log,
) -> (impl Future<Output = ()> + use<>, impl Future<Output = ()> + use<>) {
    let ((lines, received), log) = (channel::bounded(8), log.clone());
    let stopped = log.on_drop("stopped");
    let logger = async move {
        let _stopped = stopped;
        while let Ok(line) = received.recv().await {
            log.push(line);
        }
    };
    let goodbye = async move {
        delay(ms(5)).await;
        lines.send("goodbye").await.unwrap();
    };
    (logger, finally(forever(), goodbye))
}

fn serve(s: &Spawner<Supervised>, log: &Log) -> Job {
    let (logger, request) = logger_and_request(log);
    s.launch(request);
    s.launch_background(logger)
}

#[test]
fn it_outlasts_the_cleanup_of_the_children_and_the_body_of_a_cancelled_scope() {
    for is_body in [false, true] {
        each_kind(&["goodbye@15", "stopped@15", "timed out@15"], async |kind, _, log| {
            let (logger, request) = logger_and_request(log);
            let work = scope(async |s| {
                background(kind, &s, logger);
                if is_body { request.await } else { drop(kind.launch(&s, request)) }
            });
            time_out(log, 10, work).await;
        });
    }
}

#[test]
fn it_goes_last_however_its_scope_is_stopped() {
    for way in ["drop", "cancel", "cancel_children", "shutdown", "foreign drop", "process"] {
        let (events, logger) = run_test(async {
            let (owner, log, mut logger) = (OwnedScope::new(), Log::new(), None);
            if way == "foreign drop" {
                let work = supervisor_scope(async |s| logger = Some(serve(&s, &log)));
                drop_after(10, work).await;
            } else if way == "process" {
                logger = Some(serve(&coscope::global_scope(coscope::Unstructured), &log));
                coscope::shutdown(ms(10)).await.unwrap_err();
            } else {
                logger = Some(serve(&owner, &log));
                delay(ms(10)).await;
            }
            match way {
                "drop" => drop(owner),
                "cancel" => owner.cancel(),
                "cancel_children" => owner.cancel_children(),
                "shutdown" => drop(owner.shutdown(ms(0), ms(100)).await),
                _ => {}
            }
            delay(ms(100)).await;
            (log.timed(), logger.unwrap())
        });
        assert_eq!(events, ["goodbye@15", "stopped@15"], "{way}");
        assert!(logger.is_cancelled() && !ending(&logger).contains("OnlyBackground"), "{way}");
    }
}

#[test]
fn it_goes_last_when_a_runtime_ends() {
    within_time_limit(|| {
        let log = Log::new();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let owner = OwnedScope::new();
            owner.launch_background(holder(&log, 0, "background"));
            owner.launch(holder(&log, 50, "request"));
        });
        assert_eq!(log.texts(), ["request", "background"]);
    });
}

#[coscope::test]
async fn cleanup_that_is_too_slow_for_a_shutdown_does_not_keep_it_running() {
    let (server, log) = (OwnedScope::new(), Log::new());
    server.launch_background(holder(&log, 0, "background"));
    server.launch(holder(&log, 500, "slow"));
    server.shutdown(ms(10), ms(10)).await.unwrap_err();
    server.join().await;
    assert_eq!(log.timed(), ["background@20", "slow@510"]);
}

#[coscope::test]
async fn it_does_not_take_the_effects_of_a_cancellation_for_a_clean_end() {
    let log = Log::new();
    let work = scope(async |s| {
        let ((rows, received), commit) = (channel::bounded::<()>(1), log.after(0, "committed"));
        let sibling = s.spawn(async move { (forever().await, drop(rows)).0 });
        s.launch_background(async move { (received.recv().await.ok(), commit.await).1 });
        s.launch_background(sibling);
        s.launch(holder(&log, 5, "cleaned"));
    });
    assert!(with_timeout(ms(10), work).await.is_err());
    assert_eq!(log.timed(), ["cleaned@15"]);
}

#[test]
fn many_of_them_take_linear_time() {
    within_time_limit(|| {
        run_test(scope(async |s| {
            for n in 0..20_000 {
                s.launch(delay(ms(20_000 - n)));
            }
            for n in 0..20_000 {
                s.launch_background_borrowed(finally(forever(), delay(ms(n))));
            }
        }));
    });
}

#[test]
fn on_real_threads_no_scope_is_left_waiting_for_one() {
    let rounds = || async {
        for _ in 0..2000 {
            scope(async |s| {
                let spawner = s.spawner();
                s.launch_background(forever());
                s.launch(async move { drop(spawner.launch_background(forever())) });
            })
            .await;

            let owner = OwnedScope::new();
            let spawner = owner.spawner();
            owner.launch(async move { drop(spawner.launch_background(forever())) });
            owner.join().await;

            let spawner = owner.spawner();
            owner.launch(async move { drop(spawner.launch_background(forever())) });
            owner.cancel_and_join().await;
        }
    };
    within_time_limit(move || {
        coscope::run_blocking(rounds());
        tokio::runtime::Runtime::new().unwrap().block_on(rounds());
    });
}
