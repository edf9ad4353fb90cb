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
/// A kernel whose calls change by more than this share may well have other sizes to work on.
const LIKE_CALLS: f64 = 0.1;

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
    /// The nanoseconds of one call of each kernel in it whose number of calls has changed.
    pub one_call_more: f64,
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
    /// The variance between runs that other things show. A few runs may by chance hide its own.
    pub usual_spread: f64,
    /// How many ends the window has. Each may cut off a call in one run and not in another.
    pub cuts: f64,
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
            if let [only] = runs[..] {
                return only.nanos;
            }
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

    pub fn judge(&self, mut standard: Standard) -> Judgement {
        // Twice, since the call at a cut may be longer than the mean.
        standard.floor = standard.floor.max(2.0 * self.one_call_more * standard.cuts);
        let ([before, after], calls) = (self.nanos(), self.calls());
        let whole = self.compare(standard, |run| run.nanos).filter(|_| !standard.is_partial);
        let each = (calls[0] != calls[1] || standard.is_partial && self.is_operation)
            .then(|| self.compare(standard, |run| run.nanos / run.calls as f64))
            .flatten();
        let is_absent = |side: usize| calls[side] == 0.0 && [before, after][side] == 0.0;
        let has_like_calls = (calls[1] / calls[0] - 1.0).abs() <= LIKE_CALLS;
        let change = match [whole, each].map(|found| found.map(|(_, change)| change)) {
            [_, Some(each)] if standard.is_partial && self.is_operation => each,
            _ if standard.is_partial => Change::Inconclusive,
            _ if is_absent(0) => Change::New,
            _ if is_absent(1) => Change::Vanished,
            [None, _] if (after - before).abs() <= standard.floor => Change::Negligible,
            [Some(whole @ (Change::Same | Change::Negligible)), _] => whole,
            [whole, _] if !self.is_operation || calls[0] == calls[1] => {
                whole.unwrap_or(Change::Inconclusive)
            }
            [Some(whole), Some(each)] if whole == each && has_like_calls => whole,
            _ if calls[0] < calls[1] => Change::MoreCalls,
            _ => Change::FewerCalls,
        };
        let [ratio, per_call] = [whole, each].map(|found| found.map(|(ratio, _)| ratio));
        Judgement { ratio, per_call, change }
    }

    fn compare(&self, standard: Standard, figure: fn(&Tally) -> f64) -> Option<(Ratio, Change)> {
        let log = self.log_ratio(figure, standard)?;
        let [before, after] = self.nanos();
        let least = (1.0 - self.host_share) * LEAST_CHANGE * 1e9 * self.launches / before;
        let threshold = standard.options.threshold.max(least);
        let ratio = Ratio::of_log(log, standard.risk, RISK_OF_SAME, threshold);
        // The share of the greater time that has been gained or lost, and that may have been.
        let moved = 1.0 - (-log.value.abs()).exp();
        let at_most = (moved + log.margin(RISK_OF_SAME)).min(1.0);
        let matters = |share: f64| share * before.max(after) > standard.floor;
        let change = match ratio.verdict {
            Verdict::Same => Change::Same,
            Verdict::Slower if matters(moved) => Change::Slower,
            Verdict::Faster if matters(moved) => Change::Faster,
            Verdict::Inconclusive if matters(at_most) => Change::Inconclusive,
            _ => Change::Negligible,
        };
        Some((ratio, change))
    }

    /// Absent unless every run has the figure.
    fn logs(&self, figure: fn(&Tally) -> f64) -> Option<[Vec<f64>; 2]> {
        let logs = |runs: &Vec<Tally>| runs.iter().map(|run| figure(run).ln()).collect();
        let logs: [Vec<f64>; 2] = self.sides.each_ref().map(logs);
        logs.iter().flatten().all(|log| log.is_finite()).then_some(logs)
    }

    /// The variance between runs that they show.
    pub fn spread(&self) -> Option<f64> {
        spread(&self.logs(|run| run.nanos)?).map(|(variance, _)| variance)
    }

    fn log_ratio(&self, figure: fn(&Tally) -> f64, standard: Standard) -> Option<Estimate> {
        let logs = self.logs(figure)?;
        let [before, after] = logs.each_ref().map(|side| side.len() as f64);
        let scale = 1.0 / before + 1.0 / after;
        let assumed = || self.assumed(before.midpoint(after));
        let between = standard.options.process_noise.unwrap_or_else(assumed).powi(2);
        let mut noise = Estimate::known(between.max(standard.usual_spread) * scale);
        // With several runs on both sides, this noise is part of the spread among them.
        if before.min(after) < 2.0 {
            noise = noise.minus(self.within);
        }
        if let Some((seen, freedom)) = spread(&logs) {
            noise = noise.informed(seen * scale, freedom);
        }
        Some(Estimate { value: mean(&logs[1]) - mean(&logs[0]), ..noise })
    }

    /// The standard deviation between runs. It gives way to what more runs show.
    fn assumed(&self, runs_a_side: f64) -> f64 {
        let mixed = |[device, host]: [f64; 2]| device + (host - device) * self.host_share;
        // Each call is taken to vary as much as a run does, which matters if they are few.
        let share = mixed(SHARE) * (1.0 + 1.0 / self.launches.max(1.0)).sqrt();
        let each = mixed([DEVICE_NOISE.1, HOST_NOISE.1]) * 1e9 * self.launches;
        let [before, after] = self.nanos();
        share.hypot(each.hypot(mixed(STALL)) / before.max(after)) / runs_a_side
    }
}

/// A variance and its degrees of freedom. It is of both sides, so that a single run is judged by
/// the spread of the others.
fn spread(sides: &[Vec<f64>; 2]) -> Option<(f64, f64)> {
    let freedom = (sides[0].len() + sides[1].len() - 2) as f64;
    let squares = |side: &Vec<f64>| Some(variance(side)? * (side.len() - 1) as f64);
    (freedom > 0.0).then(|| (sides.iter().filter_map(squares).sum::<f64>() / freedom, freedom))
}
