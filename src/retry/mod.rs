//! Trying again after a failure.
//!
//! A [`Backoff`] is the one policy: how often to try again, after which errors, and how long to wait first.
//!
//! ```
//! use coscope::retry::Backoff;
//! use std::time::Duration;
//!
//! #[derive(Debug, PartialEq)]
//! enum Refusal {
//!     Busy { retry_after: Duration },
//!     NotFound,
//! }
//!
//! # coscope::test::run_test(async {
//! let policy = Backoff::exponential(5, Duration::from_millis(100))
//!     .with_jitter()
//!     .when(|refusal| *refusal != Refusal::NotFound)
//!     .retry_after(|refusal| match refusal {
//!         Refusal::Busy { retry_after } => Some(*retry_after),
//!         Refusal::NotFound => None,
//!     })
//!     .on_retry(|refusal: &Refusal, wait| println!("{refusal:?}: again in {wait:?}"));
//!
//! let mut answers = vec![Ok("page"), Err(Refusal::Busy { retry_after: Duration::from_secs(2) })];
//! assert_eq!(policy.retry(|| std::future::ready(answers.pop().unwrap())).await, Ok("page"));
//! assert_eq!(coscope::test::current_time(), Duration::from_secs(2));
//! # });
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Repeat a call | [`Backoff::retry`] |
//! | Repeat a call that borrows mutably, such as a method of `&mut self` | [`Backoff::tries`] |
//! | Make a second call while the first is slow | [`Backoff::hedge`] |
//! | Collect a flow again | [`Flow::retry`](crate::flow::Flow::retry) |
//! | Run a child again after an error or a panic | [`restarting`](crate::children::restarting) |
//!
//! A wait that would reach the [deadline](crate::time::deadline) is not begun, so the caller gets the last
//! error in place of a timeout.

mod backoff;
mod hedge;
pub(crate) mod rules;
mod tries;

pub use backoff::Backoff;
pub use rules::Rules;
pub use tries::Tries;
pub(crate) use tries::ends_before;
use tries::ends_in_time;
