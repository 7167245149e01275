//! The channel for one value.

use coscope::channel::{TryRecvError, oneshot};
use coscope::select::{Selected, on_timeout, select};
use coscope::{delay, join, race, supervisor_scope, try_scope, with_timeout, yield_now};

use crate::heap::allocations;
use crate::siblings::{SlowDrop, never_commits};
use crate::support::work::{Fallible, after, fail_after, forever, ok};
use crate::support::{Log, ms, within_time_limit};
use crate::{CANCELLED, CLOSED, why};

#[coscope::test]
async fn a_value_takes_one_allocation_and_is_received_once() {
    // A wait may start the watchdog's thread, which then runs for a while.
    let (_reply, mut first) = oneshot::<u8>();
    assert!(futures_util::poll!(&mut first).is_pending());
    yield_now().await;
    let before = allocations();
    let (reply, mut answer) = oneshot();
    assert!(futures_util::poll!(&mut answer).is_pending());
    reply.send(7).unwrap();
    assert_eq!(((&mut answer).await, allocations() - before), (Ok(7), 1));
    assert_eq!(answer.await.map_err(why), Err(CLOSED.into()));
}

#[coscope::test]
async fn each_end_learns_that_the_other_was_dropped() {
    let log = Log::new();
    let (reply, answer) = oneshot::<u8>();
    let (received, ()) = join((answer, async { drop(after(10, reply).await) })).await;
    assert_eq!(received.map_err(why), Err(CLOSED.into()));

    let (mut reply, answer) = oneshot();
    assert!(!reply.is_closed());
    let (closed, ()) = join((reply.closed(), async { drop(after(10, answer).await) })).await;
    assert_eq!((why(closed), reply.is_closed(), log.elapsed_ms()), (CANCELLED.into(), true, 20));
    assert_eq!(reply.send(3).unwrap_err().value, 3);
}

#[coscope::test]
async fn a_wait_that_is_cancelled_or_loses_takes_nothing() {
    let (reply, mut answer) = oneshot();
    assert!(with_timeout(ms(10), &mut answer).await.is_err());
    assert_eq!(answer.try_recv(), Err(TryRecvError::Empty));
    reply.send("kept").unwrap();
    assert_eq!(select((on_timeout(ms(0)), &mut answer)).await, Selected::First(()));
    assert_eq!(select((on_timeout(ms(10)), &mut answer)).await, Selected::Second(Ok("kept")));
    assert!(matches!(answer.try_recv(), Err(TryRecvError::Closed(_))));
}

#[coscope::test]
async fn work_stops_when_its_client_gives_up_and_an_unread_value_goes_with_the_receiver() {
    let (log, (mut reply, answer)) = (Log::new(), oneshot::<()>());
    let working = race((forever(), async { drop(reply.closed().await) }));
    assert!(join((with_timeout(ms(30), answer), working)).await.0.is_err());

    let (reply, answer) = oneshot();
    assert!(reply.send(log.on_drop("unread")).is_ok());
    drop(after(5, answer).await);
    assert_eq!(log.timed(), ["unread@35"]);
}

#[test]
fn plain_threads_send_and_receive() {
    within_time_limit(|| {
        for number in 0..200 {
            let (reply, answer) = oneshot();
            let sending = std::thread::spawn(move || reply.send(number).unwrap());
            assert_eq!(answer.recv_blocking(), Ok(number));
            sending.join().unwrap();
        }
    });
}

#[coscope::test]
async fn a_receiver_that_is_cancelled_with_the_sender_does_not_fail() {
    let (reply, answer) = oneshot::<()>();
    let both = try_scope(async |s| -> Fallible {
        s.launch(async {
            let _reply = reply;
            ok(forever()).await
        });
        s.launch(async { answer.await.map_err(|_| "closed") });
        Ok(())
    });
    assert!(with_timeout(ms(10), both).await.is_err());
}

#[coscope::test]
async fn under_a_supervisor_a_failed_sender_is_the_cause() {
    let (reply, answer) = oneshot::<()>();
    supervisor_scope(async |s| {
        let failing = s.spawn(async { (fail_after(10, "cause").await, drop(reply)).0 });
        assert!(answer.await.unwrap_err().cause().is_some());
        assert!(!failing.await.is_completed());
    })
    .await;
}

#[test]
fn neither_end_sees_the_drop_of_a_failing_sibling() {
    async fn fail_with<T>(end: T) -> Fallible {
        delay(ms(1)).await;
        let (_slow, _end) = (SlowDrop, end);
        Err("cause")
    }
    for way in 0..4 {
        never_commits(async move |s, commit| {
            let (mut reply, mut answer) = oneshot::<()>();
            match way {
                0 => drop((s.launch(fail_with(reply)), answer.await)),
                1 => drop((s.launch(fail_with(answer)), reply.closed().await)),
                2 => drop((
                    s.launch(fail_with(reply)),
                    select((&mut answer, on_timeout(ms(9000)))).await,
                )),
                _ => {
                    s.launch(fail_with(reply));
                    while !matches!(answer.try_recv(), Err(TryRecvError::Closed(ref end)) if end.cause().is_none())
                    {
                        yield_now().await;
                    }
                }
            }
            commit.make()
        });
    }
}
