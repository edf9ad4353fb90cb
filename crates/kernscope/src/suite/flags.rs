//! A suite's command line, which follows nvbench's.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use kernscope_analysis::bench::{Cache, Timing};

use super::axis::Override;
use crate::{Bench, ClockLock, Error, duration};

/// Benchmarks of device work
#[derive(Parser)]
#[command(args_override_self = true)]
pub struct Flags {
    /// List the benchmarks and their axes
    #[arg(short, long)]
    pub list: bool,
    /// Run only this one, by name or number. It can be given again
    #[arg(short, long, value_name = "NAME")]
    pub benchmark: Vec<String>,
    /// Replace an axis's values: N=5, "N=[1,2]", "N=[1:9:2]" or "N[pow2]=[10:20:2]". After -b, for
    /// that benchmark alone
    #[arg(short, long, value_name = "NAME=VALUES")]
    axis: Vec<Override>,
    /// Such as 0, "[0,2]" or all
    #[arg(short, long, visible_alias = "device", default_value = "all")]
    pub devices: String,
    /// Save all samples, for `kernscope diff` and nvbench's scripts. FILE can be stdout
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Save a row for each measurement
    #[arg(long, value_name = "FILE")]
    pub csv: Option<PathBuf>,
    /// Save the tables as Markdown
    #[arg(long, visible_alias = "markdown", value_name = "FILE")]
    pub md: Option<PathBuf>,
    /// kernel-duration, kernel-cycles or host-duration [default: kernel-duration]
    #[arg(long)]
    timing: Option<Timing>,
    /// cold (with L2 emptied), warm or both
    #[arg(long, default_value = "both", value_parser = ["cold", "warm", "both"])]
    cache: String,
    /// The most time for each measurement [default: 2]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<f64>,
    /// Leave out the samples of this much time first [default: 0]
    #[arg(long, value_name = "SECONDS")]
    warm_up: Option<f64>,
    /// [default: 10]
    #[arg(long, value_name = "N")]
    min_samples: Option<usize>,
    /// Stop once the median is known this well [default: 0.5]
    #[arg(long, value_name = "PERCENT")]
    max_noise: Option<f64>,
    /// Call each case once and measure nothing, for use under a profiler
    #[arg(long, visible_alias = "run-once")]
    pub profile: bool,
    /// Set persistence mode while the suite runs. It takes root
    #[arg(long, visible_alias = "persistence-mode", value_name = "0|1", value_parser = clap::builder::BoolishValueParser::new())]
    pub pm: Option<bool>,
    /// Lock the clocks while the suite runs. It takes root
    #[arg(long, visible_alias = "lock-gpu-clocks", value_name = "base|max|reset")]
    pub lgc: Option<ClockLock>,
    /// Print no tables and no progress
    #[arg(short, long)]
    pub quiet: bool,
    /// Run only the benchmarks whose names contain this
    pub filter: Option<String>,
    /// Cargo passes it.
    #[arg(long = "bench", hide = true)]
    _from_cargo: bool,
    /// For each of `axis`, the place in `benchmark` of the one that it follows.
    #[arg(skip)]
    scopes: Vec<Option<usize>>,
}

impl Flags {
    pub fn from_words(words: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let matches: ArgMatches = Self::command().try_get_matches_from(words)?;
        let places = |flag| matches.indices_of(flag).into_iter().flatten();
        let scope = |axis| {
            places("benchmark").take_while(|&benchmark| benchmark < axis).count().checked_sub(1)
        };
        Ok(Self {
            scopes: places("axis").map(scope).collect(),
            ..Self::from_arg_matches(&matches)?
        })
    }

    /// Those that follow that `-b`, or come before any.
    pub fn overrides(&self, scope: Option<usize>) -> impl Iterator<Item = &Override> {
        self.axis
            .iter()
            .zip(&self.scopes)
            .filter(move |(_, its)| **its == scope)
            .map(|(axis, _)| axis)
    }

    pub fn caches(&self) -> Vec<Cache> {
        self.cache.parse().map_or(Cache::ALL.into(), |only| vec![only])
    }

    pub fn apply_to(&self, bench: &mut Bench) -> Result<(), Error> {
        bench.timing = self.timing.unwrap_or(bench.timing);
        bench.timeout = self.timeout.map_or(Ok(bench.timeout), duration)?;
        bench.warm_up = self.warm_up.map_or(Ok(bench.warm_up), duration)?;
        bench.min_samples = self.min_samples.unwrap_or(bench.min_samples);
        bench.max_noise = self.max_noise.map_or(bench.max_noise, |percent| percent / 100.0);
        bench.validate()
    }
}
