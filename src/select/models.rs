//! Loom models of a select's claim. A lost wake-up shows as a deadlock.

use loom::future::block_on;
use loom::thread::spawn;

use super::Selected::{First, Second};
use super::select;
use crate::channel::bounded;
use crate::sys::sync::model;

#[test]
fn two_crossed_selects_agree_on_one_hand_off() {
    model(3, || {
        let ((to_a, from_a), (to_b, from_b)) = (bounded(0), bounded(0));
        let _stay_open = (to_a.clone(), from_a.clone(), to_b.clone(), from_b.clone());
        let sides = [(1, to_a, from_b), (2, to_b, from_a)].map(|(value, to, from)| {
            spawn(move || {
                let mut slot = Some(value);
                let received = match block_on(select((to.on_send(&mut slot), from.on_recv()))) {
                    First(sent) => sent.map(|()| None),
                    Second(received) => received.map(Some),
                };
                (slot, received.unwrap())
            })
        });
        let ends = sides.map(|side| side.join().unwrap());
        let agreed = [[(None, None), (Some(2), Some(1))], [(Some(1), Some(2)), (None, None)]];
        assert!(agreed.contains(&ends), "{ends:?}");
    });
}

#[test]
fn a_select_sends_to_only_one_of_two_receivers() {
    model(2, || {
        let ((to_a, from_a), (to_b, from_b)) = (bounded(0), bounded(0));
        let receiving = [from_a, from_b].map(|from| spawn(move || block_on(from.recv()).ok()));
        let (mut a, mut b) = (Some(1), Some(2));
        let expected = match block_on(select((to_a.on_send(&mut a), to_b.on_send(&mut b)))) {
            First(_) => ([Some(1), None], [None, Some(2)]),
            Second(_) => ([None, Some(2)], [Some(1), None]),
        };
        drop((to_a, to_b));
        assert_eq!((receiving.map(|thread| thread.join().unwrap()), [a, b]), expected);
    });
}
