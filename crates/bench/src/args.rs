//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::measure::Scale;
use crate::report::Format;
use crate::selection;
use crate::wide::Matrix;
use crate::workloads::Load;

/// Times coscope beside its peers: the headline workloads, then each feature beside what a tokio
/// user would write instead. Lower values are better.
#[derive(Parser)]
pub(crate) struct Args {
    /// Print a JSON object for each value, instead of the table
    #[arg(long, group = "format")]
    json: bool,

    /// Print Markdown tables
    #[arg(long, group = "format")]
    markdown: bool,

    /// Print an SVG chart of the headline ratios
    #[arg(long, group = "format")]
    chart: bool,

    /// Take the values from what --json printed earlier, and run nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["peers", "scale", "budget"])]
    pub(crate) from: Option<PathBuf>,

    /// Run Kotlin and Go after each headline workload, and count them as peers
    #[arg(long)]
    pub(crate) peers: bool,

    /// Multiply each size, and the features' time budget, by X
    #[arg(long, value_name = "X", default_value = "1", allow_negative_numbers = true)]
    pub(crate) scale: Scale,

    /// Run only this implementation of one workload or feature, in this process, and print its value
    #[arg(long = "impl", value_name = "NAME", hide = true)]
    #[arg(conflicts_with_all = ["format", "from", "peers"])]
    pub(crate) alone: Option<String>,

    /// How many runs each median is taken from
    #[arg(long, value_name = "N", default_value = "7", hide = true)]
    pub(crate) runs: NonZeroUsize,

    /// The workloads, features or groups to run; all of them if none is given
    #[arg(value_name = "NAME", value_parser = PossibleValuesParser::new(selection::names()))]
    pub(crate) names: Vec<String>,

    #[command(flatten, next_help_heading = "Programs")]
    pub(crate) load: Load,

    #[command(flatten, next_help_heading = "Features")]
    pub(crate) matrix: Matrix,
}

impl Args {
    pub(crate) fn format(&self) -> Format {
        match self {
            Self { json: true, .. } => Format::Json,
            Self { markdown: true, .. } => Format::Markdown,
            Self { chart: true, .. } => Format::Chart,
            _ => Format::Table,
        }
    }
}
