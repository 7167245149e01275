//! Work that belongs to the process, and waiting for it.

use std::collections::HashSet;
use std::error::Error;
use std::fmt;
use std::time::Duration;

use super::Spawner;
use super::policy::Supervised;
use crate::block::with_timeout;
use crate::frame::current::{self, base_env};
use crate::inspect::{Wait, snapshot};
use crate::job::{CancelCause, Env, Finished, Job, Node};

/// The opt-in to [`global_scope`]: nothing but [`shutdown`] waits for what is launched there.
#[derive(Clone, Copy, Debug)]
pub struct Unstructured;

/// Launches jobs that belong to no scope. Prefer a scope or an [`OwnedScope`](crate::OwnedScope).
///
/// Such a job inherits no context and no cancellation, and its failure goes to the failure handler.
/// The end of the program cancels it, unless [`shutdown`] waits for it. The spawner keeps no list of them, so
/// its `children` is empty.
#[doc(alias = "GlobalScope")]
pub fn global_scope(_: Unstructured) -> Spawner<Supervised> {
    Spawner::new(None, false)
}

/// Waits for the work that has no other owner: jobs of the [`global_scope`], and cleanup whose
/// owner was dropped outside any job. The end of a runtime waits only for cleanup, so call this
/// to let those jobs finish. Background jobs are cancelled, and awaited, once the others have ended.
///
/// When `grace` runs out, it cancels what can still be cancelled and names what is left. Call it
/// again to wait for their cleanup.
///
/// # Cancellation
/// The work is not affected.
#[track_caller]
pub fn shutdown(grace: Duration) -> impl Future<Output = Result<(), Stragglers>> + Send {
    let drained = with_timeout(grace, async {
        while let left @ [_, ..] = &unowned(&base_env())[..] {
            let (mut awaited, background): (Vec<_>, _) =
                left.iter().partition(|node| !node.state().is_background());
            if awaited.is_empty() {
                background.iter().for_each(|node| node.cancel(CancelCause::OnlyBackgroundLeft));
                awaited = background;
            }
            for node in awaited {
                Finished::new(node.clone()).await;
            }
        }
    });
    async {
        let _ = drained.await;
        let mut left = unowned(&base_env());
        let stragglers = Stragglers::among(left.clone());
        left.retain(|node| !node.state().is_shielded());
        Node::cancel_all(left, CancelCause::Shutdown);
        stragglers
    }
}

/// Leaves out the caller's own tree, which cannot finish while the caller waits.
fn unowned(env: &Env) -> Vec<Node> {
    let own = current::with_nearest_node(|node| node?.lineage().last());
    let mut nodes = env.runtime.root.unowned();
    nodes.retain(|node| Some(node) != own.as_ref());
    nodes
}

/// The jobs that had not finished when [`shutdown`] or [`OwnedScope::shutdown`](crate::OwnedScope::shutdown)
/// ran out of time. One that was cancelled then may have finished since.
///
/// It displays those that are still running first, each with what it is waiting for at that moment.
#[derive(Debug)]
pub struct Stragglers(Vec<Job>);

impl Stragglers {
    /// The topmost unfinished jobs and cleanups among `nodes`, looking through scopes.
    pub(super) fn among(nodes: Vec<Node>) -> Result<(), Self> {
        let mut jobs = Vec::new();
        Node::walk(nodes, |node| {
            let is_task = node.kind().is_dispatched();
            if is_task && !node.is_finished() {
                jobs.push(Job::of(node.clone()));
            }
            !is_task
        });
        if jobs.is_empty() { Ok(()) } else { Err(Self(jobs)) }
    }

    /// Adds the jobs of `later` that it does not have.
    pub(super) fn and(mut self, later: Result<(), Self>) -> Self {
        let named: HashSet<_> = self.0.iter().map(Job::id).collect();
        let later = later.err().into_iter().flat_map(|later| later.0);
        self.0.extend(later.filter(|job| !named.contains(&job.id())));
        self
    }

    /// The jobs. There is at least one.
    pub fn jobs(&self) -> &[Job] {
        &self.0
    }
}

impl fmt::Display for Stragglers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 10;
        let count = self.0.len();
        write!(f, "{count} job{} outlasted the shutdown:", if count == 1 { "" } else { "s" })?;
        let (finished, running): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|job| job.is_finished());
        running.into_iter().chain(finished).take(SHOWN).try_for_each(|job| describe(f, job))?;
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

fn describe(f: &mut fmt::Formatter<'_>, job: &Job) -> fmt::Result {
    write!(f, "\n  {job} ")?;
    let tree = snapshot(vec![job.0.clone()], |_| true);
    // Those above it may only be waiting for their children.
    let descent = tree.iter().enumerate().take_while(|(index, one)| one.depth == *index);
    let Some((_, innermost)) = descent.last().filter(|_| !job.is_finished()) else {
        let has_completed = !job.is_cancelled();
        return f.write_str(if has_completed {
            "has finished"
        } else {
            "was cancelled, and has cleaned up"
        });
    };
    f.write_str("is still running")?;
    let waits = &innermost.waits;
    let Some(wait) = waits.iter().find(|wait| **wait != Wait::Cleanup).or(waits.first()) else {
        return Ok(());
    };
    match innermost.id == job.id() {
        true => write!(f, ", and waits for {wait}"),
        false => write!(f, ", and in it {innermost} waits for {wait}"),
    }
}

impl Error for Stragglers {}
