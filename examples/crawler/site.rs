//! A site whose pages link to each other, with cycles, and which keeps count of its visitors.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::response::Html;
use axum::routing::get;
use tokio::net::TcpListener;

pub(crate) const PAGES: usize = 200;

#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) requests: AtomicUsize,
    pub(crate) most_at_once: AtomicUsize,
    at_once: AtomicUsize,
}

pub(crate) async fn serve(listener: TcpListener, traffic: Arc<Traffic>) -> Result<()> {
    let routes = Router::new().route("/page/{number}", get(page)).with_state(traffic);
    Ok(axum::serve(listener, routes).await?)
}

async fn page(State(traffic): State<Arc<Traffic>>, Path(number): Path<usize>) -> Html<String> {
    traffic.requests.fetch_add(1, Relaxed);
    traffic.most_at_once.fetch_max(traffic.at_once.fetch_add(1, Relaxed) + 1, Relaxed);
    let number = number % PAGES;
    coscope::delay(Duration::from_millis(20 + number as u64 % 30)).await;
    traffic.at_once.fetch_sub(1, Relaxed);

    let link = |to| format!("<a href=\"/page/{}\">more</a>\n", to % PAGES);
    Html([number / 2, number * 3 + 1, number * 3 + 2, number * 3 + 3].map(link).concat())
}
