//! Each library's way to run children, so that a workload is written once for all of them.

mod handles;
mod join_set;
mod scopes;
mod suspend;

pub(crate) use handles::{Smol, SmolStatic, TokioSpawn};
pub(crate) use join_set::JoinSet;
pub(crate) use scopes::Coscope;
pub(crate) use suspend::Suspend;

/// A future that can run in parallel with its parent.
pub(crate) trait Child<T>: Future<Output = T> + Send + 'static {}

impl<T, F: Future<Output = T> + Send + 'static> Child<T> for F {}

/// No child starts until the returned future is polled, and a child's panic fails its parent.
pub(crate) trait Library: 'static {
    type Runtime: Suspend;

    fn join_all(children: impl Iterator<Item: Child<()>> + Send)
    -> impl Future<Output = ()> + Send;

    /// The bound is spelled out because the compiler cannot prove `Child` for a recursive future.
    fn sum(
        children: impl Iterator<Item: Future<Output = u64> + Send + 'static> + Send,
    ) -> impl Future<Output = u64> + Send;

    /// Like `sum`, for so few children that their handles need no `Vec`.
    fn sum_few<const N: usize>(children: [impl Child<u64>; N]) -> impl Future<Output = u64> + Send {
        Self::sum(children.into_iter())
    }
}

pub(crate) async fn add_up(handles: impl IntoIterator<Item: Future<Output = u64>>) -> u64 {
    let mut total = 0;
    for handle in handles {
        total += handle.await;
    }
    total
}
