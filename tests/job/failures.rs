//! Where an error goes in a scope that it fails.

use coscope::{
    Dispatcher, Job, Name, await_all, defer_cancellation, finally, is_active, join, scope,
    supervisor_scope, try_scope, with_context, with_dispatcher, with_timeout,
};

use crate::support::work::{
    Fallible, after, describe, ending, fail_after, failing_cleanup, forever, lingering, ok,
    parent_of,
};
use crate::support::{Log, ms, panic_message};

#[coscope::test]
async fn a_failure_cancels_the_body_and_siblings_and_waits_for_them() {
    let log = Log::new();
    let result = try_scope(async |s| {
        s.launch(ok(lingering(&log, 0, "owned")));
        s.launch_borrowed(ok(lingering(&log, 10, "borrowed")));
        s.launch_local(ok(lingering(&log, 30, "local")));
        s.launch(fail_after(200, "broken"));
        ok(lingering(&log, 20, "body")).await
    });
    assert_eq!((result.await, log.elapsed_ms()), (Err("broken"), 230));
    assert_eq!(log.timed(), ["owned@200", "borrowed@210", "body@220", "local@230"]);
}

#[coscope::test]
async fn a_child_of_any_kind_fails_the_scope_without_being_awaited() {
    let owned = try_scope(async |s| Ok(s.spawn(fail_after(10, "owned")).id()));
    let borrowed = try_scope(async |s| Ok(s.spawn_borrowed(fail_after(10, "borrowed")).id()));
    let local = try_scope(async |s| Ok(s.spawn_local(fail_after(10, "local")).id()));
    let results = [owned.await, borrowed.await, local.await];
    assert_eq!(results, [Err("owned"), Err("borrowed"), Err("local")]);
}

#[coscope::test]
async fn looking_at_a_childs_outcome_does_not_save_the_scope() {
    let result = try_scope(async |s| {
        let child = s.spawn(fail_after(10, "broken"));
        Ok(describe(defer_cancellation(child.outcome()).await))
    });
    assert_eq!(result.await, Err("broken"));
}

#[coscope::test]
async fn a_failure_ends_the_wait_for_an_earlier_child() {
    let log = Log::new();
    let in_order = try_scope(async |s| {
        let (endless, failing) = (s.spawn(ok(forever())), s.spawn(fail_after(10, "in order")));
        Ok((endless.await, failing.await))
    });
    assert_eq!((in_order.await, log.elapsed_ms()), (Err("in order"), 10));
    let together = try_scope(async |s| {
        ok(await_all([s.spawn(fail_after(10, "together")), s.spawn(ok(forever()))])).await
    });
    assert_eq!((together.await, log.elapsed_ms()), (Err("together"), 20));
}

#[coscope::test]
async fn in_a_plain_scope_an_error_is_only_a_value() {
    let work = [(10, Err("broken")), (20, Ok(2)), (30, Ok(3))];
    let results = scope(|s| await_all(work.map(|(at, result)| s.spawn(after(at, result)))));
    assert_eq!(results.await, [Err("broken"), Ok(2), Ok(3)]);
}

#[coscope::test]
async fn children_of_a_failed_body_end_as_cancelled() {
    let mut child = None;
    let result = try_scope(async |s| {
        child = Some(s.launch(ok(forever())));
        fail_after(10, "broken").await
    });
    assert_eq!(result.await, Err("broken"));
    assert_eq!(ending(&child.unwrap()), "Cancelled(Failure)");
}

#[coscope::test]
async fn no_descendant_outlives_a_failed_scope() {
    let (log, mut tree) = (Log::new(), Vec::new());
    let result = try_scope(async |s| {
        s.launch(ok(parent_of([parent_of([lingering(&log, 5, "http helper")])])));
        let helper = lingering(&log, 20, "rpc helper");
        s.launch(try_scope(async |rpc| {
            rpc.launch(ok(helper));
            fail_after(100, "rpc").await
        }));
        tree = after(50, &s).await.children();
        let mut next = 0;
        while let Some(children) = tree.get(next).map(Job::children) {
            tree.extend(children);
            next += 1;
        }
        Ok(())
    });
    assert_eq!(result.await, Err("rpc"));
    assert_eq!(tree.iter().map(Job::is_finished).collect::<Vec<_>>(), [true; 5]);
    // An inner scope keeps its error until it has unwound.
    assert_eq!(log.timed(), ["rpc helper@120", "http helper@125"]);
}

#[coscope::test]
async fn a_failure_reaches_the_parent_before_the_childs_adopted_work_ends() {
    let log = Log::new();
    let cleanup = log.after(50, "adopted");
    let result = try_scope(async |s| {
        s.launch(async {
            let _unpolled = finally(async {}, cleanup);
            fail_after(10, "broken").await
        });
        ok(lingering(&log, 0, "parent")).await
    });
    assert_eq!(result.await, Err("broken"));
    assert_eq!(log.timed(), ["parent@10", "adopted@60"]);
}

#[coscope::test]
async fn the_first_failure_wins_and_later_ones_reach_the_handler_once() {
    let log = Log::new();
    let failing = try_scope(async |s| {
        s.launch(failing_cleanup(5, "second"));
        let _unread = s.spawn(failing_cleanup(7, "third"));
        s.launch(fail_after(10, "first"));
        ok(forever()).await
    });
    assert_eq!(with_context(log.handler(), failing).await, Err("first"));
    assert_eq!(log.timed(), ["handled second@15", "handled third@17"]);
}

#[coscope::test]
async fn a_cancelled_child_whose_cleanup_fails_fails_the_scope() {
    let log = Log::new();
    let result = try_scope(async |s| {
        after(10, s.launch(failing_cleanup(5, "cleanup"))).await.cancel();
        ok(forever()).await
    });
    assert_eq!((result.await, log.elapsed_ms()), (Err("cleanup"), 15));
}

#[coscope::test]
async fn a_caller_that_handles_a_blocks_failure_stays_active() {
    async fn failing() -> Fallible {
        try_scope(async |s| ok(s.spawn(fail_after(10, "broken"))).await).await
    }
    assert_eq!(failing().await, Err("broken"));
    assert_eq!(with_context(Name::new("block"), failing()).await, Err("broken"));
    assert_eq!(with_dispatcher(Dispatcher::io(), failing()).await, Err("broken"));
    assert_eq!(with_timeout(ms(100), failing()).await, Ok(Err("broken")));
    assert!(is_active() && Job::current().unwrap().is_active());
}

#[coscope::test]
async fn a_worker_that_panics_before_signalling_does_not_hang_its_parent() {
    let ready = tokio::sync::Notify::new();
    let waiting = scope(async |s| {
        s.launch(async { panic!("no port") });
        ready.notified().await;
    });
    assert_eq!(panic_message(waiting).await, "no port");
}

#[coscope::test]
async fn after_a_failure_new_children_are_born_cancelled() {
    let (log, mut late) = (Log::new(), None);
    let result = try_scope(async |s| {
        defer_cancellation(s.launch(fail_after(10, "broken")).join()).await;
        late = Some(s.launch(ok(log.after(0, "ran"))));
        Ok(())
    });
    assert_eq!(result.await, Err("broken"));
    assert_eq!((&*ending(&late.unwrap()), log.timed().len()), ("Cancelled(Failure)", 0));
}

#[coscope::test]
async fn a_failed_read_keeps_earlier_values_and_cancels_later_reads() {
    let mut reads = Vec::new();
    let result = try_scope(async |s| {
        reads.extend(READS.map(|(millis, result)| s.spawn(after(millis, result))));
        Ok(())
    });
    assert_eq!(result.await, Err("b"));
    let outcomes = join(reads.into_iter().map(|read| read.outcome()).collect::<Vec<_>>());
    let outcomes: Vec<_> = outcomes.await.into_iter().map(describe).collect();
    assert_eq!(outcomes, ["Completed(1)", "Failed(())", "Completed(3)", "Cancelled(Failure)"]);
}

#[coscope::test]
async fn supervised_reads_each_have_their_own_outcome() {
    let outcomes =
        supervisor_scope(|s| join(READS.map(|(millis, result)| s.spawn(after(millis, result)))));
    let expected = ["Completed(1)", r#"Failed("b")"#, "Completed(3)", r#"Failed("d")"#];
    assert_eq!(outcomes.await.map(describe), expected);
}

const READS: [(u64, Fallible<u8>); 4] =
    [(100, Ok(1)), (400, Err("b")), (100, Ok(3)), (600, Err("d"))];
