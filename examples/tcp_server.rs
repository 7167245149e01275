//! A TCP server that shuts down gracefully: it stops accepting, lets connections finish for a
//! while, and then cancels the rest, which still say goodbye.
//!
//! `cargo run --features signal --example tcp_server` serves three clients of its own, and stops
//! after a second. Add `-- 127.0.0.1:7000` to serve your own clients until Ctrl-C.

use std::net::SocketAddr;
use std::time::Duration;
use std::{env, io};

use anyhow::Result;
use coscope::{Name, OwnedScope, Spawner, delay, draining, policy::Supervised};
use coscope::{race, shutdown_signal, try_join, using, with_timeout};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const DRAIN: Duration = Duration::from_secs(1);
const CLEANUP: Duration = Duration::from_secs(2);

#[tokio::main]
async fn main() -> Result<()> {
    let ctrl_c = shutdown_signal()?;
    let chosen = env::args().nth(1);
    let listener = TcpListener::bind(chosen.as_deref().unwrap_or("127.0.0.1:0")).await?;
    let address = listener.local_addr()?;
    println!("listening on {address}");

    if chosen.is_some() {
        return serve(listener, ctrl_c).await;
    }
    let stop = race((ctrl_c, delay(Duration::from_secs(1))));
    try_join((
        serve(listener, stop),
        client(address, "quick", Duration::ZERO),
        client(address, "slow", Duration::from_millis(1300)), // Ends while the server drains.
        client(address, "idle", Duration::MAX),               // Has to be cancelled.
    ))
    .await?;
    Ok(())
}

async fn serve(listener: TcpListener, stop: impl Future<Output = ()>) -> Result<()> {
    // A supervisor: a connection that fails is reported, and the others go on.
    let server = OwnedScope::new();
    let connections = Spawner::clone(&server);
    // `draining` finds the scope of the code that calls it, so call it inside the child.
    server.launch(async { race((draining(), accept(listener, connections))).await });

    stop.await;
    println!("draining");
    match server.shutdown(DRAIN, CLEANUP).await {
        Ok(()) => println!("stopped"),
        Err(cut) => println!("stopped, and had to close {} connections", cut.jobs().len()),
    }
    Ok(())
}

async fn accept(listener: TcpListener, connections: Spawner<Supervised>) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                connections.with(Name::new(peer.to_string())).launch(connection(socket));
            }
            Err(error) => {
                // Running out of file descriptors, for one, passes.
                eprintln!("cannot accept: {error}");
                delay(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Echoes until the client has no more to say. However that ends, the client gets a last line.
async fn connection(socket: TcpStream) -> io::Result<()> {
    using(
        async { Ok(socket) },
        async |mut socket| {
            let (mut reader, mut writer) = socket.split();
            tokio::io::copy(&mut reader, &mut writer).await.map(drop)
        },
        async |mut socket, outcome| {
            let farewell = if outcome.is_completed() { "bye\n" } else { "closing, sorry\n" };
            // Cleanup cannot be cancelled, so it limits its own wait.
            with_timeout(CLEANUP / 2, socket.write_all(farewell.as_bytes())).await?
        },
    )
    .await
}

/// Says hello, hangs up after `stay`, and prints what it hears until the server closes.
async fn client(address: SocketAddr, name: &str, stay: Duration) -> Result<()> {
    let (reader, mut writer) = TcpStream::connect(address).await?.into_split();
    writer.write_all(b"hello\n").await?;
    let talk = async move {
        delay(stay).await;
        drop(writer);
        std::future::pending().await
    };
    let listen = async {
        let mut lines = BufReader::new(reader).lines();
        while let Some(line) = lines.next_line().await? {
            println!("{name:>7} hears: {line}");
        }
        Ok(())
    };
    race((talk, listen)).await
}
