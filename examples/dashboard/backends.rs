//! The services behind the dashboard: two that work, some that never answer, and one that fails.

use std::future::pending;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use tokio::net::TcpListener;
use tokio::sync::watch;

/// What the backends saw, in order.
type Journal = State<watch::Sender<Vec<String>>>;

pub(crate) async fn serve(listener: TcpListener) -> Result<()> {
    let routes = Router::new()
        .route("/stats", get("1284 orders"))
        .route("/alerts", get("2 alerts"))
        .route("/forecast", get(pending::<String>))
        .route("/updates/{feed}", get(pending::<String>))
        .route("/billing", get(billing))
        .route("/subscribe/{feed}", post(subscribe))
        .route("/unsubscribe/{feed}", post(unsubscribe))
        .route("/logout", post(async |journal: Journal| record(&journal, "logout".to_owned())))
        .route("/journal", get(async |journal: Journal| journal.borrow().join("\n")))
        .with_state(watch::Sender::default());
    Ok(axum::serve(listener, routes).await?)
}

/// Fails only after both subscriptions, so that every run has the same cleanup to show.
async fn billing(journal: Journal) -> StatusCode {
    journal.subscribe().wait_for(|events| events.len() >= 2).await.expect("this holds a sender");
    record(&journal, "fail billing".to_owned());
    StatusCode::SERVICE_UNAVAILABLE
}

async fn subscribe(journal: Journal, Path(feed): Path<String>) {
    record(&journal, format!("subscribe {feed}"));
}

async fn unsubscribe(journal: Journal, Path(feed): Path<String>) {
    record(&journal, format!("unsubscribe {feed}"));
}

fn record(journal: &Journal, event: String) {
    journal.send_modify(|events| events.push(event));
}
