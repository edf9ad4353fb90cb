//! The arguments of `diff`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use kernscope_analysis::{Bound, Selection};
use regex_lite::Regex;

/// Compare two runs, or two saved benchmark results
///
/// The exit status is 0 if nothing is slower, 3 if something is, 5 if the program or a benchmark's
/// case has failed or gone, and 4 if the noise leaves it open.
#[derive(Args)]
pub struct Diff {
    /// A run or a file of results, or a folder of several
    pub before: PathBuf,
    /// The same, after the change
    pub after: PathBuf,
    /// How much times may differ and be the same
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percentage)]
    pub threshold: f64,
    /// The standard deviation to expect between processes [default: for runs, 1 on a GPU, else 25;
    /// for results, 0.5 and 5]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    pub process_noise: Option<f64>,
    #[arg(long, value_enum, default_value_t)]
    pub format: DiffFormat,
    #[command(flatten)]
    pub of_runs: OfRuns,
}

#[derive(Args)]
#[command(next_help_heading = "For runs")]
pub struct OfRuns {
    /// A change of less than this share of the run's time is negligible [default: 0.5]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    pub min_share: Option<f64>,
    /// Leave out what is launched earlier: a time or a percentage in BEFORE, as for `report`. The
    /// other runs lose the same share of their launches
    #[arg(long, value_name = "TIME")]
    from: Option<Bound>,
    /// Leave out what is launched from then on
    #[arg(long, visible_alias = "until", value_name = "TIME")]
    to: Option<Bound>,
    /// Count only this device, by its number in the report
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// Compare only the kernels whose name or symbol matches
    #[arg(short, long, value_name = "REGEX", value_parser = Regex::new)]
    kernel: Option<Regex>,
    /// How many rows each table lists, the changed ones first [default: 15]
    #[arg(short = 'n', long, value_name = "N")]
    pub top: Option<usize>,
}

impl OfRuns {
    pub fn selection(&self) -> Selection {
        let &Self { from, to, device, .. } = self;
        Selection { from, to, device, kernel: self.kernel.clone(), ..Selection::default() }
    }

    pub fn is_used(&self) -> bool {
        let Self { min_share, from, to, device, kernel, top } = self;
        min_share.is_some()
            || from.or(*to).is_some()
            || device.or(*top).is_some()
            || kernel.is_some()
    }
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
