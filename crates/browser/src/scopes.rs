//! Children, failures, cancellation and cleanup, with futures that are not `Send`.

use std::rc::Rc;
use std::time::Duration;

use coscope::cleanup::finally_local;
use coscope::{
    Dispatcher, FailureHandler, Outcome, OwnedScope, Task, finally, in_parallel, non_cancellable,
    scope, shutdown, supervisor_scope, try_scope, using, with_context, with_dispatcher,
    with_timeout, yield_now,
};
use futures_util::FutureExt;
use js_sys::{Array, Promise};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};

use crate::{Log, complaints, forever, ms, promise};

#[wasm_bindgen]
pub async fn every_kind_of_child_awaits_a_promise() {
    let log = Log::default();
    let value = scope(async |s| {
        s.launch(log.note_later("launched"));
        s.launch_local(log.note_later("local"));
        s.launch_borrowed(log.note_later("borrowed"));
        s.launch_background(forever());
        s.spawn(in_parallel(promise(1).map(|()| Rc::new(7)))).await
    });
    assert_eq!(*value.await, 7);
    log.0.borrow_mut().sort();
    log.is(&["borrowed", "launched", "local"]);
}

#[wasm_bindgen]
pub async fn a_rejected_promise_cancels_the_siblings_and_reaches_the_caller() {
    let log = Log::default();
    let result = try_scope(async |s| -> Result<(), JsValue> {
        let inner = finally(forever(), log.note_later("inner"));
        s.launch(finally(inner, log.note_later("outer")).map(Ok));
        s.launch(async { JsFuture::from(Promise::reject(&"refused".into())).await.map(drop) });
        Ok(())
    });
    assert_eq!(result.await, Err("refused".into()));
    log.is(&["inner", "outer"]);
}

/// The example of `docs/browser.md`.
async fn load_both(stats: Promise, alerts: Promise) -> Result<Array, JsValue> {
    let both = try_scope(async |s| -> Result<_, JsValue> {
        let stats = s.spawn(JsFuture::from(stats));
        let alerts = s.spawn(JsFuture::from(alerts));
        Ok(Array::of2(&stats.await, &alerts.await))
    });
    with_timeout(Duration::from_secs(2), both).await.map_err(|_| "no answer")?
}

#[wasm_bindgen]
pub async fn the_guides_example_gives_both_values() {
    let [one, two] = [1, 2].map(JsValue::from);
    let both = load_both(Promise::resolve(&one), Promise::resolve(&two)).await;
    assert_eq!(both.unwrap().to_vec(), [one, two]);
}

#[wasm_bindgen]
pub async fn a_timeout_waits_for_shields_and_releases() {
    let log = Log::default();
    let release = async |log: Log, outcome| {
        assert!(matches!(outcome, Outcome::Cancelled(_)));
        log.note_later("released").await;
        Ok::<_, Rc<str>>(())
    };
    let kept = log.clone();
    let body = async |_lease| {
        non_cancellable(promise(40).then(move |()| kept.note_later("shielded"))).await;
        forever().await;
        Ok(())
    };
    let work = using(std::future::ready(Ok(log.clone())), body, release);
    assert!(with_timeout(ms(10), work).await.is_err());
    log.is(&["shielded", "released"]);
}

#[wasm_bindgen]
pub async fn cleanup_goes_on_after_a_foreign_drop() {
    let log = Log::default();
    let inner = finally_local(forever(), log.note_later("local"));
    assert_eq!(finally(inner, log.note_later("outer")).now_or_never(), None);
    log.is(&[]);
    shutdown(ms(20_000)).await.unwrap();
    log.is(&["local", "outer"]);
}

#[wasm_bindgen]
pub async fn dropping_an_owned_scope_cancels_its_children() {
    let (log, screen) = (Log::default(), OwnedScope::with_context(Dispatcher::main()));
    let job = screen.launch(finally(forever(), log.note_later("closed")));
    let told = log.clone();
    job.on_completion(move |_| told.note("finished"));
    promise(5).await;
    drop(screen);
    job.join().await;
    log.is(&["closed", "finished"]);
}

#[wasm_bindgen]
pub async fn a_failure_that_nobody_receives_reaches_the_handler_or_the_console() {
    let fail = || supervisor_scope(async |s| drop(s.launch(async { Err(Rc::new("lost")) })));
    let log = Log::default();
    let heard = log.clone();
    let handler = FailureHandler::new(move |failure| {
        heard.note(failure.downcast_ref::<Rc<&str>>().unwrap());
    });
    with_context(handler, fail()).await;
    log.is(&["lost"]);
    assert_eq!(complaints(), "");
    fail().await;
    let said = complaints();
    assert!(said.starts_with("coscope: ") && said.ends_with(r#"failed: "lost""#), "{said}");
}

#[wasm_bindgen]
pub async fn children_take_turns_and_only_an_immediate_one_runs_inside_its_launch() {
    let log = Log::default();
    scope(async |s| {
        let dispatchers = [Dispatcher::cpu(), Dispatcher::main(), Dispatcher::main_immediate()];
        for (name, dispatcher) in ["a", "b", "c"].into_iter().zip(dispatchers) {
            let log = log.clone();
            s.with(dispatcher).launch(async move {
                log.note(name);
                yield_now().await;
                log.note(name.to_uppercase());
            });
        }
        log.note("launched");
    })
    .await;
    // A slice may end at any of the yields, which delays that one.
    let mut events = log.0.take();
    events.retain(|event| event != "C");
    assert_eq!(events[..3], ["c", "launched", "a"]);
    assert_eq!(events[3..], ["b", "A", "B"]);
}

#[wasm_bindgen]
pub async fn views_and_executors_of_your_own_run_coroutines() {
    let slowly = Dispatcher::new("slowly", |task: Task| {
        spawn_local(promise(1).map(|()| task.run()));
    });
    for dispatcher in [slowly, Dispatcher::cpu().limited_parallelism(1), Dispatcher::unconfined()] {
        assert_eq!(*with_dispatcher(dispatcher, promise(1).map(|()| Rc::new(7))).await, 7);
    }

    let (log, closed) = (Log::default(), Dispatcher::new("closed", drop::<Task>));
    let child = finally(forever(), log.note_later("unwound"));
    let job = scope(async |s| s.with(closed).launch(child)).await;
    assert!(job.is_cancelled());
    shutdown(ms(20_000)).await.unwrap();
    log.is(&["unwound"]);
}

/// Code that is shared with other platforms names `Send`, as a boxed future does.
#[wasm_bindgen]
pub async fn what_is_send_elsewhere_is_send_here() {
    use coscope::flow::{self, Flow};

    let (sender, receiver) = coscope::channel::Builder::new(1).on_undelivered(drop).build();
    let values = flow::iter([1, 2]).on_completion(async |_| {}).flow_on(Dispatcher::cpu()).boxed();
    let work = try_scope(async move |s| -> Result<_, String> {
        s.launch(
            async move { sender.send(values.to_vec().await).await.map_err(|_| "closed".into()) },
        );
        Ok(finally(receiver.recv(), async {}).await.unwrap())
    });
    assert_eq!(FutureExt::boxed(work).await, Ok(vec![1, 2]));
}
