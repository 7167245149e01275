//! A crawler: each page is a task with a timeout that yields once, and links to three more. 64 are in flight,
//! and their results are taken as they finish; 100,000 pages.

use std::collections::VecDeque;
use std::ops::Range;

use coscope::children::ChildSet;
use coscope::{TimedOut, try_scope, with_timeout};
use tokio::task::JoinSet;

use super::load::{loops, work};
use super::{PATIENCE, sides};
use crate::libraries::Library;
use crate::measure::{Scale, timed};
use crate::workloads::Workload;

pub(in crate::workloads) const CRAWLER: Workload =
    Workload::timed("crawler", 2.0, sides!(run, Ours, Tokio))
        .per("A page of a crawl: a task with a timeout, in a growing set")
        .with_calls(1);

trait Crawler: 'static {
    /// Gives how many pages it has fetched.
    fn crawl(pages: u64, at_once: usize) -> impl Future<Output = u64> + Send;
}

async fn run<L: Library, C: Crawler>(scale: Scale) -> f64 {
    let pages = scale.of(100_000);
    let crawl = L::sum_few([C::crawl(pages, loops(64) as usize)]);
    timed(pages, async { assert_eq!(crawl.await, pages) }).await
}

/// Gives its links.
async fn fetch(page: u64, pages: u64, wait: impl Future<Output = ()>) -> Range<u64> {
    wait.await;
    work();
    3 * page + 1..pages.min(3 * page + 4)
}

struct Ours;

impl Crawler for Ours {
    async fn crawl(pages: u64, at_once: usize) -> u64 {
        let crawl = try_scope(async |s| -> Result<u64, TimedOut> {
            let (mut frontier, mut in_flight, mut fetched) =
                (VecDeque::from([0]), ChildSet::new(), 0);
            loop {
                while let Some(page) =
                    (in_flight.len() < at_once).then(|| frontier.pop_front()).flatten()
                {
                    in_flight.push(
                        s.spawn(with_timeout(PATIENCE, fetch(page, pages, coscope::yield_now()))),
                    );
                }
                let Some(links) = in_flight.join_next().await else { return Ok(fetched) };
                frontier.extend(links);
                fetched += 1;
            }
        });
        crawl.await.expect("it is in time")
    }
}

struct Tokio;

impl Crawler for Tokio {
    async fn crawl(pages: u64, at_once: usize) -> u64 {
        let (mut frontier, mut in_flight, mut fetched) = (VecDeque::from([0]), JoinSet::new(), 0);
        loop {
            while let Some(page) =
                (in_flight.len() < at_once).then(|| frontier.pop_front()).flatten()
            {
                in_flight.spawn(tokio::time::timeout(
                    PATIENCE,
                    fetch(page, pages, tokio::task::yield_now()),
                ));
            }
            let Some(links) = in_flight.join_next().await else { return fetched };
            frontier.extend(links.expect("it does not panic").expect("it is in time"));
            fetched += 1;
        }
    }
}
