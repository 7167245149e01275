//! The thread that rescues work from slots whose holders are stuck. It sleeps with the pool.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use super::relief::Roster;
use super::slot::Glance;
use super::{Assignment, Pool, worker};
use crate::inspect::Stall;
use crate::job::Root;

/// The monitor looks this often after it has had to act, and backs off while all is well.
const SHORTEST_PERIOD: Duration = Duration::from_micros(100);
const LONGEST_PERIOD: Duration = Duration::from_millis(1);
const DOZE: Duration = Duration::from_millis(20);
/// How long work waits for the pool's only worker to start, before the monitor runs it.
const PATIENCE_WITH_REFUSALS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
struct Seen {
    glance: Glance,
    loan: Option<(u64, usize)>,
}

pub(super) fn run(pool: &'static Pool) {
    let mut seen = vec![Seen::default(); pool.slots.len()];
    let mut stalls: Vec<Option<Stall>> = pool.slots.iter().map(|_| None).collect();
    let mut roster = Roster::new(pool);
    let mut period = SHORTEST_PERIOD;
    let mut unmanned_since = None;
    loop {
        doze(pool);
        thread::sleep(period);
        period = (period * 2).min(LONGEST_PERIOD);
        for (index, seen) in seen.iter_mut().enumerate() {
            let turn = seen.glance.turn;
            if inspect(pool, index, seen) {
                period = SHORTEST_PERIOD;
            }
            if seen.glance.turn == turn && seen.loan.is_none() {
                let polling = &pool.slots[index].polling;
                stalls[index].get_or_insert_with(Stall::new).watch(
                    polling,
                    "cpu",
                    Root::of_process(),
                );
            } else {
                stalls[index] = None;
            }
        }
        roster.review(pool);
        retry_refused(pool, &mut unmanned_since);
        for call in pool.quick_calls.take_stuck(Instant::now()) {
            pool.assign(Assignment::Blocking(call));
        }
        // It has said that it is asleep before it looks at the line.
        if pool.idle.monitor_may_sleep() | pool.quick_calls.keep_monitor_awake(&pool.idle) {
            period = SHORTEST_PERIOD;
        }
    }
}

/// Returns when there is work to rescue, or a slot is in use: even a lone task may block it. While
/// such tasks keep coming it looks now and then, so that they need not pay for waking it.
fn doze(pool: &'static Pool) {
    let turns = || pool.slots.iter().map(|slot| slot.glance().turn).fold(0, usize::wrapping_add);
    while pool.idle.monitor_is_asleep() {
        let before = turns();
        thread::park_timeout(DOZE);
        pool.idle.monitor_has_dozed(turns() == before);
        while pool.idle.monitor_is_fast_asleep() {
            thread::park();
        }
    }
}

/// Asks again for the threads that were refused. If there is never room for one, the monitor does
/// the work itself; with no worker, it has nothing else to watch.
fn retry_refused(pool: &'static Pool, unmanned_since: &mut Option<Instant>) {
    // A refusal is counted again, for the next round.
    let refusals = (0..pool.idle.take_refused()).filter(|_| pool.start_worker().is_err()).count();
    if pool.threads() > 0 {
        *unmanned_since = None;
    } else if refusals > 0
        && unmanned_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE_WITH_REFUSALS
    {
        worker::run(pool, Duration::ZERO);
    }
}

/// Returns whether the slot needed rescuing.
fn inspect(pool: &'static Pool, index: usize, seen: &mut Seen) -> bool {
    let slot = &pool.slots[index];
    let now = Seen { glance: slot.glance(), loan: slot.loan() };
    let before = std::mem::replace(seen, now);

    if let Some((loan_id, call)) = now.loan
        && now.loan == before.loan
        && slot.reclaim(loan_id)
    {
        pool.predictor.record_blocked(call);
        pool.vacate(index);
        return true;
    }
    let stuck = now.glance.turn == before.glance.turn;
    if now.glance.length > usize::from(!stuck) {
        pool.call_for_help();
    }
    if now.glance.length > 0 && now.glance == before.glance {
        // Workers that always have work never steal, but they do take what is injected.
        let mut tasks = VecDeque::new();
        slot.steal(&mut tasks);
        tasks.into_iter().for_each(|task| pool.injected.push(index, task));
        pool.staff(pool.idle.announce_work());
    }
    let stranded = stuck.then(|| slot.take_hop()).flatten();
    stranded.map(|hop| pool.assign(Assignment::Blocking(hop))).is_some()
}
