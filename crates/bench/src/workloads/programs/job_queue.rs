//! A job queue: 16 workers share one bounded queue. Each try has a timeout and yields once, and every tenth job
//! fails its first try and is retried at once; 200,000 jobs.

use coscope::retry::Backoff;
use coscope::{channel, with_timeout};
use futures_util::future::Either;

use super::load::{loops, work};
use super::{PATIENCE, sides};
use crate::libraries::{Child, Library};
use crate::measure::{Scale, timed};
use crate::workloads::Workload;

pub(in crate::workloads) const JOB_QUEUE: Workload =
    Workload::timed("job_queue", 2.0, sides!(run, Ours, Tokio))
        .per("A job from a shared queue, with a timeout and retries")
        .with_calls(1);

const CAPACITY: usize = 256;
const RETRIES: u32 = 3;

trait Queue: 'static {
    /// The producer of `0..jobs`, and the workers, which each give the sum of their jobs.
    fn start(jobs: u64, workers: u64) -> (impl Child<u64>, Vec<impl Child<u64>>);
}

async fn run<L: Library, Q: Queue>(scale: Scale) -> f64 {
    let jobs = scale.of(200_000);
    let (producer, workers) = Q::start(jobs, loops(16));
    let all = L::sum(workers.into_iter().map(Either::Left).chain([Either::Right(producer)]));
    timed(jobs, async { assert_eq!(all.await, jobs * (jobs - 1) / 2) }).await
}

async fn attempt(
    job: u64,
    tries: u32,
    wait: impl Future<Output = ()>,
) -> Result<u64, &'static str> {
    wait.await;
    if tries == 1 && job.is_multiple_of(10) {
        return Err("busy");
    }
    work();
    Ok(job)
}

struct Ours;

impl Queue for Ours {
    fn start(jobs: u64, workers: u64) -> (impl Child<u64>, Vec<impl Child<u64>>) {
        let (queue, taken) = channel::bounded(CAPACITY);
        let producer = async move {
            for job in 0..jobs {
                queue.send(job).await.expect("the workers run");
            }
            0
        };
        let worker = |taken: channel::Receiver<u64>| async move {
            let mut sum = 0;
            while let Ok(job) = taken.recv().await {
                let mut tries = 0;
                let done = Backoff::from(RETRIES).retry(|| {
                    tries += 1;
                    let one = with_timeout(PATIENCE, attempt(job, tries, coscope::yield_now()));
                    async { one.await.unwrap_or(Err("late")) }
                });
                sum += done.await.expect("a second try succeeds");
            }
            sum
        };
        (producer, std::iter::repeat_n(taken, workers as usize).map(worker).collect())
    }
}

/// Tokio's channel has one receiver, so its users take async-channel for this.
struct Tokio;

impl Queue for Tokio {
    fn start(jobs: u64, workers: u64) -> (impl Child<u64>, Vec<impl Child<u64>>) {
        let (queue, taken) = async_channel::bounded(CAPACITY);
        let producer = async move {
            for job in 0..jobs {
                queue.send(job).await.expect("the workers run");
            }
            0
        };
        let worker = |taken: async_channel::Receiver<u64>| async move {
            let mut sum = 0;
            while let Ok(job) = taken.recv().await {
                for tries in 1.. {
                    let one = attempt(job, tries, tokio::task::yield_now());
                    match tokio::time::timeout(PATIENCE, one).await.unwrap_or(Err("late")) {
                        Ok(done) => {
                            sum += done;
                            break;
                        }
                        Err(error) => assert!(tries <= RETRIES, "{error}"),
                    }
                }
            }
            sum
        };
        (producer, std::iter::repeat_n(taken, workers as usize).map(worker).collect())
    }
}
