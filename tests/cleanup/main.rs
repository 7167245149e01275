//! Cancellation, cleanup and failure, in virtual time.

#[path = "../support/mod.rs"]
mod support;

mod foreign_drop;
mod holds;
mod lifetimes;
mod panics;
mod promises;
mod resources;
mod shields;

use std::future::pending;
use std::pin::pin;

use coscope::{Outcome, delay, finally, with_timeout};
use futures_util::future::select;
use support::{Log, ms};

async fn forever() {
    pending().await
}

/// Waits to be cancelled, and then cleans up for `millis` and records `text`.
fn holder(log: &Log, millis: u64, text: &str) -> impl Future<Output = ()> + Send + use<> {
    finally(forever(), log.after(millis, text))
}

/// Cancels `body` after `millis`, and records when it has unwound.
async fn time_out<T>(log: &Log, millis: u64, body: impl Future<Output = T>) {
    assert!(with_timeout(ms(millis), body).await.is_err(), "it should have timed out");
    log.push("timed out");
}

/// Drops `body` after `millis` without cancelling it first, as a foreign timeout does.
async fn drop_after<T>(millis: u64, body: impl Future<Output = T>) {
    select(pin!(body), pin!(delay(ms(millis)))).await;
}

async fn fail_after(millis: u64, error: &'static str) -> Result<(), &'static str> {
    delay(ms(millis)).await;
    Err(error)
}

async fn panic_after(millis: u64, message: &'static str) {
    delay(ms(millis)).await;
    panic!("{message}");
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Value,
    Error,
    Panic,
    Cancel,
}

impl Ending {
    const ALL: [Self; 4] = [Self::Value, Self::Error, Self::Panic, Self::Cancel];

    /// Ends this way after 10 ms, except that cancelling is up to the caller.
    async fn reach(self) -> Result<(), &'static str> {
        match self {
            Self::Value => delay(ms(10)).await,
            Self::Error => fail_after(10, "error").await?,
            Self::Panic => panic_after(10, "panic").await,
            Self::Cancel => forever().await,
        }
        Ok(())
    }

    fn of<T, E>(outcome: &Outcome<T, E>) -> Self {
        match outcome {
            Outcome::Completed(_) => Self::Value,
            Outcome::Failed(_) => Self::Error,
            Outcome::Panicked(_) => Self::Panic,
            Outcome::Cancelled(_) => Self::Cancel,
        }
    }

    /// Runs `body` as a job, which is cancelled after 10 ms if that is the ending. Checks that the
    /// job ends this way.
    async fn expect_of(self, body: impl Future<Output = Result<(), &'static str>> + Send) {
        let outcome = coscope::supervisor_scope(async |s| {
            let job = s.spawn_borrowed(body);
            if self == Self::Cancel {
                delay(ms(10)).await;
                job.cancel();
            }
            job.await
        });
        assert_eq!(Self::of(&outcome.await), self);
    }
}
