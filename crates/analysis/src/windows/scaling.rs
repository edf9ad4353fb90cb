//! Scales sampled work up, with the intervals of a stratified ratio estimate.

use std::hash::Hash;
use std::ops::Range;

use foldhash::HashMap;
use kernscope_format::{Merge, Nanos, Run, Time, Work};

use super::weights::{Stratum, Weights};
use crate::counters::Estimate;

/// The whole of something's work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scaled {
    pub calls: f64,
    pub time: f64,
    pub bytes: f64,
    pub seen_time: Nanos,
    /// The starts of the first and the last that were seen.
    seen_within: Option<(Time, Time)>,
    /// Of its calls, its time, and its time less its share of all kernels'. They add up over
    /// processes that run at once, since ranks move together.
    deviations: [f64; 3],
    /// The same, of the processes that came before those.
    earlier_variances: [f64; 3],
}

/// Sums of products of the errors in its calls, its time, and all kernels' time.
#[derive(Clone, Copy, Default)]
struct Moments {
    calls: f64,
    time: f64,
    time_by_all: f64,
}

pub struct Scaling<K> {
    pub by_key: HashMap<K, Scaled>,
    /// How many windows it rests on.
    samples: usize,
}

/// One process's, of the stratum in hand. `None` stands for all kernels.
struct Pass<K> {
    in_slots: HashMap<Option<K>, Vec<[f64; 2]>>,
    sums: Sums<K>,
}

type Sums<K> = HashMap<Option<K>, (Scaled, Moments)>;

impl<K: Copy + Eq + Hash> Scaling<K> {
    /// `keys_of` gives what some work counts towards, and whether it is a kernel.
    pub fn new<const N: usize>(
        run: &Run,
        processes: &[usize],
        window: &Range<Time>,
        mut keys_of: impl FnMut(usize, &Work) -> Option<([K; N], bool)>,
    ) -> Self {
        let (mut scaling, mut sampled_until) =
            (Self { by_key: HashMap::default(), samples: 0 }, Time(0));
        let mut parts = Vec::new();
        for &process in processes {
            let weights = Weights::of(run, process, Time::MAX);
            let (mut pass, mut current) =
                (Pass { in_slots: HashMap::default(), sums: HashMap::default() }, 0);
            let mut merge = Merge::<Work>::new(run, &[process], window.clone());
            while let Some((_, works)) = merge.next_events() {
                for work in works.iter().filter(|work| window.contains(&work.start)) {
                    let Some((keys, is_kernel)) = keys_of(process, work) else { continue };
                    let place = weights.as_ref().map(|weights| {
                        let slot = weights.slot_at(work.start);
                        let stratum = weights.slots[slot].stratum;
                        if stratum != current {
                            pass.close(
                                weights,
                                &weights.strata[std::mem::replace(&mut current, stratum)],
                            );
                        }
                        (&weights.strata[stratum], slot)
                    });
                    keys.map(Some)
                        .into_iter()
                        .chain(is_kernel.then_some(None))
                        .for_each(|key| pass.add(key, work, place));
                }
            }
            if let Some(weights) = weights {
                pass.close(&weights, &weights.strata[current]);
                if !pass.sums.is_empty() {
                    let shared = weights.slots.partition_point(|it| it.start <= sampled_until);
                    scaling.samples = scaling.samples.max(shared) + weights.slots.len() - shared;
                    sampled_until =
                        weights.slots.last().map_or(sampled_until, |it| it.end.max(sampled_until));
                }
            }
            parts.push(pass.sums);
        }
        let all: f64 = parts.iter().filter_map(|sums| Some(sums.get(&None)?.0.time)).sum();
        let mut times = HashMap::<Option<K>, f64>::default();
        parts
            .iter()
            .flatten()
            .for_each(|(&key, (own, _))| *times.entry(key).or_default() += own.time);
        parts
            .into_iter()
            .for_each(|sums| scaling.add(sums, |key| times[&Some(key)] / all.max(1.0)));
        scaling
    }

    /// Processes must come in order of their start.
    fn add(&mut self, mut sums: Sums<K>, share_of: impl Fn(K) -> f64) {
        let (_, of_all) = sums.remove(&None).unwrap_or_default();
        for (key, (own, moments)) in sums.into_iter().filter_map(|(key, sums)| Some((key?, sums))) {
            let (sum, share) = (self.by_key.entry(key).or_default(), share_of(key));
            sum.calls += own.calls;
            sum.time += own.time;
            sum.bytes += own.bytes;
            sum.seen_time += own.seen_time;
            let (first, last) = own.seen_within.unwrap_or_default();
            let latest = sum.seen_within.get_or_insert((first, last));
            let is_later = first > latest.1;
            latest.1 = latest.1.max(last);
            if is_later {
                sum.earlier_variances = sum.variances();
                sum.deviations = [0.0; 3];
            }
            let of_share =
                moments.time - 2.0 * share * moments.time_by_all + share * share * of_all.time;
            for (sum, own) in sum.deviations.iter_mut().zip([moments.calls, moments.time, of_share])
            {
                *sum += own.max(0.0).sqrt();
            }
        }
    }

    /// Near enough to Student's t for 95%.
    pub fn deviations(&self) -> f64 {
        let freedom = (self.samples as f64 - 1.0).max(1.0);
        1.96 + 2.4 / freedom + 8.4 / freedom.powi(3)
    }
}

impl<K: Copy + Eq + Hash> Pass<K> {
    fn add(&mut self, key: Option<K>, work: &Work, place: Option<(&Stratum, usize)>) {
        let (weight, time) =
            (place.map_or(1.0, |(stratum, _)| stratum.weight), work.duration.0 as f64);
        let (sum, _) = self.sums.entry(key).or_default();
        sum.calls += weight;
        sum.time += weight * time;
        sum.bytes += weight * work.bytes as f64;
        sum.seen_time += work.duration;
        sum.seen_within.get_or_insert((work.start, work.start)).1 = work.start;
        if let Some((stratum, slot)) = place.filter(|(stratum, _)| stratum.is_sampled) {
            let slots =
                self.in_slots.entry(key).or_insert_with(|| vec![[0.0; 2]; stratum.slots.len()]);
            let [calls, sum] = &mut slots[slot - stratum.slots.start];
            (*calls, *sum) = (*calls + 1.0, *sum + time);
        }
    }

    fn close(&mut self, weights: &Weights, stratum: &Stratum) {
        let (expected, count) = (weights.expected(stratum), stratum.slots.len() as f64);
        let unseen = (stratum.weight * (stratum.weight - 1.0)).max(0.0).sqrt();
        let doubt = weights.doubt_at_ends(stratum);
        let errors = |slots: &[[f64; 2]], which: usize| {
            let whole: f64 = slots.iter().map(|slot| slot[which]).sum();
            let factor = unseen * (count / (count - 1.0).max(1.0)).sqrt();
            let residuals = slots
                .iter()
                .zip(&expected)
                .map(|(slot, share)| factor * (slot[which] - share * whole));
            let ends = doubt * unseen * whole / count;
            Vec::from_iter(residuals.chain([ends]))
        };
        let product = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let of_all = self.in_slots.get(&None).map_or(Vec::new(), |slots| errors(slots, 1));
        for (key, slots) in self.in_slots.drain() {
            let (calls, time, (_, moments)) =
                (errors(&slots, 0), errors(&slots, 1), self.sums.entry(key).or_default());
            moments.calls += product(&calls, &calls);
            moments.time += product(&time, &time);
            moments.time_by_all += product(&time, &of_all);
        }
    }
}

impl Scaled {
    fn variances(&self) -> [f64; 3] {
        std::array::from_fn(|at| self.earlier_variances[at] + self.deviations[at].powi(2))
    }

    /// The 95% intervals of its calls, its time and its share, around those values.
    pub fn intervals(&self, deviations: f64, values: [f64; 3]) -> [Estimate; 3] {
        let (variances, wholes) = (self.variances(), [self.calls, self.time, self.time]);
        std::array::from_fn(|at| {
            let (value, margin) =
                (values[at], deviations * (variances[at].sqrt() / wholes[at]).max(0.0));
            // As for a Poisson count: what few windows saw may be far more common than it seemed.
            let factor = 1.0 + margin * (margin / 2.0 + (margin / 2.0).hypot(1.0));
            let most = if at == 2 { 1.0 } else { f64::MAX };
            Estimate { value, low: value / factor, high: (value * factor).min(most) }
        })
    }
}
