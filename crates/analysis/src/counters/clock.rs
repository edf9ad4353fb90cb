//! Fits the offset between the samples' clock and the records', which may drift.

use foldhash::HashMap;

use super::equations::{Equations, Piece};
use super::stretches::Stretch;

/// How far from the expected offset the true one can be found.
pub const REACH_NS: f64 = 1.5e6;
/// Even clocks that agree do not say just when a kernel's effects begin and end.
const LEAST_ERROR_NS: f64 = 1e3;
const FINEST_STEP_NS: f64 = 500.0;
const FIRST_STEP_NS: f64 = 2e3;
const SCAN_STEP_NS: f64 = 50e3;
/// In a loop, being a whole turn out fits almost as well. So a far offset must fit clearly better.
const FAR_ADVANTAGE: f64 = 0.7;
/// A stretch tells the offset only if missing it by a quarter of a period fits so much worse.
const LEAST_CONTRAST: f64 = 1.1;
const MOST_SCANS: usize = 6;
/// Drift is smooth, so looks grow rarer as a run goes on, up to this far apart.
const LONGEST_PAUSE_NS: f64 = 10e9;
/// The offset at a time is a line through the findings this near, and at least so many.
const NEAR_NS: f64 = 3e9;
const NEIGHBOURS: usize = 5;
/// No crystal is further off.
const MOST_DRIFT: f64 = 200e-6;

#[derive(Default)]
pub struct Clock {
    /// Times on the samples' clock, each with the offset that was found there.
    findings: Vec<(f64, f64)>,
    first: Option<f64>,
    due: f64,
    scans: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Line {
    time: f64,
    offset: f64,
    drift: f64,
    /// A standard deviation.
    pub error: f64,
}

impl Line {
    /// What to add to a sample's time.
    pub fn at(&self, time: f64) -> f64 {
        self.offset + self.drift * (time - self.time)
    }
}

impl Clock {
    /// Medians, so that a stretch that was misled does not count.
    pub fn around(&self, time: f64) -> Line {
        let before = |limit: f64| self.findings.partition_point(|&(at, _)| at < limit);
        let end = (before(time) + NEIGHBOURS / 2).max(NEIGHBOURS).min(self.findings.len());
        let start = end.saturating_sub(NEIGHBOURS).min(before(time - NEAR_NS));
        let near = &self.findings[start..end.max(before(time + NEAR_NS))];
        let slopes = near.iter().zip(&near[near.len() / 2..]).filter(|_| near.len() >= 4);
        let drift = median(slopes.map(|(a, b)| (b.1 - a.1) / (b.0 - a.0)));
        let drift = drift.clamp(-MOST_DRIFT, MOST_DRIFT);
        let here = || near.iter().map(|&(at, offset)| offset + drift * (time - at));
        let offset = median(here());
        let scatter = 1.5 * median(here().map(|other| (other - offset).abs()));
        Line { time, offset, drift, error: LEAST_ERROR_NS.hypot(scatter) }
    }

    /// Learns from a stretch, unless it did so a short while ago. They must come in order.
    pub fn observe(&mut self, stretch: &Stretch) {
        let time = stretch.middle();
        if time < self.due {
            return;
        }
        let misfit = misfit_of(stretch);
        let expected = self.around(time).at(time);
        let (mut offset, mut least) = descend(&misfit, expected, expected);
        if self.findings.is_empty() && self.scans < MOST_SCANS {
            self.scans += 1;
            let steps = (REACH_NS / SCAN_STEP_NS) as i32;
            let places = (-steps..=steps).map(|step| expected + f64::from(step) * SCAN_STEP_NS);
            let mut scan: Vec<_> = places.map(|place| (place, misfit(place))).collect();
            let best = scan.iter().map(|&(_, misfit)| misfit).fold(f64::MAX, f64::min);
            scan = scan
                .array_windows()
                .filter(|[before, it, after]| it.1 <= before.1.min(after.1).min(3.0 * best))
                .map(|&[_, it, _]| it)
                .collect();
            scan.sort_by(|a, b| (a.0 - expected).abs().total_cmp(&(b.0 - expected).abs()));
            for &(place, _) in scan.iter().take(6) {
                let (far, misfit) = descend(&misfit, place, expected);
                if misfit < FAR_ADVANTAGE * least {
                    (offset, least) = (far, misfit);
                }
            }
        }
        let miss = stretch.period() / 4.0;
        if misfit(offset - miss).min(misfit(offset + miss)) > LEAST_CONTRAST * least + 1e-3 {
            self.findings.push((time, offset));
        }
        self.due = time + ((time - *self.first.get_or_insert(time)) / 5.0).min(LONGEST_PAUSE_NS);
    }
}

/// Absolute residuals, which a burst of unexplained activity sways less than squared ones.
fn misfit_of(stretch: &Stretch) -> impl Fn(f64) -> f64 {
    let mut unknowns = HashMap::default();
    let pieces = stretch.calls.iter().map(|call| {
        let (length, next) = ((call.duration() + 4e3).log(1.3) as u32, unknowns.len() as u32);
        let unknown = *unknowns.entry((call.shape, length)).or_insert(next);
        Piece { start: call.start, end: call.end, unknown }
    });
    // Another program's work in these would otherwise pull the calls towards it.
    let (mut pieces, unknown) = (pieces.collect::<Vec<_>>(), unknowns.len() as u32);
    let gaps = stretch.gaps().filter(|gap| stretch.is_brief(gap));
    pieces.extend(gaps.map(|gap| Piece { start: gap.start, end: gap.end, unknown }));
    pieces.sort_by(|a, b| a.start.total_cmp(&b.start));
    move |offset| {
        let mut equations = Equations::new(unknowns.len() + 1);
        equations.extend(&stretch.periods, &pieces, |_| offset);
        equations.rough_residuals(16).iter().map(|residual| residual.map(f64::abs).sum()).sum()
    }
}

/// The nearest minimum within reach of `expected`, and its misfit.
fn descend(misfit: &impl Fn(f64) -> f64, mut offset: f64, expected: f64) -> (f64, f64) {
    let (mut least, mut step) = (misfit(offset), FIRST_STEP_NS);
    while step.abs() >= FINEST_STEP_NS {
        let steps = [step, -step].into_iter().filter(|s| (offset + s - expected).abs() <= REACH_NS);
        match steps.map(|step| (step, misfit(offset + step))).find(|&(_, new)| new < least) {
            Some((taken, new)) => (offset, least, step) = (offset + taken, new, 1.5 * taken),
            None => step /= 3.0,
        }
    }
    (offset, least)
}

/// Zero for none.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.filter(|value| value.is_finite()).collect();
    values.sort_by(f64::total_cmp);
    let middle = |index| values.get(index).copied().unwrap_or(0.0);
    (middle(values.len().saturating_sub(1) / 2) + middle(values.len() / 2)) / 2.0
}
