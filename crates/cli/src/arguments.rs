//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use kernscope::Api;
use kernscope_analysis::{Bound, Grouping, Order, Selection};
use kernscope_format::{Nanos, Time};
use regex_lite::Regex;

#[derive(Parser)]
#[command(name = "kernscope", version, about)]
pub struct Arguments {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a program, record its device work and print the summary to stderr
    Run(Run),
    /// Show a recorded run
    Report(Report),
    /// Compare two saved benchmark results
    ///
    /// The exit status is 0 if nothing is slower, 3 if something is, 5 if a case has gone or
    /// failed, and 4 if one is inconclusive.
    Diff(Diff),
    /// List every device, with its limits, peaks and state
    Devices(Devices),
    /// List the metrics that `run --counters=exact --metrics` takes
    Metrics(Metrics),
    /// Try tracing, counters and PC sampling on each device, and name the fix for each failure
    Doctor(Doctor),
    /// Profile a built-in workload on the best device present
    Demo(Demo),
    #[command(hide = true)]
    DemoWorkload(Workload),
    #[command(hide = true)]
    KnownKernel(KnownKernel),
    #[command(hide = true)]
    CounterHelper,
    #[command(hide = true)]
    Witness,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub destination: Destination,
    /// Print no summary
    #[arg(short, long)]
    pub quiet: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub counters: Counters,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Counters")]
pub struct Counters {
    /// Read hardware counters: of every kernel at full speed, or with =exact, of the launches that
    /// --kernel, --skip and --count choose, one at a time
    #[arg(long, value_enum, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "sampled")]
    counters: Option<CounterMode>,
    /// The time between samples, from 200us to 10ms [default: 500us]
    #[arg(long, value_name = "TIME", value_parser = period)]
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
pub enum CounterMode {
    Sampled,
    Exact,
}

impl Counters {
    pub fn mode(&self) -> anyhow::Result<Option<CounterMode>> {
        let chooses = self.skip.is_some() || self.count.is_some() || !self.metrics.is_empty();
        let is = |mode| self.counters == Some(mode);
        anyhow::ensure!(
            !chooses || is(CounterMode::Exact),
            "--skip, --count and --metrics need --counters=exact"
        );
        anyhow::ensure!(
            self.period.is_none() || is(CounterMode::Sampled),
            "--period needs plain --counters"
        );
        Ok(self.counters)
    }

    /// Decoding a sample takes about 100 µs of one core.
    pub fn period(&self) -> Nanos {
        self.period.unwrap_or(Nanos::from_micros(500))
    }
}

fn period(text: &str) -> Result<Nanos, &'static str> {
    match text.parse() {
        Ok(Bound::SinceStart(Time(nanos @ 200_000..=10_000_000))) => Ok(Nanos(nanos)),
        _ => Err("give a time from 200us to 10ms; decoding cannot keep up with a shorter one"),
    }
}

#[derive(Args)]
pub struct Metrics {
    /// List only those whose name or description matches
    #[arg(value_name = "REGEX", value_parser = Regex::new)]
    pub pattern: Option<Regex>,
    /// The CUDA device to ask
    #[arg(short, long, default_value_t = 0, value_name = "N")]
    pub device: u32,
    /// A chip such as GH100 or AD102, which need not be here
    #[arg(long, conflicts_with = "device")]
    pub chip: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    pub format: PlainFormat,
}

#[derive(Args)]
pub struct Doctor {
    #[arg(long, value_enum, default_value_t)]
    pub format: PlainFormat,
}

#[derive(Args)]
pub struct KnownKernel {
    pub api: Api,
    pub device: u32,
    #[arg(long)]
    pub pc_sampling: bool,
}

#[derive(Args, Default)]
pub struct Destination {
    /// Where to store the run [default: kernscope-1, kernscope-2, … in this folder]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Replace the run that DIR holds
    #[arg(long, requires = "output")]
    pub overwrite: bool,
    /// Add to the run that DIR holds
    #[arg(long, requires = "output", conflicts_with = "overwrite")]
    pub append: bool,
}

#[derive(Args)]
pub struct Report {
    /// A directory made by `kernscope run`
    #[arg(value_name = "DIR")]
    pub directory: PathBuf,
    /// What to show. As CSV the summary is its kernels; JSON holds all views but the trace
    #[arg(long, value_enum, default_value_t)]
    pub view: View,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum View {
    #[default]
    Summary,
    /// Every kernel
    Kernels,
    /// Each kernel's counters and verdict, by the time that could be won
    Counters,
    /// Copies, memsets and migrations
    Transfers,
    /// The longest idle gaps
    Gaps,
    /// Launches, waits, allocations and loads on the host
    Calls,
    /// Each kernel and transfer in order, with its launch
    Trace,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    /// Active, stall and idle as Intel's cl_gpu_query prints them
    Pti,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Selection")]
pub struct Choice {
    /// Leave out work that starts earlier: a time since the run began (2.5s, 300ms), or a
    /// percentage of the way through its device work (50%)
    #[arg(long, value_name = "TIME")]
    from: Option<Bound>,
    /// Leave out work that starts at or after this time
    #[arg(long, value_name = "TIME")]
    to: Option<Bound>,
    /// List only the kernels whose name or symbol matches
    #[arg(short, long, visible_alias = "filter", value_name = "REGEX", value_parser = Regex::new)]
    pub kernel: Option<Regex>,
    /// Count only this device, by its number in the report
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// Count only this process
    #[arg(long)]
    pid: Option<u32>,
    /// Give a kernel one row for each of these
    #[arg(short, long, value_enum, value_delimiter = ',', value_name = "KEYS")]
    group_by: Vec<GroupKey>,
    /// The order of the kernels [default: gain in the counters view, else total]
    #[arg(short, long, value_enum, value_name = "KEY")]
    sort: Option<SortKey>,
    /// How many kernels and gaps to list [default: 15 and 3 in the summary, else all and 20]
    #[arg(short = 'n', long, value_name = "N")]
    pub top: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum GroupKey {
    Shape,
    Stream,
    Device,
    Process,
}

#[derive(Clone, Copy, ValueEnum)]
enum SortKey {
    Total,
    Calls,
    Median,
    Min,
    Max,
    P99,
    Gain,
    Name,
}

impl Choice {
    /// With the defaults for how much to list.
    pub fn selection(&self, view: View) -> Selection {
        let usual = if view == View::Counters { SortKey::Gain } else { SortKey::Total };
        let by = |key| self.group_by.contains(&key);
        Selection {
            from: self.from,
            to: self.to,
            kernel: self.kernel.clone(),
            device: self.device,
            pid: self.pid,
            grouping: Grouping {
                shape: by(GroupKey::Shape),
                stream: by(GroupKey::Stream),
                device: by(GroupKey::Device),
                process: by(GroupKey::Process),
            },
            order: match self.sort.unwrap_or(usual) {
                SortKey::Total => Order::Total,
                SortKey::Calls => Order::Calls,
                SortKey::Median => Order::Median,
                SortKey::Min => Order::Min,
                SortKey::Max => Order::Max,
                SortKey::P99 => Order::P99,
                SortKey::Gain => Order::Gain,
                SortKey::Name => Order::Name,
            },
            ..Selection::default()
        }
    }
}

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
fn percentage(text: &str) -> Result<f64, &'static str> {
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

#[derive(Args)]
pub struct Devices {
    #[arg(long, value_enum, default_value_t)]
    pub format: PlainFormat,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum PlainFormat {
    #[default]
    Table,
    Json,
}

#[derive(Args)]
pub struct Demo {
    #[command(flatten)]
    pub workload: Workload,
    #[command(flatten)]
    pub destination: Destination,
}

#[derive(Args)]
pub struct Workload {
    /// How many random 64-bit values to make
    #[arg(short = 'n', long, default_value_t = 1 << 24, value_parser = clap::value_parser!(u64).range(1..=1 << 32))]
    pub length: u64,
    /// Count the values above this
    #[arg(short, long, default_value_t = 1 << 63)]
    pub threshold: u64,
    /// The generator's seed
    #[arg(short, long, default_value_t = 1)]
    pub seed: u64,
    /// Which of the backend's devices to use
    #[arg(short, long, default_value_t = 0, value_name = "N")]
    pub device: u32,
    /// What to run on [default: the first of these that has a device]
    #[arg(short, long, value_enum)]
    pub backend: Option<DemoBackend>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DemoBackend {
    Cuda,
    Opencl,
    Cpu,
}
