//! Whether the time of one thing has changed.

use super::Change;
use crate::bench::statistics::{Estimate, mean, variance};
use crate::bench::{DEVICE_NOISE, DiffOptions, HOST_NOISE, LEAST_CHANGE, RISK_OF_SAME};
use crate::bench::{Ratio, Verdict};

/// The standard deviation between single runs that is assumed, on a GPU and on the host. It is
/// more than for benchmarks, which warm up and take medians. Of 66 kernels on an H100 most repeat
/// within 1%, and PoCL's on a shared machine within 25%.
const SHARE: [f64; 2] = [0.01, 0.25];
/// Nanoseconds that may be lost once, to a cold cache or to the scheduler.
const STALL: [f64; 2] = [5e3, 1e6];

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub calls: u64,
    pub nanos: f64,
}

/// Something that is timed in each run.
pub struct Times {
    /// One for each run, before and after.
    pub sides: [Vec<Tally>; 2],
    /// What the calls of one run of each side show of the noise in the logarithm of their ratio.
    pub within: Estimate,
    /// How much of the time is as noisy as the host.
    pub host_share: f64,
    /// How many separately timed things a run's time sums.
    pub launches: f64,
    /// More calls are no fault of its own, since they may have been another's.
    pub is_operation: bool,
}

#[derive(Clone, Copy)]
pub struct Standard {
    pub options: DiffOptions,
    /// Of a false change in this one thing.
    pub risk: f64,
    /// A change of fewer nanoseconds is negligible.
    pub floor: f64,
    /// Sums cannot be trusted, but the time of a call can.
    pub is_partial: bool,
}

pub struct Judgement {
    pub ratio: Option<Ratio>,
    pub per_call: Option<Ratio>,
    pub change: Change,
}

impl Times {
    /// The geometric mean, which one disturbed run moves little. A run without it counts as none.
    pub fn nanos(&self) -> [f64; 2] {
        self.sides.each_ref().map(|runs| {
            let logs =
                Vec::from_iter(runs.iter().map(|it| it.nanos.ln()).filter(|it| it.is_finite()));
            let share = logs.len() as f64 / runs.len() as f64;
            if logs.is_empty() { 0.0 } else { mean(&logs).exp() * share }
        })
    }

    pub fn calls(&self) -> [f64; 2] {
        let calls = |runs: &Vec<Tally>| runs.iter().map(|it| it.calls as f64).sum::<f64>();
        self.sides.each_ref().map(|runs| calls(runs) / runs.len() as f64)
    }

    pub fn judge(&self, standard: Standard) -> Judgement {
        let ([before, after], calls) = (self.nanos(), self.calls());
        let whole = self.compare(standard, |run| run.nanos).filter(|_| !standard.is_partial);
        let each = (calls[0] != calls[1] || standard.is_partial && self.is_operation)
            .then(|| self.compare(standard, |run| run.nanos / run.calls as f64))
            .flatten();
        let is_absent = |side: usize| calls[side] == 0.0 && [before, after][side] == 0.0;
        let change = match [whole, each].map(|found| found.map(|(_, change)| change)) {
            _ if is_absent(0) => Change::New,
            _ if is_absent(1) => Change::Vanished,
            [_, Some(each)] if standard.is_partial && self.is_operation => each,
            [None, _] if (after - before).abs() <= standard.floor => Change::Negligible,
            [Some(whole @ (Change::Same | Change::Negligible)), _] => whole,
            [whole, each] if !self.is_operation || calls[0] == calls[1] || whole == each => {
                whole.unwrap_or(Change::Inconclusive)
            }
            _ if calls[0] < calls[1] => Change::MoreCalls,
            _ => Change::FewerCalls,
        };
        let [ratio, per_call] = [whole, each].map(|found| found.map(|(ratio, _)| ratio));
        Judgement { ratio, per_call, change }
    }

    fn compare(&self, standard: Standard, figure: fn(&Tally) -> f64) -> Option<(Ratio, Change)> {
        let log = self.log_ratio(figure, standard.options.process_noise)?;
        let [before, after] = self.nanos();
        let least = (1.0 - self.host_share) * LEAST_CHANGE * 1e9 * self.launches / before;
        let tolerance = standard.options.threshold.max(least);
        let [ratio, material] = [tolerance, tolerance.max(standard.floor / before.min(after))]
            .map(|threshold| Ratio::of_log(log, standard.risk, RISK_OF_SAME, threshold));
        let change = match (ratio.verdict, material.verdict) {
            (Verdict::Same, _) => Change::Same,
            (_, Verdict::Slower) => Change::Slower,
            (_, Verdict::Faster) => Change::Faster,
            (_, Verdict::Same) => Change::Negligible,
            // It has changed for certain, but by less than matters.
            (Verdict::Slower | Verdict::Faster, _) => Change::Negligible,
            (Verdict::Inconclusive, Verdict::Inconclusive) => Change::Inconclusive,
        };
        Some((ratio, change))
    }

    /// Absent unless every run has the figure.
    fn log_ratio(&self, figure: fn(&Tally) -> f64, given: Option<f64>) -> Option<Estimate> {
        let logs =
            self.sides.each_ref().map(|runs| Vec::from_iter(runs.iter().map(|it| figure(it).ln())));
        if !logs.iter().flatten().all(|log| log.is_finite()) {
            return None;
        }
        let [before, after] = logs.each_ref().map(|side| side.len() as f64);
        let (scale, freedom) = (1.0 / before + 1.0 / after, before + after - 2.0);
        let between = given.unwrap_or_else(|| self.assumed(before.midpoint(after)));
        let mut noise = Estimate::known(between.powi(2) * scale);
        // With several runs on both sides, this noise is part of the spread among them.
        if before.min(after) < 2.0 {
            noise = noise.minus(self.within);
        }
        if freedom > 0.0 {
            // Over both sides, so that a single run is judged by the spread of the others.
            let squares = |side: &Vec<f64>| Some(variance(side)? * (side.len() - 1) as f64);
            let seen = logs.iter().filter_map(squares).sum::<f64>() / freedom;
            noise = noise.informed(seen * scale, freedom);
        }
        Some(Estimate { value: mean(&logs[1]) - mean(&logs[0]), ..noise })
    }

    /// The standard deviation between runs. It gives way to what more runs show.
    fn assumed(&self, runs_a_side: f64) -> f64 {
        let mixed = |[device, host]: [f64; 2]| device + (host - device) * self.host_share;
        let each = mixed([DEVICE_NOISE.1, HOST_NOISE.1]) * 1e9 * self.launches;
        let [before, after] = self.nanos();
        mixed(SHARE).hypot(each.hypot(mixed(STALL)) / before.max(after)) / runs_a_side
    }
}
