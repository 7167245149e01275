//! A loom model of a node's count of references. Those of its states are in `frame::models`.

use std::panic::Location;
use std::sync::Arc;

use super::state::State;
use super::{Edge, Kind, NodeOptions};
use crate::sys::sync::{model, publishes};

#[test]
fn whoever_drops_the_last_reference_sees_what_the_others_did() {
    model(3, || {
        let options = NodeOptions::new(Kind::Block, Edge::CHILD, Location::caller(), None);
        let ours = Arc::new(State::new(&options, false));
        let theirs = ours.clone();
        publishes(move || _ = theirs.drop_references(1), || ours.drop_references(1));
    });
}
