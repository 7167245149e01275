//! The unsafe core of the job tree.
//!
//! - N1: a [`Node`] is a counted reference to an allocation that starts with a `Header`.
//! - N2: a node that is linked to a parent counts one reference for the tree. It is unlinked only
//!   after it has finished, and it finishes only when it has no children. So the ancestors of an
//!   unfinished node are alive and unfinished.
//! - N3: a node's list of children, and their links, are guarded by its lock. Locks are taken in
//!   this order: `MOVES`, a parent, its child. No `Node` is dropped under a lock.
//! - N4: only a `HOLD` ever changes parent, and only under `MOVES`. Its parent is therefore stable
//!   for a thread that has `MOVES`, or that is inside a poll of that parent, or if it is a root.
//!   The link changes under the hold's own lock too, and the old parent is kept alive until then, so
//!   whoever has an unfinished node's lock may take a reference to its parent.
//! - N5: a node's `Env` is valid while it `OWNS_ENV` or is still linked: one that does not own it
//!   borrows its parent's, and takes a count of its own before it moves.
//! - N6: whatever a `Node` reaches is `'static`, except what an [`Inbox`] holds.
//!
//! The rules S1 to S6 are in `state.rs`.
#![allow(unsafe_code)]

pub(crate) mod current;
mod frame_part;
mod moves;
mod node;
mod packed;
mod pigeonhole;
pub(crate) mod provisional;
mod runnable;
mod task;
mod tree;

pub(crate) use frame_part::{BorrowedChild, Inbox};
pub(super) use node::next_id;
pub(crate) use node::{Birth, Node, Site};
pub(crate) use packed::{Packed, Unpacked};
pub(crate) use pigeonhole::Pigeonhole;
pub(crate) use runnable::Runnable;
pub(super) use runnable::Scheduled;
pub(crate) use task::{Output, new_local_task, new_task};
