//! Clients that check each reply, or hang up without waiting for it.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use coscope::{delay, with_timeout};
use fastrand::Rng;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::app::{ROUTES, expected_reply};

#[derive(Default)]
pub(super) struct Tally {
    replies: AtomicU64,
    disconnects: AtomicU64,
}

impl Tally {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.replies.load(Relaxed) > 0, "no request was answered");
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} replies, {:?} disconnects", self.replies, self.disconnects)
    }
}

/// Keeps one request in flight until it is cancelled, or gets a wrong or late reply.
pub(super) async fn run(server: SocketAddr, mut random: Rng, tally: Arc<Tally>) -> Result<()> {
    loop {
        let mut socket = BufReader::new(TcpStream::connect(server).await?);
        for _ in 0..random.u8(..6) {
            let request = send(&mut socket, &mut random).await?;
            let reply = with_timeout(super::PATIENCE, read_reply(&mut socket))
                .await
                .with_context(|| format!("request {request} hung"))??;
            ensure!(reply == expected_reply(request), "request {request} got {reply:?}");
            tally.replies.fetch_add(1, Relaxed);
        }

        send(&mut socket, &mut random).await?;
        delay(Duration::from_micros(random.u64(..5000))).await;
        // Most hang up with a reset, since an orderly close ties up a port for a minute.
        if random.u8(..16) > 0 {
            socket.get_ref().set_zero_linger()?;
        }
        tally.disconnects.fetch_add(1, Relaxed);
    }
}

async fn send(socket: &mut BufReader<TcpStream>, random: &mut Rng) -> Result<u32> {
    let (route, request) = (ROUTES[random.usize(..ROUTES.len())], random.u32(..));
    let head = format!("GET /{route}/{request} HTTP/1.1\r\nhost: soak\r\n\r\n");
    socket.write_all(head.as_bytes()).await?;
    Ok(request)
}

/// Skips the head, and gives the body, which is one line.
async fn read_reply(socket: &mut BufReader<TcpStream>) -> Result<String> {
    loop {
        let mut line = String::new();
        ensure!(socket.read_line(&mut line).await? > 0, "the server hung up");
        if !line.ends_with("\r\n") {
            return Ok(line);
        }
    }
}
