//! Puts a run's samples down to the rows of a report.

use std::ops::Range;

use foldhash::HashMap;
use kernscope_format::{Counter, Nanos, Run, Time};
use serde::Serialize;

use super::census::{Census, Scope};
use super::figures::{Counters, Estimate, Figure, Missing, Reading};
use super::fit::{Fit, TRIALS, normal};
use super::lanes::Lanes;
use super::stretches::{self, Kept, Origin};
use super::unknowns::Unknowns;
use crate::devices::Devices;

/// Student's t for 95% and that many trials.
const DEVIATIONS: f64 = 2.04;
/// No fit shows what a counter itself miscounts: so much of its value, and of its range.
const RELATIVE_ERROR: f64 = 0.005;
const ABSOLUTE_ERROR: f64 = 0.0003;
/// Nor does it show just where one call's counts end and the next one's begin, if they are this near.
const EDGE_ERROR_NS: f64 = 500.0;
const NEIGHBOURING_NS: f64 = 10e3;
/// A share that may be further off than this says nothing.
const WIDEST_MARGIN: f64 = 0.25;

/// Each may take 300 MB.
const MOST_THREADS: usize = 8;

/// How the counters of one device were sampled.
#[derive(Clone, Debug, Serialize)]
pub struct SamplingRow {
    pub period_ns: Nanos,
    pub peak_bytes_per_second: Option<u64>,
    /// What was added to the samples' times to match the records', midway through the run.
    pub clock_offset_ns: i64,
    pub kernel_ns: Nanos,
    /// The part of that which no sample covers.
    pub unsampled_kernel_ns: Nanos,
    /// Periods in which the device worked and no record says so, and the bytes that they moved.
    pub unexplained_ns: Nanos,
    pub unexplained_bytes: u64,
}

/// The sampled time of an origin's calls at one unknown.
#[derive(Clone, Copy, Default)]
struct Part {
    unknown: u32,
    time: f64,
    shared_time: f64,
    pooled_spread: f64,
    /// How far its rates are from its neighbours', summed over both edges of its calls.
    contrast: Lanes,
}

pub struct SampledDevice {
    pub index: usize,
    pub row: SamplingRow,
    counters: Vec<Counter>,
    bytes_per_nanosecond: f64,
    fit: Option<Fit>,
    parts: Vec<(Origin, Part)>,
}

impl SampledDevice {
    /// Those of the `wanted` devices that were sampled.
    pub fn all(run: &Run, devices: &Devices, wanted: &[usize], window: &Range<Time>) -> Vec<Self> {
        if run.processes.iter().all(|process| process.sampling.is_none()) {
            return Vec::new();
        }
        let fit = |part: &[usize]| {
            Vec::from_iter(
                part.iter().filter_map(|&device| Self::new(run, devices, device, window.clone())),
            )
        };
        std::thread::scope(|scope| {
            let parts = wanted.chunks(wanted.len().div_ceil(MOST_THREADS).max(1));
            let threads: Vec<_> = parts.map(|part| scope.spawn(move || fit(part))).collect();
            threads
                .into_iter()
                .flat_map(|thread| {
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect()
        })
    }

    fn new(run: &Run, devices: &Devices, device: usize, window: Range<Time>) -> Option<Self> {
        let samples_it = |&index: &usize| {
            let process = &run.processes[index];
            process.sampling.is_some()
                && process.devices.keys().any(|&id| devices.find(process, id) == Some(device))
        };
        let samplers: Vec<_> = (0..run.processes.len()).filter(samples_it).collect();
        let sampler = &run.processes[*samplers.first()?];
        let (sampling, peak) =
            (sampler.sampling.as_ref()?, sampler.devices.values().next()?.peak_bytes_per_second);
        let scope = Scope { run, devices, device, samplers, window };
        let census = Census::take(&scope);
        let most = census.most_bytes_per_nanosecond;
        // A peak that the samples exceed is wrong, and no share of it is given.
        let peak = peak.filter(|&peak| peak as f64 / 1e9 * 1.02 > most);
        let bytes_per_nanosecond = peak.map_or(2.0 * most.max(1.0), |peak| peak as f64 / 1e9);
        let kept = stretches::keep(&scope, &census, bytes_per_nanosecond);
        let unknowns = Unknowns::choose(&kept.stretches, &census, sampling.period.0 as f64);
        let middle = (census.span.start.0 as f64).midpoint(census.span.end.0 as f64);
        let fit = Fit::new(&kept, &unknowns);
        Some(Self {
            index: device,
            row: SamplingRow {
                period_ns: sampling.period,
                peak_bytes_per_second: peak,
                clock_offset_ns: kept.clock.around(middle).at(middle) as i64,
                kernel_ns: census.kernel_time,
                unsampled_kernel_ns: census.unsampled_kernel_time,
                unexplained_ns: kept.unexplained_time,
                unexplained_bytes: kept.unexplained_bytes as u64,
            },
            counters: sampling.counters.clone(),
            bytes_per_nanosecond,
            parts: fit.as_ref().map_or(Vec::new(), |fit| parts(&kept, &unknowns, fit)),
            fit,
        })
    }
}

fn parts(kept: &Kept, unknowns: &Unknowns, fit: &Fit) -> Vec<(Origin, Part)> {
    let mut parts = HashMap::<_, Part>::default();
    for (stretch, places) in kept.stretches.iter().zip(&unknowns.places) {
        let ((from, until), line) = (stretch.bounds(), kept.clock.around(stretch.middle()));
        let calls = &stretch.calls;
        let contrast_before = |index: usize| match (1..calls.len()).contains(&index) {
            true if (calls[index].start - calls[index - 1].end).abs() < NEIGHBOURING_NS => {
                let [a, b] = [index - 1, index].map(|at| fit.rates[places[at].unknown as usize]);
                (a - b).map(f64::abs)
            }
            _ => Lanes::ZERO,
        };
        for (index, (call, place)) in calls.iter().zip(places).enumerate() {
            let time = call.end.min(until + line.at(until)) - call.start.max(from + line.at(from));
            if time > 0.0 && call.is_selected {
                let part = parts.entry((call.origin, place.unknown)).or_default();
                (part.unknown, part.pooled_spread) = (place.unknown, place.pooled_spread);
                part.time += time;
                part.contrast += contrast_before(index) + contrast_before(index + 1);
                part.shared_time += if call.is_shared() { time } else { 0.0 };
            }
        }
    }
    let mut parts: Vec<_> = parts.into_iter().map(|((origin, _), part)| (origin, part)).collect();
    parts.sort_by_key(|&(origin, part)| (origin, part.unknown));
    parts
}

/// The parts that make up one row.
#[derive(Default)]
pub struct Mixture<'a>(Vec<(&'a SampledDevice, &'a Fit, Part)>);

/// `row_of` is `None` for what the report leaves out.
pub fn mixtures(
    devices: &[SampledDevice],
    row_of: impl Fn(Origin) -> Option<u32>,
) -> HashMap<u32, Mixture<'_>> {
    let mut mixtures = HashMap::<_, Mixture>::default();
    for (device, fit) in devices.iter().filter_map(|device| Some((device, device.fit.as_ref()?))) {
        for (row, part) in device.parts.iter().filter_map(|&(of, part)| Some((row_of(of)?, part))) {
            mixtures.entry(row).or_default().0.push((device, fit, part));
        }
    }
    mixtures
}

impl Mixture<'_> {
    /// Bytes are for a call of `mean_ns`.
    pub fn reading(&self, mean_ns: f64) -> Result<Reading, Missing> {
        let sum = |of: fn(&Part) -> f64| self.0.iter().map(|(_, _, part)| of(part)).sum::<f64>();
        let time = sum(|part| part.time);
        let is_shared = sum(|part| part.shared_time) > time / 2.0;
        let mean = |rates: &dyn Fn(&Fit) -> &Vec<Lanes>| {
            let add = |sum, (_, fit, part): &(_, &Fit, Part)| {
                sum + rates(fit)[part.unknown as usize] * (part.time / time)
            };
            self.0.iter().fold(Lanes::ZERO, add)
        };
        let pooled = sum(|part| (part.pooled_spread * part.time).powi(2)).sqrt() / time;
        let rates = mean(&|fit| &fit.rates);
        // A pool's ceiling is its mean's, and does not bind a small member.
        let ceiling = mean(&|fit| &fit.ceilings).map(|ceiling| ceiling + DEVIATIONS * pooled);
        let mut random = fastrand::Rng::with_seed(1);
        let contrast = self.0.iter().fold(Lanes::ZERO, |sum, (_, _, part)| sum + part.contrast);
        let doubt = rates.map(|rate| (RELATIVE_ERROR * rate + ABSOLUTE_ERROR).hypot(pooled));
        let doubt = doubt.zip(contrast * (EDGE_ERROR_NS / time), f64::hypot);
        let trial = |index: usize| {
            mean(&|fit| &fit.trials[index]) + doubt.map(|doubt| doubt * normal(&mut random))
        };
        let trials: Vec<_> = (0..TRIALS).map(trial).collect();

        let estimate = |figure: Figure| {
            let value = figure.of(rates);
            let squares = trials.iter().map(|&error| (figure.of(rates + error) - value).powi(2));
            let margin = DEVIATIONS * (squares.sum::<f64>() / TRIALS as f64).sqrt();
            let most = if figure.rises() { figure.of(ceiling).min(1.0) } else { 1.0 };
            let value = value.clamp(0.0, 1.0);
            let high = (value + margin).min(most).max(value);
            (margin.min(most) <= WIDEST_MARGIN).then_some(Estimate {
                value,
                low: (value - margin).max(0.0),
                high,
            })
        };
        let is_there = |figure: &Figure| {
            self.0.iter().all(|(device, ..)| {
                figure.needs().iter().all(|counter| device.counters.contains(counter))
                    && (*figure != Figure::Bandwidth || device.row.peak_bytes_per_second.is_some())
            })
        };
        let scales = self.0.iter().map(|(device, _, part)| device.bytes_per_nanosecond * part.time);
        let most_bytes = scales.sum::<f64>() / time * mean_ns;
        let mut counters = Counters::default();
        for figure in Figure::ALL.into_iter().filter(is_there) {
            let unit = if figure.is_bytes() { most_bytes } else { 100.0 };
            match estimate(figure) {
                Some(share) => _ = counters.0.insert(figure.key().into(), share.scaled(unit)),
                None if figure == Figure::Idle && is_shared => return Err(Missing::Overlapped),
                None if figure == Figure::Idle => return Err(Missing::TooShort),
                None => {}
            }
        }
        Ok(Reading { counters, is_shared })
    }
}
