//! A task: the header, the future and its output in one allocation.
//!
//! - T1: the stage holds the future until the body ends, and only the `Runnable` (S1) touches it.
//! - T2: from `HAS_OUTPUT` it holds the output, which S4 gives to one side. The handle reads it
//!   only once the task has finished.
//! - T3: a `LOCAL` task's `Runnable` goes to its home executor only, which runs it on the thread
//!   that made it or else leaks it. Its `Output` is `Send` only if the value is.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::Runnable;
use super::node::{Birth, Header, Node, Vtable};
use crate::context::Executor;
use crate::job::drive::{Body, drive};
use crate::job::{Ended, Env, ErrorValue, Flags, Job};

pub(super) struct TaskVtable {
    /// Ready when the body has ended.
    pub(super) poll: unsafe fn(&Node, &Waker) -> Poll<()>,
    pub(super) stage: unsafe fn(NonNull<Header>) -> *mut (),
    pub(super) home: unsafe fn(NonNull<Header>) -> Option<Executor>,
}

/// Where a task runs, if not on its environment's executor.
trait Home: 'static {
    fn executor(&self) -> Option<Executor>;
}

impl Home for () {
    fn executor(&self) -> Option<Executor> {
        None
    }
}

impl Home for Executor {
    fn executor(&self) -> Option<Executor> {
        Some(self.clone())
    }
}

/// `repr(C)` puts both fields at the start, which is where an `Output` looks.
#[repr(C)]
union Stage<F, T> {
    future: ManuallyDrop<F>,
    output: ManuallyDrop<Ended<T>>,
}

#[repr(C)]
struct Task<F, T, S, H> {
    header: Header,
    home: H,
    split: S,
    stage: UnsafeCell<Stage<F, T>>,
}

struct FutureInPlace<F>(*mut F);

impl<F: Future> Body for FutureInPlace<F> {
    type Output = F::Output;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: T1; the allocation does not move, and the future is dropped in place.
        unsafe { Pin::new_unchecked(&mut *self.0) }.poll(cx)
    }

    #[inline]
    fn discard(&mut self) {
        // SAFETY: T1; `drive` calls this once, and never polls afterwards.
        unsafe { self.0.drop_in_place() };
    }
}

impl<F, T, S, H> Task<F, T, S, H>
where
    F: Future + 'static,
    T: 'static,
    S: Fn(F::Output) -> Result<T, Box<dyn ErrorValue>> + Copy + Send + 'static,
    H: Home,
{
    const VTABLE: &Vtable = &Vtable {
        // SAFETY: N1; `launch` boxed it, and by T1 and T2 its stage is empty.
        deallocate: |header| drop(unsafe { Box::from_raw(header.cast::<Self>().as_ptr()) }),
        task: Some(TaskVtable {
            poll: Self::poll,
            // SAFETY: N1; the vtable is that of this type.
            stage: |header| unsafe { (*header.cast::<Self>().as_ptr()).stage.get().cast() },
            // SAFETY: N1; the vtable is that of this type.
            home: |header| unsafe { (*header.cast::<Self>().as_ptr()).home.executor() },
        }),
    };

    #[inline]
    fn launch(
        parent: &Node,
        mut birth: Birth,
        fallback: fn() -> Arc<Env>,
        (future, split, home): (F, S, H),
    ) -> (Output<T>, Option<Runnable>) {
        birth.flags |= Flags::TASK | Flags::ACTIVE;
        if birth.flags.contains(Flags::RETRACTABLE) {
            assert!(birth.env.is_some(), "R2");
            birth.flags |= Flags::COUNTS_RUNNABLE;
        }
        let flags = birth.flags;
        let references = if flags.contains(Flags::RETRACTABLE) { 3 } else { 2 };
        let task = Box::leak(Box::write(
            Box::new_uninit(),
            Self {
                header: Header::new(Self::VTABLE, birth, references),
                home,
                split,
                stage: UnsafeCell::new(Stage { future: ManuallyDrop::new(future) }),
            },
        ));
        // SAFETY: N1; one reference is the handle's, one the tree's, and one that of a `Runnable`
        // that may be retracted.
        let node = unsafe { Node::from_raw(NonNull::from(task).cast()) };
        // SAFETY: it is new, and counts the tree's reference.
        let waits_for_start = unsafe { node.attach(parent, fallback) };
        // SAFETY: S1; it was born `ACTIVE`, and if it is not lazy nobody else can start it.
        let runnable = (!waits_for_start).then(|| unsafe { Runnable::new(node.pointer()) });
        (
            Output { job: Job(node), unread: flags.contains(Flags::HANDLE), value: PhantomData },
            runnable,
        )
    }

    /// # Safety
    /// The caller has the `Runnable` of `node`, which is of this type.
    unsafe fn poll(node: &Node, waker: &Waker) -> Poll<()> {
        let task = node.pointer().cast::<Self>().as_ptr();
        // SAFETY: N1.
        let (stage, split) = unsafe { ((*task).stage.get(), (*task).split) };
        let body = FutureInPlace(stage.cast::<F>());
        drive(node, &mut Context::from_waker(waker), body, split).map(|ended| {
            let mut ended = node.route(ended);
            if node.flags().contains(Flags::HANDLE) {
                let output = stage.cast::<Ended<T>>();
                // SAFETY: T1; the future is gone.
                unsafe { output.write(ended) };
                if node.set(Flags::HAS_OUTPUT).contains(Flags::HANDLE) {
                    return;
                }
                // SAFETY: S4; the handle left first.
                ended = unsafe { output.read() };
            }
            node.discard(|| drop(ended));
        })
    }
}

/// Makes a task under `parent`; see [`Node::attach`] for `fallback`. `split` tells an error from a
/// value. There is no `Runnable` if the task waits to be started.
#[inline]
pub(crate) fn new_task<R, T: Send + 'static>(
    parent: &Node,
    birth: Birth,
    fallback: fn() -> Arc<Env>,
    future: impl Future<Output = R> + Send + 'static,
    split: impl Fn(R) -> Result<T, Box<dyn ErrorValue>> + Copy + Send + 'static,
) -> (Output<T>, Option<Runnable>) {
    Task::launch(parent, birth, fallback, (future, split, ()))
}

/// Like [`new_task`], for a future that must stay on this thread.
///
/// # Safety
/// `home` must keep T3.
pub(crate) unsafe fn new_local_task<R, T: 'static>(
    parent: &Node,
    mut birth: Birth,
    fallback: fn() -> Arc<Env>,
    future: impl Future<Output = R> + 'static,
    split: impl Fn(R) -> Result<T, Box<dyn ErrorValue>> + Copy + Send + 'static,
    home: Executor,
) -> (Output<T>, Option<Runnable>) {
    birth.flags |= Flags::LOCAL;
    Task::launch(parent, birth, fallback, (future, split, home))
}

/// A task's job, with the right to its output if it was born with `HANDLE`.
pub(crate) struct Output<T> {
    job: Job,
    unread: bool,
    value: PhantomData<T>,
}

impl<T> Output<T> {
    /// Stands for a job that keeps no output.
    pub(crate) fn none(job: Job) -> Self {
        Self { job, unread: false, value: PhantomData }
    }

    #[inline]
    pub(crate) fn job(&self) -> &Job {
        &self.job
    }

    #[inline]
    pub(crate) fn into_job(mut self) -> Job {
        self.give_up();
        // SAFETY: N1; `self` is not dropped, so its reference moves.
        Job(unsafe { Node::from_raw(ManuallyDrop::new(self).job.0.pointer()) })
    }

    /// Takes the output of a task that has finished.
    #[inline]
    pub(crate) fn take(&mut self) -> Ended<T> {
        let ready = self.job.0.flags().contains(Flags::FINISHED | Flags::HAS_OUTPUT);
        // SAFETY: T2.
        (ready && std::mem::take(&mut self.unread)).then(|| unsafe { self.read() })?
    }

    /// # Safety
    /// The output must be there, and ours.
    #[inline]
    unsafe fn read(&self) -> Ended<T> {
        let stage = self.job.0.task_vtable().stage;
        // SAFETY: the caller's promise; `T` is the type that the task was made with.
        unsafe { stage(self.job.0.pointer()).cast::<Ended<T>>().read() }
    }

    #[inline]
    fn give_up(&mut self) {
        if std::mem::take(&mut self.unread)
            && self.job.0.state().clear(Flags::HANDLE).contains(Flags::HAS_OUTPUT)
        {
            // SAFETY: S4; the task acted first.
            drop(unsafe { self.read() });
        }
    }
}

impl<T> Drop for Output<T> {
    #[inline]
    fn drop(&mut self) {
        self.give_up();
    }
}

impl Node {
    #[inline]
    pub(super) fn task_vtable(&self) -> &'static TaskVtable {
        self.header().vtable.task.as_ref().expect("only a task has a `Runnable` or an output")
    }

    /// The executor that a `LOCAL` task is bound to.
    pub(crate) fn home(&self) -> Option<Executor> {
        // SAFETY: N1; it is this node's own vtable.
        unsafe { (self.header().vtable.task.as_ref()?.home)(self.pointer()) }
    }
}
