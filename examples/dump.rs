//! A dump of a process in trouble: 10,000 orders wait three traced calls deep, an audit is stuck on a
//! lock, and a report blocks a worker.
//!
//! Run it with `cargo run --release --example dump`. Add `-- --json` or `-- --html` for the other views.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use coscope::debug::{self, CoroutineState, Dump, Warnings};
use coscope::sync::Mutex;
use coscope::{Name, delay, scope};

#[coscope::traced]
async fn process_order() {
    charge_card().await;
}

#[coscope::traced]
async fn charge_card() {
    await_bank().await;
}

#[coscope::traced]
async fn await_bank() {
    delay(Duration::from_secs(30)).await;
}

#[coscope::traced]
async fn audit(ledger: Arc<Mutex<u64>>) {
    *ledger.lock().await += 1;
}

/// The mistake: a blocking call on `cpu`, with the ledger locked.
#[coscope::traced]
async fn print_report(ledger: Arc<Mutex<u64>>, printer: mpsc::Receiver<()>) {
    let _ledger = ledger.lock().await;
    let _ = printer.recv();
}

async fn dump_of_the_trouble() -> Dump {
    let ledger = Arc::new(Mutex::new(0));
    let (printer_is_back, printer) = mpsc::channel();
    scope(async |s| {
        for number in 1..=10_000 {
            s.with(Name::new(format!("order-{number}"))).launch(process_order());
        }
        until(|| debug::stats().cpu_queued == 0).await;
        s.with(Name::new("report")).launch(print_report(ledger.clone(), printer));
        until(|| ledger.is_locked()).await;
        s.with(Name::new("audit")).launch(audit(ledger.clone()));
        let is_new = |one: &debug::Coroutine| one.state() == CoroutineState::New;
        until(|| !debug::dump().coroutines().iter().any(is_new)).await;

        // Long enough for the warning about the report.
        delay(Duration::from_millis(250)).await;
        let dump = debug::dump();
        s.cancel_children();
        drop(printer_is_back);
        dump
    })
    .await
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        delay(Duration::from_millis(1)).await;
    }
}

#[coscope::main]
async fn main() -> io::Result<ExitCode> {
    let view: fn(&Dump) -> String = match std::env::args().nth(1).as_deref() {
        None => Dump::to_string,
        Some("--json") => Dump::to_json,
        Some("--html") => Dump::to_html,
        Some(other) => {
            eprintln!("unknown option {other:?}: use --json, --html or neither");
            return Ok(ExitCode::FAILURE);
        }
    };
    if std::env::args().len() > 1 {
        Warnings::none().install();
    }
    writeln!(io::stdout(), "{}", view(&dump_of_the_trouble().await).trim_end())?;
    Ok(ExitCode::SUCCESS)
}
