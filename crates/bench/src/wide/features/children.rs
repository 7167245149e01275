//! One operation is one child, of `n`.

use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;

use coscope::{
    Context, Dispatcher, Outcome, fan_out, in_parallel, run_blocking, scope, supervisor_scope,
};
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::sync::Semaphore;
use tokio::task::{LocalSet, spawn_local};

use super::{Feature, numbers, step};
use crate::hosts::new_tokio;
use crate::libraries::{Coscope, Library, TokioSpawn, add_up};

pub(super) const FEATURES: &[Feature] = &[
    Feature::sized(
        "parallel_children",
        |run| run.time(parallel::<Coscope>),
        "tokio::spawn",
        |run| run.time(parallel::<TokioSpawn>),
    ),
    Feature::sized(
        "borrowed_children",
        |run| run.time(borrowed),
        "FuturesUnordered",
        |run| run.time(unordered),
    ),
    Feature::sized(
        "local_children",
        |run| run_blocking(run.timed(local)),
        "LocalSet",
        |run| {
            thread_local!(static TOKIO: tokio::runtime::Runtime = new_tokio());
            TOKIO.with(|tokio| LocalSet::new().block_on(tokio, run.timed(in_local_set)))
        },
    )
    .on_own_loop(),
    Feature::sized(
        "supervisor",
        |run| run.time(supervised),
        "tokio::spawn",
        |run| run.time(detached),
    ),
    Feature::sized(
        "limited_view",
        |run| run.time(on_view),
        "Semaphore",
        |run| run.time(with_permits),
    ),
    Feature::sized(
        "fan_out",
        |run| run.time(|n| fanned_out(n, step)),
        "buffered",
        |run| run.time(|n| buffered(n, step)),
    ),
    Feature::sized(
        "fan_out_parallel",
        |run| run.time(|n| fanned_out(n, |number| in_parallel(step(number)))),
        "spawn+buffered",
        |run| run.time(|n| buffered(n, |number| tokio::spawn(step(number)).map(Result::unwrap))),
    ),
];

const IN_FLIGHT: usize = 64;
const VIEW_LIMIT: usize = 1;

async fn parallel<L: Library>(n: u64) -> u64 {
    L::sum(numbers(n).map(|number| async move { number })).await
}

async fn borrowed(n: u64) -> u64 {
    let factor = &black_box(1);
    scope(|s| {
        let children = numbers(n).map(|number| s.spawn_borrowed(async move { number * factor }));
        add_up(children.collect::<Vec<_>>())
    })
    .await
}

async fn unordered(n: u64) -> u64 {
    let factor = &black_box(1);
    let children = numbers(n).map(|number| async move { number * factor });
    sum_of(children.collect::<FuturesUnordered<_>>()).await
}

fn not_send(number: u64, factor: &Rc<u64>) -> impl Future<Output = u64> + use<> {
    let factor = factor.clone();
    async move { number * *factor }
}

async fn local(n: u64) -> u64 {
    let factor = Rc::new(1);
    scope(|s| {
        let children = numbers(n).map(|number| s.spawn_local(not_send(number, &factor)));
        add_up(children.collect::<Vec<_>>())
    })
    .await
}

async fn in_local_set(n: u64) -> u64 {
    let factor = Rc::new(1);
    let tasks = numbers(n).map(|number| spawn_local(not_send(number, &factor)).map(Result::unwrap));
    add_up(tasks.collect::<Vec<_>>()).await
}

async fn fail_every_tenth(number: u64) -> Result<u64, u64> {
    if number.is_multiple_of(10) { Err(number) } else { Ok(number) }
}

async fn supervised(n: u64) -> u64 {
    let read = |outcome| match outcome {
        Outcome::Completed(number) | Outcome::Failed(number) => number,
        ended => panic!("a child ended as {ended:?}"),
    };
    supervisor_scope(|s| {
        let children = numbers(n).map(|number| s.spawn(fail_every_tenth(number)).map(read));
        add_up(children.collect::<Vec<_>>())
    })
    .await
}

async fn detached(n: u64) -> u64 {
    let read = |(Ok(number) | Err(number))| number;
    TokioSpawn::sum(numbers(n).map(|number| fail_every_tenth(number).map(read))).await
}

async fn on_view(n: u64) -> u64 {
    let inherited = Context::current().get::<Dispatcher>().expect("a dispatcher").clone();
    scope(|s| {
        let s = s.with(inherited.limited_parallelism(VIEW_LIMIT));
        add_up(numbers(n).map(|number| s.spawn(async move { number })).collect::<Vec<_>>())
    })
    .await
}

async fn with_permits(n: u64) -> u64 {
    let permits = Arc::new(Semaphore::new(VIEW_LIMIT));
    TokioSpawn::sum(numbers(n).map(|number| {
        let permits = permits.clone();
        async move { permits.acquire().await.map(|_permit| number).unwrap() }
    }))
    .await
}

async fn fanned_out<F: Future<Output = u64>>(n: u64, work: impl Fn(u64) -> F) -> u64 {
    let mut sum = 0;
    fan_out(numbers(n), IN_FLIGHT, work).for_each(|number| sum += number).await;
    sum
}

async fn buffered<F: Future<Output = u64>>(n: u64, work: impl Fn(u64) -> F) -> u64 {
    sum_of(stream::iter(numbers(n)).map(work).buffered(IN_FLIGHT)).await
}

async fn sum_of(numbers: impl Stream<Item = u64>) -> u64 {
    numbers.fold(0, |sum, number| async move { sum + number }).await
}
