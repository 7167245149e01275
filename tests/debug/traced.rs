//! The `traced` attribute.

use std::cell::Cell;
use std::fmt::Display;
use std::num::ParseIntError;

use coscope::test::{run_current, run_test};
use coscope::{Dispatcher, Name, debug, scope, traced, with_dispatcher, with_timeout, yield_now};
use futures_util::FutureExt;

use crate::support::Log;
use crate::{HOUR, entry, forever};

/// The traced calls in which `work` comes to rest.
fn calls_of(work: impl Future<Output = ()> + Send + 'static) -> Vec<&'static str> {
    run_test(scope(async |s| {
        let job = s.launch(work);
        run_current().await;
        let calls = entry(&job).calls().iter().map(|call| call.name()).collect();
        job.cancel();
        calls
    }))
}

#[traced]
async fn outer() {
    middle().await
}

#[traced]
async fn middle() {
    leaf().await
}

#[traced]
async fn leaf() {
    forever().await
}

#[traced]
async fn parse(text: &str) -> Result<Box<dyn Display + Send>, ParseIntError> {
    yield_now().await;
    Ok(Box::new(text.parse::<u8>()?))
}

#[coscope::test]
async fn ten_thousand_are_listed_with_their_calls_and_fold_in_the_text() {
    scope(async |s| {
        let launch = |n| s.with(Name::new(format!("order-{n}"))).launch(outer());
        let jobs: Vec<_> = (0..10_000).map(launch).collect();
        run_current().await;
        let dump = debug::dump();
        assert_eq!(dump.coroutines().len(), 10_001);
        for (n, (one, job)) in dump.coroutines()[1..].iter().zip(&jobs).enumerate() {
            assert_eq!((one.id(), one.name()), (job.id(), Some(&*format!("order-{n}"))));
            assert!(one.calls().iter().map(|call| call.name()).eq(["outer", "middle", "leaf"]));
        }
        let text = dump.to_string();
        assert!(text.contains("... 9,998 like this") && text.lines().count() < 15, "{text}");
        s.cancel_children();
    })
    .await;
}

#[coscope::test]
async fn signatures_keep_their_meaning() {
    struct Counter(Cell<u8>);
    impl Counter {
        #[traced]
        async fn borrow(&mut self, (add, _): (u8, u8), #[cfg(any())] absent: u8) -> &Cell<u8> {
            *self.0.get_mut() += add;
            &self.0
        }
        #[traced]
        async fn show<T: Display>(self, mut prefix: String, unit: T) -> impl Display {
            prefix += &format!("{}{unit}", self.0.get());
            prefix
        }
    }
    fn sendable<F: Send>(future: F) -> F {
        future
    }
    let mut counter = Counter(Cell::new(1));
    assert_eq!(counter.borrow((2, 0)).await.get(), 3);
    assert_eq!(sendable(counter.show("=".into(), 'm')).await.to_string(), "=3m");
    assert_eq!(parse("7").await.unwrap().to_string(), "7");
    assert!(parse("x").await.is_err());
}

#[coscope::test]
async fn arguments_are_dropped_last_to_first_as_without_it() {
    #[traced]
    async fn work<T>(first: T, second: T, _third: T) {
        std::hint::black_box((&first, &second));
    }
    let log = Log::new();
    work(log.on_drop("1"), log.on_drop("2"), log.on_drop("3")).await;
    assert_eq!(log.texts(), ["3", "2", "1"]);
}

#[test]
fn a_call_that_returned_or_was_dropped_is_not_shown() {
    #[traced]
    async fn r#loop() {
        _ = parse("x").await;
        leaf().now_or_never();
        forever().await;
    }
    assert_eq!(calls_of(r#loop()), ["loop"]);
}

#[test]
fn recursion_is_shown_once() {
    #[traced]
    async fn descend(depth: u8) {
        if depth == 0 { leaf().await } else { Box::pin(descend(depth - 1)).await }
    }
    assert_eq!(calls_of(descend(20)), ["descend", "leaf"]);
}

#[test]
fn a_chain_crosses_scopes_timeouts_and_dispatchers() {
    #[traced]
    async fn handle() {
        let away = || with_dispatcher(Dispatcher::io(), middle());
        _ = scope(async |_| with_timeout(HOUR, away()).await).await;
    }
    assert_eq!(calls_of(handle()), ["handle", "middle", "leaf"]);
}

#[test]
fn the_calls_of_a_child_are_not_its_parents() {
    #[traced]
    async fn parent() {
        scope(async |s| drop(s.launch_borrowed(outer()))).await;
    }
    assert_eq!(calls_of(parent()), ["parent"]);
}
