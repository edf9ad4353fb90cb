//! Whether one thing is faster than another.

use serde::Serialize;

use super::measurement::Measurement;
use super::statistics::{Estimate, Sorted};
use super::words;

/// Small enough that the 30 or so looks of one comparison together stay under 1%.
const RISK_OF_ONE_LOOK: f64 = 0.0003;

words! {
    /// What the second is, against the first.
    Verdict {
        Faster = "faster",
        Slower = "slower",
        /// Within the threshold, either way.
        Same = "same",
        Inconclusive = "inconclusive",
    }
}

/// The second's time over the first's.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ratio {
    pub value: f64,
    /// 0 and infinity if there are too few samples for an interval.
    pub low: f64,
    pub high: f64,
    pub verdict: Verdict,
}

impl Ratio {
    /// From pairs of times that were taken side by side, so that drift cancels.
    pub fn of_pairs(first: &[f64], second: &[f64], threshold: f64) -> Option<Self> {
        let logs = Sorted::new(first.iter().zip(second).map(|(a, b)| (b / a).ln()))?;
        let mut estimate = logs.trimmed_mean();
        // A clock of 32 ns ticks gives many pairs the same difference, which hides their spread.
        let tick = 32e-9 / Sorted::new(first.iter().copied())?.median();
        estimate.variance += tick.powi(2) / 2.0 / first.len() as f64;
        Some(Self::of_log(estimate, RISK_OF_ONE_LOOK, RISK_OF_ONE_LOOK, threshold))
    }

    /// A change must be both certain and, by its estimate, larger than `threshold`.
    pub(crate) fn of_log(log: Estimate, risk: f64, risk_of_same: f64, threshold: f64) -> Self {
        let (margin, threshold) = (log.margin(risk), threshold.ln_1p());
        let verdict = match log.value {
            value if value > margin.max(threshold) => Verdict::Slower,
            value if -value > margin.max(threshold) => Verdict::Faster,
            value if value.abs() + log.margin(risk_of_same) <= threshold => Verdict::Same,
            _ => Verdict::Inconclusive,
        };
        let [value, low, high] = [0.0, -margin, margin].map(|shift| (log.value + shift).exp());
        Self { value, low, high, verdict }
    }

    /// Whether more samples would add little. A large change need not be known to a fine point.
    pub fn is_settled(&self, max_noise: f64) -> bool {
        let wanted = max_noise.max(self.value.ln().abs() / 10.0);
        match self.verdict {
            Verdict::Faster | Verdict::Slower => (self.high / self.value).ln() <= wanted,
            verdict => verdict == Verdict::Same,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub ratio: Ratio,
    pub first: Measurement,
    pub second: Measurement,
}

#[cfg(test)]
mod tests {
    use super::super::noisy;
    use super::*;

    /// The verdicts of 400 comparisons, each looked at as the harness does.
    fn verdicts(time: f64, factor: f64, noise: f64, threshold: f64) -> impl Fn(Verdict) -> usize {
        let mut random = fastrand::Rng::with_seed(1);
        let mut one = || {
            let [a, b] = [1.0, factor].map(|scale| noisy(&mut random, time * scale, noise, 600));
            let looks =
                std::iter::successors(Some(20), |n| Some(n + n / 4)).take_while(|&n| n <= 600);
            let ratios = looks.map(|n| Ratio::of_pairs(&a[..n], &b[..n], threshold).unwrap());
            ratios
                .into_iter()
                .find(|ratio| ratio.is_settled(0.005))
                .map_or(Verdict::Inconclusive, |ratio| ratio.verdict)
        };
        let all: Vec<_> = (0..400).map(|_| one()).collect();
        move |verdict| all.iter().filter(|&&found| found == verdict).count()
    }

    #[test]
    fn the_same_code_is_rarely_called_different() {
        for (time, noise, threshold) in
            [(0.6e-6, 0.05, 0.01), (1e-5, 0.002, 0.0), (1e-3, 0.3, 0.01)]
        {
            let count = verdicts(time, 1.0, noise, threshold);
            let false_alarms = count(Verdict::Faster) + count(Verdict::Slower);
            assert!(false_alarms <= 4, "{time}: {false_alarms}");
        }
        assert_eq!(verdicts(1e-5, 1.0, 0.005, 0.01)(Verdict::Same), 400);
    }

    #[test]
    fn two_percent_is_found_in_either_direction() {
        assert!(verdicts(1e-5, 1.02, 0.01, 0.01)(Verdict::Slower) >= 390);
        assert!(verdicts(1e-5, 0.98, 0.01, 0.01)(Verdict::Faster) >= 390);
    }

    #[test]
    fn one_pair_is_inconclusive() {
        let ratio = Ratio::of_pairs(&[1.0], &[9.0], 0.01).unwrap();
        assert_eq!(
            (ratio.verdict, ratio.low, ratio.high),
            (Verdict::Inconclusive, 0.0, f64::INFINITY)
        );
    }
}
