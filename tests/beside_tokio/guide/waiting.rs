//! The table of ways to wait.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use coscope::select::{Selected, any, select};
use coscope::time::{Ticker, delay_until};
use coscope::{delay, fan_out, in_parallel, join, sync, try_join, with_timeout};
use futures_util::FutureExt;
use tokio::sync::{Barrier, Notify};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{NEVER, PLANNED, Run, rows};
use crate::Idiom::{Coscope, Tokio};
use crate::support::ms;

rows! {
    "`select!`": first_ready_wins => "[2, 1]",
    "`select!`'s `if` guard": guarded => "[1, 2]",
    "`join!`, `try_join!`": joined => r#"((1, 2), Err("planned"))"#,
    "`timeout`": limited => "(false, Some(1), 2)",
    "`timeout_at`": limited_by_an_instant => "(None, true)",
    "`sleep`": sleeps_long_enough => "true",
    "`sleep_until`": sleeps_until_the_instant => "true",
    "`interval`": ticks_are_spaced => "true",
    "A `Semaphore` around spawned tasks": two_at_a_time => "([0, 1, 2, 3], true)",
    "A `Semaphore` or a `Mutex` that callers share": locked => "(3, true)",
    "`RwLock`": readers_share => "(1, 1)",
    "`Notify`, `Barrier`": notified => "1",
}

async fn first_ready_wins(run: Run) -> [u8; 2] {
    let mut winners = [0; 2];
    let pairs =
        [(run.endless().boxed(), run.work(2).boxed()), (async { 1 }.boxed(), async { 2 }.boxed())];
    for (winner, (first, second)) in winners.iter_mut().zip(pairs) {
        *winner = match run.idiom {
            Tokio => tokio::select!(biased; it = first => it, it = second => it),
            Coscope => match select((first, second)).await {
                Selected::First(it) | Selected::Second(it) => it,
            },
        };
    }
    winners
}

async fn guarded(run: Run) -> [u8; 2] {
    let mut winners = [0; 2];
    for (winner, is_on) in winners.iter_mut().zip([true, false]) {
        *winner = match run.idiom {
            Tokio => {
                tokio::select!(biased; it = async { 1 }, if is_on => it, it = run.work(2) => it)
            }
            Coscope => match select((any(is_on.then_some(async { 1 })), run.work(2))).await {
                Selected::First((_, it)) | Selected::Second(it) => it,
            },
        };
    }
    winners
}

async fn joined(run: Run) -> ((u8, u8), Result<((), ()), &'static str>) {
    let (first, second, endless, failing) =
        (run.work(1), run.work(2), run.endless::<Result<(), _>>(), run.work(Err(PLANNED)));
    match run.idiom {
        Tokio => (tokio::join!(first, second), tokio::try_join!(endless, failing)),
        Coscope => (join((first, second)).await, try_join((endless, failing)).await),
    }
}

async fn limited(run: Run) -> (bool, Option<u8>, u8) {
    let (open, opened) = tokio::sync::oneshot::channel::<()>();
    let mut kept = pin!(opened.then(|_| run.work(2)));
    let (was_in_time, quick) = match run.idiom {
        Tokio => (timeout(ms(1), &mut kept).await.is_ok(), timeout(NEVER, run.work(1)).await.ok()),
        Coscope => (
            with_timeout(ms(1), &mut kept).await.is_ok(),
            with_timeout(NEVER, run.work(1)).await.ok(),
        ),
    };
    drop(open);
    (was_in_time, quick, kept.await)
}

async fn limited_by_an_instant(run: Run) -> (Option<()>, bool) {
    let deadline = Instant::now() + ms(2);
    let ended = match run.idiom {
        Tokio => timeout_at(deadline, run.endless()).await.ok(),
        Coscope => with_timeout(deadline.into_std(), run.endless()).await.ok(),
    };
    (ended, Instant::now() >= deadline)
}

async fn sleeps_long_enough(run: Run) -> bool {
    let began = Instant::now();
    match run.idiom {
        Tokio => sleep(ms(2)).await,
        Coscope => delay(ms(2)).await,
    }
    began.elapsed() >= ms(2)
}

async fn sleeps_until_the_instant(run: Run) -> bool {
    let instant = Instant::now() + ms(2);
    match run.idiom {
        Tokio => sleep_until(instant).await,
        Coscope => delay_until(instant.into_std()).await,
    }
    Instant::now() >= instant
}

async fn ticks_are_spaced(run: Run) -> bool {
    let began = Instant::now();
    let (mut interval, mut ticker) =
        (tokio::time::interval_at(began + ms(1), ms(1)), Ticker::fixed_rate(ms(1)));
    for _ in 0..3 {
        match run.idiom {
            Tokio => _ = interval.tick().await,
            Coscope => ticker.tick().await,
        }
    }
    began.elapsed() >= ms(3)
}

/// Counts how many are inside at once.
#[derive(Clone, Default)]
struct Room(Arc<[AtomicUsize; 2]>);

impl Room {
    async fn visit<T>(self, stay: impl Future<Output = T>) -> T {
        let [inside, peak] = &*self.0;
        peak.fetch_max(inside.fetch_add(1, SeqCst) + 1, SeqCst);
        (stay.await, inside.fetch_sub(1, SeqCst)).0
    }

    fn peak(&self) -> usize {
        self.0[1].load(SeqCst)
    }
}

async fn two_at_a_time(run: Run) -> (Vec<u8>, bool) {
    let room = Room::default();
    let visit = |item| room.clone().visit(run.work(item));
    let mut results = match run.idiom {
        Tokio => {
            let (permits, mut set) = (Arc::new(tokio::sync::Semaphore::new(2)), JoinSet::new());
            for item in 0..4 {
                let permit = permits.clone().acquire_owned().await.unwrap();
                set.spawn(visit(item).map(|item| (item, drop(permit)).0));
            }
            set.join_all().await
        }
        Coscope => fan_out(0..4, 2, |item| in_parallel(visit(item))).to_vec().await,
    };
    results.sort_unstable();
    (results, room.peak() <= 2)
}

async fn locked(run: Run) -> (u8, bool) {
    let room = Room::default();
    let stay = || room.clone().visit(run.work(()));
    let count = match run.idiom {
        Tokio => {
            let (count, permits) = (tokio::sync::Mutex::new(0), tokio::sync::Semaphore::new(2));
            let caller = async || {
                let permit = permits.acquire().await.unwrap();
                stay().await;
                drop(permit);
                let mut count = count.lock().await;
                *count = run.work(*count + 1).await;
            };
            tokio::join!(caller(), caller(), caller());
            count.into_inner()
        }
        Coscope => {
            let (count, permits) = (sync::Mutex::new(0), sync::Semaphore::new(2));
            let caller = async || {
                permits.with_permit(stay()).await;
                let mut count = count.lock().await;
                *count = run.work(*count + 1).await;
            };
            join((caller(), caller(), caller())).await;
            count.into_inner()
        }
    };
    (count, room.peak() <= 2)
}

/// The readers wait for the writer, and then for each other.
async fn readers_share(run: Run) -> (u8, u8) {
    let both = Barrier::new(2);
    match run.idiom {
        Tokio => {
            let lock = tokio::sync::RwLock::new(0);
            let mut written = lock.write().await;
            let read = async || *(lock.read().await, both.wait().await).0;
            let (first, second, ()) =
                tokio::join!(read(), read(), async move { *written = run.work(1).await });
            (first, second)
        }
        Coscope => {
            let lock = sync::RwLock::new(0);
            let mut written = lock.write().await;
            let read = async || *(lock.read().await, both.wait().await).0;
            let (first, second, ()) =
                join((read(), read(), async move { *written = run.work(1).await })).await;
            (first, second)
        }
    }
}

async fn notified(run: Run) -> u8 {
    let (notify, barrier) = (Notify::new(), Barrier::new(2));
    let waiter = async { (notify.notified().await, barrier.wait().await).1 };
    let notifier = async { (run.work(()).await, notify.notify_one(), barrier.wait().await).2 };
    let (first, second) = match run.idiom {
        Tokio => tokio::join!(waiter, notifier),
        Coscope => join((waiter, notifier)).await,
    };
    u8::from(first.is_leader()) + u8::from(second.is_leader())
}
