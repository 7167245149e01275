//! `using`: acquire, use, release.

use coscope::{Lease, Outcome, delay, scope, using, with_context, with_timeout};

use crate::support::work::{Ending, drop_after, fail_after};
use crate::support::{Log, ms, panic_message};

type Done = Result<(), &'static str>;

/// Each end of the transaction takes two suspensions of 10 ms.
fn transaction<Body: Future<Output = Done>, F: FnOnce(Lease<u32>) -> Body>(
    log: &Log,
    body: F,
) -> impl Future<Output = Done> + use<Body, F> {
    let (acquiring, releasing) = (log.clone(), log.clone());
    let begin = async move {
        acquiring.after(10, "begin").await;
        acquiring.after(10, "begun").await;
        Ok(0)
    };
    using(begin, body, async move |rows, outcome: Outcome| {
        releasing.after(10, &format!("{:?} with {rows}", Ending::of(&outcome))).await;
        releasing.after(10, "released").await;
        Ok(())
    })
}

async fn write_two_rows(mut rows: Lease<u32>) -> Done {
    for _ in 0..2 {
        delay(ms(10)).await;
        *rows += 1;
    }
    Ok(())
}

/// For each suspension: a moment in it, what the release is told, and when the release starts.
const INTERRUPTIONS: [(u64, &str, u64); 6] = [
    (5, "Cancel with 0", 20),
    (15, "Cancel with 0", 20),
    (25, "Cancel with 0", 25),
    (35, "Cancel with 1", 35),
    (45, "Value with 2", 40),
    (55, "Value with 2", 40),
];

fn whole_transaction(told: &str, at: u64) -> [String; 4] {
    let (told, released) = (format!("{told}@{}", at + 10), format!("released@{}", at + 20));
    ["begin@10".into(), "begun@20".into(), told, released]
}

#[coscope::test]
async fn cancellation_at_each_suspension_releases_exactly_once() {
    for (moment, told, at) in INTERRUPTIONS {
        let log = Log::new();
        let result = with_timeout(ms(moment), transaction(&log, write_two_rows)).await;
        assert_eq!(result.ok(), (moment > 40).then_some(Ok(())), "at {moment}");
        assert_eq!(log.timed(), whole_transaction(told, at), "at {moment}");
    }
}

#[coscope::test]
async fn a_foreign_drop_at_each_suspension_releases_exactly_once() {
    for (moment, told, at) in INTERRUPTIONS {
        let log = Log::new();
        scope(async |_| {
            drop_after(moment, transaction(&log, write_two_rows)).await;
            assert_eq!(log.elapsed_ms(), moment.into());
        })
        .await;
        assert_eq!(log.timed(), whole_transaction(told, at), "at {moment}");
    }
}

#[coscope::test]
async fn nothing_is_acquired_for_a_caller_that_never_starts() {
    let log = Log::new();
    scope(async |_| drop(transaction(&log, write_two_rows))).await;
    assert!(with_timeout(ms(0), transaction(&log, write_two_rows)).await.is_err());
    assert_eq!(log.timed(), [""; 0]);
}

#[coscope::test]
async fn the_release_is_told_how_the_body_ended() {
    for ending in Ending::ALL {
        let log = Log::new();
        ending.expect_of(transaction(&log, |_| ending.reach())).await;
        let at = if ending == Ending::Cancel { 20 } else { 30 };
        assert_eq!(log.timed(), whole_transaction(&format!("{ending:?} with 0"), at));
    }
}

#[coscope::test]
async fn a_failed_acquisition_is_not_released_and_its_error_is_never_lost() {
    let log = Log::new();
    let refused = || {
        let release = log.after(0, "released");
        let body = async |_| fail_after(0, "body").await;
        using(fail_after(10, "refused"), body, async |(), _| {
            release.await;
            Ok(())
        })
    };
    assert_eq!(refused().await, Err("refused"));
    assert_eq!(with_timeout(ms(5), refused()).await, Ok(Err("refused")));
    with_context(log.handler(), drop_after(5, refused())).await;
    assert_eq!(log.timed(), ["handled refused@30"]);
}

#[coscope::test]
async fn a_failed_release_is_the_result_unless_the_body_failed_first() {
    let log = Log::new();
    let commit =
        |body: Done| using(async { Ok(()) }, async move |_| body, |(), _| fail_after(5, "commit"));
    assert_eq!(commit(Ok(())).await, Err("commit"));
    assert_eq!(with_context(log.handler(), commit(Err("body"))).await, Err("body"));
    assert_eq!(log.timed(), ["handled commit@10"]);
}

#[coscope::test]
async fn the_release_waits_for_a_lease_that_moved_to_a_child() {
    let log = Log::new();
    let lend = |rows| coscope::non_cancellable(write_two_rows(rows));
    scope(async |_| drop_after(25, transaction(&log, lend)).await).await;
    assert_eq!(log.timed(), whole_transaction("Cancel with 2", 40));
}

#[coscope::test]
async fn a_lease_that_escapes_in_the_value_panics_and_is_released() {
    let log = Log::new();
    let release = log.after(5, "released");
    let escaping = using(
        async { Ok::<_, ()>(1) },
        async |lease| Ok(lease),
        async |_, _| {
            release.await;
            Ok(())
        },
    );
    assert!(panic_message(escaping).await.contains("do not return the lease"));
    assert_eq!(log.timed(), ["released@5"]);
}

#[coscope::test]
async fn a_release_that_cannot_fail_returns_nothing() {
    let log = Log::new();
    let released = log.after(5, "released");
    let used = using(async { Ok(1) }, async |_| fail_after(10, "body").await, |_, _| released);
    assert_eq!((used.await, log.timed()), (Err("body"), vec!["released@15".to_owned()]));
}
