//! A schedule as the ways in which it differs from first in, first out.

use std::backtrace::Backtrace;
use std::collections::HashMap;
use std::fmt::Write;

use super::{Coroutine, Ready, source};
use crate::job::{Job, Name, Node, Site};

/// A coroutine, by what stays the same from one run to the next.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Who {
    /// `None` for the test's body.
    pub(super) site: Option<Site>,
    /// From one, among those from that site.
    pub(super) nth: u32,
}

/// After this many steps the coroutine is held back: from then on, all the others go before it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Hold {
    who: Who,
    steps: u64,
}

impl Coroutine {
    fn hold(&self) -> Hold {
        Hold { who: self.who, steps: self.steps }
    }
}

#[derive(Default)]
pub(super) struct Log {
    /// In the order that they happened.
    pub(super) holds: Vec<Hold>,
    /// Those that a replay has yet to come to.
    expected: HashMap<Hold, u32>,
    /// For each coroutine, the number of its latest hold. The lowest runs.
    levels: Vec<usize>,
    sources: Option<Sources>,
}

#[derive(Default)]
struct Sources {
    names: HashMap<Who, Name>,
    /// Where each coroutine last was, if it was about to be held.
    latest: HashMap<usize, Backtrace>,
    lines: Vec<Option<String>>,
}

impl Log {
    pub(super) fn expecting(holds: &[Hold], finds_sources: bool) -> Self {
        let mut log = Self { sources: finds_sources.then(Sources::default), ..Self::default() };
        holds.iter().for_each(|&hold| *log.expected.entry(hold).or_default() += 1);
        log
    }

    pub(super) fn add_coroutine(&mut self, who: Who, node: Option<&Node>) {
        self.levels.push(0);
        if let Some((sources, node)) = self.sources.as_mut().zip(node) {
            sources.names.extend(Job::of(node.clone()).name().map(|name| (who, name)));
        }
    }

    /// Whether a replay should hold `coroutine` now, which the caller must then do.
    pub(super) fn expects(&mut self, coroutine: &Coroutine) -> bool {
        let left = self.expected.get_mut(&coroutine.hold()).filter(|left| **left > 0);
        left.map(|left| *left -= 1).is_some()
    }

    pub(super) fn hold(&mut self, index: usize, coroutine: &Coroutine) {
        self.holds.push(coroutine.hold());
        self.levels[index] = self.holds.len();
        if let Some(sources) = &mut self.sources {
            sources.lines.push(sources.latest.get(&index).and_then(source::users_line));
        }
    }

    fn next(&self, ready: &Ready) -> (usize, usize) {
        *ready.iter().min_by_key(|&&(it, _)| self.levels[it]).expect("one is ready")
    }

    /// Gives the place in the queue whose turn it is.
    pub(super) fn replay(&mut self, ready: &Ready, coroutines: &[Coroutine]) -> usize {
        loop {
            match self.next(ready) {
                (next, _) if self.expects(&coroutines[next]) => self.hold(next, &coroutines[next]),
                (_, place) => return place,
            }
        }
    }

    /// Writes down the choice of `chosen`, if that is among the `ready`.
    pub(super) fn hold_all_before(
        &mut self,
        chosen: usize,
        ready: &Ready,
        coroutines: &[Coroutine],
    ) {
        while ready.iter().any(|&(it, _)| it == chosen)
            && let (next, _) = self.next(ready)
            && next != chosen
        {
            self.hold(next, &coroutines[next]);
        }
    }

    /// For a coroutine that is about to yield, or to begin an operation at which it may suspend.
    pub(super) fn note_source(&mut self, index: usize, coroutine: &Coroutine) {
        let Some(sources) = &mut self.sources else { return };
        let here = coroutine.hold();
        if [here, Hold { steps: here.steps + 1, ..here }]
            .iter()
            .any(|it| self.expected.contains_key(it))
        {
            sources.latest.insert(index, Backtrace::force_capture());
        } else {
            sources.latest.remove(&index);
        }
    }

    /// A line for each of the first holds.
    pub(super) fn describe(&self) -> String {
        const SHOWN: usize = 20;
        let (mut text, sources) = (String::new(), self.sources.as_ref());
        for (index, Hold { who, steps }) in self.holds.iter().enumerate().take(SHOWN) {
            let name = sources.and_then(|it| it.names.get(who)).map_or("coroutine", Name::as_str);
            let _ = match who.site {
                Some(site) => {
                    write!(text, "\n  {} (number {} from {site})", name.escape_debug(), who.nth)
                }
                None => write!(text, "\n  the test's body"),
            };
            let _ = match (steps, sources.and_then(|it| it.lines[index].as_ref())) {
                (0, _) => write!(text, " is held back before it starts"),
                (_, Some(line)) => write!(text, " is held back at {line}, after its step {steps}"),
                (_, None) => write!(text, " is held back after its step {steps}"),
            };
        }
        if let Some(more @ 1..) = self.holds.len().checked_sub(SHOWN) {
            let _ = write!(text, "\n  and {more} more");
        }
        text
    }
}
