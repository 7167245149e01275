//! The page's event loop, and how coscope shares it. A web worker's is the same.
//!
//! Wakes run as microtasks, and a page neither paints nor takes input until it has none left. So work runs in
//! *slices*. The first to ask for time begins one, and posts a message. Once the slice is spent, whoever wants
//! more is woken only when that message arrives, which is after the page has had its turn.

pub(crate) mod background;
pub(crate) mod coop;
pub(crate) mod defer;
mod js;
pub(crate) mod tokio;

use std::cell::{Cell, RefCell};
use std::task::Waker;
use std::time::Duration;

pub(crate) use wasm_bindgen_futures::spawn_local;

pub(crate) use self::js::{Timeout, log_error};
use super::Instant;

/// It leaves most of a frame to the page.
const SLICE: Duration = Duration::from_millis(5);

thread_local! {
    static SLICE_BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
    static WAITING: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
    static END_OF_SLICE: js::Message = js::Message::new(end_slice);
    /// Whether a test's loop has the thread, so that the page gets no turn until it returns.
    static IS_BLOCKED: Cell<bool> = const { Cell::new(false) };
}

/// Whether more may run before the page has had a turn.
pub(crate) fn has_time() -> bool {
    let now = Instant::now();
    let began = SLICE_BEGAN.get().unwrap_or_else(|| {
        SLICE_BEGAN.set(Some(now));
        END_OF_SLICE.with(js::Message::post);
        now
    });
    now - began < SLICE || IS_BLOCKED.get()
}

/// Wakes `waker` now or, if the slice is spent, after the page's turn.
pub(crate) fn wake_when_there_is_time(waker: &Waker) {
    if has_time() {
        return waker.wake_by_ref();
    }
    let waker = waker.clone();
    WAITING.with_borrow_mut(|waiting| waiting.push(waker));
}

fn end_slice() {
    SLICE_BEGAN.set(None);
    WAITING.take().into_iter().for_each(Waker::wake);
}
