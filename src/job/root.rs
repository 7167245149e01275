//! The tops of the tree. The tree is the only registry of coroutines.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use super::Node;
use crate::sys;

/// Parents for nodes that have none. There are several, so that threads rarely share a lock.
pub(crate) struct Root {
    shards: Box<[Node]>,
    pub(crate) is_of_process: bool,
}

/// The process has a root for each runtime, so that one's end need not look at the others' work.
fn roots_of_process() -> MutexGuard<'static, Vec<Weak<Root>>> {
    static ROOTS: Mutex<Vec<Weak<Root>>> = Mutex::new(Vec::new());
    ROOTS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Root {
    /// The root of a tree apart, such as a test's.
    pub(crate) fn new(shards: usize) -> Self {
        Self { shards: (0..shards).map(|_| Node::new_root()).collect(), is_of_process: false }
    }

    pub(crate) fn new_in_process() -> Arc<Self> {
        let root = Arc::new(Self { is_of_process: true, ..Self::new(sys::shards()) });
        let mut roots = roots_of_process();
        roots.retain(|root| root.strong_count() > 0);
        roots.push(Arc::downgrade(&root));
        root
    }

    pub(crate) fn shard(&self) -> &Node {
        &self.shards[sys::thread_number() % self.shards.len()]
    }

    /// The root of coscope's own runtime, from which everything outside a test can be reached.
    pub(crate) fn of_process() -> &'static Self {
        static ROOT: LazyLock<Arc<Root>> = LazyLock::new(Root::new_in_process);
        &ROOT
    }

    /// The nodes directly under this root or, if it is one of the process's, under any of those.
    pub(crate) fn children(&self) -> Vec<Node> {
        if !self.is_of_process {
            return self.own_children();
        }
        let roots = roots_of_process().clone();
        roots.iter().filter_map(Weak::upgrade).flat_map(|root| root.own_children()).collect()
    }

    pub(crate) fn own_children(&self) -> Vec<Node> {
        self.shards.iter().flat_map(Node::children).collect()
    }

    /// The children that no future or `OwnedScope` owns any more.
    pub(crate) fn unowned(&self) -> Vec<Node> {
        let mut nodes = self.children();
        nodes.retain(|node| node.state().is_awaited() && !node.is_finished());
        nodes
    }

    /// Visits every node, each before its children, holding no lock.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(&Node)) {
        Node::walk(self.children(), |node| {
            visit(node);
            true
        });
    }
}

impl Node {
    /// This node and its ancestors below the root, as far as they have not finished. If one moves
    /// meanwhile, the rest may be those that it had before.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = Node> + use<> {
        // Two futures that are each moved into the other's child at once make a circle.
        const DEEPEST: usize = 1 << 24;
        let all = std::iter::successors(Some(self.clone()), Node::parent);
        all.take_while(|node| !node.is_finished()).take(DEEPEST)
    }

    /// Visits `nodes` and, wherever `visit` returns true, their children, depth first.
    pub(crate) fn walk(mut nodes: Vec<Node>, mut visit: impl FnMut(&Node) -> bool) {
        nodes.reverse();
        while let Some(node) = nodes.pop() {
            if visit(&node) {
                nodes.extend(node.children().into_iter().rev());
            }
        }
    }
}
