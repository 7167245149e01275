//! What a run records, and when.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use coscope::test::Test;
use coscope::{delay, time};

use crate::case::Event;

#[derive(Clone)]
pub(crate) struct Trace {
    start: Instant,
    events: Arc<Mutex<Vec<Event>>>,
}

impl Trace {
    /// Runs a case in virtual time, under the schedule of `seed` if there is one. Gives the events in
    /// the order that cases list them, or `None` after a panic.
    pub(crate) fn of<Fut>(seed: Option<u64>, run: impl FnOnce(Self) -> Fut) -> Option<Vec<Event>>
    where
        Fut: Future<Output = Result<(), String>>,
    {
        let events = Arc::new(Mutex::new(Vec::new()));
        let recording = async {
            let trace = Self { start: time::now(), events: events.clone() };
            trace.record(match run(trace.clone()).await {
                Ok(()) => "done".to_owned(),
                Err(tag) => format!("failed {tag}"),
            });
        };
        let test = seed.into_iter().fold(Test::new(), Test::seed);
        catch_unwind(AssertUnwindSafe(|| test.run(recording))).ok()?;
        let mut events = std::mem::take(&mut *events.lock().unwrap());
        events.sort();
        Some(events)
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
