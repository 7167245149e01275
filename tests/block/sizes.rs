//! Blocks add a constant to a future's size, and little to its type's depth.

use std::hint::black_box;
use std::time::Duration;

use coscope::sync::Semaphore;
use coscope::{finally, race, scope, using, with_timeout, yield_now};

use crate::support::within_time_limit;

async fn large<const BYTES: usize>() -> Result<u8, ()> {
    let buffer = [1_u8; BYTES];
    yield_now().await;
    Ok(black_box(&buffer)[0])
}

#[test]
fn no_block_doubles_its_body() {
    const BODY: usize = 16 * 1024;
    let (body, permits) = (large::<BODY>, Semaphore::new(1));
    let sizes = [
        size_of_val(&permits.with_permit(body())),
        size_of_val(&with_timeout(Duration::MAX, body())),
        size_of_val(&coscope::with_context(coscope::Context::new(), body())),
        size_of_val(&coscope::resumable(body())),
        size_of_val(&scope(|_| body())),
        size_of_val(&race((body(), async { Ok(0) }))),
        size_of_val(&using(body(), async |_| Ok(()), async |_, _| Ok(()))),
        size_of_val(&using(async { Ok(()) }, |_| body(), async |(), _| Ok(()))),
        #[cfg(feature = "tokio-util")]
        size_of_val(&coscope::until_token(&Default::default(), body())),
    ];
    assert!(sizes.iter().all(|&size| size < BODY + 1024), "{sizes:?}");
    coscope::test::run_test(async {
        assert!(size_of_val(&finally(body(), async {})) < BODY + 1024);
    });
}

#[test]
fn a_race_of_large_futures_fits_a_threads_stack() {
    let big = large::<{ 32 * 1024 }>;
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(async { race((big(), big(), big(), big())).await })
    };
    let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(run).unwrap();
    assert_eq!(within_time_limit(|| thread.join().unwrap()), Ok(1));
}

#[test]
fn sixteen_timeouts_around_scopes_can_be_spawned() {
    macro_rules! nest {
        () => {};
        ($name:ident) => {
            async fn $name() -> u8 {
                0
            }
        };
        ($name:ident $inner:ident $($rest:ident)*) => {
            async fn $name() -> u8 {
                with_timeout(Duration::MAX, scope(|_| $inner())).await.unwrap() + 1
            }
            nest!($inner $($rest)*);
        };
    }
    nest!(a b c d e f g h i j k l m n o p q);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    assert_eq!(within_time_limit(move || runtime.block_on(runtime.spawn(a())).unwrap()), 16);
}
