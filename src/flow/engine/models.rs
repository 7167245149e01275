//! Loom models of values that go back to their channel. A lost wake-up shows as a deadlock.
//!
//! Run them with `RUSTFLAGS="--cfg coscope_loom" cargo test --lib flow::engine`.

use std::sync::{Arc, Mutex};

use loom::future::block_on;
use loom::thread::spawn;

use super::{Held, Origin};
use crate::channel::{Builder, Receiver, bounded};
use crate::sys::sync::model;

/// The numbers 1 and 2, as a flow would hold them.
fn held(receiver: &Receiver<u8>) -> [Held<u8>; 2] {
    let mut origin = Origin::new(receiver);
    [1, 2].map(|n| Held::new(n, Some(origin.advance())))
}

#[test]
fn values_that_two_threads_let_go_of_reach_a_waiting_receiver_in_order() {
    model(3, || {
        let (_open, receiver) = bounded(0);
        let dropping = held(&receiver).map(|held| spawn(|| drop(held)));
        assert_eq!([(); 2].map(|()| block_on(receiver.recv())), [Ok(1), Ok(2)]);
        dropping.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn values_that_race_a_cancellation_reach_the_hook() {
    model(3, || {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let hook = seen.clone();
        let builder = Builder::new(1).on_undelivered(move |n| hook.lock().unwrap().push(n));
        let (_open, receiver) = builder.build();
        let held = held(&receiver);
        let dropping = spawn(|| drop(held));
        drop(receiver);
        dropping.join().unwrap();
        assert_eq!(*seen.lock().unwrap(), [1, 2]);
    });
}
