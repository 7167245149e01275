//! Dumps and counts of a whole process, and the ways to ask for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use coscope::debug::{self, CoroutineState, Warnings};
use coscope::{Job, Name, OwnedScope, blocking, run_blocking};

use crate::support::own_process;
use crate::{entry, eventually, forever};

const SMALL_POOL: &[(&str, &str)] = &[("COSCOPE_CPU_THREADS", "2"), ("COSCOPE_IO_THREADS", "1")];

/// Calls `test` while every thread of `cpu` and `io` is stuck, and work waits for each.
fn with_everything_stuck(test: impl FnOnce()) {
    Warnings::none().install();
    let (owner, is_open) = (OwnedScope::new(), Arc::new(AtomicBool::new(false)));
    // They stay awake, since the pool would call a relief for a thread that sleeps.
    let wait = || {
        let is_open = is_open.clone();
        move || {
            while !is_open.load(SeqCst) {
                std::thread::yield_now();
            }
        }
    };
    owner.launch(blocking(wait()));
    eventually(|| debug::stats().io_running == 1);
    owner.launch(blocking(|| {}));
    eventually(|| debug::stats().io_queued == 1);
    for wait in [wait(), wait()] {
        let job: Job = owner.with(Name::new("stuck")).launch(async move { wait() });
        eventually(|| entry(&job).state() == CoroutineState::Running);
    }
    owner.with(Name::new("starved")).launch(forever());
    test();
    is_open.store(true, SeqCst);
    run_blocking(owner.cancel_and_join());
}

#[test]
fn a_plain_thread_gets_a_dump_and_counts_while_every_worker_is_stuck() {
    own_process::run_with(SMALL_POOL, || {
        with_everything_stuck(|| {
            use CoroutineState::{New, Ready, Running, Suspended};
            let states: Vec<_> = debug::dump().coroutines().iter().map(|c| c.state()).collect();
            assert_eq!(states, [Suspended, Running, Ready, Running, Running, New]);
            // The monitor may have the queued one in its hands.
            eventually(|| debug::stats().cpu_queued == 1);
            let stats = debug::stats();
            assert_eq!((stats.live_coroutines, stats.io_running, stats.io_queued), (6, 1, 1));
            assert!(stats.threads - stats.idle_threads >= 3, "{stats:?}");
        });
        eventually(|| debug::stats().live_coroutines == 0);
        assert_eq!(debug::dump().to_string(), "0 coroutines\n");
    });
}

#[test]
fn children_that_wait_for_tokio_are_counted() {
    own_process::run(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(coscope::scope(async |s| {
            (0..5).for_each(|_| drop(s.launch(async {})));
            assert_eq!((debug::stats().tokio_queued, debug::stats().live_coroutines), (5, 5));
        }));
        assert_eq!((debug::stats().tokio_queued, debug::stats().live_coroutines), (0, 0));
    });
}

#[cfg(feature = "tower")]
#[test]
fn the_service_answers_while_the_pool_is_stuck() {
    async fn ask_for_each_view() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let router = axum::Router::new().route_service("/dump", debug::DumpService);
        tokio::spawn(axum::serve(listener, router).into_future());
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        for (query, status, kind, part) in [
            ("", 200, "text/html", "<!doctype html>"),
            ("?format=text", 200, "text/plain", "starved#"),
            ("?a=b&format=JSON", 200, "application/json", r#""name":"starved""#),
            ("?format=live&search=ST%41RV+&rows=9", 200, "application/json", r#""matches":1,"#),
            ("?format=live&search=%ff%%2", 200, "application/json", r#""matches":0,"#),
            ("?format=live&rows=-1", 400, "text/plain", "`rows`"),
            ("?format=trace&seconds=0.01", 200, "application/json", r#"{"traceEvents":["#),
            ("?format=trace&seconds=NaN", 400, "text/plain", "0 to 60"),
            ("?format=xml", 400, "text/plain", "html, text or json"),
        ] {
            let reply = client.get(format!("http://{address}/dump{query}")).send().await.unwrap();
            assert_eq!(reply.status(), status);
            assert!(reply.headers()["content-type"].to_str().unwrap().starts_with(kind));
            assert!(reply.text().await.unwrap().contains(part), "{query}");
        }
    }
    own_process::run_with(SMALL_POOL, || {
        with_everything_stuck(|| {
            tokio::runtime::Runtime::new().unwrap().block_on(ask_for_each_view());
        });
    });
}

#[cfg(all(feature = "signal", unix))]
#[test]
fn each_signal_writes_a_dump_while_the_pool_is_stuck() {
    use std::io::{BufRead, BufReader};
    use std::process::Command;

    let started = own_process::start(SMALL_POOL, || {
        debug::dump_on_signal().unwrap();
        with_everything_stuck(|| {
            eprintln!("listening");
            std::io::stdin().read_line(&mut String::new()).unwrap();
        });
    });
    let Some(mut child) = started else { return };
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "listening");
    for _ in 0..2 {
        let kill = format!("kill -USR1 {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert!(lines.any(|line| line.contains("starved#")));
    }
    drop(child.stdin.take());
    own_process::finish(child);
}
