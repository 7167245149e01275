//! Cleanup that is told its outcome, that is not `Send`, or whose resource comes from a pool.

use std::cell::RefCell;
use std::rc::Rc;

use coscope::cleanup::{finally_local, finally_with_outcome, using_pooled};
use coscope::test::run_test;
use coscope::{channel, delay, non_cancellable, run_blocking, scope, time, with_timeout};

use crate::support::work::{Ending, drop_after, forever, holder, ok};
use crate::support::{Log, ms, within_time_limit};

#[test]
fn cleanup_is_told_how_the_body_ended_whether_or_not_it_can_fail() {
    for ending in Ending::ALL {
        let told = run_test(async {
            let (tell, told) = channel::unbounded();
            let tell = move |outcome| tell.try_send(Ending::of(&outcome)).map_err(|_| "closed");
            let again = tell.clone();
            let plain = finally_with_outcome(ending.reach(), async move |it| again(it).unwrap());
            ending.expect_of(plain).await;
            ending.expect_of(finally_with_outcome(ending.reach(), async move |it| tell(it))).await;
            [told.try_recv().unwrap(), told.try_recv().unwrap()]
        });
        assert_eq!(told, [ending; 2]);
    }
}

type Events = Rc<RefCell<Vec<&'static str>>>;

async fn record(events: Events, text: &'static str) {
    delay(ms(5)).await;
    events.borrow_mut().push(text);
}

async fn clean_up_locally(events: Events) {
    let nested = || {
        let inner = finally_local(forever(), record(events.clone(), "inner"));
        finally_local(inner, record(events.clone(), "outer"))
    };
    assert!(with_timeout(ms(1), nested()).await.is_err());
    scope(async |_| drop_after(1, nested()).await).await;
    scope(async |_| drop_after(1, finally_local(async {}, record(events.clone(), "begun"))).await)
        .await;
}

const LOCAL_EVENTS: [&str; 5] = ["inner", "outer", "inner", "outer", "begun"];

#[test]
fn local_cleanup_runs_after_cancellation_and_after_a_foreign_drop_on_every_loop() {
    within_time_limit(|| {
        let loops: [fn(Events); 3] = [
            |events| run_test(clean_up_locally(events)),
            |events| run_blocking(clean_up_locally(events)),
            |events| {
                let runtime = tokio::runtime::Runtime::new().unwrap();
                tokio::task::LocalSet::new().block_on(&runtime, clean_up_locally(events));
            },
        ];
        for run in loops {
            let events = Events::default();
            run(events.clone());
            assert_eq!(*events.borrow(), LOCAL_EVENTS);
        }
    });
}

#[test]
fn the_end_of_a_loop_waits_for_local_cleanup() {
    within_time_limit(|| {
        let events = Events::default();
        let dropped_late = finally_local;
        run_blocking(async {
            let view = coscope::OwnedScope::new();
            view.launch_local(dropped_late(forever(), record(events.clone(), "saved")));
            std::mem::forget(view);
        });
        assert_eq!(*events.borrow(), ["saved"]);
    });
}

#[test]
#[should_panic(expected = "need a thread-bound loop")]
fn local_cleanup_without_a_loop_is_refused_at_once() {
    drop(finally_local(async {}, async {}));
}

#[coscope::test]
async fn a_timeout_cuts_the_wait_for_a_pool_short_and_loses_no_resource() {
    let (log, (put_back, pool)) = (Log::new(), channel::bounded(1));
    let query = |wait_after: u64| {
        let (put_back, released, pool) = (put_back.clone(), log.after(5, "released"), pool.clone());
        let wait = async move {
            let connection = pool.recv().await.map_err(|_| "closed");
            non_cancellable(delay(ms(wait_after))).await;
            connection
        };
        let release = async move |connection, _| {
            released.await;
            put_back.try_send(connection).map_err(|_| "full")
        };
        with_timeout(ms(10), using_pooled(wait, |_| ok(forever()), release))
    };
    assert!(query(0).await.is_err());
    assert_eq!(log.elapsed_ms(), 10);

    put_back.try_send("connection").unwrap();
    // It is cancelled in the body, and then just as the wait gives the resource.
    assert!(query(0).await.is_err() && query(20).await.is_err());
    assert_eq!((log.timed(), pool.len()), (vec!["released@25".into(), "released@50".into()], 1));
}

#[coscope::test]
async fn a_timeout_takes_a_deadline_in_place_of_a_duration() {
    let (log, deadline) = (Log::new(), time::now() + ms(30));
    let made_early = with_timeout(deadline, async {
        assert_eq!(time::deadline(), Some(deadline));
        holder(&log, 5, "cleaned").await;
    });
    delay(ms(10)).await;
    assert_eq!(made_early.await.unwrap_err().limit(), ms(30));
    assert!(with_timeout(deadline, async { log.push("ran") }).await.is_err());
    assert!(with_timeout(time::now() + ms(5), ok(delay(ms(1)))).await.is_ok());
    assert_eq!(log.timed(), ["cleaned@35"]);
}
