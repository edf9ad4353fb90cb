//! When a benchmark has warmed up, and when it has enough samples.

use super::statistics::Sorted;

/// A little more than one tick of a GPU's clock, in seconds. No interval can be narrower.
const TICK: f64 = 34e-9;
/// Smaller shifts come and go on an idle GPU, and are no sign of warming up.
const LEAST_DRIFT: f64 = 4.0 * TICK;

#[derive(Clone, Copy)]
pub struct Rule {
    pub min_samples: usize,
    /// The widest acceptable half of the median's interval, as a fraction of the median.
    pub max_noise: f64,
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    /// So many of the first samples differ from the rest, and are warm-up.
    Drifting(usize),
    Unsettled,
    Settled,
}

impl Rule {
    /// `times` are in seconds, in the order in which they were taken.
    pub fn judge(self, times: &[f64]) -> Progress {
        let sorted = |part: &[f64]| Sorted::new(part.iter().copied());
        let Some(all) = sorted(times) else { return Progress::Unsettled };
        let tolerance = 2.0 * self.max_noise * all.median();
        let (early, late) = times.split_at(times.len() / 2);
        if let Some((first, second)) = sorted(early).zip(sorted(late)) {
            let shift = first.trimmed_mean().minus(second.trimmed_mean());
            if shift.value.abs() > tolerance.max(LEAST_DRIFT).max(shift.margin(0.01)) {
                return Progress::Drifting(early.len());
            }
        }
        let (low, high) = all.median_interval().unwrap_or((all.quantile(0.0), all.quantile(1.0)));
        match times.len() >= self.min_samples && high - low <= tolerance.max(TICK) {
            true => Progress::Settled,
            false => Progress::Unsettled,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::noisy;
    use super::*;

    const RULE: Rule = Rule { min_samples: 10, max_noise: 0.005 };

    /// The samples that are kept when they are judged ten at a time.
    fn settle(times: &[f64]) -> Option<&[f64]> {
        let mut first = 0;
        for end in (10..=times.len()).step_by(10) {
            match RULE.judge(&times[first..end]) {
                Progress::Drifting(count) => first += count,
                Progress::Unsettled => {}
                Progress::Settled => return Some(&times[first..end]),
            }
        }
        None
    }

    #[test]
    fn noisier_times_take_more_samples() {
        let mut random = fastrand::Rng::with_seed(1);
        let [quiet, loud] = [0.001, 0.05]
            .map(|noise| settle(&noisy(&mut random, 1e-4, noise, 5000)).unwrap().len());
        assert!(quiet == 10 && (200..1500).contains(&loud), "{quiet} {loud}");
    }

    #[test]
    fn a_slow_start_is_left_out() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut times = noisy(&mut random, 1e-4, 0.003, 2000);
        (0..).zip(&mut times).for_each(|(n, time)| *time *= 1.0 + (-f64::from(n) / 30.0).exp());
        let median = Sorted::new(settle(&times).unwrap().iter().copied()).unwrap().median();
        assert!((median / 1e-4 - 1.0).abs() < 0.04, "{median}");
    }

    #[test]
    fn a_kernel_of_a_few_ticks_settles() {
        let times: Vec<_> = (0..20).map(|n| if n % 2 == 0 { 544e-9 } else { 576e-9 }).collect();
        assert_eq!(RULE.judge(&times), Progress::Settled);
    }

    #[test]
    fn two_distant_modes_never_settle() {
        let times: Vec<_> = (0..1000).map(|n| if n % 2 == 0 { 1e-5 } else { 2e-5 }).collect();
        assert_eq!(settle(&times), None);
    }
}
