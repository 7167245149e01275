//! One HTTP request over loopback; 32 connections of 1000.

mod client;

use std::convert::Infallible;
use std::net::Ipv4Addr;

use axum::{Router, routing::get};
use futures_lite::future::{or, zip};
use hyper::{Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

use super::request::fan_out;
use super::{Impl, Workload};
use crate::hosts::{on_pool, on_tokio};
use crate::libraries::{Coscope, JoinSet, Library, TokioSpawn};
use crate::measure::Scale;

/// Axum handlers that fan out to three children.
pub(super) const HOSTED: Workload = Workload::timed(
    "http_hosted",
    1.1,
    &[
        Impl("coscope", |scale| on_tokio(handlers::<Coscope>(scale))),
        Impl("JoinSet", |scale| on_tokio(handlers::<JoinSet>(scale))),
    ],
)
.per("An axum request that fans out to three children");

/// Hyper connections, each served by a child.
pub(super) const POOL: Workload = Workload::timed(
    "http_pool",
    0.9,
    &[
        Impl("coscope", |scale| on_pool(connections::<Coscope>(scale))),
        Impl("tokio", |scale| on_tokio(connections::<TokioSpawn>(scale))),
    ],
)
.per("A hyper request served on `cpu`");

const CONNECTIONS: u64 = 32;
const BODY: &str = "done";

async fn handlers<L: Library>(scale: Scale) -> f64 {
    let handler = || async {
        assert_eq!(fan_out::<L>().await, 3);
        BODY
    };
    let (listener, load) = listen_under_load(scale).await;
    let server = async {
        let ended = axum::serve(listener, Router::new().route("/", get(handler))).await;
        panic!("the server stopped: {ended:?}")
    };
    or(load, server).await
}

async fn connections<L: Library>(scale: Scale) -> f64 {
    let (listener, load) = listen_under_load(scale).await;
    let server = async {
        let mut streams = Vec::new();
        for _ in 0..CONNECTIONS {
            streams.push(listener.accept().await.expect("the client connects").0);
        }
        L::join_all(streams.into_iter().map(serve)).await;
    };
    zip(load, server).await.0
}

async fn serve(stream: TcpStream) {
    let service =
        service_fn(|_| async { Ok::<_, Infallible>(Response::new(axum::body::Body::from(BODY))) });
    let served = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
    served.expect("the client closes cleanly");
}

async fn listen_under_load(scale: Scale) -> (TcpListener, impl Future<Output = f64>) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("loopback has a port");
    let address = listener.local_addr().expect("the listener is bound");
    (listener, client::load(address, scale.of(1000)))
}
