//! One measured value, which is one line of JSON.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::wide::Host;

pub(crate) const SUBJECT: &str = "coscope";
/// A program has these two values in place of a measured [`SUBJECT`], which is the worse of them.
pub(crate) const IN_CHILD: &str = "ref:coscope-child";
pub(crate) const IN_TASK: &str = "ref:coscope-task";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) workload: String,
    #[serde(rename = "impl")]
    pub(crate) name: String,
    pub(crate) value: f64,
    /// For a feature to which a size applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) size: Option<u64>,
    /// For a feature.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) workers: Option<u16>,
    /// For coscope's side of a feature. The peer's one value serves every host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) host: Option<Host>,
}

impl Record {
    /// Rounds here, so that a report made from the JSON is the one that the run would have printed.
    pub(crate) fn new(workload: &str, name: &str, value: f64) -> Self {
        let (workload, name) = (workload.into(), name.into());
        let value = (value * 100.0).round() / 100.0;
        Self { workload, name, value, size: None, workers: None, host: None }
    }

    pub(crate) fn is_peer(&self) -> bool {
        self.name != SUBJECT && !self.name.starts_with("ref:")
    }
}

pub(crate) fn parse(text: &str) -> Result<Vec<Record>> {
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    lines
        .filter(|(line, _)| !line.trim().is_empty())
        .map(|(line, number)| {
            serde_json::from_str(line).with_context(|| format!("line {number} is not a value"))
        })
        .collect()
}
