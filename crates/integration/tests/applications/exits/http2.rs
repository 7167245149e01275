//! hyper's HTTP/2, which wakes a stream's waiters while it holds the connection's lock.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;

use bytes::Bytes;
use coscope::select::{Selected::Second, select};
use coscope::{OwnedScope, draining, scope, with_timeout};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{Sessions, exits_cleanly, tokio_main};
use crate::AMPLE;

const REQUESTS: usize = 8;

/// Serves one connection in `server`. Its handlers answer once its graceful shutdown has begun.
async fn connect(server: &OwnedScope, sessions: Sessions) -> SendRequest<Full<Bytes>> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let (stopping, is_stopping) = watch::channel(false);
    let handler = move |_: Request<Incoming>| {
        let mut is_stopping = is_stopping.clone();
        let child = sessions.around(async move {
            if is_stopping.wait_for(|&it| it).await.is_err() {
                pending::<()>().await;
            }
            Response::new(Full::new(Bytes::from("done")))
        });
        async { Ok::<_, Infallible>(with_timeout(AMPLE, scope(|s| s.spawn(child))).await.unwrap()) }
    };
    server.launch(async move {
        let socket = TokioIo::new(listener.accept().await.unwrap().0);
        let builder = http2::Builder::new(TokioExecutor::new());
        let mut connection = pin!(builder.serve_connection(socket, service_fn(handler)));
        if let Second(()) = select((connection.as_mut(), draining())).await {
            connection.as_mut().graceful_shutdown();
            stopping.send_replace(true);
            connection.await.unwrap();
        }
    });
    let (client, connection) = handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn call(mut client: SendRequest<Full<Bytes>>) -> hyper::Result<Bytes> {
    let request = Request::get("http://localhost/").body(Full::default()).unwrap();
    Ok(client.send_request(request).await?.collect().await?.to_bytes())
}

#[test]
fn a_graceful_shutdown_answers_every_request() {
    exits_cleanly(REQUESTS, |sessions, run| {
        tokio_main(run, async {
            let (server, callers) = (OwnedScope::new(), OwnedScope::new());
            let client = connect(&server, sessions.clone()).await;
            let replies = [(); REQUESTS].map(|()| callers.spawn(call(client.clone())));
            sessions.wait_for(REQUESTS).await;
            server.shutdown(AMPLE, AMPLE).await.unwrap();
            for reply in replies {
                assert_eq!(reply.await.ok().unwrap(), "done");
            }
        });
    });
}

#[test]
fn main_returns_while_children_await_responses() {
    exits_cleanly(2 * REQUESTS, |sessions, run| {
        // It outlives the runtime, as a static does.
        let mut owner = None;
        tokio_main(run, async {
            let owner = owner.insert(OwnedScope::new());
            let client = connect(owner, sessions.clone()).await;
            for client in vec![client; REQUESTS] {
                owner.launch(sessions.around(async { drop(call(client).await) }));
            }
            sessions.wait_for(2 * REQUESTS).await;
        });
    });
}
