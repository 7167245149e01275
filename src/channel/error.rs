//! Why a channel refused.

use std::error::Error;
use std::fmt;
use std::sync::{Arc, LazyLock};

/// The channel is closed and, for a receiver, drained.
#[doc(alias = "ClosedReceiveChannelException", alias = "RecvError")]
#[derive(Clone)]
// One word, so that a receive's result fits in registers.
pub struct Closed(Option<Arc<Details>>);

struct Details {
    cause: Option<Cause>,
    cancelled: bool,
}

pub(super) type Cause = Box<dyn Error + Send + Sync>;

impl Closed {
    pub(super) fn by_sender(cause: Option<Cause>) -> Self {
        Self(cause.map(|cause| Arc::new(Details { cause: Some(cause), cancelled: false })))
    }

    pub(super) fn by_receiver(cause: Option<Cause>) -> Self {
        Self(Some(Arc::new(Details { cause, cancelled: true })))
    }

    /// The same end, when it came from the drop of a handle whose owner was failing.
    pub(super) fn by_failure(self) -> Self {
        static SENDER: LazyLock<Closed> =
            LazyLock::new(|| Closed::by_sender(Some("the owner of its sender failed".into())));
        static RECEIVER: LazyLock<Closed> =
            LazyLock::new(|| Closed::by_receiver(Some("the owner of its receiver failed".into())));
        match (self.cause(), self.is_cancelled()) {
            (Some(_), _) => self,
            (None, false) => SENDER.clone(),
            (None, true) => RECEIVER.clone(),
        }
    }

    /// `None` after a clean end. Otherwise it is what was given to
    /// [`Sender::close_with`](super::Sender::close_with), or why the channel's producer or actor did not
    /// complete, or that the coroutine which owned the other end dropped it by failing.
    pub fn cause(&self) -> Option<&(dyn Error + Send + Sync + 'static)> {
        self.0.as_ref()?.cause.as_deref()
    }

    /// Whether the receiving side ended it, so that values may have been discarded.
    pub fn is_cancelled(&self) -> bool {
        self.0.as_ref().is_some_and(|details| details.cancelled)
    }
}

/// Two are equal if they have the very same cause, or none.
impl PartialEq for Closed {
    fn eq(&self, other: &Self) -> bool {
        let cause = |this: &Self| this.cause().and(this.0.as_ref()).map(Arc::as_ptr);
        self.is_cancelled() == other.is_cancelled() && cause(self) == cause(other)
    }
}

impl Eq for Closed {}

impl fmt::Debug for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Closed")
            .field("cause", &self.cause())
            .field("cancelled", &self.is_cancelled())
            .finish()
    }
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_cancelled() {
            "the channel was cancelled"
        } else {
            "the channel is closed"
        })
    }
}

impl Error for Closed {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.cause()?)
    }
}

/// A send to a closed channel, with its value.
#[doc(alias = "ClosedSendChannelException")]
#[derive(Clone, PartialEq, Eq)]
pub struct SendError<T> {
    /// The value that was not sent.
    pub value: T,
    /// How the channel was closed.
    pub closed: Closed,
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendError").field("closed", &self.closed).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.closed, f)
    }
}

impl<T> Error for SendError<T> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.closed.source()
    }
}

/// The error of [`Sender::try_send`](super::Sender::try_send).
#[derive(Clone, PartialEq, Eq)]
pub enum TrySendError<T> {
    /// A send would have had to wait.
    Full(T),
    /// The channel is closed.
    Closed(SendError<T>),
}

impl<T> TrySendError<T> {
    /// The value that was not sent.
    pub fn into_value(self) -> T {
        let (Self::Full(value) | Self::Closed(SendError { value, .. })) = self;
        value
    }
}

impl<T> fmt::Debug for TrySendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full(_) => f.write_str("Full(..)"),
            Self::Closed(error) => f.debug_tuple("Closed").field(error).finish(),
        }
    }
}

impl<T> fmt::Display for TrySendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full(_) => f.write_str("the channel is full"),
            Self::Closed(error) => fmt::Display::fmt(error, f),
        }
    }
}

impl<T> Error for TrySendError<T> {}

/// The error of [`Receiver::try_recv`](super::Receiver::try_recv).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TryRecvError {
    /// A receive would have had to wait.
    Empty,
    /// The channel is closed and drained.
    Closed(Closed),
}

impl fmt::Display for TryRecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("the channel is empty"),
            Self::Closed(closed) => fmt::Display::fmt(closed, f),
        }
    }
}

impl Error for TryRecvError {}
