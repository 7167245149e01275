//! Upkeep that sleeps between its rounds. It has a thread, or in the browser a task.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

/// `work` may await only [`sleep`]. If the system refuses a thread, it never runs.
pub(crate) fn spawn<F: Future<Output = ()> + 'static>(name: &str, work: fn() -> F) {
    let run = move || _ = pin!(work()).poll(&mut Context::from_waker(Waker::noop()));
    let _ = std::thread::Builder::new().name(name.into()).spawn(run);
}

pub(crate) async fn sleep(duration: Duration) {
    std::thread::sleep(duration);
}
