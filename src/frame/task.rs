//! A task's frame, and the work that a foreign drop leaves to the frame around it.

use std::cell::RefCell;
use std::task::{Context, Poll};

use super::active::{self, Active};
use super::body::Progress;
use super::poll::WithOutput;
use super::{FrameState, Rare, Role, Verdict};
use crate::dispatch::{LocalHome, default_env, keep_open};
use crate::job::{
    Body, Drive, Edge, Ended, Env, Group, Kind, NewTask, NodeOptions, Runnable, Running, Site,
    Split, Start, Undelivered, WakeReason, is_in_span, unread_error,
};
use crate::sys::send::Send;
use crate::sys::{WakerId, unwind};

/// Polls a task's future in a frame. The function tells an error from a value.
#[derive(Clone, Copy)]
pub(crate) struct InFrame<S>(pub(crate) S);

impl<R, T, S: Fn(R) -> Split<T> + Copy + Send> Drive<R> for InFrame<S> {
    type Value = T;

    #[inline]
    fn drive(
        self,
        task: Running<'_>,
        cx: &mut Context<'_>,
        body: &mut impl Body<Output = R>,
        deliver: impl FnOnce(Ended<T>),
    ) -> Poll<()> {
        let (node, mut frame, mut value) =
            (task.node(), FrameState::new(Role::Task, task.node().site()), None);
        frame.restore_from(task);
        let body = &mut WithOutput { body, value: &mut value, split: self.0 };
        node.record_running();
        let active = Active::of_task(&frame, task, WakerId::of(cx.waker()));
        let is_simple = !node.is_cancelled() && !task.env().binds;
        let progress = if is_simple { active.poll_once(cx, body) } else { Progress::Unpolled };
        let is_pending = match progress {
            Progress::Discarded => false,
            Progress::Pending if !node.is_cancelled() => true,
            progress => active.enter(|| active.finish_body(progress, cx, body)).is_pending(),
        };
        if is_pending {
            task.has_started();
            active.record_waits_of(node);
            if active.has_verdicts() {
                active.close_verdicts();
            }
            frame.save_to(task);
            return Poll::Pending;
        }
        node.record_end_of_body();
        active.forget_waits();
        if let Some(error) = value.as_ref().and_then(unread_error) {
            // The handle of a cancelled job gives no value. In a `try_scope`, this one was inside an `Ok`.
            if node.is_cancelled() {
                drop(Undelivered::error(error, active.origin()));
            } else if node.state().takes_errors_for_values() {
                node.keep_unread(Undelivered::error(error, active.origin()));
            }
        }
        if active.has_verdicts() {
            active.pass_verdicts_up(node);
        }
        // An output that nobody will read is dropped here.
        let deliver = || deliver(frame.ending(frame.take_failure(), &mut value));
        if let Err(panic) = active.enter(|| unwind::catch(deliver)) {
            drop(node.fail_job(Undelivered::panic(panic, active.origin())));
        }
        if active.has_verdicts() {
            active.close_verdicts();
        }
        Poll::Ready(())
    }
}

impl FrameState {
    /// A task has no room for a whole frame, so it keeps only what must last between polls.
    #[inline(always)]
    fn restore_from(&self, task: Running<'_>) {
        let (holders, rare) = task.node().restore_frame();
        self.id.set(task.node().id().short());
        self.holders.set(holders);
        if let Some(rare) = rare.and_then(|rare| rare.downcast::<RefCell<Rare>>().ok()) {
            self.extras_to_fill().rare.get_or_init(|| rare);
        }
    }

    #[inline(always)]
    fn save_to(&mut self, task: Running<'_>) {
        if self.extras.rare.get().is_some() {
            self.prove_members();
        }
        task.node().save_frame(self.holders.get(), self.extras.rare.take().map(|rare| rare as _));
    }
}

/// Cancels a group whose owner is being dropped. The current frame waits for what is left in it, or
/// else `shutdown` does.
pub(crate) fn adopt(group: &Group) {
    group.close();
    Verdict::take_over(group.node());
    if !group.node().state().has_body_ended() && !group.try_finish() {
        super::current::hand_over(group.node());
    }
}

/// Starts `work` as an orphan: a task that nothing cancels, and that is awaited as in [`adopt`]. Its error
/// goes to the handler.
pub(crate) fn spawn_cleanup(
    site: Site,
    env: &Env,
    work: impl Future<Output = Split<()>> + Send + 'static,
) {
    spawn_orphan(Kind::Orphan, site, env, |task| {
        task.parallel::<(), _, _>(work, InFrame(|it| it)).1
    });
}

/// Like [`spawn_cleanup`], for work that must stay on this thread.
pub(crate) fn spawn_local_cleanup(
    site: Site,
    env: &Env,
    work: impl Future<Output = Split<()>> + 'static,
) {
    super::current::report_panic(site, || {
        let home = LocalHome::here();
        spawn_orphan(Kind::Local, site, env, |task| {
            home.new_task::<(), _, _>(task, work, InFrame(|it| it)).1
        });
    });
}

fn spawn_orphan(
    kind: Kind,
    site: Site,
    env: &Env,
    make: impl FnOnce(&NewTask<'_>) -> Option<Runnable>,
) {
    let in_span = is_in_span().then(|| env.with(env.context.with_ambient(Default::default())));
    let orphan = active::innermost(|dropper| {
        let options = NodeOptions::new(kind, Edge::ORPHAN, site, in_span.as_deref().or(Some(env)));
        // The end of a thread's loop cancels even an orphan, whose work must be able to hold it.
        let options = NodeOptions { start: Start::Atomic, ..options };
        make(&NewTask { parent: dropper.map(Active::adopter), options, fallback: default_env })
    });
    orphan.into_iter().for_each(|orphan| orphan.dispatch(WakeReason::Launch));
    keep_open(&env.runtime);
}
