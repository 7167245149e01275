//! What a scope waits for, and how its children share time.

use std::cell::Cell;
use std::rc::Rc;

use coscope::{Deferred, await_all, delay, scope};
use futures_util::stream::{FuturesUnordered, StreamExt};

use crate::support::work::{after, each_kind, parent_of};
use crate::support::{Log, ms};

#[test]
fn a_scope_starts_inline_and_returns_after_every_descendant() {
    each_kind(&["body@0", "queued@0", "grandchild@50", "value@50"], async |kind, outer, log| {
        outer.launch(log.after(0, "queued"));
        let value = scope(async |s| {
            log.push("body");
            kind.launch(&s, parent_of([parent_of([log.after(50, "grandchild")])]));
            "value"
        });
        log.push(value.await);
    });
}

#[test]
fn a_scope_accepts_and_awaits_children_after_its_body_has_returned() {
    each_kind(&["late@30"], async |kind, s, log| {
        let (for_child, late) = (s.clone(), log.after(20, "late"));
        s.launch(async move { drop(kind.launch(&after(10, for_child).await, late)) });
    });
}

async fn steps(log: Log, name: &str, lengths: &[u64]) {
    for &millis in lengths {
        log.after(millis, name).await;
    }
}

#[test]
fn launched_children_overlap() {
    each_kind(&["b@200", "b@400", "b@600", "a@1000", "a@1500"], async |kind, s, log| {
        kind.launch(&s, steps(log.clone(), "a", &[1000, 500]));
        kind.launch(&s, steps(log.clone(), "b", &[200; 3]));
    });
}

#[coscope::test]
async fn plain_calls_run_in_sequence() {
    let log = Log::new();
    steps(log.clone(), "a", &[1000, 500]).await;
    steps(log.clone(), "b", &[200; 3]).await;
    assert_eq!(log.timed(), ["a@1000", "a@1500", "b@1700", "b@1900", "b@2100"]);
}

#[test]
fn suspending_loops_interleave_on_one_thread() {
    each_kind(&["a@100", "b@100", "a@200", "b@200", "a@300", "b@300"], async |kind, s, log| {
        for name in ["a", "b"] {
            kind.launch(&s, steps(log.clone(), name, &[100; 3]));
        }
    });
}

#[test]
fn lookups_awaited_together_take_the_time_of_one() {
    each_kind(&["[0, 1, 2, 3, 4, 5]@1000"], async |kind, s, log| {
        let values = await_all((0..6).map(|key| kind.spawn(&s, after(1000, key)))).await;
        log.push(format!("{values:?}"));
    });
}

#[coscope::test]
async fn await_all_of_nothing_returns_at_once() {
    let waiting = await_all(Vec::<Deferred<u8>>::new());
    assert_eq!(futures_util::FutureExt::now_or_never(waiting), Some(Vec::new()));
}

#[test]
fn results_can_be_handled_as_they_arrive() {
    each_kind(&["3@100", "1@300", "4@500", "2@700", "0@900"], async |kind, s, log| {
        let jobs = [900, 300, 700, 100, 500].into_iter().enumerate();
        let mut pending: FuturesUnordered<_> =
            jobs.map(|(index, millis)| kind.spawn(&s, after(millis, index))).collect();
        while let Some(index) = pending.next().await {
            log.push(index.to_string());
        }
    });
}

#[coscope::test]
async fn borrowed_children_change_and_return_the_callers_data() {
    let (mut counts, text) = ([1, 2, 3], String::from("two words"));
    let word = scope(async |s| {
        for count in &mut counts {
            s.launch_borrowed(async { *count *= after(10, 10).await });
        }
        s.spawn_borrowed(async { &text[4..] }).await
    });
    assert_eq!(word.await, "words");
    assert_eq!(counts, [10, 20, 30]);
}

#[coscope::test]
async fn a_hundred_thousand_children_wait_at_once() {
    let (log, ended) = (Log::new(), Rc::new(Cell::new(0)));
    scope(async |s| {
        for _ in 0..100_000 {
            let ended = ended.clone();
            s.launch_local(async move {
                delay(ms(1000)).await;
                ended.set(ended.get() + 1);
            });
        }
    })
    .await;
    assert_eq!((ended.get(), log.elapsed_ms()), (100_000, 1000));
}
