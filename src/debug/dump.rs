//! Taking a dump.

use std::collections::BTreeMap;
use std::fmt;

use super::{Coroutine, CoroutineState, LaunchSite};
use crate::frame::current;
use crate::inspect::{launch_sites, snapshot};
use crate::job::{Job, Node, Root};
use crate::scope::Spawner;

/// Lists every live coroutine of the process, or of the test if it is called under
/// [`run_test`](crate::test::run_test).
///
/// It works from any thread while the workers are stuck, pauses nothing, and runs none of the
/// coroutines' code. So it is not of one instant: a coroutine that starts or ends meanwhile may be
/// missing.
#[doc(alias = "dumpCoroutines", alias = "DebugProbes")]
pub fn dump() -> Dump {
    let runtime = current::known_runtime();
    let root = runtime.as_ref().map_or(Root::of_process(), |runtime| &runtime.root);
    Dump::new(root.children(), root.is_of_process)
}

impl Job {
    /// Like [`debug::dump`](dump), for this job and its descendants. It is empty if the job has
    /// finished.
    #[doc(alias = "jobToString", alias = "printJob")]
    pub fn dump(&self) -> Dump {
        Dump::of(vec![self.0.clone()])
    }
}

impl<P> Spawner<P> {
    /// Like [`debug::dump`](dump), for what is in this scope.
    #[doc(alias = "scopeToString", alias = "printScope")]
    pub fn dump(&self) -> Dump {
        Dump::of(self.child_nodes())
    }
}

/// The coroutines that were live at about one moment.
///
/// It displays as a tree, in which siblings that differ only in their numbers are folded.
#[derive(Clone)]
pub struct Dump {
    coroutines: Vec<Coroutine>,
    sites: Vec<LaunchSite>,
}

impl Dump {
    pub(crate) fn of(tops: Vec<Node>) -> Self {
        Self::new(tops, false)
    }

    fn new(tops: Vec<Node>, is_whole: bool) -> Self {
        let coroutines = snapshot(tops, |_| true);
        Self { sites: launch_sites(&coroutines, is_whole), coroutines }
    }

    /// How many coroutines are in each state.
    pub(super) fn states(&self) -> BTreeMap<CoroutineState, usize> {
        let mut states = BTreeMap::new();
        self.coroutines.iter().for_each(|one| *states.entry(one.state).or_insert(0) += 1);
        states
    }

    /// The launch sites of its coroutines, busiest first. A dump of the whole process also has those whose
    /// coroutines have all ended. There are none unless somebody [watches](super::watch).
    pub fn sites(&self) -> &[LaunchSite] {
        &self.sites
    }

    /// Each once, parents before their children, and the children of a scope in the order of their
    /// launch.
    #[doc(alias = "dumpCoroutinesInfo")]
    pub fn coroutines(&self) -> &[Coroutine] {
        &self.coroutines
    }
}

impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
