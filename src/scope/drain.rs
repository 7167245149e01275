//! What the code in an `OwnedScope` knows of its shutdown.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use super::Spawner;
use super::policy::sealed::Policy;
use crate::job::{CancelCause, Context, Finished, JobId, Node};
use crate::sys::send::{self, Send, Sync};

/// The signals to drain: that of the scope around the running code, and then those of the scopes that it was
/// made in. Each is a node that is cancelled by `Shutdown`, with the end of the drain as its deadline, or else
/// because its scope was dropped.
pub(super) struct UntilDrain {
    own: Node,
    outer: Vec<Node>,
}

pub(super) fn is_shutting_down(signal: &Node) -> bool {
    signal.is_cancelled() && signal.state().cause() == CancelCause::Shutdown
}

impl UntilDrain {
    /// For a scope that the running code is making.
    pub(super) fn new(own: Node) -> Self {
        Self { own, outer: Self::around_caller() }
    }

    /// Leaves out those that can no longer fire, or a scope that makes its successor would keep them all.
    fn around_caller() -> Vec<Node> {
        Context::with_current(|context| {
            let all =
                context.get().into_iter().flat_map(|Self { own, outer }| outer.iter().chain([own]));
            match all.clone().find(|signal| is_shutting_down(signal)) {
                Some(fired) => vec![fired.clone()],
                None => all.filter(|signal| !signal.is_cancelled()).cloned().collect(),
            }
        })
    }
}

/// Waits until the [`OwnedScope`](crate::OwnedScope) that the caller runs in begins to [shut
/// down](crate::OwnedScope::shutdown), or is dropped. It also returns when an `OwnedScope` in which that one was
/// made shuts down. Outside any, it waits for ever.
///
/// The scope is looked up in this call, so the future can be handed to other code, such as axum's
/// `with_graceful_shutdown`; and again where it is first polled, so it can be launched as it is. A task of
/// `tokio::spawn` is in no scope, so call this before the spawn, and move the future in.
///
/// # Cancellation
/// It stops waiting.
pub fn draining() -> impl Future<Output = ()> + Send + 'static {
    fn here() -> Vec<(Finished, bool)> {
        Context::with_current(|context| {
            let Some(UntilDrain { own, outer }) = context.get() else { return Vec::new() };
            let all = outer.iter().chain([own]);
            all.map(|signal| (Finished::new(signal.clone()), signal == own)).collect()
        })
    }

    let (mut signals, mut has_looked_again) = (here(), false);
    poll_fn(move |cx| {
        if !std::mem::replace(&mut has_looked_again, true) {
            signals.extend(here());
        }
        // A scope may outlive the one that it was made in.
        let has_fired = |(signal, is_own): &mut (Finished, bool)| {
            Pin::new(&mut *signal).poll(cx).is_ready()
                && (*is_own || is_shutting_down(signal.node()))
        };
        if signals.iter_mut().any(has_fired) { Poll::Ready(()) } else { Poll::Pending }
    })
}

/// When the earliest drain around the running code runs out, if one has begun.
pub(crate) fn end_of_drain() -> Option<u64> {
    Context::with_current(|context| {
        let UntilDrain { own, outer } = context.get()?;
        let fired = outer.iter().chain([own]).filter(|it| *it == own || is_shutting_down(it));
        fired.filter(|signal| signal.is_cancelled()).filter_map(Node::own_deadline).min()
    })
}

/// In the context of an actor: how the drain of its scope asks it to end.
struct Mailbox {
    /// That scope's signal, since the actor's descendants inherit this.
    signal: JobId,
    close: Box<dyn Fn(()) + std::marker::Send + std::marker::Sync>,
}

impl<P: Policy> Spawner<P> {
    /// A spawner whose child is asked to end with `close`, once a drain has only such children left.
    pub(crate) fn for_actor(&self, close: impl Fn() + Send + Sync + 'static) -> Self {
        let Some(signal) = self.drain.as_ref().map(Node::id) else { return self.clone() };
        self.with(Context::of(Mailbox { signal, close: send::boxed(move |()| close()) }))
    }

    /// What asks `child` to end, if it is an actor.
    pub(super) fn closer_of(&self, child: &Node) -> Option<impl Fn() + use<P>> {
        let env = child.shared_env()?;
        let is_own = env.context.get::<Mailbox>()?.signal == self.drain.as_ref()?.id();
        is_own.then_some(move || env.context.get().map_or((), |it: &Mailbox| (it.close)(())))
    }
}
