//! The live page, for a small service with two planted faults: a slow poll and a leak.
//!
//! | `cargo run --release --features tower --example live` | What it does |
//! |---|---|
//! | | Watches for two seconds, and prints the sites of both faults |
//! | `-- --serve [SESSIONS]` | Serves the page on loopback until it is stopped, with that many idle sessions besides |
//! | `-- --timeline` | Prints one second as Trace Event JSON, for Perfetto |

mod shop;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use coscope::debug::{self, DumpService};
use coscope::{Name, delay, scope};
use tokio::net::TcpListener;

async fn serve(sessions: usize) -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    scope(async |s| {
        for number in 1..=sessions {
            // A name may come from a user. The page shows it as text.
            let name = Name::new(format!("<b>guest-{number}</b>"));
            s.with(name).launch_background(delay(Duration::MAX));
        }
        writeln!(io::stdout(), "http://{}/debug/coroutines", listener.local_addr()?)?;
        let router = axum::Router::new().route_service("/debug/coroutines", DumpService);
        axum::serve(listener, router).await
    })
    .await
}

async fn find_the_faults() -> io::Result<()> {
    let _watch = debug::watch();
    delay(Duration::from_secs(2)).await;
    let (dump, mut out) = (debug::dump(), io::stdout());
    if let Some(slow) = dump.sites().iter().max_by_key(|site| site.timings().longest_poll()) {
        writeln!(out, "the longest poll: {} ({})", slow.location(), slow.timings())?;
    }
    if let Some(leak) = dump.sites().iter().max_by_key(|site| site.live()) {
        writeln!(out, "the most coroutines: {} ({} live)", leak.location(), leak.live())?;
    }
    writeln!(out, "to see the page, add `-- --serve`")
}

#[tokio::main]
async fn main() -> io::Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    scope(async |s| {
        s.with(Name::new("shop")).launch_background(shop::run());
        match (&arguments[..], arguments.get(1).map_or(Ok(0), |count| count.parse())) {
            ([], _) => find_the_faults().await?,
            (["--serve"] | ["--serve", _], Ok(sessions)) => serve(sessions).await?,
            (["--timeline"], _) => {
                debug::record(Duration::from_secs(1)).await.write_json(io::stdout())?
            }
            _ => {
                eprintln!("use --serve [SESSIONS], --timeline or neither");
                return Ok(ExitCode::FAILURE);
            }
        }
        Ok(ExitCode::SUCCESS)
    })
    .await
}
