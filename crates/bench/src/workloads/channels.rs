//! Values passed between coroutines. The channel crates run on tokio.

use futures_util::future::Either;

use super::{Impl, Workload};
use crate::hosts::{on_pool, on_tokio};
use crate::libraries::{Coscope, Library, TokioSpawn};
use crate::measure::timed;

/// The channel crates share their method names, and no trait.
macro_rules! ping_pong {
    ($library:ty, $scale:expr, $channel:expr) => {
        async move {
            let rounds = $scale.of(100_000);
            #[allow(unused_mut, reason = "only tokio's receiver needs it")]
            let ((serve, mut served), (reply, mut replied)) = ($channel, $channel);
            let echo = async move {
                while let Some(ball) = served.recv().await.into_iter().next() {
                    assert!(reply.send(ball).await.is_ok());
                }
            };
            let play = async move {
                for ball in 0..rounds {
                    assert!(serve.send(ball).await.is_ok());
                    assert_eq!(replied.recv().await.into_iter().next(), Some(ball));
                }
            };
            let players = [Either::Left(echo), Either::Right(play)];
            timed(rounds, <$library>::join_all(players.into_iter())).await
        }
    };
}

/// A round trip over two rendezvous channels.
pub(super) const PING_PONG: Workload = Workload::timed(
    "ping_pong",
    1.5,
    &[
        Impl("coscope", |s| on_pool(ping_pong!(Coscope, s, coscope::channel::rendezvous()))),
        Impl("kanal", |s| on_tokio(ping_pong!(TokioSpawn, s, kanal::bounded_async(0)))),
        Impl("tokio mpsc(1)", |s| {
            on_tokio(ping_pong!(TokioSpawn, s, tokio::sync::mpsc::channel(1)))
        }),
        Impl("ref:coscope-hosted", |s| {
            on_tokio(ping_pong!(Coscope, s, coscope::channel::rendezvous()))
        }),
    ],
)
.per("A round trip over two rendezvous channels");

const SIDES: u64 = 4;
const CAPACITY: usize = 64;

macro_rules! mpmc {
    ($library:ty, $scale:expr, $bounded:path) => {
        async move {
            let each = $scale.of(250_000);
            let (sender, receiver) = $bounded(CAPACITY);
            let mut sides = Vec::new();
            for _ in 0..SIDES {
                let (sender, receiver) = (sender.clone(), receiver.clone());
                sides.push(Either::Left(async move {
                    let mut sum = 0;
                    while let Ok(value) = receiver.recv().await {
                        sum += value;
                    }
                    sum
                }));
                sides.push(Either::Right(async move {
                    for value in 0..each {
                        assert!(sender.send(value).await.is_ok());
                    }
                    0
                }));
            }
            drop((sender, receiver));
            let expected = SIDES * each * (each - 1) / 2;
            let work = async { assert_eq!(<$library>::sum(sides.into_iter()).await, expected) };
            timed(SIDES * each, work).await
        }
    };
}

/// One of a million values, through 64 slots between four senders and four receivers.
pub(super) const MPMC: Workload = Workload::timed(
    "mpmc",
    1.0,
    &[
        Impl("coscope", |s| on_pool(mpmc!(Coscope, s, coscope::channel::bounded::<u64>))),
        Impl("kanal", |s| on_tokio(mpmc!(TokioSpawn, s, kanal::bounded_async::<u64>))),
        Impl("crossfire", |s| {
            on_tokio(mpmc!(TokioSpawn, s, crossfire::mpmc::bounded_async::<u64>))
        }),
        Impl("async-channel", |s| on_tokio(mpmc!(TokioSpawn, s, async_channel::bounded::<u64>))),
        Impl("ref:coscope-hosted", |s| {
            on_tokio(mpmc!(Coscope, s, coscope::channel::bounded::<u64>))
        }),
    ],
)
.per("A value through 64 slots, 4 senders and 4 receivers");
