//! What a dump says of one wait.

use std::fmt;
use std::time::Duration;

#[cfg(feature = "serde")]
use super::json;
use crate::job::JobId;

/// What a [`Coroutine`](super::Coroutine) is suspended on. Channels and locks are told apart by numbers that mean
/// nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(tag = "kind", rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Wait {
    /// A delay or a tick.
    #[non_exhaustive]
    Delay {
        /// `None` if it never ends.
        #[cfg_attr(
            feature = "serde",
            serde(rename = "remaining_ms", serialize_with = "json::optional_millis")
        )]
        remaining: Option<Duration>,
    },
    /// A value from a channel.
    #[non_exhaustive]
    Receive {
        /// Which one.
        channel: u64,
    },
    /// Room in a channel.
    #[non_exhaustive]
    Send {
        /// Which one.
        channel: u64,
    },
    /// A channel to close, as when its receivers have gone.
    #[non_exhaustive]
    Closing {
        /// Which one.
        channel: u64,
    },
    /// A mutex, or an `RwLock` that a writer holds.
    #[non_exhaustive]
    Lock {
        /// Which one.
        lock: u64,
        /// The coroutine that locked it, if one did.
        #[cfg_attr(feature = "serde", serde(serialize_with = "json::optional_number"))]
        holder: Option<JobId>,
        /// Whether it was handed to a waiting future of the holder's, which has not been polled since.
        /// If that lasts, the future is being kept and not polled.
        untaken: bool,
        /// Whether the holder has an owned guard, which it may have passed on.
        owned: bool,
    },
    /// The readers of an `RwLock` to leave, so that it can write.
    #[non_exhaustive]
    Readers {
        /// Which one.
        lock: u64,
        /// How many there are.
        readers: usize,
        /// One of them, if any is a coroutine whose guard cannot have been passed on.
        #[cfg_attr(feature = "serde", serde(serialize_with = "json::optional_number"))]
        reader: Option<JobId>,
    },
    /// A writer that came before it to an `RwLock`, and that waits for the readers.
    #[non_exhaustive]
    Writer {
        /// Which one.
        lock: u64,
        /// The first in line, if that is a coroutine.
        #[cfg_attr(feature = "serde", serde(serialize_with = "json::optional_number"))]
        writer: Option<JobId>,
    },
    /// Tokens of a rate limiter.
    #[non_exhaustive]
    Rate {
        /// Which one.
        limiter: u64,
    },
    /// A semaphore's permit.
    #[non_exhaustive]
    Permit {
        /// Which one.
        semaphore: u64,
        /// The coroutine that was last handed a permit, if it has not taken it.
        #[cfg_attr(feature = "serde", serde(serialize_with = "json::optional_number"))]
        untaken_by: Option<JobId>,
    },
    /// The end of a job.
    #[non_exhaustive]
    Job {
        /// Which one.
        #[cfg_attr(feature = "serde", serde(serialize_with = "json::number"))]
        job: JobId,
    },
    /// The end of its children.
    Children,
    /// The end of a cleanup. The waits after this one are that cleanup's.
    Cleanup,
    /// Any clause of a `select`.
    Select,
    /// A value from a shared or a state flow.
    Subscription,
    /// Room in a shared flow.
    Emit,
    /// A continuation to be resumed.
    Callback,
    /// The `Lease` of its [`using`](crate::using) to be dropped, so that it can release the resource.
    Lease,
    /// Its owner to complete or drop it: it is an `OwnedScope` or a `CompletableDeferred`.
    Owner,
    /// A future that is not coscope's, such as a socket.
    Other,
}

impl Wait {
    /// The coroutine that must act before this wait can end, if that is known.
    pub(crate) fn culprit(mut self) -> Option<JobId> {
        match self {
            Self::Job { job } => Some(job),
            _ => *self.holder_mut()?,
        }
    }

    pub(super) fn holder_mut(&mut self) -> Option<&mut Option<JobId>> {
        match self {
            Self::Lock { holder, .. }
            | Self::Readers { reader: holder, .. }
            | Self::Writer { writer: holder, .. }
            | Self::Permit { untaken_by: holder, .. } => Some(holder),
            _ => None,
        }
    }

    pub(crate) fn lock(self) -> Option<u64> {
        match self {
            Self::Lock { lock, .. } | Self::Readers { lock, .. } | Self::Writer { lock, .. } => {
                Some(lock)
            }
            _ => None,
        }
    }

    /// Writes it, with `name` for its culprit.
    pub(crate) fn describe(&self, f: &mut fmt::Formatter<'_>, name: &str) -> fmt::Result {
        let who = self.culprit().map(|id| format!("{}#{id}", name.escape_debug()));
        match (*self, who) {
            (Self::Delay { remaining: Some(left) }, _) => write!(f, "a delay, with {left:?} left"),
            (Self::Delay { remaining: None }, _) => f.write_str("cancellation"),
            (Self::Receive { channel }, _) => write!(f, "a value from channel {channel:x}"),
            (Self::Send { channel }, _) => write!(f, "room in channel {channel:x}"),
            (Self::Closing { channel }, _) => write!(f, "channel {channel:x} to close"),
            (Self::Lock { lock, untaken: true, .. }, Some(who)) => {
                write!(f, "lock {lock}, granted to {who} and not taken")
            }
            (Self::Lock { lock, .. }, Some(who)) => write!(f, "lock {lock}, held by {who}"),
            (Self::Lock { lock, .. }, None) => write!(f, "lock {lock}, held outside any job"),
            (Self::Readers { lock, readers, .. }, who) => {
                write!(
                    f,
                    "lock {lock}, held by {readers} reader{}",
                    if readers == 1 { "" } else { "s" }
                )?;
                who.map_or(Ok(()), |who| write!(f, ", including {who}"))
            }
            (Self::Writer { lock, .. }, who) => {
                write!(
                    f,
                    "lock {lock}, behind the writer {}",
                    who.as_deref().unwrap_or("of no job")
                )
            }
            (Self::Rate { limiter }, _) => write!(f, "a token of rate limiter {limiter}"),
            (Self::Permit { semaphore, .. }, who) => {
                write!(f, "a permit of semaphore {semaphore}")?;
                who.map_or(Ok(()), |who| write!(f, ", one granted to {who} and not taken"))
            }
            (Self::Job { .. }, who) => write!(f, "the end of {}", who.unwrap_or_default()),
            (Self::Children, _) => f.write_str("its children"),
            (Self::Cleanup, _) => f.write_str("cleanup"),
            (Self::Select, _) => f.write_str("a select"),
            (Self::Subscription, _) => f.write_str("a value from a shared flow"),
            (Self::Emit, _) => f.write_str("room in a shared flow"),
            (Self::Callback, _) => f.write_str("a callback"),
            (Self::Lease, _) => f.write_str("a `Lease` to be dropped"),
            (Self::Owner, _) => f.write_str("its owner"),
            (Self::Other, _) => f.write_str("another crate's future"),
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f, "coroutine")
    }
}
