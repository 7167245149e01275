//! Tasks in tokio's `JoinSet`.

use super::{Child, Library, TokioSpawn};

pub(crate) struct JoinSet;

impl Library for JoinSet {
    type Runtime = TokioSpawn;

    async fn join_all(children: impl Iterator<Item: Child<()>> + Send) {
        tokio::task::JoinSet::from_iter(children).join_all().await;
    }

    async fn sum(
        children: impl Iterator<Item: Future<Output = u64> + Send + 'static> + Send,
    ) -> u64 {
        let mut set = tokio::task::JoinSet::from_iter(children);
        let mut total = 0;
        while let Some(joined) = set.join_next().await {
            total += joined.expect("the child does not panic");
        }
        total
    }
}
