//! The part of a job's handle that depends on who is asking.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::frame::{Checkpoint, current};
use crate::job::{Finished, Job, Node, Waiting, budget};
use crate::sys::unwind::OnDrop;

impl Job {
    /// The job that is running this code, if there is one. A task of another executor is not a
    /// job, though the children that it launches are.
    pub fn current() -> Option<Self> {
        current::with_coroutine(|node| node?.lineage().find(|node| node.kind().is_job())).map(Self)
    }

    /// Waits until the job has finished, in whatever way. It starts a lazy job.
    ///
    /// # Cancellation
    /// The job is not affected. A caller that is already cancelled stops here even if the job has
    /// finished.
    pub fn join(&self) -> impl Future<Output = ()> + Send + Unpin + use<> {
        let (job, mut checkpoint, mut finished) = (self.clone(), Checkpoint::default(), None);
        let withdraw = OnDrop(|| current::withdraw(Waiting::Job));
        poll_fn(move |cx| {
            let _kept = &withdraw;
            ready!(checkpoint.poll(cx));
            poll_job(finished.get_or_insert_with(|| Finished::new(job.0.clone())), cx)
        })
    }

    /// Cancels the job now, and gives a future that [joins](Self::join) it.
    ///
    /// # Cancellation
    /// The job goes on unwinding, and its scope still waits for it.
    pub fn cancel_and_join(&self) -> impl Future<Output = ()> + Send + Unpin + use<> {
        self.cancel();
        self.join()
    }
}

/// Waits for a job, and says so in dumps.
pub(super) fn poll_job(finished: &mut Finished, cx: &mut Context<'_>) -> Poll<()> {
    if finished.node().is_finished() {
        return budget::spend(cx);
    }
    finished.node().start();
    let polled = Pin::new(&mut *finished).poll(cx);
    note_wait(polled, finished.node(), cx)
}

#[inline]
pub(super) fn note_wait(polled: Poll<()>, job: &Node, cx: &Context<'_>) -> Poll<()> {
    if polled.is_pending() {
        current::note(Waiting::Job.on(job.id().get()).with(cx.waker()));
        job.may_get_stuck();
    }
    polled
}
