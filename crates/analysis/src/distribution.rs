//! The durations of one kernel, in bounded memory.
//!
//! A run can have 100,000 distinct kernels, most with few calls. So durations are kept as they are
//! at first, and then in buckets that cover only the range seen.

use kernscope_format::Nanos;

const MOST_EXACT: usize = 1024;
/// With 512 buckets for each power of two, a bucket's middle is within 0.1% of all it holds.
const PRECISION_BITS: u32 = 9;

#[derive(Debug, Default)]
pub struct Distribution {
    pub count: u64,
    pub total: Nanos,
    least: u64,
    greatest: u64,
    /// The durations while there are few, and then the count in each bucket from `first_bucket`.
    values: Vec<u64>,
    first_bucket: usize,
}

impl Distribution {
    #[inline]
    pub fn add(&mut self, duration: Nanos) {
        self.least = if self.count == 0 { duration.0 } else { self.least.min(duration.0) };
        self.greatest = self.greatest.max(duration.0);
        self.total += duration;
        self.count += 1;
        if self.is_exact() {
            return self.values.push(duration.0);
        }
        let place = bucket_of(duration.0).wrapping_sub(self.first_bucket);
        match self.values.get_mut(place) {
            Some(count) if self.count > MOST_EXACT as u64 + 1 => *count += 1,
            _ => self.widen_and_add(duration.0),
        }
    }

    #[cold]
    fn widen_and_add(&mut self, duration: u64) {
        let first = bucket_of(self.least);
        let mut buckets = vec![0; bucket_of(self.greatest) + 1 - first];
        if self.count == MOST_EXACT as u64 + 1 {
            self.values.iter().for_each(|&exact| buckets[bucket_of(exact) - first] += 1);
        } else {
            buckets[self.first_bucket - first..][..self.values.len()].copy_from_slice(&self.values);
        }
        buckets[bucket_of(duration) - first] += 1;
        (self.values, self.first_bucket) = (buckets, first);
    }

    #[inline]
    fn is_exact(&self) -> bool {
        self.count <= MOST_EXACT as u64
    }

    pub fn min(&self) -> Option<Nanos> {
        (self.count > 0).then_some(Nanos(self.least))
    }

    pub fn max(&self) -> Option<Nanos> {
        (self.count > 0).then_some(Nanos(self.greatest))
    }

    /// Halfway between the two middle durations, if their number is even.
    pub fn median(&mut self) -> Option<Nanos> {
        let (below, above) =
            (self.ranked(self.count.div_ceil(2))?, self.ranked(self.count / 2 + 1)?);
        Some(Nanos(below.midpoint(above)))
    }

    /// The least duration that 99% of the calls do not exceed.
    pub fn p99(&mut self) -> Option<Nanos> {
        self.ranked(self.count - self.count / 100).map(Nanos)
    }

    /// Counts in up to `most` bins, evenly spaced in logarithm between bounds that hold them all.
    pub fn histogram(&self, most: usize, Nanos(least): Nanos, Nanos(greatest): Nanos) -> Vec<u64> {
        // A bin of few buckets would show how they fall, and not how the durations do.
        let telling = if self.is_exact() { self.values.len() * 2 } else { self.values.len() / 3 };
        let bins = if least == greatest { 1 } else { telling.clamp(1, most) };
        let log = |duration: u64| (duration.max(1) as f64 / least.max(1) as f64).ln();
        let (mut counts, scale) = (vec![0; bins], bins as f64 / log(greatest));
        for (place, &value) in self.values.iter().enumerate() {
            let (duration, count) = match self.is_exact() {
                true => (value, 1),
                false => (middle_of(self.first_bucket + place), value),
            };
            counts[((log(duration) * scale) as usize).min(bins - 1)] += count;
        }
        counts
    }

    /// The `rank`th shortest, from 1.
    fn ranked(&mut self, rank: u64) -> Option<u64> {
        let index = rank.checked_sub(1).filter(|&index| index < self.count)?;
        if self.is_exact() {
            return Some(*self.values.select_nth_unstable(index as usize).1);
        }
        let mut seen = 0;
        let place = self.values.iter().position(|count| {
            seen += count;
            seen >= rank
        })?;
        Some(middle_of(self.first_bucket + place).clamp(self.least, self.greatest))
    }
}

#[inline]
fn bucket_of(duration: u64) -> usize {
    let shift = (duration | 1).ilog2().saturating_sub(PRECISION_BITS);
    ((shift as usize) << PRECISION_BITS) + (duration >> shift) as usize
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket >> PRECISION_BITS).saturating_sub(1);
    let least = ((bucket - (shift << PRECISION_BITS)) as u64) << shift;
    least + (1 << shift) / 2
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn quantiles_are_within_a_thousandth(
            mut durations in prop::collection::vec((any::<u64>(), 0..64u32).prop_map(|(n, s)| n >> s), 1..3000),
        ) {
            let mut distribution = Distribution::default();
            durations.iter().for_each(|&duration| distribution.add(Nanos(duration)));
            durations.sort();
            let count = durations.len();
            let median = durations[(count - 1) / 2].midpoint(durations[count / 2]);
            let p99 = durations[(count * 99).div_ceil(100) - 1];
            for (found, exact) in [(distribution.median(), median), (distribution.p99(), p99)] {
                prop_assert!(found.unwrap().0.abs_diff(exact) <= exact.div_ceil(1000));
            }
            let bins = distribution.histogram(32, Nanos(durations[0]), Nanos(durations[count - 1]));
            prop_assert_eq!(bins.iter().sum::<u64>(), count as u64);
            prop_assert_eq!(distribution.min(), Some(Nanos(durations[0])));
            prop_assert_eq!(distribution.max(), Some(Nanos(durations[count - 1])));
        }
    }
}
