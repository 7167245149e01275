//! Code under a nested `block_on` is not part of the poll around it, which cannot drop it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use coscope::{
    blocking, defer_cancellation, delay, ensure_active, finally, join, scope, with_timeout,
};
use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::block_in_place;

use crate::support::{ms, within_time_limit};

const HOUR: Duration = Duration::from_secs(3600);

/// It goes through every kind of block after its caller's 20 ms are up.
async fn rpc() -> u8 {
    let slowly = || with_timeout(HOUR, delay(ms(50)));
    let children = scope(async |s| s.spawn(slowly()).await);
    assert_eq!(join((slowly(), children)).await, (Ok(()), Ok(())));
    ensure_active().await;
    let again = scope(async |s| s.spawn(blocking(|| 7)).await);
    finally(again, delay(ms(1))).await
}

fn in_tokio(test: impl Future<Output = ()> + Send + 'static) {
    within_time_limit(|| {
        let runtime = Runtime::new().unwrap();
        runtime.block_on(runtime.spawn(test)).unwrap();
    });
}

fn wait_for_rpc() -> u8 {
    block_in_place(|| Handle::current().block_on(rpc()))
}

#[test]
fn a_blocking_call_that_has_timed_out_gets_its_value() {
    in_tokio(async {
        let on_the_same = || Handle::current().block_on(rpc());
        let on_its_own = || Builder::new_current_thread().build().unwrap().block_on(rpc());
        for call in [on_the_same, on_its_own] {
            // A call that has not started by the deadline never does.
            let has_started = Arc::new(OnceLock::new());
            while has_started.get().is_none() {
                let starts = has_started.clone();
                let call = blocking(move || (starts.set(()), call()).1);
                let ended = with_timeout(ms(20), call).await;
                assert_eq!(ended.ok(), has_started.get().map(|()| 7));
            }
        }
    });
}

#[test]
fn so_does_block_in_place() {
    in_tokio(async {
        assert_eq!(with_timeout(ms(20), async { wait_for_rpc() }).await, Ok(7));
        let in_scope = with_timeout(ms(20), scope(async |_| {}).map(|()| wait_for_rpc()));
        assert_eq!(in_scope.await, Ok(7));
        let after_shield = defer_cancellation(delay(ms(30))).map(|()| wait_for_rpc());
        assert_eq!(with_timeout(ms(20), after_shield).await, Ok(7));
    });
}

#[test]
fn so_does_a_destructor() {
    struct Flush;

    impl Drop for Flush {
        fn drop(&mut self) {
            assert_eq!(wait_for_rpc(), 7);
        }
    }

    in_tokio(async {
        let body = async {
            let _flush = Flush;
            delay(HOUR).await;
        };
        assert!(with_timeout(ms(20), body).await.is_err());
    });
}
