//! One client. Each request is a line, and so is each reply.
//!
//! | Request | Reply |
//! |---|---|
//! | `SET key value [milliseconds to live]` | `OK` |
//! | `GET key` | The value, or `NONE` |
//! | `WATCH` | A line for each change, until the client sends anything |
//! | `CRASH` | `ERROR ..`, since it crashes the journal |

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use coscope::flow::Flow;
use coscope::select::{Selected, select};
use coscope::sync::RateLimiter;
use coscope::{draining, race};
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, Lines, ReadHalf, WriteHalf,
};

use crate::journal::Journal;
use crate::store::Store;

pub(crate) struct Connection<S> {
    requests: Lines<BufReader<ReadHalf<S>>>,
    replies: WriteHalf<S>,
    store: Arc<Store>,
    journal: Journal,
}

impl<S: AsyncRead + AsyncWrite + Send> Connection<S> {
    pub(crate) fn new(socket: S, store: Arc<Store>, journal: Journal) -> Self {
        let (reader, replies) = tokio::io::split(socket);
        Self { requests: BufReader::new(reader).lines(), replies, store, journal }
    }

    /// A request that has been read is answered, also when the server is stopping.
    pub(crate) async fn run(mut self) -> io::Result<()> {
        let limit = RateLimiter::new(10, Duration::from_secs(1)).with_burst(5);
        while let Selected::Second(request) = select((draining(), self.requests.next_line())).await
        {
            let Some(request) = request? else { return Ok(()) };
            limit.acquire().await;
            if request.trim().eq_ignore_ascii_case("WATCH") {
                self.watch().await?;
            } else if !request.trim().is_empty() {
                let reply = answer(&request, &self.store, &self.journal).await;
                send(&mut self.replies, &reply.unwrap_or_else(|error| format!("ERROR {error}")))
                    .await?;
            }
        }
        send(&mut self.replies, "BYE").await
    }

    async fn watch(&mut self) -> io::Result<()> {
        let Self { requests, replies, store, .. } = self;
        let has_spoken = async { _ = requests.get_mut().fill_buf().await };
        let changes = store.watch().take_until(race((draining(), has_spoken)));
        let forward = changes.with_cursor(async |changes| {
            while let Some(change) = changes.next().await {
                send(replies, &change).await?;
            }
            Ok(())
        });
        forward.await
    }
}

async fn answer(request: &str, store: &Store, journal: &Journal) -> Result<String> {
    let mut words = request.split_whitespace();
    let command = words.next().unwrap_or_default().to_uppercase();
    let (key, value, life) = match (command.as_str(), &Vec::from_iter(words)[..]) {
        ("GET", [key]) => return Ok(store.get(key).await.unwrap_or_else(|| "NONE".into())),
        ("CRASH", []) => return journal.append("CRASH").await.map(|()| "OK".into()),
        ("SET", &[key, value]) => (key, value, None),
        ("SET", &[key, value, millis]) => {
            (key, value, Some(Duration::from_millis(millis.parse()?)))
        }
        _ => bail!("expected GET, SET, WATCH or CRASH, with its arguments"),
    };
    journal.append(request).await?;
    store.set(key, value, life).await;
    Ok("OK".into())
}

async fn send(replies: &mut (impl AsyncWrite + Unpin), line: &str) -> io::Result<()> {
    replies.write_all(format!("{line}\n").as_bytes()).await
}
