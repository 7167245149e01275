//! The phases of `OwnedScope::shutdown`.

use std::future::pending;
use std::sync::Arc;

use coscope::channel::Sender;
use coscope::{
    CancelCause, Job, Name, Outcome, OwnedScope, delay, draining, finally, scope, with_timeout,
};

use crate::support::{Log, ms, panic_message, refusing};

/// A child that never ends by itself, and takes `millis` to clean up.
fn stream(server: &OwnedScope, log: &Log, name: &str, millis: u64) -> Job {
    server.with(Name::new(name)).launch(finally(pending::<()>(), log.after(millis, name)))
}

#[coscope::test]
async fn it_drains_then_cancels_and_returns_with_the_last_child() {
    let (server, log) = (OwnedScope::new(), Log::new());
    let closed = log.after(0, "listener");
    server.launch(scope(|s| {
        s.spawn(async {
            draining().await;
            closed.await;
        })
    }));
    server.launch(log.after(300, "request"));
    let endless = stream(&server, &log, "stream", 50);
    delay(ms(100)).await;
    let cut = server.shutdown(ms(1000), ms(500)).await.unwrap_err();
    log.push("down");
    assert_eq!(cut.jobs(), std::slice::from_ref(&endless));
    assert_eq!(log.timed(), ["listener@100", "request@300", "stream@1150", "down@1150"]);
    assert_eq!(endless.try_outcome(), Some(Outcome::Cancelled(CancelCause::Shutdown.into())));
}

#[coscope::test]
async fn a_draining_scope_runs_launches_from_inside_and_reports_those_from_outside() {
    let (server, log) = (OwnedScope::new(), Log::new());
    let (spawner, late, nested) =
        (server.with(Name::new("late")), log.after(40, "late"), log.after(30, "nested"));
    let request = server.launch(async move {
        draining().await;
        spawner.launch(late);
        scope(|s| s.spawn(nested)).await;
    });
    let outside = refusing(1, "was shut down", async {
        delay(ms(10)).await;
        server.launch(log.after(0, "outside"))
    });
    let (down, outside) = coscope::join((server.shutdown(ms(1000), ms(500)), outside)).await;
    assert!(down.is_ok() && outside.is_cancelled());
    assert_eq!(request.try_outcome(), Some(Outcome::Completed(())));
    log.push("down");
    assert_eq!(log.timed(), ["nested@30", "late@40", "down@40"]);
}

#[coscope::test]
async fn stragglers_are_named_at_the_deadline_and_go_on_unwinding() {
    let (server, log) = (OwnedScope::new(), Log::new());
    let quick = stream(&server, &log, "quick", 10);
    let slow = stream(&server, &log, "slow", 900);
    let left = server.shutdown(ms(100), ms(100)).await.unwrap_err();
    log.push("gave up");
    assert_eq!(
        left.to_string(),
        format!(
            "2 jobs outlasted the shutdown:\n  {slow} is still running, and waits for a delay, with 800ms left\n  \
         {quick} was cancelled, and has cleaned up"
        )
    );
    assert!(quick.is_finished() && !slow.is_finished());
    assert_eq!(server.shutdown(ms(0), ms(5000)).await.unwrap_err().jobs(), [slow]);
    assert_eq!(log.timed(), ["quick@110", "gave up@200", "slow@1000"]);
}

#[coscope::test]
async fn a_long_list_of_stragglers_is_cut_short() {
    let (server, log) = (OwnedScope::new(), Log::new());
    (0..13).for_each(|_| drop(stream(&server, &log, "slow", 900)));
    let left = server.shutdown(ms(1), ms(1)).await.unwrap_err();
    let text = left.to_string();
    assert_eq!((left.jobs().len(), text.matches("slow#").count()), (13, 10));
    assert!(text.ends_with("\n  and 3 more"), "{text}");
}

#[coscope::test]
async fn a_cancelled_shutdown_stays_in_its_phase() {
    let (server, log) = (OwnedScope::new(), Log::new());
    let endless = stream(&server, &log, "stream", 0);
    assert!(with_timeout(ms(10), server.shutdown(ms(100), ms(100))).await.is_err());
    delay(ms(1000)).await;
    let late = refusing(1, "was shut down", async { server.launch(async {}) }).await;
    assert!(endless.is_active() && late.is_cancelled());
}

#[coscope::test]
async fn a_writer_that_is_shut_down_first_can_flush_to_its_store() {
    let (writer, store, log) = (OwnedScope::new(), OwnedScope::new(), Log::new());
    stream(&store, &log, "store closed", 5);
    let (to_store, write) = (store.with(Name::new("write")), log.after(20, "flushed"));
    writer.launch(finally(pending::<()>(), async move { to_store.launch(write).join().await }));
    for component in [writer, store] {
        assert_eq!(component.shutdown(ms(10), ms(100)).await.unwrap_err().jobs().len(), 1);
    }
    assert_eq!(log.timed(), ["flushed@30", "store closed@45"]);
}

#[coscope::test]
async fn draining_ends_with_a_drop_and_never_outside_an_owned_scope() {
    let server = OwnedScope::new();
    let signal = server.spawn(async { Ok::<_, ()>(draining()) }).await.ok().unwrap();
    drop(server);
    assert!(with_timeout(ms(1), signal).await.is_ok());
    assert!(with_timeout(ms(1000), draining()).await.is_err());
}

#[coscope::test]
async fn draining_can_be_launched_as_it_is() {
    let (server, log) = (OwnedScope::new(), Log::new());
    let listener = server.spawner().launch(draining());
    delay(ms(100)).await;
    server.shutdown(ms(1000), ms(500)).await.unwrap();
    assert_eq!((listener.try_outcome(), log.elapsed_ms()), (Some(Outcome::Completed(())), 100));
}

#[coscope::test]
async fn an_actor_that_the_drain_is_too_short_for_is_named() {
    let (server, log) = (OwnedScope::new(), Log::new());
    let for_actor = log.clone();
    let mailbox = server.with(Name::new("writer")).actor(4, async move |mailbox| {
        while let Ok(line) = mailbox.recv().await {
            for_actor.after(10, line).await;
        }
    });
    ["a", "b", "c", "d"].into_iter().for_each(|line| mailbox.try_send(line).unwrap());
    drop(mailbox);
    let cut = server.shutdown(ms(25), ms(100)).await.unwrap_err();
    assert!(cut.to_string().contains("writer#"), "{cut}");
    assert_eq!(log.texts(), ["a", "b"]);
}

#[coscope::test]
async fn a_scope_that_was_made_in_one_that_drains_drains_too() {
    let (server, log) = (OwnedScope::new(), Log::new());
    let for_session = log.clone();
    server.launch(async move {
        for name in ["made before", "made during"] {
            let (session, drained) = (OwnedScope::new(), for_session.after(0, name));
            session.launch(async { (draining().await, drained.await).1 });
            session.join().await;
        }
    });
    delay(ms(10)).await;
    server.shutdown(ms(100), ms(100)).await.unwrap();
    assert_eq!(log.timed(), ["made before@10", "made during@10"]);
}

#[coscope::test]
async fn a_scope_that_outlives_the_one_it_was_made_in_does_not_drain_with_its_drop() {
    let request = OwnedScope::new();
    let cache = request.spawn(async { Ok::<_, ()>(OwnedScope::new()) }).await.ok().unwrap();
    let sweeper = cache.launch(draining());
    drop(request);
    delay(ms(10)).await;
    assert!(sweeper.is_active());
}

#[coscope::test]
async fn cleanup_that_launches_into_its_own_cancelled_scope_is_told_but_cancelled_code_is_not() {
    let cancelled = scope(async |s| {
        let (for_body, for_cleanup) = (s.spawner(), s.spawner());
        let body = async move {
            delay(ms(1)).await;
            while coscope::is_active() {
                Job::current().unwrap().cancel();
            }
            for_body.launch(async {});
        };
        finally(body, async move { drop(for_cleanup.launch(async {})) }).await;
    });
    refusing(1, "had been cancelled", scope(async |s| s.launch(cancelled).join().await)).await;
}

#[coscope::test]
async fn a_straggler_tells_which_of_its_children_is_stuck() {
    let (server, log) = (OwnedScope::new(), Log::new());
    let cleanup = log.after(900, "flushed");
    server.launch(scope(|s| s.with(Name::new("flush")).spawn(finally(pending::<()>(), cleanup))));
    let text = server.shutdown(ms(100), ms(100)).await.unwrap_err().to_string();
    assert!(text.starts_with("1 job outlasted") && text.contains("and in it flush#"), "{text}");
    assert!(text.ends_with("waits for a delay, with 800ms left"), "{text}");
    server.join().await;
}

#[coscope::test]
async fn children_can_shut_their_own_scope_down_and_get_the_result() {
    let (server, log) = (Arc::new(OwnedScope::new()), Log::new());
    server.launch(log.after(30, "request"));
    server.launch_background(finally(pending::<()>(), log.after(5, "background")));
    for _ in 0..2 {
        let (own, log) = (server.clone(), log.clone());
        server.launch(async move {
            log.push(own.shutdown(ms(1000), ms(100)).await.is_ok().to_string())
        });
    }
    server.join().await;
    assert_eq!(log.timed(), ["request@30", "background@35", "true@35", "true@35"]);

    let server = Arc::new(OwnedScope::new());
    let (endless, own) = (stream(&server, &log, "stream", 5), server.clone());
    let admin = server.spawn(async move { own.shutdown(ms(10), ms(100)).await });
    let Outcome::Failed(cut) = admin.await else { panic!("it should have had the result") };
    assert!(cut.jobs() == [endless] && cut.jobs()[0].is_finished());
}

#[coscope::test]
async fn a_child_that_joins_its_own_scope_is_told_that_it_waits_for_itself() {
    for is_cleanup in [false, true] {
        let (server, log) = (Arc::new(OwnedScope::new()), Log::new());
        let (own, for_child) = (server.clone(), log.clone());
        server.launch(finally(async {}, async move {
            let wait =
                async { if is_cleanup { own.cancel_and_join().await } else { own.join().await } };
            for_child.push(panic_message(wait).await);
        }));
        server.join().await;
        assert!(log.texts()[0].contains("would wait for itself"));
    }
}

/// An actor that takes 10 ms for each line, and passes it on. It sends a last line when its mailbox closes.
fn stage(
    server: &OwnedScope,
    log: &Log,
    next: Option<Sender<&'static str>>,
) -> Sender<&'static str> {
    let log = log.clone();
    server.actor(4, async move |mailbox| {
        while let Ok(line) = mailbox.recv().await {
            delay(ms(10)).await;
            match &next {
                Some(next) => next.send(line).await.unwrap(),
                None => log.push(line),
            }
        }
        if let Some(next) = next {
            next.send("last").await.unwrap();
        }
    })
}

#[coscope::test]
async fn mailboxes_close_from_the_newest_once_only_actors_are_left() {
    let (server, log) = (OwnedScope::new(), Log::new());
    let store = stage(&server, &log, None);
    let writer = stage(&server, &log, Some(store.clone()));
    let for_request = writer.clone();
    server.launch(async move {
        delay(ms(100)).await;
        for_request.send("late").await.unwrap();
    });
    server.shutdown(ms(1000), ms(100)).await.unwrap();
    assert_eq!((log.timed(), log.elapsed_ms()), (vec!["late@120".into(), "last@130".into()], 130));
    assert!(store.try_send("").is_err() && writer.try_send("").is_err());
}

#[coscope::test]
async fn a_scope_with_an_actors_context_does_not_close_that_actors_mailbox() {
    let server = OwnedScope::new();
    let actor = server.actor(1, async |mailbox| {
        let inner = OwnedScope::with_context(coscope::Context::current());
        inner.launch(delay(ms(1)));
        inner.shutdown(ms(10), ms(10)).await.unwrap();
        mailbox.recv().await.unwrap()
    });
    delay(ms(20)).await;
    actor.send(()).await.unwrap();
    server.join().await;
}

#[test]
fn draining_can_be_handed_to_a_tokio_task() {
    let server = async {
        let server = OwnedScope::new();
        server.launch(async { tokio::spawn(draining()).await });
        server.shutdown(ms(60_000), ms(0)).await.unwrap();
    };
    crate::support::within_time_limit(|| coscope::run_blocking(server));
}

#[coscope::test]
async fn an_older_actor_stays_open_for_the_work_that_a_newer_one_launches() {
    use coscope::channel::Receiver;

    let (server, log) = (OwnedScope::new(), Log::new());
    let (written, spawner) = (log.clone(), server.spawner());
    let audit = server.actor(8, async move |lines: Receiver<&str>| {
        while let Ok(line) = lines.recv().await {
            written.push(line);
        }
    });
    let front = server.actor(8, async move |requests: Receiver<&'static str>| {
        while let Ok(request) = requests.recv().await {
            let audit = (coscope::delay(ms(5)).await, audit.clone()).1;
            spawner
                .launch(async move { (coscope::delay(ms(50)).await, audit.send(request).await).1 });
        }
    });
    front.send("first").await.unwrap();
    front.send("second").await.unwrap();
    server.shutdown(ms(2000), ms(500)).await.unwrap();
    assert_eq!(log.timed(), ["first@55", "second@60"]);
}
