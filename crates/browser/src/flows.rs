//! Flows whose blocks await promises, and whose values are not `Send`.

use std::rc::Rc;

use coscope::flow::{self, Eagerly, Flow, flow, try_callback_flow};
use coscope::{Dispatcher, OwnedScope, scope};
use futures_util::FutureExt;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::spawn_local;

use crate::{Log, forever, ms, promise};

fn counting() -> impl Flow<Item = Rc<u32>, Error = flow::Never> + Clone {
    flow(async |out| {
        for number in 1.. {
            promise(1).await;
            out.emit(Rc::new(number)).await;
        }
    })
}

#[wasm_bindgen]
pub async fn stopping_a_flow_early_runs_its_cleanup() {
    let log = Log::default();
    let kept = log.clone();
    let upstream = counting().on_completion(move |_| kept.note_later("closed"));
    let values = upstream.flow_on(Dispatcher::cpu()).buffer(2).boxed().take(3).to_vec().await;
    assert_eq!(values, [1, 2, 3].map(Rc::new));
    log.is(&["closed"]);
}

#[wasm_bindgen]
pub async fn a_newer_value_cancels_the_work_for_the_last() {
    let answers = counting().take(3).map_latest(async |number| {
        if *number < 3 {
            forever().await
        } else {
            promise(1).await
        }
        number
    });
    assert_eq!(answers.to_vec().await, [Rc::new(3)]);
    assert_eq!(flow::iter(1..=3).debounce(ms(10_000)).to_vec().await, [3]);
}

#[wasm_bindgen]
pub async fn a_flow_is_shared_and_launched() {
    let screen = OwnedScope::new();
    let state = counting().state_in(&screen, Eagerly, Rc::new(0));
    assert!(state.subscribe().filter(|number| **number >= 3).first().await.is_some());
    screen.cancel_and_join().await;

    let log = Log::default();
    let seen = log.clone();
    scope(async |s| drop(counting().take(2).on_each(move |it| seen.note(it)).launch_in(&s))).await;
    log.is(&["1", "2"]);
}

#[wasm_bindgen]
pub async fn a_listener_feeds_a_flow_and_fails_it() {
    let log = Log::default();
    let events = try_callback_flow(|out| {
        spawn_local(promise(1).map(move |()| {
            out.try_send(Rc::new(1)).unwrap();
            out.fail(Rc::new("unplugged"));
        }));
        Ok(|| log.note("removed"))
    });
    assert_eq!(events.for_each(|event| log.note(event)).await, Err(Rc::new("unplugged")));
    log.0.borrow_mut().sort();
    log.is(&["1", "removed"]);
}
