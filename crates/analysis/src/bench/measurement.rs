//! The samples of one benchmark, and what they say.

use kernscope_format::Nanos;
use serde::{Deserialize, Serialize};

use super::facts::{DeviceFacts, Precision};
use super::statistics::{Seconds, Sorted, mean, variance};
use super::words;
use crate::units::{counted, percent, rate};

/// Below this share of its nominal clock, a device is throttled or asleep.
const FULL_SPEED: f64 = 0.9;

words! {
    /// What is measured.
    Timing {
        /// The time in which the device ran the work.
        KernelDuration = "kernel-duration",
        /// The SM cycles in which it ran kernels, as time at its nominal clock.
        KernelCycles = "kernel-cycles",
        /// The time on the host, until the device has finished.
        HostDuration = "host-duration",
    }
}

words! {
    /// What the device's last-level cache holds when a sample begins.
    Cache {
        /// None of the body's data.
        Cold = "cold",
        /// Whatever the body's previous call left there.
        Warm = "warm",
    }
}

words! {
    /// Where times come from.
    Source {
        /// The device's own record of each kernel and transfer.
        Records = "records",
        /// Events around the work. They take in idle time, and 3 µs or more of their own.
        Events = "events",
        Counters = "counters",
        Host = "host",
    }
}

words! {
    FlagKind {
        Events = "events",
        Unsettled = "unsettled",
        SlowClock = "slow-clock",
        AbovePeak = "above-peak",
    }
}

/// A reason to take a measurement with care.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flag {
    pub kind: FlagKind,
    pub message: String,
}

/// One call of the body. What its [`Source`] cannot tell is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// What the [`Timing`] measures. From records, it counts overlapping work once.
    pub time_ns: Nanos,
    /// From the start of its first work to the end of its last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span_ns: Option<Nanos>,
    /// Until the body returned.
    pub host_ns: Nanos,
    /// Until the device had finished too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wall_ns: Option<Nanos>,
    /// Kernels and transfers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operations: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles: Option<u64>,
    /// The SMs' clock, as measured soon after.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_hz: Option<u64>,
}

/// What one call of the body does, to be turned into rates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub elements: Option<u64>,
    /// Read and written, in the device's memory.
    pub bytes: Option<u64>,
    pub flops: Option<u64>,
    pub precision: Option<Precision>,
}

/// At the median time. A share of the peak is absent if that is not known.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rates {
    pub elements_per_second: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub share_of_peak_bandwidth: Option<f64>,
    pub flops_per_second: Option<f64>,
    pub share_of_peak_flops: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Summary {
    pub median: Seconds,
    /// The median's 95% interval, from six samples on.
    pub interval: Option<(Seconds, Seconds)>,
    pub mean: Seconds,
    pub stdev: Option<Seconds>,
    pub min: Seconds,
    pub q1: Seconds,
    pub q3: Seconds,
    pub max: Seconds,
    /// This and the rest are medians of the [`Sample`] fields.
    pub span: Option<Seconds>,
    pub host: Seconds,
    pub wall: Option<Seconds>,
    pub operations: Option<f64>,
    pub cycles: Option<f64>,
    pub clock_hz: Option<f64>,
    #[serde(flatten)]
    pub rates: Rates,
}

impl Summary {
    /// The names of [`Self::figures`]. The C header has them in the same order.
    pub const TITLES: &str = "median_s low_s high_s mean_s stdev_s min_s max_s span_s host_s wall_s \
        operations cycles clock_hz elements_per_second bytes_per_second share_of_peak_bandwidth \
        flops_per_second share_of_peak_flops";

    pub fn figures(&self) -> [Option<f64>; 18] {
        let ((low, high), rates) = (self.interval.unzip(), self.rates);
        let plain = |time: Option<Seconds>| time.map(|time| time.0);
        [
            Some(self.median.0),
            plain(low),
            plain(high),
            Some(self.mean.0),
            plain(self.stdev),
            Some(self.min.0),
            Some(self.max.0),
            plain(self.span),
            Some(self.host.0),
            plain(self.wall),
            self.operations,
            self.cycles,
            self.clock_hz,
            rates.elements_per_second,
            rates.bytes_per_second,
            rates.share_of_peak_bandwidth,
            rates.flops_per_second,
            rates.share_of_peak_flops,
        ]
    }

    /// Half the width of the interval, as a fraction of the median.
    pub fn uncertainty(&self) -> Option<f64> {
        self.interval.map(|(low, high)| (high.0 - low.0) / 2.0 / self.median.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Measurement {
    pub timing: Timing,
    pub cache: Cache,
    pub source: Source,
    pub counts: Counts,
    /// Absent if only the host was timed.
    pub device: Option<DeviceFacts>,
    pub flags: Vec<Flag>,
    /// How many earlier samples were left out.
    pub warm_up: usize,
    /// How long it took to measure, after the body's first call.
    pub elapsed_ns: Nanos,
    /// In order. There is at least one.
    pub samples: Vec<Sample>,
}

/// The summary is written for other readers, and worked out afresh by ours.
impl Serialize for Measurement {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Summarised<'a> {
            summary: Summary,
            #[serde(flatten, serialize_with = "Measurement::serialize")]
            measurement: &'a Measurement,
        }
        Summarised { summary: self.summary(), measurement: self }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Measurement {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = Measurement::deserialize(deserializer)?;
        match read.samples.is_empty() || read.samples.iter().any(|s| s.time_ns == Nanos(0)) {
            true => Err(serde::de::Error::custom("a measurement needs samples with times")),
            false => Ok(read),
        }
    }
}

impl Measurement {
    /// Each sample's time, in seconds.
    pub fn times(&self) -> Vec<f64> {
        self.samples.iter().map(|sample| Seconds::from(sample.time_ns).0).collect()
    }

    pub fn median(&self) -> Seconds {
        Seconds(self.sorted().median())
    }

    pub(super) fn sorted(&self) -> Sorted {
        Sorted::new(self.times()).expect("a measurement has samples")
    }

    pub fn summary(&self) -> Summary {
        let (times, sorted) = (self.times(), self.sorted());
        let median_of = |field: &dyn Fn(&Sample) -> Option<u64>| {
            Sorted::new(self.samples.iter().filter_map(field).map(|n| n as f64))
                .map(|all| all.median())
        };
        let time_of = |field: fn(&Sample) -> Option<Nanos>| {
            median_of(&|sample| Some(field(sample)?.0)).map(|nanos| Seconds(nanos / 1e9))
        };
        let [min, q1, median, q3, max] =
            [0.0, 0.25, 0.5, 0.75, 1.0].map(|q| Seconds(sorted.quantile(q)));
        Summary {
            median,
            interval: sorted.median_interval().map(|(low, high)| (Seconds(low), Seconds(high))),
            mean: Seconds(mean(&times)),
            stdev: variance(&times).map(|variance| Seconds(variance.sqrt())),
            min,
            q1,
            q3,
            max,
            span: time_of(|sample| sample.span_ns),
            host: time_of(|sample| Some(sample.host_ns)).unwrap_or_default(),
            wall: time_of(|sample| sample.wall_ns),
            operations: median_of(&|sample| sample.operations.map(u64::from)),
            cycles: median_of(&|sample| sample.cycles),
            clock_hz: median_of(&|sample| sample.clock_hz),
            rates: self.rates(median),
        }
    }

    fn rates(&self, time: Seconds) -> Rates {
        let Counts { elements, bytes, flops, precision } = self.counts;
        let per_second = |count: Option<u64>| Some(count? as f64 / time.0);
        let share = |count, peak: Option<u64>| Some(per_second(count)? / peak? as f64);
        let device = self.device.as_ref();
        let peak_flops = device.and_then(|device| device.peak_flops.get(&precision?).copied());
        Rates {
            elements_per_second: per_second(elements),
            bytes_per_second: per_second(bytes),
            share_of_peak_bandwidth: share(bytes, device.and_then(|d| d.peak_bytes_per_second)),
            flops_per_second: per_second(flops),
            share_of_peak_flops: share(flops, peak_flops),
        }
    }

    /// Whether SMs at `clock_hz` are well below their nominal clock.
    pub fn is_slow(device: &DeviceFacts, clock_hz: u64) -> bool {
        device.clock_hz.is_some_and(|nominal| (clock_hz as f64) < FULL_SPEED * nominal as f64)
    }

    /// Adds the flags that follow from the samples.
    pub fn flag(&mut self, is_settled: bool) {
        let (summary, count) = (self.summary(), counted(self.samples.len() as u64, "sample"));
        let mut add = |kind, message| self.flags.push(Flag { kind, message });
        if !is_settled {
            let known = summary
                .uncertainty()
                .map(|share| format!(", with the median known to ±{}", percent(share)));
            let known = known.unwrap_or_default();
            add(FlagKind::Unsettled, format!("It reached its limit after {count}{known}."));
        }
        let is_slow =
            |clock: &u64| self.device.as_ref().is_some_and(|device| Self::is_slow(device, *clock));
        let slow = self.samples.iter().filter_map(|sample| sample.clock_hz).filter(is_slow);
        if let Some(least) = slow.clone().min() {
            let (slow, least) = (slow.count(), rate(least as f64, "Hz"));
            let message = format!(
                "For {slow} of {count} the device was throttled or locked below its nominal clock, as low as {least}."
            );
            add(FlagKind::SlowClock, message);
        }
        let cached = if self.cache == Cache::Warm {
            "The cache served it"
        } else {
            "Writes may have stayed in the cache"
        };
        for (share, what, cause) in [
            (summary.rates.share_of_peak_bandwidth, "bandwidth", cached),
            (summary.rates.share_of_peak_flops, "rate of operations", "The precision is another"),
        ] {
            if let Some(share) = share.filter(|&share| share > 1.0).map(percent) {
                add(
                    FlagKind::AbovePeak,
                    format!(
                        "The {what} is {share} of the peak. {cause}, or the count is too high."
                    ),
                );
            }
        }
    }
}
