//! Timers, device facts and a benchmark harness for CUDA, HIP and OpenCL.
//!
//! Times come from the device's own record of each kernel, so they hold no launch overhead and
//! take a few milliseconds to get. The library links no vendor library, and works beside any
//! bindings.
//!
//! ```no_run
//! # fn main() -> Result<(), kernscope::Error> {
//! # fn launch_old() {}
//! # fn launch_new() {}
//! use kernscope::{Bench, Subject};
//!
//! let bench = Bench::default();
//! let measurement = bench.run(Subject::new(launch_old).bytes(32 << 20))?;
//! println!("{}", measurement.median());
//! println!("{}", bench.compare(launch_old, launch_new)?.ratio.verdict);
//! # Ok(()) }
//! ```
//!
//! - [`Bench`] measures or compares a [`Subject`] on a [`Target`].
//! - [`Suite`] repeats benchmarks over axes and devices, as a `cargo bench` harness.
//! - [`KernelTimer`] is a stopwatch for kernels.
//! - [`Device`] has a device's facts, state and settings.
//! - [`Range`] names a part of a program for the profiler.
//! - [`Profile`] records a part of the program as a run.
//! - [`Agent`] switches recording in a program under `kernscope run`, and [`Libraries`] unpacks the
//!   agent for a launcher.

mod agent;
mod aids;
mod bench;
mod device;
mod error;
mod event;
mod libraries;
mod profile;
mod range;
mod spirv;
mod suite;
mod target;
mod timer;
mod watch;

pub use agent::Agent;
#[doc(hidden)]
pub use aids::MemoryReader;
pub use bench::{Bench, Outcome, Subject, duration};
pub use device::{ClockLock, Device, Setting, Status};
pub use error::{Error, Failure};
pub use kernscope_analysis::bench::{
    Api, AxisValue, Cache, CaseResult, Comparison, CounterSupport, Counts, DeviceFacts,
    Environment, Flag, FlagKind, Measurement, Precision, Rates, Ratio, Refusal, Results, Sample,
    Seconds, Source, Summary, Timing, Verdict, quantile,
};
pub use kernscope_format::{KokkosSwitch, Nanos};
pub use kernscope_render::bench::{comparison as describe_comparison, measurement as describe};
pub use libraries::{AGENT_VARIABLE, Libraries};
pub use profile::{Profile, Recorded};
pub use range::{Range, mark, switch_kokkos};
pub use suite::{Benchmark, Case, Format, Instance, IntoAxisValue, Suite, Typed, save};
pub use target::Target;
pub use timer::{KernelTimer, Reading};
