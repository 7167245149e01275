//! Without the feature `test-util`: tokio runs by itself, in real time. See `hosted.rs` for the methods.

use std::time::Duration;

use super::world::World;
use crate::sys::Instant;
use crate::sys::tokio::Handle;
use crate::timer::VirtualClock;

pub(super) struct Tokio;

impl Tokio {
    pub(super) fn new() -> Self {
        Self
    }

    pub(super) fn handle(&self) -> Option<Handle> {
        None
    }

    pub(super) fn origin(&self) -> Instant {
        Instant::now()
    }

    pub(super) fn has_blocking_calls(&self) -> bool {
        false
    }

    pub(super) fn has_tasks(&self) -> bool {
        false
    }

    pub(super) fn keep_in_step(&self, _: &VirtualClock) {}

    pub(super) fn take_turns(&mut self, _: impl FnOnce() -> u32) {}

    pub(super) fn has_work(&mut self) -> bool {
        false
    }

    pub(super) fn advance(&mut self, _: Option<u64>, _: &VirtualClock) -> bool {
        false
    }

    pub(super) fn may_have_foreground_timers(&mut self, _: &World) -> bool {
        false
    }

    pub(super) fn wait(&mut self, longest: Duration, _: bool) {
        std::thread::park_timeout(longest);
    }

    pub(super) fn shut_down(self) {}
}
