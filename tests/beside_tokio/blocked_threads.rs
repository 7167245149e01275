//! A child that blocks its thread holds up no more than a task of tokio's would.

use std::sync::{Arc, Barrier, mpsc};

use coscope::{OwnedScope, blocking, join, run_blocking, scope, yield_now};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::block_in_place;

use crate::support::{ms, own_process, within_time_limit};
use crate::{Idiom, runtime};

const TWO_SLOTS: [(&str, &str); 1] = [("COSCOPE_CPU_THREADS", "2")];

#[test]
fn children_in_block_in_place_do_not_keep_the_pool_from_the_one_that_they_wait_for() {
    own_process::run_with(&TWO_SLOTS, || {
        for children in [3, 12] {
            let all = Arc::new(Barrier::new(children));
            let meet = |all: Arc<Barrier>| async move {
                yield_now().await;
                block_in_place(|| _ = all.wait());
            };
            run_blocking(scope(async |s| {
                (0..children).for_each(|_| _ = s.launch(meet(all.clone())))
            }));
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn no_more_children_compute_than_there_are_slots_while_others_sleep_and_after() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::time::Instant;

    own_process::run_with(&TWO_SLOTS, || {
        let owner = OwnedScope::with_context(coscope::Dispatcher::cpu());
        let peak_of_computations = || {
            let counts = Arc::new([0, 0].map(AtomicUsize::new));
            let compute = |counts: Arc<[AtomicUsize; 2]>| async move {
                let ([running, peak], began) = (&*counts, Instant::now());
                peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                while began.elapsed() < ms(50) {}
                running.fetch_sub(1, SeqCst);
            };
            let jobs = [(); 6].map(|()| owner.launch(compute(counts.clone())));
            jobs.into_iter().for_each(|job| run_blocking(job.join()));
            counts[1].load(SeqCst)
        };
        let gate = Arc::new(Barrier::new(4));
        for gate in vec![gate.clone(); 3] {
            owner.launch(async move { block_in_place(|| _ = (gate.wait(), gate.wait())) });
        }
        gate.wait();
        assert!(peak_of_computations() <= 2);
        gate.wait();
        run_blocking(owner.join());
        assert!(peak_of_computations() <= 2);
    });
}

/// Among `crowd` quick tasks, one wakes a plain task and the next blocks until that has run.
fn plain_task_runs_while_its_wakers_sibling_blocks(idiom: Idiom, crowd: usize) -> bool {
    let runtime = runtime(2);
    let ((wake, woken), (ran, has_run)) = (oneshot::channel(), mpsc::channel());
    let (is_waiting, waiting) = mpsc::channel();
    runtime.spawn(async move {
        is_waiting.send(()).unwrap();
        woken.map(|_| ran.send(())).await
    });
    waiting.recv().unwrap();
    let (tell, verdict) = mpsc::channel();
    let quick = || (0..crowd).map(|_| async {}.boxed());
    let pair: [BoxFuture<'_, ()>; 2] = [
        async { wake.send(()).unwrap() }.boxed(),
        async move { tell.send(has_run.recv_timeout(ms(10_000)).is_ok()).unwrap() }.boxed(),
    ];
    let tasks: Vec<_> = quick().chain(pair).chain(quick()).collect();
    // Launched from outside, so that the pair is in nobody's LIFO slot.
    let (_entered, owner) = (runtime.enter(), runtime.block_on(async { OwnedScope::new() }));
    tasks.into_iter().for_each(|task| match idiom {
        Idiom::Tokio => _ = tokio::spawn(task),
        Idiom::Coscope => _ = owner.launch(task),
    });
    verdict.recv().unwrap()
}

#[test]
fn a_plain_task_that_one_child_wakes_does_not_wait_for_the_next() {
    for idiom in [Idiom::Tokio, Idiom::Coscope] {
        // Some of these put the end of a batch between the two.
        for crowd in (0..200).chain([1000; 5]) {
            let ran = within_time_limit(move || {
                plain_task_runs_while_its_wakers_sibling_blocks(idiom, crowd)
            });
            assert!(ran, "{idiom:?} among {crowd}");
        }
    }
}

#[test]
fn nested_blocking_calls_end_although_their_callers_fill_the_quota() {
    own_process::run_with(&[("COSCOPE_IO_THREADS", "2")], || {
        let both = Arc::new(Barrier::new(2));
        let call = |both: Arc<Barrier>| {
            blocking(move || (both.wait(), Handle::current().block_on(blocking(|| 1))).1)
        };
        assert_eq!(runtime(2).block_on(join((call(both.clone()), call(both)))), (1, 1));
    });
}
