//! A crawler as one flow: 16 fetches in flight, links fed back to the start, and a writer that takes
//! pages in batches. It serves the site itself, on loopback.
//!
//! Run it with `cargo run --example crawler`.

mod site;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use coscope::channel::{self, Sender};
use coscope::flow::{self, Flow};
use coscope::{blocking, try_scope};
use reqwest::Client;
use tokio::net::TcpListener;

use site::{PAGES, Traffic};

const IN_FLIGHT: usize = 16;

#[coscope::main]
async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let origin = format!("http://{}", listener.local_addr()?);
    let (traffic, index) = (Arc::new(Traffic::default()), tempfile::NamedTempFile::new()?);

    try_scope(async |s| {
        s.launch_background(site::serve(listener, traffic.clone()));
        crawl(&origin, "/page/0", index.path()).await
    })
    .await?;

    check(&fs::read_to_string(index)?, &traffic)
}

async fn crawl(origin: &str, start: &str, index: &Path) -> Result<()> {
    let client = Client::builder().no_proxy().timeout(Duration::from_secs(10)).build()?;
    // Unbounded, because the flow feeds itself: waiting for room here would be a deadlock.
    let (queue, paths) = channel::unbounded();
    let mut frontier = Frontier { queue, known: HashSet::new(), fetched: 0 };
    frontier.add(start)?;

    flow::from_stream(paths)
        .try_map_unordered(IN_FLIGHT, |path| fetch(&client, origin, path))
        .on_each(|page| frontier.follow(page))
        .batch(32, Duration::from_millis(100))
        .for_each_async(|pages| append(index.to_owned(), pages))
        .await
}

struct Page {
    path: String,
    html: String,
}

impl Page {
    /// Those that stay on the site.
    fn links(&self) -> impl Iterator<Item = &str> {
        let targets = self.html.split("href=\"").skip(1).filter_map(|rest| rest.split('"').next());
        targets.filter(|target| target.starts_with('/'))
    }
}

async fn fetch(client: &Client, origin: &str, path: String) -> Result<Page> {
    let response = client.get(format!("{origin}{path}")).send().await?;
    Ok(Page { path, html: response.error_for_status()?.text().await? })
}

/// It needs no lock: the fetches overlap, but the flow hands on one page at a time.
struct Frontier {
    queue: Sender<String>,
    known: HashSet<String>,
    fetched: usize,
}

impl Frontier {
    fn add(&mut self, path: &str) -> Result<()> {
        if self.known.insert(path.to_owned()) {
            self.queue.try_send(path.to_owned())?;
        }
        Ok(())
    }

    /// Ends the crawl once every known page has been fetched.
    fn follow(&mut self, page: &Page) -> Result<()> {
        page.links().try_for_each(|link| self.add(link))?;
        self.fetched += 1;
        if self.fetched == self.known.len() {
            self.queue.close();
        }
        Ok(())
    }
}

async fn append(index: PathBuf, pages: Vec<Page>) -> Result<()> {
    println!("  writing a batch of {}", pages.len());
    let lines: String = pages.iter().map(|page| format!("{}\n", page.path)).collect();
    Ok(blocking(move || File::options().append(true).open(index)?.write_all(lines.as_bytes()))
        .await?)
}

fn check(index: &str, traffic: &Traffic) -> Result<()> {
    let (written, distinct) = (index.lines().count(), HashSet::<_>::from_iter(index.lines()).len());
    let (requests, most) = (traffic.requests.load(Relaxed), traffic.most_at_once.load(Relaxed));
    println!("{distinct} pages in {written} lines, from {requests} requests, up to {most} at once");
    ensure!([distinct, written, requests] == [PAGES; 3], "each of {PAGES} should be seen once");
    ensure!(most <= IN_FLIGHT, "too many fetches were in flight");
    Ok(())
}
