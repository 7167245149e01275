//! Failures on their way to a caller or to the failure handler.

use std::any::Any;
use std::convert::Infallible;
use std::fmt;
use std::panic::Location;

use super::{CancelCause, Env, FailureHandler, JobId, Name, Node, OnFailure, Outcome, Panic, Site};
use crate::sys::send::{self, Send};
use crate::sys::unwind::{self, Payload};

/// Any error that a child may return.
pub trait ErrorValue: Any + fmt::Debug + Send {}

impl<E: Any + fmt::Debug + Send> ErrorValue for E {}

/// A future's output, with an error told apart from a value.
pub(crate) type Split<T> = Result<T, Box<dyn ErrorValue>>;

#[inline]
pub(crate) fn erase<T, E: fmt::Debug + Send + 'static>(result: Result<T, E>) -> Split<T> {
    result.map_err(|error| Box::new(error) as _)
}

/// How a future ended: `None` if it was dropped by cancellation.
pub(crate) type Ended<T> = Option<Result<T, Undelivered>>;

enum Fault {
    Error(send::Wrapped<Box<dyn ErrorValue>>),
    /// The payload is kept apart, where a handler can look at it.
    Panic(Panic, Payload),
    /// With what became of the work.
    RuntimeGone(&'static str),
    /// It was born cancelled, for this reason.
    Refused(CancelCause),
    DispatcherClosed,
}

/// An error or a panic that no caller could receive, or work that was lost, as a [`FailureHandler`] sees it.
pub struct Failure {
    fault: Fault,
    id: JobId,
    name: Option<Name>,
    site: Site,
    /// The jobs above it, from the nearest.
    launchers: Vec<(JobId, Site)>,
    /// Whether others could see it before it was raised, in a handle that it dropped. Their failures may
    /// then arrive first, and be only its effects.
    is_cause: bool,
}

/// How far up a failure's report goes.
const LAUNCHERS: usize = 16;

impl Failure {
    /// The error, or the panic's payload, if it has type `E`.
    pub fn downcast_ref<E: 'static>(&self) -> Option<&E> {
        match &self.fault {
            Fault::Error(error) => (error.as_ref() as &dyn Any).downcast_ref(),
            Fault::Panic(_, payload) => payload.downcast_ref(),
            Fault::RuntimeGone(_) | Fault::Refused(_) | Fault::DispatcherClosed => None,
        }
    }

    /// The panic, if it was one.
    pub fn as_panic(&self) -> Option<&Panic> {
        match &self.fault {
            Fault::Panic(panic, _) => Some(panic),
            _ => None,
        }
    }

    /// What went wrong, without where.
    pub(crate) fn summary(&self) -> String {
        self.fault.to_string()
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
        write!(f, " {}", self.fault)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error(error) => write!(f, "failed: {:?}", error.as_ref()),
            Self::Panic(panic, _) => write!(f, "panicked: {:?}", panic.message()),
            Self::RuntimeGone(fate) => write!(f, "was {fate} unfinished: its runtime is gone"),
            Self::DispatcherClosed => f.write_str("never ran: its dispatcher had closed"),
            Self::Refused(cause) => f.write_str(match cause {
                CancelCause::ScopeFinished => "never ran: its scope had finished",
                CancelCause::Shutdown => "never ran: its scope was shut down",
                CancelCause::OwnerDropped => "never ran: its scope had been dropped",
                _ => "never ran: its scope had been cancelled",
            }),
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

/// Where a failure happened.
pub(crate) struct Origin<'a> {
    pub(crate) id: JobId,
    pub(crate) site: Site,
    /// The nearest node above it.
    pub(crate) parent: Option<Node>,
    pub(crate) env: Option<&'a Env>,
}

impl<'a> Origin<'a> {
    /// For work outside the tree.
    pub(crate) fn at(site: Site, env: &'a Env) -> Self {
        Self { id: JobId::next(), site, parent: None, env: Some(env) }
    }
}

impl Undelivered {
    fn new(fault: Fault, Origin { id, site, parent, env }: Origin<'_>) -> Self {
        let is_shown = |above: &Node| above.kind().is_job() || above.state().is_at_root();
        // Bounded, or a failure that climbs a deep nest of scopes would take quadratic time.
        let above = parent.iter().flat_map(Node::lineage).take(4 * LAUNCHERS).filter(is_shown);
        let launchers = above.take(LAUNCHERS).map(|job| (job.id(), job.site())).collect();
        let context = env.map(|env| &env.context);
        let name = context.and_then(|context| context.get().cloned());
        let handler = context.and_then(|context| context.get().cloned());
        Self(Some(Box::new((
            Failure { fault, id, name, site, launchers, is_cause: false },
            handler,
        ))))
    }

    #[cold]
    pub(crate) fn error(error: Box<dyn ErrorValue>, origin: Origin<'_>) -> Self {
        Self::new(Fault::Error(send::wrap(error)), origin)
    }

    #[cold]
    pub(crate) fn panic(payload: Payload, origin: Origin<'_>) -> Self {
        Self::new(Fault::Panic(Panic::describing(&payload), payload), origin)
    }

    pub(crate) fn as_failure(&self) -> &Failure {
        &self.0.as_ref().expect("it is empty only once it has been delivered").0
    }

    pub(crate) fn is_cause(&self) -> bool {
        self.as_failure().is_cause
    }

    pub(crate) fn with_is_cause(mut self, is_cause: bool) -> Self {
        self.0.iter_mut().for_each(|held| held.0.is_cause = is_cause);
        self
    }

    /// Leaves the earlier of two failures in `first`. Gives the other, to be dropped outside any lock.
    pub(crate) fn keep_first(self, first: &mut Option<Self>) -> Option<Self> {
        match first {
            Some(kept) if kept.is_cause() || !self.is_cause() => Some(self),
            _ => first.replace(self),
        }
    }

    /// For one that has turned out to be no failure, or that its caller gets in another way.
    pub(crate) fn dismiss(mut self) {
        self.0 = None;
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
                let error: Box<dyn Any> = send::unwrap::<Box<dyn ErrorValue>>(error);
                Ok(*error.downcast().expect("a scope's children share its error type"))
            }
            _ => unreachable!("lost work is reported at once"),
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

    pub(crate) fn report_unfinished(&self, fate: &'static str) {
        drop(Undelivered::new(Fault::RuntimeGone(fate), self.origin(self.shared_env().as_deref())));
    }

    pub(crate) fn report_closed_dispatcher(&self) {
        drop(Undelivered::new(Fault::DispatcherClosed, self.origin(self.shared_env().as_deref())));
    }

    /// For a job that was born cancelled, in the environment of whoever should hear of it.
    pub(crate) fn report_refusal(&self, env: &Env) {
        drop(Undelivered::new(Fault::Refused(self.state().cause()), self.origin(Some(env))));
    }

    pub(crate) fn origin<'a>(&self, env: Option<&'a Env>) -> Origin<'a> {
        Origin { id: self.id(), site: self.site(), parent: self.parent(), env }
    }

    /// Marks this job as failed and sends `failure` where its options said. Gives it back if it is
    /// for the job's handle.
    #[cold]
    pub(crate) fn fail_job(&self, failure: Undelivered) -> Option<Undelivered> {
        if let Outcome::Panicked(panic) = failure.seen_from_outside() {
            self.record_panic(panic);
        }
        self.word().fail();
        self.cancel(CancelCause::Failure);
        match self.state().on_failure() {
            OnFailure::KeepForHandle => return Some(failure),
            OnFailure::PanicParent | OnFailure::FailParent => self.parent()?.fail_group(failure),
            OnFailure::Report => {}
        }
        None
    }
}
