//! The table for a terminal.

use std::io::{Result, Write};

use super::compare::{GROWTH_LIMIT, Growth, Headline, Wide};
use crate::record::{Record, SUBJECT};
use crate::workloads::Unit;

pub(super) fn heading(out: &mut impl Write) -> Result<()> {
    writeln!(
        out,
        "The ratio is the best peer's value over coscope's; ref: rows are context.\n\
         MISSED: under its target. SLOWER: than tokio. \
         GROWS: over {GROWTH_LIMIT} times the cost at the next smaller size.\n"
    )?;
    let measured = ["workload", "impl", "workers", "size", "value", "unit"];
    line(
        out,
        measured.map(String::from),
        ["best peer", "value", "ratio", "target", "flags"].map(String::from),
    )
}

pub(super) fn headline(out: &mut impl Write, headline: &Headline) -> Result<()> {
    let Headline { workload, subject, best, records } = headline;
    let flags = if headline.is_met() { "" } else { "MISSED" };
    let verdict = compared(best, headline.ratio(), workload.target, flags);
    line(out, measured(workload.name, subject, workload.unit), verdict)?;
    let mut others = records.iter().filter(|record| record.name != SUBJECT);
    others.try_for_each(|other| line(out, measured("", other, workload.unit), Default::default()))
}

pub(super) fn wide(out: &mut impl Write, wide: &Wide) -> Result<()> {
    let mut flags = String::from(if wide.is_slower() { "SLOWER " } else { "" });
    if let Some(Growth { subject, peer }) = wide.growth {
        flags += &format!("GROWS x{subject:.1} (peer x{peer:.1})");
    }
    let verdict = compared(&wide.peer, wide.ratio(), 1.0, &flags);
    line(out, measured(&wide.subject.workload, &wide.subject, Unit::Nanos), verdict)
}

pub(super) fn summary(out: &mut impl Write, headlines: &[Headline], wides: &[Wide]) -> Result<()> {
    writeln!(out)?;
    if !headlines.is_empty() {
        let missed = headlines.iter().filter(|headline| !headline.is_met()).count();
        writeln!(out, "Headline workloads: {}, missed: {missed}", headlines.len())?;
    }
    if !wides.is_empty() {
        let slower = wides.iter().filter(|wide| wide.is_slower()).count();
        let growing = wides.iter().filter(|wide| wide.growth.is_some()).count();
        writeln!(out, "Feature rows: {}, slower: {slower}, growing: {growing}", wides.len())?;
    }
    Ok(())
}

fn measured(workload: &str, record: &Record, unit: Unit) -> [String; 6] {
    [
        workload.into(),
        record.host.map_or(record.name.clone(), |host| format!("{} ({host})", record.name)),
        record.workers.map(|workers| workers.to_string()).unwrap_or_default(),
        record.size.map(|size| size.to_string()).unwrap_or_default(),
        format!("{:.1}", record.value),
        unit.label().into(),
    ]
}

fn compared(peer: &Record, ratio: f64, target: f64, flags: &str) -> [String; 5] {
    let value = format!("{:.1}", peer.value);
    [peer.name.clone(), value, format!("{ratio:.2}"), format!("{target:.2}"), flags.into()]
}

fn line(out: &mut impl Write, measured: [String; 6], compared: [String; 5]) -> Result<()> {
    let [workload, name, workers, size, value, unit] = measured;
    let [peer, its_value, ratio, target, flags] = compared;
    let text = format!(
        "{workload:20}{name:21}{workers:>7}{size:>9}{value:>12} {unit:8}\
         {peer:17}{its_value:>11}{ratio:>8}{target:>7}  {flags}"
    );
    writeln!(out, "{}", text.trim_end())
}
