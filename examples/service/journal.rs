//! A worker that records each write before it is made, and is restarted when it crashes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use coscope::channel::{self, OneshotSender, Receiver, Sender};
use coscope::children::restarting;
use coscope::delay;
use coscope::retry::Backoff;

/// Stands for a disk.
const WRITE_TIME: Duration = Duration::from_millis(10);

type Request = (String, OneshotSender<()>);

#[derive(Clone)]
pub(crate) struct Journal(Sender<Request>);

impl Journal {
    /// Also gives the worker, which gives up at its fourth crash in a minute.
    pub(crate) fn new(
        record: impl Fn(&str) + Send + Sync + 'static,
    ) -> (Self, impl Future<Output = Result<()>> + Send) {
        let (requests, queue) = channel::bounded(64);
        let policy =
            Backoff::exponential(3, Duration::from_millis(20)).within(Duration::from_secs(60));
        // The queue outlives each run, so a crash costs only the request that was being written.
        (Self(requests), async move { restarting(policy, || write_all(&queue, &record)).await })
    }

    pub(crate) async fn append(&self, entry: &str) -> Result<()> {
        let (written, is_written) = channel::oneshot();
        self.0.send((entry.to_owned(), written)).await.ok().context("the journal has given up")?;
        is_written.await.ok().context("the journal crashed")
    }
}

async fn write_all(queue: &Receiver<Request>, record: &impl Fn(&str)) -> Result<()> {
    while let Ok((entry, written)) = queue.recv().await {
        delay(WRITE_TIME).await;
        ensure!(entry != "CRASH", "a client asked for a crash");
        record(&entry);
        // The client may have gone.
        let _ = written.send(());
    }
    Ok(())
}
