//! Scales sampled work up, with the intervals of a stratified ratio estimate.

use std::hash::Hash;
use std::ops::Range;

use foldhash::HashMap;
use kernscope_format::{Merge, Nanos, Run, Time, Work};

use super::weights::{Stratum, Weights};
use crate::counters::Estimate;

/// The doubt about what came before the first window and after the last, in gaps between windows.
const ENDS: f64 = 0.6;

/// The whole of something's work. The deviations add up over processes, since ranks move together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scaled {
    pub calls: f64,
    pub time: f64,
    pub bytes: f64,
    pub seen_time: Nanos,
    calls_deviation: f64,
    time_deviation: f64,
    /// Of its time less its share of all kernels' time.
    share_deviation: f64,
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
    sums: HashMap<Option<K>, (Scaled, Moments)>,
}

impl<K: Copy + Eq + Hash> Scaling<K> {
    /// `keys_of` gives what some work counts towards, and whether it is a kernel.
    pub fn new<const N: usize>(
        run: &Run,
        processes: &[usize],
        window: &Range<Time>,
        mut keys_of: impl FnMut(usize, &Work) -> Option<([K; N], bool)>,
    ) -> Self {
        let mut scaling = Self { by_key: HashMap::default(), samples: 0 };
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
                scaling.samples = scaling.samples.max(weights.slots.len());
            }
            scaling.add(pass);
        }
        scaling
    }

    fn add(&mut self, mut pass: Pass<K>) {
        let (all, of_all) = pass.sums.remove(&None).unwrap_or_default();
        for (key, (own, moments)) in
            pass.sums.into_iter().filter_map(|(key, sums)| Some((key?, sums)))
        {
            let (sum, share) = (self.by_key.entry(key).or_default(), own.time / all.time.max(1.0));
            sum.calls += own.calls;
            sum.time += own.time;
            sum.bytes += own.bytes;
            sum.seen_time += own.seen_time;
            sum.calls_deviation += moments.calls.sqrt();
            sum.time_deviation += moments.time.sqrt();
            sum.share_deviation += (moments.time - 2.0 * share * moments.time_by_all
                + share * share * of_all.time)
                .max(0.0)
                .sqrt();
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
        let errors = |slots: &[[f64; 2]], which: usize| {
            let whole: f64 = slots.iter().map(|slot| slot[which]).sum();
            let factor = unseen * (count / (count - 1.0).max(1.0)).sqrt();
            let residuals = slots
                .iter()
                .zip(&expected)
                .map(|(slot, share)| factor * (slot[which] - share * whole));
            let ends = if stratum.is_first { ENDS * unseen * whole / count } else { 0.0 };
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
    /// The 95% intervals of its calls, its time and its share, around those values.
    pub fn intervals(&self, deviations: f64, values: [f64; 3]) -> [Estimate; 3] {
        let relative = [
            self.calls_deviation / self.calls,
            self.time_deviation / self.time,
            self.share_deviation / self.time,
        ];
        std::array::from_fn(|at| {
            let (value, margin) = (values[at], deviations * relative[at].max(0.0));
            let high = value * (1.0 + margin);
            Estimate {
                value,
                low: value * (1.0 - margin).max(0.0),
                high: if at == 2 { high.min(1.0) } else { high },
            }
        })
    }
}
