//! Channels whose one end is a child of a scope.

use std::sync::Arc;

use futures_util::future::{FutureExt, lazy};

use super::error::Cause;
use super::{Builder, Closed, Receiver, Sender};
use crate::job::{JobState, Outcome};
use crate::scope::Spawner;
use crate::scope::policy::Launches;
use crate::sys::send::Send;

/// What the other end is told about a job that did not complete. The failure itself goes to the
/// job's scope.
fn cause(role: &str, outcome: Outcome) -> Option<Cause> {
    Some(match outcome {
        Outcome::Completed(()) => return None,
        Outcome::Cancelled(cancelled) => cancelled.into(),
        Outcome::Failed(()) => format!("its {role} failed").into(),
        Outcome::Panicked(panic) => format!("its {role} panicked: {:?}", panic.message()).into(),
    })
}

impl<P> Spawner<P> {
    /// Launches a child that sends to a new channel, which is given as a capacity or a [`Builder`].
    ///
    /// The channel closes when the child has finished, with a [cause](Closed::cause) unless it
    /// completed. Cancelling the channel, or dropping its last receiver, cancels the child. Its
    /// next `send` then suspends, so it stops there and gets no error, unless it cannot be
    /// cancelled there, as in cleanup. A lazy child starts at the first receive.
    ///
    /// ```
    /// # coscope::test::run_test(coscope::scope(async |s| {
    /// let squares = s.produce(0, async |out| {
    ///     for n in 1.. {
    ///         let _ = out.send(n * n).await;
    ///     }
    /// });
    /// assert_eq!([squares.recv().await, squares.recv().await], [Ok(1), Ok(4)]);
    /// # }));
    /// ```
    #[track_caller]
    pub fn produce<T, R, Fut>(
        &self,
        channel: impl Into<Builder<T>>,
        producer: impl FnOnce(Sender<T>) -> Fut + Send + 'static,
    ) -> Receiver<T>
    where
        P: Launches<R>,
        T: Send + 'static,
        R: 'static,
        Fut: Future<Output = R> + Send + 'static,
    {
        let (sender, receiver) = channel.into().build();
        sender.0.expect_cut_off();
        let for_child = sender.clone();
        let job = self.launch(lazy(|_| producer(for_child)).flatten());
        if job.state() == JobState::New {
            sender.0.start_on_first_use(job.clone());
        }
        *sender.0.producer.lock() = Some(job.clone());
        job.on_completion(move |outcome| {
            sender.0.close(Closed::by_sender(cause("producer", outcome)));
        });
        receiver
    }

    /// Launches a child that receives from a new mailbox, which is given as a capacity or a
    /// [`Builder`].
    ///
    /// Dropping the last sender closes the mailbox, which is how an actor is asked to end. So does the
    /// [shutdown](crate::OwnedScope::shutdown) of its `OwnedScope`, once the other children have ended. When the
    /// child has finished the mailbox is cancelled, and sends fail. A lazy child starts at the first send.
    #[track_caller]
    pub fn actor<T, R, Fut>(
        &self,
        mailbox: impl Into<Builder<T>>,
        actor: impl FnOnce(Receiver<T>) -> Fut + Send + 'static,
    ) -> Sender<T>
    where
        P: Launches<R>,
        T: Send + 'static,
        R: 'static,
        Fut: Future<Output = R> + Send + 'static,
    {
        let (sender, receiver) = mailbox.into().build();
        sender.0.expect_cut_off();
        let (for_child, channel) = (receiver.clone(), Arc::downgrade(&receiver.shared));
        let close = move || _ = channel.upgrade().map(|it| it.close(Closed::by_sender(None)));
        let job = self.for_actor(close).launch(lazy(|_| actor(for_child)).flatten());
        if job.state() == JobState::New {
            sender.0.start_on_first_use(job.clone());
        }
        job.on_completion(move |outcome| {
            receiver.shared.close(Closed::by_receiver(cause("actor", outcome)));
        });
        sender
    }
}
