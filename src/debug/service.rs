//! Dumps, recordings and the live page, over HTTP.

use std::convert::Infallible;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode, header};
use tower_service::Service;

use super::json::page;
use super::live::{Choice, keep_watching};
use super::{dump, record};
use crate::block::with_dispatcher;
use crate::job::Dispatcher;

const HTML: &str = "text/html; charset=utf-8";
const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

/// Serves a live page of the process's coroutines, their timings and the current warnings. With axum:
/// `router.route_service("/debug/coroutines", DumpService)`.
///
/// | Query | Answer |
/// |---|---|
/// | None | The live page. It [watches](super::watch) until 30 s after its last refresh |
/// | `?format=html`, `text` or `json` | One [`dump`](super::dump) |
/// | `?format=trace&seconds=2` | A [recording](super::record) of that long, up to a minute |
///
/// A dump shows names and source paths, so mount it where only operators can reach it.
#[derive(Clone, Copy, Debug, Default)]
pub struct DumpService;

impl<Body> Service<Request<Body>> for DumpService {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<String>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let query = Query::new(request.uri().query().unwrap_or_default());
        // It must not wait for a quota that may be the very thing that is stuck.
        Box::pin(with_dispatcher(Dispatcher::io_unlimited(), async move {
            Ok(match answer(&query).await {
                Ok((kind, body)) => respond(StatusCode::OK, kind, body),
                Err(fault) => respond(StatusCode::BAD_REQUEST, TEXT, format!("{fault}\n")),
            })
        }))
    }
}

struct Query(Vec<(String, String)>);

impl Query {
    fn new(query: &str) -> Self {
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        Self(pairs.map(|(key, value)| (key.into(), decode(value))).collect())
    }

    fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |pair| pair.0 == key).map(|pair| &*pair.1)
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.all(key).next()
    }

    fn choice(&self) -> Result<Choice, &'static str> {
        let [search, site, state] =
            ["search", "site", "state"].map(|key| self.get(key).unwrap_or_default().into());
        let rows = self.get("rows").map_or(Ok(200), str::parse).or(Err("`rows` is a number"))?;
        Ok(Choice {
            search,
            site,
            state,
            toggled: self.all("toggled").map(Into::into).collect(),
            rows,
        })
    }
}

/// Undoes a form's encoding.
fn decode(value: &str) -> String {
    let value = value.replace('+', " ");
    let mut parts = value.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(part[2..].bytes())),
            None => bytes.extend([b'%'].into_iter().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Gives the content's type, and the content.
async fn answer(query: &Query) -> Result<(&'static str, String), &'static str> {
    Ok(match query.get("format").map(str::to_ascii_lowercase).as_deref() {
        format @ (None | Some("live")) => {
            let choice = query.choice()?;
            keep_watching();
            let dump = dump();
            let view = choice.view(&dump);
            match format {
                None => (HTML, page(&view)),
                Some(_) => {
                    (JSON, serde_json::to_string(&view).expect("it has only text and numbers"))
                }
            }
        }
        Some("html") => (HTML, dump().to_html()),
        Some("text") => (TEXT, dump().to_string()),
        Some("json") => (JSON, dump().to_json()),
        Some("trace") => {
            let seconds = query.get("seconds").map_or(Ok(2.0), str::parse).ok();
            let seconds = seconds
                .filter(|it| (0.0..=60.0).contains(it))
                .ok_or("`seconds` is from 0 to 60")?;
            let mut json = Vec::new();
            record(Duration::from_secs_f64(seconds))
                .await
                .write_json(&mut json)
                .expect("a vector takes it all");
            (JSON, String::from_utf8(json).expect("JSON is UTF-8"))
        }
        Some(_) => return Err("`format` is trace, html, text or json"),
    })
}

fn respond(status: StatusCode, kind: &'static str, body: String) -> Response<String> {
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, kind)
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .body(body)
        .expect("the headers are constants")
}
