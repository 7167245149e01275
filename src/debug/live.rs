//! What the live page asks for at each refresh.
//!
//! It is searched and folded here, so that the answer follows the rows on the page and not the number of
//! coroutines.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use serde::Serialize;

use super::text::{DEEPEST_INDENT, FOLDED_FROM, Tree};
use super::{Coroutine, CoroutineState, Dump, LaunchSite, Stats, stats, watch};
use crate::inspect::{Notice, current_warnings};
use crate::sys::Instant;

/// How long the watching outlasts a page's latest refresh.
const LEASE: Duration = Duration::from_secs(30);

/// Watches until no page has called this for a while.
pub(super) fn keep_watching() {
    static UNTIL: Mutex<Option<Instant>> = Mutex::new(None);
    let until = || UNTIL.lock().unwrap_or_else(PoisonError::into_inner);
    if until().replace(Instant::now() + LEASE).is_some() {
        return;
    }
    let watch = watch();
    let keeper = thread::Builder::new().name("coscope-page".into()).spawn(move || {
        let _watch = watch;
        while until().take_if(|end| *end <= Instant::now()).is_none() {
            thread::sleep(Duration::from_secs(1));
        }
    });
    if keeper.is_err() {
        *until() = None;
    }
}

/// What the page's user has chosen. An empty text chooses nothing.
#[derive(Default)]
pub(super) struct Choice {
    pub(super) search: String,
    pub(super) site: String,
    pub(super) state: String,
    /// The keys of the rows that have been clicked: coroutines to close, and folds to open.
    pub(super) toggled: HashSet<String>,
    pub(super) rows: usize,
}

#[derive(Serialize)]
pub(super) struct View<'a> {
    total: usize,
    states: BTreeMap<CoroutineState, usize>,
    matches: usize,
    rows: Vec<Row<'a>>,
    has_more: bool,
    /// Of the coroutines that the rows wait for.
    names: HashMap<u64, &'a str>,
    sites: &'a [LaunchSite],
    stats: Stats,
    warnings: Vec<Notice>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Row<'a> {
    One { one: &'a Coroutine, depth: usize, matches: bool, has_children: bool },
    Fold { key: String, place: String, depth: usize, more: usize },
}

enum Line {
    One(usize),
    /// After the first of so many.
    Fold(usize, usize),
}

fn fold_key(one: &Coroutine) -> String {
    format!("{}@{}", one.parent().map_or(0, |id| id.get()), one.launch_site())
}

impl Choice {
    fn matches(&self, tree: &Tree<'_>, all: &[Coroutine]) -> Vec<bool> {
        let search = self.search.trim().to_lowercase();
        let id = search.strip_prefix('#').and_then(|digits| digits.parse::<u64>().ok());
        let mut is_site = HashMap::new();
        let matches = |one: &Coroutine| {
            let site = one.launch_site();
            (self.state.is_empty() || one.state().to_string() == self.state)
                && (self.site.is_empty()
                    || *is_site
                        .entry(std::ptr::from_ref(site))
                        .or_insert_with(|| site.to_string() == self.site))
                && match id {
                    Some(id) => one.id().get() == id,
                    None => search.is_empty() || tree.is_found(one, &search),
                }
        };
        all.iter().map(matches).collect()
    }

    /// The lines for `siblings`, last first.
    fn lines(&self, tree: &Tree<'_>, all: &[Coroutine], siblings: &[usize]) -> Vec<Line> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        siblings.iter().for_each(|&one| groups.entry(tree.shapes[one]).or_default().push(one));
        let mut lines = Vec::new();
        for group in siblings.iter().filter_map(|&one| groups.remove(&tree.shapes[one])) {
            let is_folded = group.len() >= FOLDED_FROM;
            lines.push(Line::One(group[0]));
            lines.extend(is_folded.then_some(Line::Fold(group[0], group.len())));
            if !is_folded || self.toggled.contains(&fold_key(&all[group[0]])) {
                lines.extend(group[1..].iter().copied().map(Line::One));
            }
        }
        lines.reverse();
        lines
    }

    pub(super) fn view<'a>(&self, dump: &'a Dump) -> View<'a> {
        let (all, tree) = (dump.coroutines(), Tree::new(dump.coroutines()));
        let matches = self.matches(&tree, all);
        // How many match before each one, and so whether any does in a subtree.
        let mut before = vec![0];
        matches.iter().for_each(|&it| before.push(before[before.len() - 1] + usize::from(it)));
        let kept = |first, end| {
            let has_match = |&one: &usize| before[tree.ends[one]] > before[one];
            Vec::from_iter(tree.siblings(first, end).filter(has_match))
        };

        let (mut rows, mut names) = (Vec::new(), HashMap::new());
        let mut lines = self.lines(&tree, all, &kept(0, all.len()));
        while let Some(line) = lines.pop_if(|_| rows.len() < self.rows) {
            let own = match line {
                Line::One(own) => own,
                Line::Fold(first, count) => {
                    let (key, place) =
                        (fold_key(&all[first]), format!("after-{}", all[first].id()));
                    rows.push(Row::Fold { key, place, depth: all[first].depth, more: count - 1 });
                    continue;
                }
            };
            let (one, children) = (&all[own], kept(own + 1, tree.ends[own]));
            // A deep match would otherwise be pages below its ancestors.
            if one.depth <= DEEPEST_INDENT || matches[own] || children.iter().any(|&it| matches[it])
            {
                let (matches, has_children) = (matches[own], !children.is_empty());
                rows.push(Row::One { one, depth: one.depth, matches, has_children });
                let culprits = one.waits().iter().filter_map(|wait| wait.culprit());
                names.extend(culprits.filter_map(|id| Some((id.get(), tree.name(id)?))));
            }
            if !self.toggled.contains(&one.id().to_string()) {
                lines.extend(self.lines(&tree, all, &children));
            }
        }
        View {
            total: all.len(),
            states: dump.states(),
            matches: before[all.len()],
            rows,
            has_more: !lines.is_empty(),
            names,
            sites: dump.sites(),
            stats: stats(),
            warnings: current_warnings(),
        }
    }
}
