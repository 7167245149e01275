//! Random operations on a shared flow and on a model that gives each subscriber a queue of its own.

use std::collections::VecDeque;
use std::sync::Arc;

use coscope::channel::Overflow;
use coscope::flow::SharedBuilder;
use fastrand::Rng;
use futures_util::FutureExt;

use crate::support::within_time_limit;

#[derive(Default)]
struct Model {
    replay: usize,
    capacity: usize,
    overflow: Overflow,
    cache: VecDeque<u32>,
    queues: Vec<VecDeque<u32>>,
    /// The values of the emits that have not finished.
    waiting: VecDeque<u32>,
    /// With no capacity, the first waiting value, once subscribers can take it.
    on_offer: Option<u32>,
    dropped: u64,
    is_closed: bool,
}

impl Model {
    fn backlog(&self) -> usize {
        self.queues.iter().map(VecDeque::len).max().unwrap_or(0)
    }

    fn deliver(&mut self, value: u32) {
        self.queues.iter_mut().for_each(|queue| queue.push_back(value));
        self.cache.push_back(value);
        self.cache.drain(..self.cache.len().saturating_sub(self.replay));
    }

    fn try_emit(&mut self, value: u32) -> bool {
        let is_full = !self.queues.is_empty() && self.backlog() >= self.capacity;
        if self.is_closed || (is_full && self.overflow == Overflow::Wait) {
            return false;
        }
        self.dropped += u64::from(is_full);
        if !is_full || self.overflow == Overflow::DropOldest {
            self.deliver(value);
            for queue in &mut self.queues {
                queue.drain(..queue.len().saturating_sub(self.capacity));
            }
        }
        true
    }

    fn admit_waiting(&mut self) {
        while self.backlog() < self.capacity.max(1)
            && let Some(&value) = self.waiting.front()
        {
            if self.on_offer.take().is_some() {
                self.waiting.pop_front();
            } else if self.capacity == 0 {
                self.on_offer = Some(value);
                self.deliver(value);
            } else {
                self.waiting.pop_front();
                self.deliver(value);
            }
        }
    }

    fn withdraw(&mut self, value: u32) {
        self.waiting.retain(|&other| other != value);
        if self.on_offer.take_if(|offered| *offered == value).is_some() {
            self.queues.iter_mut().for_each(VecDeque::clear);
        }
    }

    fn close(&mut self) {
        let delivered = usize::from(self.on_offer.take().is_some());
        std::mem::take(&mut self.waiting).into_iter().skip(delivered).for_each(|n| self.deliver(n));
        self.is_closed = true;
    }
}

/// An operation that could finish yields first when the budget is spent.
fn twice<T>(mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    poll().or_else(poll)
}

fn compare(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    // Subscribers read ahead only in a larger buffer.
    let (replay, extra) =
        (rng.usize(..3), if rng.bool() { rng.usize(..3) } else { rng.usize(4..20) });
    let policies = [Overflow::Wait, Overflow::Wait, Overflow::DropOldest, Overflow::DropLatest];
    let overflow = policies[rng.usize(..4)];
    let capacity = (replay + extra).max(usize::from(overflow != Overflow::Wait));
    let mut model = Model { replay, capacity, overflow, ..Model::default() };
    let shared = SharedBuilder::new().replay(replay).buffer(extra).on_overflow(overflow).build();
    let (mut subscriptions, mut emits, alive) = (Vec::new(), Vec::new(), Arc::new(()));

    for step in 0..200 {
        let at = format!("seed {seed}, step {step}");
        let value = (step, alive.clone());
        match rng.usize(..100) {
            0..15 => assert_eq!(shared.try_emit(value).is_ok(), model.try_emit(step), "{at}"),
            15..35 => {
                emits.push((step, shared.emit(value)));
                if !model.try_emit(step) && !model.is_closed {
                    model.waiting.push_back(step);
                }
            }
            35..42 if !emits.is_empty() => model.withdraw(emits.remove(rng.usize(..emits.len())).0),
            42..50 if subscriptions.len() < 4 => {
                subscriptions.push(shared.subscribe());
                model.queues.push(model.cache.iter().copied().chain(model.on_offer).collect());
            }
            50..56 if !subscriptions.is_empty() => {
                let which = rng.usize(..subscriptions.len());
                drop((subscriptions.remove(which), model.queues.remove(which)));
            }
            56..58 => {
                shared.reset_replay_cache();
                model.cache.clear();
            }
            58..60 if step > 150 => {
                assert_eq!(shared.close(), !model.is_closed, "{at}");
                model.close();
            }
            60.. if !subscriptions.is_empty() => {
                let which = rng.usize(..subscriptions.len());
                let read = twice(|| subscriptions[which].next().now_or_never());
                let next = model.queues[which].pop_front();
                let expected = (next.is_some() || model.is_closed).then_some(next);
                assert_eq!(read.map(|next| next.map(|(n, _)| n)), expected, "{at}");
            }
            _ => {}
        }
        model.admit_waiting();
        emits.retain_mut(|(_, emit)| twice(|| emit.now_or_never()).is_none());
        assert_eq!(model.waiting, Vec::from_iter(emits.iter().map(|emit| emit.0)), "{at}");
        assert_eq!(model.cache, Vec::from_iter(shared.replay_cache().iter().map(|v| v.0)), "{at}");
        assert_eq!(shared.dropped_count(), model.dropped, "{at}");
        let subscribers = if model.is_closed { 0 } else { subscriptions.len() };
        assert_eq!(shared.subscription_count(), subscribers, "{at}");
    }
    drop((emits, subscriptions));
    let kept = Arc::strong_count(&alive) - 1;
    assert_eq!(kept, shared.replay_cache().len(), "seed {seed}");
}

#[test]
fn a_shared_flow_behaves_like_a_queue_for_each_subscriber() {
    within_time_limit(|| (0..3000).for_each(compare));
}
