//! reqwest and file reads. Overlap is shown by peers that answer nobody until all have asked.

use std::future::pending;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Router, routing::get};
use coscope::{await_all, blocking, try_scope, with_timeout};
use tokio::sync::Barrier;

use crate::support::{Log, ms};
use crate::{Server, client, everywhere, logged};

async fn fetch(url: String) -> reqwest::Result<String> {
    client().get(url).send().await?.error_for_status()?.text().await
}

/// Runs each future as a child of one scope.
async fn fan_out<E: std::fmt::Debug + Send + 'static>(
    calls: Vec<impl Future<Output = Result<String, E>> + Send + 'static>,
) -> Result<Vec<String>, E> {
    try_scope(async |s| Ok(await_all(calls.into_iter().map(|call| s.spawn(call))).await)).await
}

async fn six_requests_overlap<F>(request: fn(String) -> F)
where
    F: Future<Output = reqwest::Result<String>> + Send + 'static,
{
    async fn square(State(all): State<Arc<Barrier>>, Path(n): Path<u32>) -> String {
        all.wait().await;
        (n * n).to_string()
    }
    let router = Router::new().route("/{n}", get(square)).with_state(Arc::new(Barrier::new(6)));
    let server = Server::start(router).await;
    let replies = fan_out((1..=6).map(|n| request(server.url(n))).collect()).await;
    assert_eq!(replies.unwrap(), ["1", "4", "9", "16", "25", "36"]);
    server.stop().await;
}

#[test]
fn async_requests_overlap() {
    everywhere(|| six_requests_overlap(fetch));
}

#[test]
fn blocking_requests_overlap() {
    fn fetch_blocking(url: String) -> reqwest::Result<String> {
        reqwest::blocking::Client::builder().no_proxy().build()?.get(url).send()?.text()
    }
    everywhere(|| six_requests_overlap(|url| blocking(|| fetch_blocking(url))));
}

#[cfg(unix)]
#[test]
fn slow_file_reads_overlap() {
    use std::{fs, io::Write, process::Command, thread};

    everywhere(|| async {
        let directory = tempfile::tempdir().unwrap();
        let names = ["one", "two", "three"];
        let pipes = names.map(|name| directory.path().join(name));
        assert!(Command::new("mkfifo").args(&pipes).status().unwrap().success());
        let reads = pipes.clone().map(|pipe| blocking(|| fs::read_to_string(pipe)));
        let writer = thread::spawn(move || {
            // Opening a pipe waits for its reader.
            let opened = pipes.map(|pipe| fs::File::create(pipe).unwrap());
            for (mut pipe, name) in opened.into_iter().zip(names) {
                pipe.write_all(name.as_bytes()).unwrap();
            }
        });
        assert_eq!(fan_out(reads.into()).await.unwrap(), names);
        writer.join().unwrap();
    });
}

/// `/stall` never answers, and `/fail` fails once two requests have stalled.
async fn troubled_server(log: &Log) -> Server {
    async fn stall(State(log): State<Log>) {
        let _connected = log.on_drop("hung up");
        log.push("stalled");
        pending().await
    }
    async fn fail(State(log): State<Log>) -> StatusCode {
        logged(&log, 2).await;
        StatusCode::BAD_GATEWAY
    }
    let router = Router::new().route("/stall", get(stall)).route("/fail", get(fail));
    Server::start(router.with_state(log.clone())).await
}

#[test]
fn a_failed_request_hangs_up_its_siblings() {
    everywhere(|| async {
        let log = Log::new();
        let server = troubled_server(&log).await;
        let requests = ["stall", "fail", "stall"].map(|path| fetch(server.url(path)));
        let error = fan_out(requests.into()).await.unwrap_err();
        assert_eq!(error.status(), Some(StatusCode::BAD_GATEWAY));
        logged(&log, 4).await;
        assert_eq!(log.texts(), ["stalled", "stalled", "hung up", "hung up"]);
        server.stop().await;
    });
}

#[test]
fn a_timeout_hangs_up_its_request() {
    everywhere(|| async {
        let log = Log::new();
        let server = troubled_server(&log).await;
        let mut request = Box::pin(fetch(server.url("stall")));
        // The limit starts once the server has the request, however slow the machine is.
        tokio::select! {
            reply = &mut request => panic!("a stalled request ended with {reply:?}"),
            () = logged(&log, 1) => {}
        }
        assert_eq!(with_timeout(ms(20), request).await.unwrap_err().limit(), ms(20));
        logged(&log, 2).await;
        assert_eq!(log.texts(), ["stalled", "hung up"]);
        server.stop().await;
    });
}
