//! The arguments of `diff`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

/// Compare two saved benchmark results
///
/// The exit status is 0 if nothing is slower, 3 if something is, 5 if a case has gone or
/// failed, and 4 if one is inconclusive.
#[derive(Args)]
pub struct Diff {
    /// A file of results, or a folder with one for each process that was run
    pub before: PathBuf,
    /// The same, after the change
    pub after: PathBuf,
    /// How much times may differ and be the same
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percentage)]
    pub threshold: f64,
    /// The standard deviation to expect between processes [default: 0.5 on a GPU, else 5]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    pub process_noise: Option<f64>,
    #[arg(long, value_enum, default_value_t)]
    pub format: DiffFormat,
}

/// As a fraction.
pub(super) fn percentage(text: &str) -> Result<f64, &'static str> {
    let number =
        text.trim().trim_end_matches('%').parse().ok().filter(|n| (0.0..=1000.0).contains(n));
    number.map(|percent: f64| percent / 100.0).ok_or("give a percentage, such as 2.5")
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum DiffFormat {
    #[default]
    Table,
    Markdown,
    Json,
    Csv,
}
