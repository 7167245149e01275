//! The few globals that coscope calls. A window and a worker both have them.

use std::cell::Cell;
use std::time::Duration;

use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = console, js_name = error)]
    pub(crate) fn log_error(message: &str);

    #[wasm_bindgen(js_name = setTimeout)]
    fn set_timeout(callback: &JsValue, millis: i32) -> JsValue;
    #[wasm_bindgen(js_name = clearTimeout)]
    fn clear_timeout(id: JsValue);

    type MessageChannel;
    #[wasm_bindgen(constructor)]
    fn new() -> MessageChannel;
    #[wasm_bindgen(method, getter)]
    fn port1(this: &MessageChannel) -> MessagePort;
    #[wasm_bindgen(method, getter)]
    fn port2(this: &MessageChannel) -> MessagePort;

    type MessagePort;
    #[wasm_bindgen(method, setter)]
    fn set_onmessage(this: &MessagePort, callback: &Closure<dyn Fn()>);
    #[wasm_bindgen(method, js_name = postMessage)]
    fn post_message(this: &MessagePort, message: JsValue);
}

/// Calls a function from a later task of the event loop. A timeout would add 4 ms, or in a hidden tab a second.
pub(super) struct Message {
    channel: MessageChannel,
    _callback: Closure<dyn Fn()>,
}

impl Message {
    pub(super) fn new(callback: fn()) -> Self {
        let (channel, callback) = (MessageChannel::new(), Closure::new(callback));
        channel.port1().set_onmessage(&callback);
        Self { channel, _callback: callback }
    }

    pub(super) fn post(&self) {
        self.channel.port2().post_message(JsValue::NULL);
    }
}

/// One `setTimeout`, which can be set again.
pub(crate) struct Timeout {
    callback: Closure<dyn Fn()>,
    id: Cell<JsValue>,
}

impl Timeout {
    pub(crate) fn new(callback: fn()) -> Self {
        Self { callback: Closure::new(callback), id: Cell::default() }
    }

    pub(crate) fn set(&self, wait: Duration) {
        clear_timeout(self.id.replace(set_timeout(self.callback.as_ref(), millis(wait))));
    }
}

pub(crate) async fn sleep(wait: Duration) {
    let slept = Promise::new(&mut |resolve, _| drop(set_timeout(&resolve, millis(wait))));
    let _ = JsFuture::from(slept).await;
}

/// At most 24 days, since the browser takes a longer wait for none.
fn millis(wait: Duration) -> i32 {
    wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX)
}
