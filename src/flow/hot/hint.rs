//! Makes the compiler name the cure when an operator is called on a shared or a state flow.
//!
//! Without an implementation that almost applies, it only says that the type is not an iterator.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::{SharedFlow, StateFlow};
use crate::flow::engine::{Flowed, Sink};
use crate::flow::{Flow, Never};

/// Nothing implements it. Where the compiler leaves the message out, it still shows the name.
#[diagnostic::on_unimplemented(
    message = "a shared or state flow has no operators of its own",
    label = "call `as_flow()` first, or `subscribe()`"
)]
#[expect(non_camel_case_types, reason = "it is read as a sentence")]
pub trait call_as_flow_first {}

macro_rules! hints {
    ($($hot:ident),*) => {$(
        #[doc(hidden)]
        impl<T, E> Flow for $hot<T, E>
        where
            Self: call_as_flow_first,
        {
            type Item = T;
            type Error = Never;

            fn poll_flow(self: Pin<&mut Self>, _: &mut impl Sink<T>, _: &mut Context<'_>) -> Poll<Flowed> {
                unreachable!("its bound never holds")
            }
        }
    )*};
}

hints!(SharedFlow, StateFlow);
