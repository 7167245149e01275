//! Turning a foreign drop into ordinary cancellation.

use std::fmt;
use std::future::poll_fn;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::block::{Block, deliver};
use crate::context::Occasion;
use crate::dispatch::base_env;
use crate::job::{Birth, CancelCause, Flags, Node, Site, new_task, provisional};

/// Runs `body` so that dropping this future cancels it in the ordinary way, where a plain drop
/// would destroy its locals and borrowed children at once. Use it around a whole request handler:
/// hyper drops that when the client disconnects.
///
/// The drop does not block. The body goes on unwinding under the enclosing job, or else under
/// [`shutdown`](crate::shutdown): children stop, cleanup runs from the inside out, and each local
/// outlives the work inside it. To run a handler to its end instead, use
/// [`non_cancellable`](crate::non_cancellable).
///
/// # Cancellation
/// The body is cancelled with its caller.
#[track_caller]
pub fn unwind_on_drop<F, T>(body: F) -> UnwindOnDrop<F, T>
where
    F: Future<Output = T> + Send + 'static,
    T: Send + 'static,
{
    UnwindOnDrop { block: Some(Box::pin(Block::new(body))), site: Location::caller(), pass_on }
}

type Boxed<F, T> = Pin<Box<Block<F, T>>>;

/// The future of [`unwind_on_drop`].
#[must_use = "futures do nothing unless awaited"]
pub struct UnwindOnDrop<F, T> {
    /// `None` only inside `drop`.
    block: Option<Boxed<F, T>>,
    site: Site,
    /// Made where the bounds are known; a type with those bounds is harder to prove `Send`.
    pass_on: fn(Boxed<F, T>),
}

fn pass_on<F: Future<Output = T> + Send + 'static, T: Send + 'static>(mut block: Boxed<F, T>) {
    let Some(node) = block.node() else { return };
    node.cancel(CancelCause::OwnerDropped);
    let birth = Birth { env: node.shared_env(), ..Birth::new(Flags::SHIELD, node.site()) };
    // Dropping the ending reports a panic.
    let unwind = poll_fn(move |cx| block.as_mut().poll_plain(cx).map(drop));
    let heir = provisional::with_frame(|parent| {
        new_task(parent.unwrap_or_else(|| Node::nobody()), birth, base_env, unwind, Ok).1
    });
    if let Some(heir) = heir {
        heir.dispatch(Occasion::Launch);
    }
}

impl<F: Future<Output = T>, T> Future for UnwindOnDrop<F, T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Self { block, site, .. } = self.get_mut();
        let block = block.as_mut().expect("it has its block until it is dropped");
        ready!(block.as_mut().poll_enter(cx, || Birth::new(Flags::empty(), site)));
        let ended = ready!(block.as_mut().poll_plain(cx));
        deliver(cx, ended)
    }
}

impl<F, T> Drop for UnwindOnDrop<F, T> {
    fn drop(&mut self) {
        if let Some(block) = self.block.take() {
            (self.pass_on)(block);
        }
    }
}

impl<F, T> fmt::Debug for UnwindOnDrop<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UnwindOnDrop").field(&format_args!("{}", self.site)).finish()
    }
}
