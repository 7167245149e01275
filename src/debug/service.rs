//! A dump over HTTP.

use std::convert::Infallible;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode, header};
use tower_service::Service;

use crate::block::with_dispatcher;
use crate::job::Dispatcher;

/// Answers every request with a [`dump`](super::dump): the HTML page, or `?format=text` or
/// `?format=json`. With axum: `router.route_service("/debug/coroutines", DumpService)`.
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
        let mut pairs = request.uri().query().unwrap_or_default().split('&');
        let format =
            pairs.find_map(|pair| pair.strip_prefix("format=")).map(str::to_ascii_lowercase);
        // It must not wait for a quota that may be the very thing that is stuck.
        Box::pin(with_dispatcher(Dispatcher::io_unlimited(), async move {
            Ok(respond(format.as_deref()))
        }))
    }
}

fn respond(format: Option<&str>) -> Response<String> {
    const TEXT: &str = "text/plain; charset=utf-8";
    let (status, kind, body) = match format {
        None | Some("html") => {
            (StatusCode::OK, "text/html; charset=utf-8", super::dump().to_html())
        }
        Some("text") => (StatusCode::OK, TEXT, super::dump().to_string()),
        Some("json") => (StatusCode::OK, "application/json", super::dump().to_json()),
        Some(_) => (StatusCode::BAD_REQUEST, TEXT, "`format` is html, text or json\n".into()),
    };
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, kind)
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .body(body)
        .expect("the headers are constants")
}
