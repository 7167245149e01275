//! One operation is taking a permit or a lock, and giving it back.

use std::sync::Arc;

use super::{Feature, each, numbers, step};
use crate::libraries::{Coscope, Library, TokioSpawn};

const PERMITS: usize = 4;

/// `n` children, each of which holds a permit while it suspends.
macro_rules! contended {
    ($library:ty, $semaphore:ty) => {
        |n| {
            let permits = Arc::new(<$semaphore>::new(PERMITS));
            <$library>::sum(numbers(n).map(move |number| {
                let permits = permits.clone();
                async move {
                    let _permit = permits.acquire().await;
                    step(number).await
                }
            }))
        }
    };
}

macro_rules! uncontended {
    ($new:expr, $take:ident) => {
        |n| async move {
            let lock = &$new;
            each(n, |number| async move {
                let _held = lock.$take().await;
                number
            })
            .await
        }
    };
}

pub(super) const FEATURES: &[Feature] = &[
    Feature::sized(
        "semaphore",
        |run| run.time(contended!(Coscope, coscope::sync::Semaphore)),
        "Semaphore",
        |run| run.time(contended!(TokioSpawn, tokio::sync::Semaphore)),
    ),
    Feature::repeated(
        "semaphore_free",
        |run| run.time(uncontended!(coscope::sync::Semaphore::new(PERMITS), acquire)),
        "Semaphore",
        |run| run.time(uncontended!(tokio::sync::Semaphore::new(PERMITS), acquire)),
    ),
    Feature::repeated(
        "mutex_free",
        |run| run.time(uncontended!(coscope::sync::Mutex::new(()), lock)),
        "Mutex",
        |run| run.time(uncontended!(tokio::sync::Mutex::new(()), lock)),
    ),
];
