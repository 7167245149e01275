//! Which coroutines a dump lists, and in what order.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use coscope::debug::{self, Coroutine, Dump};
use coscope::test::run_current;
use coscope::{
    FailureHandler, Name, OwnedScope, finally, run_blocking, scope, supervisor_scope, with_timeout,
    yield_now,
};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::support::within_time_limit;
use crate::{HOUR, entry, forever, waits_of};

fn assert_is_a_tree(dump: &Dump) {
    let mut seen = HashSet::new();
    for one in dump.coroutines() {
        assert!(one.parent().is_none_or(|parent| seen.contains(&parent)), "{one} came too early");
        assert!(seen.insert(one.id()), "{one} is listed twice");
    }
}

#[coscope::test]
async fn live_coroutines_are_listed_in_launch_order() {
    scope(async |s| {
        let (line, jobs) = (line!(), [(); 3].map(|()| s.launch(forever())));
        jobs[1].cancel_and_join().await;
        let listed: Vec<_> = debug::dump().coroutines()[1..].iter().map(Coroutine::id).collect();
        assert_eq!(listed, [jobs[0].id(), jobs[2].id()]);
        assert!(jobs[0].id() < jobs[2].id());
        let site = entry(&jobs[0]).launch_site();
        assert_eq!((site.file(), site.line()), (file!(), line));
        let expected = format!("coroutine#{} (launched at {site})", jobs[0].id());
        assert_eq!(entry(&jobs[0]).to_string(), expected);
        s.cancel_children();
    })
    .await;
}

#[coscope::test]
async fn scopes_and_timeouts_add_no_level() {
    scope(async |s| {
        let job = s.with(Name::new("outer")).launch(async {
            let inner = scope(async |s| drop(s.with(Name::new("inner")).launch(forever())));
            _ = with_timeout(HOUR, scope(async |_| inner.await)).await;
        });
        run_current().await;
        let text = job.dump().to_string();
        let starts: Vec<_> = text.lines().map(|line| line.split('#').next().unwrap()).collect();
        assert_eq!(starts, ["2 coroutines: 2 suspended", "outer", "  inner"]);
        job.cancel();
    })
    .await;
}

fn chain(depth: usize) -> BoxFuture<'static, ()> {
    match depth {
        0 => forever().boxed(),
        _ => scope(async move |s| drop(s.launch(async move { chain(depth - 1).await }))).boxed(),
    }
}

#[coscope::test]
async fn a_deep_chain_needs_no_stack_and_linear_space() {
    const DEPTH: usize = 20_000;
    scope(async |s| {
        let job = s.launch(chain(DEPTH));
        run_current().await;
        let dump = job.dump();
        assert_eq!(dump.coroutines().len(), DEPTH + 1);
        assert_is_a_tree(&dump);
        let text = dump.to_string();
        assert!(text.contains("[20000] ") && text.len() < 300 * DEPTH);
        #[cfg(feature = "serde")]
        assert!(dump.to_html().len() < 400 * DEPTH);
        job.cancel();
    })
    .await;
}

/// Dumps `top` from this thread for as long as `churn` runs on the pool.
fn dump_during(churn: impl Future<Output = ()> + Send + 'static, check: fn(&Dump)) {
    let owner = OwnedScope::new();
    let top = owner.launch(churn);
    while !top.is_finished() {
        let dump = top.dump();
        assert_is_a_tree(&dump);
        check(&dump);
    }
    assert!(!top.is_cancelled());
}

#[test]
fn churn_neither_repeats_nor_hides_a_coroutine() {
    const STEADY: usize = 1500;
    static IS_STEADY: AtomicBool = AtomicBool::new(false);
    static WAS_STEADY: AtomicBool = AtomicBool::new(false);
    let churn = scope(async |s| {
        for _ in 0..STEADY {
            s.with(Name::new("steady")).launch(forever());
            s.launch(yield_now());
        }
        IS_STEADY.store(true, Ordering::SeqCst);
        for _ in 0..10 {
            let brief = || finally(chain(1), yield_now());
            let jobs: Vec<_> = (0..2500).map(|_| s.launch(brief())).collect();
            yield_now().await;
            jobs.iter().rev().for_each(coscope::Job::cancel);
        }
        IS_STEADY.store(false, Ordering::SeqCst);
        s.cancel_children();
    });
    within_time_limit(|| {
        dump_during(churn, |dump| {
            let is_steady = IS_STEADY.load(Ordering::SeqCst);
            if WAS_STEADY.swap(is_steady, Ordering::SeqCst) && is_steady {
                let steady = dump.coroutines().iter().filter(|one| one.name() == Some("steady"));
                assert_eq!(steady.count(), STEADY);
            }
        });
    });
}

#[test]
fn a_scope_that_moves_between_coroutines_is_listed_once() {
    let travelling = Arc::new(Mutex::new(chain(1)));
    let churn = scope(async move |s| {
        let idle = s.spawner();
        let mut carriers = Vec::new();
        for _ in 0..2 {
            let travelling = travelling.clone();
            carriers.push(s.launch(async move {
                for _ in 0..50_000 {
                    _ = travelling.lock().unwrap().as_mut().now_or_never();
                    yield_now().await;
                }
                forever().await;
            }));
            (0..100).for_each(|_| drop(idle.launch(forever())));
        }
        for carrier in &carriers {
            while waits_of(carrier).await.is_empty() {}
        }
        *travelling.lock().unwrap() = forever().boxed();
        s.cancel_children();
    });
    within_time_limit(|| dump_during(churn, |_| {}));
}

#[test]
fn a_failure_names_the_launches_above_it() {
    let (report, reports) = std::sync::mpsc::channel();
    let handler = FailureHandler::new(move |failure| {
        let lines: Vec<_> = failure.launch_chain().map(|site| site.line()).collect();
        report.send((failure.launch_site().line(), lines, failure.to_string())).unwrap();
    });
    let line = line!();
    let inner = || supervisor_scope(async |s| drop(s.launch(async { panic!("lost") as () })));
    let middle = move || scope(async move |s| drop(s.launch(inner())));
    let outer = scope(async move |s| drop(s.with(handler).launch(middle())));
    within_time_limit(|| run_blocking(outer));
    let (own, above, text) = reports.try_recv().unwrap();
    assert_eq!((own, &above[..2]), (line + 1, &[line + 2, line + 3][..]));
    assert_eq!(text.matches(" under #").count(), above.len());
}
