//! A child that drops a sender or a guard and then fails, against a sibling that waits for that drop.

use futures_util::FutureExt;

use super::*;
use crate::{TryScope, channel, sync, try_scope};

type Ending = Result<(), ()>;

/// Explores a scope whose body calls `launch`, which starts a follower and then a leader. After `head_start`
/// polls the follower is waiting, and a second worker takes one more, at any moment. The follower must
/// commit if, and only if, the leader ends well.
///
/// These are whole programs, which leave time for few `preemptions`.
fn follows_only_success(
    preemptions: usize,
    head_start: usize,
    launch: fn(&TryScope<'_, ()>, Ending, Count),
) {
    for ending in [Err(()), Ok(())] {
        World::check_within(preemptions, World::new, move |world| {
            let commits = Count::default();
            let commit = commits.clone();
            let scope = try_scope(async move |s| {
                launch(&s, ending, commit);
                Ok(())
            });
            let mut output = world.launch(world.root(), Start::Default, scope);
            (0..head_start).for_each(|_| run_one(world));
            let worker = world.thread(run_one);
            world.run();
            worker();
            world.run();
            assert!(output.job().is_finished(), "a wake was lost");
            assert!(matches!(output.take(), Some(Ok(ended)) if ended == ending));
            assert_eq!(commits.get(), usize::from(ending.is_ok()));
        });
    }
}

fn run_one(world: &World) {
    let next = world.queue.0.lock().pop_front();
    if let Some(yielded) = next.and_then(Runnable::run) {
        yielded.execute(WakeReason::Yield);
    }
}

/// Gives the sender of a channel whose reader commits at its end.
fn launch_reader(s: &TryScope<'_, ()>, commit: Count) -> channel::Sender<()> {
    let (sender, receiver) = channel::bounded(1);
    s.launch(async move {
        while receiver.recv().await.is_ok() {}
        commit.add();
        Ok(())
    });
    sender
}

async fn drop_and_end(handle: impl Send, ending: Ending) -> Ending {
    drop(handle);
    // The other worker gets a turn here, whatever the bound.
    loom::thread::yield_now();
    ending
}

#[test]
fn a_reader_does_not_take_a_failed_sender_for_the_end() {
    follows_only_success(1, 2, |s, ending, commit| {
        s.launch(drop_and_end(launch_reader(s, commit), ending));
    });
}

#[test]
fn a_verdict_stays_open_while_a_failure_leaves_an_inner_scope() {
    follows_only_success(0, 3, |s, ending, commit| {
        let sender = launch_reader(s, commit);
        s.launch(try_scope(async move |inner| {
            inner.launch(drop_and_end(sender, ending));
            Ok(())
        }));
    });
}

#[test]
fn a_waiter_does_not_take_a_lock_from_a_failed_holder() {
    follows_only_success(0, 2, |s, ending, commit| {
        let mutex = Arc::new(sync::Mutex::new(()));
        let guard = mutex.clone().lock_owned().now_or_never().unwrap();
        s.launch(async move {
            let _guard = mutex.lock().await;
            commit.add();
            Ok(())
        });
        s.launch(drop_and_end(guard, ending));
    });
}
