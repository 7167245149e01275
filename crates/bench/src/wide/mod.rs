//! The wide table: each public feature beside what a tokio user would write instead.
//!
//! To add a feature, write each side as an `async fn(n: u64) -> u64` that does `n` operations on the
//! numbers `1..=n` and gives their sum, and list the pair in a file of `features`:
//!
//! ```ignore
//! Feature::sized("fan_out", |run| run.time(fanned_out), "buffered", |run| run.time(buffered)),
//! ```
//!
//! Hosts, sizes, workers, repetition and the check of the sum all follow from that.

mod features;
mod matrix;
mod run;

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub(crate) use features::GROUPS;
pub(crate) use matrix::Matrix;
use run::Run;

/// Does one run, panics if its result is wrong, and gives nanoseconds for one operation.
type Side = fn(Run) -> f64;

pub(crate) struct Feature {
    pub(crate) name: &'static str,
    sizing: Sizing,
    hosts: &'static [Host],
    coscope: Side,
    /// Names the tokio idiom.
    peer: &'static str,
    tokio: Side,
    pub(crate) pauses_clock: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Sizing {
    Sized,
    Repeated,
    OncePerProcess,
}

/// Where coscope's side runs.
#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Host {
    /// Coscope's own pool
    Pool,
    /// A task of a multi-thread tokio runtime
    Tokio,
    /// The thread-bound loop of `run_blocking` or `run_test`
    Loop,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("no host is skipped").get_name())
    }
}

impl Feature {
    /// `n` is a size: the children of one scope, or the values through one channel.
    const fn sized(name: &'static str, coscope: Side, peer: &'static str, tokio: Side) -> Self {
        let hosts = &[Host::Pool, Host::Tokio];
        Self { name, sizing: Sizing::Sized, hosts, coscope, peer, tokio, pauses_clock: false }
    }

    /// No size applies: `n` is however many operations make a run long enough to time.
    const fn repeated(name: &'static str, coscope: Side, peer: &'static str, tokio: Side) -> Self {
        Self { sizing: Sizing::Repeated, ..Self::sized(name, coscope, peer, tokio) }
    }

    /// One operation in each of several fresh processes, with no warm-up.
    const fn once_per_process(self) -> Self {
        Self { sizing: Sizing::OncePerProcess, ..self }
    }

    /// The peer needs the cargo feature `paused-clock`.
    const fn with_paused_clock(self) -> Self {
        Self { pauses_clock: true, ..self }
    }

    /// Both sides start their own runtime, and use [`Run::time_blocking`] or [`Run::timed`].
    const fn on_own_loop(self) -> Self {
        Self { hosts: &[Host::Loop], ..self }
    }
}
