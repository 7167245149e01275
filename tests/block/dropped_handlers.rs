//! `unwind_on_drop`: a foreign drop becomes ordinary cancellation.

use std::future::pending;

use coscope::{
    delay, finally, scope, supervisor_scope, unwind_on_drop, with_context, with_timeout,
};
use futures_util::future::select;

use crate::support::{Log, ms, panic_message};

/// Holds a local around a child, a borrowed child and a cleanup of its own.
async fn handler(log: Log) {
    let _local = log.on_drop("local");
    let children = scope(async |s| {
        s.launch(finally(pending::<()>(), log.after(10, "child")));
        s.launch_borrowed(finally(pending::<()>(), log.after(20, "borrowed")));
    });
    finally(children, log.after(5, "cleanup")).await;
}

const INSIDE_OUT: [&str; 5] =
    ["dropped@100", "child@110", "borrowed@120", "cleanup@125", "local@125"];

/// Drops `request` after 100 ms in a job, as a server does, and gives the log when that has ended.
async fn disconnect(log: Log, request: impl Future<Output: Send> + Send + 'static) -> Vec<String> {
    let server = log.clone();
    let connection = async move {
        drop(select(Box::pin(request), Box::pin(delay(ms(100)))).await);
        server.push("dropped");
    };
    supervisor_scope(|s| s.launch(connection).join()).await;
    log.timed()
}

#[coscope::test]
async fn a_plain_drop_destroys_locals_before_the_cleanup() {
    let log = Log::new();
    assert_eq!(disconnect(log.clone(), handler(log)).await[..2], ["local@100", "dropped@100"]);
}

#[coscope::test]
async fn a_wrapped_handler_unwinds_inside_out_and_its_job_waits() {
    let log = Log::new();
    assert_eq!(disconnect(log.clone(), unwind_on_drop(handler(log))).await, INSIDE_OUT);
}

#[cfg(feature = "tower")]
#[coscope::test]
async fn the_layer_wraps_each_request() {
    use std::task::{Context, Poll};

    use futures_util::{FutureExt, future::BoxFuture};
    use tower_layer::Layer;
    use tower_service::Service;

    struct App;

    impl Service<Log> for App {
        type Response = ();
        type Error = ();
        type Future = BoxFuture<'static, Result<(), ()>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ()>> {
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, log: Log) -> Self::Future {
            handler(log).map(Ok).boxed()
        }
    }

    let log = Log::new();
    let request = coscope::UnwindOnDropLayer.layer(App).call(log.clone());
    assert_eq!(disconnect(log, request).await, INSIDE_OUT);
}

#[coscope::test]
async fn values_panics_and_cancellation_pass_through() {
    assert_eq!(unwind_on_drop(async { 7 }).await, 7);
    assert_eq!(panic_message(unwind_on_drop(async { panic!("bug") })).await, "bug");
    let log = Log::new();
    assert!(with_timeout(ms(100), unwind_on_drop(handler(log.clone()))).await.is_err());
    assert_eq!(log.timed(), INSIDE_OUT[1..]);
}

#[coscope::test]
async fn a_panic_while_it_unwinds_is_reported_once() {
    async fn broken() {
        delay(ms(10)).await;
        panic!("cleanup");
    }
    let log = Log::new();
    let request = unwind_on_drop(finally(pending::<()>(), broken()));
    let events = with_context(log.handler(), disconnect(log, request)).await;
    assert_eq!(events, ["dropped@100", "handled cleanup@110"]);
}
