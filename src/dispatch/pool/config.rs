//! The shared pool's sizes.

use std::error::Error;
use std::ops::RangeInclusive;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, fmt};

use crate::sys;

struct Size {
    method: &'static str,
    variable: &'static str,
    allowed: RangeInclusive<usize>,
    /// The default is the number of cores, if that is more.
    least_default: usize,
}

const CPU: Size = Size {
    method: "PoolBuilder::cpu_threads",
    variable: "COSCOPE_CPU_THREADS",
    allowed: 1..=4096,
    least_default: 2,
};

const IO: Size = Size {
    method: "PoolBuilder::io_threads",
    variable: "COSCOPE_IO_THREADS",
    allowed: 1..=65_536,
    least_default: 64,
};

const KEEP_ALIVE: Duration = Duration::from_secs(60);
const EXIT_GRACE: Duration = Duration::from_secs(5);

pub(super) struct Settings {
    pub(super) cpu: usize,
    pub(super) io: usize,
    pub(super) keep_alive: Duration,
    pub(super) exit_grace: Duration,
    pub(super) stack_size: Option<usize>,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

/// Fixes the settings, if nothing has yet.
#[inline]
pub(super) fn settings() -> &'static Settings {
    SETTINGS.get_or_init(|| PoolBuilder::new().settle().unwrap_or_else(|error| panic!("{error}")))
}

pub(super) fn is_settled() -> bool {
    SETTINGS.get().is_some()
}

/// Sizes the shared pool, before its first use.
///
/// | Setting | Environment variable | Default | Allowed |
/// |---|---|---|---|
/// | [`cpu_threads`](Self::cpu_threads) | `COSCOPE_CPU_THREADS` | the cores, and at least 2 | 1 to 4096 |
/// | [`io_threads`](Self::io_threads) | `COSCOPE_IO_THREADS` | the cores, and at least 64 | 1 to 65,536 |
/// | [`keep_alive`](Self::keep_alive) | | 60 s | any |
/// | [`stack_size`](Self::stack_size) | `RUST_MIN_STACK` | the standard library's, 2 MiB | any |
/// | [`exit_grace`](Self::exit_grace) | | 5 s | any |
///
/// A value given here wins over its variable, and an empty variable counts as unset. Without a
/// builder, a bad variable is a panic that names it, at the first use of the pool.
///
/// ```standalone_crate
/// coscope::PoolBuilder::new().cpu_threads(4).io_threads(16).install()?;
/// # Ok::<(), coscope::PoolError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing changes until `install` is called"]
pub struct PoolBuilder {
    cpu: Option<usize>,
    io: Option<usize>,
    keep_alive: Option<Duration>,
    exit_grace: Option<Duration>,
    stack_size: Option<usize>,
}

impl PoolBuilder {
    /// Starts from the environment variables and the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many coroutines [`Dispatcher::cpu`](crate::Dispatcher::cpu) runs at once.
    pub fn cpu_threads(self, threads: usize) -> Self {
        Self { cpu: Some(threads), ..self }
    }

    /// How many coroutines [`Dispatcher::io`](crate::Dispatcher::io) runs at once.
    pub fn io_threads(self, threads: usize) -> Self {
        Self { io: Some(threads), ..self }
    }

    /// How long a thread with nothing to do stays alive.
    pub fn keep_alive(self, keep_alive: Duration) -> Self {
        Self { keep_alive: Some(keep_alive), ..self }
    }

    /// The stack of each of the pool's threads, in bytes. Tokio's `thread_stack_size` does not reach them.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: Some(bytes), ..self }
    }

    /// How long the end of a tokio runtime, or of `run_blocking` on the main thread, waits for cleanup.
    pub fn exit_grace(self, grace: Duration) -> Self {
        Self { exit_grace: Some(grace), ..self }
    }

    /// Fixes the pool's settings for the rest of the process.
    ///
    /// # Errors
    /// If a value or a variable is bad, or the settings are already fixed: by an earlier call, or
    /// by any use of `run_blocking`, `cpu()` or `io()`.
    pub fn install(self) -> Result<(), PoolError> {
        SETTINGS.set(self.settle()?).map_err(|_| {
            PoolError(
                "the pool is already in use: call `PoolBuilder::install` first in `main`".into(),
            )
        })
    }

    fn settle(self) -> Result<Settings, PoolError> {
        Ok(Settings {
            cpu: CPU.settle(self.cpu)?,
            io: IO.settle(self.io)?,
            keep_alive: self.keep_alive.unwrap_or(KEEP_ALIVE),
            exit_grace: self.exit_grace.unwrap_or(EXIT_GRACE),
            stack_size: self.stack_size,
        })
    }
}

impl Size {
    fn settle(&self, given: Option<usize>) -> Result<usize, PoolError> {
        let variable = env::var_os(self.variable).unwrap_or_default();
        let (source, text) = match given {
            Some(given) => (self.method, given.to_string()),
            None => (self.variable, variable.to_string_lossy().trim().to_owned()),
        };
        if text.is_empty() {
            return Ok(sys::cores().clamp(self.least_default, *self.allowed.end()));
        }
        text.parse().ok().filter(|size| self.allowed.contains(size)).ok_or_else(|| {
            let (least, most) = (self.allowed.start(), self.allowed.end());
            PoolError(format!(
                "{source} must be a whole number from {least} to {most}, not {text:?}"
            ))
        })
    }
}

/// Why [`PoolBuilder::install`] refused. Its message names the setting.
#[derive(Debug)]
pub struct PoolError(String);

impl fmt::Display for PoolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for PoolError {}
