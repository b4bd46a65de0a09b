//! The options of the commands that read recordings.

use std::{path::PathBuf, time::Duration};

use clap::{ArgGroup, Args, ValueEnum};

use super::{
    selection::Excerpt,
    values::{self, PlainFormat},
};
use crate::query::Price;

#[derive(Args)]
pub struct ReplayArguments {
    /// A recording, or the directory of `serve --record-dir`
    pub file: PathBuf,
    #[command(flatten)]
    pub excerpt: Excerpt,
}

#[derive(Args, Default)]
pub struct Presentation {
    /// [default: what the extension of --output says, or else text]
    #[arg(short, long)]
    pub format: Option<ReportFormat>,
    /// Write the results here; - is standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The price of one GPU for an hour, such as 2.50 or 2.50EUR, to give stalls in money
    #[arg(long, value_name = "PRICE", value_parser = values::price)]
    pub gpu_cost: Option<Price>,
}

impl Presentation {
    pub fn format(&self) -> ReportFormat {
        let extension = self.output.as_ref().and_then(|path| path.extension()?.to_str());
        let implied = extension.and_then(|extension| ReportFormat::from_str(extension, true).ok());
        self.format.or(implied).unwrap_or(ReportFormat::Text)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    /// One file that needs no network
    #[value(alias = "htm")]
    Html,
}

#[derive(Args, Default)]
pub struct Sharing {
    /// Replace every name and address by an alias, except what identifies hardware to its vendor
    #[arg(long)]
    pub redact: bool,
}

#[derive(Args, Default)]
pub struct ReportArguments {
    /// A recording from each node, or directories of them
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub presentation: Presentation,
    #[command(flatten)]
    pub sharing: Sharing,
    #[command(flatten)]
    pub excerpt: Excerpt,
}

#[derive(Args)]
pub struct CompareArguments {
    /// The recording that the others are held against
    pub baseline: PathBuf,
    /// With three or more numbers of workers among them, the runs are also plotted as a sweep
    #[arg(value_name = "OTHER", required = true)]
    pub others: Vec<PathBuf>,
    #[command(flatten)]
    pub presentation: Presentation,
    #[command(flatten)]
    pub sharing: Sharing,
    #[command(flatten)]
    pub excerpt: Excerpt,
}

#[derive(Args)]
#[command(group(ArgGroup::new("limits").required(true).multiple(true)))]
pub struct CheckArguments {
    /// A recording from each node, or directories of them
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// The longest read p99 on any device, mount or peer, such as 5ms
    #[arg(long, value_name = "TIME", group = "limits", value_parser = values::latency)]
    pub max_p99: Option<Duration>,
    /// The most of a job's time that storage and the network may cost, such as 10%
    #[arg(long, value_name = "SHARE", group = "limits", value_parser = values::share)]
    pub max_stall: Option<f64>,
    /// A recording, or a directory of them, that this one may not be worse than
    #[arg(long, value_name = "FILE", group = "limits")]
    pub baseline: Option<PathBuf>,
    /// By how much it may be worse all the same
    #[arg(long, value_name = "SHARE", default_value = "10%", requires = "baseline", value_parser = values::tolerance)]
    pub tolerance: f64,
    /// How to print the findings
    #[arg(short, long, default_value = "text")]
    pub format: PlainFormat,
    #[command(flatten)]
    pub excerpt: Excerpt,
}

#[derive(Args)]
pub struct ExportArguments {
    /// A recording, or the directory of `serve --record-dir`. Tables take one from each node
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// What to make of it
    #[arg(short, long)]
    pub format: ExportFormat,
    /// Write the results here; - is standard output. Tables take a folder
    #[arg(short, long, value_name = "FILE|FOLDER")]
    pub output: Option<PathBuf>,
    /// Let the fio job write too. It then overwrites the contents of TARGET, and refuses a device
    #[arg(long)]
    pub writes: bool,
    #[command(flatten)]
    pub sharing: Sharing,
    #[command(flatten)]
    pub excerpt: Excerpt,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ExportFormat {
    /// A job file that repeats the I/O on the file or device in $TARGET
    Fio,
    /// A trace for Perfetto's viewer
    Perfetto,
    /// A folder of tables, for pandas, DuckDB and the like
    Parquet,
    /// The same tables, for a spreadsheet
    Csv,
}
