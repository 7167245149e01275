//! The page's clock, and the virtual one of a test.

use std::time::Duration;

use coscope::retry::Backoff;
use coscope::test::{current_time, run_test};
use coscope::time::{self, Ticker};
use coscope::{OwnedScope, delay, scope, with_timeout, yield_now};
use wasm_bindgen::prelude::*;

use crate::{Log, ms, promise};

#[wasm_bindgen(raw_module = "/page.js")]
extern "C" {
    #[wasm_bindgen(js_name = timeoutsSet)]
    fn timeouts_set() -> u32;
    #[wasm_bindgen(js_name = jitterOfAnotherVisitor)]
    async fn jitter_of_another_visitor() -> JsValue;
}

#[wasm_bindgen]
pub async fn no_timer_is_early_and_a_nearer_one_overtakes() {
    let began = time::now();
    assert!(with_timeout(ms(10), delay(ms(3_600_000))).await.is_err());
    assert!(began.elapsed() >= ms(10));
    let mut ticker = Ticker::fixed_rate(ms(7));
    for _ in 0..4 {
        ticker.tick().await;
    }
    assert!(began.elapsed() >= ms(31));
}

#[wasm_bindgen]
pub async fn a_wait_too_long_for_the_browser_neither_ends_nor_spins() {
    coscope::debug::Warnings::none().install();
    let screen = OwnedScope::new();
    let job = screen.launch(delay(Duration::from_secs(400 * 24 * 3600)));
    promise(100).await;
    assert!(job.is_active());
    assert!(timeouts_set() <= 3, "{}", timeouts_set());
}

#[wasm_bindgen]
pub async fn a_hundred_thousand_sleepers_share_the_timeouts() {
    scope(async |s| (0..100_000).for_each(|_| drop(s.launch(delay(ms(50)))))).await;
    assert!(timeouts_set() < 10_000, "{}", timeouts_set());
}

#[wasm_bindgen]
pub async fn a_test_runs_in_virtual_time_and_leaves_the_page_working() {
    let log = Log::default();
    run_test(scope(async |s| {
        // For longer than a slice, which cannot end while the test has the thread.
        let began = js_sys::Date::now();
        while js_sys::Date::now() < began + 20.0 {
            yield_now().await;
        }
        let log = log.clone();
        s.launch(async move {
            delay(Duration::from_secs(3600)).await;
            log.note(current_time().as_secs());
        });
    }));
    scope(async |s| drop(s.launch(log.note_later("on the page")))).await;
    log.is(&["3600", "on the page"]);
}

#[wasm_bindgen]
pub fn jitter() -> f64 {
    Backoff::fixed(1, Duration::from_secs(3600)).with_jitter().wait(0).unwrap().as_secs_f64()
}

/// Or all of a server's clients would come back at once.
#[wasm_bindgen]
pub async fn visitors_do_not_jitter_alike() {
    assert_ne!(jitter_of_another_visitor().await.as_f64().unwrap(), jitter());
}

#[wasm_bindgen]
pub fn panics_a_test_that_waits_for_a_promise() {
    run_test(promise(1));
}
