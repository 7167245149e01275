//! Cycles of waits: those that get a warning, and healthy programs that look like one.
//!
//! Any other thread could have the end of a channel, and so keeps a cycle from being proved. The usual harness
//! has one, so this suite has none: it runs each program on the main thread of a new process.

mod deadlocked;
mod healthy;
mod moved;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use coscope::debug::Warnings;

const CHOSEN: &str = "COSCOPE_TEST_PROGRAM";
const AT_ONCE: usize = 32;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The parts of the warning that a program must get, or none if it must end without one.
type Expected = &'static [&'static str];

struct Program {
    name: String,
    expected: Expected,
    run: Box<dyn FnOnce()>,
}

fn standalone<F: Future>(
    name: &str,
    expected: Expected,
    make: impl FnOnce() -> F + 'static,
) -> Program {
    Program { name: name.into(), expected, run: Box::new(|| drop(coscope::run_blocking(make()))) }
}

/// It runs as under `#[tokio::main]`.
fn hosted<F: Future>(
    name: &str,
    expected: Expected,
    make: impl FnOnce() -> F + 'static,
) -> Program {
    let run = || drop(tokio::runtime::Runtime::new().unwrap().block_on(async { make().await }));
    Program { name: format!("{name}, in tokio"), expected, run: Box::new(run) }
}

/// Each of these functions, both without a runtime and in tokio's.
macro_rules! programs {
    ($expected:expr; $($make:ident),* $(,)?) => {
        vec![$(
            crate::standalone(stringify!($make), $expected, $make),
            crate::hosted(stringify!($make), $expected, $make),
        )*]
    };
}

use programs;

struct Running<'a>(&'a Program, Child);

impl<'a> Running<'a> {
    fn start(program: &'a Program) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        Self(program, command.env(CHOSEN, &program.name).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn check(mut self) {
        let (Program { name, expected, .. }, (report, reported)) = (self.0, mpsc::channel());
        let errors = BufReader::new(self.1.stderr.take().unwrap());
        // Wine may write this when a process exits with threads still running.
        let is_ours = |line: &String| !line.starts_with("wine client error");
        std::thread::spawn(move || report.send(errors.lines().map_while(Result::ok).find(is_ours)));
        match reported.recv_timeout(ms(60_000)).unwrap_or_else(|_| panic!("{name}: it hung")) {
            None => {
                assert!(expected.is_empty() && self.1.wait().unwrap().success(), "{name}: it ended")
            }
            Some(line) => {
                let is_expected =
                    !expected.is_empty() && expected.iter().all(|it| line.contains(it));
                assert!(is_expected, "{name}: {line}");
            }
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        _ = (self.1.kill(), self.1.wait());
    }
}

fn main() {
    let all = [deadlocked::all(), healthy::all(), moved::all()];
    let mut all: Vec<_> = all.into_iter().flatten().collect();
    if let Ok(chosen) = std::env::var(CHOSEN) {
        Warnings::none()
            .cycle_after(ms(30))
            .unwinding_after(ms(300))
            .unpolled_after(ms(300))
            .install();
        return (all.into_iter().find(|program| program.name == chosen).unwrap().run)();
    }
    if std::env::args().any(|flag| flag == "--list" || flag == "--ignored") {
        return;
    }
    // Only Linux lists a process's threads, and the thread sanitizer has one of its own.
    let has_sanitizer = option_env!("RUSTFLAGS").is_some_and(|it| it.contains("sanitizer=thread"));
    if !cfg!(target_os = "linux") || has_sanitizer {
        all.retain(|program| program.expected.is_empty());
    }
    for some in all.chunks(AT_ONCE) {
        some.iter().map(Running::start).collect::<Vec<_>>().into_iter().for_each(Running::check);
    }
    println!("cycles: {} programs passed", all.len());
}
