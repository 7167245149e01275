//! Failures on their way to a caller or to the failure handler.

use std::any::Any;
use std::convert::Infallible;
use std::fmt;
use std::panic::Location;

use super::{
    CancelCause, Ended, Env, Flags, JobId, Node, Outcome, Panic, Site, current, provisional,
};
use crate::context::{FailureHandler, Name};
use crate::platform::unwind::{self, Payload};

/// Any error that a child may return.
pub trait ErrorValue: Any + fmt::Debug + Send {}

impl<E: Any + fmt::Debug + Send> ErrorValue for E {}

enum Fault {
    Error(Box<dyn ErrorValue>),
    /// The payload is kept apart, where a handler can look at it.
    Panic(Panic, Payload),
    RuntimeGone,
}

/// An error or a panic that no caller could receive, as a [`FailureHandler`] sees it.
pub struct Failure {
    fault: Fault,
    id: JobId,
    name: Option<Name>,
    site: Site,
    /// The jobs above it, from the nearest.
    launchers: Vec<(JobId, Site)>,
}

/// How far up a failure's report goes.
const LAUNCHERS: usize = 16;

impl Failure {
    /// The error, or the panic's payload, if it has type `E`.
    pub fn downcast_ref<E: 'static>(&self) -> Option<&E> {
        match &self.fault {
            Fault::Error(error) => (&**error as &dyn Any).downcast_ref(),
            Fault::Panic(_, payload) => payload.downcast_ref(),
            Fault::RuntimeGone => None,
        }
    }

    /// The panic, if it was one.
    pub fn as_panic(&self) -> Option<&Panic> {
        match &self.fault {
            Fault::Panic(panic, _) => Some(panic),
            _ => None,
        }
    }

    /// The id of the job or block that failed.
    pub fn job_id(&self) -> JobId {
        self.id
    }

    /// The name in its context.
    pub fn name(&self) -> Option<&str> {
        self.name.as_ref().map(Name::as_str)
    }

    /// Where it was launched.
    pub fn launch_site(&self) -> &'static Location<'static> {
        self.site
    }

    /// Where each job above it was launched, from its parent upwards; at most 16.
    pub fn launch_chain(&self) -> impl Iterator<Item = &'static Location<'static>> {
        self.launchers.iter().map(|&(_, site)| site)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::handle::describe(f, self.name.as_ref(), self.id, self.site)?;
        for (id, site) in &self.launchers {
            write!(f, " under #{id} ({site})")?;
        }
        match &self.fault {
            Fault::Error(error) => write!(f, " failed: {error:?}"),
            Fault::Panic(panic, _) => write!(f, " panicked: {:?}", panic.message()),
            Fault::RuntimeGone => f.write_str(" was dropped unfinished: its runtime is gone"),
        }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A failure that nobody has received yet. Dropping it reports it, so no path can lose one; for
/// the same reason it is never dropped under a lock.
pub struct Undelivered(Option<Box<(Failure, Option<FailureHandler>)>>);

impl Undelivered {
    /// A failure in `node`, whose environment is `env`.
    fn new(fault: Fault, node: &Node, env: Option<&Env>) -> Self {
        let is_shown = |above: &Node| above.flags().intersects(Flags::JOB | Flags::AT_ROOT);
        // Bounded, or a failure that climbs a deep nest of scopes would take quadratic time.
        let above = node.lineage().skip(1).take(4 * LAUNCHERS).filter(is_shown).take(LAUNCHERS);
        let launchers = above.map(|job| (job.id(), job.site())).collect();
        Self::at(fault, (node.id(), node.site(), launchers), env)
    }

    fn at(
        fault: Fault,
        (id, site, launchers): (JobId, Site, Vec<(JobId, Site)>),
        env: Option<&Env>,
    ) -> Self {
        let context = env.map(|env| &env.context);
        let name = context.and_then(|context| context.get().cloned());
        let handler = context.and_then(|context| context.get().cloned());
        let failure = Failure { fault, id, name, site, launchers };
        Self(Some(Box::new((failure, handler))))
    }

    #[cold]
    pub(crate) fn error(error: Box<dyn ErrorValue>, node: &Node) -> Self {
        Self::new(Fault::Error(error), node, node.shared_env().as_deref())
    }

    #[cold]
    pub(crate) fn panic(payload: Payload, node: &Node) -> Self {
        Self::panic_in(payload, node, node.shared_env().as_deref())
    }

    /// For a node that has finished, and so may have lost its environment.
    pub(super) fn panic_in(payload: Payload, node: &Node, env: Option<&Env>) -> Self {
        Self::new(Fault::Panic(Panic::describing(&payload), payload), node, env)
    }

    /// For work outside the tree.
    pub(crate) fn panic_at(payload: Payload, site: Site, env: &Env) -> Self {
        Self::at(
            Fault::Panic(Panic::describing(&payload), payload),
            (JobId::next(), site, Vec::new()),
            Some(env),
        )
    }

    /// An error of whatever code is running, which may be outside any coroutine.
    #[cold]
    #[track_caller]
    pub(crate) fn error_here(error: Box<dyn ErrorValue>, env: &Env) -> Self {
        let (fault, site) = (Fault::Error(error), Location::caller());
        current::with(|node| match node {
            Some(node) => Self::new(fault, node, Some(env)),
            None => Self::at(fault, (JobId::next(), site, Vec::new()), Some(env)),
        })
    }

    /// Fails the frame that is being polled. Cleanup whose owner was dropped runs as a task, with no
    /// frame or caller, so there it is reported.
    pub(crate) fn fail_current_frame(self) {
        let is_frame = |node: &&Node| !node.flags().contains(Flags::TASK);
        provisional::with_frame(|node| node.filter(is_frame).map(|frame| frame.fail_frame(self)));
    }

    /// Delivers it as its report.
    pub(crate) fn into_text(mut self) -> String {
        self.0.take().map(|held| held.0.to_string()).unwrap_or_default()
    }

    /// Resumes a panic, and gives any other failure back.
    pub(crate) fn unless_panic(self) -> Self {
        if self.0.as_ref().is_some_and(|held| held.0.as_panic().is_some()) {
            self.resume()
        }
        self
    }

    pub(super) fn runtime_gone(node: &Node) -> Self {
        Self::new(Fault::RuntimeGone, node, node.shared_env().as_deref())
    }

    /// How a bystander sees this ending.
    pub(crate) fn seen_from_outside(&self) -> Outcome {
        match self.0.as_ref().and_then(|held| held.0.as_panic()) {
            Some(panic) => Outcome::Panicked(panic.clone()),
            None => Outcome::Failed(()),
        }
    }

    /// Delivers it to a caller whose children return errors of type `E`.
    pub(crate) fn receive<E: 'static>(mut self) -> Result<E, Panic> {
        match self.0.take().map(|held| held.0.fault) {
            Some(Fault::Panic(panic, payload)) => Err(panic.with_payload(payload)),
            Some(Fault::Error(error)) => {
                let error: Box<dyn Any> = error;
                Ok(*error.downcast().expect("a scope's children share its error type"))
            }
            _ => unreachable!("a lost runtime is reported at once"),
        }
    }

    /// For a caller that can only have had a panic.
    pub(crate) fn resume(self) -> ! {
        let Err(panic) = self.receive::<Infallible>();
        panic.resume()
    }

    /// Returns the error, or resumes the panic.
    pub(crate) fn raise<E: 'static>(self) -> E {
        self.receive().unwrap_or_else(|panic| panic.resume())
    }
}

impl Drop for Undelivered {
    fn drop(&mut self) {
        let Some(held) = self.0.take() else { return };
        let (failure, handler) = *held;
        let handler = handler.or_else(FailureHandler::installed_default);
        let mut handled = false;
        if let Some(handler) = &handler {
            unwind::contain(|| {
                handler.0(&failure);
                handled = true;
            });
        }
        if !handled {
            let excuse = if handler.is_some() { "the failure handler panicked on: " } else { "" };
            unwind::complain(format_args!("{excuse}{failure}"));
        }
        unwind::contain(|| drop(failure));
        unwind::contain(|| drop(handler));
    }
}

impl Node {
    /// Gives what is left for the job's handle, once a failure has gone where it belongs.
    #[inline]
    pub(crate) fn route<T>(&self, ended: Ended<T>) -> Ended<T> {
        match ended {
            Some(Err(failure)) => self.fail_job(failure).map(Err),
            ended => ended,
        }
    }

    /// Drops a value that nobody will read, as the last act of this job's body.
    #[inline]
    pub(crate) fn discard(&self, drop_it: impl FnOnce()) {
        if let Err(payload) = current::enter(self, || unwind::catch(drop_it)) {
            drop(self.fail_job(Undelivered::panic(payload, self)));
        }
    }

    /// Marks this job as failed and sends `failure` where its flags say. Gives it back if it is
    /// for the job's handle.
    #[cold]
    fn fail_job(&self, failure: Undelivered) -> Option<Undelivered> {
        if let Outcome::Panicked(panic) = failure.seen_from_outside() {
            self.record_panic(panic);
        }
        let flags = self.set(Flags::FAILED);
        self.cancel(CancelCause::Failure);
        if flags.contains(Flags::FAILS_HANDLE) {
            return Some(failure);
        }
        if flags.contains(Flags::FAILS_PARENT) && !flags.contains(Flags::AT_ROOT) {
            self.fixed_parent().fail_frame(failure);
        }
        None
    }

    /// Keeps a frame's first failure for its owner, and cancels what is in the frame.
    #[cold]
    pub(crate) fn fail_frame(&self, failure: Undelivered) {
        let refused = self.frame_part().keep_failure(failure);
        self.cancel(CancelCause::Failure);
        drop(refused);
    }
}
