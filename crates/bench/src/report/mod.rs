//! Printing the values, in each format.

mod chart;
mod compare;
mod markdown;
mod table;

use std::io::Write;

use anyhow::{Result, ensure};

use crate::record::Record;
use crate::wide::Feature;
use crate::workloads::Workload;
use compare::{Headline, Wide};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Table,
    Json,
    Markdown,
    Chart,
}

/// Prints the table and JSON as values arrive, and the other formats at the end.
pub(crate) struct Report<W> {
    out: W,
    format: Format,
    started: bool,
    headlines: Vec<Headline>,
    wides: Vec<Wide>,
}

impl<W: Write> Report<W> {
    pub(crate) fn new(out: W, format: Format) -> Self {
        Self { out, format, started: false, headlines: Vec::new(), wides: Vec::new() }
    }

    pub(crate) fn add_workload(
        &mut self,
        workload: &'static Workload,
        records: Vec<Record>,
    ) -> Result<()> {
        self.begin_rows(&records)?;
        if let Some(headline) = Headline::of(workload, records)? {
            if self.format == Format::Table {
                table::headline(&mut self.out, &headline)?;
            }
            self.headlines.push(headline);
        }
        Ok(())
    }

    pub(crate) fn add_feature(&mut self, feature: &Feature, records: Vec<Record>) -> Result<()> {
        self.begin_rows(&records)?;
        for wide in Wide::of(feature.name, &records)? {
            if self.format == Format::Table {
                table::wide(&mut self.out, &wide)?;
            }
            self.wides.push(wide);
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        ensure!(self.started, "no value matches these names and options");
        match self.format {
            Format::Json => {}
            Format::Table => table::summary(&mut self.out, &self.headlines, &self.wides)?,
            Format::Markdown => markdown::write(&mut self.out, &self.headlines, &self.wides)?,
            Format::Chart => {
                ensure!(!self.headlines.is_empty(), "the chart needs a headline workload");
                chart::write(&mut self.out, &self.headlines)?;
            }
        }
        Ok(())
    }

    /// Prints what needs no comparison: the table's heading, or the JSON.
    fn begin_rows(&mut self, records: &[Record]) -> Result<()> {
        for record in records {
            match self.format {
                Format::Json => writeln!(self.out, "{}", serde_json::to_string(record)?)?,
                Format::Table if !self.started => table::heading(&mut self.out)?,
                _ => {}
            }
            self.started = true;
        }
        Ok(())
    }
}
