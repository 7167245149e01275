//! What works with tokio's idiom works with coscope's. Where both have one, a scenario runs with each.

#[path = "../support/mod.rs"]
mod support;

mod blocked_threads;
mod endings;
mod floods;
mod guide;
mod hosts;
mod local_sets;
mod mixed_programs;
mod precedence;
mod surroundings;

use tokio::runtime::{Builder, Runtime};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Idiom {
    Tokio,
    Coscope,
}

/// A current-thread runtime for no workers.
fn runtime(workers: usize) -> Runtime {
    match workers {
        0 => Builder::new_current_thread().enable_all().build(),
        _ => Builder::new_multi_thread().worker_threads(workers).enable_all().build(),
    }
    .unwrap()
}

/// Runs `scenario` with each idiom on each kind of runtime. All must give `expected`.
fn compare<T: PartialEq + std::fmt::Debug + Send + 'static>(
    expected: T,
    scenario: fn(Idiom, Runtime) -> T,
) {
    for idiom in [Idiom::Tokio, Idiom::Coscope] {
        for workers in [0, 1, 2] {
            let outcome = support::within_time_limit(move || scenario(idiom, runtime(workers)));
            assert_eq!(outcome, expected, "{idiom:?} with {workers} workers");
        }
    }
}
