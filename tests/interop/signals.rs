//! The operating system's request to stop.

use std::future::pending;
use std::io::{BufRead, BufReader};
use std::process::Command;

use coscope::{OwnedScope, finally, run_blocking, shutdown_signal};
use futures_util::FutureExt;

use crate::support::ms;
use crate::support::own_process;

fn serve_until_signalled() {
    let mut signal = Box::pin(shutdown_signal().unwrap());
    run_blocking(async {
        let server = OwnedScope::new();
        server.launch(finally(pending::<()>(), async { eprintln!("cleaned up") }));
        assert_eq!(signal.as_mut().now_or_never(), None);
        println!("listening");
        signal.await;
        assert!(server.shutdown(ms(10), ms(60_000)).await.unwrap_err().jobs()[0].is_finished());
    });
}

fn shuts_down_on(signal: &str) {
    let Some(mut child) = own_process::start(&[], serve_until_signalled) else { return };
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("listening")));
    let kill = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    assert_eq!(own_process::finish(child), "cleaned up\n");
}

#[test]
fn sigterm_leads_to_cleanup_and_a_normal_exit() {
    shuts_down_on("TERM");
}

#[test]
fn sigint_leads_to_cleanup_and_a_normal_exit() {
    shuts_down_on("INT");
}
