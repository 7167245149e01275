//! Dumps, warnings and panics.

use std::cell::Cell;
use std::rc::Rc;

use coscope::debug::{self, Warnings};
use coscope::sync::Mutex;
use coscope::{Name, OwnedScope, delay, finally, scope, traced, yield_now};
use wasm_bindgen::prelude::*;

use crate::{complaints, forever, ms, promise};

#[traced]
async fn await_payment() {
    delay(ms(3_600_000)).await;
}

#[wasm_bindgen]
pub async fn a_dump_says_what_each_coroutine_waits_for() {
    let screen = OwnedScope::new();
    screen.with(Name::new("order")).launch(await_payment());
    let upload = screen.with(Name::new("upload")).launch(forever());
    assert_eq!(debug::stats().cpu_queued, 2);
    screen.launch(async {}).join().await;

    let dump = debug::dump();
    let text = dump.to_string();
    for part in ["order#", "a delay, with", "in await_payment", "upload#", "diagnosis.rs"] {
        assert!(text.contains(part), "{text}");
    }
    // The third is the scope.
    assert_eq!((dump.coroutines().len(), debug::stats().live_coroutines), (3, 3));
    assert!(js_sys::JSON::parse(&dump.to_json()).is_ok() && dump.to_html().contains("upload"));
    upload.cancel_and_join().await;
    assert_eq!(debug::dump().coroutines().len(), 2);
}

#[wasm_bindgen]
pub async fn polls_are_timed_and_recorded() {
    let (_watch, screen) = (debug::watch(), OwnedScope::new());
    screen.with(Name::new("ticker")).launch(async {
        loop {
            promise(1).await;
        }
    });
    let mut json = Vec::new();
    debug::record(ms(50)).await.write_json(&mut json).unwrap();
    assert!(String::from_utf8(json).unwrap().contains("ticker"));
}

#[wasm_bindgen]
pub async fn a_deadlock_is_reported_on_the_console() {
    Warnings::none().cycle_after(ms(20)).install();
    let (locks, screen) = (Rc::new([Mutex::new(()), Mutex::new(())]), OwnedScope::new());
    let holders = Rc::new(Cell::new(0));
    for (name, first) in [("left", 0), ("right", 1)] {
        let (locks, holders) = (locks.clone(), holders.clone());
        screen.with(Name::new(name)).launch(async move {
            let _held = locks[first].lock().await;
            holders.set(holders.get() + 1);
            while holders.get() < 2 {
                promise(1).await;
            }
            drop(locks[1 - first].lock().await);
        });
    }
    while complaints().is_empty() {
        promise(10).await;
    }
    let said = complaints();
    assert!(said.contains("left#") && said.contains("right#"), "{said}");
}

/// Nothing in the tree can end these waits, but the page can.
#[wasm_bindgen]
pub async fn waiting_for_a_listener_is_no_deadlock() {
    Warnings::new().cycle_after(ms(10)).install();
    let ((clicks, clicked), screen) = (coscope::channel::unbounded(), OwnedScope::new());
    let handler = screen.spawn(async move { clicked.recv().await });
    let waiter = screen.launch(handler.join());
    promise(200).await;
    clicks.try_send(()).unwrap();
    waiter.join().await;
    assert_eq!(complaints(), "");
}

/// The cleanup would replace the message.
#[wasm_bindgen]
pub async fn panics_a_child_and_no_cleanup_runs() {
    scope(async |s| {
        let fail = async {
            yield_now().await;
            panic!("the child gave up");
        };
        s.launch(finally::<(), _, ()>(fail, async { panic!("the cleanup ran") }));
    })
    .await;
}
