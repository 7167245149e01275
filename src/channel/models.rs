//! Loom models of the rules in `state.rs`. A lost wake-up shows as a deadlock.
//!
//! Run them with `RUSTFLAGS="--cfg coscope_loom" cargo test --lib channel`.

use loom::future::block_on;
use loom::thread::spawn;

use super::{Builder, Receiver, bounded, oneshot};
use crate::sys::sync::{model, publishes, waiting};

/// Explores `body` with no buffer, and with a buffer of one.
fn at_both_capacities(preemptions: usize, body: fn(usize)) {
    for capacity in [0, 1] {
        model(preemptions, move || body(capacity));
    }
}

fn drain(receiver: &Receiver<u8>) -> Vec<u8> {
    std::iter::from_fn(|| block_on(receiver.recv()).ok()).collect()
}

#[test]
fn values_are_handed_over_in_order() {
    at_both_capacities(3, |capacity| {
        let (sender, receiver) = bounded(capacity);
        let sending = spawn(move || (1..=2).for_each(|n| block_on(sender.send(n)).unwrap()));
        assert_eq!(drain(&receiver), [1, 2]);
        sending.join().unwrap();
    });
}

#[test]
fn a_send_that_races_closing_is_received_or_refused() {
    at_both_capacities(2, |capacity| {
        let (sender, receiver) = bounded(capacity);
        let closer = sender.clone();
        let closing = spawn(move || closer.close());
        let sending = spawn(move || block_on(sender.send(1)).is_ok());
        let received = drain(&receiver);
        assert_eq!(received, Vec::from_iter(sending.join().unwrap().then_some(1)));
        closing.join().unwrap();
    });
}

#[test]
fn cancelling_gives_a_waiting_sender_its_value_back() {
    at_both_capacities(3, |capacity| {
        let (hook, undelivered) = std::sync::mpsc::channel();
        let (sender, receiver) =
            Builder::new(capacity).on_undelivered(move |n| hook.send(n).unwrap()).build();
        (0..capacity).for_each(|n| sender.try_send(n).unwrap());
        let sending = spawn(move || block_on(sender.send(7)).unwrap_err().value);
        receiver.cancel();
        assert_eq!(sending.join().unwrap(), 7);
        assert!(undelivered.try_iter().eq(0..capacity));
    });
}

#[test]
fn a_dropped_send_is_received_or_back_in_its_slot() {
    at_both_capacities(3, |capacity| {
        let (sender, receiver) = bounded(capacity);
        let mut expected = vec![0; capacity];
        expected.iter().for_each(|&n| sender.try_send(n).unwrap());
        let mut slot = Some(1);
        let send = waiting(sender.send_from(&mut slot));
        let receiving = spawn(move || drain(&receiver));
        drop(send);
        drop(sender);
        expected.extend(slot.is_none().then_some(1));
        assert_eq!(receiving.join().unwrap(), expected);
    });
}

#[test]
fn a_dropped_receive_passes_its_turn_on() {
    at_both_capacities(2, |capacity| {
        let (sender, receiver) = bounded(capacity);
        let (other, _stays_open) = (receiver.clone(), sender.clone());
        let first_in_line = waiting(receiver.recv());
        let sending = spawn(move || block_on(sender.send(1)).unwrap());
        let receiving = spawn(move || block_on(other.recv()));
        drop(first_in_line);
        assert_eq!(receiving.join().unwrap(), Ok(1));
        sending.join().unwrap();
    });
}

#[test]
fn a_rendezvous_with_a_dropped_receiver_fails() {
    model(3, || {
        let (sender, receiver) = bounded(0);
        let receive = waiting(receiver.recv());
        let sending = spawn(move || block_on(sender.send(1)).unwrap_err().value);
        drop(receive);
        drop(receiver);
        assert_eq!(sending.join().unwrap(), 1);
    });
}

#[test]
fn a_sender_that_waits_for_the_close_hears_of_it() {
    model(3, || {
        let (sender, receiver) = bounded::<u8>(1);
        let leaving = spawn(|| drop(receiver));
        assert!(block_on(sender.closed()).is_cancelled());
        leaving.join().unwrap();
    });
}

#[test]
fn whoever_drops_the_last_sender_sees_what_the_others_did() {
    model(3, || {
        let (sender, receiver) = bounded::<u8>(1);
        let other = sender.clone();
        publishes(|| drop(other), || (drop(sender), receiver.is_closed()).1);
    });
}

#[test]
fn whoever_drops_the_last_receiver_sees_what_the_others_did() {
    model(3, || {
        let (sender, receiver) = bounded::<u8>(1);
        let other = receiver.clone();
        publishes(|| drop(other), || (drop(receiver), sender.is_closed()).1);
    });
}

#[test]
fn a_oneshot_receiver_is_woken_by_the_value_or_by_the_drop() {
    for value in [Some(1), None] {
        model(3, move || {
            let (sender, receiver) = oneshot();
            let sending = spawn(move || value.map(|value| sender.send(value).unwrap()));
            assert_eq!(block_on(receiver).ok(), value);
            sending.join().unwrap();
        });
    }
}

#[test]
fn a_oneshot_sender_hears_that_the_receiver_has_gone() {
    model(3, || {
        let (mut sender, receiver) = oneshot();
        let leaving = spawn(|| drop(receiver));
        block_on(sender.closed());
        assert_eq!(sender.send(1).unwrap_err().value, 1);
        leaving.join().unwrap();
    });
}
