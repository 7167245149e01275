//! The round trip to a plain tokio task, while values of 20 µs each keep every worker busy.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use coscope::flow::{self, Flow};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::sides;
use crate::libraries::Library;
use crate::measure::{Scale, nanos_since, percentile};
use crate::workloads::{Unit, Workload};

pub(in crate::workloads) const NEIGHBOUR: Workload =
    Workload::timed("neighbour_latency", 1.0, sides!(run, Ours, Tokio))
        .per("p99 round trip to a plain tokio task, beside busy flows")
        .measured_in(Unit::P99Nanos);

const LOADS: usize = 2;

static IS_OVER: AtomicBool = AtomicBool::new(false);

/// Gives whether to go on.
fn handle_a_value() -> bool {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(20) {}
    !IS_OVER.load(Ordering::Relaxed)
}

trait Load: 'static {
    fn until_over() -> impl Future<Output = ()> + Send;
}

struct Ours;

impl Load for Ours {
    async fn until_over() {
        flow::iter(0_u64..).all(|_| handle_a_value()).await;
    }
}

struct Tokio;

impl Load for Tokio {
    async fn until_over() {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        while sender.send(()).is_ok() && receiver.recv().await.is_some() && handle_a_value() {}
    }
}

async fn run<L: Library, T: Load>(scale: Scale) -> f64 {
    IS_OVER.store(false, Ordering::Relaxed);
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("loopback works");
    let address = listener.local_addr().expect("it is bound");
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.expect("the client connects");
        while let Ok(byte) = stream.read_u8().await {
            stream.write_u8(byte).await.expect("the client is waiting");
        }
    });
    let client = std::thread::spawn(move || {
        let mut stream = std::net::TcpStream::connect(address).expect("loopback works");
        let round_trip = |_| {
            let (start, mut reply) = (Instant::now(), [0]);
            stream
                .write_all(b"!")
                .and_then(|()| stream.read_exact(&mut reply))
                .expect("it answers");
            assert_eq!(&reply, b"!");
            nanos_since(start)
        };
        let times = (0..scale.of(200)).map(round_trip).collect();
        IS_OVER.store(true, Ordering::Relaxed);
        times
    });
    L::join_all((0..LOADS).map(|_| T::until_over())).await;
    percentile(client.join().expect("the client succeeds"), 99)
}
