//! One of the orders that real threads could have run a test in.
//!
//! A coroutine's *steps* are its resumptions and its operations, such as taking a lock. A schedule chooses
//! who has the next turn, and may end a turn before any operation, where another thread could get in first.
//! Whatever chose it, it can be written down as [`Hold`]s, and run again from those.

mod focus;
mod holds;
mod reduce;
mod source;
mod strategy;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use fastrand::Rng;
use smallvec::SmallVec;

use self::focus::{Focus, Lineage, Uses};
use self::holds::{Hold, Log, Who};
pub(super) use self::reduce::reduce;
pub(super) use self::strategy::Seeds;
use self::strategy::Strategy;
use crate::dispatch::Queued;
use crate::job::budget::{self, Point};
use crate::job::{JobId, Node, Site};

/// How many turns at each end of the queue are looked at, so that a choice takes constant time.
const WINDOW: usize = 32;

thread_local! {
    static RUNNING: RefCell<Option<Schedule>> = const { RefCell::new(None) };
}

/// The same seed gives the same choices.
#[derive(Clone)]
pub(super) struct Schedule(Rc<RefCell<State>>);

struct State {
    seed: u64,
    strategy: Strategy,
    focus: Option<Focus>,
    uses: Uses,
    coroutines: Vec<Coroutine>,
    /// Where each is in `coroutines`. The test's body has no id.
    known: HashMap<Option<JobId>, usize>,
    launches: HashMap<Option<Site>, u32>,
    /// How often a coroutine may be passed over. More would hang one that spins until another has run.
    patience: u64,
    /// The steps at which another coroutine was ready too.
    choices: u64,
    has_spun: bool,
    turn: Turn,
    /// How far tokio's tasks lag behind, and the choices for them.
    tokio: (u32, Rng),
    /// Kept only when it is asked for.
    log: Option<Log>,
}

#[derive(Default)]
struct Coroutine {
    who: Who,
    lineage: Lineage,
    children: u32,
    steps: u64,
    /// Whether its next turn goes on with an operation, and so is no step.
    was_preempted: bool,
    /// Whether the focus has stopped it.
    has_stopped: bool,
    passed_over: u64,
}

#[derive(Default)]
struct Turn {
    coroutine: usize,
    operations: u32,
    /// The length of the queue when it was last looked at.
    queued: usize,
}

/// Coroutines, each with its place in the queue.
type Ready = SmallVec<[(usize, usize); 8]>;

impl Schedule {
    pub(super) fn new(seed: u64) -> Self {
        let (strategy, focus, patience) = Strategy::of(seed);
        let mut rng = Rng::with_seed(!seed);
        let (coroutines, known, launches, turn) = Default::default();
        let state = State {
            seed,
            strategy,
            focus,
            uses: Uses::default(),
            coroutines,
            known,
            launches,
            patience,
            choices: 0,
            has_spun: false,
            turn,
            tokio: (rng.u32(..4), rng),
            log: None,
        };
        Self(Rc::new(RefCell::new(state)))
    }

    /// The schedule of `seed`, written down as it runs.
    fn logged(seed: u64) -> Self {
        let schedule = Self::new(seed);
        schedule.0.borrow_mut().log = Some(Log::default());
        schedule
    }

    /// First in, first out, but for `holds`. The test's own random choices are those of `seed`.
    fn replaying(seed: u64, holds: &[Hold], finds_sources: bool) -> Self {
        let schedule = Self::new(seed);
        let mut state = schedule.0.borrow_mut();
        (state.strategy, state.focus) = (Strategy::Replay, None);
        // Any coroutine that ran out of it the first time has its holds.
        state.patience *= 2;
        state.log = Some(Log::expecting(holds, finds_sources));
        drop(state);
        schedule
    }

    fn take_log(&self) -> Log {
        self.0.borrow_mut().log.take().unwrap_or_default()
    }

    /// It referees this thread's operations until the result is dropped.
    pub(super) fn begin(self) -> Running {
        // Unbiased selects and jitter use this thread's generator.
        fastrand::seed(Rng::with_seed(self.0.borrow().seed).u64(..));
        RUNNING.set(Some(self.clone()));
        Running(self)
    }
}

pub(super) struct Running(Schedule);

impl Running {
    /// Chooses among the turns, of which there is at least one.
    pub(super) fn pick(&self, queued: Queued<'_>) -> usize {
        budget::set_referee(Some(|point| {
            RUNNING.with_borrow(|it| it.as_ref().is_none_or(|it| it.0.borrow_mut().may_pass(point)))
        }));
        self.0.0.borrow_mut().pick(queued)
    }

    /// How many turns tokio's tasks get now. Nothing tells them apart, so this only varies their pace.
    pub(super) fn turns_for_tokio(&self) -> u32 {
        self.referee_tokio();
        let (pace, rng) = &mut self.0.0.borrow_mut().tokio;
        match pace {
            0 => rng.u32(..4),
            _ => (rng.u32(..1 << (2 * *pace)) == 0).into(),
        }
    }

    /// For the turns of tokio's tasks: switches between them at random.
    pub(super) fn referee_tokio(&self) {
        budget::set_referee(Some(|point| {
            let toss = |it: &Schedule| it.0.borrow_mut().tokio.1.u8(..4) > 0;
            point == Point::Yield || RUNNING.with_borrow(|it| it.as_ref().is_none_or(toss))
        }));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        budget::set_referee(None);
        RUNNING.take();
    }
}

impl State {
    fn index_of(&mut self, node: Option<&Node>) -> usize {
        self.known.get(&node.map(Node::id)).copied().unwrap_or_else(|| self.add(node))
    }

    fn add(&mut self, node: Option<&Node>) -> usize {
        let (site, index) = (node.map(Node::site), self.coroutines.len());
        let nth = *self.launches.entry(site).and_modify(|count| *count += 1).or_insert(1);
        // One with no coroutine above it counts as a child of the first, which is the test's body.
        let mut above = std::iter::successors(node.and_then(Node::parent), Node::parent);
        let parent = above.find_map(|it| self.known.get(&Some(it.id())).copied()).unwrap_or(0);
        let lineage = self.coroutines.get_mut(parent).map_or_else(Lineage::default, |parent| {
            parent.children += 1;
            parent.lineage.child(parent.children)
        });
        let who = Who { site, nth };
        self.known.insert(node.map(Node::id), index);
        self.coroutines.push(Coroutine { who, lineage, ..Coroutine::default() });
        self.strategy.add_coroutine();
        self.log.iter_mut().for_each(|log| log.add_coroutine(who, node));
        index
    }

    fn ready(&mut self, queued: Queued<'_>) -> Ready {
        let front = queued.len().min(WINDOW);
        let places = (0..front).chain(queued.len().saturating_sub(WINDOW).max(front)..queued.len());
        places.map(|place| (self.index_of(queued.node(place)), place)).collect()
    }

    fn pick(&mut self, queued: Queued<'_>) -> usize {
        let ready = self.ready(queued);
        self.choices += u64::from(ready.len() > 1);
        let is_starved =
            |&&(it, _): &&(usize, usize)| self.coroutines[it].passed_over > self.patience;
        let starved = ready.iter().find(is_starved).map(|&(_, place)| place);
        self.has_spun |= starved.is_some();
        let place = match (&mut self.strategy, &mut self.log) {
            (Strategy::Random(random), _) => random.pick(queued.len()),
            (Strategy::Priorities(priorities), _) => {
                let (stopped, others): (Ready, Ready) =
                    ready.iter().copied().partition(|&(it, _)| self.coroutines[it].has_stopped);
                let by_who =
                    stopped.iter().map(|&(it, place)| (self.coroutines[it].lineage, place));
                match (starved, &mut self.focus) {
                    (Some(place), _) if stopped.iter().any(|it| it.1 == place) => place,
                    (_, Some(focus)) if others.is_empty() => focus.choose(by_who.collect()),
                    _ => priorities.pick(&others, starved, self.choices),
                }
            }
            (Strategy::Replay, log) => starved
                .or_else(|| Some(log.as_mut()?.replay(&ready, &self.coroutines)))
                .unwrap_or(0),
        };
        let chosen = self.index_of(queued.node(place));
        self.log.iter_mut().for_each(|log| log.hold_all_before(chosen, &ready, &self.coroutines));
        ready.iter().for_each(|&(it, _)| self.coroutines[it].passed_over += 1);
        let coroutine = &mut self.coroutines[chosen];
        (coroutine.passed_over, coroutine.has_stopped) = (0, false);
        coroutine.steps += u64::from(!coroutine.was_preempted);
        self.turn = Turn { coroutine: chosen, operations: 0, queued: queued.len() - 1 };
        place
    }

    /// Whether the running coroutine goes on past `point`.
    fn may_pass(&mut self, point: Point) -> bool {
        let own = self.turn.coroutine;
        self.log.iter_mut().for_each(|log| log.note_source(own, &self.coroutines[own]));
        let Point::Operation(subject) = point else { return true };
        let is_resuming = self.coroutines[own].was_preempted;
        let is_held = !is_resuming && self.is_preempted(subject);
        if is_held {
            self.log.iter_mut().for_each(|log| log.hold(own, &self.coroutines[own]));
        }
        let may_pass = !is_held && self.turn.operations < budget::PER_POLL;
        self.turn.operations += 1;
        self.coroutines[own].steps += u64::from(may_pass);
        self.coroutines[own].was_preempted = !may_pass;
        may_pass
    }

    fn is_preempted(&mut self, subject: u32) -> bool {
        let own = self.turn.coroutine;
        let (has_rivals, woken) = Queued::here(|queued| {
            let has_grown = std::mem::replace(&mut self.turn.queued, queued.len()) < queued.len();
            let needs_them = has_grown && matches!(self.strategy, Strategy::Priorities(_));
            (queued.len() > 0, if needs_them { self.ready(queued) } else { Ready::new() })
        });
        self.choices += u64::from(has_rivals);
        let operation = self.uses.add(self.coroutines[own].lineage, subject);
        if has_rivals && self.focus.as_ref().is_some_and(|focus| focus.stops_at(operation)) {
            self.coroutines[own].has_stopped = true;
            return true;
        }
        match &mut self.strategy {
            Strategy::Random(random) => random.has_used_up(self.turn.operations),
            Strategy::Priorities(priorities) => {
                has_rivals && priorities.gives_way(own, &woken, self.choices)
            }
            Strategy::Replay => {
                self.log.as_mut().is_some_and(|log| log.expects(&self.coroutines[own]))
            }
        }
    }
}
