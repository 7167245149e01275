//! Runs a case's steps, through coscope's public API only.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use coscope::channel::{Builder, Closed, Receiver, Sender};
use coscope::flow::{Flow, MutableSharedFlow, MutableStateFlow, Never, SharedBuilder};
use coscope::policy::Launches;
use coscope::select::{Selected, any, on_timeout, select};
use coscope::sync::{self, Semaphore};
use coscope::{
    FailureHandler, Job, Scope, delay, finally, non_cancellable, try_scope, try_supervisor_scope,
    with_context, with_timeout,
};

use crate::case::{Block, Case, Step};
use crate::trace::Trace;

/// The error is the tag of a `fail` step.
type Run = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

/// How a program launches. The trace is the same either way.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Children {
    Owned,
    Borrowed,
}

pub(crate) async fn run(
    case: &Case,
    steps: &Block,
    children: Children,
    trace: Trace,
) -> Result<(), String> {
    let program = Program { trace: trace.clone(), children, shared: Arc::new(Shared::new(case)) };
    let handler = FailureHandler::new(move |failure| match failure.downcast_ref::<String>() {
        Some(tag) => trace.record(format!("handled {tag}")),
        None => trace.record(failure.to_string()),
    });
    with_context(handler, program.block(steps)).await
}

/// What a run's steps contend for. Both ends of each channel live as long as the run.
struct Shared {
    channels: Vec<(Sender<i64>, Receiver<i64>)>,
    mutex: sync::Mutex<()>,
    permits: Semaphore,
    events: MutableSharedFlow<i64>,
    state: MutableStateFlow<i64>,
}

impl Shared {
    fn new(case: &Case) -> Self {
        let channels = case
            .channels
            .iter()
            .map(|&(capacity, policy)| Builder::new(capacity).on_overflow(policy.into()).build());
        let (replay, extra, policy) = case.shared;
        Self {
            channels: channels.collect(),
            mutex: sync::Mutex::new(()),
            permits: Semaphore::new(2),
            events: SharedBuilder::new()
                .replay(replay)
                .buffer(extra)
                .on_overflow(policy.into())
                .build(),
            state: MutableStateFlow::new(0),
        }
    }
}

#[derive(Clone)]
struct Program {
    trace: Trace,
    children: Children,
    shared: Arc<Shared>,
}

impl Program {
    async fn follow(&self, tag: &str, values: impl Flow<Item = i64, Error = Never>, ms: u64) {
        values
            .for_each_async(|value| self.trace.record_and_wait(format!("{tag} got {value}"), ms))
            .await
    }

    fn record_received(&self, tag: &str, received: Result<i64, Closed>) {
        self.trace.record(match received {
            Ok(value) => format!("{tag} got {value}"),
            Err(_) => format!("{tag} closed"),
        });
    }

    fn launch<P: Launches<Result<(), String>>>(&self, scope: &Scope<'_, P>, child: Run) -> Job {
        match self.children {
            Children::Owned => scope.launch(child),
            Children::Borrowed => scope.launch_borrowed(child),
        }
    }

    fn block(&self, steps: &Block) -> Run {
        let (program, steps) = (self.clone(), steps.clone());
        Box::pin(try_scope(async move |s| {
            program.steps(&steps, |child| program.launch(&s, child)).await
        }))
    }

    fn supervisor(&self, steps: &Block) -> Run {
        let (program, steps) = (self.clone(), steps.clone());
        Box::pin(try_supervisor_scope(async move |s| {
            program.steps(&steps, |child| program.launch(&s, child)).await
        }))
    }

    async fn steps(&self, steps: &[Step], launch: impl Fn(Run) -> Job) -> Result<(), String> {
        let Shared { channels, mutex, permits, events, state } = &*self.shared;
        let mut jobs = HashMap::new();
        let job = |jobs: &HashMap<&String, Job>, name: &String| match jobs.get(name) {
            Some(job) => job.clone(),
            None => panic!("this block has launched no child named {name}"),
        };
        for step in steps {
            match step {
                Step::Delay(ms) => delay(Duration::from_millis(*ms)).await,
                Step::Log(text) => self.trace.record(text.clone()),
                Step::Fail(tag) => return Err(tag.clone()),
                Step::Launch(name, block) => drop(jobs.insert(name, launch(self.block(block)))),
                Step::Cancel(name) => job(&jobs, name).cancel(),
                Step::Join(name) => job(&jobs, name).join().await,
                Step::Scope(block) => self.block(block).await?,
                Step::Supervisor(block) => self.supervisor(block).await?,
                Step::Try(block) => {
                    if let Err(tag) = self.block(block).await {
                        self.trace.record(format!("caught {tag}"));
                    }
                }
                Step::Timeout(tag, ms, block) => {
                    match with_timeout(Duration::from_millis(*ms), self.block(block)).await {
                        Ok(result) => result?,
                        Err(_) => self.trace.record(format!("{tag} timed out")),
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
                    Ok(()) => self.trace.record(format!("sent {value}")),
                    Err(_) => self.trace.record(format!("refused {value}")),
                },
                Step::Recv(tag, channel) => {
                    self.record_received(tag, channels[*channel].1.recv().await)
                }
                Step::Select(tag, from, ms) => {
                    let receives = any(from.iter().map(|&channel| channels[channel].1.on_recv()));
                    match select((receives, on_timeout(Duration::from_millis(*ms)))).await {
                        Selected::First((_, received)) => self.record_received(tag, received),
                        Selected::Second(()) => self.trace.record(format!("{tag} idle")),
                    }
                }
                Step::Close(channel) => _ = channels[*channel].0.close(),
                Step::Emit(value) => {
                    events.emit(*value).await;
                    self.trace.record(format!("emitted {value}"));
                }
                Step::Set(value) => state.set(*value),
                Step::Subscribe(tag, n, ms) => {
                    self.follow(tag, events.as_flow().take(*n), *ms).await
                }
                Step::Watch(tag, n, ms) => self.follow(tag, state.as_flow().take(*n), *ms).await,
            }
        }
        Ok(())
    }
}
