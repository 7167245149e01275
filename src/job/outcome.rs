//! The ways in which a coroutine can end.

use std::convert::Infallible;
use std::error::Error;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::sys::unwind::Payload;

/// How a job or a block ended.
///
/// An error has one owner. Where it went to somebody else (the scope's caller, the failure
/// handler), `E` is `()`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "this may be a failure"]
pub enum Outcome<T = (), E = ()> {
    /// It returned a value.
    Completed(T),
    /// It returned an error.
    Failed(E),
    /// It panicked.
    Panicked(Panic),
    /// It was cancelled, and did not fail.
    Cancelled(Cancelled),
}

impl<T, E> Outcome<T, E> {
    /// Whether it returned a value.
    pub fn is_completed(&self) -> bool {
        matches!(self, Self::Completed(_))
    }

    /// The value, if it returned one.
    pub fn ok(self) -> Option<T> {
        match self {
            Self::Completed(value) => Some(value),
            _ => None,
        }
    }

    /// The value, or else the ending as an error, which `?` turns into a `Box<dyn Error>` or anyhow's.
    ///
    /// ```
    /// use coscope::{Outcome, OwnedScope};
    ///
    /// # coscope::test::run_test(async {
    /// let uploads = OwnedScope::new();
    /// let size = uploads.spawn(async { "512".parse::<u32>() }).await.into_result()?;
    /// assert_eq!(size, 512);
    ///
    /// let refused = uploads.spawn(async { Err::<u32, _>("too large") }).await.into_result();
    /// assert_eq!(refused, Err(Outcome::Failed("too large")));
    /// # anyhow::Ok(())
    /// # }).unwrap();
    /// ```
    ///
    /// # Errors
    /// Every ending but [`Completed`](Self::Completed), which a `match` on the error can leave out.
    pub fn into_result(self) -> Result<T, Outcome<Infallible, E>> {
        Err(match self {
            Self::Completed(value) => return Ok(value),
            Self::Failed(error) => Outcome::Failed(error),
            Self::Panicked(panic) => Outcome::Panicked(panic),
            Self::Cancelled(cancelled) => Outcome::Cancelled(cancelled),
        })
    }
}

impl<E: fmt::Debug> fmt::Display for Outcome<Infallible, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Completed(never) => match *never {},
            Self::Failed(error) => write!(f, "failed: {error:?}"),
            Self::Panicked(panic) => write!(f, "panicked: {:?}", panic.message()),
            Self::Cancelled(cancelled) => fmt::Display::fmt(cancelled, f),
        }
    }
}

impl<E: fmt::Debug> Error for Outcome<Infallible, E> {}

/// A panic that was caught at the edge of a coroutine. A clone has the message, but not the payload.
pub struct Panic {
    message: Arc<str>,
    /// In a mutex only so that an `Outcome` can be shared between threads.
    payload: Option<Mutex<Payload>>,
}

impl Panic {
    pub(crate) fn describing(payload: &Payload) -> Self {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Self { message: text.unwrap_or("a payload that is not text").into(), payload: None }
    }

    pub(super) fn with_payload(self, payload: Payload) -> Self {
        Self { payload: Some(Mutex::new(payload)), ..self }
    }

    /// The panic's message.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Continues the panic here: with its own payload, or with its message if the payload went to
    /// somebody else.
    pub fn resume(self) -> ! {
        std::panic::resume_unwind(match self.payload {
            Some(payload) => payload.into_inner().unwrap_or_else(PoisonError::into_inner),
            None => Box::new(self.message.to_string()),
        })
    }
}

/// Compares the messages.
impl PartialEq for Panic {
    fn eq(&self, other: &Self) -> bool {
        self.message == other.message
    }
}

impl Eq for Panic {}

impl Clone for Panic {
    fn clone(&self) -> Self {
        Self { message: self.message.clone(), payload: None }
    }
}

impl fmt::Debug for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Panic").field(&self.message).finish()
    }
}

/// Why a job was cancelled. Its descendants get the same cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CancelCause {
    /// Somebody called `cancel` or `cancel_children`.
    Requested,
    /// Something else in an enclosing scope failed.
    Failure,
    /// An enclosing [`with_timeout`](crate::with_timeout) expired.
    Timeout,
    /// Another branch won an enclosing [`race`](crate::race).
    LostRace,
    /// The future or [`OwnedScope`](crate::OwnedScope) that owned it was dropped.
    OwnerDropped,
    /// It was launched into a scope that had already finished.
    ScopeFinished,
    /// It was lazy, and nobody was left to start it.
    NeverStarted,
    /// It outlasted [`shutdown`](crate::shutdown), or the runtime or thread that ran it.
    Shutdown,
    /// It produced a flow whose values were no longer wanted.
    Unwanted,
    /// It was a background child, and its scope had nothing else left to do.
    OnlyBackgroundLeft,
}

impl CancelCause {
    /// Indexed by discriminant.
    pub(super) const ALL: [Self; 10] = [
        Self::Requested,
        Self::Failure,
        Self::Timeout,
        Self::LostRace,
        Self::OwnerDropped,
        Self::ScopeFinished,
        Self::NeverStarted,
        Self::Shutdown,
        Self::Unwanted,
        Self::OnlyBackgroundLeft,
    ];
}

/// Describes the cancellation of *another* job. A coroutine never sees its own as a value.
#[doc(alias = "CancellationException")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cancelled {
    pub(super) cause: CancelCause,
    pub(super) reason: Option<Arc<str>>,
}

impl Cancelled {
    /// What set the cancellation off.
    pub fn cause(&self) -> CancelCause {
        self.cause
    }

    /// The text given to [`Job::cancel_with`](crate::Job::cancel_with), on this job or an ancestor.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }
}

impl From<CancelCause> for Cancelled {
    fn from(cause: CancelCause) -> Self {
        Self { cause, reason: None }
    }
}

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.cause {
            CancelCause::Requested => "cancelled on request",
            CancelCause::Failure => "cancelled by a failure in its scope",
            CancelCause::Timeout => "cancelled by a timeout",
            CancelCause::LostRace => "cancelled because it lost a race",
            CancelCause::OwnerDropped => "cancelled because its owner was dropped",
            CancelCause::ScopeFinished => "cancelled because its scope had already finished",
            CancelCause::NeverStarted => "cancelled because nobody could start it",
            CancelCause::Shutdown => "cancelled by shutdown",
            CancelCause::Unwanted => "cancelled because its values were no longer wanted",
            CancelCause::OnlyBackgroundLeft => {
                "cancelled because only background children were left"
            }
        })?;
        self.reason().map_or(Ok(()), |reason| write!(f, ": {reason:?}"))
    }
}

impl Error for Cancelled {}
