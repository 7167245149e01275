//! A future in a frame of its own: what every scope, timeout, shield and branch is made of.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::dispatch::base_env;
use crate::job::{
    Birth, Ended, ErrorValue, Flags, Frame, Node, Site, current, park, poll_frameless, provisional,
};

/// Opens a hold on the current node, or on a root.
#[inline(always)]
pub(crate) fn open_hold(mut birth: Birth) -> Frame {
    birth.flags |= Flags::HOLD;
    provisional::with_frame(|parent| {
        Frame::open(parent.unwrap_or_else(|| Node::nobody()), birth, base_env)
    })
}

#[inline]
pub(crate) fn provision(site: Option<Site>) -> provisional::Provision {
    provisional::Provision { site, fallback: base_env }
}

/// What a holder does after cancellation has emptied it: it waits to be dropped.
#[cold]
pub(crate) fn unwound<T>(cx: &Context<'_>) -> Poll<T> {
    assert!(
        current::with(|node| node.is_some_and(Node::is_being_cancelled)),
        "a coscope future was polled after it had ended or had been cancelled. A timeout or a race \
         cancels the scopes and cleanup blocks that it polls, even through `&mut`; to keep such \
         work going, spawn it and wait for its `Deferred`"
    );
    park(cx)
}

/// Gives the value of a block that cannot return an error, or resumes its panic.
#[inline]
pub(super) fn deliver<T>(cx: &Context<'_>, ended: Ended<T>) -> Poll<T> {
    match ended {
        Some(Ok(value)) => Poll::Ready(value),
        Some(Err(failure)) => failure.resume(),
        None => unwound(cx),
    }
}

pin_project! {
    pub(super) struct Block<F, T> {
        #[pin]
        body: Option<F>,
        frame: Option<Frame>,
        // The body's value, while the frame waits for its children.
        value: Option<T>,
    }

    impl<F, T> PinnedDrop for Block<F, T> {
        fn drop(this: Pin<&mut Self>) {
            if this.frame.is_some() {
                this.abandon(|| {});
            }
        }
    }
}

impl<F, T> Block<F, T> {
    #[inline]
    pub(super) fn new(body: F) -> Self {
        Self { body: Some(body), frame: None, value: None }
    }

    #[inline]
    pub(super) fn node(&self) -> Option<&Node> {
        self.frame.as_ref().map(Frame::node)
    }

    /// Whether it has not been opened yet.
    #[inline]
    pub(super) fn is_new(&self) -> bool {
        self.frame.is_none() && self.body.is_some()
    }

    #[inline]
    pub(super) fn open(self: Pin<&mut Self>, frame: Frame) {
        *self.project().frame = Some(frame);
    }

    /// Ready once the block is open. Cancelled code enters no block, or a loop of shielded steps
    /// would never stop.
    #[inline]
    pub(super) fn poll_enter(
        self: Pin<&mut Self>,
        cx: &Context<'_>,
        birth: impl FnOnce() -> Birth,
    ) -> Poll<()> {
        if self.frame.is_none() {
            if self.body.is_none() {
                return unwound(cx);
            }
            if current::is_cancelled() {
                return park(cx);
            }
            self.open(open_hold(birth()));
        }
        Poll::Ready(())
    }

    /// A foreign drop: drops the body, and runs `also`, inside the cancelled frame.
    pub(super) fn abandon(self: Pin<&mut Self>, also: impl FnOnce()) -> Option<Frame> {
        let mut this = self.project();
        let frame = this.frame.take()?;
        frame.abandon(|| this.body.set(None));
        frame.abandon(|| *this.value = None);
        frame.abandon(also);
        Some(frame)
    }

    /// Before a foreign drop: gives `receive` a value that was waiting for the frame's children.
    #[inline]
    pub(super) fn salvage(self: Pin<&mut Self>, receive: fn(T)) {
        let this = self.project();
        if let Some(frame) = this.frame
            && let Some(value) = this.value.take()
        {
            frame.abandon(|| receive(value));
        }
    }

    /// Takes the block apart without cancelling it. The body is `None` if it has ended.
    pub(super) fn dismantle(self: Pin<&mut Self>) -> Option<(Frame, Option<F>)>
    where
        F: Unpin,
    {
        let this = self.project();
        Some((this.frame.take()?, this.body.get_mut().take()))
    }

    /// Polls an open block until its body and children have ended. Also gives its last flags.
    /// `alongside` is called in each poll, whatever the body is waiting for.
    #[inline]
    pub(super) fn poll_with<R>(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        split: impl FnOnce(R) -> Result<T, Box<dyn ErrorValue>>,
        alongside: impl FnOnce(&Node, &mut Context<'_>),
    ) -> Poll<(Ended<T>, Flags)>
    where
        F: Future<Output = R>,
    {
        let this = self.project();
        let frame = this.frame.as_mut().expect("only an open block is polled");
        let ended = ready!(frame.poll(cx, |frame, cx| {
            let body = frame.poll_body(cx, this.body, this.value, split);
            alongside(frame.node(), cx);
            ready!(body);
            frame.poll_close(cx, this.value)
        }));
        let flags = frame.node().flags();
        *this.frame = None;
        Poll::Ready((ended, flags))
    }

    /// Polls a block that needs a frame only if something in it does. It must be polled whenever the
    /// frame around it is, since until then cancellation does not wake it.
    #[inline]
    pub(super) fn poll_provisionally<R>(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        site: Site,
        split: impl Fn(R) -> Result<T, Box<dyn ErrorValue>>,
    ) -> Poll<Ended<T>>
    where
        F: Future<Output = R>,
    {
        let this = self.as_mut().project();
        if this.frame.is_none() {
            if this.body.is_some() {
                let frame = (&mut *this.frame, provision(Some(site)));
                ready!(poll_frameless(frame, false, cx, this.body, this.value, &split));
            }
            if this.frame.is_none() {
                return Poll::Ready(this.value.take().map(Ok));
            }
        }
        self.poll_with(cx, split, |_, _| {}).map(|(ended, _)| ended)
    }

    /// For a block whose body cannot return an error.
    #[inline]
    pub(super) fn poll_plain(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Ended<T>>
    where
        F: Future<Output = T>,
    {
        self.poll_with(cx, Ok, |_, _| {}).map(|(ended, _)| ended)
    }
}

pin_project! {
    /// A block that needs nothing but the birth that `birth` makes when it is entered.
    pub(super) struct Plain<F, T, B> {
        #[pin]
        block: Block<F, T>,
        birth: B,
    }
}

impl<F, T, B> Plain<F, T, B> {
    pub(super) fn new(body: F, birth: B) -> Self {
        Self { block: Block::new(body), birth }
    }
}

impl<F: Future<Output = T>, T, B: FnMut() -> Birth> Future for Plain<F, T, B> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let mut this = self.project();
        ready!(this.block.as_mut().poll_enter(cx, this.birth));
        let ended = ready!(this.block.poll_plain(cx));
        deliver(cx, ended)
    }
}

pin_project! {
    /// Makes its future in its first poll, and so inside the frame that will catch its panic.
    pub(crate) struct Later<M, F> {
        make: Option<M>,
        #[pin]
        future: Option<F>,
    }
}

impl<M: FnOnce() -> F, F> Later<M, F> {
    #[inline]
    pub(crate) fn new(make: M) -> Self {
        Self { make: Some(make), future: None }
    }
}

impl<M: FnOnce() -> F, F: Future> Future for Later<M, F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if let Some(make) = this.make.take() {
            this.future.set(Some(make()));
        }
        this.future.as_pin_mut().expect("it was made above").poll(cx)
    }
}
