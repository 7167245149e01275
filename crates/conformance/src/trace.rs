//! What a run records, and when.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use coscope::{delay, time};
use web_time::Instant;

use crate::case::Event;

#[derive(Clone)]
pub(crate) struct Trace {
    start: Instant,
    events: Arc<Mutex<Vec<Event>>>,
}

impl Trace {
    pub(crate) fn begin() -> Self {
        Self { start: time::now(), events: Arc::default() }
    }

    /// Gives the events in the order that cases list them.
    pub(crate) fn end(self, result: Result<(), String>) -> Vec<Event> {
        self.record(result.map_or_else(|tag| format!("failed {tag}"), |()| "done".to_owned()));
        let mut events = std::mem::take(&mut *self.events.lock().unwrap());
        events.sort();
        events
    }

    pub(crate) fn record(&self, text: String) {
        let millis = (time::now() - self.start).as_millis().try_into().unwrap_or(u64::MAX);
        self.events.lock().unwrap().push((millis, text));
    }

    /// What a collector does with a value.
    pub(crate) async fn record_and_wait(&self, text: String, ms: u64) {
        self.record(text);
        delay(Duration::from_millis(ms)).await;
    }
}
