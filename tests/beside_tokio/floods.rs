//! Code that is always ready starves neither its siblings nor its neighbours.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use coscope::flow::{self, Flow};
use coscope::select::select;
use coscope::{
    Dispatcher, Task, ThreadPool, channel, interruptible, race, run_blocking, scope, try_join,
    try_scope, with_dispatcher, with_timeout, yield_now,
};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;

use crate::support::{ms, within_time_limit};
use crate::{Idiom, compare, runtime};

/// Suspends only when tokio's budget is spent.
pub(crate) async fn flood() {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    while sender.send(()).is_ok() && receiver.recv().await.is_some() {}
}

async fn alarm() {
    tokio::time::sleep(ms(5)).await;
}

fn floods_beside_an_alarm() -> Vec<BoxFuture<'static, ()>> {
    let fails = || alarm().map(Err::<(), ()>);
    let many = |count| (0..count).map(|_| flood().boxed()).chain([alarm().boxed()]);
    let borrowed = |count, body: BoxFuture<'static, ()>| {
        try_scope(move |s| {
            (0..count).for_each(|_| drop(s.launch_borrowed(flood().map(Ok))));
            s.launch_borrowed(fails());
            body.map(Ok)
        })
    };
    vec![
        race((flood(), alarm())).boxed(),
        race((race((flood(), flood())), flood(), flood(), flood(), alarm())).boxed(),
        race([flood().boxed(), flood().boxed(), alarm().boxed()]).boxed(),
        race(Vec::from_iter(many(40))).boxed(),
        try_join((flood().map(Ok), fails())).map(drop).boxed(),
        select((flood(), alarm())).map(drop).boxed(),
        borrowed(0, flood().boxed()).map(drop).boxed(),
        borrowed(2, async {}.boxed()).map(drop).boxed(),
        borrowed(9, flood().boxed()).map(drop).boxed(),
        with_timeout(ms(5), flood()).map(drop).boxed(),
        with_timeout(ms(5), with_dispatcher(Dispatcher::unconfined(), flood())).map(drop).boxed(),
    ]
}

#[test]
fn a_flood_does_not_hide_a_timer() {
    compare((), |idiom, runtime| {
        let programs = match idiom {
            Idiom::Tokio => {
                vec![async { tokio::select!(() = flood() => {}, () = alarm() => {}) }.boxed()]
            }
            Idiom::Coscope => floods_beside_an_alarm(),
        };
        for (index, program) in programs.into_iter().enumerate() {
            println!("program {index}");
            runtime.block_on(runtime.spawn(program)).unwrap();
        }
    });
}

#[test]
fn a_flood_does_not_hide_a_timer_on_coscopes_threads() {
    within_time_limit(|| {
        floods_beside_an_alarm().into_iter().for_each(run_blocking);
        let on_the_pool = |program| run_blocking(with_dispatcher(Dispatcher::cpu(), program));
        floods_beside_an_alarm().into_iter().for_each(on_the_pool);
    });
}

#[test]
fn a_timeout_stops_a_flood_on_any_dispatcher() {
    within_time_limit(|| {
        let pool = ThreadPool::new("flooded", 1).unwrap();
        let fresh = Dispatcher::new("fresh", |task: Task| _ = std::thread::spawn(|| task.run()));
        for dispatcher in [Dispatcher::io(), pool.dispatcher(), fresh] {
            let (outer, inner) = (dispatcher.clone(), with_timeout(ms(5), flood()));
            assert!(run_blocking(with_timeout(ms(5), with_dispatcher(outer, flood()))).is_err());
            assert!(run_blocking(with_dispatcher(dispatcher, inner)).is_err());
        }
    });
}

#[test]
fn an_unconfined_coroutine_can_use_tokios_yield() {
    for workers in [0, 1, 2] {
        let yields = async {
            for _ in 0..100 {
                tokio::task::yield_now().await;
            }
        };
        let unconfined = with_dispatcher(Dispatcher::unconfined(), yields);
        within_time_limit(move || {
            runtime(workers).block_on(async { tokio::spawn(unconfined).await })
        })
        .unwrap();
    }
}

#[test]
fn a_blocking_call_has_no_budget() {
    let many_reads = || {
        let reads = async {
            for _ in 0..1000 {
                tokio::task::coop::consume_budget().await
            }
        };
        reads.now_or_never().is_some()
    };
    assert!(coscope::test::run_test(coscope::blocking(many_reads)));
    assert!(within_time_limit(move || run_blocking(coscope::blocking(many_reads))));
    let call = interruptible(Dispatcher::io(), move |_| many_reads());
    assert!(within_time_limit(|| run_blocking(call)));
}

/// A loop that calls its argument for each value.
type Load = fn(Arc<dyn Fn() + Send + Sync>) -> BoxFuture<'static, ()>;

/// How many values the only worker handles between a byte's arrival and a plain task's reading it, if each
/// takes at least `cost`.
fn values_before_a_socket_is_read(in_child: bool, cost: Duration, busy: Load) -> u64 {
    const SENT_AT: u64 = 2000;
    let (runtime, count) = (runtime(1), Arc::new(AtomicU64::new(0)));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut ours =
        runtime.block_on(tokio::net::TcpStream::connect(listener.local_addr().unwrap())).unwrap();
    let (theirs, counted) = (listener.accept().unwrap().0, count.clone());
    let reader =
        runtime.spawn(async move { (ours.read_u8().await.unwrap(), count.load(SeqCst)).1 });
    let work = busy(Arc::new(move || {
        let began = Instant::now();
        while began.elapsed() < cost {}
        if counted.fetch_add(1, SeqCst) == SENT_AT {
            std::io::Write::write_all(&mut &theirs, b"!").unwrap();
        }
    }));
    runtime.spawn(if in_child { scope(|s| s.spawn(work)).boxed() } else { work });
    runtime.block_on(reader).unwrap() - SENT_AT
}

#[test]
fn a_busy_flow_channel_or_loop_delays_a_socket_no_more_than_tokios_channel() {
    let loads: [Load; 5] = [
        |work| {
            async move {
                let (sender, mut receiver) = mpsc::unbounded_channel();
                while sender.send(()).is_ok() && receiver.recv().await.is_some() {
                    work();
                }
            }
            .boxed()
        },
        |work| flow::iter(0_u64..).for_each(move |_| work()).boxed(),
        |work| flow::iter(0_u64..).buffer(8).for_each(move |_| work()).boxed(),
        |work| {
            async move {
                let (sender, receiver) = channel::unbounded();
                while sender.try_send(()).is_ok() && receiver.recv().await.is_ok() {
                    work();
                }
            }
            .boxed()
        },
        |work| {
            async move {
                loop {
                    yield_now().await;
                    work();
                }
            }
            .boxed()
        },
    ];
    // A flow's turn is 128 values or 20 µs, whichever is longer, and the reader waits for under three turns.
    for (nanos, turn) in [(200, 128), (50, 4 * 128)] {
        let cost = Duration::from_nanos(nanos);
        for (index, load) in loads.into_iter().enumerate() {
            for in_child in [false, true] {
                let values =
                    within_time_limit(move || values_before_a_socket_is_read(in_child, cost, load));
                assert!(
                    values <= 3 * turn,
                    "load {index}, in a child: {in_child}, took {values} values of {cost:?}"
                );
            }
        }
    }
}

#[test]
fn a_busy_flow_in_another_crates_set_lets_a_socket_be_read() {
    let load: Load = |work| {
        let busy = flow::iter(0_u64..).for_each(move |_| work());
        FuturesUnordered::from_iter([busy]).collect().boxed()
    };
    let cost = Duration::from_micros(20);
    let values = within_time_limit(move || values_before_a_socket_is_read(false, cost, load));
    assert!(values <= 4 * 128, "it took {values} values");
}
