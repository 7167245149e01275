//! Taking children's results as they finish.

use coscope::children::ChildSet;
use coscope::{Outcome, Start, scope, supervisor_scope, try_scope, with_timeout};
use futures_util::StreamExt;

use crate::support::work::{after, each_kind, fail_after, forever};
use crate::support::{Log, ms};

#[test]
fn results_come_as_children_finish_and_the_set_can_grow_meanwhile() {
    each_kind(&["b@10", "c@15", "a@30"], async |kind, s, log| {
        let mut set = ChildSet::new();
        set.push(kind.spawn(&s, after(30, "a")));
        set.push(kind.spawn(&s.starting(Start::Lazy), after(10, "b")));
        while let Some(name) = set.join_next().await {
            log.push(name);
            if name == "b" {
                set.push(kind.spawn(&s, after(5, "c")));
                assert_eq!(set.len(), 2);
            }
        }
        assert!(set.is_empty());
    });
}

#[coscope::test]
async fn a_cancelled_wait_takes_nothing_and_a_cancelled_child_is_passed_over() {
    scope(async |s| {
        let mut set: ChildSet<_> = [10, 20].map(|n| s.spawn(after(n, n))).into_iter().collect();
        let unwanted = s.spawn(async { (forever().await, 0).1 });
        unwanted.cancel();
        set.push(unwanted);
        assert!(with_timeout(ms(5), async { set.join_next().await }).await.is_err());
        assert_eq!(set.collect::<Vec<_>>().await, [10, 20]);
    })
    .await;
}

#[coscope::test]
async fn a_failure_stops_the_reader_and_does_not_look_like_the_end() {
    let log = Log::new();
    let ended = try_scope(async |s| {
        let mut set = ChildSet::from_iter([s.spawn(fail_after(10, "broken"))]);
        while set.join_next().await.is_some() {}
        log.push("commit");
        Ok(())
    });
    assert_eq!((ended.await, log.texts().len()), (Err("broken"), 0));
}

#[coscope::test]
async fn under_a_supervisor_each_gives_its_outcome() {
    supervisor_scope(async |s| {
        let results = [(20, Ok(1)), (10, Err("broken")), (30, Ok(3))];
        let mut set = ChildSet::from_iter(results.map(|(at, result)| s.spawn(after(at, result))));
        assert_eq!(set.join_next().await, Some(Outcome::Failed("broken")));
        assert_eq!(set.join_next().await.map(Outcome::into_result), Some(Ok(1)));
        set.jobs().for_each(|job| job.cancel());
        let cancelled = set.join_next().await.unwrap().into_result().unwrap_err();
        assert_eq!(anyhow::Error::new(cancelled).to_string(), "cancelled on request");
    })
    .await;
}
