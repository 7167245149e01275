//! The operating system's request to stop.

use std::future::pending;

use coscope::{OwnedScope, finally, run_blocking, shutdown_signal};
use futures_util::FutureExt;

use crate::support::ms;
use crate::support::own_process;

fn serve_until_signalled(once_listening: fn()) {
    let mut signal = Box::pin(shutdown_signal().unwrap());
    run_blocking(async {
        let server = OwnedScope::new();
        server.launch(finally(pending::<()>(), async { eprintln!("cleaned up") }));
        assert_eq!(signal.as_mut().now_or_never(), None);
        once_listening();
        signal.await;
        assert!(server.shutdown(ms(10), ms(60_000)).await.unwrap_err().jobs()[0].is_finished());
    });
}

#[cfg(unix)]
fn shuts_down_on(signal: &str) {
    use std::io::{BufRead, BufReader};
    use std::process::Command;

    let serve = || serve_until_signalled(|| println!("listening"));
    let Some(mut child) = own_process::start(&[], serve) else { return };
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("listening")));
    let kill = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    assert_eq!(own_process::finish(child), "cleaned up\n");
}

#[cfg(unix)]
#[test]
fn sigterm_leads_to_cleanup_and_a_normal_exit() {
    shuts_down_on("TERM");
}

#[cfg(unix)]
#[test]
fn sigint_leads_to_cleanup_and_a_normal_exit() {
    shuts_down_on("INT");
}

#[cfg(windows)]
#[test]
fn ctrl_c_leads_to_cleanup_and_a_normal_exit() {
    // SAFETY: these are their signatures, and none of them reads memory of ours.
    #[allow(unsafe_code, reason = "the standard library has nothing for consoles")]
    unsafe extern "system" {
        safe fn FreeConsole() -> i32;
        safe fn AllocConsole() -> i32;
        safe fn SetConsoleCtrlHandler(handler: Option<extern "system" fn()>, add: i32) -> i32;
        safe fn GenerateConsoleCtrlEvent(event: u32, process_group: u32) -> i32;
    }
    const CTRL_C_EVENT: u32 = 0;

    let stderr = own_process::run_with(&[], || {
        // The event goes to every process on the console, so this one takes its own.
        FreeConsole();
        assert_ne!(AllocConsole(), 0);
        // Ignoring Ctrl-C is inherited.
        assert_ne!(SetConsoleCtrlHandler(None, 0), 0);
        serve_until_signalled(|| assert_ne!(GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0), 0));
    });
    stderr.inspect(|stderr| assert_eq!(stderr, "cleaned up\n"));
}
