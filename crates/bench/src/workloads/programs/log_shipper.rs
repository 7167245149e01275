//! A log shipper: 16 writers send 20,000 lines each to a channel. They are gathered into batches of 128, of which
//! four are uploaded at once, each with a timeout and one yield.

use std::time::Duration;

use coscope::flow::{self, Flow};
use coscope::{channel, with_timeout};
use futures_util::StreamExt;
use futures_util::future::Either;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::load::{loops, work};
use super::{PATIENCE, sides};
use crate::libraries::{Child, Library};
use crate::measure::{Scale, timed};
use crate::workloads::Workload;

pub(in crate::workloads) const LOG_SHIPPER: Workload =
    Workload::timed("log_shipper", 2.0, sides!(run, Ours, Tokio))
        .per("A line through a channel, into a batch and a concurrent upload")
        .with_calls(1);

const CAPACITY: usize = 1024;
const BATCH: usize = 128;
const LINGER: Duration = Duration::from_millis(10);
const UPLOADS: usize = 4;

trait Log: Clone + Send + 'static {
    /// The shipper ends with the last handle, and gives how many lines it has uploaded.
    fn new() -> (Self, impl Child<u64>);

    fn write(&self, line: String) -> impl Future<Output = ()> + Send;
}

async fn run<L: Library, S: Log>(scale: Scale) -> f64 {
    let (writers, lines, (log, shipper)) = (loops(16), scale.of(20_000), S::new());
    let writer = move |log: S| async move {
        for _ in 0..lines {
            work();
            log.write("GET /index.html 200".to_owned()).await;
        }
        0
    };
    let all = std::iter::repeat_n(log, writers as usize).map(writer).map(Either::Left);
    let all = L::sum(all.chain([Either::Right(shipper)]));
    timed(writers * lines, async { assert_eq!(all.await, writers * lines) }).await
}

async fn upload(batch: Vec<String>, wait: impl Future<Output = ()>) -> u64 {
    wait.await;
    batch.len() as u64
}

#[derive(Clone)]
struct Ours(channel::Sender<String>);

impl Log for Ours {
    fn new() -> (Self, impl Child<u64>) {
        let (log, lines) = channel::bounded(CAPACITY);
        let shipped = flow::from_channel(lines)
            .batch(BATCH, LINGER)
            .map_unordered(UPLOADS, |batch| {
                with_timeout(PATIENCE, upload(batch, coscope::yield_now()))
            })
            .fold(0, |sum, lines| sum + lines.expect("it is in time"));
        (Self(log), async { shipped.await.expect("the writers end cleanly") })
    }

    async fn write(&self, line: String) {
        self.0.send(line).await.expect("the shipper runs");
    }
}

#[derive(Clone)]
struct Tokio(mpsc::Sender<String>);

impl Log for Tokio {
    fn new() -> (Self, impl Child<u64>) {
        let (log, lines) = mpsc::channel(CAPACITY);
        let shipped =
            tokio_stream::StreamExt::chunks_timeout(ReceiverStream::new(lines), BATCH, LINGER)
                .map(|batch| {
                    tokio::time::timeout(PATIENCE, upload(batch, tokio::task::yield_now()))
                })
                .buffer_unordered(UPLOADS)
                .fold(0, |sum, lines| std::future::ready(sum + lines.expect("it is in time")));
        (Self(log), shipped)
    }

    async fn write(&self, line: String) {
        self.0.send(line).await.expect("the shipper runs");
    }
}
