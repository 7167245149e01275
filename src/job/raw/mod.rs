//! The unsafe core of the job tree. `state.rs` has three more rules.
//!
//! - *Counted*: a [`Node`] is a counted reference to an allocation that starts with a `Header`, whose
//!   vtable is that of the allocation's type.
//! - *Linked nodes live*: a node in its parent's list counts one reference for the tree, and is unlinked
//!   only once its own list is empty, or to move. So the ancestors of a linked node are alive.
//! - *Nothing unwinds*: a panic would drop the tree's reference to a finished node that is still linked, or
//!   have a task's future dropped twice. So user code between a node's finish and its unlinking is
//!   contained, and a panic that escapes a [`Drive`] aborts the process.
//! - *Lists are locked*: a node's lock guards its list, and its children's links. A parent is locked
//!   before its child, and no `Node` is dropped under a lock.
//! - *Stable parent*: only a subscriber changes its parent, while it is `MOVING`, and it cannot finish
//!   meanwhile. The mover keeps the old parent alive until it has had the node's lock. So the parent can be
//!   used by whoever moves the node, finishes it, or has its lock before it has finished; and always for an
//!   awaited child.
//! - *Borrowed environment*: a node's `Env` is valid while the node is linked, and for as long as it
//!   lives if it owns a count. One that does not borrows its parent's, and takes a count to move.
#![allow(unsafe_code)]

pub(crate) mod dispatched;
mod group;
mod node;
mod runnable;
mod task;
mod tree;

pub(crate) use group::{Group, Inbox};
pub(super) use node::Guarded;
pub(crate) use node::Node;
pub(crate) use runnable::Runnable;
pub(super) use runnable::Scheduled;
pub(crate) use task::{Body, Drive, Joiner, MaybeJoiner, NewTask, Output, Running};
