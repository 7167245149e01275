//! Tests that run in a page. Each exported function is one, and gets a fresh page and module: `page.js` starts
//! it, and `.ci/platforms/browser.py` reads the result. An `async` one runs as a plain task of wasm-bindgen's.

mod busy;
mod coordination;
mod diagnosis;
mod flows;
mod scopes;
mod timers;
mod traces;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

#[wasm_bindgen(raw_module = "/page.js")]
extern "C" {
    fn panicked(message: &str);
    fn after(millis: u32) -> Promise;
    /// What has gone to `console.error`.
    fn complaints() -> String;
}

#[wasm_bindgen(start, private)]
fn report_panics() {
    std::panic::set_hook(Box::new(|panic| panicked(&panic.to_string())));
}

/// A wait that JavaScript ends, and whose future is not `Send`.
async fn promise(millis: u32) {
    let _not_send = Rc::new(());
    JsFuture::from(after(millis)).await.unwrap();
}

/// One that never ends.
async fn forever() {
    JsFuture::from(Promise::new(&mut |_, _| {})).await.unwrap();
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Default)]
struct Log(Rc<RefCell<Vec<String>>>);

impl Log {
    fn note(&self, event: impl ToString) {
        self.0.borrow_mut().push(event.to_string());
    }

    /// Waits for a promise first.
    fn note_later(&self, event: &'static str) -> impl Future<Output = ()> + use<> {
        let log = self.clone();
        async move {
            promise(5).await;
            log.note(event);
        }
    }

    #[track_caller]
    fn is(&self, events: &[&str]) {
        assert_eq!(self.0.take(), events);
    }
}
