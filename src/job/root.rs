//! The tops of the tree. The tree is the only registry of coroutines.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Flags, Node};
use crate::platform::sync::const_thread_local;

/// Parents for nodes that have none. There are several, so that threads rarely share a lock.
pub(crate) struct Root(Box<[Node]>);

impl Root {
    pub(crate) fn new(shards: usize) -> Self {
        Self((0..shards).map(|_| Node::new_root()).collect())
    }

    pub(crate) fn shard(&self) -> &Node {
        &self.0[Self::thread_number() % self.0.len()]
    }

    /// A small number that differs between threads, for choosing a shard.
    pub(crate) fn thread_number() -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        const_thread_local! {
            static NUMBER: Cell<usize> = Cell::new(0);
        }
        NUMBER.with(|number| {
            if number.get() == 0 {
                number.set(NEXT.fetch_add(1, Ordering::Relaxed));
            }
            number.get()
        })
    }

    /// The nodes directly under the root.
    pub(crate) fn children(&self) -> Vec<Node> {
        self.0.iter().flat_map(Node::children).collect()
    }

    /// The children that no future or `OwnedScope` owns any more.
    pub(crate) fn unowned(&self) -> Vec<Node> {
        let mut nodes = self.children();
        nodes.retain(|node| !node.flags().intersects(Flags::HOLD | Flags::FINISHED));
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
