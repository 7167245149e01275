//! A channel gives back the room that a burst took, and waiting at one takes little.

use coscope::channel::{self, Receiver};
use coscope::select::select;
use futures_util::StreamExt;

use crate::fill;
use crate::heap::{allocations, bytes_in_use};

/// What a channel keeps once `receive` has taken all but one value of a burst.
async fn kept<const WORDS: usize>(
    burst: usize,
    mut receive: impl AsyncFnMut(&mut Receiver<[u64; WORDS]>),
) -> isize {
    let (before, (tx, mut rx)) = (bytes_in_use(), channel::unbounded());
    fill(&tx, std::iter::repeat_n([0; WORDS], burst + 1));
    for _ in 0..burst {
        receive(&mut rx).await;
    }
    bytes_in_use() - before
}

#[coscope::test]
async fn however_it_is_drained_and_although_it_never_runs_dry() {
    const BURST: usize = 50_000;
    let kept = [
        kept::<1>(BURST, async |rx| drop(rx.recv().await)).await,
        kept::<1>(BURST, async |rx| drop(rx.try_recv())).await,
        kept::<1>(BURST, async |rx| _ = rx.next().await).await,
        kept::<1>(BURST, async |rx| drop(select((rx.on_recv(),)).await)).await,
        kept::<1>(BURST, async |rx| drop(rx.recv_many(&mut Vec::new(), 1).await)).await,
    ];
    assert!(kept.iter().all(|&bytes| bytes < 40_000), "{kept:?}");
}

#[coscope::test]
async fn also_when_the_values_are_few_and_large() {
    let kept = kept::<128>(4000, async |rx| drop(rx.recv().await)).await;
    assert!(kept < 300_000, "{kept}");
}

#[coscope::test]
async fn a_select_that_waits_allocates_once() {
    let ((_quiet, commands), (tx, requests)) = (channel::bounded::<()>(1), channel::bounded(1));
    let mut counts = Vec::new();
    for _ in 0..3 {
        let before = allocations();
        let mut selecting = std::pin::pin!(select((commands.on_recv(), requests.on_recv())));
        assert!(futures_util::poll!(&mut selecting).is_pending());
        tx.try_send(()).unwrap();
        selecting.await;
        counts.push(allocations() - before);
    }
    assert_eq!(counts[2], 1);
}
