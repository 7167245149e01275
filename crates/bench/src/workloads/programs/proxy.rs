//! A proxied session over pipes in memory: both directions are copied at once, each read has an idle timeout,
//! and the session is accounted for however it ends. A session is 4 round trips; 32 loops of 1000.

use std::hint::black_box;
use std::io;

use coscope::{finally, try_join, with_timeout};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::timeout;

use super::load::{loops, work};
use super::{PATIENCE, sides};
use crate::libraries::Library;
use crate::measure::Scale;
use crate::workloads::{Workload, parallel_loops};

pub(in crate::workloads) const PROXY: Workload =
    Workload::timed("proxy", 2.0, sides!(run, Ours, Tokio))
        .per("A session of four round trips, copied both ways with idle timeouts")
        .with_calls(ROUND_TRIPS);

const ROUND_TRIPS: u8 = 4;
const MESSAGE: [u8; 64] = [b'p'; 64];

/// One direction: where it reads, and where it writes.
type Link = (DuplexStream, DuplexStream);

trait Proxy: 'static {
    /// Gives the bytes that it has copied.
    fn session(up: Link, down: Link) -> impl Future<Output = io::Result<usize>> + Send;
}

async fn run<L: Library, P: Proxy>(scale: Scale) -> f64 {
    let session = || async {
        let [request, forward, answer, back] = std::array::from_fn(|_| duplex(MESSAGE.len()));
        let proxy = P::session((request.1, forward.0), (answer.1, back.0));
        let ends = converse((forward.1, answer.0), (back.1, request.0));
        let (copied, ()) =
            futures_util::future::try_join(proxy, ends).await.expect("the pipes work");
        assert_eq!(copied, 2 * usize::from(ROUND_TRIPS) * MESSAGE.len());
    };
    parallel_loops::<L, _>(loops(32), scale.of(1000), session).await
}

async fn converse(mut server: Link, mut client: Link) -> io::Result<()> {
    let mut buffer = [0; MESSAGE.len()];
    for _ in 0..ROUND_TRIPS {
        client.1.write_all(&MESSAGE).await?;
        server.0.read_exact(&mut buffer).await?;
        work();
        server.1.write_all(&buffer).await?;
        client.0.read_exact(&mut buffer).await?;
    }
    Ok(())
}

/// `$timeout` is either library's.
macro_rules! copy {
    ($timeout:ident, $link:ident) => {
        async move {
            let ((mut from, mut to), mut buffer, mut copied) = ($link, [0; MESSAGE.len()], 0);
            while let read @ 1.. = $timeout(PATIENCE, from.read(&mut buffer)).await?? {
                to.write_all(&buffer[..read]).await?;
                copied += read;
            }
            io::Result::Ok(copied)
        }
    };
}

struct Ours;

impl Proxy for Ours {
    async fn session(up: Link, down: Link) -> io::Result<usize> {
        let both = try_join((copy!(with_timeout, up), copy!(with_timeout, down)));
        finally(both, async { _ = black_box(1) }).await.map(|(up, down)| up + down)
    }
}

struct Tokio;

struct Account;

impl Drop for Account {
    fn drop(&mut self) {
        black_box(1);
    }
}

impl Proxy for Tokio {
    async fn session(up: Link, down: Link) -> io::Result<usize> {
        let _account = Account;
        tokio::try_join!(copy!(timeout, up), copy!(timeout, down)).map(|(up, down)| up + down)
    }
}
