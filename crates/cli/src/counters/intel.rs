//! Intel's counters, which Level Zero streams whatever API the program uses.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kernscope_format::{Counter, Device, Nanos, Sample, Sampling, Time};
use kernscope_vendor::Error;
use kernscope_vendor::level_zero::{self, Streamer};

use super::sampler::{Gpu, Sampler, Vendor};
use super::tiles::Tiles;

const SET_VARIABLE: &str = "KERNSCOPE_METRIC_SET";
/// Set to 1, for a program that gives its work to the tiles of a device and not to the whole.
const TILES_VARIABLE: &str = "KERNSCOPE_SUB_DEVICES";
const USUAL_SET: &str = "ComputeBasic";
/// Each by its names in three generations.
const ACTIVE: [&str; 3] = ["EuActive", "XveActive", "XVE_ACTIVE"];
const STALL: [&str; 3] = ["EuStall", "XveStall", "XVE_STALL"];
const OCCUPANCY: [&str; 3] =
    ["EuThreadOccupancy", "XveThreadOccupancy", "XVE_THREADS_OCCUPANCY_ALL"];
const READ: [&str; 2] = ["GPU_MEMORY_BYTE_READ", "GtiReadThroughput"];
const WRITTEN: [&str; 2] = ["GPU_MEMORY_BYTE_WRITE", "GtiWriteThroughput"];

/// The clocks are matched by the quickest of so many reads that had a new report.
const MATCHING_READS: usize = 20;
const MATCHING_POLL: Duration = Duration::from_micros(50);
const MATCHING_LIMIT: Nanos = Nanos::from_millis(2000);
/// A longer step from one report's time to the next is a wrap of the timer.
const LONGEST_STEP_NS: f64 = 60e9;

fn explained(error: Error) -> anyhow::Error {
    anyhow!(
        "{error}. Install Intel's metrics-discovery and metrics-library, stop any other profiler, and run \
         `sysctl dev.i915.perf_stream_paranoid=0` or `sysctl dev.xe.observation_paranoid=0`."
    )
}

pub fn gpus() -> Result<Vec<Gpu>> {
    let gpu = |(ordinal, own): (u32, level_zero::Device)| {
        let device = Device { name: own.name.clone(), key: own.uuid.clone(), ..Device::default() };
        Gpu { ordinal, device, has_others: false, vendor: Vendor::Intel(own) }
    };
    let (mut all, by_tile) =
        (Vec::new(), std::env::var_os(TILES_VARIABLE).is_some_and(|it| it == "1"));
    for device in level_zero::Device::all().map_err(explained)? {
        let tiles = if by_tile { device.tiles().map_err(explained)? } else { Vec::new() };
        all.extend(if tiles.is_empty() { vec![device] } else { tiles });
    }
    Ok((0..).zip(all).map(gpu).collect())
}

pub fn sampler(device: &level_zero::Device, period: Nanos) -> Result<Box<dyn Sampler>> {
    let start = |it: &level_zero::Device| Ok(Box::new(Streamed::start(it, period)?) as _);
    match &device.tiles().map_err(explained)?[..] {
        [] => start(device),
        tiles => Ok(Box::new(Tiles::new(tiles.iter().map(start).collect::<Result<_>>()?))),
    }
}

/// Where a report has each metric.
struct Places {
    time: usize,
    length: usize,
    active: usize,
    stall: usize,
    occupancy: Option<usize>,
    read: Option<usize>,
    written: Option<usize>,
}

struct Streamed {
    streamer: Streamer,
    places: Places,
    period: Nanos,
    /// The latest report's time as the GPU gave it.
    latest: Option<f64>,
    /// Its end, on a clock that does not wrap.
    elapsed: Nanos,
    /// When that clock was at zero.
    origin: Time,
    stopped: Time,
}

impl Places {
    fn new(streamer: &Streamer) -> Option<Self> {
        let find = |names: &[&str]| {
            names.iter().find_map(|name| streamer.metrics.iter().position(|it| it.name == *name))
        };
        let bytes = |names| find(names).filter(|&at| streamer.metrics[at].unit == "bytes");
        Some(Self {
            time: find(&["QueryBeginTime"])?,
            length: find(&["GpuTime"])?,
            active: find(&ACTIVE)?,
            stall: find(&STALL)?,
            occupancy: find(&OCCUPANCY),
            read: bytes(&READ),
            written: bytes(&WRITTEN),
        })
    }

    /// In the order of [`Counter::ALL`].
    fn values(&self, report: &[f64]) -> [f64; Counter::COUNT] {
        let at = |place: Option<usize>| place.map_or(0.0, |place| report[place]);
        let (active, stall) = (report[self.active] / 100.0, report[self.stall] / 100.0);
        [active + stall, active, 0.0, at(self.occupancy) / 100.0, at(self.read), at(self.written)]
    }
}

impl Streamed {
    fn start(device: &level_zero::Device, period: Nanos) -> Result<Self> {
        let wanted = std::env::var(SET_VARIABLE).unwrap_or(USUAL_SET.into());
        let sets = device.metric_sets().map_err(explained)?;
        let set = sets.iter().find(|set| set.name == wanted).with_context(|| {
            let names = Vec::from_iter(sets.iter().map(|set| set.name.as_str())).join(", ");
            format!("it has no metric set {wanted:?}. {SET_VARIABLE} takes one of: {names}.")
        })?;
        let streamer = device.stream(set, period.0 as u32).map_err(explained)?;
        let places = Places::new(&streamer).with_context(|| {
            format!("its metric set {wanted:?} lacks times, or the active and stall percentages.")
        })?;
        let mut new = Self {
            streamer,
            places,
            period,
            latest: None,
            elapsed: Nanos(0),
            origin: Time(0),
            stopped: Time::MAX,
        };
        new.origin = new.find_origin()?;
        Ok(new)
    }

    /// A report is read a little after it ends. The report's fit of the clocks finds the rest.
    fn find_origin(&mut self) -> Result<Time> {
        let (began, mut origins) = (Time::now(), Vec::new());
        while origins.len() < MATCHING_READS && Time::now() - began < MATCHING_LIMIT {
            if !self.take()?.is_empty() {
                origins.push(Time::now().0.saturating_sub(self.elapsed.0));
            }
            std::thread::sleep(MATCHING_POLL);
        }
        ensure!(!origins.is_empty(), "it gives no samples. Stop any other profiler.");
        Ok(Time(origins.into_iter().fold(u64::MAX, u64::min)))
    }
}

impl Sampler for Streamed {
    fn sampling(&self) -> Sampling {
        let Places { occupancy, read, written, .. } = self.places;
        let has = [true, true, false, occupancy.is_some(), read.is_some(), written.is_some()];
        let counters = Counter::ALL.into_iter().filter(|&it| has[it as usize]).collect();
        Sampling { period: self.period, counters }
    }

    fn take(&mut self) -> Result<Vec<Sample>> {
        let mut samples = Vec::new();
        for report in
            self.streamer.read().map_err(explained)?.chunks_exact(self.streamer.metrics.len())
        {
            let (time, length) = (report[self.places.time], report[self.places.length]);
            let step = self.latest.replace(time).map(|latest| time - latest);
            // The first report may reach far back, and so only sets the clock.
            let Some(step) = step else { continue };
            self.elapsed +=
                Nanos(if (0.0..LONGEST_STEP_NS).contains(&step) { step } else { length } as u64);
            let (length, values) = (Nanos(length as u64), self.places.values(report));
            let start = self.origin + (self.elapsed - length);
            if length > Nanos(0) && start < self.stopped && values.iter().all(|it| it.is_finite()) {
                samples.push(Sample::new(start, length, values));
            }
        }
        Ok(samples)
    }

    fn until(&self) -> Time {
        self.origin + self.elapsed
    }

    fn stop(&mut self) {
        self.stopped = Time::now();
    }
}
