//! The command line.

mod diff;
mod extras;
mod selection;
mod windows;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use diff::percentage;
pub use diff::{Diff, DiffFormat};
pub use extras::{Counters, Ranges, Wanted};
use kernscope::Api;
use kernscope_analysis::Selection;
use regex_lite::Regex;
pub use selection::Choice;
pub use selection::Part;
pub use windows::{Windows, length};

const CONTEXT_LINES: u32 = 2;

#[derive(Parser)]
#[command(name = "kernscope", version, about)]
pub struct Arguments {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a program, record its device work and print the summary to stderr
    Run(Box<Run>),
    Start(crate::control::Start),
    Stop(crate::control::Stop),
    Top(crate::top::Arguments),
    /// Show a recorded run
    Report(Report),
    /// Show the source lines and instructions at which kernels spend their time
    Source(Source),
    Html(crate::html::Arguments),
    Export(crate::export::Arguments),
    Diff(Diff),
    /// List every device, with its limits, peaks and state
    Devices(Devices),
    /// List the metrics that `run --counters=exact --metrics` takes
    Metrics(Metrics),
    /// Try tracing, counters and PC sampling on each device, and name the fix for each failure
    Doctor(Doctor),
    /// Print the script that makes a shell complete these commands
    Completions {
        shell: Shell,
    },
    /// Print the path of the agent, to name it in KOKKOS_TOOLS_LIBS without `run`
    Agent,
    /// Profile a built-in workload on the best device present
    Demo(Demo),
    #[command(hide = true)]
    DemoWorkload(Workload),
    #[command(hide = true)]
    KnownKernel(KnownKernel),
    #[command(hide = true)]
    CounterHelper,
    #[command(hide = true)]
    LoadRocm {
        library: PathBuf,
    },
    #[command(hide = true)]
    Witness,
}

pub fn complete(shell: Shell) -> anyhow::Result<()> {
    let all = Arguments::command();
    // The generator would offer the hidden commands too.
    let shown = all.get_subcommands().filter(|it| !it.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("kernscope").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "kernscope", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub destination: Destination,
    /// Print no summary
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub ranges: Ranges,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub windows: Windows,
    #[command(flatten)]
    pub counters: Counters,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args, Default)]
pub struct Source {
    /// A directory made by `kernscope run --hotspots`
    #[arg(value_name = "DIR")]
    pub directory: PathBuf,
    /// Show only the kernels whose name or symbol matches this regular expression
    #[arg(value_name = "KERNEL", value_parser = Regex::new)]
    pub kernel: Option<Regex>,
    /// Put each line's instructions under it
    #[arg(short, long, group = "listing")]
    pub instructions: bool,
    /// List every instruction in order, also of kernels with no samples
    #[arg(short = 'D', long, group = "listing")]
    pub disassemble: bool,
    /// List each sampled address with its count for every stall reason
    #[arg(short = 'P', long, group = "listing")]
    pub samples: bool,
    /// How many lines to show around a hot one
    #[arg(short = 'C', long, default_value_t = CONTEXT_LINES, value_name = "N")]
    pub context: u32,
    /// How many kernels to show [default: 5 as a table, else all]
    #[arg(short = 'n', long, value_name = "N")]
    pub top: Option<usize>,
    #[arg(long, value_enum, default_value_t)]
    pub format: PlainFormat,
    #[command(flatten)]
    part: Part,
}

impl Source {
    pub fn of(directory: PathBuf) -> Self {
        Self { directory, context: CONTEXT_LINES, ..Self::default() }
    }
    pub fn selection(&self) -> Selection {
        Selection { kernel: self.kernel.clone(), name_width: 60, ..self.part.selection() }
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
    /// A second run of the same program, so that one gives counters and the other hot lines
    #[arg(value_name = "DIR2")]
    pub second: Option<PathBuf>,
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
    /// Kokkos, NVTX and kernscope ranges, each with its host and device time
    Tree,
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
    /// The tree as Teuchos's StackedTimer prints it
    StackedTimer,
    /// Each range's total as Teuchos's TimeMonitor prints it
    TimeMonitor,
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
    /// Also show the counting kernel's hot lines
    #[arg(long)]
    pub hotspots: bool,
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
    Hip,
    Opencl,
    Cpu,
}
