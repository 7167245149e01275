//! The [verdicts](Verdict) of an end that has many handles, and closes with the last.

use smallvec::SmallVec;

use super::Verdict;
use crate::sys::sync::Mutex;

pub(crate) type Verdicts = SmallVec<[Verdict; 2]>;

/// How the owners of the handles are ending.
#[derive(Default)]
pub(crate) struct Drops(Mutex<State>);

#[derive(Default)]
struct State {
    verdicts: Verdicts,
    /// Set just before a drop closes the end. The verdicts of one that was told to close do not count.
    have_closed_it: bool,
}

impl Drops {
    /// Those that count, for an end that is closed.
    pub(crate) fn verdicts(&self) -> Verdicts {
        let state = self.0.lock();
        if state.have_closed_it { state.verdicts.clone() } else { Verdicts::new() }
    }

    /// Calls `forget_failure` if it lets go of a verdict that has failed, before a later call can close the end.
    pub(crate) fn add(
        &self,
        verdict: Option<Verdict>,
        closes: bool,
        forget_failure: impl FnOnce(),
    ) {
        let mut past = Verdicts::new();
        let mut state = self.0.lock();
        if state.have_closed_it {
            return;
        }
        // Sorting them out whenever there is no room keeps the cost of each constant.
        if closes || state.verdicts.len() == state.verdicts.capacity() {
            (state.verdicts, past) = state.verdicts.drain(..).partition(Verdict::is_current);
            let current = state.verdicts.len();
            state.verdicts.reserve(current);
        }
        let is_new = |it: &Verdict| state.verdicts.last().is_none_or(|last| !last.is_same(it));
        let verdict = verdict.filter(is_new);
        state.verdicts.extend(verdict);
        state.have_closed_it = closes;
        if past.iter().any(Verdict::has_failed) {
            forget_failure();
        }
        drop(state);
    }
}
