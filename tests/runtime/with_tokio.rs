//! Living with tokio: its services, its clock, its budget and its end.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use coscope::{
    Dispatcher, JobState, OwnedScope, blocking, defer_cancellation, delay, finally, race,
    run_blocking, scope, time, with_dispatcher, with_timeout, yield_now,
};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::task::{block_in_place, coop};

use crate::support::{Log, ms, panic_message};
use crate::{Host, alone, block_until};

async fn use_tokio() -> std::io::Result<u8> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut client = TcpStream::connect(listener.local_addr()?).await?;
    let server = tokio::spawn(async move {
        let (mut peer, _) = listener.accept().await?;
        let byte = peer.read_u8().await?;
        peer.write_u8(byte + 1).await
    });
    tokio::time::sleep(ms(1)).await;
    client.write_u8(block_in_place(|| 41)).await?;
    server.await??;
    client.read_u8().await
}

#[test]
fn sockets_timers_spawn_and_block_in_place_work_on_cpu_and_io() {
    for host in [Host::RunBlocking, Host::MultiThread, Host::CurrentThread] {
        host.run(scope(async move |s| {
            let runtime = Handle::current().id();
            for dispatcher in [Dispatcher::cpu(), Dispatcher::io()] {
                let child = async { (use_tokio().await.unwrap(), Handle::current().id()) };
                assert_eq!(s.with(dispatcher).spawn(child).await, (42, runtime), "{host:?}");
            }
        }));
    }
}

#[test]
fn children_stay_on_the_thread_of_a_current_thread_runtime() {
    Host::CurrentThread.run(scope(async |s| {
        let thread = || std::thread::current().id();
        let child = s.spawn(async move { (blocking(thread).await == thread(), thread()) });
        assert_eq!(child.await, (false, thread()));
    }));
}

#[test]
fn children_in_block_in_place_do_not_stall_their_siblings() {
    Host::MultiThread.run(async {
        const CHILDREN: usize = 8;
        let arrived = Arc::new(AtomicUsize::new(0));
        let meet = |arrived: Arc<AtomicUsize>| async move {
            arrived.fetch_add(1, SeqCst);
            block_in_place(|| block_until(|| arrived.load(SeqCst) == CHILDREN));
        };
        scope(async |s| (0..CHILDREN).for_each(|_| drop(s.launch(meet(arrived.clone()))))).await;
        assert_eq!(arrived.load(SeqCst), CHILDREN);
    });
}

#[test]
fn delays_and_timeouts_follow_a_paused_clock() {
    Host::Paused.run(async {
        let (log, start) = (Log::new(), tokio::time::Instant::now());
        let body = finally(log.after(3_600_000, "body"), log.after(500, "cleanup"));
        assert!(with_timeout(ms(60_000), body).await.is_err());
        assert_eq!(log.timed(), ["cleanup@60500"]);
        assert_eq!(start.elapsed(), ms(60_500));
    });
}

#[test]
fn a_paused_clock_does_not_jump_over_work_on_cpu_or_io() {
    Host::Paused.run(async {
        let start = time::now();
        for dispatcher in [Dispatcher::cpu(), Dispatcher::io()] {
            let work = with_dispatcher(dispatcher, async {
                for _ in 0..3 {
                    std::thread::sleep(ms(10));
                    yield_now().await;
                }
                delay(ms(1000)).await;
            });
            assert_eq!(with_timeout(Duration::from_secs(100), work).await, Ok(()));
        }
        assert_eq!(time::now() - start, ms(2000));
    });
}

async fn spend_budget(units: usize) {
    for _ in 0..units {
        coop::consume_budget().await;
    }
}

#[test]
fn a_child_that_spends_its_budget_is_polled_once_for_each_refill() {
    for host in [Host::MultiThread, Host::CurrentThread] {
        host.run(scope(async |s| {
            let child = s.spawn(async {
                let (mut spending, mut polls) = (pin!(spend_budget(12_800)), 0);
                poll_fn(|cx| {
                    polls += 1;
                    spending.as_mut().poll(cx).map(|()| polls)
                })
                .await
            });
            let polls = child.await;
            assert!((100..=102).contains(&polls), "{polls} polls");
        }));
    }
}

#[test]
fn a_spent_budget_does_not_get_a_holder_dropped() {
    for host in [Host::MultiThread, Host::CurrentThread] {
        host.run(async move {
            let log = Log::new();
            // A borrowing shield is not passed on, so it records nothing if it is dropped.
            let shielded = FuturesUnordered::from_iter([defer_cancellation(async {
                spend_budget(5000).await;
                log.push("finished");
            })]);
            let mut shielded = pin!(shielded.count());
            let loser = async {
                assert!(futures_util::poll!(&mut shielded).is_pending());
                // From here on the budget is always spent before the holder's turn comes.
                let behind_budget = coop::cooperative(&mut shielded);
                futures_util::join!(spend_budget(1000), behind_budget);
                pending().await
            };
            race((loser, yield_now())).await;
            assert_eq!(log.texts(), ["finished"], "{host:?}");
        });
    }
}

#[test]
fn jobs_that_outlive_their_runtime_are_cancelled() {
    for host in [Host::MultiThread, Host::CurrentThread, Host::Paused] {
        alone(move || {
            let (runtime, dropped) = (host.tokio(), Arc::new(()));
            let (report, reports) = mpsc::channel();
            let handler = coscope::FailureHandler::new(move |failure| {
                report.send(failure.to_string()).unwrap();
            });
            let owner = runtime.block_on(async { OwnedScope::with_context(handler) });
            let child = |busy: bool| {
                let captured = dropped.clone();
                owner.launch(async move {
                    let _captured = captured;
                    loop {
                        if busy { yield_now().await } else { pending().await }
                    }
                })
            };
            let jobs = [child(false), child(true)];
            runtime.block_on(tokio::task::yield_now());
            drop(runtime);
            run_blocking(owner.join());
            for job in jobs {
                assert_eq!(job.state(), JobState::Cancelled, "{host:?}");
            }
            assert_eq!(Arc::strong_count(&dropped), 1);
            assert_eq!(reports.try_iter().next(), None, "{host:?}");
        });
    }
}

#[test]
fn run_blocking_completes_in_every_worker_of_a_multi_thread_runtime() {
    Host::MultiThread.run(scope(async |s| {
        let nested = |n| async move {
            let task = tokio::spawn(async move { n });
            run_blocking(task).unwrap()
        };
        assert_eq!(coscope::await_all((0..4).map(|n| s.spawn(nested(n)))).await, [0, 1, 2, 3]);
    }));
}

#[test]
fn run_blocking_names_the_remedy_where_it_could_deadlock() {
    for host in [Host::RunBlocking, Host::CurrentThread] {
        host.run(async {
            let message = panic_message(async { run_blocking(async {}) }).await;
            assert!(message.contains("move the call into `coscope::blocking`"), "{message}");
            assert_eq!(blocking(|| run_blocking(async { 7 })).await, 7);
        });
    }
}
