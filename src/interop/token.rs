//! tokio-util's `CancellationToken`, in both directions.

use std::future::pending;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::block::defer_cancellation;
use crate::combine::race;

/// Runs `body` until `token` is cancelled. It then cancels the body, and gives `None` once that has
/// unwound. If the token is already cancelled, the body never starts.
///
/// # Cancellation
/// The body is cancelled with its caller. The token is not affected.
#[track_caller]
pub fn until_token<T>(
    token: &CancellationToken,
    body: impl Future<Output = T>,
) -> impl Future<Output = Option<T>> {
    // `map`, unlike an `async` block, neither doubles the body's size nor hides that it is borrowed.
    race((token.cancelled().map(|()| None), body.map(Some)))
}

/// Runs code that stops by watching a token, and cancels that token when the caller is cancelled.
/// It is also cancelled when `body` ends, so that nothing which was given a clone outlives it.
///
/// # Cancellation
/// The body is not dropped: the caller waits for it to notice the token, and gets its value. If
/// other code drops this future, the body is dropped and the token is cancelled.
#[track_caller]
pub fn with_token<T, Fut: Future<Output = T>>(
    body: impl FnOnce(CancellationToken) -> Fut,
) -> impl Future<Output = T> {
    let token = CancellationToken::new();
    let guard = token.clone().drop_guard();
    let cancel_when_dropped = async move {
        let _guard = guard;
        pending().await
    };
    race((defer_cancellation(async move { body(token).await }), cancel_when_dropped))
}
