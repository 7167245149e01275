//! Background children, which end when their scope has nothing else to do.

use coscope::test::run_test;
use coscope::{
    Job, OwnedScope, Scope, Start, delay, finally, scope, supervisor_scope, try_scope, with_context,
};

use crate::support::work::{
    Kind, each_kind, ending, fail_after, failing_cleanup, forever, lingering, ok,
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
        }
    };
    within_time_limit(move || {
        coscope::run_blocking(rounds());
        tokio::runtime::Runtime::new().unwrap().block_on(rounds());
    });
}
