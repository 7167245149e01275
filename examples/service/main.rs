//! A small key-value server: subscriptions, keys that expire in the background, a journal that crashes and is
//! restarted, a rate limit for each client, and a graceful stop.
//!
//! `cargo run --example service` serves two clients of its own, and stops. Add `-- 127.0.0.1:7000` to serve
//! yours until you press Enter. `connection.rs` has the protocol.

mod connection;
mod journal;
mod server;
mod store;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::time::Duration;
use std::{env, io};

use anyhow::Result;
use coscope::{FailureHandler, abandon_on_cancel, delay, race, try_join, try_scope};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use server::Server;

#[tokio::main]
async fn main() -> Result<()> {
    let chosen = env::args().nth(1);
    let listener = TcpListener::bind(chosen.as_deref().unwrap_or("127.0.0.1:0")).await?;
    let address = listener.local_addr()?;
    println!("listening on {address}");

    let report = FailureHandler::new(|failure| println!("failure: {failure}"));
    let server = Server::start(|entry| println!("journal: {entry}"), report);
    if chosen.is_some() {
        let enter = abandon_on_cancel(|| io::stdin().read_line(&mut String::new()).map(drop));
        race((accept(&listener, &server), enter)).await?;
        return Ok(server.stop().await?);
    }
    let serve = try_scope(async |s| {
        s.launch_background_borrowed(accept(&listener, &server));
        delay(Duration::from_millis(50)).await;
        let requests = ["SET tea green", "SET milk fresh 100", "CRASH", "SET tea black", "GET tea"];
        client(address, "writer", &[&requests[..], &["GET milk"; 3]].concat(), true).await?;
        delay(Duration::from_millis(150)).await;
        Ok(())
    });
    let serve_and_stop = async {
        serve.await?;
        server.stop().await.map_err(io::Error::other)
    };
    try_join((client(address, "watcher", &["WATCH"], false), serve_and_stop)).await?;
    Ok(())
}

async fn accept(listener: &TcpListener, server: &Server) -> io::Result<()> {
    loop {
        let (socket, peer) = listener.accept().await?;
        server.serve(peer.to_string(), socket);
    }
}

/// Sends `requests`, and prints what it hears until the server closes the connection.
async fn client(
    address: SocketAddr,
    name: &str,
    requests: &[&str],
    hangs_up: bool,
) -> io::Result<()> {
    let mut socket = TcpStream::connect(address).await?;
    socket.write_all(format!("{}\n", requests.join("\n")).as_bytes()).await?;
    if hangs_up {
        socket.shutdown().await?;
    }
    let mut lines = BufReader::new(socket).lines();
    while let Some(line) = lines.next_line().await? {
        println!("{name:>7}: {line}");
    }
    Ok(())
}
