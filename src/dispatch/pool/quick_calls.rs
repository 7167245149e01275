//! Calls on `io` that are expected to be quick, from threads with no slot to lend.
//!
//! Waking a thread costs many times what such a call does, so they wait in line for a few *servers*. A guess
//! can be wrong: once the line has stopped moving, each new call adds a server, and the monitor gives the
//! calls that still wait a thread each.
//!
//! - *Somebody serves*: the line is empty whenever there is no server.
//! - *Somebody watches*: whoever leaves a call in line wakes the monitor, which looks at the line after it has
//!   said that it is asleep. The line's lock orders the two.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::idle::Idle;
use crate::sys::sync::Mutex;

/// A line that has not moved for this long is stuck. It covers a thread's wake.
const PATIENCE: Duration = Duration::from_micros(50);
/// So many quick calls take about as long as waking another server.
const CALLS_PER_SERVER: usize = 16;
/// A line that held a burst gives the memory back when it is empty.
const KEPT_CAPACITY: usize = 1024;

pub(super) struct QuickCalls<T> {
    line: Mutex<Line<T>>,
    cores: usize,
}

struct Line<T> {
    waiting: VecDeque<T>,
    servers: usize,
    /// `None` once a server has left, since those that remain may all be stuck.
    moved_at: Option<Instant>,
}

impl<T> Line<T> {
    fn is_stuck(&self, now: Instant) -> bool {
        self.moved_at.is_none_or(|then| now.saturating_duration_since(then) >= PATIENCE)
    }

    /// A server that gets nothing is no longer one.
    fn serve(&mut self, now: Instant) -> Option<T> {
        let next = self.waiting.pop_front();
        self.moved_at = next.is_some().then_some(now);
        if next.is_none() {
            self.servers -= 1;
            self.waiting.shrink_to(KEPT_CAPACITY);
        }
        next
    }
}

impl<T> QuickCalls<T> {
    pub(super) fn new(cores: usize) -> Self {
        let line = Line { waiting: VecDeque::new(), servers: 0, moved_at: None };
        Self { line: Mutex::new(line), cores }
    }

    /// If this gives a call, the caller must find a new server for it. Otherwise it must wake the monitor.
    pub(super) fn push(&self, call: T, now: Instant) -> Option<T> {
        let mut line = self.line.lock();
        line.waiting.push_back(call);
        let is_long = line.waiting.len() > line.servers * CALLS_PER_SERVER;
        if !(line.is_stuck(now) || (is_long && line.servers < self.cores)) {
            return None;
        }
        line.servers += 1;
        line.serve(now)
    }

    /// For a server whose call has returned. If it gets another, it runs that or finds a server in its place.
    pub(super) fn next(&self, now: Instant) -> Option<T> {
        self.line.lock().serve(now)
    }

    /// For the monitor: takes every call, if the line is stuck.
    pub(super) fn take_stuck(&self, now: Instant) -> VecDeque<T> {
        let mut line = self.line.lock();
        if line.is_stuck(now) { line.waiting.drain(..).collect() } else { VecDeque::new() }
    }

    /// For the monitor, after [`Idle::monitor_may_sleep`]. Returns whether calls wait, and if so undoes that.
    pub(super) fn keep_monitor_awake(&self, idle: &Idle<impl From<usize>>) -> bool {
        let has_calls = !self.line.lock().waiting.is_empty();
        if has_calls {
            idle.take_monitor_asleep();
        }
        has_calls
    }
}

#[cfg(all(test, not(coscope_loom)))]
mod tests {
    use super::*;

    #[test]
    fn one_server_takes_calls_in_order_until_none_is_left() {
        let (calls, now) = (QuickCalls::new(2), Instant::now());
        assert_eq!([1, 2, 3].map(|call| calls.push(call, now)), [Some(1), None, None]);
        assert_eq!([(); 3].map(|()| calls.next(now)), [Some(2), Some(3), None]);
        assert_eq!(calls.push(4, now), Some(4));
    }

    #[test]
    fn a_long_line_gets_a_server_for_each_core() {
        let (calls, now) = (QuickCalls::new(3), Instant::now());
        let first_calls: Vec<_> = (0..1000).filter_map(|call| calls.push(call, now)).collect();
        assert_eq!(first_calls, [0, 1, 2]);
    }

    #[test]
    fn a_stuck_line_gets_help_beyond_the_cores() {
        let (calls, now) = (QuickCalls::new(1), Instant::now());
        assert_eq!([1, 2, 3].map(|call| calls.push(call, now)), [Some(1), None, None]);
        assert!(calls.take_stuck(now).is_empty());
        assert_eq!(calls.push(4, now + PATIENCE), Some(2));
        assert_eq!(calls.take_stuck(now + PATIENCE * 2), [3, 4]);
    }

    #[test]
    fn no_call_waits_for_a_server_that_another_has_overtaken() {
        let (calls, now) = (QuickCalls::new(1), Instant::now());
        assert_eq!([calls.push(1, now), calls.push(2, now + PATIENCE)], [Some(1), Some(2)]);
        assert_eq!(calls.next(now + PATIENCE), None);
        assert_eq!(calls.push(3, now + PATIENCE), Some(3));
    }
}
