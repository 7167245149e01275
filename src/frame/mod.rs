//! Frames: how cancellation and panics reach a future. A frame is never shared between threads.
//!
//! A [`Frame`] wraps the *body* of a block or a coroutine, and is a field of the future that owns that
//! body. Cancelling it drops the body at its next suspension, unless a *holder* is suspended inside: a
//! `finally`, a scope, a shield or a hop. Then the frame goes on polling, each holder unwinds its own
//! inside, and the frame drops what is left when the last has let go.
//!
//! # A `finally` that a timeout cancels
//!
//! `with_timeout(limit, async { let _local = ..; finally(work, cleanup).await })`
//!
//! | Poll | The timeout's frame | The `finally`'s frame |
//! |---|---|---|
//! | 1 | Polls its body, and arms its timer | Polls `work`, which waits. Counts itself as a holder of the timeout |
//! | 2 | Its time is up. It has a holder, so it polls its body | Sees the cancellation. It has no holder, so it drops `work`. Restarts as a shield around `cleanup`, which waits |
//! | 3 | Polls its body | `cleanup` ends. Lets go, and stays pending |
//! | | It has no holder. Drops its body, and so `_local`. Returns `TimedOut` | |
//!
//! # A foreign drop
//!
//! `tokio::time::timeout(limit, finally(scope(..), cleanup))`, inside a frame *F*
//!
//! | Step | What happens |
//! |---|---|
//! | 1 | Tokio drops the `finally`, which cancels its frame and drops its body inside that |
//! | 2 | The scope cancels its node. The `finally`'s frame gets a node, to wait for the scope's |
//! | 3 | The `finally` hands that node to *F*, with an *orphan*: a task that waits for it and then runs `cleanup` |
//! | 4 | The drop returns. *F* has got a node too, is a holder, and does not end until both have finished |
//!
//! # What a frame cancels
//!
//! Frames know each other only on the stack, during a poll (`active.rs`), so a future can be moved,
//! shared or leaked at any time. A frame *accepts* the cancellation of the frame around it only if it is
//! a holder or has one inside. Otherwise it waits to be dropped, like any other future. So one that was
//! only borrowed is unharmed.
//!
//! A frame gets a node in the job tree only when it needs one (`node.rs`). Holders that another crate's
//! set polls with its own wakers are the subject of `foreign_set.rs`. The rules themselves are in
//! `body.rs`.

mod active;
mod body;
pub(crate) mod current;
mod drops;
mod foreign_set;
mod hold;
mod node;
mod poll;
mod role;
mod task;
mod verdict;
mod waits;

#[cfg(all(test, coscope_loom))]
mod models;

use std::cell::{Cell, OnceCell, RefCell};
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context as TaskContext, Poll};

use sync_wrapper::SyncWrapper;

use self::active::Active;
pub(crate) use self::current::{Checkpoint, Enclosing, park};
pub(crate) use self::drops::Drops;
use self::foreign_set::{Members, Relay};
pub(crate) use self::hold::Hold;
use self::poll::WithOutput;
pub(crate) use self::role::Role;
pub(crate) use self::task::{InFrame, adopt, spawn_cleanup, spawn_local_cleanup};
pub(crate) use self::verdict::{Skipped, Verdict};
use crate::job::{
    Body, CancelCause, Cancelled, Children, Context, Ended, Env, Group, Node, Noted, Site, Split,
    Undelivered,
};
use crate::timer::{NEVER, Timer};

/// Its owner drops the body first, inside [`abandon`](Self::abandon) if the frame's context matters.
pub(crate) struct Frame(SyncWrapper<FrameState>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    New,
    /// It has yielded once instead of starting; see [`Checkpoint`].
    Hesitant,
    Running,
    /// Its body has been dropped, and it waits for its node's children.
    Draining,
    Ended,
}

#[derive(Clone, Copy)]
pub(crate) struct Cancellation {
    cause: CancelCause,
    /// Whether it began at this frame.
    is_own: bool,
    /// The frame at which it began.
    site: Site,
}

/// Code inside a frame reaches this through a shared reference, hence the cells.
struct FrameState {
    role: Role,
    phase: Cell<Phase>,
    /// Whether it takes the short way through a poll: it is new or running, is not cancelled, and has no
    /// extras but a plain environment.
    is_simple: Cell<bool>,
    has_extras: Cell<bool>,
    has_seen_to_deadline: Cell<bool>,
    /// Whether a foreign drop has ever left it work.
    has_adopted: Cell<bool>,
    /// What its holders know it by. Zero until it has had one.
    id: Cell<u32>,
    /// Those that it polls with its own waker. It is too high if one has moved away or leaked.
    holders: Cell<u32>,
    /// Its own place in the count of the frame around it.
    hold: Hold,
    cancellation: Cell<Option<Cancellation>>,
    site: Site,
    /// Its own, which the frames around it may undercut.
    deadline: u64,
    last_wait: Cell<Noted>,
    /// It is dropped only if `has_extras`, so write to it through `extras_to_fill`.
    extras: ManuallyDrop<Extras>,
}

/// What most frames never have.
#[derive(Default)]
struct Extras {
    /// What it adds to the context, until that has been merged into `env`.
    additions: Cell<Context>,
    /// Only a frame that changes the context, or has none around it, keeps one.
    env: OnceCell<Arc<Env>>,
    node: OnceCell<Group>,
    /// It cancels the node at the deadline, for children that keep this task from being polled.
    timer: OnceCell<Pin<Box<Timer>>>,
    /// The waker of its inside, if a foreign set polls it.
    relay: OnceLock<Arc<Relay>>,
    rare: OnceCell<Box<RefCell<Rare>>>,
}

#[derive(Default)]
struct Rare {
    /// Its first failure, unless its node has that.
    failure: Option<Undelivered>,
    /// Whether its failure, if it comes, is a [cause](Undelivered::is_cause).
    is_cause: bool,
    /// They stand for errors among the outputs of its parts, and are reported unless those are passed on.
    unread: Vec<Undelivered>,
    members: Option<Members>,
    children: Children,
    waiting_cleanup: Option<verdict::WaitingCleanup>,
    failing: verdict::Failing,
}

impl FrameState {
    #[inline(always)]
    fn new(role: Role, site: Site) -> Self {
        Self {
            role,
            phase: Cell::new(Phase::New),
            is_simple: Cell::new(!role.has_node()),
            has_extras: Cell::new(false),
            has_seen_to_deadline: Cell::new(false),
            has_adopted: Cell::new(false),
            id: Cell::new(0),
            holders: Cell::new(0),
            hold: Hold::default(),
            cancellation: Cell::new(None),
            site,
            deadline: NEVER,
            last_wait: Cell::default(),
            extras: ManuallyDrop::default(),
        }
    }

    #[inline]
    fn extras_to_fill(&self) -> &Extras {
        self.has_extras.set(true);
        self.is_simple.set(false);
        &self.extras
    }

    #[inline]
    fn set_env(&self, env: Arc<Env>) -> &Env {
        self.has_extras.set(true);
        self.is_simple.set(self.is_simple.get() && !env.binds);
        self.extras.env.get_or_init(|| env)
    }

    #[inline(always)]
    fn group(&self) -> Option<&Group> {
        self.extras.node.get()
    }

    #[inline]
    fn set_cancellation(&self, cause: CancelCause, is_own: bool, site: Site) {
        self.is_simple.set(false);
        self.cancellation.set(Some(Cancellation { cause, is_own, site }));
    }

    /// `f` must run no user code.
    fn with_rare<T>(&self, f: impl FnOnce(&mut Rare) -> T) -> T {
        f(&mut self.extras_to_fill().rare.get_or_init(Box::default).borrow_mut())
    }

    #[inline]
    fn is_cancelled(&self) -> bool {
        self.cancellation.get().is_some()
    }

    #[inline]
    fn has_begun(&self) -> bool {
        !matches!(self.phase.get(), Phase::New | Phase::Hesitant)
    }

    #[inline]
    fn is_under_way(&self) -> bool {
        matches!(self.phase.get(), Phase::Running | Phase::Draining)
    }

    /// The first cancellation is the one that counts.
    #[inline]
    fn cancel(&self, cause: CancelCause) {
        if !self.is_cancelled() {
            self.set_cancellation(cause, true, self.site);
            self.group().inspect(|group| group.node().cancel(cause));
        }
    }

    /// Whether its body would see nothing different if the frame that is dropping it dropped the body itself.
    /// That is so for the losers of most races.
    #[inline]
    fn can_be_dropped_in_dropper(&self) -> bool {
        let is_bare = self.is_simple.get() && !self.has_extras.get() && self.holders.get() == 0;
        let is_stopping = |it: &Active<'_>| it.is_dropping() && it.frame.is_cancelled();
        is_bare
            && !self.role.suspends_with_care()
            && active::innermost(|it| it.is_some_and(is_stopping))
    }

    /// The part of a drop that most frames do not need.
    #[inline(never)]
    fn leave(&mut self) {
        if self.is_under_way() && self.role != Role::Task {
            self.let_go();
            self.take_node().inspect(adopt);
        }
        if self.has_extras.get() {
            drop(std::mem::take(&mut *self.extras));
        }
    }
}

impl Frame {
    #[inline(always)]
    pub(crate) fn new(role: Role, site: Site) -> Self {
        Self(SyncWrapper::new(FrameState::new(role, site)))
    }

    /// For [`Role::Context`], just before its first poll.
    #[inline]
    pub(crate) fn add_context(&mut self, additions: Context) {
        if additions.has_bound_values() {
            self.state().set_env(current::with_env(|env| env.with(additions)));
        } else {
            self.state().has_extras.set(true);
            self.state().extras.additions.set(additions);
        }
    }

    /// Gives it an environment, whoever polls it.
    pub(crate) fn in_env(mut self, env: Option<Arc<Env>>) -> Self {
        env.map(|env| self.state().set_env(env));
        self
    }

    #[inline(always)]
    fn state(&mut self) -> &mut FrameState {
        self.0.get_mut()
    }

    #[inline]
    pub(crate) fn site(&mut self) -> Site {
        self.state().site
    }

    /// Gives it the site of the frame around the running code, unless it is apart from that.
    #[inline]
    pub(crate) fn inherit_site(&mut self) {
        let state = self.state();
        if state.role != Role::Apart {
            active::innermost(|outer| outer.map(|outer| state.site = outer.frame.site));
        }
    }

    /// It takes effect at the next poll.
    #[inline]
    pub(crate) fn set_role(&mut self, role: Role) {
        self.state().role = role;
    }

    #[inline]
    pub(crate) fn deadline(&mut self) -> &mut u64 {
        &mut self.state().deadline
    }

    #[inline]
    pub(crate) fn has_begun(&mut self) -> bool {
        self.state().has_begun()
    }

    /// Whether it has begun, and not ended.
    #[inline]
    pub(crate) fn is_under_way(&mut self) -> bool {
        self.state().is_under_way()
    }

    #[inline]
    pub(crate) fn has_ended(&mut self) -> bool {
        self.state().phase.get() == Phase::Ended
    }

    /// Whether a cancellation would have to wait for it.
    #[inline]
    pub(crate) fn is_held(&mut self) -> bool {
        self.state().is_held()
    }

    /// Whether it has accepted a cancellation, or begun one.
    #[inline]
    pub(crate) fn is_cancelled(&mut self) -> bool {
        self.state().is_cancelled()
    }

    /// For a frame that has just ended: whether its body may have seen a cancellation.
    #[inline]
    pub(crate) fn may_have_been_cancelled(&mut self, cx: &TaskContext<'_>) -> bool {
        self.is_cancelled() || (!self.state().role.is_shield() && current::must_stop(cx))
    }

    /// Whether its cancellation began here.
    #[inline]
    pub(crate) fn was_stopped(&mut self) -> bool {
        self.state().cancellation.get().is_some_and(|cancellation| cancellation.is_own)
    }

    /// Why it was cancelled, for its owner to pass on.
    pub(crate) fn cancellation(&mut self) -> Option<Cancelled> {
        let own = self.state().cancellation.get()?;
        Some(current::cancellation().filter(|_| !own.is_own).unwrap_or(own.cause.into()))
    }

    /// The caller polls it afterwards.
    #[inline]
    pub(crate) fn cancel(&mut self, cause: CancelCause) {
        self.state().cancel(cause);
    }

    /// Gives a frame that has ended a new body, in another role. Gives how the old one was cancelled.
    #[inline]
    pub(crate) fn restart(&mut self, role: Role) -> Option<Cancellation> {
        let state = self.state();
        (state.role, state.phase, state.holders) = (role, Phase::New.into(), 0.into());
        let Extras { env, relay, rare, .. } = &*state.extras;
        let is_simple = relay.get().is_none() && rare.get().is_none();
        state.is_simple.set(is_simple && !env.get().is_some_and(|env| env.binds));
        state.cancellation.take()
    }

    /// Polls `body` until it has ended and been discarded, and all that it left behind has finished.
    /// Gives the first failure, or else its value, which `value` keeps meanwhile. `split` tells an error
    /// from a value.
    #[inline(always)]
    pub(crate) fn poll<B: Body, T>(
        &mut self,
        cx: &mut TaskContext<'_>,
        body: &mut B,
        value: &mut Option<T>,
        split: impl Fn(B::Output) -> Split<T>,
    ) -> Poll<Ended<T>> {
        self.state().poll(cx, body, value, split)
    }

    /// Like [`poll`](Self::poll), for a frame that inherits from `owner` and not from its poller.
    pub(crate) fn poll_for<B: Body>(
        &mut self,
        owner: Enclosing<'_>,
        cx: &mut TaskContext<'_>,
        body: &mut B,
        value: &mut Option<B::Output>,
    ) -> Poll<Ended<B::Output>> {
        let state = self.state();
        let polled = state.poll_with_care(owner.0, cx, &mut WithOutput { body, value, split: Ok });
        polled.map(|failure| state.ending(failure, value))
    }

    /// Takes the place of a poll that its owner leaves out, and is sure to make after any wake.
    #[inline]
    pub(crate) fn skip(&mut self) {
        let state = self.state();
        if state.is_under_way() {
            waits::repeat(state.last_wait.get());
            state.hold.answer();
        }
    }

    /// Begins a foreign drop: cancels the frame, and runs `drop_body` inside it, so that the holders
    /// in the body leave their work to it. Nobody is left to receive a panic, so that is reported.
    pub(crate) fn abandon(&mut self, drop_body: impl FnOnce()) {
        let (state, mut drop_body) = (self.state(), Some(drop_body));
        state.abandon(&mut || drop_body.take().map_or((), |drop_body| drop_body()));
    }

    /// Like [`abandon`](Self::abandon), for a frame that may also be keeping its body's `value`.
    pub(crate) fn abandon_with<T>(&mut self, value: &mut Option<T>, drop_body: impl FnOnce()) {
        let (site, state) = (self.site(), &*self.state());
        let drop_all = || (drop_body(), current::drop_unread(site, value.take())).0;
        if state.can_be_dropped_in_dropper() {
            return current::report_panic(site, drop_all);
        }
        self.abandon(drop_all);
    }

    /// Takes it out of the frame around it, as if it had been dropped, so that it can go on elsewhere.
    /// Gives the environment for that.
    pub(crate) fn detach(&mut self) -> Arc<Env> {
        self.state().let_go();
        self.state().extras.env.get().cloned().unwrap_or_else(|| current::with_env(Env::share))
    }

    /// Ends a foreign drop. Gives the node that the work from its body was left to, if there was any.
    pub(crate) fn hand_over(&mut self) -> Option<Node> {
        let group = self.state().take_node()?;
        adopt(&group);
        Some(group.node().clone())
    }

    /// What a block does when cancellation has emptied it: it waits to be dropped.
    #[cold]
    pub(crate) fn unwound<T>(&mut self, cx: &TaskContext<'_>) -> Poll<T> {
        let cancellation = self.state().cancellation.get();
        self.unwound_by(cancellation, cx)
    }

    #[cold]
    pub(crate) fn unwound_by<T>(
        &mut self,
        by: Option<Cancellation>,
        cx: &TaskContext<'_>,
    ) -> Poll<T> {
        if current::is_about_to_be_dropped() {
            return park(cx);
        }
        let ending = match by {
            Some(Cancellation { cause: CancelCause::Shutdown, is_own: true, .. }) => {
                panic!("the scope at {} was cancelled, because its runtime has ended", self.site())
            }
            Some(Cancellation { is_own: false, site, .. }) => {
                format!("the block or job at {site} had cancelled it")
            }
            _ => "it had ended or had been cancelled".to_owned(),
        };
        panic!(
            "the block at {} was polled after {ending}. A running scope, `finally` or `using` is \
             cancelled with any `async` block that polls it. To keep one going, wrap the stored future \
             or stream in `coscope::resumable`",
            self.site()
        )
    }
}

impl Drop for FrameState {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_extras.get() || self.phase.get() == Phase::Running {
            self.leave();
        }
    }
}
