//! Counts what must happen exactly once, and keeps the broken promises of one run.

use std::any::Any;
use std::fmt;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use coscope::FailureHandler;

#[derive(Default)]
pub(crate) struct Ledger {
    /// What is due, and how often it has happened.
    dues: Mutex<Vec<(&'static str, u32)>>,
    broken: Mutex<Vec<String>>,
    /// The errors that were dropped unseen, less the reports that stand for one of an unknown type.
    unreported: AtomicIsize,
}

impl Ledger {
    pub(crate) fn check(&self, kept: bool, complaint: impl FnOnce() -> String) {
        if !kept {
            self.broken.lock().unwrap().push(complaint());
        }
    }

    pub(crate) fn expect(self: &Arc<Self>, event: &'static str) -> Due {
        let mut dues = self.dues.lock().unwrap();
        dues.push((event, 0));
        Due { ledger: self.clone(), index: dues.len() - 1 }
    }

    pub(crate) fn value(self: &Arc<Self>) -> Value {
        Value(self.expect("a value was dropped"))
    }

    pub(crate) fn fault(self: &Arc<Self>) -> Fault {
        Fault { due: self.expect("a failure was seen"), is_tolerated: None }
    }

    pub(crate) fn see_panic(&self, payload: Box<dyn Any + Send>) {
        let fault = payload.downcast_ref().map(Fault::see);
        self.check(fault.is_some(), || "a panic that the program did not raise".into());
    }

    pub(crate) fn handler(self: &Arc<Self>) -> FailureHandler {
        let ledger = self.clone();
        FailureHandler::new(move |failure| {
            if failure.to_string().contains("left to receive the `Err`") {
                ledger.unreported.fetch_sub(1, SeqCst);
                return;
            }
            let fault = failure.downcast_ref().map(Fault::see);
            ledger.check(fault.is_some(), || format!("not the program's own failure: {failure}"));
        })
    }

    /// The broken promises of a run that has ended.
    pub(crate) fn audit(&self) -> Vec<String> {
        let mut broken = self.broken.lock().unwrap().clone();
        let dues = self.dues.lock().unwrap();
        let wrong = dues.iter().filter(|(_, times)| *times != 1);
        broken.extend(wrong.map(|(event, times)| format!("{event} {times} times")));
        let unreported = self.unreported.load(SeqCst);
        broken.extend((unreported != 0).then(|| format!("{unreported} errors were not reported")));
        broken
    }
}

pub(crate) struct Due {
    ledger: Arc<Ledger>,
    index: usize,
}

impl Due {
    pub(crate) fn happen(&self) {
        self.ledger.dues.lock().unwrap()[self.index].1 += 1;
    }
}

pub(crate) struct Value(Due);

impl Value {
    pub(crate) fn id(&self) -> usize {
        self.0.index
    }
}

impl Clone for Value {
    fn clone(&self) -> Self {
        self.0.ledger.value()
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        self.0.happen();
    }
}

/// An error, or the payload of a panic.
pub(crate) struct Fault {
    due: Due,
    /// For a branch of `race_ok`: whether another has succeeded.
    pub(crate) is_tolerated: Option<Arc<AtomicBool>>,
}

impl Drop for Fault {
    fn drop(&mut self) {
        if self.due.ledger.dues.lock().unwrap()[self.due.index].1 == 0 {
            self.due.happen();
            if !self.is_tolerated.as_ref().is_some_and(|it| it.load(SeqCst)) {
                self.due.ledger.unreported.fetch_add(1, SeqCst);
            }
        }
    }
}

impl Fault {
    pub(crate) fn see(&self) {
        self.due.happen();
    }

    pub(crate) fn panic(self) -> ! {
        resume_unwind(Box::new(self))
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fault {}", self.due.index)
    }
}
