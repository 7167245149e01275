//! Waiting for the first of several things, of which exactly one takes effect.
//!
//! A select is an ordinary future, and its branches are an ordinary `match`. So rustfmt formats
//! them, and `return`, `?` and `break` work in them.
//!
//! ```
//! use coscope::select::{Selected, on_timeout, select};
//! use std::time::Duration;
//!
//! # coscope::test::run_test(async {
//! let (_commands, inbox) = coscope::channel::bounded::<&str>(8);
//! let (outbox, _peer) = coscope::channel::rendezvous();
//! let mut reply = Some("pong");
//!
//! let idle = on_timeout(Duration::from_secs(1));
//! match select((inbox.on_recv(), outbox.on_send(&mut reply), idle)).await {
//!     Selected::First(command) => panic!("nobody sent {command:?}"),
//!     Selected::Second(sent) => panic!("nobody received: {sent:?}"),
//!     Selected::Third(()) => assert_eq!(reply, Some("pong")),
//! }
//! # });
//! ```
//!
//! | Clause | Gives | If it loses |
//! |---|---|---|
//! | [`Receiver::on_recv`] | `Result<T, Closed>` | It has taken nothing |
//! | [`Sender::on_send`] | `Result<(), Closed>` | The value is still in its slot |
//! | [`on_timeout`] | `()` | Its timer is removed |
//! | A future, such as `job.join()` or `mutex.lock()` | Its output | It is cancelled, and has unwound |
//! | A borrowed future, such as `&mut deferred` or `stream.next()` | Its output | It can be resumed |
//! | [`any`], for a list built at run time or an `Option` | The index, and that clause's output | As its clauses |
//!
//! What a losing future did before it was cancelled is not undone. That goes for `send` too, so
//! send with `on_send`.
//!
//! [`Receiver::on_recv`]: crate::channel::Receiver::on_recv
//! [`Sender::on_send`]: crate::channel::Sender::on_send

mod clause;
mod groups;
mod run;

#[cfg(all(test, coscope_loom))]
mod models;

pub use clause::{IntoClause, OnRecv, OnSend, OnTimeout, on_timeout};
pub use groups::{Any, Clauses, Selected, any};
pub use run::{select, select_unbiased};
