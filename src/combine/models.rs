//! A loom model of a set's wakers. A lost wake-up shows as a deadlock.

use std::future::poll_fn;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use loom::future::block_on;
use loom::thread::spawn;

use super::set::{Part, Set};
use crate::frame::{Frame, Role};
use crate::sys::sync::{AtomicUsize, Ordering::Relaxed, model};

struct Bare(Frame);

impl Part for Bare {
    fn frame(self: Pin<&mut Self>) -> &mut Frame {
        &mut self.get_mut().0
    }
}

#[test]
fn a_part_is_polled_after_its_last_wake_and_sees_what_came_before() {
    model(3, || {
        let (mut set, events) = (Set::default(), Arc::new(AtomicUsize::new(0)));
        set.start(Bare(Frame::new(Role::Guarded, Location::caller())));
        let mut waking = None;
        block_on(poll_fn(|cx| {
            set.poll_next(cx, |_, cx| {
                waking.get_or_insert_with(|| {
                    let (events, waker) = (events.clone(), cx.waker().clone());
                    spawn(move || {
                        for _ in 0..2 {
                            events.fetch_add(1, Relaxed);
                            waker.wake_by_ref();
                        }
                    })
                });
                if events.load(Relaxed) == 2 { Poll::Ready(()) } else { Poll::Pending }
            })
        }));
        waking.unwrap().join().unwrap();
    });
}
