//! Cancellation reaches only what the cancelled block owns.

use std::pin::{Pin, pin};

use coscope::flow::{self, Flow};
use coscope::select::{Selected, select};
use coscope::time::Ticker;
use coscope::{
    Context, Dispatcher, defer_cancellation, delay, fan_out, finally, join, non_cancellable, race,
    resumable, scope, try_join, using, with_context, with_dispatcher, with_timeout,
};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};

use crate::support::work::{forever, holder, time_out};
use crate::support::{Log, ms, panic_message};

type Call = BoxFuture<'static, u8>;

async fn reply() -> u8 {
    delay(ms(50)).await;
    7
}

/// Calls that give 7 after 50 ms, through blocks that are no holders.
fn plain_calls() -> Vec<Call> {
    let patient = || with_timeout(ms(999), reply()).map(Result::unwrap);
    vec![
        patient().boxed(),
        with_timeout(ms(999), patient()).map(Result::unwrap).boxed(),
        with_timeout(ms(50), forever()).map(|ended| ended.map_or(7, |()| 0)).boxed(),
        with_context(Context::of(1_u8), patient()).boxed(),
        join((patient(), reply())).map(|(first, _)| first).boxed(),
        join(Vec::from_iter((0..40).map(|_| patient()))).map(|all| all[39]).boxed(),
        try_join([(); 2].map(|()| reply().map(Ok::<_, ()>))).map(|all| all.unwrap()[1]).boxed(),
        race((patient(), forever().map(|()| 0))).boxed(),
        select((patient(),)).map(|Selected::First(value)| value).boxed(),
        fan_out(0..3, 3, move |_| patient()).to_vec().map(|all| all[2]).boxed(),
        flow::iter(0..3).map_concurrent(3, move |_| patient()).last().map(Option::unwrap).boxed(),
        // It has had a node, and has none inside it any more.
        with_timeout(ms(999), scope(async |_| {}).then(|()| reply())).map(Result::unwrap).boxed(),
    ]
}

/// The same, through holders.
fn holding_calls() -> Vec<Call> {
    let children = || scope(async |s| s.spawn(reply()).await);
    vec![
        children().boxed(),
        scope(async |s| s.spawn_borrowed(reply()).await).boxed(),
        with_timeout(ms(999), children()).map(Result::unwrap).boxed(),
        finally(reply(), async {}).boxed(),
        using(async { Ok(()) }, |_| reply().map(Ok::<_, ()>), async |(), _| Ok(()))
            .map(Result::unwrap)
            .boxed(),
        non_cancellable(reply()).boxed(),
        with_dispatcher(Dispatcher::io(), reply()).boxed(),
    ]
}

fn all_calls() -> impl Iterator<Item = Call> {
    plain_calls().into_iter().chain(holding_calls())
}

/// Gives up on `$work` every 15 ms, in each way in turn, and checks that it still ends on time.
macro_rules! keep_trying {
    ($work:expr) => {{
        let (log, mut ticker) = (Log::new(), Ticker::fixed_rate(ms(15)));
        assert!(with_timeout(ms(15), $work).await.is_err());
        ticker.tick().await;
        assert!(matches!(select(($work, ticker.tick())).await, Selected::Second(())));
        assert!(race(($work.map(Some), ticker.tick().map(|()| None))).await.is_none());
        let failing = try_join(($work.map(Ok), async { Err::<(), _>("sibling") }));
        assert!(failing.await.is_err());
        assert_eq!(log.elapsed_ms(), 45);
        let value = $work.await;
        assert_eq!(log.elapsed_ms(), 50);
        value
    }};
}

#[coscope::test]
async fn a_future_that_is_lent_as_a_reference_is_never_cancelled() {
    for mut call in all_calls() {
        assert_eq!(keep_trying!(&mut call), 7);
    }
    for mut call in all_calls() {
        assert_eq!(keep_trying!(call.as_mut()), 7);
    }
}

#[coscope::test]
async fn a_stream_is_not_cancelled_with_its_next() {
    for call in all_calls() {
        let mut values = stream::once(call);
        assert_eq!(keep_trying!(values.next()), Some(7));
    }
    for call in all_calls() {
        let mut set = FuturesUnordered::from_iter([call]);
        assert_eq!(keep_trying!(set.next()), Some(7));
    }
}

#[coscope::test]
async fn timeouts_contexts_joins_and_races_survive_a_borrow_inside_an_async_block() {
    for mut call in plain_calls() {
        assert_eq!(keep_trying!(async { call.as_mut().await }), 7);
    }
    for call in plain_calls() {
        let mut set = FuturesUnordered::from_iter([call]);
        assert_eq!(keep_trying!(async { set.next().await }), Some(7));
    }
}

#[coscope::test]
async fn they_survive_beside_a_holder_that_is_unwinding() {
    for mut call in plain_calls() {
        let log = Log::new();
        time_out(&log, 10, async { tokio::join!(holder(&log, 5, "cleanup"), &mut call) }).await;
        assert_eq!((call.await, log.elapsed_ms()), (7, 50));
    }
}

#[coscope::test]
async fn resumable_lets_any_future_or_stream_survive_that() {
    for call in all_calls() {
        let mut kept = resumable(call);
        assert_eq!(keep_trying!(async { (&mut kept).await }), 7);
    }
    for call in all_calls() {
        let mut kept = resumable(FuturesUnordered::from_iter([call]));
        assert_eq!(keep_trying!(async { kept.next().await }), Some(7));
        assert_eq!(kept.next().await, None);
    }
}

#[coscope::test]
async fn resumable_may_be_made_by_the_very_call_that_is_cancelled() {
    for call in all_calls() {
        let (mut call, mut slot) = (Some(call), None::<Pin<Box<_>>>);
        let mut next_frame =
            async || slot.get_or_insert_with(|| Box::pin(resumable(call.take().unwrap()))).await;
        assert_eq!(keep_trying!(next_frame()), 7);
    }
}

async fn cancel_one_of_two_awaiters(first: impl Future<Output = u8> + Send + Clone + 'static) {
    let log = Log::new();
    scope(async |s| {
        let (patient, impatient) = (s.spawn(first.clone()), s.spawn(first));
        delay(ms(10)).await;
        impatient.cancel_and_join().await;
        assert_eq!(log.elapsed_ms(), 10);
        assert_eq!((patient.await, log.elapsed_ms()), (7, 50));
    })
    .await;
}

#[coscope::test]
async fn a_shared_future_outlives_an_awaiter_that_is_cancelled() {
    for call in plain_calls() {
        cancel_one_of_two_awaiters(call.shared()).await;
    }
    for call in all_calls() {
        cancel_one_of_two_awaiters(resumable(call).shared()).await;
    }
}

#[coscope::test]
async fn a_shared_resumable_outlives_the_job_that_made_it() {
    for call in all_calls() {
        let (send, receive) = tokio::sync::oneshot::channel();
        scope(async |s| {
            let maker = s.spawn(async {
                let shared = resumable(call).shared();
                assert!(send.send(shared.clone()).is_ok());
                shared.await
            });
            let shared = receive.await.unwrap();
            delay(ms(10)).await;
            maker.cancel_and_join().await;
            assert_eq!(shared.await, 7);
        })
        .await;
    }
}

#[coscope::test]
async fn a_cancelled_job_waits_for_the_cleanup_of_a_shared_future_that_it_drops() {
    let (has_cleaned_up, mut cleaned_up) = tokio::sync::oneshot::channel();
    let cleanup = async {
        delay(ms(5)).await;
        has_cleaned_up.send(()).unwrap();
    };
    scope(async |s| {
        let shared = resumable(finally(forever(), cleanup)).shared();
        let job = s.launch(with_timeout(ms(100), shared).map(drop));
        delay(ms(10)).await;
        job.cancel_and_join().await;
        assert_eq!(cleaned_up.try_recv(), Ok(()));
    })
    .await;
}

#[coscope::test]
async fn without_resumable_a_cancelled_holder_panics_with_both_sites_and_the_cure() {
    let line = line!();
    let mut finally = finally(forever(), delay(ms(1))).boxed();
    let mut scope = scope(async |s| drop(s.launch(forever()))).boxed();
    for (kept, made_at) in [(&mut finally, line + 1), (&mut scope, line + 2)] {
        assert!(with_timeout(ms(10), async { kept.as_mut().await }).await.is_err());
        let message = panic_message(kept).await;
        for expected in [&format!("{}:{made_at}:", file!()), &format!("{}:{}:", file!(), line + 4)]
        {
            assert!(message.contains(expected), "{message}");
        }
        assert!(message.contains("`coscope::resumable`"), "{message}");
    }
}

#[coscope::test]
async fn what_is_lent_still_unwinds_in_order_with_its_owner() {
    macro_rules! check {
        ($kept:ident = $wrap:expr, $lend:expr) => {{
            let log = Log::new();
            let owner = async {
                let _local = log.on_drop("local");
                let mut $kept = pin!($wrap(holder(&log, 20, "cleanup")));
                loop {
                    $lend;
                    log.push("tick");
                }
            };
            time_out(&log, 10, owner).await;
            assert_eq!(log.timed(), ["tick@7", "cleanup@30", "local@30", "timed out@30"]);
        }};
    }
    let (same, in_set) = (std::convert::identity, |it| FuturesUnordered::from_iter([it]));
    check!(kept = same, _ = with_timeout(ms(7), &mut kept).await);
    check!(kept = same, select((&mut kept, delay(ms(7)))).await);
    check!(kept = same, race((&mut kept, delay(ms(7)))).await);
    check!(set = in_set, select((set.next(), delay(ms(7)))).await);
    check!(kept = resumable, _ = with_timeout(ms(7), async { kept.as_mut().await }).await);
}

#[coscope::test]
async fn a_lent_future_keeps_its_own_deadline_and_shields_still_shield() {
    let mut sees = pin!(async { coscope::time::deadline() });
    assert_eq!(with_timeout(ms(5), &mut sees).await, Ok(None));

    let log = Log::new();
    let mut step = pin!(log.after(20, "step"));
    assert!(with_timeout(ms(10), defer_cancellation(&mut step)).await.is_ok());
    assert_eq!(log.timed(), ["step@20"]);
}

#[coscope::test]
async fn a_select_that_has_run_out_of_budget_does_not_abandon_the_holder_that_it_borrows() {
    let log = Log::new();
    let owner = async {
        let _local = log.on_drop("local");
        let mut kept = pin!(resumable(holder(&log, 5, "cleanup")));
        let mut selecting = pin!(select((async { kept.as_mut().await }, forever())));
        let ((sender, receiver), mut has_spent) = (coscope::channel::unbounded(), false);
        std::future::poll_fn(|cx| {
            if !coscope::is_active() && !std::mem::replace(&mut has_spent, true) {
                let receive =
                    || sender.try_send(()).is_ok() && receiver.recv().now_or_never().is_some();
                // The first refusal refills the budget, and the count tells how large that is.
                while receive() {}
                let budget = std::iter::from_fn(|| receive().then_some(())).count();
                (0..budget).for_each(|_| assert!(receive()));
            }
            selecting.as_mut().poll(cx)
        })
        .await
    };
    time_out(&log, 10, owner).await;
    assert_eq!(log.timed(), ["cleanup@15", "local@15", "timed out@15"]);
}
