//! Statistics of plain numbers.

use std::fmt;
use std::time::Duration;

use kernscope_format::Nanos;
use serde::Serialize;

/// A time that need not be a whole number of nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize)]
pub struct Seconds(pub f64);

impl From<Nanos> for Seconds {
    fn from(nanos: Nanos) -> Self {
        Self(nanos.0 as f64 / 1e9)
    }
}

impl From<Duration> for Seconds {
    fn from(duration: Duration) -> Self {
        Self(duration.as_secs_f64())
    }
}

/// To four significant digits, since a benchmark can tell half a percent.
impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (value, unit) = match self.0 {
            ..999.95e-6 => (self.0 * 1e6, "µs"),
            ..999.95e-3 => (self.0 * 1e3, "ms"),
            _ => (self.0, "s"),
        };
        let decimals = 1 + usize::from(value < 99.995) + usize::from(value < 9.9995);
        f.pad(&format!("{value:.decimals$} {unit}"))
    }
}

/// Numbers in ascending order. There is at least one.
pub struct Sorted(Vec<f64>);

impl Sorted {
    pub fn new(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_unstable_by(f64::total_cmp);
        (!values.is_empty()).then_some(Self(values))
    }

    pub fn quantile(&self, fraction: f64) -> f64 {
        let place = fraction * (self.0.len() - 1) as f64;
        let (below, above) = (self.0[place.floor() as usize], self.0[place.ceil() as usize]);
        below + (above - below) * place.fract()
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The median's 95% interval, whatever the distribution. It takes six values.
    pub fn median_interval(&self) -> Option<(f64, f64)> {
        let count = self.0.len();
        let outside = ((count as f64 - 1.96 * (count as f64).sqrt() - 1.0) / 2.0) as usize;
        (count >= 6).then(|| (self.0[outside], self.0[count - 1 - outside]))
    }

    /// The mean of the middle three fifths. Unlike a median it sees less than one tick of a clock,
    /// and unlike a mean it ignores stalls.
    pub fn trimmed_mean(&self) -> Estimate {
        let cut = self.0.len() / 5;
        let middle = &self.0[cut..self.0.len() - cut];
        let (least, greatest) = (middle[0], middle[middle.len() - 1]);
        let pulled_in: Vec<_> = self.0.iter().map(|value| value.clamp(least, greatest)).collect();
        let (all, kept) = (self.0.len() as f64, middle.len() as f64);
        // Yuen's standard error.
        let variance = variance(&pulled_in).map(|v| v * (all - 1.0) / (kept * (kept - 1.0)));
        Estimate {
            value: mean(middle),
            variance: variance.unwrap_or(f64::INFINITY),
            freedom: kept - 1.0,
        }
    }
}

/// Interpolated between neighbours, as NumPy and Triton do. `fraction` is from 0 to 1.
pub fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> Option<f64> {
    Sorted::new(values)
        .filter(|_| (0.0..=1.0).contains(&fraction))
        .map(|all| all.quantile(fraction))
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub fn variance(values: &[f64]) -> Option<f64> {
    let mean = mean(values);
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (values.len() > 1).then(|| squares / (values.len() - 1) as f64)
}

#[derive(Clone, Copy)]
pub struct Estimate {
    pub value: f64,
    pub variance: f64,
    /// Infinite if the variance is known rather than estimated.
    pub freedom: f64,
}

impl Estimate {
    /// Noise around zero. There is always a little, or it would have no degrees of freedom.
    pub fn known(variance: f64) -> Self {
        Self { value: 0.0, variance: variance.max(1e-18), freedom: f64::INFINITY }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, variance: self.variance * factor.powi(2), ..self }
    }

    /// Combines a variance that was assumed with one that was seen.
    pub fn informed(self, seen: f64, freedom: f64) -> Self {
        /// The assumed one weighs as much as this many values, unless more is seen.
        const PRIOR_WEIGHT: f64 = 4.0;
        let weight = PRIOR_WEIGHT * (self.variance / seen).min(1.0);
        let pooled = (weight * self.variance + freedom * seen) / (weight + freedom);
        Self { variance: pooled.max(seen), freedom: weight + freedom, ..self }
    }

    /// Half the width of the interval that misses the truth with this probability.
    pub fn margin(self, risk: f64) -> f64 {
        let quantile = match self.freedom {
            ..1.0 => return f64::INFINITY,
            ..1e4 => distrs::StudentsT::ppf(1.0 - risk / 2.0, self.freedom),
            _ => distrs::Normal::ppf(1.0 - risk / 2.0, 0.0, 1.0),
        };
        quantile * self.variance.sqrt()
    }

    /// With Welch's degrees of freedom.
    pub fn minus(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let doubt: f64 =
            [self, other].iter().map(|side| side.variance.powi(2) / side.freedom).sum();
        Self { value: self.value - other.value, variance, freedom: variance.powi(2) / doubt }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_medians_interval_covers_it_95_times_in_100() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [6, 10, 35, 400] {
            let covers = |_: &u32| {
                let skewed = Sorted::new((0..count).map(|_| random.f64().powi(4))).unwrap();
                let (low, high) = skewed.median_interval().unwrap();
                (low..=high).contains(&0.5f64.powi(4))
            };
            let covered = (0..2000).filter(covers).count();
            assert!((1880..1990).contains(&covered), "{count}: {covered}");
        }
    }

    #[test]
    fn quantiles_interpolate() {
        assert_eq!(
            [0.0, 0.25, 1.0, 1.5].map(|q| quantile([4.0, 1.0, 2.0], q)),
            [Some(1.0), Some(1.5), Some(4.0), None]
        );
    }

    #[test]
    fn seconds_have_four_digits() {
        let shown = [0.544e-6, 10.66e-6, 999.96e-6, 12.0].map(|value| Seconds(value).to_string());
        assert_eq!(shown, ["0.544 µs", "10.66 µs", "1.000 ms", "12.00 s"]);
    }
}
