//! Checking that no sibling of a failing child goes on, for the suites that include this file.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use coscope::{TryScope, run_blocking, try_scope, with_context};

use crate::support::work::Fallible;
use crate::support::{Log, ms, within_time_limit};

/// Keeps a failure from its scope for long enough that another thread is sure to run meanwhile.
pub(crate) struct SlowDrop;

impl Drop for SlowDrop {
    fn drop(&mut self) {
        std::thread::sleep(ms(3));
    }
}

#[derive(Clone, Default)]
pub(crate) struct Commit(Arc<AtomicBool>);

impl Commit {
    pub(crate) fn was_made(&self) -> bool {
        self.0.load(SeqCst)
    }

    pub(crate) fn make(&self) -> Fallible {
        self.0.store(true, SeqCst);
        Ok(())
    }
}

/// Runs `body` on tokio and on the pool. The scope must end with the cause, and with nothing committed.
pub(crate) fn never_commits(
    body: impl AsyncFn(TryScope<'static, &'static str>, Commit) -> Fallible + Send + 'static,
) {
    within_time_limit(move || {
        let rounds = || async {
            for _ in 0..20 {
                let (log, commit) = (Log::new(), Commit::default());
                let ended = with_context(log.handler(), try_scope(|s| body(s, commit.clone())));
                assert_eq!((ended.await, commit.was_made()), (Err("cause"), false));
                assert_eq!(log.texts(), [""; 0]);
            }
        };
        tokio::runtime::Builder::new_multi_thread().build().unwrap().block_on(rounds());
        run_blocking(rounds());
    });
}
