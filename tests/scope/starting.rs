//! Every start mode, for owned, borrowed and local children.

use coscope::{JobState, Start, await_all, delay, scope};

use crate::support::ms;
use crate::support::work::{
    Kind, after, cancel_own_job, describe, each_kind, ending, parent_of, two_steps,
};

#[test]
fn queued_children_start_in_order_once_the_launcher_suspends() {
    for start in [Start::Default, Start::Atomic] {
        each_kind(&["launcher@0", "first@0", "second@0"], async |kind, s, log| {
            kind.launch(&s.starting(start), log.after(0, "first"));
            kind.spawn(&s.starting(start), log.after(0, "second"));
            log.push("launcher");
        });
    }
}

#[test]
fn a_child_cancelled_in_the_queue_skips_its_body_but_not_its_callbacks() {
    each_kind(&["Cancelled(Requested)@0"], async |kind, s, log| {
        let (job, log) = (kind.launch(&s, two_steps(log)), log.clone());
        job.on_completion(move |outcome| log.push(describe(outcome)));
        job.cancel();
    });
}

#[test]
fn an_atomic_child_cancelled_in_the_queue_runs_to_its_first_suspension() {
    each_kind(&["cancelled@0", "before@0"], async |kind, s, log| {
        let job = kind.launch(&s.starting(Start::Atomic), two_steps(log));
        job.cancel();
        log.push("cancelled");
        job.join().await;
        assert_eq!(ending(&job), "Cancelled(Requested)");
    });
}

#[test]
fn an_undispatched_child_runs_inside_the_launch_until_it_suspends() {
    each_kind(&["before@0", "launched@0", "after@10"], async |kind, s, log| {
        kind.launch(&s.starting(Start::Undispatched), two_steps(log));
        log.push("launched");
    });
}

#[test]
fn an_undispatched_child_that_never_suspends_has_finished_when_spawn_returns() {
    each_kind(&[], async |kind, s, _| {
        let child = kind.spawn(&s.starting(Start::Undispatched), async { 7 });
        assert_eq!(child.state(), JobState::Completed);
        assert_eq!(child.await, 7);
    });
}

#[test]
fn only_atomic_and_undispatched_children_take_a_step_in_a_cancelled_scope() {
    let cases: [(_, &[_]); 4] = [
        (Start::Default, &["launched@0"]),
        (Start::Lazy, &["launched@0"]),
        (Start::Atomic, &["launched@0", "before@0"]),
        (Start::Undispatched, &["before@0", "launched@0"]),
    ];
    for (start, expected) in cases {
        each_kind(expected, async |kind, s, log| {
            let log = log.clone();
            s.launch(scope(async move |inner| {
                cancel_own_job();
                assert!(kind.launch(&inner.starting(start), two_steps(&log)).is_cancelled());
                log.push("launched");
            }));
        });
    }
}

#[test]
fn a_child_of_a_finished_scope_never_runs() {
    for start in [Start::Default, Start::Lazy, Start::Atomic, Start::Undispatched] {
        each_kind(&[], async |kind, _, log| {
            let finished = scope(async |s| s).await;
            let launch = async { kind.launch(&finished.starting(start), two_steps(log)) };
            let job = crate::support::refusing(1, "had finished", launch).await;
            assert!(job.is_cancelled());
            job.join().await;
            assert_eq!(ending(&job), "Cancelled(ScopeFinished)");
        });
    }
}

#[test]
fn a_lazy_child_is_idle_until_the_one_call_that_starts_it() {
    each_kind(&["before@100", "after@110"], async |kind, s, log| {
        let job = kind.launch(&s.starting(Start::Lazy), two_steps(log));
        delay(ms(100)).await;
        assert_eq!(job.state(), JobState::New);
        assert_eq!([job.start(), job.start()], [true, false]);
    });
}

#[test]
fn joining_or_awaiting_starts_a_lazy_child() {
    each_kind(&["joined@110", "awaited@120", "outcome@130"], async |kind, s, log| {
        let lazy = s.starting(Start::Lazy);
        let joined = kind.launch(&lazy, log.after(10, "joined"));
        let awaited = kind.spawn(&lazy, log.after(10, "awaited"));
        let asked = kind.spawn(&lazy, log.after(10, "outcome"));
        delay(ms(100)).await;
        joined.join().await;
        assert!(!joined.start());
        awaited.await;
        assert!(asked.outcome().await.is_completed());
    });
}

#[test]
fn await_all_starts_lazy_children_together() {
    each_kind(&["[30, 10, 20]@30"], async |kind, s, log| {
        let lazy = [30, 10, 20].map(|n| kind.spawn(&s.starting(Start::Lazy), after(n, n)));
        log.push(format!("{:?}", await_all(lazy).await));
    });
}

#[test]
fn a_cancelled_lazy_child_has_finished_when_cancel_returns() {
    each_kind(&[], async |kind, s, log| {
        let job = kind.launch(&s.starting(Start::Lazy), two_steps(log));
        job.cancel();
        if matches!(kind, Kind::Borrowed) {
            // Only its scope's future can drop it.
            assert_eq!(job.state(), JobState::Cancelling);
            job.join().await;
        }
        assert_eq!(job.state(), JobState::Cancelled);
        assert!(!job.start());
    });
}

#[test]
fn a_lazy_child_is_cancelled_with_its_last_handle() {
    each_kind(&["Cancelled(NeverStarted)@20"], async |kind, s, log| {
        let (job, log) = (kind.launch(&s.starting(Start::Lazy), two_steps(log)), log.clone());
        job.on_completion(move |outcome| log.push(describe(outcome)));
        let copy = job.clone();
        drop(after(10, job).await);
        drop(after(10, copy).await);
        delay(ms(10)).await;
    });
}

#[test]
fn a_lazy_child_that_nobody_can_start_does_not_hang_its_scope() {
    each_kind(&["Cancelled(NeverStarted)@0"], async |kind, _, log| {
        let job = scope(async |s| kind.launch(&s.starting(Start::Lazy), two_steps(log))).await;
        log.push(ending(&job));
    });
}

#[test]
fn a_sibling_can_start_a_lazy_child_after_the_body_has_returned() {
    each_kind(&["before@50", "after@60"], async |kind, s, log| {
        let lazy = kind.launch(&s.starting(Start::Lazy), two_steps(log));
        kind.launch(&s, async { assert!(after(50, lazy).await.start()) });
    });
}

#[test]
fn a_lazy_parent_has_no_children_until_it_starts() {
    each_kind(&["child@110"], async |kind, s, log| {
        let family = parent_of([log.after(10, "child")]);
        let parent = kind.launch(&s.starting(Start::Lazy), family);
        delay(ms(100)).await;
        assert_eq!(parent.children(), []);
        parent.start();
        delay(ms(5)).await;
        assert_eq!(parent.children().len(), 1);
    });
}
