//! Running a block with another context.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context as TaskContext, Poll};

use pin_project_lite::pin_project;

use super::Framed;
use crate::frame::{Frame, Role, current};
use crate::job::{Context, Dispatcher};

/// Runs `block` with `context` added to the current one. It stays where it is, so it may borrow.
///
/// A job is not an element, so no context can take the block out of its parent:
///
/// ```compile_fail,E0277
/// fn escape(other: coscope::Job) {
///     coscope::with_context(other, async {});
/// }
/// ```
///
/// # Panics
/// If `context` has another dispatcher: that takes [`with_dispatcher`](crate::with_dispatcher).
///
/// # Cancellation
/// The block is cancelled with its caller.
#[doc(alias = "withContext")]
#[track_caller]
#[inline]
pub fn with_context<T>(
    context: impl Into<Context>,
    block: impl Future<Output = T>,
) -> impl Future<Output = T> {
    let framed = Framed::new(block, Frame::new(Role::Context, Location::caller()));
    WithContext { framed, context: Some(context.into()) }
}

pin_project! {
    struct WithContext<F, T> {
        #[pin]
        framed: Framed<F, T>,
        // `None` from the first poll.
        context: Option<Context>,
    }
}

impl<F: Future<Output = T>, T> Future for WithContext<F, T> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut TaskContext<'_>) -> Poll<T> {
        let mut this = self.project();
        if let Some(context) = this.context.take() {
            let frame = this.framed.as_mut().frame();
            let is_here = |to: &Dispatcher| current::with_env(|env| *to == env.dispatcher);
            assert!(
                context.get().is_none_or(is_here),
                "`with_context` at {} cannot move its block to another dispatcher: use \
                 `with_dispatcher`",
                frame.site()
            );
            frame.add_context(context);
        }
        this.framed.poll(cx)
    }
}
