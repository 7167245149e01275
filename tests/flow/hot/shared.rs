//! Emitting to a shared flow: order, replay, waiting and overflow.

use coscope::channel::Overflow;
use coscope::flow::{self, Flow, MutableSharedFlow, SharedBuilder, Subscription};
use coscope::{Dispatcher, delay, join, scope, try_join, with_timeout, yield_now};
use futures_util::FutureExt;

use super::{drain, fill, is_done, record, waiting};
use crate::support::{Log, ms};

const POLICIES: [Overflow; 3] = [Overflow::Wait, Overflow::DropOldest, Overflow::DropLatest];

fn shared(replay: usize, extra: usize, overflow: Overflow) -> MutableSharedFlow<u32> {
    SharedBuilder::new().replay(replay).buffer(extra).on_overflow(overflow).build()
}

#[coscope::test]
async fn every_subscriber_gets_every_value_and_waits_for_more() {
    let shared = MutableSharedFlow::new(2);
    let logs = [Log::new(), Log::new()];
    let readers = join(logs.each_ref().map(|log| record(shared.subscribe(), log)));
    let emitter = flow::iter(1..=5).for_each_async(|n| shared.emit(n));
    assert!(with_timeout(ms(1000), join((readers, emitter))).await.is_err());
    assert_eq!(logs.map(|log| log.texts()), [["1", "2", "3", "4", "5"]; 2]);
}

#[coscope::test]
async fn with_no_subscriber_nothing_waits_and_only_the_replay_stays() {
    for overflow in POLICIES {
        for (replay, extra) in [(0, 0), (0, 3), (2, 0), (2, 3)] {
            let shared = shared(replay, extra, overflow);
            fill(&shared, 1..=8);
            assert!(is_done(&mut shared.emit(9)));
            assert_eq!(drain(&mut shared.subscribe()), [8, 9][2 - replay..]);
        }
    }
}

#[coscope::test]
async fn a_newcomer_gets_the_replay_and_then_live_values() {
    let shared = shared(2, 1, Overflow::Wait);
    fill(&shared, 1..=3);
    let mut late = shared.subscribe();
    fill(&shared, [4]);
    assert_eq!((drain(&mut late), shared.replay_cache()), (vec![2, 3, 4], vec![3, 4]));
}

#[coscope::test]
async fn with_no_buffer_an_emit_returns_once_all_have_taken_the_value() {
    let (shared, log) = (MutableSharedFlow::new(0), Log::new());
    let read_at = |at| {
        let mut subscription = shared.subscribe();
        async move {
            delay(ms(at)).await;
            assert_eq!(subscription.next().await, Some(2));
            delay(ms(1000)).await;
        }
    };
    let readers = join([read_at(10), read_at(30)]);
    assert_eq!(shared.try_emit(1), Err(1));
    let emitter = async {
        shared.emit(2).await;
        log.push("emitted");
    };
    join((readers, emitter)).await;
    assert_eq!(log.timed(), ["emitted@30"]);
}

#[coscope::test]
async fn emitters_wait_beyond_replay_and_buffer_and_resume_in_order() {
    let shared = shared(1, 2, Overflow::Wait);
    let mut stalled = shared.subscribe();
    fill(&shared, 1..=3);
    let [mut fourth, mut fifth] = [4, 5].map(|n| waiting(shared.emit(n)));
    assert_eq!(stalled.next().await, Some(1));
    assert_eq!((is_done(&mut fifth), is_done(&mut fourth)), (false, true));
    assert_eq!(drain(&mut stalled), [2, 3, 4, 5]);
}

#[coscope::test]
async fn dropping_the_oldest_costs_only_the_slow_subscriber() {
    let shared = shared(0, 2, Overflow::DropOldest);
    let (mut slow, mut quick) = (shared.subscribe(), shared.subscribe());
    for n in 1..=5 {
        fill(&shared, [n]);
        assert_eq!(drain(&mut quick), [n]);
        if n == 1 {
            assert_eq!(drain(&mut slow), [1]);
        }
    }
    assert_eq!((drain(&mut slow), shared.dropped_count()), (vec![4, 5], 2));
}

#[coscope::test]
async fn dropping_the_latest_costs_every_subscriber_and_the_replay() {
    let shared = shared(1, 1, Overflow::DropLatest);
    let (mut slow, mut quick) = (shared.subscribe(), shared.subscribe());
    fill(&shared, 2..=3);
    assert_eq!(drain(&mut quick), [2, 3]);
    fill(&shared, 4..=5);
    assert_eq!((drain(&mut slow), drain(&mut quick)), (vec![2, 3], vec![]));
    assert_eq!((shared.replay_cache(), shared.dropped_count()), (vec![3], 2));
}

#[coscope::test]
async fn a_policy_that_drops_has_at_least_one_slot() {
    for (overflow, kept) in [(Overflow::DropOldest, 3), (Overflow::DropLatest, 1)] {
        let shared = shared(0, 0, overflow);
        let mut subscription = shared.subscribe();
        fill(&shared, 1..=3);
        assert_eq!(drain(&mut subscription), [kept]);
    }
}

#[coscope::test]
async fn a_cancelled_emit_never_delivers_its_value() {
    for buffer in [0, 1] {
        let shared = MutableSharedFlow::new(buffer);
        let mut subscription = shared.subscribe();
        fill(&shared, 0..buffer as u32);
        assert!(with_timeout(ms(10), shared.emit(7)).await.is_err());
        let _next = waiting(shared.emit(8));
        assert_eq!(drain(&mut subscription), [0, 8][1 - buffer..]);
    }
}

#[coscope::test]
async fn the_slowest_subscriber_takes_its_backlog_with_it() {
    let (shared, log) = (MutableSharedFlow::new(1), Log::new());
    let slow = shared.subscribe();
    shared.emit(log.on_drop("first")).await;
    let emitter = async {
        shared.emit(log.on_drop("second")).await;
        log.push("emitted");
    };
    let leaver = async {
        delay(ms(10)).await;
        drop(slow);
    };
    join((emitter, leaver)).await;
    assert_eq!(log.timed(), ["first@10", "second@10", "emitted@10"]);
}

#[coscope::test]
async fn resetting_the_replay_leaves_present_subscribers_their_backlog() {
    let shared = shared(2, 0, Overflow::Wait);
    fill(&shared, 1..=2);
    let mut present = shared.subscribe();
    shared.reset_replay_cache();
    assert_eq!((drain(&mut shared.subscribe()), drain(&mut present)), (vec![], vec![1, 2]));
}

#[coscope::test]
async fn the_subscription_count_shows_the_briefest_visit() {
    let shared = shared(0, 0, Overflow::Wait);
    let counts = shared.subscription_counts().subscribe();
    drop(shared.subscribe());
    drop(shared);
    assert_eq!(counts.to_vec().await, [0, 1, 0]);
}

#[coscope::test]
async fn a_start_block_is_heard_only_if_the_subscription_came_first() {
    let shared = shared(0, 4, Overflow::Wait);
    let heard = shared.subscribe().on_start(async |_| shared.emit(1).await);
    assert_eq!(heard.first().await, Some(1));
    let missed = shared.as_flow().on_start(async |_| shared.emit(2).await);
    assert!(with_timeout(ms(10), missed.first()).await.is_err());
}

#[coscope::test]
async fn a_value_emitted_right_after_launching_a_subscriber_arrives() {
    let shared = MutableSharedFlow::new(0);
    let first = scope(async |s| {
        let first = s.spawn(shared.subscribe().first());
        shared.emit(1).await;
        first.await
    });
    assert_eq!(first.await, Some(1));
}

#[coscope::test]
async fn a_cancelled_subscriber_gets_none_of_the_values_that_are_ready() {
    let (shared, log) = (MutableSharedFlow::new(4), Log::new());
    scope(async |s| {
        let reader = s.launch(record(shared.subscribe(), &log));
        fill(&shared, [1]);
        yield_now().await;
        fill(&shared, 2..=4);
        reader.cancel();
    })
    .await;
    assert_eq!((log.texts(), shared.subscription_count()), (vec!["1".to_owned()], 0));
}

#[coscope::test]
async fn a_subscriber_that_cancels_itself_gets_no_more_values() {
    let (shared, log) = (MutableSharedFlow::new(4), Log::new());
    let values = shared.subscribe().on_each(|_| coscope::Job::current().unwrap().cancel());
    fill(&shared, 1..=4);
    scope(async |s| drop(s.launch(record(values, &log)))).await;
    assert_eq!(log.texts(), ["1"]);
}

#[coscope::test]
async fn buffering_or_moving_a_subscription_keeps_its_values() {
    let shared = shared(3, 0, Overflow::Wait);
    fill(&shared, 1..=3);
    shared.close();
    assert_eq!(shared.as_flow().buffer(0).to_vec().await, [1, 2, 3]);
    assert_eq!(shared.as_flow().flow_on(Dispatcher::cpu()).to_vec().await, [1, 2, 3]);
}

#[coscope::test]
async fn a_subscription_that_was_cut_short_holds_nobody_up() {
    let shared = shared(1, 0, Overflow::Wait);
    fill(&shared, [1]);
    let count = || flow::from_async(async || shared.subscription_count() as u32);
    assert_eq!(shared.subscribe().take(1).chain(count()).to_vec().await, [1, 0]);
    assert_eq!(shared.as_flow().take(1).chain(count()).to_vec().await, [1, 0]);
}

#[coscope::test]
async fn a_slow_subscriber_sets_the_pace_once_the_buffer_is_full() {
    let (shared, emits, reads) = (MutableSharedFlow::new(2), Log::new(), Log::new());
    let slow = shared.subscribe().for_each_async(|n: u32| reads.after(500, &n.to_string()));
    let emitter = async {
        for n in 1..=6 {
            delay(ms(200)).await;
            shared.emit(n).await;
            emits.push(n.to_string());
        }
        shared.close();
    };
    join((slow, emitter)).await;
    assert_eq!(emits.timed(), ["1@200", "2@400", "3@600", "4@800", "5@1200", "6@1700"]);
    assert_eq!(reads.texts(), ["1", "2", "3", "4", "5", "6"]);
}

#[coscope::test]
async fn a_burst_arrives_whole_as_events_and_as_its_last_value_as_prices() {
    let burst = async |overflow| {
        let shared = shared(0, 1, overflow);
        let slow = shared.subscribe().on_each_async(|_| delay(ms(10))).to_vec();
        let emitter = async {
            fill(&shared, [1]);
            for n in 2..=100 {
                if let Err(n) = shared.try_emit(n) {
                    shared.emit(n).await;
                }
            }
            shared.close();
        };
        (join((emitter, slow)).await.1, shared.dropped_count())
    };
    assert_eq!(burst(Overflow::Wait).await, (Vec::from_iter(1..=100), 0));
    assert_eq!(burst(Overflow::DropOldest).await, (vec![100], 99));
}

#[coscope::test]
async fn an_emit_in_a_branch_that_a_failure_cancels_delivers_nothing() {
    struct ReadsOnDrop<'a>(&'a mut Subscription<u32>, &'a mut Vec<u32>);

    impl Drop for ReadsOnDrop<'_> {
        fn drop(&mut self) {
            // Cancelled code can read nothing itself.
            std::thread::scope(|s| _ = s.spawn(|| *self.1 = drain(self.0)));
        }
    }

    let shared = MutableSharedFlow::new(1);
    let (mut subscription, mut read) = (shared.subscribe(), Vec::new());
    fill(&shared, [0]);
    let reads = async {
        let _reader = ReadsOnDrop(&mut subscription, &mut read);
        delay(ms(100)).map(Ok).await
    };
    let fails = delay(ms(1)).map(|()| Err::<(), _>("broken"));
    assert!(try_join((shared.emit(7).map(Ok), fails, reads)).await.is_err());
    assert_eq!(read, [0]);
}
