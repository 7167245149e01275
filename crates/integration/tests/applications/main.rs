//! coscope with real servers, clients and databases.

#[path = "../../../../tests/support/mod.rs"]
mod support;

mod clients;
mod disconnect;
mod exits;
mod graceful;
mod postgres;
mod sqlite;

use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use coscope::{OwnedScope, delay, draining, run_blocking};
use support::{Log, ms, within_time_limit};
use tokio::net::TcpListener;
use tokio::runtime::Builder;

/// A limit that only a broken test reaches.
const AMPLE: Duration = Duration::from_secs(30);

/// Runs `test` on the pool and in both kinds of tokio runtime. Tests take turns, since
/// `coscope::shutdown` sees the whole process.
fn everywhere<F: Future<Output = ()> + Send + 'static>(test: fn() -> F) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    within_time_limit(move || {
        println!("on the pool");
        run_blocking(test());
        for mut builder in [Builder::new_multi_thread(), Builder::new_current_thread()] {
            let runtime = builder.worker_threads(2).enable_all().build().unwrap();
            println!("in tokio's {:?}", runtime.handle().runtime_flavor());
            runtime.block_on(runtime.spawn(test())).unwrap();
        }
    });
}

/// Waits until `log` has at least `count` events.
async fn logged(log: &Log, count: usize) {
    while log.texts().len() < count {
        delay(ms(1)).await;
    }
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

struct Server {
    address: SocketAddr,
    scope: OwnedScope,
}

impl Server {
    async fn start(router: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { address: listener.local_addr().unwrap(), scope: OwnedScope::new() };
        let serve =
            async { axum::serve(listener, router).with_graceful_shutdown(draining()).await };
        server.scope.launch(serve);
        server
    }

    fn url(&self, path: impl std::fmt::Display) -> String {
        format!("http://{}/{path}", self.address)
    }

    /// Fails if a connection is still busy.
    async fn stop(self) {
        let listeners = self.scope.children();
        self.scope.shutdown(AMPLE, AMPLE).await.unwrap();
        assert!(listeners[0].try_outcome().unwrap().is_completed(), "the server did not drain");
    }
}
