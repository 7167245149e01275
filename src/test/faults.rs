//! What fails a test whose body has not.

use crate::debug::Dump;
use crate::job::{Job, Node, Root};
use crate::sys::sync::Mutex;

/// The faults, and the dump from the time of the first.
#[derive(Default)]
pub(super) struct Faults(Mutex<(Vec<String>, Option<Dump>)>);

impl Faults {
    pub(super) fn note(&self, fault: String, root: Option<&Root>) {
        let is_first = self.0.lock().0.is_empty();
        let dump = root.filter(|_| is_first).map(|root| Dump::of(root.children()));
        let (faults, first_dump) = &mut *self.0.lock();
        faults.push(fault);
        *first_dump = first_dump.take().or(dump);
    }

    /// A hang comes first, with its own dump. An earlier failure is often its cause, so that stays.
    pub(super) fn note_hang(&self, hang: String, dump: Dump) {
        let (faults, first_dump) = &mut *self.0.lock();
        faults.insert(0, hang);
        *first_dump = Some(dump);
    }

    pub(super) fn note_leftovers(&self, root: &Root) {
        let is_left = |node: &Node| node.kind().is_job() && !node.is_cancelled();
        for job in unfinished_tasks(root).into_iter().filter(is_left).map(Job::of) {
            let remedy = "join it, cancel it, or launch it in `background_scope()`";
            self.note(format!("{job} outlived the test's body: {remedy}"), Some(root));
        }
    }

    pub(super) fn report(&self) -> Option<String> {
        const SHOWN: usize = 20;
        let (mut faults, dump) = std::mem::take(&mut *self.0.lock());
        if faults.len() > SHOWN {
            let more = faults.drain(SHOWN..).len();
            faults.push(format!("and {more} more"));
        }
        let dump = dump.map(|dump| format!("\n\n{dump}")).unwrap_or_default();
        (!faults.is_empty()).then(|| faults.join("\n") + &dump)
    }
}

/// The topmost ones. A hold belongs to a value that escaped from the test, so only tasks can end.
pub(super) fn unfinished_tasks(root: &Root) -> Vec<Node> {
    let mut tasks = Vec::new();
    Node::walk(root.children(), |node| {
        let is_task = node.kind().is_dispatched();
        if is_task && !node.is_finished() {
            tasks.push(node.clone());
        }
        !is_task
    });
    tasks
}
