//! Phased shutdown of a server whose handlers do their work in one `OwnedScope`.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::get};
use coscope::select::{Selected::Second, select};
use coscope::{OwnedScope, ScopeLayer, delay, draining, finally, join, using, with_timeout};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::support::{Log, ms};
use crate::{AMPLE, Server, client, everywhere, logged};

type App = State<(Arc<OwnedScope>, Log)>;

/// Is still at work when the shutdown begins.
async fn short(State((work, log)): App) -> Result<&'static str, StatusCode> {
    let reply = work.spawn(async move {
        log.push("request began");
        draining().await;
        log.after(5, "request completed").await;
        Ok::<_, Infallible>("done")
    });
    reply.await.ok().ok_or(StatusCode::SERVICE_UNAVAILABLE)
}

async fn endless(State((work, log)): App) -> Body {
    let (lines, mut body) = mpsc::channel::<Result<_, Infallible>>(1);
    let last_line = lines.clone();
    let ticks = async move {
        while lines.send(Ok("tick\n")).await.is_ok() {
            delay(ms(20)).await;
        }
    };
    work.launch(finally(ticks, async move {
        last_line.send(Ok("goodbye\n")).await.unwrap();
        log.push("said goodbye");
    }));
    Body::from_stream(futures_util::stream::poll_fn(move |cx| body.poll_recv(cx)))
}

async fn echo(State((work, log)): App, request: Request) -> impl IntoResponse {
    work.launch(using(
        async { hyper::upgrade::on(request).await.map(TokioIo::new).map_err(io::Error::other) },
        async |mut socket| {
            let (mut reader, mut writer) = tokio::io::split(&mut *socket);
            tokio::io::copy(&mut reader, &mut writer).await.map(drop)
        },
        async move |mut socket, _| {
            socket.write_all(b"goodbye").await?;
            log.push("said goodbye");
            socket.shutdown().await
        },
    ));
    (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "echo")])
}

#[test]
fn shutdown_refuses_new_work_completes_a_request_and_lets_long_connections_say_goodbye() {
    everywhere(|| async {
        let (work, log, client) = (Arc::new(OwnedScope::new()), Log::new(), client());
        let router = Router::new()
            .route("/short", get(short))
            .route("/endless", get(endless))
            .route("/echo", get(echo));
        let server = Server::start(router.with_state((work.clone(), log.clone()))).await;

        let stream = client.get(server.url("endless")).send().await.unwrap();
        let upgrade = client.get(server.url("echo")).header("connection", "upgrade");
        let switched = upgrade.header("upgrade", "echo").send().await.unwrap();
        let mut socket = switched.upgrade().await.unwrap();
        socket.write_u8(7).await.unwrap();
        assert_eq!(socket.read_u8().await.unwrap(), 7);

        let ask = || async {
            let response = client.get(server.url("short")).send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        };
        let stop = async {
            logged(&log, 1).await;
            let cut = work.shutdown(ms(1000), AMPLE).await.unwrap_err();
            assert!(matches!(cut.jobs(), [a, b] if a.is_finished() && b.is_finished()), "{cut}");
            log.push("shut down");
        };
        let (replies, streamed, ()) =
            join((async { [ask().await, ask().await] }, stream.text(), stop)).await;

        assert_eq!(replies, [(200, "done".into()), (503, String::new())]);
        let streamed = streamed.unwrap();
        assert_eq!(streamed.trim_start_matches("tick\n"), "goodbye\n");
        assert!(streamed.starts_with("tick\n"));
        let mut last_words = String::new();
        socket.read_to_string(&mut last_words).await.unwrap();
        assert_eq!(last_words, "goodbye");
        assert_eq!(
            log.texts(),
            ["request began", "request completed", "said goodbye", "said goodbye", "shut down"]
        );
        server.stop().await;
    });
}

#[test]
fn a_layer_makes_plain_handlers_part_of_the_shutdown() {
    everywhere(|| async {
        let (work, log, client) = (OwnedScope::new(), Log::new(), client());
        let stuck = |State(log): State<Log>| async move {
            log.push(coscope::Job::current().unwrap().name().unwrap().as_str());
            finally(delay(AMPLE), log.after(5, "rolled back")).await;
        };
        let polite = |State(log): State<Log>| async move {
            log.push("began");
            draining().await;
        };
        let router = Router::new().route("/stuck", get(stuck)).route("/polite", get(polite));
        let router = router.layer(ScopeLayer::new(&work)).with_state(log.clone());
        let server = Server::start(router).await;
        let ask = |path| {
            let sent = client.get(server.url(path)).send();
            async { sent.await.unwrap().status().as_u16() }
        };

        coscope::race((async { _ = ask("stuck?gone").await }, logged(&log, 1))).await;
        logged(&log, 2).await;
        let second = async {
            logged(&log, 3).await;
            ask("polite").await
        };
        let stop = async {
            logged(&log, 4).await;
            let cut = work.shutdown(ms(500), AMPLE).await.unwrap_err();
            assert!(matches!(cut.jobs(), [stuck] if stuck.is_finished()), "{cut}");
            log.push("shut down");
            ask("polite").await
        };
        assert_eq!(join((ask("stuck"), second, stop)).await, (503, 200, 503));
        let stuck = "GET /stuck";
        assert_eq!(log.texts(), [stuck, "rolled back", stuck, "began", "rolled back", "shut down"]);
        server.stop().await;
    });
}

#[test]
fn a_connection_that_a_select_only_borrowed_still_answers() {
    everywhere(|| async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, log) = (format!("http://{}", listener.local_addr().unwrap()), Log::new());
        let handler = service_fn(|_| async {
            log.push("request began");
            let rpc = finally(with_timeout(AMPLE, logged(&log, 2)), async {});
            rpc.await.map(|()| Response::new(Body::from("done")))
        });
        let server = async {
            let socket = TokioIo::new(listener.accept().await.unwrap().0);
            let mut connection = pin!(http1::Builder::new().serve_connection(socket, handler));
            let stopped = select((connection.as_mut(), logged(&log, 1))).await;
            assert!(matches!(stopped, Second(())));
            connection.as_mut().graceful_shutdown();
            log.push("shutting down");
            connection.await.unwrap();
        };
        let (_, response) = join((server, client().get(url).send())).await;
        assert_eq!(response.unwrap().status(), StatusCode::OK);
    });
}
