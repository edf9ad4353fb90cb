//! The options of `run` that ask for more than the trace.

use anyhow::{bail, ensure};
use clap::{Args, ValueEnum};

use kernscope_format::Nanos;

#[derive(Args, Default)]
pub struct Ranges {
    /// Change what is recorded of Kokkos: no-kernels, no-fences, no-copies, no-regions, no-memory,
    /// copy-names, copy-sizes, global-fences
    #[arg(long, value_delimiter = ',', value_name = "SWITCHES")]
    pub kokkos: Vec<kernscope::KokkosSwitch>,
    /// Record a range for each PyTorch operator
    #[arg(long)]
    pub torch_ops: bool,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Counters and hot lines")]
pub struct Counters {
    /// Read hardware counters: of every kernel at full speed, or with =exact, of the launches that
    /// --kernel, --skip and --count choose, one at a time
    #[arg(long, value_enum, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "sampled")]
    counters: Option<CounterMode>,
    /// Sample where in their code kernels wait, and why, for `kernscope source`
    #[arg(long)]
    pub hotspots: bool,
    /// The time between samples, up to 10ms [default: 500us for --counters, for --hotspots
    /// 32us on NVIDIA and 1ms on AMD]
    #[arg(long, value_name = "TIME", value_parser = super::length)]
    period: Option<Nanos>,
    /// Exact mode passes over the first N matching launches of each process
    #[arg(long, value_name = "N")]
    pub skip: Option<u64>,
    /// Exact mode measures N launches in each process [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Exact mode measures these instead; `kernscope metrics` lists them
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    pub metrics: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum CounterMode {
    Sampled,
    Exact,
}

/// What to record besides the trace.
#[derive(Clone, Copy)]
pub enum Wanted {
    Sampled { period: Nanos },
    Exact,
    Hotspots { period: Option<Nanos> },
}

impl Counters {
    pub fn for_hotspots(hotspots: bool) -> Self {
        Self { hotspots, ..Self::default() }
    }
    pub fn wanted(&self) -> anyhow::Result<Option<Wanted>> {
        let period = |usual, least| {
            let period = self.period.unwrap_or(Nanos::from_micros(usual));
            let is_possible =
                (Nanos::from_micros(least)..=Nanos::from_millis(10)).contains(&period);
            ensure!(
                is_possible,
                "--period must be from {least}us to 10ms; decoding cannot keep up with less"
            );
            Ok(period)
        };
        let wanted = match (self.counters, self.hotspots) {
            (Some(_), true) => bail!(
                "the GPU cannot give --counters and --hotspots at once. Record a run of each, and \
                 show them together with `kernscope report DIR1 DIR2`"
            ),
            // Decoding a sample of the counters takes about 100 µs of one core.
            (Some(CounterMode::Sampled), _) => Some(Wanted::Sampled { period: period(500, 200)? }),
            (Some(CounterMode::Exact), _) => Some(Wanted::Exact),
            (None, true) => {
                Some(Wanted::Hotspots { period: self.period.map(|_| period(0, 4)).transpose()? })
            }
            (None, false) => None,
        };
        let is_exact = matches!(wanted, Some(Wanted::Exact));
        let chooses = self.skip.is_some() || self.count.is_some() || !self.metrics.is_empty();
        ensure!(is_exact || !chooses, "--skip, --count and --metrics need --counters=exact");
        ensure!(
            self.period.is_none() || (wanted.is_some() && !is_exact),
            "--period needs plain --counters, or --hotspots"
        );
        Ok(wanted)
    }
}
