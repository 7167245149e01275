//! A query under a timeout, on one of 8 pooled connections, which goes back however the query ends. It yields
//! once; 64 clients make 3000 each.

use std::sync::{Arc, Mutex};

use coscope::channel::{self, Closed};
use coscope::cleanup::using_pooled;
use coscope::with_timeout;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::load::{loops, work};
use super::{PATIENCE, sides};
use crate::libraries::Library;
use crate::measure::{Scale, timed};
use crate::workloads::Workload;

pub(in crate::workloads) const CONNECTION_POOL: Workload =
    Workload::timed("connection_pool", 2.0, sides!(run, Ours, Tokio))
        .per("A query with a timeout, on a connection from a pool")
        .with_calls(1);

const CONNECTIONS: usize = 8;

#[derive(Default)]
struct Connection {
    queries: u64,
}

impl Connection {
    async fn query(&mut self, wait: impl Future<Output = ()>) {
        wait.await;
        work();
        self.queries += 1;
    }
}

trait Pool: Send + Sync + 'static {
    fn new() -> Self;

    fn query(&self) -> impl Future<Output = ()> + Send;

    /// Of all its connections.
    fn queries(&self) -> u64;
}

async fn run<L: Library, P: Pool>(scale: Scale) -> f64 {
    let (pool, clients, rounds) = (Arc::new(P::new()), loops(64), scale.of(3000));
    let client = move |pool: Arc<P>| async move {
        for _ in 0..rounds {
            pool.query().await;
        }
    };
    let all = L::join_all(std::iter::repeat_n(pool.clone(), clients as usize).map(client));
    let value = timed(clients * rounds, all).await;
    assert_eq!(pool.queries(), clients * rounds);
    value
}

struct Ours(channel::Sender<Connection>, channel::Receiver<Connection>);

impl Pool for Ours {
    fn new() -> Self {
        let (put_back, idle) = channel::bounded(CONNECTIONS);
        (0..CONNECTIONS)
            .for_each(|_| put_back.try_send(Connection::default()).expect("it has room"));
        Self(put_back, idle)
    }

    async fn query(&self) {
        let put_back = self.0.clone();
        let query = using_pooled(
            self.1.recv(),
            async |mut connection| {
                connection.query(coscope::yield_now()).await;
                Result::<_, Closed>::Ok(())
            },
            async move |connection, _| put_back.send(connection).await.map_err(|it| it.closed),
        );
        with_timeout(PATIENCE, query).await.expect("it is in time").expect("the pool is open");
    }

    fn queries(&self) -> u64 {
        std::iter::from_fn(|| self.1.try_recv().ok()).map(|it| it.queries).sum()
    }
}

/// The shape of deadpool.
struct Tokio(Semaphore, Mutex<Vec<Connection>>);

struct Pooled<'a> {
    pool: &'a Tokio,
    connection: Connection,
    _permit: SemaphorePermit<'a>,
}

impl Drop for Pooled<'_> {
    fn drop(&mut self) {
        self.pool.1.lock().expect("nothing panics").push(std::mem::take(&mut self.connection));
    }
}

impl Pool for Tokio {
    fn new() -> Self {
        let idle = std::iter::repeat_with(Connection::default).take(CONNECTIONS);
        Self(Semaphore::new(CONNECTIONS), Mutex::new(idle.collect()))
    }

    async fn query(&self) {
        let query = async {
            let _permit = self.0.acquire().await.expect("the pool is open");
            let connection = self.1.lock().expect("nothing panics").pop().expect("one is idle");
            Pooled { pool: self, connection, _permit }
                .connection
                .query(tokio::task::yield_now())
                .await;
        };
        tokio::time::timeout(PATIENCE, query).await.expect("it is in time");
    }

    fn queries(&self) -> u64 {
        self.1.lock().expect("nothing panics").iter().map(|it| it.queries).sum()
    }
}
