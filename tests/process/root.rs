//! `global_scope` and `shutdown` on the real process root.

use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use coscope::{
    CancelCause, Context, Dispatcher, Job, JobState, Name, Outcome, OwnedScope, Start,
    Unstructured, finally, global_scope, scope, shutdown, with_context,
};
use tokio::sync::oneshot;

use crate::in_own_process;
use crate::support::{Log, ms};

const AMPLE: Duration = Duration::from_secs(60);

fn passes_silently(test: impl Future<Output = ()> + Send + 'static) {
    assert_eq!(in_own_process(test).unwrap_or_default(), "");
}

#[test]
fn a_global_job_inherits_nothing_and_only_shutdown_waits_for_it() {
    passes_silently(async {
        let (resume, resumed) = oneshot::channel();
        let global = async {
            resumed.await.unwrap();
            assert_eq!(Context::current().get::<Name>(), None);
        };
        let launcher = scope(async |_| global_scope(Unstructured).launch(global));
        let job = with_context(Name::new("launcher"), launcher).await;
        assert_eq!((job.state(), job.parent()), (JobState::Active, None));
        resume.send(()).unwrap();
        shutdown(AMPLE).await.unwrap();
        assert_eq!(job.state(), JobState::Completed);
    });
}

#[test]
fn shutdown_waits_for_jobs_that_are_launched_meanwhile() {
    passes_silently(async {
        let log = Log::new();
        let (first, second) = (log.after(10, "first"), log.after(10, "second"));
        global_scope(Unstructured).launch(async {
            first.await;
            global_scope(Unstructured).launch(second);
        });
        shutdown(AMPLE).await.unwrap();
        assert_eq!(log.texts(), ["first", "second"]);
    });
}

#[test]
fn shutdown_cancels_and_names_stragglers_and_a_second_call_awaits_their_cleanup() {
    passes_silently(async {
        let (log, (resume, resumed)) = (Log::new(), oneshot::channel());
        let goodbye = log.after(5, "goodbye");
        let endless = finally(pending::<()>(), async {
            resumed.await.unwrap();
            goodbye.await;
        });
        let job = global_scope(Unstructured).with(Name::new("stream")).launch(endless);
        let stragglers = shutdown(ms(10)).await.unwrap_err();
        assert_eq!(stragglers.jobs(), std::slice::from_ref(&job));
        let named = format!("stream#{} (launched at {})", job.id(), job.launch_site());
        let text = stragglers.to_string();
        assert!(
            text.starts_with(&format!("1 job outlasted the shutdown:\n  {named} is still running")),
            "{text}"
        );
        resume.send(()).unwrap();
        shutdown(AMPLE).await.unwrap();
        assert_eq!(log.texts(), ["goodbye"]);
        let Some(Outcome::Cancelled(why)) = job.try_outcome() else { panic!("{job:?}") };
        assert_eq!(why.cause(), CancelCause::Shutdown);
    });
}

#[test]
fn a_blocking_call_that_never_returns_holds_up_neither_shutdown_nor_exit() {
    passes_silently(async {
        let (started, start) = mpsc::channel();
        global_scope(Unstructured).with(Dispatcher::io()).launch(async move {
            started.send(Job::current().unwrap()).unwrap();
            loop {
                std::thread::park();
            }
        });
        let job = start.recv().unwrap();
        assert_eq!(shutdown(ms(20)).await.unwrap_err().jobs(), [job]);
    });
}

#[test]
fn shutdown_waits_for_cleanup_that_was_dropped_outside_any_job() {
    passes_silently(async {
        let (log, owner) = (Log::new(), OwnedScope::new());
        let child = finally(pending::<()>(), log.after(20, "child"));
        owner.starting(Start::Undispatched).launch(child);
        let nested = finally(async move { drop(owner) }, log.after(1, "outer"));
        std::thread::spawn(|| drop(nested)).join().unwrap();
        shutdown(AMPLE).await.unwrap();
        assert_eq!(log.texts(), ["child", "outer"]);
    });
}

#[test]
fn shutdown_leaves_alone_a_live_owned_scope_and_its_own_caller() {
    passes_silently(async {
        let owner = OwnedScope::new();
        let job = owner.launch(pending::<()>());
        let caller = global_scope(Unstructured).spawn(shutdown(AMPLE));
        assert!(caller.await.is_completed());
        assert_eq!(job.state(), JobState::Active);
    });
}

#[test]
fn shutdown_cancels_a_background_job_once_the_others_have_ended() {
    passes_silently(async {
        let (log, global) = (Log::new(), global_scope(Unstructured));
        global.launch_background(finally(pending::<()>(), log.after(1, "background")));
        global.launch(log.after(20, "ordinary"));
        shutdown(AMPLE).await.unwrap();
        assert_eq!(log.texts(), ["ordinary", "background"]);
    });
}
