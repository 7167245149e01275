//! Children of a coscope scope.

use coscope::{JobState, scope};

use super::{Child, Library, add_up};

pub(crate) struct Coscope;

impl Library for Coscope {
    type Runtime = Self;

    async fn join_all(children: impl Iterator<Item: Child<()>> + Send) {
        let last = scope(async |s| children.fold(None, |_, child| Some(s.launch(child)))).await;
        assert!(last.is_none_or(|job| job.state() == JobState::Completed));
    }

    fn sum(
        children: impl Iterator<Item: Future<Output = u64> + Send + 'static> + Send,
    ) -> impl Future<Output = u64> + Send {
        scope(|s| add_up(children.map(|child| s.spawn(child)).collect::<Vec<_>>()))
    }

    fn sum_few<const N: usize>(children: [impl Child<u64>; N]) -> impl Future<Output = u64> + Send {
        scope(|s| add_up(children.map(|child| s.spawn(child))))
    }
}
