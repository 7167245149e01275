//! What fails a test whose body has not.

use crate::debug::Dump;
use crate::job::{Job, Kind, Node, Root};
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

    /// Notes them, apart from those whose scope is dropped by `drop_tokio_tasks`.
    pub(super) fn note_leftovers(&self, leftovers: Leftovers, drop_tokio_tasks: impl FnOnce()) {
        let Leftovers { mut jobs, dump } = leftovers;
        jobs.iter_mut().for_each(|(_, top)| _ = top.take_if(|top| !has_owner(top)));
        drop_tokio_tasks();
        jobs.retain(|(_, top)| top.as_ref().is_none_or(has_owner));
        let remedy = "join it, cancel it, or launch it in `background_scope()`";
        let (faults, first_dump) = &mut *self.0.lock();
        faults.extend(
            jobs.iter().map(|(job, _)| format!("{job} outlived the test's body: {remedy}")),
        );
        *first_dump = first_dump.take().or(dump.filter(|_| !jobs.is_empty()));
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

/// The jobs that go on when the body has ended.
pub(super) struct Leftovers {
    /// How each is described, with the top of its tree.
    jobs: Vec<(String, Option<Node>)>,
    dump: Option<Dump>,
}

impl Leftovers {
    pub(super) fn find(root: &Root, has_tokio_tasks: bool) -> Self {
        let is_left = |node: &Node| node.kind().is_job() && !node.is_unwinding();
        let with_top = |node: Node| {
            let top = node.lineage().last();
            (Job::of(node).to_string(), top)
        };
        let mut tops = root.children();
        tops.retain(|top| !(has_tokio_tasks && is_running_block(top)));
        let left = unfinished_tasks(tops).into_iter().filter(is_left);
        let jobs: Vec<_> = left.map(with_top).collect();
        Self { dump: (!jobs.is_empty()).then(|| Dump::of(root.children())), jobs }
    }
}

/// At the top of a test's tree, that is nearly always a scope in a tokio task.
pub(super) fn is_running_block(top: &Node) -> bool {
    top.kind() == Kind::Block && has_owner(top)
}

fn has_owner(scope: &Node) -> bool {
    let state = scope.state();
    matches!(state.kind(), Kind::Block | Kind::Owned) && !state.has_body_ended()
}

/// The topmost ones. A hold belongs to a value that escaped from the test, so only tasks can end.
pub(super) fn unfinished_tasks(tops: Vec<Node>) -> Vec<Node> {
    let mut tasks = Vec::new();
    Node::walk(tops, |node| {
        let is_task = node.kind().is_dispatched();
        if is_task && !node.is_finished() {
            tasks.push(node.clone());
        }
        !is_task
    });
    tasks
}
