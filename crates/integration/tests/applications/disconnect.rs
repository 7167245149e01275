//! A client goes away in the middle of an axum handler, which hyper then drops.

use std::future::pending;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::{Router, routing::get};
use coscope::{UnwindOnDropLayer, finally, scope, shutdown};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::{Log, ms};
use crate::{AMPLE, Server, everywhere, logged};

#[derive(Clone)]
struct Logs {
    children: Log,
    hyper: Log,
    /// Each event lets one more child finish its cleanup.
    turns: Log,
    unwinding: Log,
}

async fn handler(State(logs): State<Logs>) {
    let _local = logs.unwinding.on_drop("local dropped");
    let children = scope(async |s| {
        for child in 1..=2 {
            let Logs { children, turns, unwinding, .. } = logs.clone();
            let work = async move {
                let _running = children.on_drop("stopped");
                children.push("started");
                pending::<()>().await;
            };
            s.launch(finally(work, async move {
                logged(&turns, child).await;
                unwinding.after(5, &format!("child {child} cleaned up")).await;
                turns.push("next");
            }));
        }
    });
    finally(children, logs.unwinding.after(1, "session released")).await;
}

async fn note_drop(
    State(hyper): State<Log>,
    request: Request,
    next: Next,
) -> axum::response::Response {
    let _request = hyper.on_drop("request dropped");
    next.run(request).await
}

/// Disconnects once both children run, and returns the order in which the handler unwound.
async fn unwinding_after_disconnect(wrap: fn(Router) -> Router) -> Vec<String> {
    let [children, hyper, turns, unwinding] = std::array::from_fn(|_| Log::new());
    let logs = Logs { children, hyper, turns, unwinding };
    let router = wrap(Router::new().route("/", get(handler)).with_state(logs.clone()));
    let server =
        Server::start(router.layer(from_fn_with_state(logs.hyper.clone(), note_drop))).await;

    let mut socket = TcpStream::connect(server.address).await.unwrap();
    socket.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
    logged(&logs.children, 2).await;
    drop(socket);
    logged(&logs.hyper, 1).await;
    logged(&logs.children, 4).await;
    assert_eq!(logs.children.texts(), ["started", "started", "stopped", "stopped"]);
    server.stop().await;

    assert!(shutdown(ms(20)).await.is_err(), "shutdown overlooked the unfinished cleanup");
    logs.unwinding.push("server stopped");
    logs.turns.push("first");
    shutdown(AMPLE).await.unwrap();
    logs.unwinding.texts()
}

const CLEANUP: [&str; 4] =
    ["server stopped", "child 1 cleaned up", "child 2 cleaned up", "session released"];

#[test]
fn with_the_layer_a_local_outlives_the_children_and_the_cleanup() {
    everywhere(|| async {
        let order = unwinding_after_disconnect(|router| router.layer(UnwindOnDropLayer)).await;
        assert_eq!(order, [&CLEANUP[..], &["local dropped"]].concat());
    });
}

#[test]
fn without_the_layer_locals_go_at_once_and_shutdown_waits_for_the_cleanup() {
    everywhere(|| async {
        let order = unwinding_after_disconnect(|router| router).await;
        assert_eq!(order, [&["local dropped"], &CLEANUP[..]].concat());
    });
}
