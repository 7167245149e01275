//! Tests in virtual time, and searches for races.
//!
//! ```
//! use coscope::test::{advance_time_by, background_scope, run_current, run_test};
//! use coscope::{delay, flow::MutableStateFlow};
//! use std::time::Duration;
//!
//! run_test(async {
//!     let beats = MutableStateFlow::new(0);
//!     let heart = beats.clone();
//!     background_scope().launch(async move {
//!         loop {
//!             delay(Duration::from_secs(60)).await;
//!             heart.update(|beats| beats + 1);
//!         }
//!     });
//!     advance_time_by(Duration::from_secs(3600)).await;
//!     assert_eq!(beats.get(), 59);
//!     run_current().await;
//!     assert_eq!(beats.get(), 60);
//! });
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Run a test | [`run_test`] or `#[coscope::test]`; [`Test`] for options |
//! | Step the clock | [`run_current`], [`advance_time_by`], [`advance_until_idle`], [`current_time`] |
//! | Run something that never ends | [`background_scope`] |
//! | Use real threads or sockets | [`real`], [`hold_clock`], [`IgnoredByClock`] |
//! | Include tokio's timers and tasks | The cargo feature `test-util` |
//! | Check a flow | [`assert_emits`], [`timed`] |
//! | Find races | [`explore_schedules`], [`explore_cancellation`] |

mod control;
mod driver;
mod explore;
mod faults;
mod flows;
mod goals;
#[cfg_attr(any(not(feature = "test-util"), target_family = "wasm"), path = "unhosted.rs")]
mod hosted;
mod run;
mod schedule;
mod world;

pub use control::{
    advance_time_by, advance_until_idle, background_scope, current_time, run_current,
};
pub use explore::{CancelPoint, explore_cancellation, explore_schedules};
pub use flows::{assert_emits, timed};
pub use run::{Test, run_test};

crate::sys::with_threads! {
    pub use control::{ClockHold, hold_clock, real};
    pub use crate::timer::IgnoredByClock;
}
