//! Benchmarks over axes and devices, with a command line.

mod axis;
mod case;
mod flags;
mod output;
mod plan;

use std::ffi::OsString;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use axis::Axis;
pub use axis::IntoAxisValue;
pub use case::Case;
use flags::Flags;
use kernscope_analysis::bench::{Api, AxisValue, Cache, CaseResult, Results, Timing};
use kernscope_analysis::printable;
use output::Output;
pub use output::{Format, save};

use crate::{Bench, Device, Error, Failure, Outcome, Setting, Target};

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;

type Function<'a> = Box<dyn FnMut(&mut Case) -> Result<(), Failure> + 'a>;

/// A `cargo bench` harness, for a target with `harness = false`.
///
/// ```no_run
/// use kernscope::{Case, Failure, Subject, Suite};
///
/// # fn launch_copy<T>(_: u64) {}
/// fn copy<T>(case: &mut Case) -> Result<(), Failure> {
///     let count: u64 = case.int("N");
///     let subject = Subject::new(|| launch_copy::<T>(count));
///     Ok(case.run(subject.bytes(2 * count * size_of::<T>() as u64))?)
/// }
///
/// fn main() -> std::process::ExitCode {
///     let mut suite = Suite::cuda();
///     suite.add_typed("copy", kernscope::types!(copy: T = [u8, f32])).pow2_axis("N", [20, 24]);
///     suite.main()
/// }
/// ```
pub struct Suite<'a> {
    /// What the flags start from.
    pub bench: Bench,
    /// Asked between cases. Once it says yes, the results so far are shown and saved.
    pub is_interrupted: Box<dyn Fn() -> bool + 'a>,
    api: Option<Api>,
    benchmarks: Vec<Benchmark<'a>>,
}

pub struct Benchmark<'a> {
    name: String,
    axes: Vec<Axis>,
    function: Function<'a>,
}

/// A generic function at each combination of its types. [`types!`](crate::types) makes it.
pub struct Typed<O> {
    pub axes: &'static [&'static str],
    pub instances: Vec<Instance<O>>,
}

/// The names of the types, and the function for them.
pub type Instance<O> = (&'static [&'static str], fn(&mut Case) -> O);

/// `types!(function: T = [f32, f64])`, or with two axes, `types!(convert: In = [u8], Out = [f32])`.
#[macro_export]
macro_rules! types {
    ($function:ident: $axis:ident = [$($type:ty),+ $(,)?]) => {
        $crate::Typed {
            axes: &[stringify!($axis)],
            instances: vec![$((&[stringify!($type)], $function::<$type>)),+],
        }
    };
    ($function:ident: $axis:ident = [$($type:ty),+ $(,)?], $second:ident = $others:tt) => {
        $crate::Typed {
            axes: &[stringify!($axis), stringify!($second)],
            instances: [$($crate::types!(@row $function, $type, $others)),+].concat(),
        }
    };
    (@row $function:ident, $first:ty, [$($type:ty),+ $(,)?]) => {{
        let row: Vec<$crate::Instance<_>> =
            vec![$((&[stringify!($first), stringify!($type)], $function::<$first, $type>)),+];
        row
    }};
}

impl Benchmark<'_> {
    pub fn axis(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item: IntoAxisValue>,
    ) -> &mut Self {
        let values = values.into_iter().map(IntoAxisValue::into_axis_value).collect();
        self.axes.push(Axis { name: name.into(), values });
        self
    }

    pub fn pow2_axis(&mut self, name: &str, exponents: impl IntoIterator<Item = u32>) -> &mut Self {
        self.axis(name, exponents.into_iter().map(AxisValue::Pow2))
    }
}

impl<'a> Suite<'a> {
    /// Each case runs on every CUDA device, unless the flags choose.
    pub fn cuda() -> Self {
        Self::new(Some(Api::Cuda))
    }

    /// Each case runs on every HIP device, unless the flags choose.
    pub fn hip() -> Self {
        Self::new(Some(Api::Hip))
    }

    /// Each case runs on every Level Zero device, unless the flags choose, and makes its own lists.
    pub fn level_zero() -> Self {
        Self::new(Some(Api::LevelZero))
    }

    /// Each case makes a queue for [`Case::device`], and sets it as its bench's target.
    pub fn opencl() -> Self {
        Self::new(Some(Api::OpenCl))
    }

    pub fn host() -> Self {
        let bench =
            Bench { target: Target::host(), timing: Timing::HostDuration, ..Bench::default() };
        Self { bench, ..Self::new(None) }
    }

    fn new(api: Option<Api>) -> Self {
        Self {
            bench: Bench::default(),
            is_interrupted: Box::new(|| false),
            api,
            benchmarks: Vec::new(),
        }
    }

    /// `function` is called for each case: it allocates, and then calls [`Case::run`] or [`Case::skip`].
    pub fn add<O: Outcome>(
        &mut self,
        name: &str,
        mut function: impl FnMut(&mut Case) -> O + 'a,
    ) -> &mut Benchmark<'a> {
        let function: Function = Box::new(move |case| function(case).into_result());
        self.benchmarks.push_mut(Benchmark { name: name.into(), axes: Vec::new(), function })
    }

    pub fn add_typed<O: Outcome + 'a>(
        &mut self,
        name: &str,
        Typed { axes, instances }: Typed<O>,
    ) -> &mut Benchmark<'a> {
        let all = instances.clone();
        let benchmark = self.add(name, move |case| {
            let chosen = Vec::from_iter(axes.iter().map(|axis| case.text(axis)));
            let (_, function) =
                all.iter().find(|(types, _)| *types == chosen).expect("every combination is there");
            function(case)
        });
        for (at, axis) in axes.iter().enumerate() {
            let mut seen = std::collections::HashSet::new();
            let types =
                instances.iter().map(|(types, _)| types[at]).filter(|name| seen.insert(*name));
            benchmark.axis(axis, types.map(|name| AxisValue::Type(name.into())));
        }
        benchmark
    }

    /// Runs as the command line says.
    pub fn main(self) -> ExitCode {
        ExitCode::from(self.run(std::env::args_os()))
    }

    /// `words` start with the program's name. The status is 1 if a case failed, and 2 for bad flags.
    pub fn run(mut self, words: impl IntoIterator<Item = OsString>) -> u8 {
        let flags = match Flags::from_words(words) {
            Ok(flags) => flags,
            Err(error) => {
                let _ = error.print();
                return error.exit_code() as u8;
            }
        };
        let outcome = if flags.list { Ok(self.list()) } else { self.run_all(&flags) };
        outcome.unwrap_or_else(|error| {
            complain(&error.to_string());
            if matches!(error, Error::BadOption(_)) { BAD_USAGE } else { FAILED }
        })
    }

    fn list(&self) -> u8 {
        let mut out = io::stdout().lock();
        for (index, benchmark) in self.benchmarks.iter().enumerate() {
            let _ = writeln!(out, "{index}  {}", printable(&benchmark.name));
            for Axis { name, values } in &benchmark.axes {
                let values = Vec::from_iter(values.iter().map(ToString::to_string)).join(", ");
                let _ = writeln!(out, "     {}", printable(&format!("{name} = {values}")));
            }
        }
        0
    }

    fn run_all(&mut self, flags: &Flags) -> Result<u8, Error> {
        flags.apply_to(&mut self.bench)?;
        let planned = plan::benchmarks(&self.benchmarks, flags).map_err(Error::BadOption)?;
        if planned.is_empty() {
            // Cargo gives its filter to every target, and another may have the match.
            complain("no benchmark is selected");
            return Ok(0);
        }
        let (devices, mut output) = (plan::devices(self.api, &flags.devices)?, Output::new(flags)?);
        let mut results = Results::new(Vec::new());
        let _settings = change_settings(&devices, flags, &mut results.environment.settings)?;
        let caches = if self.api.is_some() { flags.caches() } else { vec![Cache::Warm] };
        let total = devices.len() * planned.iter().map(plan::Planned::count).sum::<usize>();
        for plan in &planned {
            let (benchmark, first) = (&mut self.benchmarks[plan.index], results.cases.len());
            let points = devices
                .iter()
                .flat_map(|device| (0..plan.count()).map(move |number| (device.as_ref(), number)));
            for (device, number) in points.take_while(|_| !(self.is_interrupted)()) {
                let result = CaseResult {
                    benchmark: benchmark.name.clone(),
                    axes: plan.point(number),
                    device: device.map_or(0, |device| device.facts.index),
                    ..CaseResult::default()
                };
                output.progress(results.cases.len() + 1, total, &result);
                let case = Case {
                    bench: self.bench.clone(),
                    device,
                    caches: &caches,
                    only_once: flags.profile,
                    result,
                };
                results.cases.push(run_case(&mut benchmark.function, case));
            }
            output.table(&results.cases[first..]);
        }
        output.save(&results)?;
        Ok(if results.cases.iter().any(|case| case.failed.is_some()) { FAILED } else { 0 })
    }
}

/// A failure, even a panic, costs only its own case.
fn run_case(function: &mut Function, mut case: Case) -> CaseResult {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        if let Some(device) = case.device {
            let index = device.facts.index;
            match device.facts.api {
                Some(Api::Cuda) => {
                    case.bench.target = device.set_active().map(|()| Target::cuda(index))?
                }
                Some(Api::Hip) => {
                    case.bench.target = device.set_active().map(|()| Target::hip(index))?
                }
                Some(Api::LevelZero) => case.bench.target = Target::level_zero(index),
                Some(Api::OpenCl) | None => {}
            }
        }
        function(&mut case)
    }));
    let result = case.result;
    let failed = match outcome {
        Ok(Ok(())) if result.measurements.is_empty() && result.skipped.is_none() => {
            "it neither ran nor skipped".into()
        }
        Ok(Ok(())) => return result,
        Ok(Err(error)) => error.to_string(),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            format!(
                "it panicked: {}",
                text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default()
            )
        }
    };
    CaseResult { failed: Some(failed), skipped: None, measurements: Vec::new(), ..result }
}

fn change_settings(
    devices: &[Option<Device>],
    flags: &Flags,
    described: &mut Vec<String>,
) -> Result<Vec<Setting>, Error> {
    described
        .extend(flags.pm.map(|on| format!("persistence mode {}", if on { "on" } else { "off" })));
    described.extend(flags.lgc.map(|lock| format!("clock lock {lock:?}").to_lowercase()));
    let change = |device: &Device| {
        [
            flags.pm.map(|on| device.set_persistence(on)),
            flags.lgc.map(|lock| device.lock_clocks(lock)),
        ]
    };
    devices.iter().flatten().flat_map(change).flatten().collect()
}

fn complain(message: &str) {
    let _ = writeln!(io::stderr(), "kernscope: {}", printable(message));
}
