//! The tops of the tree. The tree is the only registry of coroutines.

use std::sync::LazyLock;

use super::Node;
use crate::sys;

/// Parents for nodes that have none. There are several, so that threads rarely share a lock.
pub(crate) struct Root(Box<[Node]>);

impl Root {
    pub(crate) fn new(shards: usize) -> Self {
        Self((0..shards).map(|_| Node::new_root()).collect())
    }

    pub(crate) fn shard(&self) -> &Node {
        &self.0[sys::thread_number() % self.0.len()]
    }

    /// The root of everything outside a test.
    pub(crate) fn of_process() -> &'static Self {
        static ROOT: LazyLock<Root> = LazyLock::new(|| Root::new(sys::shards()));
        &ROOT
    }

    /// The nodes directly under the root.
    pub(crate) fn children(&self) -> Vec<Node> {
        self.0.iter().flat_map(Node::children).collect()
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
