//! Holders inside another crate's set, such as `FuturesUnordered`.
//!
//! Such a set polls only the futures that were woken, each with a waker of its own. So a cancelled frame
//! must wake the holders in it, and silence from one does not mean that nobody polls it any more.
//!
//! A frame that is polled with another waker than its poller gives its inside a [`Relay`], through which
//! all its wakes pass. While it is a holder, that relay is one of the poller's [`Members`]. A cancelled
//! poller gives up on them only when each has been woken, each of those wakes has returned, and a poll
//! that began after that has neither reached one nor asked for another.
//!
//! The one `unsafe` rule: a [`Relayed`] waker's data is a reference to it, and cloning that waker gives an
//! ordinary one. So it cannot outlive the borrow.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem;
use std::ops::Deref;
use std::ptr;
use std::sync::{Arc, OnceLock};
use std::task::{RawWaker, RawWakerVTable, Wake, Waker};

use super::FrameState;
use super::active::{Active, Link};
use crate::job::Node;
use crate::sys::sync::{AtomicBool, Mutex, Ordering};
use crate::sys::unwind;

/// How many polls in a row may ask for another without reaching a holder. `FuturesUnordered` reaches a
/// woken future only after yielding, but a sibling that spins must not keep a frame for ever.
const FRUITLESS_POLLS: u32 = 1024;

#[derive(Default)]
pub(super) struct Relay {
    state: Mutex<RelayState>,
    /// See [`Link::Unproven`].
    is_proven: AtomicBool,
}

#[derive(Default)]
struct RelayState {
    /// The set's waker. `None` once it has been woken, until the next poll.
    foreign: Option<Waker>,
    /// Calls of that waker that have not returned. A poll may miss the holder meanwhile.
    wakes_under_way: u32,
    member_of: Option<Arc<Watcher>>,
    is_holding: bool,
    /// The frame's node, to unshield once the link is proven.
    node: Option<Node>,
}

impl Drop for RelayState {
    /// It may be dropped with a task's frame, where nothing catches a panic.
    fn drop(&mut self) {
        unwind::contain(|| drop(self.foreign.take()));
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let Some(foreign) = state.foreign.take() else { return };
        state.wakes_under_way += 1;
        drop(state);
        unwind::wake(foreign);
        let mut state = self.state.lock();
        let watcher = state.member_of.clone();
        // Before the count falls, so that whoever sees that sees this.
        watcher.iter().for_each(|watcher| watcher.was_woken.store(true, Ordering::Relaxed));
        state.wakes_under_way -= 1;
        drop(state);
        watcher.into_iter().for_each(Wake::wake);
    }
}

impl Relay {
    fn new(foreign: &Waker) -> Arc<Self> {
        let relay = Arc::new(Self::default());
        relay.set_waker(foreign);
        relay
    }

    fn set_waker(&self, foreign: &Waker) {
        let foreign = foreign.clone();
        let _earlier = self.state.lock().foreign.replace(foreign);
    }

    pub(super) fn is_proven(&self) -> bool {
        self.is_proven.load(Ordering::Relaxed)
    }

    /// Its frame is no longer a holder. A cancelled frame may be waiting for just that.
    pub(super) fn let_go(&self) {
        let mut state = self.state.lock();
        let watcher = mem::take(&mut state.is_holding).then(|| state.member_of.clone()).flatten();
        let node = state.node.take();
        drop(state);
        drop(node);
        watcher.into_iter().for_each(Wake::wake);
    }
}

/// A frame's relay during one poll. It is made only if the waker is cloned, so a body that is ready
/// allocates nothing.
pub(super) struct Relayed<'a> {
    relay: &'a OnceLock<Arc<Relay>>,
    foreign: &'a Waker,
}

pub(super) struct RelayedWaker<'a>(Waker, PhantomData<&'a Relayed<'a>>);

impl Deref for RelayedWaker<'_> {
    type Target = Waker;

    fn deref(&self) -> &Waker {
        &self.0
    }
}

impl<'a> Relayed<'a> {
    pub(super) fn new(relay: &'a OnceLock<Arc<Relay>>, foreign: &'a Waker) -> Self {
        relay.get().inspect(|relay| relay.set_waker(foreign));
        Self { relay, foreign }
    }

    fn relay(&self) -> &Arc<Relay> {
        self.relay.get_or_init(|| Relay::new(self.foreign))
    }

    pub(super) fn waker(&self) -> RelayedWaker<'_> {
        static LAZY: RawWakerVTable = RawWakerVTable::new(
            |data| {
                let waker = mem::ManuallyDrop::new(Waker::from(relayed(data).relay().clone()));
                RawWaker::new(waker.data(), waker.vtable())
            },
            |_| unreachable!("it is only ever lent"),
            |data| relayed(data).relay().wake_by_ref(),
            |_| {},
        );

        fn relayed<'a>(data: *const ()) -> &'a Relayed<'a> {
            // SAFETY: only `LAZY` calls this, with the data of a waker that borrows that `Relayed`.
            unsafe { &*data.cast() }
        }

        let waker = match self.relay.get() {
            Some(relay) => relay.clone().into(),
            // SAFETY: the data is `self`, which is `Sync` and outlives the result.
            None => unsafe { Waker::new(ptr::from_ref(self).cast(), &LAZY) },
        };
        RelayedWaker(waker, PhantomData)
    }
}

/// The waker of a cancelled frame's body, which also hears of its members' wakes.
#[derive(Default)]
struct Watcher {
    frame: Mutex<Option<Waker>>,
    was_woken: AtomicBool,
}

impl Wake for Watcher {
    fn wake(self: Arc<Self>) {
        let mut frame = self.frame.lock();
        self.was_woken.store(true, Ordering::Relaxed);
        let waker = frame.take();
        drop(frame);
        waker.into_iter().for_each(unwind::wake);
    }
}

/// The holders of one frame that are in foreign sets. Those that have let go are removed lazily.
#[derive(Default)]
pub(super) struct Members {
    watcher: Arc<Watcher>,
    /// They have joined since the frame last suspended.
    new: Vec<Arc<Relay>>,
    proven: Vec<Arc<Relay>>,
    /// How long `proven` may get before it is swept.
    room: usize,
    /// They have been woken for the frame's cancellation.
    called: Vec<Arc<Relay>>,
    /// Futures that wait to be dropped. If they were only borrowed, they must be polled again.
    parked: Vec<Waker>,
    fruitless_polls: u32,
}

#[derive(PartialEq)]
enum Standing {
    Gone,
    /// Its set will poll it after a wake that is yet to come, or to return.
    Waiting,
    Woken,
}

impl Watcher {
    fn standing(self: &Arc<Self>, relay: &Relay) -> Standing {
        let mut state = relay.state.lock();
        if !state.member_of.as_ref().is_some_and(|watcher| Arc::ptr_eq(watcher, self)) {
            return Standing::Gone;
        }
        if state.wakes_under_way > 0 || (state.is_holding && state.foreign.is_some()) {
            return Standing::Waiting;
        }
        if state.is_holding {
            return Standing::Woken;
        }
        // Not the last reference, since we have one.
        state.member_of = None;
        Standing::Gone
    }

    /// Whether any of `relays` `matches`, from the newest. Removes those on the way that are gone.
    fn any(self: &Arc<Self>, relays: &mut Vec<Arc<Relay>>, matches: fn(Standing) -> bool) -> bool {
        (0..relays.len()).rev().any(|index| match self.standing(&relays[index]) {
            Standing::Gone => (relays.swap_remove(index), false).1,
            standing => matches(standing),
        })
    }
}

impl Members {
    fn add(&mut self, relay: &Arc<Relay>, node: Option<Node>) {
        let mut state = relay.state.lock();
        let earlier = state.member_of.replace(self.watcher.clone());
        let _node = mem::replace(&mut state.node, node);
        state.is_holding = true;
        drop(state);
        self.fruitless_polls = 0;
        if !earlier.as_ref().is_some_and(|earlier| Arc::ptr_eq(earlier, &self.watcher)) {
            self.new.push(relay.clone());
            earlier.into_iter().for_each(Wake::wake);
        }
    }

    fn is_empty(&mut self) -> bool {
        let Self { watcher, new, proven, called, .. } = self;
        ![new, proven, called].into_iter().any(|relays| watcher.any(relays, |_| true))
    }

    fn prove(&mut self) {
        for relay in self.new.drain(..) {
            relay.is_proven.store(true, Ordering::Relaxed);
            let node = relay.state.lock().node.take();
            node.inspect(Node::unshield);
            self.proven.push(relay);
        }
        if self.proven.len() > self.room {
            self.watcher.any(&mut self.proven, |_| false);
            self.room = 2 * self.proven.len() + 16;
        }
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        let frame = self.watcher.frame.lock().take();
        unwind::contain(|| drop(frame));
        self.parked.drain(..).for_each(unwind::wake);
    }
}

impl FrameState {
    /// The members are taken out meanwhile, because their wakers are user code.
    fn with_members<T>(&self, f: impl FnOnce(&mut Members) -> T) -> T {
        let mut members = self.with_rare(|rare| rare.members.take()).unwrap_or_default();
        let output = f(&mut members);
        let _made_meanwhile = self.with_rare(|rare| rare.members.replace(members));
        output
    }

    fn ever_had_members(&self) -> bool {
        self.extras.rare.get().is_some_and(|rare| rare.borrow().members.is_some())
    }

    pub(super) fn has_members(&self) -> bool {
        self.ever_had_members() && !self.with_members(Members::is_empty)
    }

    /// For a frame that suspends, and so is not stuck in a `block_on` around its new members.
    pub(super) fn prove_members(&self) {
        if self.ever_had_members() {
            self.with_members(Members::prove);
        }
    }

    /// Before a poll of a cancelled frame that has members: wakes those that have yet to hear of it, and
    /// gives the waker to poll with.
    pub(super) fn call_members(&self, waker: &Waker) -> Option<Waker> {
        self.has_members().then(|| {
            self.with_members(|members| {
                members.prove();
                members.proven.iter().for_each(Wake::wake_by_ref);
                members.called.append(&mut members.proven);
                let (watcher, mut waker) = (&members.watcher, Some(waker.clone()));
                let mut frame = watcher.frame.lock();
                watcher.was_woken.store(false, Ordering::Relaxed);
                mem::swap(&mut *frame, &mut waker);
                drop(frame);
                unwind::contain(|| drop(waker));
                watcher.clone().into()
            })
        })
    }

    /// After such a poll, or one for direct holders alone: whether the frame should go on waiting. If
    /// so, it will be woken.
    pub(super) fn awaits_members(
        &self,
        has_answer: bool,
        may_have_missed_one: bool,
        waker: &Waker,
    ) -> bool {
        if !self.ever_had_members() && (has_answer || !may_have_missed_one) {
            return has_answer;
        }
        self.with_members(|members| {
            let Members { watcher, new, called, fruitless_polls, .. } = members;
            if new.is_empty() {
                if has_answer || watcher.any(called, |standing| standing == Standing::Waiting) {
                    return true;
                }
                *fruitless_polls += 1;
                let is_busy = may_have_missed_one || watcher.was_woken.load(Ordering::Relaxed);
                if !is_busy || *fruitless_polls > FRUITLESS_POLLS {
                    return false;
                }
            }
            unwind::contain(|| waker.wake_by_ref());
            true
        })
    }

    /// For a frame that has ended: the members that are left were only borrowed.
    pub(super) fn leave_members_to(&self, poller: Option<&Active<'_>>) {
        let left = self.extras.rare.get().and_then(|rare| rare.borrow_mut().members.take());
        let Some(mut left) = left else { return };
        let Members { watcher, new, proven, called, .. } = &mut left;
        let all = [new, proven, called].into_iter().flat_map(mem::take);
        for relay in all.filter(|relay| watcher.standing(relay) != Standing::Gone) {
            if let Some(poller) = poller.filter(|_| relay.state.lock().is_holding) {
                poller.frame.with_members(|members| members.add(&relay, None));
            }
        }
    }
}

impl Active<'_> {
    /// For a holder that suspends in a foreign set, which polled it with `foreign`.
    pub(super) fn join_members(&self, poller: &Active<'_>, foreign: &Waker) {
        let relay = self.frame.extras_to_fill().relay.get_or_init(|| Relay::new(foreign));
        let has_shield = || {
            self.frame.role.is_shield()
                || self.owner.is_some_and(|owner| owner.parent_for_inside().1)
        };
        let node = self.node().filter(|_| self.link == Link::Unproven && !has_shield()).cloned();
        poller.frame.with_members(|members| members.add(relay, node));
    }

    /// Has `waker` woken when the cancelled frame around this one ends, if a foreign set lies between.
    pub(super) fn wake_after_cancellation(&self, waker: &Waker) {
        let mut around = std::iter::successors(Some(self), |active| active.poller);
        if let Some(active) = around.find(|active| active.frame.ever_had_members()) {
            active.frame.with_members(|Members { parked, .. }| {
                if !parked.last().is_some_and(|last| last.will_wake(waker)) {
                    parked.push(waker.clone());
                }
            });
        }
    }
}
