//! What a test's coroutines share with the loop that drives them. They find it in their context.

use std::sync::{Arc, OnceLock, Weak};

use super::goals::Goals;
use crate::job::Context;
use crate::job::{CancelCause, Node, Root, Runtime};
use crate::scope::OwnedScope;
use crate::sys::sync::Mutex;
use crate::timer::VirtualClock;

pub(super) struct World {
    pub(super) clock: Arc<VirtualClock>,
    pub(super) root: Arc<Root>,
    pub(super) goals: Mutex<Goals>,
    /// A node to cancel after this many more turns.
    pub(super) countdown: Mutex<Option<(usize, Node)>>,
    pub(super) background: OnceLock<OwnedScope>,
    pub(super) background_runtime: OnceLock<Arc<Runtime>>,
}

/// Weak, since the world's own coroutines have it.
pub(super) struct InWorld(pub(super) Weak<World>);

impl World {
    #[track_caller]
    pub(super) fn current(caller: &str) -> Arc<Self> {
        match Context::current().get().and_then(|InWorld(world)| world.upgrade()) {
            Some(world) => world,
            None => panic!("`{caller}` works only inside `run_test` or `#[coscope::test]`"),
        }
    }

    /// Cleanup goes on.
    pub(super) fn cancel(&self, tops: Vec<Node>) {
        for node in tops.iter().filter(|node| !node.is_orphan()) {
            node.cancel(CancelCause::Shutdown);
        }
    }
}
