//! `CancellationToken`, in both directions.

use std::future::pending;

use coscope::{delay, finally, scope, until_token, with_timeout, with_token};
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::support::{Log, ms};

#[coscope::test]
async fn a_token_cancels_the_body_and_its_cleanup_is_awaited() {
    let (token, log) = (CancellationToken::new(), Log::new());
    let body = finally(log.after(500, "done"), log.after(20, "cleanup"));
    scope(async |s| {
        s.launch_borrowed(delay(ms(100)).map(|()| token.cancel()));
        assert_eq!(until_token(&token, body).await, None);
        assert_eq!(log.timed(), ["cleanup@120"]);
    })
    .await;
}

#[coscope::test]
async fn a_body_never_starts_under_a_cancelled_token() {
    let token = CancellationToken::new();
    token.cancel();
    assert_eq!(until_token(&token, async { 7 }).await, None);
}

#[coscope::test]
async fn neither_a_value_nor_a_cancelled_caller_affects_the_token() {
    let token = CancellationToken::new();
    assert_eq!(until_token(&token, async { 7 }).await, Some(7));
    assert!(with_timeout(ms(10), until_token(&token, pending::<()>())).await.is_err());
    assert!(!token.is_cancelled());
}

#[coscope::test]
async fn a_cancelled_caller_cancels_the_token_and_gets_the_bodys_value() {
    let log = Log::new();
    let worker = async |token: CancellationToken| {
        token.cancelled().await;
        log.after(20, "stopped").await;
        "partial"
    };
    let caller = async {
        log.push(with_token(worker).await);
        log.after(1, "went on").await;
    };
    assert!(with_timeout(ms(100), caller).await.is_err());
    assert_eq!(log.timed(), ["stopped@120", "partial@120"]);
}

#[coscope::test]
async fn the_token_is_cancelled_when_the_body_ends_or_is_dropped() {
    let (was_cancelled, token) = with_token(async |token| (token.is_cancelled(), token)).await;
    assert_eq!((was_cancelled, token.is_cancelled()), (false, true));

    let mut given = None;
    let endless = with_token(|token| {
        given = Some(token);
        pending::<()>()
    });
    assert_eq!(endless.now_or_never(), None);
    assert!(given.unwrap().is_cancelled());
}
