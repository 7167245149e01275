//! Printing the values, as a table or as JSON lines.

use std::io::{Result, Write};

use crate::workloads::Workload;

const SUBJECT: &str = "coscope";

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) value: f64,
}

pub(crate) fn json(out: &mut impl Write, workload: &Workload, rows: &[Row]) -> Result<()> {
    let workload = workload.name;
    rows.iter().try_for_each(|Row { name, value }| {
        writeln!(out, r#"{{"workload":"{workload}","impl":"{name}","value":{value:.1}}}"#)
    })
}

pub(crate) fn heading(out: &mut impl Write) -> Result<()> {
    writeln!(
        out,
        "The ratio is the best Rust peer's value over coscope's; ref: rows are context.\n"
    )?;
    line(out, ["workload", "impl", "value", "unit", "best peer", "ratio", "target", "met"])
}

pub(crate) fn table(out: &mut impl Write, workload: &Workload, rows: &[Row]) -> Result<()> {
    let unit = workload.unit.label();
    for row in rows {
        let value = format!("{:.1}", row.value);
        match best_peer(rows).filter(|_| row.name == SUBJECT) {
            Some(best) => {
                let ratio = best.value / row.value;
                let met = if ratio >= workload.target { "yes" } else { "NO" };
                let (ratio, target) = (format!("{ratio:.2}"), format!("{:.2}", workload.target));
                line(out, [workload.name, row.name, &value, unit, best.name, &ratio, &target, met])?
            }
            None => line(out, ["", row.name, &value, unit, "", "", "", ""])?,
        }
    }
    Ok(())
}

fn best_peer(rows: &[Row]) -> Option<&Row> {
    let peers = rows.iter().filter(|row| row.name != SUBJECT && !row.name.starts_with("ref:"));
    peers.min_by(|a, b| a.value.total_cmp(&b.value))
}

fn line(out: &mut impl Write, cells: [&str; 8]) -> Result<()> {
    let [workload, name, value, unit, best, ratio, target, met] = cells;
    let text =
        format!("{workload:19}{name:23}{value:>11} {unit:8}{best:15}{ratio:>7}{target:>8}  {met}");
    writeln!(out, "{}", text.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_peer_is_neither_coscope_nor_a_reference() {
        let rows = [("coscope", 2.0), ("ref:inline", 1.0), ("slow", 9.0), ("fast", 4.0)];
        let rows = rows.map(|(name, value)| Row { name, value });
        assert_eq!(best_peer(&rows).unwrap().name, "fast");
    }
}
