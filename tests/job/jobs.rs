//! A job's states, its place in the tree, and its callbacks.

use coscope::{Job, JobState, Start, delay, finally, scope, supervisor_scope, with_context};

use crate::support::work::{after, describe, each_kind, ending, fail_after, lingering, parent_of};
use crate::support::{Log, ms, panic_message};

/// The state, and `is_active`, `is_finished` and `is_cancelled`.
fn status(job: &Job) -> (JobState, [bool; 3]) {
    (job.state(), [job.is_active(), job.is_finished(), job.is_cancelled()])
}

#[test]
fn a_job_completes_once_the_work_that_it_adopted_has_ended() {
    each_kind(&["adopted@30", "callback@30", "7@30"], async |kind, s, log| {
        let (cleanup, for_callback) = (log.after(20, "adopted"), log.clone());
        let job = kind.spawn(&s.starting(Start::Lazy), async {
            let _unpolled = finally(async {}, cleanup);
            after(10, 7).await
        });
        job.on_completion(move |_| for_callback.push("callback"));
        assert_eq!(status(&job), (JobState::New, [false; 3]));
        job.start();
        assert_eq!(status(&job), (JobState::Active, [true, false, false]));
        delay(ms(15)).await;
        assert_eq!(status(&job), (JobState::Completing, [true, false, false]));
        assert!(job.try_outcome().is_none());
        let watched = Job::clone(&job);
        log.push(job.await.to_string());
        assert_eq!(status(&watched), (JobState::Completed, [false, true, false]));
    });
}

#[test]
fn a_cancelled_job_is_cancelling_until_its_cleanup_ends() {
    each_kind(&["cleaned@30"], async |kind, s, log| {
        let job = after(10, kind.launch(&s, lingering(log, 20, "cleaned"))).await;
        job.cancel();
        delay(ms(19)).await;
        assert_eq!(status(&job), (JobState::Cancelling, [false, false, true]));
        job.join().await;
        assert_eq!(status(&job), (JobState::Cancelled, [false, true, true]));
    });
}

#[coscope::test]
async fn a_failed_job_reads_as_cancelled_and_only_its_await_gives_the_error() {
    supervisor_scope(async |s| {
        let job = s.spawn(fail_after(10, "broken"));
        job.join().await;
        assert_eq!(status(&job), (JobState::Failed, [false, true, true]));
        assert_eq!(ending(&job), "Failed(())");
        assert_eq!(describe(job.await), r#"Failed("broken")"#);
    })
    .await;
}

#[test]
fn a_parent_stays_active_until_its_last_child_ends() {
    each_kind(&["short@300", "long@600", "joined@600"], async |kind, s, log| {
        let parent = kind.launch(&s, parent_of([log.after(300, "short"), log.after(600, "long")]));
        delay(ms(100)).await;
        assert_eq!((parent.is_active(), parent.children().len()), (true, 2));
        parent.join().await;
        log.push("joined");
    });
}

#[test]
fn cancelling_a_parent_whose_body_has_returned_loses_its_value() {
    each_kind(&["a@200", "b@200", "Cancelled(Requested)@200"], async |kind, s, log| {
        let children = ["a", "b"].map(|name| lingering(log, 0, name));
        let family = scope(async |s| children.map(|child| s.launch(child)).len());
        let parent = after(200, kind.spawn(&s, family)).await;
        parent.cancel();
        log.push(describe(parent.outcome().await));
    });
}

#[test]
fn a_finished_child_leaves_the_tree() {
    each_kind(&[], async |kind, s, _| {
        let [short, long] = [10, 20].map(|millis| kind.launch(&s, after(millis, ())));
        let me = Job::current().unwrap();
        assert_eq!(s.children(), [short.clone(), long.clone()]);
        assert_eq!(short.parent().as_ref(), Some(&me));
        short.join().await;
        assert_eq!(short.parent(), None);
        assert_eq!(me.children(), [long]);
    });
}

#[test]
fn a_child_sees_its_own_handle_as_the_current_job() {
    each_kind(&[], async |kind, s, _| {
        let child = kind.spawn(&s, scope(async |_| Job::current().unwrap().id()));
        let id = child.id();
        assert_ne!(id, Job::current().unwrap().id());
        assert_eq!(child.await, id);
    });
}

#[test]
fn callbacks_fire_once_in_order_unless_removed() {
    each_kind(&["first@10", "third@10", "late@10", "registered@10"], async |kind, s, log| {
        let job = kind.launch(&s, after(10, ()));
        let register = |text| {
            let log = log.clone();
            job.on_completion(move |_| log.push(text))
        };
        let [_, second, _] = ["first", "second", "third"].map(register);
        second.remove();
        job.join().await;
        register("late");
        log.push("registered");
    });
}

#[coscope::test]
async fn callbacks_are_told_how_the_job_ended() {
    let log = Log::new();
    supervisor_scope(async |s| {
        let s = s.with(log.handler());
        let jobs =
            [s.launch(after(10, ())), s.launch(fail_after(20, "e")), s.launch(after(99, ()))];
        for job in &jobs {
            let log = log.clone();
            job.on_completion(move |outcome| log.push(describe(outcome)));
        }
        after(30, &jobs[2]).await.cancel();
    })
    .await;
    let expected = ["Completed(())@10", "handled e@20", "Failed(())@20", "Cancelled(Requested)@30"];
    assert_eq!(log.timed(), expected);
}

#[test]
fn a_panicking_callback_is_reported_and_changes_nothing_else() {
    each_kind(&["handled bad callback@10", "Completed(())@10"], async |kind, _, log| {
        let watched = scope(async |s| {
            let (job, log) = (kind.spawn(&s, after(10, 7)), log.clone());
            job.on_completion(|_| panic!("bad callback"));
            job.on_completion(move |outcome| log.push(describe(outcome)));
            job.await
        });
        assert_eq!(with_context(log.handler(), watched).await, 7);
    });
}

#[test]
fn every_joiner_resumes_when_the_job_ends() {
    each_kind(&["0@10", "1@10", "2@10"], async |kind, s, log| {
        let job = kind.launch(&s, after(10, ()));
        for index in 0..3 {
            let (joined, log) = (job.join(), log.clone());
            kind.launch(&s, async move {
                joined.await;
                log.push(index.to_string());
            });
        }
    });
}

#[test]
fn a_value_can_be_taken_only_once() {
    each_kind(&[], async |kind, s, _| {
        let mut child = kind.spawn(&s, after(10, 7));
        assert_eq!((&mut child).await, 7);
        let expected = format!("the result of {} was already taken", *child);
        assert_eq!(panic_message(child).await, expected);
    });
}
