//! Channels with any number of senders and receivers, for any executor and for plain threads.
//!
//! ```
//! use coscope::{channel, scope};
//!
//! # coscope::test::run_test(async {
//! let (orders, inbox) = channel::bounded(2);
//! let total = scope(async |s| {
//!     s.launch(async move {
//!         for price in 1..=4 {
//!             orders.send(price).await.expect("the inbox is open");
//!         }
//!     });
//!     let mut total = 0;
//!     while let Ok(price) = inbox.recv().await {
//!         total += price;
//!     }
//!     total
//! });
//! assert_eq!(total.await, 10);
//! # });
//! ```
//!
//! For a single reply there is [`oneshot`].
//!
//! Waiting senders and receivers are served in order, and each value goes to one receiver. A
//! cancelled receive takes nothing. A value that the channel itself has to drop goes to
//! [`Builder::on_undelivered`].
//!
//! A channel *closes* when it is told to, or when its last sender is dropped: what was sent is still
//! received. It is *cancelled* when it is told to, or when its last receiver is dropped: what was
//! sent is discarded.
//!
//! A child that fails drops its end before its scope knows. Its siblings are not misled by that: they are
//! cancelled first, and never see the channel closed. Only if the child has cleanup to wait for, or its
//! failure does not cancel them, do they see it, and then [`Closed::cause`] tells them.

mod buffer;
mod builder;
mod error;
mod oneshot;
mod owned_by_job;
mod receiver;
mod returns;
mod sender;
mod shared;
mod state;

#[cfg(all(test, coscope_loom))]
mod models;

pub use builder::{Builder, Overflow, bounded, conflated, rendezvous, unbounded};
pub use error::{Closed, SendError, TryRecvError, TrySendError};
pub use oneshot::{OneshotReceiver, OneshotSender, oneshot};
pub use receiver::Receiver;
pub(crate) use returns::Returns;
pub(crate) use sender::SendFrom;
pub use sender::Sender;
pub(crate) use shared::{Receiving, Shared};
pub(crate) use state::Mode;
