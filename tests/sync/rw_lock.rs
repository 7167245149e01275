//! The reader-writer lock.

use coscope::sync::RwLock;
use coscope::{delay, join, scope, with_timeout};

use crate::support::work::after;
use crate::support::{Log, ms};

/// Each of `turns` arrives in order and holds the lock for 10 ms. A name that begins with `w` writes.
async fn take_turns(lock: &RwLock<()>, log: &Log, turns: &[&'static str]) {
    scope(async |s| {
        for &name in turns {
            s.launch_borrowed(async move {
                let _held = match name.starts_with('w') {
                    true => (Some(lock.write().await), None),
                    false => (None, Some(lock.read().await)),
                };
                log.push(name);
                delay(ms(10)).await;
            });
        }
    })
    .await;
}

#[coscope::test]
async fn readers_share_and_nobody_overtakes() {
    let (log, lock) = (Log::new(), RwLock::new(()));
    take_turns(&lock, &log, &["r1", "r2", "w1", "r3", "r4", "w2", "w3", "r5"]).await;
    assert_eq!(log.timed(), ["r1@0", "r2@0", "w1@10", "r3@20", "r4@20", "w2@30", "w3@40", "r5@50"]);
    assert!(lock.try_write().is_some());
}

#[coscope::test]
async fn a_cancelled_writer_lets_the_readers_behind_it_in() {
    let (log, lock) = (Log::new(), RwLock::new(()));
    let _held = lock.read().await;
    let readers = async {
        assert!(after(1, &lock).await.try_read().is_none());
        take_turns(&lock, &log, &["r1", "r2"]).await;
    };
    assert!(join((with_timeout(ms(50), lock.write()), readers)).await.0.is_err());
    assert_eq!(log.timed(), ["r1@50", "r2@50"]);
}

#[coscope::test]
async fn readers_that_are_cancelled_after_their_grant_pass_it_on() {
    let lock = RwLock::new(0);
    let held = lock.write().await;
    scope(async |s| {
        let readers =
            [(); 2].map(|()| s.launch_borrowed(async { panic!("{:?}", lock.read().await) }));
        s.launch_borrowed(async { *lock.write().await += 1 });
        drop(after(1, held).await);
        readers.iter().for_each(|reader| reader.cancel());
    })
    .await;
    assert_eq!(lock.into_inner(), 1);
}

#[test]
fn plain_threads_never_see_half_an_update() {
    static PAIR: RwLock<(u32, u32)> = RwLock::new((0, 0));
    let work = || {
        for _ in 0..1000 {
            let mut pair = PAIR.write_blocking();
            pair.0 += 1;
            pair.1 += 1;
            drop(pair);
            let pair = PAIR.read_blocking();
            assert_eq!(pair.0, pair.1);
        }
    };
    crate::support::within_time_limit(move || {
        std::thread::scope(|threads| (0..3).for_each(|_| drop(threads.spawn(work))));
    });
    assert_eq!(*PAIR.read_blocking(), (3000, 3000));
}
