//! What the test suites share.
#![allow(dead_code, reason = "each suite uses a part of it")]

pub(crate) mod own_process;
mod runner;
pub(crate) mod work;

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use coscope::{FailureHandler, time};

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Events in the order that they happened, each as `text@milliseconds` since the log was made.
#[derive(Clone)]
pub(crate) struct Log {
    start: Instant,
    events: Arc<Mutex<Vec<(String, u128)>>>,
}

impl Log {
    pub(crate) fn new() -> Self {
        Self { start: time::now(), events: Arc::default() }
    }

    pub(crate) fn elapsed_ms(&self) -> u128 {
        (time::now() - self.start).as_millis()
    }

    pub(crate) fn push(&self, text: impl Into<String>) {
        let event = (text.into(), self.elapsed_ms());
        self.events.lock().unwrap().push(event);
    }

    /// For virtual time.
    pub(crate) fn timed(&self) -> Vec<String> {
        self.events.lock().unwrap().iter().map(|(text, at)| format!("{text}@{at}")).collect()
    }

    /// For real time, where only the order is certain.
    pub(crate) fn texts(&self) -> Vec<String> {
        self.events.lock().unwrap().iter().map(|(text, _)| text.clone()).collect()
    }

    /// Waits, and then records `text`.
    pub(crate) fn after(&self, millis: u64, text: &str) -> impl Future<Output = ()> + Send + use<> {
        let (log, text) = (self.clone(), text.to_owned());
        async move {
            coscope::delay(ms(millis)).await;
            log.push(text);
        }
    }

    /// Records `text` when the result is dropped.
    pub(crate) fn on_drop(&self, text: &str) -> OnDrop {
        OnDrop(self.clone(), text.to_owned())
    }

    /// Records `handled X` for a `&str` error or a panic with the message `X`.
    pub(crate) fn handler(&self) -> FailureHandler {
        let log = self.clone();
        FailureHandler::new(move |failure| {
            let panic = failure.as_panic().map(|panic| panic.message());
            let text = panic.or_else(|| failure.downcast_ref::<&str>().copied());
            log.push(format!("handled {}", text.map_or_else(|| failure.to_string(), Into::into)));
        })
    }
}

pub(crate) struct OnDrop(Log, String);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.push(self.1.clone());
    }
}

/// Runs a test that uses real threads or real time, and fails it if it hangs.
pub(crate) fn within_time_limit<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    const LIMIT: Duration = Duration::from_secs(120);
    let (done, waiting) = mpsc::channel::<()>();
    let thread = std::thread::spawn(move || {
        let _done = done;
        test()
    });
    assert_ne!(waiting.recv_timeout(LIMIT), Err(RecvTimeoutError::Timeout), "the test hung");
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// The message of the panic that `future` must end with.
pub(crate) async fn panic_message<T>(future: impl Future<Output = T>) -> String {
    let caught = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(future)).await;
    let payload = caught.err().expect("it should have panicked");
    let text = payload.downcast_ref::<&str>().map(|text| text.to_string());
    text.or_else(|| payload.downcast_ref().cloned()).expect("the payload should be text")
}

/// Runs `body`, and checks that it has exactly `count` launches refused, for a reason with `why` in it.
pub(crate) async fn refusing<T>(count: usize, why: &str, body: impl Future<Output = T>) -> T {
    let log = Log::new();
    let output = coscope::with_context(log.handler(), body).await;
    let reports = log.texts();
    assert_eq!(reports.len(), count, "{reports:?}");
    let is_refusal = |report: &String| report.contains(&format!("never ran: its scope {why}"));
    assert!(reports.iter().all(is_refusal), "{reports:?}");
    output
}
