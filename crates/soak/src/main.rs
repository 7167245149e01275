//! Checks that take too long for the test suite. They need Linux.
//!
//! ```sh
//! cargo run --release -p coscope-soak -- service
//! cargo run --release -p coscope-soak -- scale
//! ```

mod process;
mod scale;
mod service;

use clap::Parser;

/// Long checks of coscope. Each exits with an error unless all that it checks holds.
#[derive(Parser)]
enum Check {
    /// Loads a service on loopback with clients that disconnect at random. Memory and threads must
    /// stay flat, every cleanup must run exactly once, and idle threads must retire.
    Service(service::Options),
    /// Keeps millions of coroutines alive under a memory cap. Ten times as many must take about ten
    /// times as long.
    Scale(scale::Options),
}

fn main() -> anyhow::Result<()> {
    match Check::parse() {
        Check::Service(options) => service::run(&options)?,
        Check::Scale(options) => scale::run(&options)?,
    }
    println!("passed");
    Ok(())
}
