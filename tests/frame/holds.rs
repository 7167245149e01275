//! Holders among foreign combinators, which may poll them late, elsewhere or never.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake};
use std::thread;

use coscope::{delay, finally, join, race, scope, with_timeout, yield_now};
use futures_util::future::{join_all, select};
use futures_util::stream::FuturesUnordered;
use futures_util::task::AtomicWaker;
use futures_util::{FutureExt, StreamExt, poll};

use crate::support::work::{forever, holder, time_out};
use crate::support::{Log, ms};

async fn keep_writing(log: &Log) {
    let _writer = log.on_drop("stopped");
    loop {
        log.after(10, "write").await;
    }
}

async fn spin() {
    loop {
        yield_now().await;
    }
}

#[coscope::test]
async fn a_sibling_in_join_stops_at_once() {
    let log = Log::new();
    time_out(&log, 15, join((holder(&log, 20, "cleanup"), keep_writing(&log)))).await;
    assert_eq!(log.timed(), ["write@10", "stopped@15", "cleanup@35", "timed out@35"]);
}

#[coscope::test]
async fn a_sibling_in_a_foreign_join_runs_until_the_hold_ends() {
    let log = Log::new();
    let both = async { tokio::join!(holder(&log, 10, "cleanup"), keep_writing(&log)) };
    time_out(&log, 15, both).await;
    assert_eq!(log.timed(), ["write@10", "write@20", "cleanup@25", "stopped@25", "timed out@25"]);
}

#[coscope::test]
async fn a_sibling_in_join_gives_up_a_lock_that_the_cleanup_needs() {
    let log = Log::new();
    let lock = std::sync::Arc::new(tokio::sync::Mutex::new(()));
    let (wanted, flush) = (lock.clone(), log.after(5, "flushed"));
    let cleaner = finally(forever(), async move {
        let _guard = wanted.lock().await;
        flush.await;
    });
    let locker = async {
        let _guard = lock.lock().await;
        forever().await;
    };
    time_out(&log, 10, join((cleaner, locker))).await;
    assert_eq!(log.timed(), ["flushed@15", "timed out@15"]);
}

#[coscope::test]
async fn a_race_returns_once_its_losers_have_cleaned_up() {
    let log = Log::new();
    race((holder(&log, 20, "cleanup"), keep_writing(&log), log.after(5, "won"))).await;
    log.push("returned");
    assert_eq!(log.timed(), ["won@5", "stopped@5", "cleanup@25", "returned@25"]);
}

#[coscope::test]
async fn holders_in_futures_unordered_clean_up_before_outer_locals() {
    let log = Log::new();
    let body = async {
        let _local = log.on_drop("local");
        let set = FuturesUnordered::from_iter([holder(&log, 7, "slow"), holder(&log, 3, "fast")]);
        set.count().await
    };
    time_out(&log, 10, body).await;
    assert_eq!(log.timed(), ["fast@13", "slow@17", "local@17", "timed out@17"]);
}

#[coscope::test]
async fn a_scope_in_futures_unordered_waits_for_its_children() {
    let log = Log::new();
    let inner = async {
        let _local = log.on_drop("local");
        scope(async |s| drop(s.launch(holder(&log, 5, "child")))).await;
    };
    time_out(&log, 10, FuturesUnordered::from_iter([inner]).count()).await;
    assert_eq!(log.timed(), ["child@15", "local@15", "timed out@15"]);
}

/// Polls a holder once, and then awaits only `rest`.
async fn neglect_a_holder(log: &Log, rest: impl Future<Output = ()>) {
    let mut neglected = pin!(holder(log, 5, "neglected"));
    assert!(poll!(&mut neglected).is_pending());
    rest.await;
}

#[coscope::test]
async fn a_holder_that_is_no_longer_polled_still_cleans_up() {
    let log = Log::new();
    time_out(&log, 10, neglect_a_holder(&log, forever())).await;
    assert_eq!(log.timed(), ["neglected@15", "timed out@15"]);
}

#[coscope::test]
async fn a_neglected_holder_does_not_cut_short_one_that_is_polled() {
    let log = Log::new();
    let polled = async {
        let _local = log.on_drop("local");
        holder(&log, 20, "polled").await;
    };
    time_out(&log, 10, neglect_a_holder(&log, polled)).await;
    assert_eq!(log.timed(), ["polled@30", "local@30", "neglected@35", "timed out@35"]);
}

#[coscope::test]
async fn a_holder_that_is_neglected_halfway_through_its_cleanup_finishes_it() {
    let log = Log::new();
    let body = async {
        let mut held = pin!(holder(&log, 20, "cleanup"));
        select(&mut held, pin!(delay(ms(15)))).await;
        forever().await;
    };
    time_out(&log, 10, body).await;
    assert_eq!(log.timed(), ["cleanup@30", "timed out@30"]);
}

// Virtual time stands still beside a spinner, so these two cancel by hand.
#[coscope::test]
async fn a_self_waking_sibling_does_not_keep_a_neglected_holder_for_ever() {
    let log = Log::new();
    race((neglect_a_holder(&log, spin()), yield_now())).await;
    log.push("returned");
    assert_eq!(log.timed(), ["neglected@5", "returned@5"]);
}

#[coscope::test]
async fn a_self_waking_sibling_does_not_get_a_polled_holder_dropped() {
    let log = Log::new();
    let done = log.on_drop("cleanup");
    let long_cleanup = async move {
        let _done = done;
        for _ in 0..5000 {
            yield_now().await;
        }
    };
    let loser = async {
        let _local = log.on_drop("local");
        tokio::join!(finally(forever(), long_cleanup), spin());
    };
    race((loser, yield_now())).await;
    assert_eq!(log.texts(), ["cleanup", "local"]);
}

#[coscope::test]
async fn tens_of_thousands_of_holders_unwind_in_a_linear_number_of_polls() {
    const HOLDERS: usize = 30_000;
    let (log, polls) = (Log::new(), Cell::new(0));
    let counted = |index: usize| {
        let (mut held, polls) = (Box::pin(holder(&log, 1 + index as u64 % 500, "cleanup")), &polls);
        poll_fn(move |cx| -> Poll<()> {
            polls.set(polls.get() + 1);
            held.as_mut().poll(cx)
        })
    };
    let body = async {
        let _local = log.on_drop("local");
        join_all((0..HOLDERS).map(counted)).await;
    };
    time_out(&log, 10, body).await;
    assert_eq!(log.timed()[HOLDERS - 1..], ["cleanup@510", "local@510", "timed out@510"]);
    assert!(polls.get() <= 8 * HOLDERS, "{} polls", polls.get());
}

#[coscope::test]
async fn tens_of_thousands_of_neglected_holders_all_clean_up() {
    const HOLDERS: usize = 30_000;
    let log = Log::new();
    let body = async {
        let mut all: Vec<_> = (0..HOLDERS).map(|_| Box::pin(holder(&log, 5, "cleanup"))).collect();
        for held in &mut all {
            assert!(poll!(held).is_pending());
        }
        forever().await;
    };
    time_out(&log, 10, body).await;
    assert_eq!(log.timed()[HOLDERS - 1..], ["cleanup@15", "timed out@15"]);
}

#[coscope::test]
async fn a_holder_first_polled_in_a_finished_timeout_runs_on_outside_it() {
    let log = Log::new();
    let work = |millis, name| finally(delay(ms(millis)), log.after(1, name));
    let mut set = FuturesUnordered::from_iter([work(10, "a"), work(20, "b"), work(30, "c")]);
    while with_timeout(ms(15), set.next()).await.unwrap().is_some() {
        log.push("next");
    }
    assert_eq!(log.timed(), ["a@11", "next@11", "b@21", "next@21", "c@31", "next@31"]);
}

#[coscope::test]
async fn a_set_that_outlives_a_block_leaves_its_holders_to_the_block_around_that() {
    let log = Log::new();
    let body = async {
        let _local = log.on_drop("local");
        let work = |millis, name| finally(delay(ms(millis)), log.after(5, name));
        let mut set = FuturesUnordered::from_iter([work(1, "quick"), work(999, "slow")]);
        assert_eq!(with_timeout(ms(10), async { set.next().await }).await, Ok(Some(())));
        set.next().await;
    };
    time_out(&log, 20, body).await;
    assert_eq!(log.timed(), ["quick@6", "slow@25", "local@25", "timed out@25"]);
}

#[coscope::test]
async fn a_loop_of_shields_in_a_foreign_set_stops() {
    let log = Log::new();
    let steps = async {
        loop {
            coscope::non_cancellable(log.after(10, "step")).await;
        }
    };
    time_out(&log, 15, FuturesUnordered::from_iter([steps]).count()).await;
    assert_eq!(log.timed(), ["step@10", "step@20", "timed out@20"]);
}

/// A set's waker for its one future. A wake from the thread called `slow` stops halfway.
#[derive(Default)]
struct SlowWaker {
    is_queued: AtomicBool,
    is_ready: AtomicBool,
    is_halfway: AtomicBool,
    may_go_on: AtomicBool,
    poller: AtomicWaker,
}

impl Wake for SlowWaker {
    fn wake(self: Arc<Self>) {
        if !self.is_queued.swap(true, SeqCst) {
            if thread::current().name() == Some("slow") {
                self.is_halfway.store(true, SeqCst);
                while !self.may_go_on.load(SeqCst) {
                    thread::yield_now();
                }
            }
            self.is_ready.store(true, SeqCst);
            self.poller.wake();
        }
    }
}

#[coscope::test]
async fn a_holder_is_not_given_up_while_another_thread_is_inside_its_sets_waker() {
    let (log, set) =
        (Log::new(), Arc::new(SlowWaker { is_ready: true.into(), ..Default::default() }));
    let (send, receive) = tokio::sync::oneshot::channel::<()>();
    let loser = async {
        let _local = log.on_drop("local");
        let mut held = pin!(finally(receive.then(|_| forever()), log.after(0, "cleanup")));
        poll_fn(|cx| {
            set.poller.register(cx.waker());
            if !set.is_ready.swap(false, SeqCst) {
                return Poll::Pending;
            }
            set.is_queued.store(false, SeqCst);
            held.as_mut().poll(&mut Context::from_waker(&set.clone().into()))
        })
        .await;
    };
    let winner = async {
        thread::Builder::new().name("slow".into()).spawn(|| send.send(())).unwrap();
        while !set.is_halfway.load(SeqCst) {
            thread::yield_now();
        }
    };
    let release = async {
        for _ in 0..5000 {
            yield_now().await;
        }
        log.push("released");
        set.may_go_on.store(true, SeqCst);
    };
    join((race((loser, winner)), release)).await;
    assert_eq!(log.texts(), ["released", "cleanup", "local"]);
}

#[coscope::test]
async fn an_expired_timeout_spares_a_holder_that_it_never_polled() {
    let log = Log::new();
    let mut set = FuturesUnordered::from_iter([finally(delay(ms(20)), log.after(5, "cleanup"))]);
    assert!(poll!(set.next()).is_pending());
    time_out(&log, 10, set.next()).await;
    assert_eq!(set.next().await, Some(()));
    assert_eq!(log.timed(), ["timed out@10", "cleanup@25"]);
}

#[coscope::test]
async fn a_holder_is_cancelled_with_the_async_block_that_polled_it_last() {
    let log = Log::new();
    let mut held = pin!(holder(&log, 5, "cleanup"));
    assert!(poll!(&mut held).is_pending());
    time_out(&log, 10, async { held.as_mut().await }).await;
    assert_eq!(log.timed(), ["cleanup@15", "timed out@15"]);
}

#[coscope::test]
async fn a_holder_that_outlives_its_first_frame_is_cancelled_with_the_outer_one() {
    let log = Log::new();
    let body = async {
        let _local = log.on_drop("local");
        let work = |millis, name| finally(delay(ms(millis)), log.after(5, name));
        let mut set = FuturesUnordered::from_iter([work(1, "quick"), work(999, "slow")]);
        assert_eq!(with_timeout(ms(10), set.next()).await, Ok(Some(())));
        set.next().await;
    };
    time_out(&log, 20, body).await;
    assert_eq!(log.timed(), ["quick@6", "slow@25", "local@25", "timed out@25"]);
}

#[coscope::test]
async fn a_holder_that_moves_to_another_job_no_longer_belongs_to_the_first() {
    let log = Log::new();
    let mut work = Box::pin(finally(log.after(20, "body"), log.after(5, "cleanup")));
    let (sender, receiver) = tokio::sync::oneshot::channel();
    scope(async |s| {
        let first = s.launch(async move {
            assert!(poll!(&mut work).is_pending());
            assert!(sender.send(work).is_ok());
            forever().await;
        });
        s.launch(receiver.await.unwrap());
        delay(ms(10)).await;
        first.cancel_and_join().await;
        log.push("first ended");
    })
    .await;
    assert_eq!(log.timed(), ["first ended@10", "body@20", "cleanup@25"]);
}

#[coscope::test]
async fn a_race_keeps_a_winner_that_leaves_a_holder_behind() {
    let mut outlives_the_race = pin!(coscope::defer_cancellation(forever()));
    let winner = async {
        assert!(poll!(outlives_the_race.as_mut()).is_pending());
        1
    };
    assert_eq!(race((winner, std::future::pending())).await, 1);
}

#[coscope::test]
async fn a_timeout_that_moves_into_a_cancelled_job_does_not_count_as_expired() {
    let log = Log::new();
    let mut patient = pin!(with_timeout(ms(3_600_000), forever()));
    assert!(poll!(patient.as_mut()).is_pending());
    let cancelled_first = async {
        coscope::defer_cancellation(delay(ms(20))).await;
        log.push(format!("{:?}", patient.await.is_err()));
    };
    assert!(with_timeout(ms(10), cancelled_first).await.is_err());
    assert_eq!((log.timed(), log.elapsed_ms()), (vec![], 20));
}

#[coscope::test]
async fn a_borrowed_join_that_a_cancellation_meets_between_its_branches_can_be_resumed() {
    let job = std::sync::OnceLock::<coscope::Job>::new();
    let cancels = async {
        job.get().unwrap().cancel();
        delay(ms(5)).await;
        1
    };
    let mut both = pin!(join((cancels, async { 2 })));
    scope(async |s| {
        job.set(s.launch_borrowed(both.as_mut().map(drop))).unwrap();
    })
    .await;
    assert_eq!(both.await, (1, 2));
}

#[coscope::test]
async fn a_shield_around_a_foreign_set_covers_a_scope_from_its_first_poll() {
    let log = Log::new();
    let children = coscope::scope(async |s| drop(s.launch(log.after(20, "child"))));
    let set = FuturesUnordered::from_iter([children]);
    let shielded = coscope::defer_cancellation(set.collect::<()>());
    time_out(&log, 10, shielded.then(|()| forever())).await;
    assert_eq!(log.timed(), ["child@20", "timed out@20"]);
}
