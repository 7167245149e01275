//! Runs a case's steps, through coscope's public API only.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use coscope::channel::{Builder, Closed, Receiver, Sender};
use coscope::select::{Selected, any, on_timeout, select};
use coscope::sync::{self, Semaphore};
use coscope::test::run_test;
use coscope::{
    FailureHandler, Job, delay, finally, non_cancellable, time, try_scope, try_supervisor_scope,
    with_context, with_timeout,
};

use crate::case::{Block, Case, Event, Step};

/// The error is the tag of a `fail` step.
type Run = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

/// Gives the events in the order that cases list them.
pub(crate) fn trace(case: &Case) -> Vec<Event> {
    let events = Arc::new(Mutex::new(Vec::new()));
    run_test(async {
        let trace = Trace {
            start: time::now(),
            events: events.clone(),
            shared: Arc::new(Shared::new(case)),
        };
        let for_handler = trace.clone();
        let handler = FailureHandler::new(move |failure| match failure.downcast_ref::<String>() {
            Some(tag) => for_handler.record(format!("handled {tag}")),
            None => for_handler.record(failure.to_string()),
        });
        match with_context(handler, trace.block(&case.steps)).await {
            Ok(()) => trace.record("done".to_owned()),
            Err(tag) => trace.record(format!("failed {tag}")),
        }
    });
    let mut events = std::mem::take(&mut *events.lock().unwrap());
    events.sort();
    events
}

/// What a run's steps contend for. Both ends of each channel live as long as the run.
struct Shared {
    channels: Vec<(Sender<i64>, Receiver<i64>)>,
    mutex: sync::Mutex<()>,
    permits: Semaphore,
}

impl Shared {
    fn new(case: &Case) -> Self {
        let channels = case
            .channels
            .iter()
            .map(|&(capacity, policy)| Builder::new(capacity).on_overflow(policy.into()).build());
        Self {
            channels: channels.collect(),
            mutex: sync::Mutex::new(()),
            permits: Semaphore::new(2),
        }
    }
}

#[derive(Clone)]
struct Trace {
    start: Instant,
    events: Arc<Mutex<Vec<Event>>>,
    shared: Arc<Shared>,
}

impl Trace {
    fn record(&self, text: String) {
        let millis = (time::now() - self.start).as_millis().try_into().unwrap_or(u64::MAX);
        self.events.lock().unwrap().push((millis, text));
    }

    fn record_received(&self, tag: &str, received: Result<i64, Closed>) {
        self.record(match received {
            Ok(value) => format!("{tag} got {value}"),
            Err(_) => format!("{tag} closed"),
        });
    }

    fn block(&self, steps: &Block) -> Run {
        let (trace, steps) = (self.clone(), steps.clone());
        Box::pin(try_scope(async move |s| trace.steps(&steps, |child| s.launch(child)).await))
    }

    fn supervisor(&self, steps: &Block) -> Run {
        let (trace, steps) = (self.clone(), steps.clone());
        Box::pin(try_supervisor_scope(async move |s| {
            trace.steps(&steps, |child| s.launch(child)).await
        }))
    }

    async fn steps(&self, steps: &[Step], launch: impl Fn(Run) -> Job) -> Result<(), String> {
        let Shared { channels, mutex, permits } = &*self.shared;
        let mut jobs = HashMap::new();
        let job = |jobs: &HashMap<&String, Job>, name: &String| match jobs.get(name) {
            Some(job) => job.clone(),
            None => panic!("this block has launched no child named {name}"),
        };
        for step in steps {
            match step {
                Step::Delay(ms) => delay(Duration::from_millis(*ms)).await,
                Step::Log(text) => self.record(text.clone()),
                Step::Fail(tag) => return Err(tag.clone()),
                Step::Launch(name, block) => drop(jobs.insert(name, launch(self.block(block)))),
                Step::Cancel(name) => job(&jobs, name).cancel(),
                Step::Join(name) => job(&jobs, name).join().await,
                Step::Scope(block) => self.block(block).await?,
                Step::Supervisor(block) => self.supervisor(block).await?,
                Step::Try(block) => {
                    if let Err(tag) = self.block(block).await {
                        self.record(format!("caught {tag}"));
                    }
                }
                Step::Timeout(tag, ms, block) => {
                    match with_timeout(Duration::from_millis(*ms), self.block(block)).await {
                        Ok(result) => result?,
                        Err(_) => self.record(format!("{tag} timed out")),
                    }
                }
                Step::Finally(block, cleanup) => {
                    finally(self.block(block), self.block(cleanup)).await?
                }
                Step::Shield(block) => non_cancellable(self.block(block)).await?,
                Step::Lock(block) => {
                    let _guard = mutex.lock().await;
                    self.block(block).await?
                }
                Step::Permit(block) => permits.with_permit(self.block(block)).await?,
                Step::Send(channel, value) => match channels[*channel].0.send(*value).await {
                    Ok(()) => self.record(format!("sent {value}")),
                    Err(_) => self.record(format!("refused {value}")),
                },
                Step::Recv(tag, channel) => {
                    self.record_received(tag, channels[*channel].1.recv().await)
                }
                Step::Select(tag, from, ms) => {
                    let receives = any(from.iter().map(|&channel| channels[channel].1.on_recv()));
                    match select((receives, on_timeout(Duration::from_millis(*ms)))).await {
                        Selected::First((_, received)) => self.record_received(tag, received),
                        Selected::Second(()) => self.record(format!("{tag} idle")),
                    }
                }
                Step::Close(channel) => _ = channels[*channel].0.close(),
            }
        }
        Ok(())
    }
}
