//! Values over time: cold flows with their operators, and shared and state flows.
//!
//! A [`Flow`] is a recipe. A terminal such as [`for_each`](Flow::for_each) runs it, in the caller's
//! task, and each value goes all the way down the chain before the next is made. To collect a flow
//! again, clone it.
//!
//! ```
//! use coscope::flow::{self, Flow};
//! use std::time::Duration;
//!
//! async fn length_of(page: &str) -> Result<usize, String> {
//!     coscope::delay(Duration::from_millis(100)).await;
//!     Ok(page.len())
//! }
//!
//! # coscope::test::run_test(async {
//! let pages = ["index", "about", "faq"];
//! let lengths = flow::iter(pages).try_map_concurrent(16, length_of).retry(2);
//! assert_eq!(lengths.to_vec().await, Ok(vec![5, 5, 3]));
//! # });
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Make a flow | [`flow`], [`iter`], [`from_async`], [`from_stream`], [`from_channel`], [`channel_flow`], [`callback_flow`], [`try_callback_flow`] |
//! | Change, join or collect it | the methods of [`Flow`], [`merge_all`], [`combine`], [`combine_all`] |
//! | Read it in a loop | [`Flow::with_cursor`] |
//! | Keep it in a field | [`BoxFlow`], or `impl Flow<Item = T, Error = E>` in a signature |
//! | Broadcast events | [`MutableSharedFlow`], [`Flow::share_in`] |
//! | Publish a value that changes | [`MutableStateFlow`], [`Flow::state_in`] |
//! | Use state that is not `Send` | The `_local` methods, such as [`Flow::state_in_local`], and [`LocalBoxFlow`] |
//!
//! A failure ends a flow, and operators see only values. A flow that cannot fail has the error type
//! [`Never`], and its terminals give plain values. Stopping early, for any reason, cancels the upstream
//! and waits for its cleanup.

mod boxed;
mod concurrent;
mod engine;
mod hot;
mod inline;
mod launching;
mod many;
mod operators;
mod shapes;
mod stream;
mod terminal;

pub use boxed::{BoxFlow, BoxFlowOnce, LocalBoxFlow, LocalBoxFlowOnce};
pub use concurrent::channel::{Producer, callback_flow, channel_flow, try_callback_flow};
pub use concurrent::combine::Combines;
pub use concurrent::cursor::Cursor;
pub use engine::{Absorbs, Ending, FlowError, FlowOutput, Joins, Never, Raises, TimesOut};
pub use hot::{
    Commanded, Eagerly, Lazily, MutableSharedFlow, MutableStateFlow, ShareError, SharedBuilder,
    SharedFlow, SharingCommand, SharingStarted, StateFlow, Subscription, WhileSubscribed,
};
pub use inline::block::{Emitter, flow};
pub use inline::source::{
    empty, fail, from_async, from_channel, from_stream, iter, try_from_async,
};
pub use launching::Hosts;
pub use many::{combine, combine_all, merge_all};
pub use operators::Flow;
pub use stream::FlowStream;

#[doc(no_inline)]
pub use crate::channel::Overflow;
#[doc(no_inline)]
pub use crate::retry::Backoff;
