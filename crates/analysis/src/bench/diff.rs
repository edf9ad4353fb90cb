//! Compares results that different processes saved.
//!
//! Samples of one process share its memory layout and the device's state, so their spread says too
//! little about another process. That variation is measured where a side has several processes,
//! and assumed where it has one.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::comparison::{Ratio, Verdict};
use super::measurement::{Cache, Measurement, Source, Timing};
use super::results::Results;
use super::statistics::{Estimate, Seconds, mean, variance};
use super::words;

/// Of any false "faster" or "slower" in a whole diff.
pub const RISK: f64 = 0.05;
/// That of "same" is one-sided, and needs no correction: a false one takes a case that has changed.
pub const RISK_OF_SAME: f64 = 2.0 * RISK;
/// The standard deviation between processes that is assumed: a fraction, and seconds for each
/// kernel. An H200 shows up to 0.3% and 44 ns.
pub const DEVICE_NOISE: (f64, f64) = (0.005, 45e-9);
pub const HOST_NOISE: (f64, f64) = (0.05, 500e-9);
/// The least that is assumed of a median with too few samples for an interval.
const UNKNOWN_NOISE: f64 = 0.05;
/// A change of fewer seconds than this for each kernel counts as none.
pub const LEAST_CHANGE: f64 = 200e-9;

#[derive(Clone, Copy)]
pub struct DiffOptions {
    /// The fraction by which times may differ and be the same.
    pub threshold: f64,
    /// Replaces the assumed variation between processes.
    pub process_noise: Option<f64>,
}

words! {
    /// In order of gravity.
    Outcome {
        Same = "same",
        Faster = "faster",
        Added = "added",
        Inconclusive = "inconclusive",
        /// Its times come from different sources.
        Incomparable = "incomparable",
        /// Measured before, and now absent, skipped or failed.
        Missing = "missing",
        Slower = "slower",
    }
}

#[derive(Debug, Serialize)]
pub struct DiffRow {
    pub case: String,
    pub device: u32,
    pub cache: Cache,
    pub timing: Timing,
    /// The geometric mean of each process's median.
    pub before: Option<Seconds>,
    pub after: Option<Seconds>,
    pub ratio: Option<Ratio>,
    pub outcome: Outcome,
}

#[derive(Debug, Serialize)]
pub struct Diff {
    /// The gravest of the rows'.
    pub outcome: Outcome,
    /// What differs in hardware or software, and what either side has flagged.
    pub notices: Vec<String>,
    pub rows: Vec<DiffRow>,
}

struct Matched<'a> {
    case: String,
    device: u32,
    /// One measurement for each process, before and after.
    sides: [Vec<&'a Measurement>; 2],
}

impl Diff {
    pub fn new(before: &[Results], after: &[Results], options: DiffOptions) -> Self {
        let matched = match_cases([before, after]);
        let compared = matched.iter().filter(|case| case.sides.iter().all(|side| !side.is_empty()));
        // Bonferroni's correction.
        let risk = RISK / compared.count().max(1) as f64;
        let rows: Vec<_> = matched.into_iter().map(|case| row(case, risk, options)).collect();
        let outcome = rows.iter().map(|row| row.outcome).max().unwrap_or(Outcome::Missing);
        Self { outcome, notices: notices([before, after]), rows }
    }
}

fn match_cases(sides: [&[Results]; 2]) -> Vec<Matched<'_>> {
    let (mut places, mut matched) = (HashMap::new(), Vec::new());
    for (side, files) in sides.into_iter().enumerate() {
        for case in files.iter().flat_map(|results| &results.cases) {
            let axes =
                BTreeSet::from_iter(case.axes.iter().map(|(name, value)| (name, value.plain())));
            for measurement in &case.measurements {
                let key = (
                    &case.benchmark,
                    axes.clone(),
                    case.device,
                    measurement.cache,
                    measurement.timing,
                );
                let place = *places.entry(key).or_insert_with(|| {
                    matched.push(Matched {
                        case: case.label(),
                        device: case.device,
                        sides: Default::default(),
                    });
                    matched.len() - 1
                });
                matched[place].sides[side].push(measurement);
            }
        }
    }
    matched
}

fn row(Matched { case, device, sides }: Matched, risk: f64, options: DiffOptions) -> DiffRow {
    let first = sides.iter().flatten().next().expect("a case comes from a measurement");
    let is_comparable = sides.iter().flatten().all(|other| other.source == first.source);
    let [before, after] = sides.each_ref().map(|side| log_time(side, options));
    let ratio = before.zip(after).filter(|_| is_comparable).map(|(before, after)| {
        let least = if is_on_gpu(first) {
            LEAST_CHANGE * operations(first) / before.value.exp()
        } else {
            0.0
        };
        Ratio::of_log(after.minus(before), risk, RISK_OF_SAME, options.threshold.max(least))
    });
    let outcome = match (before, after, ratio.map(|ratio| ratio.verdict)) {
        (None, ..) => Outcome::Added,
        (_, None, _) => Outcome::Missing,
        (.., None) => Outcome::Incomparable,
        (.., Some(Verdict::Same)) => Outcome::Same,
        (.., Some(Verdict::Faster)) => Outcome::Faster,
        (.., Some(Verdict::Slower)) => Outcome::Slower,
        (.., Some(Verdict::Inconclusive)) => Outcome::Inconclusive,
    };
    let [before, after] = [before, after].map(|log| log.map(|log| Seconds(log.value.exp())));
    DiffRow {
        case,
        device,
        cache: first.cache,
        timing: first.timing,
        before,
        after,
        ratio,
        outcome,
    }
}

/// A CPU's OpenCL device is as noisy as the host.
fn is_on_gpu(measurement: &Measurement) -> bool {
    measurement.source != Source::Host
        && measurement.device.as_ref().is_some_and(|device| device.is_gpu)
}

fn operations(measurement: &Measurement) -> f64 {
    measurement.samples[0].operations.unwrap_or(1).into()
}

/// The logarithm of a case's time over all processes.
fn log_time(processes: &[&Measurement], options: DiffOptions) -> Option<Estimate> {
    let first = processes.first()?;
    let logs: Vec<_> = processes.iter().map(|one| one.median().0.ln()).collect();
    let sampling = |one: &&Measurement| {
        let sorted = one.sorted();
        let deviation = match sorted.median_interval() {
            Some((low, high)) => (high / low).ln() / (2.0 * 1.96),
            None => ((sorted.quantile(1.0) / sorted.quantile(0.0)).ln() / 2.0).max(UNKNOWN_NOISE),
        };
        deviation.powi(2)
    };
    let (share, seconds) = if is_on_gpu(first) { DEVICE_NOISE } else { HOST_NOISE };
    let seconds = seconds * operations(first);
    let between = options.process_noise.unwrap_or(share.hypot(seconds / mean(&logs).exp()));
    let assumed = between.powi(2) + mean(&processes.iter().map(sampling).collect::<Vec<_>>());
    let count = logs.len() as f64;
    let assumed = Estimate::known(assumed);
    let one = variance(&logs).map_or(assumed, |seen| assumed.informed(seen, count - 1.0));
    Some(Estimate { value: mean(&logs), variance: one.variance / count, ..one })
}

fn notices(sides: [&[Results]; 2]) -> Vec<String> {
    fn measurements(results: &Results) -> impl Iterator<Item = &Measurement> {
        results.cases.iter().flat_map(|case| &case.measurements)
    }
    fn devices(results: &Results, field: fn(&super::DeviceFacts) -> &String) -> Vec<String> {
        measurements(results).filter_map(|one| one.device.as_ref().map(field).cloned()).collect()
    }
    type Aspect = (&'static str, fn(&Results) -> Vec<String>);
    let aspects: [Aspect; 5] = [
        ("device", |results| devices(results, |device| &device.name)),
        ("driver", |results| devices(results, |device| &device.driver)),
        ("processor", |results| vec![results.environment.cpu.clone()]),
        ("device setting", |results| results.environment.settings.clone()),
        ("flag", |results| {
            measurements(results)
                .flat_map(|one| &one.flags)
                .map(|flag| flag.kind.to_string())
                .collect()
        }),
    ];
    let notice = |(what, values): Aspect| {
        changed(what, sides.map(|side| side.iter().flat_map(values).collect()))
    };
    aspects.into_iter().filter_map(notice).collect()
}

/// A notice, if the values before and after differ.
pub fn changed(what: &str, sides: [BTreeSet<String>; 2]) -> Option<String> {
    let differ = sides[0] != sides[1];
    let listed = |all: BTreeSet<String>| match all.is_empty() {
        true => "none".into(),
        false => Vec::from_iter(all).join(", "),
    };
    let [before, after] = sides.map(listed);
    differ.then(|| format!("Another {what}: {before} before, {after} after."))
}

#[cfg(test)]
mod tests {
    use kernscope_format::Nanos;

    use super::super::{AxisValue, CaseResult, DeviceFacts, Sample, noisy};
    use super::*;

    const OPTIONS: DiffOptions = DiffOptions { threshold: 0.0, process_noise: None };

    /// 50 cases, each offset by its process, of which the first takes `factor` times as long.
    fn process(random: &mut fastrand::Rng, between: f64, factor: f64) -> Results {
        let case = |index: usize| {
            let centre =
                noisy(random, if index == 0 { 1e-4 * factor } else { 1e-4 }, between, 1)[0];
            let sample =
                |time: f64| Sample { time_ns: Nanos((time * 1e9) as u64), ..Sample::default() };
            let measurement = Measurement {
                timing: Timing::KernelDuration,
                cache: Cache::Cold,
                source: Source::Records,
                counts: Default::default(),
                device: Some(DeviceFacts { is_gpu: true, ..DeviceFacts::default() }),
                flags: Vec::new(),
                warm_up: 0,
                elapsed_ns: Nanos(0),
                samples: noisy(random, centre, 0.002, 20).into_iter().map(sample).collect(),
            };
            CaseResult::single(index.to_string(), measurement)
        };
        Results::new((0..50).map(case).collect())
    }

    /// Of 100 diffs, how many find a change in the first case, and how many in any other.
    fn changes(processes: usize, between: f64, factor: f64) -> (usize, usize) {
        let mut random = fastrand::Rng::with_seed(1);
        let is_change = |row: &DiffRow| matches!(row.outcome, Outcome::Faster | Outcome::Slower);
        (0..100).fold((0, 0), |(found, false_alarms), _| {
            let [before, after] = [1.0, factor].map(|factor| {
                Vec::from_iter((0..processes).map(|_| process(&mut random, between, factor)))
            });
            let rows = Diff::new(&before, &after, OPTIONS).rows;
            (
                found + usize::from(is_change(&rows[0])),
                false_alarms + usize::from(rows[1..].iter().any(is_change)),
            )
        })
    }

    #[test]
    fn variation_between_processes_is_no_change_and_a_twentieth_is_one() {
        let (found, false_alarms) = changes(1, 0.005, 1.05);
        assert!(found >= 98 && false_alarms <= 9, "{found} {false_alarms}");
    }

    #[test]
    fn several_processes_show_variation_that_is_larger_than_assumed() {
        let (found, false_alarms) = changes(5, 0.05, 1.3);
        assert!(found >= 90 && false_alarms <= 9, "{found} {false_alarms}");
    }

    #[test]
    fn results_come_back_whole_from_json() {
        let (mut results, mut text) =
            (process(&mut fastrand::Rng::with_seed(1), 0.01, 1.0), Vec::new());
        results.cases[0].axes =
            [0.1, f64::INFINITY].map(|p| ("p".into(), AxisValue::Float(p))).into();
        results.write_json(&mut text).unwrap();
        assert_eq!(Results::from_json(str::from_utf8(&text).unwrap()).unwrap(), results);
    }
}
