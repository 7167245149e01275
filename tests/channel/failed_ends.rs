//! A child that fails drops its end of a channel before its scope knows. No sibling may be misled by that.

use std::future::pending;
use std::time::{Duration, Instant};

use coscope::channel::{self, Receiver, Sender, TryRecvError};
use coscope::cleanup::finally_local;
use coscope::select::{on_timeout, select};
use coscope::{
    CompletableDeferred, Dispatcher, OwnedScope, Start, blocking, defer_cancellation, delay,
    finally, non_cancellable, run_blocking, scope, supervisor_scope, try_join, try_scope,
    with_context, with_timeout, yield_now,
};
use futures_util::{StreamExt, poll};

use crate::siblings::{Commit, SlowDrop, never_commits};
use crate::support::work::{Fallible, fail_after};
use crate::support::{Log, ms, panic_message, within_time_limit};

/// Sends a value, drops `tx`, and only a while later has failed.
fn fail_to_produce(tx: Sender<u32>) -> Fallible {
    let _slow = SlowDrop;
    let tx = tx;
    tx.try_send(1).map_err(|_| "closed")?;
    Err("cause")
}

async fn failing_producer(tx: Sender<u32>) -> Fallible {
    yield_now().await;
    fail_to_produce(tx)
}

impl Commit {
    async fn after_reading(self, rx: Receiver<u32>) -> Fallible {
        while rx.recv().await.is_ok() {}
        self.make()
    }
}

#[test]
fn a_reader_is_cancelled_before_it_sees_the_end_that_a_failing_child_dropped() {
    never_commits(async |s, commit| {
        let (tx, rx) = channel::bounded(1);
        s.launch(failing_producer(tx));
        commit.after_reading(rx).await
    });
}

#[test]
fn so_is_a_reader_that_is_a_child_when_the_body_or_a_borrowed_child_fails() {
    for is_borrowed in [false, true] {
        never_commits(async move |s, commit| {
            let (tx, rx) = channel::bounded(1);
            s.launch(commit.clone().after_reading(rx.clone()));
            s.with(Dispatcher::unconfined()).launch(commit.after_reading(rx));
            match is_borrowed {
                true => s.spawn_borrowed(failing_producer(tx)).await,
                false => failing_producer(tx).await?,
            }
            Ok(())
        });
    }
}

#[test]
fn so_is_a_reader_that_selects_streams_or_polls() {
    for way in 0..4 {
        never_commits(async move |s, commit| {
            let (tx, mut rx) = channel::bounded(1);
            s.launch(failing_producer(tx));
            match way {
                0 => {
                    while let coscope::select::Selected::First(Ok(_)) =
                        select((rx.on_recv(), on_timeout(ms(9000)))).await
                    {}
                }
                1 => while rx.next().await.is_some() {},
                2 => {
                    while !matches!(rx.try_recv(), Err(TryRecvError::Closed(ref end)) if end.cause().is_none())
                    {
                        yield_now().await;
                    }
                }
                _ => while rx.recv_many(&mut Vec::new(), 8).await.is_ok() {},
            }
            commit.make()
        });
    }
}

#[test]
fn so_is_one_whose_producer_fails_in_a_blocking_call() {
    never_commits(async |s, commit| {
        let (tx, rx) = channel::bounded(1);
        s.launch(async {
            let _slow = SlowDrop;
            blocking(|| fail_to_produce(tx)).await
        });
        commit.after_reading(rx).await
    });
}

#[test]
fn so_is_one_whose_last_producer_ends_cleanly_while_another_is_failing() {
    never_commits(async |s, commit| {
        let (tx, rx) = channel::bounded(1);
        s.launch(failing_producer(tx.clone()));
        rx.recv().await.map_err(|_| "closed")?;
        std::thread::sleep(ms(1));
        drop(tx);
        commit.after_reading(rx).await
    });
}

#[test]
fn so_is_one_whose_producer_fails_in_a_scope_of_its_own() {
    for shape in 0..4 {
        never_commits(async move |s, commit| {
            let (tx, rx) = channel::bounded(1);
            let inner = try_scope(async move |inner| {
                // It keeps the failure in this scope for a while.
                let slow = SlowDrop;
                inner.launch(async move { (pending::<Fallible>().await, slow).0 });
                match shape {
                    0 => drop(inner.launch(failing_producer(tx))),
                    1 => failing_producer(tx).await?,
                    2 => drop([inner.launch(hold(tx.clone())), inner.launch(failing_producer(tx))]),
                    _ => drop([inner.launch(hold(tx)), inner.launch(fail_after(1, "cause"))]),
                }
                Ok(())
            });
            s.launch(async { (SlowDrop, inner.await).1 });
            commit.after_reading(rx).await
        });
    }
}

async fn hold(_tx: Sender<u32>) -> Fallible {
    pending().await
}

#[test]
fn so_is_one_whose_producer_fails_by_a_timeout() {
    for shape in 0..3 {
        never_commits(async move |s, commit| {
            let (tx, rx) = channel::bounded(1);
            let work = async move {
                match shape {
                    0 => hold(tx).await,
                    1 => try_scope(async |s| (s.launch(hold(tx)), Ok(())).1).await,
                    _ => coscope::in_parallel(hold(tx)).await,
                }
            };
            s.launch(async {
                (SlowDrop, with_timeout(ms(1), work).await).1.unwrap_or(Err("cause"))
            });
            commit.after_reading(rx).await
        });
    }
}

#[coscope::test]
async fn cleanup_in_the_producers_own_scope_can_wait_for_the_reader_too() {
    for begins_before_the_failure in [false, true] {
        let (began, (tx, rx), (seen, has_seen)) =
            (Instant::now(), channel::bounded(1), channel::bounded(1));
        let ended = try_scope(async |s| {
            s.launch(try_scope(async move |inner| {
                let child =
                    inner.launch(finally(pending(), async move { _ = has_seen.recv().await }));
                if begins_before_the_failure {
                    delay(ms(10)).await;
                    child.cancel();
                    delay(ms(10)).await;
                    return fail_to_produce(tx);
                }
                inner.launch(failing_producer(tx));
                Ok(())
            }));
            assert_eq!(read_to_a_clean_end(rx).await, Err("closed"));
            seen.try_send(()).map_err(|_| "closed")
        });
        assert_eq!(ended.await, Err("cause"));
        assert!(began.elapsed() < ms(900), "the reader waited until its patience ran out");
    }
}

#[test]
fn a_sender_is_cancelled_before_it_sees_the_end_that_a_failing_reader_dropped() {
    never_commits(async |s, _| {
        let (tx, rx) = channel::bounded(1);
        s.launch(async move {
            let _slow = SlowDrop;
            let rx = rx;
            rx.recv().await.map_err(|_| "closed")?;
            Err("cause")
        });
        loop {
            tx.send(1).await.map_err(|_| "closed")?;
        }
    });
}

#[test]
fn so_is_one_that_waits_for_the_close() {
    never_commits(async |s, commit| {
        let (tx, rx) = channel::bounded::<u32>(1);
        s.launch(async {
            yield_now().await;
            let (_slow, _rx) = (SlowDrop, rx);
            Err("cause")
        });
        tx.closed().await;
        commit.make()
    });
}

#[test]
fn an_awaiter_is_cancelled_before_it_sees_that_a_failing_child_dropped_its_reply() {
    never_commits(async |s, commit| {
        let reply = CompletableDeferred::<u32>::new();
        let answer = reply.deferred();
        s.launch(async move {
            let _slow = SlowDrop;
            let _reply = reply;
            yield_now().await;
            Err("cause")
        });
        let _ = answer.await;
        commit.make()
    });
}

#[test]
fn a_panic_comes_before_the_end_too() {
    within_time_limit(|| {
        let commit = Commit::default();
        let scope = scope(async |s| {
            let (tx, rx) = channel::bounded(1);
            s.launch(async move {
                let _slow = SlowDrop;
                let _tx = tx;
                panic!("cause");
            });
            commit.clone().after_reading(rx).await
        });
        assert_eq!(run_blocking(panic_message(scope)), "cause");
        assert!(!commit.was_made());
    });
}

async fn read_to_a_clean_end(rx: Receiver<u32>) -> Fallible {
    loop {
        match rx.recv().await {
            Ok(_) => {}
            Err(closed) => return closed.cause().map_or(Ok(()), |_| Err("closed")),
        }
    }
}

#[coscope::test]
async fn behind_cleanup_the_reader_is_told_and_the_caller_still_gets_the_cause() {
    for shape in 0..5 {
        let (log, (tx, rx)) = (Log::new(), channel::bounded(1));
        let producer = finally(failing_producer(tx), delay(ms(10)));
        let reader = read_to_a_clean_end(rx);
        let ended = with_context(log.handler(), async {
            match shape {
                0 => try_scope(async |s| (s.launch(producer), reader.await).1).await,
                1 => try_scope(async |s| (s.launch(reader), producer.await).1).await,
                2 => try_scope(async |s| (s.launch_borrowed(producer), reader.await).1).await,
                3 => try_join((reader, producer)).await.map(drop),
                _ => {
                    let inner =
                        try_scope(async |s| s.spawn(producer).outcome().await.ok().ok_or("inner"));
                    try_scope(async |s| (s.launch(inner), reader.await).1).await
                }
            }
        });
        assert_eq!(ended.await, Err("cause"), "shape {shape}");
        assert_eq!(log.texts(), ["handled closed"], "shape {shape}");
    }
}

#[coscope::test]
async fn cleanup_can_wait_for_the_reader_to_see_the_end() {
    let (log, (tx, rx), (seen, has_seen)) = (Log::new(), channel::bounded(1), channel::bounded(1));
    let ended = try_scope(async |s| {
        s.launch(finally(failing_producer(tx), async move { _ = has_seen.recv().await }));
        while rx.recv().await.is_ok() {}
        log.push(rx.recv().await.unwrap_err().cause().unwrap().to_string());
        seen.try_send(()).map_err(|_| "closed")
    });
    assert_eq!(ended.await, Err("cause"));
    assert_eq!(log.timed(), ["the owner of its sender failed@0"]);
}

#[coscope::test]
async fn under_a_supervisor_only_a_failed_end_has_a_cause() {
    supervisor_scope(async |s| {
        let (tx, rx) = channel::bounded(1);
        let failed = s.spawn(failing_producer(tx));
        assert_eq!(read_to_a_clean_end(rx).await, Err("closed"));
        assert!(!failed.await.is_completed());

        let (tx, rx) = channel::bounded(1);
        s.launch(async move {
            drop(tx);
            // A failure that the drop was no part of.
            assert!(try_scope(async |_| Fallible::<()>::Err("other")).await.is_err());
        });
        assert_eq!(read_to_a_clean_end(rx).await, Ok(()));
    })
    .await;
}

#[coscope::test]
async fn a_sender_whose_owner_failed_long_ago_does_not_spoil_a_clean_end() {
    let (tx, rx) = channel::bounded(1);
    let request = try_scope(async |s| (s.launch(failing_producer(tx.clone())), Ok(())).1);
    assert_eq!(request.await, Err("cause"));
    drop(tx);
    assert_eq!(read_to_a_clean_end(rx).await, Ok(()));
}

#[test]
fn a_coroutine_that_drops_its_sender_can_block_until_the_reader_has_seen_that() {
    let waited = |read: fn(Receiver<u32>)| {
        run_blocking(try_scope(async |s| {
            let child = s.spawn(async move {
                let (tx, rx) = channel::bounded(1);
                let reader = std::thread::spawn(move || (read(rx), Instant::now()).1);
                let dropped = (drop(tx), Instant::now()).1;
                Fallible::Ok(reader.join().unwrap().saturating_duration_since(dropped))
            });
            Ok(child.await)
        }))
    };
    within_time_limit(move || {
        let at_once = Duration::from_millis(900);
        assert!(waited(|rx| assert!(rx.recv_blocking().is_err())).unwrap() < at_once);
        assert!(waited(|rx| assert!(run_blocking(rx.recv()).is_err())).unwrap() < at_once);

        // Even a sibling, which has to wait for its patience to run out.
        let ended = run_blocking(try_scope(async |s| {
            let ((tx, rx), (seen, has_seen)) = (channel::bounded(1), std::sync::mpsc::channel());
            s.launch(blocking(move || (drop(tx), has_seen.recv().map_err(|_| "unseen")).1));
            read_to_a_clean_end(rx).await?;
            seen.send(()).map_err(|_| "gone")
        }));
        assert_eq!(ended, Ok(()));
    });
}

#[test]
fn cleanup_that_has_ended_leaves_the_reader_protected() {
    never_commits(async |s, commit| {
        let (tx, rx) = channel::bounded::<u32>(1);
        let work = try_scope(async |s| {
            s.launch(async move {
                let _tx = tx;
                finally(pending(), yield_now()).await
            });
            Ok(())
        });
        s.launch(async { (SlowDrop, with_timeout(ms(5), work).await).1.unwrap_or(Err("cause")) });
        commit.after_reading(rx).await
    });
}

#[test]
fn so_does_a_shielded_reader_beside_it() {
    never_commits(async |s, commit| {
        let ((tx, rx), at_once) = (channel::bounded(1), s.with(Dispatcher::unconfined()));
        at_once.launch(commit.after_reading(rx.clone()));
        at_once.launch(defer_cancellation(async move {
            while rx.recv().await.is_ok() {}
            Ok(())
        }));
        s.launch(failing_producer(tx));
        Ok(())
    });
}

#[test]
fn and_cleanup_that_has_moved_to_another_scope() {
    never_commits(async |s, commit| {
        let ((tx, rx), elsewhere) = (channel::bounded(1), OwnedScope::new());
        let (_until_the_end, ended) = channel::oneshot::<()>();
        let (heir, (has_moved, moved)) = (elsewhere.spawner(), channel::oneshot());
        let inner = try_scope(async move |inner| {
            let mut flush = Box::pin(non_cancellable(async { _ = ended.await }));
            let cleanup = async move {
                assert!(poll!(&mut flush).is_pending());
                heir.launch(async move {
                    assert!(poll!(&mut flush).is_pending());
                    has_moved.send(()).unwrap();
                    flush.await
                });
            };
            inner.starting(Start::Undispatched).launch(finally(pending(), cleanup)).cancel();
            moved.await.unwrap();
            inner.launch(failing_producer(tx));
            Ok(())
        });
        s.launch(async { (SlowDrop, inner.await).1 });
        commit.after_reading(rx).await
    });
}

/// Fails if `producer`, whose cleanup waits until the reader has seen the end, holds that reader up.
fn lets_the_reader_go_on(
    producer: impl AsyncFnOnce(Sender<u32>, Receiver<()>) -> Fallible + Send + 'static,
) {
    let (began, (tx, rx), (seen, has_seen)) =
        (Instant::now(), channel::bounded(1), channel::bounded(1));
    let ended = within_time_limit(move || {
        run_blocking(try_scope(async |s| {
            s.launch_local(producer(tx, has_seen));
            assert_eq!(read_to_a_clean_end(rx).await, Err("closed"));
            seen.try_send(()).map_err(|_| "closed")
        }))
    });
    assert_eq!(ended, Err("cause"));
    assert!(began.elapsed() < ms(900), "the reader waited until its patience ran out");
}

#[test]
fn cleanup_that_a_foreign_drop_has_moved_can_wait_for_the_reader() {
    lets_the_reader_go_on(async |tx, has_seen| {
        let work = scope(async |s| {
            let cleanup = async move { _ = has_seen.recv().await };
            s.starting(Start::Undispatched).launch(finally(pending::<()>(), cleanup)).cancel();
        });
        let body = async {
            tokio::time::timeout(ms(20), work).await.unwrap_err();
            fail_to_produce(tx)
        };
        finally(body, async { Ok(()) }).await
    });
}

#[test]
fn so_can_the_cleanup_of_a_dropped_finally_local() {
    lets_the_reader_go_on(async |tx, has_seen| {
        try_scope(async |_| {
            drop(finally_local(pending::<()>(), async move { _ = has_seen.recv().await }));
            delay(ms(20)).await;
            fail_to_produce(tx)
        })
        .await
    });
}

#[test]
fn and_that_of_an_owned_scope_that_was_cancelled_and_then_dropped() {
    lets_the_reader_go_on(async |tx, has_seen| {
        try_scope(async |_| {
            let owned = OwnedScope::new();
            owned.launch(finally(pending::<()>(), async move { _ = has_seen.recv().await }));
            delay(ms(10)).await;
            owned.cancel();
            delay(ms(10)).await;
            drop(owned);
            fail_to_produce(tx)
        })
        .await
    });
}
