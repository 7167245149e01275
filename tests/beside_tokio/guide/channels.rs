//! The table of channels and streams.

use coscope::flow::{self, Flow, MutableSharedFlow, MutableStateFlow};
use coscope::select::{on_timeout, select};
use coscope::{channel, join, race, scope};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::{Run, rows};
use crate::Idiom::{Coscope, Tokio};
use crate::support::ms;

rows! {
    "`mpsc::channel`, `unbounded_channel`": piped => "[44850, 44850]",
    "`Sender::reserve`, to keep a value in a `select!`": value_is_kept => "(Some(2), 1)",
    "`Sender::closed`": producer_stops => "None",
    "`oneshot`": replied => "Some(7)",
    "`watch`": latest_is_seen => "3",
    "`broadcast`": each_gets_all => "([1, 2, 3], [1, 2, 3])",
    "`Stream`, `async_stream::stream!`": stopped_early => "[0, 1, 2]",
    "`buffered`, `buffer_unordered`": concurrent => "([0, 1, 2, 3], 6)",
    "`chunks_timeout`": batched => "([1, 2, 3], true)",
}

/// More values than a budget allows in one turn.
async fn piped(run: Run) -> [u32; 2] {
    async fn sum(run: &Run, is_bounded: bool) -> u32 {
        let add = async |total, value| total + value;
        let values = stream::once(run.work(0)).chain(stream::iter(1..300));
        match run.idiom {
            Tokio if is_bounded => {
                let (sender, mut receiver) = mpsc::channel(4);
                tokio::spawn(values.for_each(move |value| {
                    sender.clone().reserve_owned().map(move |it| _ = it.map(|it| it.send(value)))
                }));
                stream::poll_fn(|cx| receiver.poll_recv(cx)).fold(0, add).await
            }
            Tokio => {
                let (sender, mut receiver) = mpsc::unbounded_channel();
                tokio::spawn(values.map(move |value| _ = sender.send(value)).collect::<()>());
                stream::poll_fn(|cx| receiver.poll_recv(cx)).fold(0, add).await
            }
            Coscope => {
                let (sender, receiver) =
                    if is_bounded { channel::bounded(4) } else { channel::unbounded() };
                scope(async |s| {
                    s.launch(
                        async move { values.for_each(|value| sender.send(value).map(drop)).await },
                    );
                    let mut total = 0;
                    while let Ok(value) = receiver.recv().await {
                        total += value;
                    }
                    total
                })
                .await
            }
        }
    }
    [sum(&run, true).await, sum(&run, false).await]
}

async fn value_is_kept(run: Run) -> (Option<u8>, u8) {
    let mut unsent = Some(2);
    let received = match run.idiom {
        Tokio => {
            let (sender, mut receiver) = mpsc::channel(1);
            sender.send(1).await.unwrap();
            tokio::select! {
                permit = sender.reserve() => permit.unwrap().send(unsent.take().unwrap()),
                () = sleep(ms(1)) => {}
            }
            receiver.recv().await.unwrap()
        }
        Coscope => {
            let (sender, receiver) = channel::bounded(1);
            sender.send(1).await.unwrap();
            select((sender.on_send(&mut unsent), on_timeout(ms(1)))).await;
            receiver.recv().await.unwrap()
        }
    };
    (unsent, received)
}

async fn producer_stops(run: Run) -> Option<u8> {
    match run.idiom {
        Tokio => {
            let (sender, receiver) = mpsc::channel::<u8>(1);
            tokio::spawn(run.work(receiver).map(drop));
            tokio::select!(value = run.endless() => value, () = sender.closed() => None)
        }
        Coscope => {
            let (sender, receiver) = channel::bounded::<u8>(1);
            tokio::spawn(run.work(receiver).map(drop));
            race((run.endless(), sender.closed().map(|_| None))).await
        }
    }
}

async fn replied(run: Run) -> Option<u8> {
    match run.idiom {
        Tokio => {
            let (sender, reply) = oneshot::channel();
            tokio::spawn(run.work(7).map(|value| sender.send(value)));
            reply.await.ok()
        }
        Coscope => {
            let (sender, reply) = channel::oneshot();
            tokio::spawn(run.work(7).map(|value| sender.send(value)));
            reply.await.ok()
        }
    }
}

async fn latest_is_seen(run: Run) -> u8 {
    let values = stream::iter(1..=3).then(|value| run.work(value));
    match run.idiom {
        Tokio => {
            let (level, mut levels) = watch::channel(0);
            let writer = values.map(|value| _ = level.send(value)).collect::<()>();
            tokio::join!(writer, async { *levels.wait_for(|&level| level == 3).await.unwrap() }).1
        }
        Coscope => {
            let level = MutableStateFlow::new(0);
            let reader = level.as_flow().filter(|&level| level == 3).first();
            join((values.map(|value| level.set(value)).collect::<()>(), reader)).await.1.unwrap()
        }
    }
}

async fn each_gets_all(run: Run) -> (Vec<u8>, Vec<u8>) {
    let values = stream::iter(1..=3).then(|value| run.work(value));
    let ((), first, second) = match run.idiom {
        Tokio => {
            let events = broadcast::Sender::new(4);
            let next = async |mut events: broadcast::Receiver<u8>| {
                Some((events.recv().await.ok()?, events))
            };
            let read = || stream::unfold(events.subscribe(), next).take(3).collect();
            tokio::join!(values.map(|value| _ = events.send(value)).collect::<()>(), read(), read())
        }
        Coscope => {
            let events = MutableSharedFlow::new(4);
            let read = || Flow::take(events.subscribe(), 3).to_vec();
            join((values.for_each(|value| events.emit(value)), read(), read())).await
        }
    };
    (first, second)
}

async fn stopped_early(run: Run) -> Vec<u8> {
    match run.idiom {
        Tokio => stream::unfold(0, |next| run.work(Some((next, next + 1)))).take(3).collect().await,
        Coscope => {
            let counting = flow::flow(async |out| {
                for next in 0.. {
                    out.emit(run.work(next).await).await;
                }
            });
            counting.into_stream().take(3).collect().await
        }
    }
}

async fn concurrent(run: Run) -> (Vec<u8>, u8) {
    let work = |item| run.work(item);
    let (ordered, unordered): (_, Vec<u8>) = match run.idiom {
        Tokio => {
            let calls = || stream::iter(0..4).map(work);
            (calls().buffered(2).collect().await, calls().buffer_unordered(2).collect().await)
        }
        Coscope => (
            flow::iter(0..4).map_concurrent(2, work).to_vec().await,
            flow::iter(0..4).map_unordered(2, work).to_vec().await,
        ),
    };
    (ordered, unordered.iter().sum())
}

/// The source never ends, so only the time limit brings out the last value.
async fn batched(run: Run) -> (Vec<u8>, bool) {
    let mut source = stream::iter(1..=3).chain(stream::once(run.endless())).boxed();
    let mut batches = Vec::<Vec<u8>>::new();
    match run.idiom {
        Tokio => {
            while batches.concat().len() < 3 {
                let first = source.next().await;
                let second = timeout(ms(1), source.next()).await.ok().flatten();
                batches.push(first.into_iter().chain(second).collect());
            }
        }
        Coscope => {
            let mut batched =
                std::pin::pin!(flow::from_stream(source).batch(2, ms(1)).into_stream());
            while batches.concat().len() < 3 {
                batches.extend(batched.next().await);
            }
        }
    }
    (batches.concat(), batches.iter().all(|batch| batch.len() <= 2))
}
