//! Ratios and flags, from which every format is printed.

use anyhow::{Context, Result, ensure};

use crate::record::{Record, SUBJECT};
use crate::workloads::Workload;

/// How many times its cost at the next smaller size an operation may take.
pub(super) const GROWTH_LIMIT: f64 = 1.5;

pub(super) struct Headline {
    pub(super) workload: &'static Workload,
    pub(super) records: Vec<Record>,
    pub(super) subject: Record,
    pub(super) best: Record,
}

impl Headline {
    /// `None` if the workload was not measured.
    pub(super) fn of(workload: &'static Workload, records: Vec<Record>) -> Result<Option<Self>> {
        if records.is_empty() {
            return Ok(None);
        }
        ensure_one_run(&records)?;
        let missing = |what| format!("{} has no value for {what}", workload.name);
        let subject = records.iter().find(|record| record.name == SUBJECT);
        let subject = subject.with_context(|| missing(SUBJECT))?.clone();
        let best = best_peer(&records).with_context(|| missing("a peer"))?.clone();
        Ok(Some(Self { workload, records, subject, best }))
    }

    pub(super) fn ratio(&self) -> f64 {
        self.best.value / self.subject.value
    }

    pub(super) fn is_met(&self) -> bool {
        self.ratio() >= self.workload.target
    }
}

pub(super) fn best_peer<'a>(records: impl IntoIterator<Item = &'a Record>) -> Option<&'a Record> {
    records.into_iter().filter(|record| record.is_peer()).min_by(|a, b| a.value.total_cmp(&b.value))
}

/// A feature at one size, with one number of workers, on one host.
pub(super) struct Wide {
    pub(super) subject: Record,
    pub(super) peer: Record,
    /// Only if it is over the limit.
    pub(super) growth: Option<Growth>,
}

/// Cost for one operation, over that at the next smaller size.
pub(super) struct Growth {
    pub(super) subject: f64,
    pub(super) peer: f64,
}

impl Wide {
    pub(super) fn of(feature: &str, records: &[Record]) -> Result<Vec<Self>> {
        ensure_one_run(records)?;
        let mut subjects: Vec<_> = records.iter().filter(|each| each.name == SUBJECT).collect();
        let series = |record: &Record| (record.host.map(|host| host as u8), record.workers);
        subjects.sort_by_key(|record| (series(record), record.size));
        let mut rows: Vec<Self> = Vec::new();
        for subject in subjects {
            let alike = |it: &&Record| (it.size, it.workers) == (subject.size, subject.workers);
            let peer = best_peer(records.iter().filter(alike));
            let peer = peer.with_context(|| format!("{feature} lacks a value for its peer"))?;
            let smaller = rows.last().filter(|row| series(&row.subject) == series(subject));
            let growth = smaller.map(|smaller| Growth {
                subject: subject.value / smaller.subject.value,
                peer: peer.value / smaller.peer.value,
            });
            let growth = growth.filter(|growth| growth.subject > GROWTH_LIMIT);
            rows.push(Self { subject: subject.clone(), peer: peer.clone(), growth });
        }
        Ok(rows)
    }

    pub(super) fn ratio(&self) -> f64 {
        self.peer.value / self.subject.value
    }

    pub(super) fn is_slower(&self) -> bool {
        self.ratio() < 1.0
    }
}

/// Times from different runs cannot be compared.
fn ensure_one_run(records: &[Record]) -> Result<()> {
    let case = |record: &Record| (record.size, record.workers, record.host);
    for (index, record) in records.iter().enumerate() {
        let Record { workload, name, .. } = record;
        let repeats =
            records[..index].iter().any(|it| it.name == *name && case(it) == case(record));
        ensure!(!repeats, "{workload} has two values for {name}; give the output of one run");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wide::Host;

    #[test]
    fn the_best_peer_is_neither_coscope_nor_a_reference() {
        let rows = [("coscope", 2.0), ("ref:inline", 1.0), ("slow", 9.0), ("go", 4.0)];
        let rows = rows.map(|(name, value)| Record::new("tree", name, value));
        assert_eq!(best_peer(&rows).unwrap().name, "go");
    }

    #[test]
    fn each_host_is_flagged_against_the_one_peer_and_its_own_smaller_size() {
        let (pool, tokio) = (Some(Host::Pool), Some(Host::Tokio));
        let records = [
            (SUBJECT, pool, 1000, 16.0),
            (SUBJECT, pool, 10, 10.0),
            (SUBJECT, tokio, 10, 30.0),
            (SUBJECT, tokio, 1000, 45.0),
            ("mpsc", None, 10, 20.0),
            ("mpsc", None, 1000, 50.0),
        ]
        .map(|(name, host, size, value)| Record {
            host,
            size: Some(size),
            ..Record::new("bounded", name, value)
        });
        let rows = Wide::of("bounded", &records).unwrap();
        let flags = |row: Wide| (row.is_slower(), row.growth.map(|by| (by.subject, by.peer)));
        let flags: Vec<_> = rows.into_iter().map(flags).collect();
        assert_eq!(flags, [(false, None), (false, Some((1.6, 2.5))), (true, None), (false, None)]);
    }
}
