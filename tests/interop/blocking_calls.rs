//! Interrupting a blocking call, or leaving it behind.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use coscope::{
    CompletableJob, Dispatcher, FailureHandler, Interrupt, Interrupted, Outcome, OwnedScope,
    abandon_on_cancel, blocking, interruptible, is_active, run_blocking, scope, shutdown,
    supervisor_scope, with_context, with_timeout,
};

use crate::support::own_process;
use crate::support::{Log, ms, panic_message, within_time_limit};

/// Runs `call`, and cancels it when it calls its second argument.
fn cancel_when_ready<T: Send + 'static>(
    call: impl FnOnce(&Interrupt, &dyn Fn()) -> T + Send + 'static,
) -> Outcome<T, ()> {
    let cancelling = supervisor_scope(async |s| {
        let ready = CompletableJob::new();
        let is_ready = ready.deferred();
        let call = move |interrupt: &Interrupt| call(interrupt, &|| _ = ready.complete(()));
        let job = s.spawn(async { Ok(interruptible(Dispatcher::io(), call).await) });
        assert!(is_ready.await.is_completed());
        job.cancel();
        job.await
    });
    within_time_limit(|| run_blocking(cancelling))
}

/// What `call` returned once it was interrupted. Its caller must not see that.
fn result_of_interrupted<T: Send + 'static>(
    call: impl FnOnce(&Interrupt, &dyn Fn()) -> T + Send + 'static,
) -> T {
    let (result, returned) = mpsc::channel();
    let outcome = cancel_when_ready(move |i, ready| result.send(call(i, ready)).unwrap());
    assert!(matches!(outcome, Outcome::Cancelled(_)), "{outcome:?}");
    returned.try_recv().expect("the caller should have waited for the call")
}

fn block_until_cancelled() {
    while is_active() {
        std::thread::sleep(ms(1));
    }
}

#[test]
fn a_timeout_ends_an_interruptible_sleep() {
    let sleep = |duration| interruptible(Dispatcher::io(), move |i| i.sleep(duration));
    within_time_limit(move || {
        assert_eq!(run_blocking(sleep(ms(1))), Ok(()));
        assert!(run_blocking(with_timeout(ms(100), sleep(Duration::MAX))).is_err());
    });
}

#[test]
fn every_wait_reports_the_interruption() {
    let results = result_of_interrupted(|interrupt, ready| {
        let before = interrupt.check();
        ready();
        while interrupt.park().is_ok() {}
        [before, interrupt.check(), interrupt.sleep(Duration::MAX)]
    });
    assert_eq!(results, [Ok(()), Err(Interrupted), Err(Interrupted)]);
}

#[cfg(unix)]
#[test]
fn a_hook_shuts_a_socket_that_is_being_read() {
    let silent_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut socket = TcpStream::connect(silent_server.local_addr().unwrap()).unwrap();
    let read = result_of_interrupted(move |interrupt, ready| -> io::Result<usize> {
        let closer = socket.try_clone()?;
        let _hook = interrupt.on_cancel(move || closer.shutdown(Shutdown::Both).unwrap())?;
        ready();
        socket.read(&mut [0; 8])
    });
    assert_eq!(read.unwrap(), 0);
}

/// There a shutdown refuses later reads, but does not end one that is under way.
#[cfg(windows)]
#[test]
fn a_hook_shuts_a_socket_and_cancels_its_read() {
    use std::os::windows::io::AsRawSocket;

    // SAFETY: this is its signature, and without `overlapped` it reads no memory of ours.
    #[allow(unsafe_code, reason = "the standard library cannot cancel a read")]
    unsafe extern "system" {
        safe fn CancelIoEx(handle: usize, overlapped: Option<&u8>) -> i32;
    }

    let silent_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = Arc::new(TcpStream::connect(silent_server.local_addr().unwrap()).unwrap());
    let read = result_of_interrupted(move |interrupt, ready| -> io::Result<usize> {
        let closer = socket.clone();
        let _hook = interrupt.on_cancel(move || {
            closer.shutdown(Shutdown::Both).unwrap();
            CancelIoEx(closer.as_raw_socket() as usize, None);
        })?;
        ready();
        (&*socket).read(&mut [0; 8])
    });
    assert!(matches!(read, Ok(0) | Err(_)), "{read:?}");
}

#[test]
fn a_hook_kills_a_child_process_whose_output_is_being_read() {
    let status = result_of_interrupted(|interrupt, ready| {
        // Each waits for input, and succeeds at the end of it.
        let mut command = Command::new(if cfg!(windows) { "cmd" } else { "cat" });
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (_input, mut output) = (child.stdin.take(), child.stdout.take().unwrap());
        let child = Arc::new(Mutex::new(child));
        let victim = child.clone();
        let _hook = interrupt.on_cancel(move || victim.lock().unwrap().kill().unwrap())?;
        ready();
        output.read_to_end(&mut Vec::new())?;
        child.lock().unwrap().wait()
    });
    let status = status.unwrap();
    #[cfg(unix)]
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&status), Some(9));
    #[cfg(windows)]
    assert_eq!(status.code(), Some(1));
}

#[test]
fn a_removed_hook_never_runs_and_a_late_one_runs_at_once() {
    let (late, hooks) = result_of_interrupted(|interrupt, ready| {
        let log = Log::new();
        let hook = |name, log: Log| interrupt.on_cancel(move || log.push(name));
        drop(hook("removed", log.clone()));
        ready();
        block_until_cancelled();
        (hook("late", log.clone()).err(), log.texts())
    });
    assert_eq!((late, hooks), (Some(Interrupted), vec!["late".to_owned()]));
}

#[test]
fn a_hooks_panic_fails_the_call_and_not_the_canceller() {
    let outcome = cancel_when_ready(|interrupt, ready| {
        let (sender, hook_ran) = mpsc::channel();
        let _hook = interrupt.on_cancel(move || {
            sender.send(()).unwrap();
            panic!("hook")
        });
        ready();
        hook_ran.recv().unwrap();
    });
    assert!(matches!(&outcome, Outcome::Panicked(p) if p.message() == "hook"), "{outcome:?}");
}

#[test]
fn a_call_that_was_never_interrupted_keeps_its_value() {
    let call = interruptible(Dispatcher::io(), |_| {
        coscope::Job::current().unwrap().cancel();
        "written"
    });
    let log = Log::new();
    let caller = log.clone();
    let job = scope(|s| s.launch(async move { caller.push(call.await) }).join());
    within_time_limit(|| run_blocking(job));
    assert_eq!(log.texts(), ["written"]);
}

#[test]
fn an_abandonable_call_gives_its_value_or_panic_to_a_caller_that_waits() {
    within_time_limit(|| {
        assert_eq!(run_blocking(abandon_on_cancel(|| 7)), 7);
        assert_eq!(run_blocking(panic_message(abandon_on_cancel(|| panic!("bug")))), "bug");
    });
}

#[test]
fn the_panic_of_an_abandoned_call_goes_to_the_handler() {
    within_time_limit(|| {
        let ((release, released), (report, reports)) = (mpsc::channel::<()>(), mpsc::channel());
        let handler = FailureHandler::new(move |failure| {
            report.send(failure.as_panic().unwrap().message().to_owned()).unwrap();
        });
        let call = abandon_on_cancel(move || assert!(released.recv().is_ok(), "too late"));
        assert!(run_blocking(with_context(handler, with_timeout(ms(200), call))).is_err());
        drop(release);
        assert_eq!(reports.recv().unwrap(), "too late");
    });
}

#[test]
fn an_abandoned_calls_error_is_reported_and_an_awaited_ones_is_not() {
    within_time_limit(|| {
        let ((release, released), (report, reports)) = (mpsc::channel::<()>(), mpsc::channel());
        let handler = FailureHandler::new(move |failure| report.send(failure.to_string()).unwrap());
        run_blocking(with_context(handler, async {
            assert!(abandon_on_cancel(|| Err::<(), _>("seen")).await.is_err());
            let call = abandon_on_cancel(move || released.recv());
            assert!(with_timeout(ms(200), call).await.is_err());
        }));
        drop(release);
        let report = reports.recv().unwrap();
        assert!(report.contains("RecvError"), "{report}");
    });
}

/// Blocks for ever, in a process whose standard input is open and silent.
fn read_stdin(reading: CompletableJob) {
    reading.complete(());
    let read = io::stdin().read_line(&mut String::new());
    unreachable!("standard input gave {read:?}");
}

#[test]
fn an_abandoned_read_of_stdin_holds_up_neither_its_scope_nor_the_process() {
    own_process::run(|| {
        run_blocking(scope(async |s| {
            let reading = CompletableJob::new();
            let copied = reading.join();
            let keyboard = s.launch(abandon_on_cancel(|| read_stdin(reading)));
            copied.await;
            keyboard.cancel();
        }));
        assert!(run_blocking(shutdown(ms(200))).is_ok());
    });
}

#[test]
fn shutdown_names_a_blocking_call_that_never_returns_and_the_process_still_exits() {
    own_process::run(|| {
        run_blocking(async {
            let (service, reading) = (OwnedScope::new(), CompletableJob::new());
            let started = reading.join();
            let reader = service.launch(blocking(|| read_stdin(reading)));
            started.await;
            let left = service.shutdown(ms(100), ms(100)).await.unwrap_err();
            assert_eq!(left.jobs(), [reader]);
        });
    });
}
