//! The limits of the shared pool, and what happens when its threads are stuck.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use coscope::{
    Dispatcher, Spawner, await_all, blocking, delay, is_active, join, run_blocking, scope,
    with_timeout,
};

use crate::support::ms;
use crate::{Host, block_until, cpu_slots};

fn io_quota() -> usize {
    cpu_slots().max(64)
}

/// Counts the threads that are inside at once.
#[derive(Default)]
struct Room {
    inside: AtomicUsize,
    peak: AtomicUsize,
    open: AtomicBool,
}

impl Room {
    fn visit(&self, stay: impl FnOnce()) {
        self.peak.fetch_max(self.inside.fetch_add(1, SeqCst) + 1, SeqCst);
        stay();
        self.inside.fetch_sub(1, SeqCst);
    }

    /// Launches more blocking visitors than `limit`, and waits until `limit` of them are inside.
    fn fill(s: &Spawner, dispatcher: Dispatcher, limit: usize) -> Arc<Self> {
        let room = Arc::new(Self::default());
        for _ in 0..limit + 8 {
            let room = room.clone();
            // The pool relieves a thread of `cpu` that sleeps, so those compute.
            let computes = dispatcher == Dispatcher::cpu();
            let visitor = async move {
                room.visit(|| {
                    while computes && !room.open.load(SeqCst) {
                        std::thread::yield_now();
                    }
                    block_until(|| room.open.load(SeqCst));
                });
            };
            s.with(dispatcher.clone()).launch(visitor);
        }
        block_until(|| room.peak.load(SeqCst) >= limit);
        room
    }
}

#[test]
fn cpu_and_io_each_reach_their_limit_and_no_more_while_the_other_is_full() {
    let (cpu, io) = ((Dispatcher::cpu(), cpu_slots()), (Dispatcher::io(), io_quota()));
    for order in [[cpu.clone(), io.clone()], [io, cpu]] {
        Host::RunBlocking.run(async {
            let rooms = scope(async |s| {
                let rooms = order.map(|(on, limit)| (Room::fill(&s, on, limit), limit));
                // Time for a visitor that should not get in.
                delay(ms(100)).await;
                rooms.iter().for_each(|(room, _)| room.open.store(true, SeqCst));
                rooms
            });
            for (room, limit) in rooms.await {
                assert_eq!(room.peak.load(SeqCst), limit);
            }
        });
    }
}

/// Runs `children` coroutines on `cpu` that each make `calls` blocking calls.
async fn peak_of_calls(children: usize, calls: usize, stay: fn(&Room)) -> usize {
    let room = Arc::new(Room::default());
    let caller = |room: Arc<Room>| async move {
        for _ in 0..calls {
            let room = room.clone();
            blocking(move || room.visit(|| stay(&room))).await;
        }
    };
    scope(async |s| (0..children).for_each(|_| drop(s.launch(caller(room.clone()))))).await;
    room.peak.load(SeqCst)
}

#[test]
fn blocking_calls_from_cpu_children_reach_the_io_limit_and_no_more() {
    Host::RunBlocking.run(async {
        let until_full = |room: &Room| block_until(|| room.peak.load(SeqCst) >= io_quota());
        assert_eq!(peak_of_calls(io_quota() * 2, 2, until_full).await, io_quota());
    });
}

#[test]
fn short_blocking_calls_overlap_beyond_the_cpu_slots() {
    Host::RunBlocking.run(async {
        let peak = peak_of_calls(64, 100, |_| std::thread::sleep(Duration::from_micros(500))).await;
        assert!(peak >= 16, "only {peak} at once");
    });
}

/// No further call comes, so only the monitor can free those behind the first.
#[test]
fn calls_from_a_place_that_has_been_quick_can_wait_for_one_another() {
    let visit = |room: Arc<Room>, crowd: usize| {
        blocking(move || room.visit(|| block_until(|| room.peak.load(SeqCst) >= crowd)))
    };
    for host in [Host::MultiThread, Host::CurrentThread, Host::RunBlocking] {
        host.run(async move {
            for crowd in [2, 9, 40] {
                let room = Arc::new(Room::default());
                for _ in 0..100 {
                    visit(room.clone(), 1).await;
                }
                join(Vec::from_iter((0..crowd).map(|_| visit(room.clone(), crowd)))).await;
                assert_eq!(room.peak.load(SeqCst), crowd, "{host:?}");
            }
        });
    }
}

#[test]
fn a_blocking_call_is_cancelled_while_it_waits_for_a_full_io() {
    Host::RunBlocking.run(scope(async |s| {
        let room = Room::fill(&s, Dispatcher::io(), io_quota());
        let queued = with_timeout(ms(10), blocking(|| "ran")).await;
        room.open.store(true, SeqCst);
        assert_eq!(queued.ok(), None);
    }));
}

#[test]
fn a_timeout_stops_children_that_spin_on_every_worker() {
    for host in [Host::RunBlocking, Host::MultiThread, Host::CurrentThread] {
        host.run(async move {
            let spinners = scope(async |s| {
                for _ in 0..cpu_slots() * 2 {
                    s.launch(async { block_until(|| !is_active()) });
                }
            });
            assert_eq!(with_timeout(ms(50), spinners).await.ok(), None, "{host:?}");
        });
    }
}

#[test]
fn work_launched_by_a_stuck_worker_is_run_by_another() {
    Host::RunBlocking.run(scope(async |s| {
        let stuck = scope(async |s| {
            let child = s.spawn(async { std::thread::current().id() });
            block_until(|| child.is_finished());
            assert_ne!(std::thread::current().id(), child.await);
        });
        s.launch(stuck);
    }));
}

#[test]
fn work_woken_by_a_stuck_worker_is_run_by_another() {
    for dispatcher in [Dispatcher::cpu(), Dispatcher::io()] {
        Host::RunBlocking.run(scope(async |s| {
            let (sender, receiver) = tokio::sync::oneshot::channel();
            let woken = s.with(dispatcher).spawn(receiver);
            // Lets it suspend, and the pool go idle.
            delay(ms(30)).await;
            s.launch(async move {
                sender.send(7).unwrap();
                block_until(|| woken.is_finished());
                assert_eq!(woken.await, Ok(7));
            });
        }));
    }
}

#[test]
fn run_blocking_completes_in_every_worker_at_once() {
    Host::RunBlocking.run(scope(async |s| {
        let callers = cpu_slots() * 3;
        let arrived = Arc::new(AtomicUsize::new(0));
        let nested = |n: usize, arrived: Arc<AtomicUsize>| async move {
            run_blocking(scope(async |s| {
                arrived.fetch_add(1, SeqCst);
                block_until(|| arrived.load(SeqCst) == callers);
                s.spawn(async move { n }).await
            }))
        };
        let values = await_all((0..callers).map(|n| s.spawn(nested(n, arrived.clone())))).await;
        assert_eq!(values, Vec::from_iter(0..callers));
    }));
}

#[test]
fn work_on_a_stuck_worker_is_run_even_if_the_others_are_never_idle() {
    Host::RunBlocking.run(scope(async |s| {
        let (spinning, done) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        for _ in 0..cpu_slots() * 2 {
            let (spinning, done) = (spinning.clone(), done.clone());
            s.launch(async move {
                spinning.fetch_add(1, SeqCst);
                while !done.load(SeqCst) {
                    coscope::yield_now().await;
                }
            });
        }
        block_until(|| spinning.load(SeqCst) == cpu_slots() * 2);
        let siblings = s.spawner();
        s.launch(async move {
            let finish = done.clone();
            siblings.launch(async move { finish.store(true, SeqCst) });
            block_until(|| done.load(SeqCst));
        });
    }));
}
