//! A branch that is ready is not overtaken by a later one, however much the task has done in its poll.

use std::future::{pending, ready};
use std::pin::pin;

use coscope::select::{Selected, on_timeout, select};
use coscope::sync::Mutex;
use coscope::{channel, race, run_blocking, scope};
use futures_util::FutureExt;
use futures_util::future::Either;
use tokio::sync::mpsc;

use crate::runtime;
use crate::support::{ms, within_time_limit};

const QUEUED: usize = 1000;

fn ours() -> (channel::Sender<usize>, channel::Receiver<usize>) {
    let (sender, receiver) = channel::unbounded();
    (0..QUEUED).for_each(|it| sender.try_send(it).unwrap());
    (sender, receiver)
}

fn tokios() -> (mpsc::UnboundedSender<usize>, mpsc::UnboundedReceiver<usize>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (0..QUEUED).for_each(|it| sender.send(it).unwrap());
    (sender, receiver)
}

/// Runs it as the body of `block_on`, in a tokio task, in a child inside tokio, and on the pool.
fn everywhere<F: Future<Output = ()> + Send + 'static>(test: fn() -> F) {
    within_time_limit(move || {
        let in_child = || scope(async |s| drop(s.launch(test())));
        for runtime in [runtime(0), runtime(2)] {
            runtime.block_on(test());
            runtime.block_on(runtime.spawn(test())).unwrap();
            runtime.block_on(in_child());
        }
        run_blocking(in_child());
    });
}

/// Checks that `$takes` is true until the queue is empty.
macro_rules! drains {
    ($takes:expr) => {
        for taken in 0..QUEUED {
            assert!($takes, "{} after {taken}", stringify!($takes));
        }
    };
}

#[test]
fn in_a_select_or_a_race() {
    everywhere(|| async {
        let (_open, queue) = ours();
        drains!(matches!(select((queue.recv(), ready(()))).await, Selected::First(_)));
        let (_open, queue) = ours();
        drains!(race((queue.recv().map(|_| true), ready(false))).await);
        let (_open, queue) = ours();
        drains!(
            race([Either::Left(queue.recv().map(|_| true)), Either::Right(ready(false))]).await
        );
        let (_open, mut queue) = tokios();
        drains!(matches!(select((queue.recv(), ready(()))).await, Selected::First(_)));
        let (_open, mut queue) = tokios();
        drains!(race((pending(), queue.recv().map(|_| true), ready(false))).await);
        let free = Mutex::new(());
        drains!(matches!(select((free.lock(), on_timeout(ms(0)))).await, Selected::First(_)));
    });
}

#[test]
fn but_a_busy_loop_of_selects_lets_the_next_branch_run() {
    everywhere(|| async {
        let (free, (_open, mut queue)) = (Mutex::new(()), tokios());
        let flood = async {
            loop {
                tokio::select! { _ = free.lock() => {} }
                race((free.lock().map(drop), pending())).await;
            }
        };
        tokio::select! { biased; () = flood => {}, _ = queue.recv() => {} }
    });
}

#[test]
fn and_a_loop_that_looks_at_a_kept_race_still_yields() {
    everywhere(|| async {
        let (free, (_open, mut queue)) = (Mutex::new(()), tokios());
        let mut stop = pin!(race((pending::<()>(), pending())));
        let flood = async {
            while queue.recv().now_or_never().is_some() {}
            for _ in 0..QUEUED {
                futures_util::future::select(&mut stop, pin!(free.lock())).await;
            }
        };
        assert!(futures_util::poll!(pin!(flood)).is_pending());
    });
}
