//! A dump as a text tree.

use std::collections::HashMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::{mem, ptr};

use super::{Coroutine, Dump, Timings, Wait};
use crate::job::JobId;

/// Beyond this the depth is written as a number, or a long chain would take quadratic space.
pub(super) const DEEPEST_INDENT: usize = 24;
/// Fewer siblings than this are not worth folding.
pub(super) const FOLDED_FROM: usize = 4;

enum Line {
    One(usize),
    Folded { count: usize, depth: usize },
}

pub(super) struct Tree<'a> {
    all: &'a [Coroutine],
    /// Where each one's descendants end.
    pub(super) ends: Vec<usize>,
    /// Equal for those that may be folded together.
    pub(super) shapes: Vec<u64>,
    /// Of the coroutines that somebody waits for.
    names: HashMap<JobId, Option<&'a str>>,
}

impl<'a> Tree<'a> {
    pub(super) fn new(all: &'a [Coroutine]) -> Self {
        let culprits = all.iter().flat_map(|one| &one.waits).copied().filter_map(Wait::culprit);
        let names = culprits.map(|id| (id, None)).collect();
        let mut tree = Self { all, ends: vec![0; all.len()], shapes: vec![0; all.len()], names };
        for (index, one) in all.iter().enumerate().rev() {
            tree.names.entry(one.id).and_modify(|name| *name = one.name());
            let mut shape = own_shape(one);
            let mut child = index + 1;
            while all.get(child).is_some_and(|next| next.depth > one.depth) {
                tree.shapes[child].hash(&mut shape);
                child = tree.ends[child];
            }
            (tree.ends[index], tree.shapes[index]) = (child, shape.finish());
        }
        tree
    }

    pub(super) fn siblings(&self, first: usize, end: usize) -> impl Iterator<Item = usize> {
        let all = std::iter::successors(Some(first), |&one| self.ends.get(one).copied());
        all.take_while(move |&one| one < end)
    }

    /// Of a coroutine that somebody waits for.
    pub(super) fn name(&self, id: JobId) -> Option<&'a str> {
        *self.names.get(&id)?
    }

    /// Whether its name, or its text without the timings, has `lowercase`.
    #[cfg(feature = "tower")]
    pub(super) fn is_found(&self, one: &Coroutine, lowercase: &str) -> bool {
        struct Untimed<'a>(&'a Tree<'a>, &'a Coroutine);

        impl fmt::Display for Untimed<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.1.name().unwrap_or_default())?;
                self.0.write_one(f, self.1, None)
            }
        }
        Untimed(self, one).to_string().to_lowercase().contains(lowercase)
    }

    /// The lines for the siblings from `first` to `end`. Those of one shape come together, as their
    /// first, a count and their last.
    fn fold(&self, first: usize, end: usize) -> Vec<Line> {
        let siblings = || self.siblings(first, end);
        let mut groups = HashMap::new();
        for one in siblings() {
            let (count, last) = groups.entry(self.shapes[one]).or_insert((0, one));
            (*count, *last) = (*count + 1, one);
        }
        let mut lines = Vec::new();
        for one in siblings() {
            match groups.get(&self.shapes[one]) {
                Some(&(count, last)) if count >= FOLDED_FROM => {
                    let folded = Line::Folded { count: count - 2, depth: self.all[one].depth };
                    lines.extend([Line::One(one), folded, Line::One(last)]);
                    groups.remove(&self.shapes[one]);
                }
                Some(_) => lines.push(Line::One(one)),
                None => {}
            }
        }
        lines
    }

    fn write_one(
        &self,
        f: &mut fmt::Formatter<'_>,
        one: &Coroutine,
        timings: Option<Timings>,
    ) -> fmt::Result {
        write!(
            f,
            "{}{one} on {}: {}",
            Indent(one.depth),
            one.dispatcher.escape_debug(),
            one.state
        )?;
        if one.background {
            f.write_str(", in the background")?;
        }
        if one.cancelled {
            f.write_str(", cancelled")?;
        }
        for (index, wait) in one.waits.iter().enumerate() {
            f.write_str(if index == 0 { ", waits for " } else { ", and for " })?;
            let name = wait.culprit().and_then(|id| self.name(id));
            wait.describe(f, name.unwrap_or("coroutine"))?;
        }
        if let Some(left) = one.time_left {
            write!(f, ", times out in {} ms", left.as_millis())?;
        }
        if let Some(timings) = timings {
            write!(f, " [{timings}]")?;
        }
        writeln!(f)?;
        if let Some(failure) = &one.last_failure {
            let times =
                if one.restarts == 1 { "once".into() } else { format!("{} times", one.restarts) };
            // The report has escaped its names, but an error's `Debug` may write anything.
            let failure = failure.replace(char::is_control, " ");
            writeln!(f, "{}    restarted {times}, last after: {failure}", Indent(one.depth))?;
        }
        one.calls.iter().try_for_each(|call| writeln!(f, "{}    in {call}", Indent(one.depth)))
    }
}

/// Leaves out what differs between coroutines that are doing the same: ids, times, and the digits
/// in a name.
fn own_shape(one: &Coroutine) -> DefaultHasher {
    let mut shape = DefaultHasher::new();
    for word in one
        .name()
        .unwrap_or_default()
        .split(|c: char| c.is_ascii_digit())
        .filter(|word| !word.is_empty())
    {
        word.hash(&mut shape);
    }
    (one.launch_site, &one.dispatcher, one.state, one.cancelled, one.background, one.restarts)
        .hash(&mut shape);
    for wait in &one.waits {
        (mem::discriminant(wait), wait.lock()).hash(&mut shape);
    }
    one.calls.iter().for_each(|&call| ptr::hash(call, &mut shape));
    shape
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = self.coroutines();
        write!(f, "{} coroutine{}", Count(all.len()), if all.len() == 1 { "" } else { "s" })?;
        for (index, (state, &count)) in self.states().iter().rev().enumerate() {
            write!(f, "{} {} {state}", if index == 0 { ":" } else { "," }, Count(count))?;
        }
        writeln!(f)?;

        let tree = Tree::new(all);
        let mut lines: Vec<_> = tree.fold(0, all.len()).into_iter().rev().collect();
        while let Some(line) = lines.pop() {
            match line {
                Line::One(index) => {
                    tree.write_one(f, &all[index], all[index].timings)?;
                    lines.extend(tree.fold(index + 1, tree.ends[index]).into_iter().rev());
                }
                Line::Folded { count, depth } => {
                    writeln!(f, "{}... {} like this", Indent(depth), Count(count))?
                }
            }
        }
        for site in self.sites() {
            writeln!(
                f,
                "site {}: {} live [{}]",
                site.location(),
                Count(site.live()),
                site.timings()
            )?;
        }
        Ok(())
    }
}

struct Indent(usize);

impl fmt::Display for Indent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:1$}", "", 2 * self.0.min(DEEPEST_INDENT))?;
        if self.0 > DEEPEST_INDENT { write!(f, "[{}] ", self.0) } else { Ok(()) }
    }
}

/// With commas between the thousands.
struct Count(usize);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0 / 1000, self.0 % 1000) {
            (0, rest) => write!(f, "{rest}"),
            (thousands, rest) => write!(f, "{},{rest:03}", Self(thousands)),
        }
    }
}
