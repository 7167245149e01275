//! Makes the program of a seed. None can deadlock: locks nest in one order, both ends of a channel
//! run in one scope, and a step parks only under a canceller that waits for nothing but yields or time.

use std::sync::Arc;

use coscope::Start;
use fastrand::Rng;

use crate::program::*;

pub(crate) fn program(seed: u64) -> Step {
    let mut generator = Generator(Rng::with_seed(seed));
    let size = generator.0.usize(2..40);
    generator.step(Rules {
        size,
        first_lock: 0,
        doomed: false,
        in_frame: true,
        in_set: false,
        goes_last: false,
    })
}

/// What may stand in one place.
#[derive(Clone, Copy)]
struct Rules {
    size: usize,
    /// Those before it may be held.
    first_lock: usize,
    /// Cancellation is certain to come.
    doomed: bool,
    /// A block around this place waits for what a foreign drop leaves. A flow need not be one.
    in_frame: bool,
    /// A `resumable` in another crate's set does not unwind with its maker.
    in_set: bool,
    /// It is in a background child.
    goes_last: bool,
}

impl Rules {
    fn share(self, parts: usize) -> Self {
        Self { size: self.size / parts, ..self }
    }

    fn doomed_if(self, certain: bool) -> Self {
        Self { doomed: self.doomed || certain, ..self }
    }

    fn shielded(self) -> Self {
        Self { doomed: false, ..self }
    }
}

struct Generator(Rng);

impl Generator {
    fn one_of<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.0.choice(choices).unwrap()
    }

    fn one_in(&mut self, times: u8) -> bool {
        self.0.u8(..times) == 0
    }

    fn yields(&mut self) -> u8 {
        let most = self.one_of([2, 4, 12]);
        self.0.u8(..most)
    }

    fn threads(&mut self) -> Threads {
        use Threads::*;
        self.one_of([Cpu, Io, CpuView, IoView, Unconfined])
    }

    /// One to three items, which share the size.
    fn several<T>(&mut self, rules: Rules, mut make: impl FnMut(&mut Self, Rules) -> T) -> Vec<T> {
        let count = self.0.usize(1..=3);
        (0..count).map(|_| make(self, rules.share(count))).collect()
    }

    fn leaf(&mut self, rules: Rules) -> Op {
        match self.0.u8(..100) {
            // A scope that cannot return an error carries it as a panic.
            0..12 if cfg!(panic = "abort") => Op::Spin,
            0..7 => Op::Fail,
            7..12 => Op::Panic,
            12..18 => Op::Spin,
            18 => Op::Delay,
            19..45 if rules.doomed => Op::Park,
            75.. if rules.first_lock < LOCKS => {
                let lock = self.0.usize(rules.first_lock..LOCKS);
                Op::Lock(lock, Arc::new(Op::Yield(self.yields())))
            }
            _ => Op::Yield(self.yields()),
        }
    }

    fn step(&mut self, rules: Rules) -> Step {
        Arc::new(match rules.size.checked_sub(1) {
            Some(size) => self.compound(Rules { size, ..rules }),
            None => self.leaf(rules),
        })
    }

    fn compound(&mut self, rules: Rules) -> Op {
        let framed = Rules { in_frame: true, ..rules };
        let in_flow = Rules { in_frame: false, ..rules };
        match self.0.u8(..37) {
            0..3 => Op::Then(self.step(rules.share(2)), self.step(rules.share(2))),
            3..5 => Op::Catch(self.step(rules)),
            5..7 if rules.first_lock < LOCKS => {
                let lock = self.0.usize(rules.first_lock..LOCKS);
                // A background child outlasts its siblings' cleanup, which may need the lock.
                let rules = if rules.goes_last { rules.shielded() } else { rules };
                Op::Lock(lock, self.step(Rules { first_lock: lock + 1, ..rules }))
            }
            7..10 if rules.in_frame => {
                Op::ForeignDrop(self.yields(), self.step(rules.doomed_if(true)))
            }
            10..13 => self.group(framed),
            13..18 => self.block(framed),
            18..21 => Op::Finally {
                body: self.step(framed.share(2)),
                cleanup: self.step(framed.share(3).shielded()),
            },
            21 => Op::Using {
                acquire: self.step(framed.share(4).shielded()),
                body: self.step(framed.share(2)),
                release: self.step(framed.share(4).shielded()),
            },
            22 => Op::Channel {
                capacity: self.one_of([0, 0, 1, 3, usize::MAX]),
                senders: self.several(framed.share(6), Self::party),
                receivers: self.several(framed.share(6), Self::party),
            },
            23..26 => Op::Collect(self.pipe(in_flow), self.terminal(in_flow.share(6))),
            26 => {
                let emit = Sharing::Emit { buffer: self.0.usize(..3) };
                let sharing =
                    self.one_of([emit, emit, Sharing::Eagerly, Sharing::Lazily, Sharing::State]);
                let subscribers = self.several(in_flow.share(6), Self::subscriber);
                Op::Share(self.pipe(in_flow.share(2)), sharing, subscribers)
            }
            27..30 if rules.in_frame => {
                use {GiveUpBy::*, Lending::*};
                let lending =
                    self.one_of([Directly, InSet, if rules.in_set { InSet } else { Resumable }]);
                let rules = Rules { in_set: rules.in_set || matches!(lending, InSet), ..rules };
                Op::Kept(lending, self.one_of([Race, Select, Timeout]), self.step(rules))
            }
            30 if rules.in_frame => {
                // `Shared` wakes under its lock, which an unconfined awaiter would take again.
                let threads = [Threads::Cpu, Threads::Io, Threads::CpuView, Threads::IoView];
                let awaiters = self.several(rules, |it, _| (it.one_of(threads), it.yields()));
                Op::Shared(awaiters, self.step(rules))
            }
            31 => Op::LateLaunches {
                drains: self.0.bool(),
                ends_after: self.yields(),
                launchers: self.several(rules, |it, _| Launcher {
                    threads: it.threads(),
                    is_inside: it.0.bool(),
                    after: it.yields(),
                }),
            },
            _ => self.scope(framed),
        }
    }

    fn scope(&mut self, rules: Rules) -> Op {
        use ScopeKind::*;
        let kind = self.one_of([Plain, Plain, Try, Try, Supervisor, TrySupervisor, Owned]);
        let body = self.step(rules.share(4));
        // An owner cancels only after its body's cleanup, which may need a parked child's lock.
        let rules = if matches!(kind, Owned) { rules.shielded() } else { rules };
        let rules = rules.doomed_if(matches!(*body, Op::Fail | Op::Panic));
        Op::Scope(kind, self.several(rules, Self::child), body)
    }

    fn child(&mut self, rules: Rules) -> Child {
        use Start::*;
        let (elsewhere, cancel_after) = (self.threads(), self.one_in(4).then(|| self.yields()));
        let home = self.one_of([Home::Borrowed, Home::Inherited, Home::On(elsewhere)]);
        let start = self.one_of([Default, Default, Default, Lazy, Atomic, Undispatched]);
        let handle = self.one_of([Handle::Launched, Handle::Awaited, Handle::Unread]);
        let is_background = self.one_in(3);
        let rules = rules.doomed_if(cancel_after.is_some());
        let goes_last = is_background && handle == Handle::Launched;
        let step = self.step(Rules { goes_last: rules.goes_last || goes_last, ..rules });
        Child { home, start, handle, is_background, cancel_after, step }
    }

    fn group(&mut self, rules: Rules) -> Op {
        use GroupKind::*;
        let kind = self.one_of([Join, TryJoin, Race, Race, RaceOk, Select, FanOut]);
        let has_winner = matches!(kind, Race | RaceOk | Select);
        let mut branches = self.several(rules.doomed_if(has_winner), Self::step);
        if has_winner {
            branches.insert(self.0.usize(..=branches.len()), Arc::new(Op::Yield(self.yields())));
        }
        Op::Group(kind, branches)
    }

    fn block(&mut self, rules: Rules) -> Op {
        const HOUR: u64 = 3_600_000;
        let (kind, rules) = match self.0.u8(..22) {
            0..8 => (BlockKind::Hop(self.threads()), rules),
            8..12 => {
                let millis = self.one_of([0, 1, 1, HOUR]);
                (BlockKind::Timeout { millis }, rules.doomed_if(millis != HOUR))
            }
            12..15 => (BlockKind::NonCancellable, rules.shielded()),
            15..17 => (BlockKind::DeferCancellation, rules.shielded()),
            17..19 => (BlockKind::Restarting, rules),
            _ => (BlockKind::UnwindOnDrop, rules),
        };
        Op::Block(kind, self.step(rules))
    }

    /// A step that runs for each value, and would fail most loops if it failed as often as others.
    fn each(&mut self, rules: Rules) -> Step {
        if self.0.bool() { self.step(rules) } else { Arc::new(Op::Yield(self.0.u8(..3))) }
    }

    fn party(&mut self, rules: Rules) -> Party {
        Party {
            threads: self.threads(),
            gives_up: self.one_of([
                GiveUpBy::Race,
                GiveUpBy::Select,
                GiveUpBy::Timeout,
                GiveUpBy::Drop,
            ]),
            patience: self.0.u8(..3),
            after_each: self.each(rules),
        }
    }

    fn subscriber(&mut self, rules: Rules) -> Subscriber {
        let values = self.one_of([1, 2, 1000, 1000]);
        Subscriber { threads: self.threads(), values, after_each: self.each(rules) }
    }

    fn terminal(&mut self, rules: Rules) -> Terminal {
        match self.0.u8(..6) {
            0 => Terminal::First,
            1 => Terminal::ForEachLatest(self.each(rules)),
            2 => Terminal::Cursor { values: self.0.usize(..4), after_each: self.each(rules) },
            _ => Terminal::ForEach(self.each(rules)),
        }
    }

    fn source(&mut self, rules: Rules) -> Stage {
        let values = self.0.usize(..4);
        match self.0.u8(..4) {
            0 => Stage::Iter { values },
            1 => Stage::ChannelFlow { values, producers: self.several(rules, |g, _| g.threads()) },
            _ => Stage::Block { values, before_each: self.each(rules) },
        }
    }

    fn pipe(&mut self, rules: Rules) -> Pipe {
        use Pairing::*;
        if rules.size < 2 || self.one_in(6) {
            return Arc::new(self.source(rules.share(3)));
        }
        let (upstream, part) = (self.pipe(rules.share(2)), rules.share(5));
        Arc::new(match self.0.u8(..24) {
            0 => Stage::Map(upstream, self.each(part)),
            1..3 => Stage::MapConcurrent(upstream, self.step(part)),
            3 => Stage::MapUnordered(upstream, self.step(part)),
            4..6 => Stage::Buffer { upstream, capacity: self.0.usize(..3) },
            6 => Stage::Conflate(upstream),
            7..10 => Stage::FlowOn(upstream, self.threads()),
            10..12 => Stage::Take { upstream, values: self.0.usize(..3) },
            12 => Stage::Catch(upstream),
            13..16 => Stage::OnCompletion(upstream, self.step(part.shielded())),
            16 if self.0.bool() => Stage::Debounce(upstream),
            16 => Stage::Batch(upstream),
            _ => {
                let pairings = [Chain, Merge, Zip, Combine, FlatMap, FlatMapMerge, FlatMapLatest];
                Stage::Pair(self.one_of(pairings), upstream, self.pipe(rules.share(3)))
            }
        })
    }
}
