//! Selecting over channels and timeouts.

use coscope::channel::{Builder, Closed, Receiver, TryRecvError, bounded, rendezvous, unbounded};
use coscope::select::Selected::{First, Second, Third};
use coscope::select::{any, on_timeout, select, select_unbiased};
use coscope::{delay, join, scope, with_timeout, yield_now};

use crate::support::{Log, ms, panic_message};

/// A closed channel that still holds `values`.
fn holding<T>(values: impl IntoIterator<Item = T>) -> Receiver<T> {
    let (sender, receiver) = unbounded();
    values.into_iter().for_each(|value| sender.try_send(value).unwrap());
    receiver
}

#[coscope::test]
async fn the_first_listed_ready_clause_wins_and_the_others_take_nothing() {
    let (a, b) = (holding(0..300), holding([-1]));
    let ((out, sent), mut slot) = (bounded(1), Some("kept"));
    for n in 0..300 {
        assert_eq!(select((a.on_recv(), b.on_recv(), out.on_send(&mut slot))).await, First(Ok(n)));
    }
    assert_eq!((b.try_recv(), slot), (Ok(-1), Some("kept")));
    assert_eq!(sent.try_recv(), Err(TryRecvError::Empty));
}

#[coscope::test]
async fn an_unbiased_select_spreads_its_wins_and_takes_one_value_each_time() {
    let channels = [(); 3].map(|()| holding(0..3000));
    let mut wins = [0; 3];
    for _ in 0..3000 {
        let (index, value) = select_unbiased(any(channels.iter().map(Receiver::on_recv))).await;
        assert_eq!(value, Ok(wins[index]));
        wins[index] += 1;
    }
    // Over seven standard deviations.
    assert!(wins.iter().all(|won| (800..1200).contains(won)), "{wins:?}");
}

#[coscope::test]
async fn the_first_to_become_ready_wins_whatever_its_position() {
    let ((to_a, a), (to_b, b)) = (bounded(1), bounded(1));
    let sending = async {
        delay(ms(100)).await;
        to_b.try_send("b").unwrap();
        to_a.try_send("a").unwrap();
    };
    assert_eq!(join((select((a.on_recv(), b.on_recv())), sending)).await.0, Second(Ok("b")));
    assert_eq!(a.try_recv(), Ok("a"));
}

#[coscope::test]
async fn selects_in_crossed_orders_pair_up_on_one_rendezvous() {
    let ((to_a, a), (to_b, b)) = (rendezvous(), rendezvous());
    for n in 0..300 {
        let (mut for_a, mut for_b) = (Some(n), Some(-n));
        let left = select((to_a.on_send(&mut for_a), b.on_recv()));
        let right = select((to_b.on_send(&mut for_b), a.on_recv()));
        match join((left, right)).await {
            (First(Ok(())), Second(Ok(got))) => {
                assert_eq!((got, for_a, for_b), (n, None, Some(-n)))
            }
            (Second(Ok(got)), First(Ok(()))) => {
                assert_eq!((got, for_a, for_b), (-n, Some(n), None))
            }
            unpaired => panic!("{unpaired:?}"),
        }
    }
}

#[coscope::test]
async fn a_drained_closed_channel_keeps_winning_until_its_clause_is_switched_off() {
    let (drained, full) = (holding::<u8>([]), holding([7]));
    let closed = drained.recv().await.unwrap_err();
    for _ in 0..3 {
        assert_eq!(select((drained.on_recv(), full.on_recv())).await, First(Err(closed.clone())));
    }
    let while_open = any((!drained.is_closed()).then(|| drained.on_recv()));
    assert_eq!(select((while_open, full.on_recv())).await, Second(Ok(7)));
}

#[coscope::test]
async fn a_send_to_a_closed_channel_wins_with_the_cause_and_keeps_its_value() {
    let ((out, _peer), mut slot) = (bounded(1), Some(1));
    out.close_with("gone");
    let First(Err(closed)) = select((out.on_send(&mut slot), on_timeout(ms(0)))).await else {
        panic!("the send should have been refused");
    };
    assert_eq!((closed.cause().unwrap().to_string(), slot), ("gone".into(), Some(1)));
}

#[coscope::test]
async fn a_zero_timeout_is_a_default_when_last_and_always_wins_when_first() {
    let (log, (out, inbox)) = (Log::new(), bounded(1));
    out.try_send(1).unwrap();
    assert_eq!(select((on_timeout(ms(0)), inbox.on_recv())).await, First(()));
    assert_eq!(select((inbox.on_recv(), on_timeout(ms(0)))).await, First(Ok(1)));
    assert_eq!(select((inbox.on_recv(), on_timeout(ms(0)))).await, Second(()));
    assert_eq!(log.elapsed_ms(), 0);
}

#[coscope::test]
async fn the_shorter_timeout_wins_and_the_losers_are_withdrawn() {
    let (log, (out, inbox)) = (Log::new(), rendezvous());
    let mut selecting =
        std::pin::pin!(select((inbox.on_recv(), on_timeout(ms(300)), on_timeout(ms(100)))));
    assert_eq!((selecting.as_mut().await, log.elapsed_ms()), (Third(()), 100));
    assert_eq!(out.try_send(1).map_err(|refused| refused.into_value()), Err(1));
}

#[coscope::test]
async fn waiting_on_both_ends_of_a_channel_is_refused_and_leaves_it_usable() {
    let ((out, inbox), mut slot) = (rendezvous(), Some(1));
    let message = panic_message(select((out.on_send(&mut slot), inbox.on_recv()))).await;
    assert!(message.contains(file!()), "{message}");
    assert!(message.ends_with("waits both to send to and to receive from one channel"));
    assert_eq!(join((out.send_from(&mut slot), inbox.recv())).await, (Ok(()), Ok(1)));
}

#[coscope::test]
async fn a_select_with_no_clause_is_refused() {
    let none: [Receiver<u8>; 0] = [];
    let message = panic_message(async { select(any(none.iter().map(Receiver::on_recv))).await });
    assert_eq!(message.await, "a `select` needs at least one clause");
}

/// Hands a value to the waiting `selecting`, and cancels it before it next runs.
async fn assert_cancelling_takes_nothing<Fut>(selecting: impl FnOnce(Receiver<u8>) -> Fut)
where
    Fut: Future<Output = ()> + Send + 'static,
{
    let (out, inbox) = bounded(2);
    scope(async |s| {
        let job = s.launch(selecting(inbox.clone()));
        yield_now().await;
        out.try_send(1).unwrap();
        out.try_send(2).unwrap();
        job.cancel();
    })
    .await;
    assert_eq!((inbox.try_recv(), inbox.try_recv()), (Ok(1), Ok(2)));
}

#[coscope::test]
async fn a_cancelled_select_runs_no_branch_and_leaves_a_claimed_value_in_the_channel() {
    assert_cancelling_takes_nothing(async |inbox| {
        panic!("a branch ran: {:?}", select((inbox.on_recv(), on_timeout(ms(9)))).await)
    })
    .await;
}

#[coscope::test]
async fn a_cancelled_select_with_a_future_among_its_clauses_takes_nothing_either() {
    assert_cancelling_takes_nothing(async |inbox| {
        panic!("a branch ran: {:?}", select((inbox.on_recv(), delay(ms(9)))).await)
    })
    .await;
}

#[coscope::test]
async fn a_waiting_send_that_loses_or_is_cancelled_keeps_its_value() {
    let (out, inbox) = Builder::new(0).on_undelivered(|n| panic!("{n} was dropped")).build();
    let mut slot = Some(1);
    assert_eq!(select((out.on_send(&mut slot), on_timeout(ms(10)))).await, Second(()));
    assert!(with_timeout(ms(10), select((out.on_send(&mut slot),))).await.is_err());
    assert_eq!((slot, inbox.try_recv()), (Some(1), Err(TryRecvError::Empty)));
}

#[coscope::test]
async fn a_branch_may_suspend_continue_break_return_and_fail() {
    async fn sum(inbox: Receiver<i32>) -> Result<i32, Closed> {
        let mut total = 0;
        loop {
            match select((inbox.on_recv(), on_timeout(ms(50)))).await {
                First(Ok(0)) => break,
                First(Ok(..0)) => continue,
                First(n) => total += crate::support::work::after(100, n?).await,
                Second(()) => return Ok(-1),
            }
        }
        Ok(total)
    }
    let (log, (_open, silent)) = (Log::new(), rendezvous());
    assert_eq!((sum(holding([1, -5, 2, 0, 9])).await, log.elapsed_ms()), (Ok(3), 200));
    assert_eq!((sum(silent).await, log.elapsed_ms()), (Ok(-1), 250));
    assert_eq!(sum(holding([1])).await.unwrap_err().to_string(), "the channel is closed");
}
