//! The load. It shares the server's cores, so it does as little as an HTTP client can.

use std::net::SocketAddr;
use std::{io, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use super::{BODY, CONNECTIONS};
use crate::libraries::{Library, TokioSpawn};
use crate::measure::timed;

/// Sends `rounds` requests on each connection from a thread of its own, and gives the nanoseconds
/// for each request.
pub(super) async fn load(server: SocketAddr, rounds: u64) -> f64 {
    let (sender, receiver) = oneshot::channel();
    thread::spawn(move || {
        let runtime = Builder::new_current_thread().enable_io().build().expect("tokio starts");
        sender.send(runtime.block_on(connect_and_time(server, rounds)))
    });
    receiver.await.expect("the client does not panic")
}

async fn connect_and_time(server: SocketAddr, rounds: u64) -> f64 {
    let mut streams = Vec::new();
    for _ in 0..CONNECTIONS {
        streams.push(TcpStream::connect(server).await.expect("the server listens"));
    }
    let conversations = streams.into_iter().map(|mut stream| async move {
        let mut response = Vec::with_capacity(1024);
        for _ in 0..rounds {
            exchange(&mut stream, &mut response).await.expect("the server answers");
        }
    });
    timed(CONNECTIONS * rounds, TokioSpawn::join_all(conversations)).await
}

async fn exchange(stream: &mut TcpStream, response: &mut Vec<u8>) -> io::Result<()> {
    const OK: &[u8] = b"HTTP/1.1 200 ";
    stream.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").await?;
    response.clear();
    while !response.ends_with(BODY.as_bytes()) {
        if stream.read_buf(response).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        assert!(response.iter().zip(OK).all(|(got, want)| got == want), "the status is not 200");
    }
    Ok(())
}
