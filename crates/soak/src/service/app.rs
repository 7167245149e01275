//! The service. A request's number decides how long each of its steps takes, and how it ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use axum::extract::{Path, State};
use axum::{Router, routing::get};
use coscope::sync::{Mutex, Semaphore};
use coscope::{Failure, FailureHandler, with_context};
use coscope::{
    UnwindOnDropLayer, blocking, channel, delay, finally, try_scope, using, with_timeout,
};
use fastrand::Rng;

use super::ledger::Ledger;

/// hyper's drop reaches the first handler as it is, and the second as ordinary cancellation.
pub(super) const ROUTES: [&str; 2] = ["dropped", "unwound"];
const CONNECTIONS: usize = 8;
const PARTS: u64 = 4;
const PLANNED: &str = "as planned";

/// How a request ends, if its client stays.
#[derive(Clone, Copy, PartialEq)]
enum Plan {
    Succeed,
    Fail,
    Hang,
}

impl Plan {
    fn of(request: u32) -> Self {
        match request % 8 {
            0 => Self::Fail,
            1 => Self::Hang,
            _ => Self::Succeed,
        }
    }
}

pub(super) fn expected_reply(request: u32) -> String {
    match Plan::of(request) {
        Plan::Succeed => format!("{}\n", u64::from(request) * PARTS),
        Plan::Fail => format!("failed: {PLANNED}\n"),
        Plan::Hang => "timed out\n".to_owned(),
    }
}

pub(super) struct App {
    pub(super) ledger: Ledger,
    /// Stands for a database's pool.
    connections: Arc<Semaphore>,
    /// Both handlers and their cleanup take it, and hold it across a suspension.
    journal: Mutex<()>,
    cut_short: AtomicU64,
    unplanned_failures: AtomicU64,
}

impl App {
    pub(super) fn new() -> Self {
        Self {
            ledger: Ledger::default(),
            connections: Arc::new(Semaphore::new(CONNECTIONS)),
            journal: Mutex::new(()),
            cut_short: AtomicU64::new(0),
            unplanned_failures: AtomicU64::new(0),
        }
    }

    pub(super) fn router(self: Arc<Self>) -> Router {
        let [dropped, unwound] = ROUTES.map(|route| format!("/{route}/{{request}}"));
        Router::new()
            .route(&dropped, get(handle))
            .route(&unwound, get(handle).layer(UnwindOnDropLayer))
            .with_state(self)
    }

    pub(super) fn check_at_rest(&self) -> Result<()> {
        self.ledger.check()?;
        let free = self.connections.available_permits();
        ensure!(free == CONNECTIONS, "{free} of {CONNECTIONS} permits came back");
        ensure!(!self.journal.is_locked(), "the lock is still held");
        let unplanned = self.unplanned_failures.load(Relaxed);
        ensure!(unplanned == 0, "{unplanned} unplanned failures reached the handler");
        let cut_short = self.cut_short.load(Relaxed);
        ensure!(cut_short > 0, "no disconnect reached a running handler");
        println!("{cut_short} handlers were cut short by a disconnect");
        Ok(())
    }

    /// A planned failure comes here if its client has already gone: without its text, if cleanup was holding it
    /// back. No other should.
    fn on_failure(&self, plan: Plan, failure: &Failure) {
        let is_planned = match failure.downcast_ref::<anyhow::Error>() {
            Some(error) => error.downcast_ref() == Some(&PLANNED),
            None => failure.to_string().contains("nobody was left to receive the `Err`"),
        };
        if plan != Plan::Fail || !is_planned {
            eprintln!("{failure}");
            self.unplanned_failures.fetch_add(1, Relaxed);
        }
    }

    async fn write_journal(&self) {
        let _guard = self.journal.lock().await;
        coscope::yield_now().await;
    }
}

/// Counts a handler that is dropped before it has its reply.
struct Unanswered<'a>(Option<&'a App>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(app) = self.0 {
            app.cut_short.fetch_add(1, Relaxed);
        }
    }
}

async fn handle(State(app): State<Arc<App>>, Path(request): Path<u32>) -> String {
    let limit = match Plan::of(request) {
        Plan::Hang => Duration::from_millis(5),
        _ => super::PATIENCE,
    };
    let mut unanswered = Unanswered(Some(&app));
    let judge = app.clone();
    let handler = FailureHandler::new(move |failure| judge.on_failure(Plan::of(request), failure));
    let work = with_timeout(limit, with_cleanup(app.clone(), gather(&app, request)));
    let result = with_context(handler, work).await;
    unanswered.0 = None;
    match result {
        Ok(Ok(sum)) => format!("{sum}\n"),
        Ok(Err(error)) => format!("failed: {error}\n"),
        Err(_) => "timed out\n".to_owned(),
    }
}

/// Runs `body` with a cleanup that suspends, and that the ledger expects.
async fn with_cleanup<T>(app: Arc<App>, body: impl Future<Output = T>) -> T {
    let entry = app.ledger.arm();
    finally(body, async move {
        app.write_journal().await;
        app.ledger.ran(entry);
    })
    .await
}

/// Adds up what parallel children send, beside a borrowed child that may fail or hang.
async fn gather(app: &Arc<App>, request: u32) -> Result<u64> {
    let mut random = Rng::with_seed(request.into());
    try_scope(async |s| {
        let (parts, arrivals) = channel::bounded(random.usize(..3));
        for _ in 0..PARTS {
            let (app, parts, pause) = (app.clone(), parts.clone(), random.u64(..3000));
            let queries = random.u8(..4) == 0;
            s.launch(with_cleanup(app.clone(), async move {
                let pause = Duration::from_micros(pause);
                if queries {
                    query(app, pause).await?
                } else {
                    delay(pause).await
                }
                // The receiver is gone only if this child is about to be cancelled.
                _ = parts.send(u64::from(request)).await;
                Ok(())
            }));
        }
        drop(parts);

        s.launch_borrowed(async {
            app.write_journal().await;
            match Plan::of(request) {
                Plan::Succeed => Ok(()),
                Plan::Fail => Err(anyhow!(PLANNED)),
                Plan::Hang => std::future::pending().await,
            }
        });

        let mut sum = 0;
        while let Ok(part) = arrivals.recv().await {
            sum += part;
        }
        Ok(sum)
    })
    .await
}

/// Blocks a thread for `pause`, on a leased connection whose release suspends.
async fn query(app: Arc<App>, pause: Duration) -> Result<()> {
    let permit = app.connections.clone().acquire_owned().await;
    let opener = app.clone();
    using(
        async move { Ok((permit, opener.ledger.arm())) },
        async |connection| {
            blocking(move || {
                thread::sleep(pause);
                drop(connection);
                Ok(())
            })
            .await
        },
        async move |(permit, entry), _| {
            app.write_journal().await;
            drop(permit);
            app.ledger.ran(entry);
            Ok(())
        },
    )
    .await
}
