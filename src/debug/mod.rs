//! Seeing inside a running process: dumps, timings, warnings and counts. All of it is always there.
//!
//! ```
//! use coscope::{Name, debug, delay, scope, yield_now};
//! use std::time::Duration;
//!
//! #[coscope::traced]
//! async fn await_payment() {
//!     delay(Duration::from_secs(30)).await;
//! }
//!
//! # coscope::test::run_test(scope(async |s| {
//! let order = s.with(Name::new("order-7")).launch(await_payment());
//! yield_now().await;
//!
//! let text = order.dump().to_string();
//! assert!(text.contains("order-7#") && text.contains("a delay, with 30s left"));
//! assert!(text.contains("in await_payment"));
//! assert_eq!(debug::dump().coroutines().len(), 2);
//! # }));
//! ```
//!
//! For a live page, or a dump out of a service, mount `DumpService` (feature `tower`) or call `dump_on_signal`
//! (feature `signal`, on Unix). coscope opens no port itself.

mod dump;
#[cfg(feature = "serde")]
mod json;
#[cfg(feature = "tower")]
mod live;
#[cfg(feature = "serde")]
mod recording;
#[cfg(all(feature = "tower", any(unix, windows)))]
mod service;
#[cfg(all(feature = "signal", unix))]
mod signal;
mod stats;
mod text;
mod traced;
mod watch;

pub use dump::{Dump, dump};
#[cfg(feature = "serde")]
pub use recording::{Recording, record};
#[cfg(all(feature = "tower", any(unix, windows)))]
pub use service::DumpService;
#[cfg(all(feature = "signal", unix))]
pub use signal::dump_on_signal;
pub use stats::{Stats, stats};
pub use watch::{Watch, watch};

#[doc(hidden)]
pub use self::traced::Traced;
pub use crate::inspect::{
    Coroutine, CoroutineState, Function, LaunchSite, Timings, Wait, Warnings,
};
