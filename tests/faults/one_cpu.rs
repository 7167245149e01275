//! With one CPU, a thread that spins or waits for another must let that one run.

use std::process::{self, Command};
use std::sync::{Arc, Barrier};
use std::{fs, thread};

use coscope::sync::Mutex;
use coscope::{
    await_all, blocking, channel, is_active, run_blocking, scope, with_timeout, yield_now,
};

use crate::support::{ms, own_process};

fn on_one_cpu(test: impl Future<Output = ()> + Send + 'static) {
    own_process::run(|| {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        let first = allowed.unwrap().trim().split(['-', ',']).next().unwrap();
        let arguments = ["--all-tasks", "--cpu-list", "--pid", first, &process::id().to_string()];
        let output = Command::new("taskset").args(arguments).output();
        assert!(output.expect("this test needs util-linux's taskset").status.success());
        assert_eq!(thread::available_parallelism().unwrap().get(), 1);
        run_blocking(test);
    });
}

#[test]
fn the_pool_still_runs_two_coroutines_at_once() {
    on_one_cpu(scope(async |s| {
        let both = Arc::new(Barrier::new(2));
        let meet = |both: Arc<Barrier>| s.spawn(async move { both.wait().is_leader() });
        let (first, second) = (meet(both.clone()), meet(both));
        assert_ne!(first.await, second.await);
    }));
}

#[test]
fn a_timeout_stops_children_that_spin() {
    let spinners = scope(async |s| {
        for _ in 0..4 {
            s.launch(async { while is_active() {} });
        }
    });
    on_one_cpu(async { assert!(with_timeout(ms(50), spinners).await.is_err()) });
}

#[test]
fn contended_locks_channels_and_hops_lose_nothing() {
    on_one_cpu(scope(async |s| {
        let (tickets, (sender, receiver)) = (Arc::new(Mutex::new(0..)), channel::bounded(1));
        let producers = Vec::from_iter((0..8).map(|_| {
            let (tickets, sender) = (tickets.clone(), sender.clone());
            s.spawn(async move {
                for _ in 0..500 {
                    let mut tickets = tickets.lock().await;
                    yield_now().await;
                    let ticket = tickets.next().unwrap();
                    drop(tickets);
                    sender.send(blocking(move || ticket).await).await.unwrap();
                }
            })
        }));
        drop(sender);
        let consumer = blocking(move || {
            Vec::<u32>::from_iter(std::iter::from_fn(|| receiver.recv_blocking().ok()))
        });
        let mut received = consumer.await;
        await_all(producers).await;
        received.sort_unstable();
        assert_eq!(received, Vec::from_iter(0..4000));
    }));
}
