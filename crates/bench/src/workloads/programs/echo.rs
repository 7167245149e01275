//! A round trip over loopback, with a timeout on each read and write at both ends; 32 connections of
//! 1000.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::load::{loops, work};
use super::{PATIENCE, sides};
use crate::libraries::Library;
use crate::measure::{Scale, timed};
use crate::workloads::Workload;

pub(in crate::workloads) const ECHO: Workload =
    Workload::timed("echo", 1.05, sides!(run, Ours, Tokio, "ref:no-timeouts" => Unlimited))
        .per("A loopback round trip, with a timeout on each read and write")
        .with_calls(1);

const CONNECTIONS: u64 = 32;
const MESSAGE: [u8; 64] = [b'e'; 64];

trait Limit: 'static {
    fn limit<T: Send>(
        operation: impl Future<Output = io::Result<T>> + Send,
    ) -> impl Future<Output = io::Result<T>> + Send;
}

struct Ours;

impl Limit for Ours {
    async fn limit<T: Send>(
        operation: impl Future<Output = io::Result<T>> + Send,
    ) -> io::Result<T> {
        coscope::with_timeout(PATIENCE, operation).await?
    }
}

struct Tokio;

impl Limit for Tokio {
    async fn limit<T: Send>(
        operation: impl Future<Output = io::Result<T>> + Send,
    ) -> io::Result<T> {
        tokio::time::timeout(PATIENCE, operation).await?
    }
}

/// What no timeout can beat.
struct Unlimited;

impl Limit for Unlimited {
    async fn limit<T: Send>(
        operation: impl Future<Output = io::Result<T>> + Send,
    ) -> io::Result<T> {
        operation.await
    }
}

async fn run<L: Library, T: Limit>(scale: Scale) -> f64 {
    let rounds = scale.of(1000);
    let ends = connect().await.expect("loopback works").into_iter();
    let ends = ends.map(move |(stream, asks)| async move {
        converse::<T>(stream, asks, rounds).await.expect("the other end answers");
    });
    timed(loops(CONNECTIONS) * rounds, L::join_all(ends)).await
}

/// Both ends of each connection, and whether that end speaks first.
async fn connect() -> io::Result<Vec<(TcpStream, bool)>> {
    let (listener, mut ends) = (TcpListener::bind("127.0.0.1:0").await?, Vec::new());
    for _ in 0..loops(CONNECTIONS) {
        ends.push((TcpStream::connect(listener.local_addr()?).await?, true));
        ends.push((listener.accept().await?.0, false));
    }
    ends.iter().try_for_each(|(stream, _)| stream.set_nodelay(true))?;
    Ok(ends)
}

async fn converse<T: Limit>(mut stream: TcpStream, asks: bool, rounds: u64) -> io::Result<()> {
    let mut buffer = [0; MESSAGE.len()];
    for _ in 0..rounds {
        if asks {
            T::limit(stream.write_all(&MESSAGE)).await?;
        }
        T::limit(stream.read_exact(&mut buffer)).await?;
        assert_eq!(buffer, MESSAGE);
        if !asks {
            work();
            T::limit(stream.write_all(&buffer)).await?;
        }
    }
    Ok(())
}
