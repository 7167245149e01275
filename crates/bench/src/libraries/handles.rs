//! Libraries with no scope: the parent keeps each child's handle, and awaits them in order.

use futures_util::FutureExt;

use super::{Child, Library, Suspend, add_up};
use crate::hosts::{SMOL, SMOL_STATIC};

pub(crate) trait Spawn: 'static {
    type Runtime: Suspend;

    fn spawn<T: Send + 'static>(
        child: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = T> + Send;
}

impl<S: Spawn> Library for S {
    type Runtime = S::Runtime;

    async fn join_all(children: impl Iterator<Item: Child<()>> + Send) {
        for handle in children.map(S::spawn).collect::<Vec<_>>() {
            handle.await;
        }
    }

    async fn sum(
        children: impl Iterator<Item: Future<Output = u64> + Send + 'static> + Send,
    ) -> u64 {
        add_up(children.map(S::spawn).collect::<Vec<_>>()).await
    }

    async fn sum_few<const N: usize>(children: [impl Child<u64>; N]) -> u64 {
        add_up(children.map(S::spawn)).await
    }
}

pub(crate) struct TokioSpawn;

impl Spawn for TokioSpawn {
    type Runtime = Self;

    fn spawn<T: Send + 'static>(
        child: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        tokio::spawn(child).map(|joined| joined.expect("the child does not panic"))
    }
}

/// The executor behind `smol::spawn`.
pub(crate) struct Smol;

impl Spawn for Smol {
    type Runtime = Self;

    fn spawn<T: Send + 'static>(
        child: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        SMOL.spawn(child)
    }
}

/// Smol's executor that keeps no list of its tasks, and so can never be shut down.
pub(crate) struct SmolStatic;

impl Spawn for SmolStatic {
    type Runtime = Smol;

    fn spawn<T: Send + 'static>(
        child: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        SMOL_STATIC.spawn(child)
    }
}
