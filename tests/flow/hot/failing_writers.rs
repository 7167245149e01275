//! A child that fails drops its handles before its scope knows. No sibling may take that for a clean end.

use std::sync::Mutex;
use std::time::Duration;

use coscope::flow::{self, Eagerly, Flow, MutableSharedFlow, MutableStateFlow, callback_flow};
use coscope::{TryScope, channel, delay, finally, run_blocking, try_scope, with_context};

use crate::siblings::{SlowDrop, never_commits};
use crate::support::work::Fallible;
use crate::support::{Log, panic_message, within_time_limit};

/// Drops `handle`, and has failed only once another thread is sure to have run.
async fn fail_with<H>(handle: H) -> Fallible {
    drop((handle, SlowDrop));
    Err("cause")
}

/// `read` launches a child that fails, and reads a flow to its end, which it must never reach.
fn never_ends(read: impl AsyncFn(TryScope<'static, &'static str>) + Send + 'static) {
    never_commits(async move |s, commit| (read(s).await, commit.make()).1);
}

#[test]
fn a_subscriber_is_cancelled_before_it_sees_the_end() {
    never_ends(async |s| {
        let events = MutableSharedFlow::<u8>::new(1);
        let subscription = events.subscribe();
        s.launch(fail_with(events));
        subscription.count().await;
    });
    never_ends(async |s| {
        let state = MutableStateFlow::new(1);
        let mut subscription = state.subscribe();
        s.launch(fail_with(state));
        while subscription.next().await.is_some() {}
    });
}

#[test]
fn so_it_is_when_another_writer_is_the_last() {
    never_ends(async |s| {
        let (events, (gone, has_gone)) =
            (MutableSharedFlow::<u8>::new(1), channel::bounded::<()>(0));
        let subscription = events.subscribe();
        s.launch(fail_with((events.clone(), gone)));
        std::thread::spawn(move || drop((has_gone.recv_blocking(), events)));
        subscription.count().await;
    });
}

#[test]
fn so_is_the_collector_of_a_channel_or_a_listener() {
    never_ends(async |s| {
        let (tx, rx) = channel::bounded::<u8>(1);
        s.launch(fail_with(tx));
        let _ = flow::from_channel(rx).buffer(1).count().await;
    });
    never_ends(async |s| {
        callback_flow::<u8, _, _>(|out| (s.launch(fail_with(out)), || {}).1).count().await;
    });
    never_ends(async |s| {
        flow::channel_flow::<u8, _, _, _>(async |out| _ = s.launch(fail_with(out))).count().await;
    });
    never_ends(async |s| {
        let (tx, rx) = channel::bounded::<u8>(1);
        let shared = flow::from_stream(rx).share_in(&s, Eagerly, 0);
        s.launch(fail_with(tx));
        shared.subscribe().count().await;
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it unwinds with no message")]
fn a_panic_of_a_shared_upstream_is_the_scopes_only_failure() {
    within_time_limit(|| {
        for _ in 0..200 {
            let log = Log::new();
            let sharing = coscope::scope(async |s| {
                let bug =
                    flow::iter([1]).map(|_| -> u8 { std::panic::resume_unwind(Box::new("bug")) });
                bug.share_in(&s, Eagerly, 0).subscribe().count().await
            });
            assert_eq!(run_blocking(panic_message(with_context(log.handler(), sharing))), "bug");
            assert_eq!(log.texts(), [""; 0]);
        }
    });
}

#[coscope::test]
async fn where_cleanup_stands_between_a_failed_end_can_be_told_from_a_clean_one() {
    for ending in [Ok(()), Err("cause")] {
        let seen = Mutex::new(None);
        let ended = try_scope(async |s| {
            let (events, (tx, rx)) = (MutableSharedFlow::<u8>::new(1), channel::bounded::<u8>(1));
            let reader = events.read_only();
            s.launch(finally(
                async move { (drop((events, tx)), ending).1 },
                delay(Duration::from_secs(1)),
            ));
            reader.subscribe().count().await;
            let has_failed = [reader.has_failed(), flow::from_channel(rx).count().await.is_err()];
            *seen.lock().unwrap() = Some(has_failed);
            Ok(())
        });
        assert_eq!(ended.await, ending);
        assert_eq!(*seen.lock().unwrap(), Some([ending.is_err(); 2]));
    }
}
