//! Work that is always ready. Each goes on until the page has painted, fired a timer and taken a key.

use std::time::Duration;

use coscope::channel::{rendezvous, unbounded};
use coscope::flow::{self, Flow};
use coscope::{Dispatcher, OwnedScope, delay, join, scope, time, with_timeout, yield_now};
use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::{forever, ms};

#[wasm_bindgen(raw_module = "/page.js")]
extern "C" {
    /// The first call begins to watch, and asks for a key.
    #[wasm_bindgen(js_name = hasResponded)]
    fn has_responded() -> bool;
}

fn until_response() -> impl Iterator<Item = ()> {
    let began = time::now();
    std::iter::from_fn(move || {
        assert!(began.elapsed() < Duration::from_secs(20), "the page is frozen");
        (!has_responded()).then_some(())
    })
}

/// Each of these is repeated in a task of wasm-bindgen's, and in a child on each kind of dispatcher.
macro_rules! steps {
    ($($name:ident: $step:expr;)*) => {$(
        #[wasm_bindgen]
        pub async fn $name() {
            let work = async || {
                for () in until_response() {
                    $step.await;
                }
            };
            work().await;
            for dispatcher in [Dispatcher::cpu(), Dispatcher::main_immediate(), Dispatcher::unconfined()] {
                OwnedScope::with_context(dispatcher).launch(work()).join().await;
            }
        }
    )*};
}

steps! {
    busy_yielding: yield_now();
    busy_with_empty_delays: delay(Duration::ZERO);
    busy_with_empty_timeouts: async { _ = with_timeout(Duration::ZERO, std::future::pending::<()>()).await };
    busy_launching: scope(async |s| drop(s.launch(async {})));
    busy_with_a_full_channel: async {
        let (sender, receiver) = unbounded();
        sender.send(()).await.unwrap();
        receiver.recv().await.unwrap()
    };
    busy_with_a_rendezvous: async {
        let (sender, receiver) = rendezvous();
        _ = join((sender.send(()), receiver.recv())).await
    };
}

#[wasm_bindgen]
pub async fn busy_waking_one_another() {
    for dispatcher in [Dispatcher::cpu(), Dispatcher::main_immediate(), Dispatcher::unconfined()] {
        let (sender, receiver) = rendezvous();
        let pair = scope(async move |s| {
            s.launch(async move { while receiver.recv().await.is_ok() {} });
            s.launch(async move {
                for () in until_response() {
                    sender.send(()).await.unwrap();
                }
            });
        });
        coscope::with_dispatcher(dispatcher, pair).await;
    }
}

#[wasm_bindgen]
pub async fn busy_with_a_flow() {
    flow::iter(until_response()).for_each(drop).await;
    flow::iter(until_response()).buffer(4).for_each(drop).await;
}

/// It asks coscope for nothing, and each wake is a microtask.
#[wasm_bindgen]
pub async fn busy_with_promises_alone() {
    let work = async {
        for () in until_response() {
            JsFuture::from(Promise::resolve(&JsValue::NULL)).await.unwrap();
        }
    };
    scope(async |s| drop(s.launch(work))).await;
}

#[wasm_bindgen]
pub async fn a_timeout_stops_a_loop_that_is_always_ready() {
    let flood = flow::iter(0u64..).for_each(drop);
    assert!(with_timeout(ms(30), join((flood, forever()))).await.is_err());
}
