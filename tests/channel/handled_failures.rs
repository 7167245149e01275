//! A failure that is handled leaves nothing with the channel whose sender it dropped.

use coscope::channel::{self, Sender};
use coscope::{delay, finally, run_blocking, try_join, try_scope, with_timeout, yield_now};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::heap::bytes_in_use;
use crate::siblings::{SlowDrop, never_commits};
use crate::support::work::Fallible;
use crate::support::{Log, ms, within_time_limit};

async fn fail(_tx: Sender<u32>) -> Fallible {
    Err("cause")
}

async fn slow_loser() -> Fallible {
    finally(std::future::pending(), yield_now()).await
}

/// Blocks with no node, which fail with a sender inside.
const BLOCKS: [fn(Sender<u32>) -> BoxFuture<'static, Fallible>; 6] = [
    |tx| finally(fail(tx), async {}).boxed(),
    |tx| finally(fail(tx), yield_now()).boxed(),
    |tx| finally(finally(fail(tx), yield_now()), yield_now()).boxed(),
    |tx| try_join((fail(tx), async { Ok(()) })).map(|it| it.map(drop)).boxed(),
    |tx| try_join((slow_loser(), fail(tx))).map(|it| it.map(drop)).boxed(),
    |tx| {
        try_join((slow_loser(), try_join((slow_loser(), fail(tx))))).map(|it| it.map(drop)).boxed()
    },
];

#[coscope::test]
async fn a_worker_that_handles_many_keeps_no_memory_and_ends_cleanly() {
    for (number, block) in BLOCKS.into_iter().enumerate() {
        let ended = try_scope(async |s| -> Result<_, ()> {
            let (tx, rx) = channel::unbounded();
            s.launch(async move {
                let before = bytes_in_use();
                for _ in 0..2000 {
                    assert_eq!(block(tx.clone()).await, Err("cause"));
                    yield_now().await;
                }
                assert!(bytes_in_use() - before < 20_000, "block {number}");
                drop(tx);
                delay(ms(1)).await;
                Ok(())
            });
            Ok(rx.recv().await.unwrap_err().cause().is_none())
        });
        assert_eq!(ended.await, Ok(true), "block {number}");
    }
}

#[test]
fn one_that_is_passed_on_still_keeps_the_end_from_seeming_clean() {
    for block in BLOCKS {
        never_commits(async move |s, commit| {
            let ((tx, rx), (go, told)) = (channel::unbounded(), channel::oneshot());
            let failing = block(tx.clone());
            s.launch(async move {
                let _slow = SlowDrop;
                let failed = failing.await;
                _ = go.send(());
                failed
            });
            _ = told.await;
            drop(tx);
            let seems_clean = rx.recv().await.unwrap_err().cause().is_none();
            if seems_clean { commit.make() } else { Ok(()) }
        });
    }
}

fn churn() {
    let (tx, _rx) = channel::unbounded::<()>();
    drop(tx.clone());
}

async fn growth_over_many(mut round: impl AsyncFnMut()) -> isize {
    let before = bytes_in_use();
    for _ in 0..2000 {
        round().await;
    }
    bytes_in_use() - before
}

#[test]
fn one_poll_keeps_nothing_of_the_channels_that_it_has_dropped() {
    let grown = within_time_limit(|| {
        let in_a_block_each = async || with_timeout(ms(9000), async { churn() }).await.unwrap();
        let in_scope = try_scope(async |_| Ok::<_, ()>(growth_over_many(in_a_block_each).await));
        let tokio = tokio::runtime::Builder::new_multi_thread().build().unwrap();
        let with_no_node = with_timeout(ms(9000), growth_over_many(async || churn()));
        let when_cancelled = async {
            coscope::Job::current().unwrap().cancel();
            assert!(growth_over_many(async || churn()).await < 20_000);
        };
        run_blocking(coscope::scope(async |s| _ = s.launch(when_cancelled)));
        [run_blocking(in_scope).unwrap(), tokio.block_on(with_no_node).unwrap()]
    });
    assert!(grown.iter().all(|&bytes| bytes < 20_000), "{grown:?}");
}

#[test]
fn so_does_one_that_waits_for_cleanup_further_out() {
    type Block = BoxFuture<'static, Fallible>;
    const AROUND: [fn(Block, Block) -> Block; 3] = [
        |failing, slow| finally(failing, slow.map(drop)).boxed(),
        |failing, slow| {
            let slow = finally(std::future::pending::<Fallible>(), slow.map(drop));
            try_join((slow, failing)).map(|it| it.map(drop)).boxed()
        },
        |failing, slow| {
            let slow = finally(std::future::pending(), slow.map(drop));
            try_scope(|s| (s.launch(slow), delay(ms(1)).then(|()| failing)).1).boxed()
        },
    ];
    let others: [fn(_) -> Block; 2] =
        [|tx| fail(tx).boxed(), |tx| coscope::in_parallel(fail(tx)).boxed()];
    for (outer, around) in AROUND.into_iter().enumerate() {
        for (inner, block) in BLOCKS.into_iter().chain(others).enumerate() {
            let log = Log::new();
            let ended = coscope::test::run_test(try_scope(async |s| {
                let (tx, rx) = channel::unbounded();
                s.launch(around(block(tx.clone()), delay(ms(100)).map(Ok).boxed()));
                delay(ms(40)).await;
                drop(tx);
                if rx.recv().await.unwrap_err().cause().is_none() {
                    log.push("clean");
                }
                Ok(())
            }));
            assert_eq!((ended, log.texts()), (Err("cause"), vec![]), "{inner} in {outer}");
        }
    }
}
