//! Accounts for every cleanup, in memory that follows only those still to run.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Result, ensure};

#[derive(Default)]
pub(super) struct Ledger(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    armed: u64,
    open: BTreeSet<u64>,
    repeated: u64,
}

impl Ledger {
    /// Expects one more cleanup, which passes the result to [`ran`](Self::ran).
    pub(super) fn arm(&self) -> u64 {
        let entries = &mut *self.entries();
        entries.armed += 1;
        entries.open.insert(entries.armed);
        entries.armed
    }

    pub(super) fn ran(&self, entry: u64) {
        let entries = &mut *self.entries();
        entries.repeated += u64::from(!entries.open.remove(&entry));
    }

    pub(super) fn open(&self) -> usize {
        self.entries().open.len()
    }

    pub(super) fn check(&self) -> Result<()> {
        let Entries { armed, open, repeated } = &*self.entries();
        ensure!(open.is_empty(), "{} of {armed} cleanups never ran", open.len());
        ensure!(*repeated == 0, "{repeated} of {armed} cleanups ran again");
        println!("{armed} cleanups ran exactly once");
        Ok(())
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

#[cfg(test)]
mod tests {
    use super::Ledger;

    #[test]
    fn only_exactly_one_run_passes() {
        let ledger = Ledger::default();
        let entry = ledger.arm();
        assert!(ledger.check().is_err());
        ledger.ran(entry);
        assert!(ledger.check().is_ok());
        ledger.ran(entry);
        assert!(ledger.check().is_err());
    }
}
