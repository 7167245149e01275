//! A task: the header, the future and its output in one allocation.
//!
//! - *One poller*: the stage holds the future until the body ends, and only the task's poller touches
//!   it. That is whoever has its `Runnable`, or for a borrowed child, its launcher and then its scope.
//! - *Output after finish*: from `HAS_OUTPUT` the stage holds the output, which the second to act
//!   drops. The handle reads it only once the task has finished.
//! - *Empty when freed*: a task is linked until its future has been dropped, and its `Output` counts a
//!   reference. So freeing it touches nothing that may borrow, or that is bound to a thread.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::Runnable;
use super::node::{Header, Node, Vtable};
use crate::job::timing::{Stopwatch, is_watched};
use crate::job::{CancelCause, Ended, Env, Executor, Job, Kind, NodeOptions};
use crate::sys::send::Send;
use crate::sys::sync::Mutex;
use crate::sys::unwind;
use crate::timer::NEVER;

/// A pinned future that can be dropped in place.
pub(crate) trait Body {
    type Output;

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Self::Output>;

    /// Called once, and then `poll` is not.
    fn discard(&mut self);

    /// Goes on with work that outlasts the future, in each poll after it has been discarded.
    #[inline]
    fn poll_remainder(&mut self, _: &mut Context<'_>) {}
}

impl<F: Future> Body for Pin<&mut Option<F>> {
    type Output = F::Output;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.as_mut().as_pin_mut().expect("a future was polled after it had ended").poll(cx)
    }

    #[inline]
    fn discard(&mut self) {
        self.set(None);
    }
}

/// How a task polls a future whose output is `R`.
pub(crate) trait Drive<R>: Copy + Send {
    type Value;

    /// It never panics. Before it is ready, it has discarded `body` and then called `deliver`.
    fn drive(
        self,
        task: Running<'_>,
        cx: &mut Context<'_>,
        body: &mut impl Body<Output = R>,
        deliver: impl FnOnce(Ended<Self::Value>),
    ) -> Poll<()>;
}

/// A task that is being polled, and is therefore linked.
#[derive(Clone, Copy)]
pub(crate) struct Running<'a>(&'a Node);

impl<'a> Running<'a> {
    #[inline]
    pub(crate) fn node(self) -> &'a Node {
        self.0
    }

    #[inline]
    pub(crate) fn env(self) -> &'a Env {
        // SAFETY: a task cannot finish during its own poll, so it is linked.
        unsafe { self.0.env() }
    }

    pub(crate) fn deadline(self) -> u64 {
        let state = self.0.state();
        // SAFETY: it is linked, and only a hop, which has a deadline of its own, can change its parent.
        let inherited = || unsafe { self.0.parent_view() }.own_deadline();
        self.0.own_deadline().or_else(|| (!state.is_shielded()).then(inherited)?).unwrap_or(NEVER)
    }

    /// Whether this is the first poll of a task that starts even if it is cancelled.
    pub(crate) fn must_start(self) -> bool {
        let state = self.0.state();
        state.must_start() && !state.is_abandoned()
    }

    /// For a task that has been polled and goes on.
    #[inline]
    pub(crate) fn has_started(self) {
        self.0.word().clear_must_start();
    }
}

/// The part that only a task with a handle has, so that awaiting one allocates nothing.
pub(crate) struct Joiner {
    waker: Mutex<Option<Waker>>,
    /// A hop's.
    pub(super) deadline: u64,
}

/// [`Joiner`], or `()` for a task whose output nobody keeps.
pub(crate) trait MaybeJoiner: 'static {
    const EXISTS: bool;

    fn new(deadline: u64) -> Self;
}

impl MaybeJoiner for () {
    const EXISTS: bool = false;

    fn new(_: u64) {}
}

impl MaybeJoiner for Joiner {
    const EXISTS: bool = true;

    #[inline]
    fn new(deadline: u64) -> Self {
        Self { waker: Mutex::new(None), deadline }
    }
}

pub(super) struct TaskVtable {
    /// Ready when the body has ended.
    poll: unsafe fn(&Node, &Waker) -> Poll<()>,
    stage_offset: usize,
    joiner_offset: Option<usize>,
    home_offset: usize,
}

/// `repr(C)` puts both fields at the start, which is where an `Output` looks.
#[repr(C)]
union Stage<F, T> {
    future: ManuallyDrop<F>,
    output: ManuallyDrop<Ended<T>>,
}

/// `H` is the `Executor` of a local task, and `()` for any other.
#[repr(C)]
struct Task<F, T, D, J, H> {
    header: Header,
    joiner: J,
    home: H,
    driver: D,
    stage: UnsafeCell<Stage<F, T>>,
}

struct FutureInPlace<F>(*mut F);

impl<F: Future> Body for FutureInPlace<F> {
    type Output = F::Output;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: one poller; the allocation does not move, and the future is dropped in place.
        unsafe { Pin::new_unchecked(&mut *self.0) }.poll(cx)
    }

    #[inline]
    fn discard(&mut self) {
        // SAFETY: one poller; a `Drive` calls this once, and never polls afterwards.
        unsafe { self.0.drop_in_place() };
    }
}

impl<F: Future, T, D: Drive<F::Output, Value = T>, J: MaybeJoiner, H> Task<F, T, D, J, H> {
    const VTABLE: &'static Vtable = &Vtable {
        // SAFETY: counted, and empty when freed; `NewTask::make` boxed it as this type.
        deallocate: |header| drop(unsafe { Box::from_raw(header.cast::<Self>().as_ptr()) }),
        task: Some(TaskVtable {
            poll: Self::poll,
            stage_offset: std::mem::offset_of!(Self, stage),
            joiner_offset: if J::EXISTS { Some(std::mem::offset_of!(Self, joiner)) } else { None },
            home_offset: std::mem::offset_of!(Self, home),
        }),
    };

    /// # Safety
    /// The caller is the poller of `node`, which is of this type and whose body has not ended.
    unsafe fn poll(node: &Node, waker: &Waker) -> Poll<()> {
        let task = node.pointer().cast::<Self>().as_ptr();
        // SAFETY: the caller's promise.
        let (stage, driver) = unsafe { ((*task).stage.get(), (*task).driver) };
        let deliver = |ended: Ended<T>| {
            let (ended, output) = (node.route(ended), stage.cast::<Ended<T>>());
            if node.state().has_handle() {
                // SAFETY: the future is gone; and if the handle has left first, the output is ours.
                unsafe {
                    output.write(ended);
                    if !node.word().store_output() {
                        output.drop_in_place();
                    }
                }
            }
        };
        let body = &mut FutureInPlace(stage.cast::<F>());
        let on_unwind =
            unwind::OnDrop(|| unwind::abort("a task's poll has panicked outside its future"));
        let polled = driver.drive(Running(node), &mut Context::from_waker(waker), body, deliver);
        std::mem::forget(on_unwind);
        polled
    }
}

/// Where a new task goes; see `Node::attach`.
pub(crate) struct NewTask<'a> {
    pub(crate) parent: Option<&'a Node>,
    pub(crate) options: NodeOptions<'a>,
    pub(crate) fallback: fn() -> Arc<Env>,
}

impl NewTask<'_> {
    /// Also tells whether it is ready to be polled, which a lazy one is not.
    #[inline]
    fn make<F: Future, D: Drive<F::Output>, J: MaybeJoiner, H>(
        &self,
        future: F,
        driver: D,
        home: H,
    ) -> (Output<D::Value>, Option<Runnable>) {
        let place = Box::new_uninit();
        let task = Task {
            header: Header::new(Task::<F, D::Value, D, J, H>::VTABLE, &self.options, J::EXISTS),
            joiner: J::new(self.options.deadline),
            home,
            driver,
            stage: UnsafeCell::new(Stage::<F, D::Value> { future: ManuallyDrop::new(future) }),
        };
        let task = NonNull::from(Box::leak(Box::write(place, task))).cast();
        // SAFETY: a new node counts a reference for its maker and one for the tree. One that an
        // executor runs is born scheduled, and unless it is lazy nobody else gets its `Runnable`.
        unsafe {
            let node = Node::from_raw(task);
            let is_lazy = node.attach(self.parent, &self.options, self.fallback);
            node.note_launch();
            let is_ready = !is_lazy && self.options.kind.is_dispatched();
            let output = Output { job: Job(node), is_unread: J::EXISTS, value: PhantomData };
            (output, is_ready.then(|| Runnable::new(task)))
        }
    }

    /// There is no `Runnable` if the task waits to be started.
    #[inline]
    pub(crate) fn parallel<J: MaybeJoiner, R, T: Send + 'static>(
        &self,
        future: impl Future<Output = R> + Send + 'static,
        driver: impl Drive<R, Value = T> + 'static,
    ) -> (Output<T>, Option<Runnable>) {
        assert!(matches!(self.options.kind, Kind::Child | Kind::Hop | Kind::Orphan));
        self.make::<_, _, J, _>(future, driver, ())
    }

    /// Like [`parallel`](Self::parallel), for a future that must stay on this thread.
    ///
    /// # Safety
    /// `home` must run a task on this thread or leak it, and say `is_here` on this thread only.
    pub(crate) unsafe fn local<J: MaybeJoiner, R, T: 'static>(
        &self,
        future: impl Future<Output = R> + 'static,
        driver: impl Drive<R, Value = T> + 'static,
        home: Executor,
    ) -> (Output<T>, Option<Runnable>) {
        assert!(self.options.kind == Kind::Local);
        self.make::<_, _, J, _>(future, driver, home)
    }

    /// Nothing touches its future but [`Node::poll_borrowed`].
    #[inline]
    pub(crate) fn borrowed<J: MaybeJoiner, R, T: Send>(
        &self,
        future: impl Future<Output = R> + Send,
        driver: impl Drive<R, Value = T>,
    ) -> Output<T> {
        assert!(self.options.kind == Kind::Borrowed);
        self.make::<_, _, J, _>(future, driver, ()).0
    }
}

/// A task's job, with the right to its output if it has a [`Joiner`].
pub(crate) struct Output<T> {
    job: Job,
    is_unread: bool,
    value: PhantomData<T>,
}

impl<T> Output<T> {
    #[inline]
    pub(crate) fn job(&self) -> &Job {
        &self.job
    }

    /// For a task with no `Joiner`.
    #[inline]
    pub(crate) fn into_job(self) -> Job {
        assert!(!self.is_unread);
        // SAFETY: counted; `self` is not dropped, so its reference moves.
        Job(unsafe { Node::from_raw(ManuallyDrop::new(self).job.0.pointer()) })
    }

    #[inline]
    pub(crate) fn poll_finished(&mut self, cx: &Context<'_>) -> Poll<()> {
        let node = &self.job.0;
        if !node.is_finished() {
            let waker = Some(cx.waker().clone());
            let joiner = node.joiner().expect("only a task with a handle is awaited through it");
            let _earlier = std::mem::replace(&mut *joiner.waker.lock(), waker);
        }
        // The task takes that lock after it has finished, so it sees the waker or we see its end.
        if node.is_finished() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Takes the output of a task that has finished.
    #[inline]
    pub(crate) fn take(&mut self) -> Ended<T> {
        let state = self.job.0.state();
        let is_ready = state.is_finished() && state.has_output();
        (is_ready && std::mem::take(&mut self.is_unread)).then(|| self.read())?
    }

    /// Only once, when the output is there and the task has let go of it.
    #[inline]
    fn read(&self) -> Ended<T> {
        let node = &self.job.0;
        // SAFETY: both callers have seen `HAS_OUTPUT`, and have cleared `is_unread`. `T` is the type
        // that the task was made with.
        unsafe { node.pointer().byte_add(node.task_vtable().stage_offset).cast().read() }
    }
}

impl<T> Drop for Output<T> {
    #[inline]
    fn drop(&mut self) {
        if std::mem::take(&mut self.is_unread) {
            let _waker = self.job.0.joiner().and_then(|joiner| joiner.waker.lock().take());
            if self.job.0.word().drop_handle() {
                drop(self.read());
            }
        }
    }
}

impl Node {
    #[inline]
    pub(super) fn task_vtable(&self) -> &'static TaskVtable {
        self.header().vtable.task.as_ref().expect("only a task has a future or an output")
    }

    #[inline]
    pub(super) fn joiner(&self) -> Option<&Joiner> {
        let offset = self.header().vtable.task.as_ref()?.joiner_offset?;
        // SAFETY: counted; the vtable says that this allocation has a `Joiner` there.
        Some(unsafe { self.pointer().byte_add(offset).cast().as_ref() })
    }

    #[inline]
    pub(super) fn wake_joiner(&self) {
        if let Some(waker) = self.joiner().and_then(|joiner| joiner.waker.lock().take()) {
            unwind::wake(waker);
        }
    }

    /// The executor that a local task is bound to.
    #[inline]
    pub(crate) fn home(&self) -> Option<&Executor> {
        let offset = (self.kind() == Kind::Local).then(|| self.task_vtable().home_offset)?;
        // SAFETY: counted; only `NewTask::local` makes this kind, and its home is an `Executor`.
        Some(unsafe { self.pointer().byte_add(offset).cast().as_ref() })
    }

    /// Ready when the body has ended.
    ///
    /// # Safety
    /// The caller is its one poller, and its body has not ended.
    #[inline(always)]
    pub(super) unsafe fn poll_body(&self, waker: &Waker, follows: bool) -> Poll<()> {
        // SAFETY: the caller's promise.
        let poll = move || unsafe { (self.task_vtable().poll)(self, waker) };
        if is_watched() { Stopwatch::time(self, follows, poll) } else { poll() }
    }

    /// For the scope of a borrowed child, before each poll: from now on a wake posts it again.
    #[inline]
    pub(crate) fn claim_borrowed(&self) {
        self.word().begin_poll();
    }

    /// Polls a borrowed child, unless it waits to be started. Ready once its body has ended. With no
    /// `waker` it is cancelled and dropped, whatever holds it.
    ///
    /// # Safety
    /// The caller is its one poller, and whatever its future borrows is still alive.
    #[inline]
    pub(crate) unsafe fn poll_borrowed(&self, waker: Option<&Waker>) -> Poll<()> {
        if waker.is_none() && !self.state().has_body_ended() {
            self.word().abandon();
            self.cancel(CancelCause::OwnerDropped);
        }
        let state = self.state();
        if state.has_body_ended() || state.is_unstarted() {
            return if state.is_unstarted() { Poll::Pending } else { Poll::Ready(()) };
        }
        // SAFETY: the caller's promise. Nothing unwinds, so a body that was dropped fails the check above.
        unsafe {
            let polled = self.poll_body(waker.unwrap_or(Waker::noop()), false);
            polled.map(|()| self.end_body())
        }
    }
}
