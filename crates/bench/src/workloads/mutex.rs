//! Lock, add and unlock a fair mutex; 64 loops of 10,000.

use std::sync::Arc;

use super::{Impl, Workload};
use crate::hosts::{on_pool, on_tokio};
use crate::libraries::{Coscope, Library, TokioSpawn};
use crate::measure::timed;

const LOOPS: u64 = 64;

macro_rules! count {
    ($library:ty, $scale:expr, $mutex:ty) => {
        async move {
            let (rounds, count) = ($scale.of(10_000), Arc::new(<$mutex>::new(0)));
            let loops =
                std::iter::repeat_n(count.clone(), LOOPS as usize).map(move |count| async move {
                    for _ in 0..rounds {
                        *count.lock().await += 1;
                    }
                });
            let value = timed(LOOPS * rounds, <$library>::join_all(loops)).await;
            assert_eq!(*count.lock().await, LOOPS * rounds);
            value
        }
    };
}

pub(super) const MUTEX: Workload = Workload::timed(
    "mutex",
    2.0,
    &[
        Impl("coscope", |scale| on_pool(count!(Coscope, scale, coscope::sync::Mutex<u64>))),
        Impl("tokio", |scale| on_tokio(count!(TokioSpawn, scale, tokio::sync::Mutex<u64>))),
        // It is not fair.
        Impl("ref:async-lock", |scale| on_tokio(count!(TokioSpawn, scale, async_lock::Mutex<u64>))),
        Impl("ref:coscope-hosted", |scale| {
            on_tokio(count!(Coscope, scale, coscope::sync::Mutex<u64>))
        }),
    ],
)
.per("Lock, add and unlock a fair mutex");
