//! The results as Markdown tables.

use std::collections::BTreeSet;
use std::io::{Result, Write};

use super::compare::{GROWTH_LIMIT, Headline, Wide, best_peer};
use crate::record::Record;

const LANGUAGES: [&str; 2] = ["kotlin", "go"];

pub(super) fn write(out: &mut impl Write, headlines: &[Headline], wides: &[Wide]) -> Result<()> {
    if !headlines.is_empty() {
        headline_table(out, headlines)?;
    }
    if !headlines.is_empty() && !wides.is_empty() {
        writeln!(out)?;
    }
    if !wides.is_empty() {
        wide_table(out, wides)?;
    }
    Ok(())
}

fn headline_table(out: &mut impl Write, headlines: &[Headline]) -> Result<()> {
    let heading =
        "Workload | One operation | coscope | Best Rust peer | Kotlin | Go | Ratio | Target";
    writeln!(out, "| {heading} |\n|---|---|--:|--:|--:|--:|--:|--:|")?;
    for headline in headlines {
        let Headline { workload, records, subject, .. } = headline;
        let rust = best_peer(records.iter().filter(|record| !LANGUAGES.contains(&&*record.name)));
        let [kotlin, go] = LANGUAGES.map(|name| records.iter().find(|record| record.name == name));
        let value = |record: &Record| figure(record.value);
        let cells = [
            format!("`{}`", workload.name),
            workload.operation.into(),
            value(subject),
            rust.map(|peer| format!("{} {}", peer.name, value(peer))).unwrap_or_default(),
            kotlin.map(value).unwrap_or_default(),
            go.map(value).unwrap_or_default(),
            ratio(headline.ratio(), !headline.is_met()),
            workload.target.to_string(),
        ];
        writeln!(out, "| {} |", cells.join(" | "))?;
    }
    Ok(())
}

/// A line for each feature, host and size, and a column for each number of workers.
fn wide_table(out: &mut impl Write, wides: &[Wide]) -> Result<()> {
    let counts: BTreeSet<_> = wides.iter().filter_map(|wide| wide.subject.workers).collect();
    writeln!(
        out,
        "Each cell is coscope's nanoseconds for one operation, then tokio's value over coscope's. Bold \
         is slower than\ntokio, and ↑ is over {GROWTH_LIMIT} times the cost at the next smaller size.\n"
    )?;
    write!(out, "| Feature | Tokio idiom | Host | Size |")?;
    for &count in &counts {
        write!(out, " {count} worker{} |", if count == 1 { "" } else { "s" })?;
    }
    writeln!(out, "\n|---|---|---|--:|{}", "--:|".repeat(counts.len()))?;

    let same_series = |a: &Wide, b: &Wide| {
        a.subject.workload == b.subject.workload && a.subject.host == b.subject.host
    };
    for series in wides.chunk_by(same_series) {
        let Wide { subject: Record { workload, host, .. }, peer, .. } = &series[0];
        let host = host.map(|host| host.to_string()).unwrap_or_default();
        for size in series.iter().map(|wide| wide.subject.size).collect::<BTreeSet<_>>() {
            let shown = size.map(grouped).unwrap_or_default();
            write!(out, "| `{workload}` | `{}` | {host} | {shown} |", peer.name)?;
            for &count in &counts {
                let here =
                    |it: &&Wide| (it.subject.size, it.subject.workers) == (size, Some(count));
                write!(out, " {} |", series.iter().find(here).map(cell).unwrap_or_default())?;
            }
            writeln!(out)?;
        }
    }
    Ok(())
}

fn cell(wide: &Wide) -> String {
    let grows = if wide.growth.is_some() { " ↑" } else { "" };
    format!("{}{grows} ({})", figure(wide.subject.value), ratio(wide.ratio(), wide.is_slower()))
}

fn ratio(ratio: f64, bold: bool) -> String {
    let mark = if bold { "**" } else { "" };
    format!("{mark}{ratio:.2}{mark}")
}

fn figure(value: f64) -> String {
    if value < 100.0 { format!("{value:.1}") } else { grouped(value.round() as u64) }
}

fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
