//! A dashboard that calls real HTTP backends from coscope scopes.
//!
//! Run it with `cargo run --release --example dashboard`.

mod api;
mod backends;

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use coscope::{Job, blocking, finally, shutdown, try_scope, using, with_timeout};
use reqwest::StatusCode;
use tokio::net::TcpListener;

use api::Api;

#[coscope::main]
async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let api = Api::new(listener.local_addr()?)?;

    try_scope(async |s| -> Result<()> {
        s.launch_background(backends::serve(listener));

        let page = [fan_out(&api).await?, fall_back(&api).await?].join("\n");
        fail_together(&api).await?;
        save(page).await
    })
    .await?;

    assert!(Job::current().context("main is a job")?.children().is_empty());
    shutdown(Duration::from_secs(1)).await?;
    println!("\nNo coroutine is left running.");
    Ok(())
}

/// Children run in parallel. If one failed, the scope would cancel the other and return the error.
async fn fan_out(api: &Api) -> Result<String> {
    println!("1. Fan out to two backends");
    let summary = try_scope(async |s| -> Result<_> {
        let stats = s.spawn(api.get("stats"));
        let alerts = s.spawn(api.get("alerts"));
        Ok(format!("{}, {}", stats.await, alerts.await))
    })
    .await?;

    println!("   {summary}");
    assert_eq!(summary, "1284 orders, 2 alerts");
    Ok(summary)
}

/// A timeout stops any future, here reqwest's, and needs no token passed down.
async fn fall_back(api: &Api) -> Result<String> {
    const CACHED: &str = "yesterday's forecast";

    println!("\n2. Give up on a backend that hangs");
    let forecast = match with_timeout(Duration::from_millis(200), api.get("forecast")).await {
        Ok(fresh) => fresh?,
        Err(timed_out) => {
            println!("   {timed_out}, so showing {CACHED}");
            CACHED.to_owned()
        }
    };

    assert_eq!(forecast, CACHED);
    Ok(forecast)
}

/// The first error cancels the siblings. Cleanup awaits, from the inside out, and only then does
/// the caller get the error.
async fn fail_together(api: &Api) -> Result<()> {
    println!("\n3. One failure cancels its siblings");
    let widgets = try_scope(async |s| -> Result<_> {
        s.launch(watch(api.clone(), "orders"));
        s.launch(watch(api.clone(), "prices"));
        Ok(s.spawn(api.get("billing")).await)
    });
    let error = finally(widgets, api.post("logout")).await.expect_err("billing is down");

    let journal = api.get("journal").await?;
    for event in journal.lines() {
        println!("   backend: {event}");
    }
    println!("   caller:  {error}");

    let status = error.downcast_ref().and_then(reqwest::Error::status);
    assert_eq!(status, Some(StatusCode::SERVICE_UNAVAILABLE));
    // The two watchers run in parallel, so either may come first.
    let steps: Vec<_> = journal.lines().filter_map(|event| event.split(' ').next()).collect();
    assert_eq!(steps, ["subscribe", "subscribe", "fail", "unsubscribe", "unsubscribe", "logout"]);
    Ok(())
}

/// Follows a feed until it is cancelled. Once it has subscribed, it always unsubscribes.
async fn watch(api: Api, feed: &str) -> Result<()> {
    let subscribe = api.post(&format!("subscribe/{feed}"));
    let follow = async |_subscription| loop {
        println!("   {}", api.get(&format!("updates/{feed}")).await?);
    };
    let unsubscribe = api.post(&format!("unsubscribe/{feed}"));
    using(subscribe, follow, |(), _outcome| unsubscribe).await
}

/// Blocking calls go to the `io` dispatcher, where they hold up no other coroutine.
async fn save(page: String) -> Result<()> {
    println!("\n4. Save the page with blocking file calls");
    let bytes = blocking(move || -> Result<_> {
        let directory = tempfile::tempdir()?;
        let path = directory.path().join("dashboard.txt");
        fs::write(&path, &page)?;
        assert_eq!(fs::read_to_string(&path)?, page);
        Ok(page.len())
    })
    .await?;

    println!("   wrote {bytes} bytes, and read them back");
    Ok(())
}
