//! The counters of a device that is composed of tiles, each of which is sampled by itself.

use std::collections::VecDeque;

use anyhow::Result;
use kernscope_format::{Counter, Sample, Sampling, Time};

use super::sampler::Sampler;

/// Each tile's sampler, and its samples that may still be needed.
pub struct Tiles(Vec<(Box<dyn Sampler>, VecDeque<Sample>)>);

impl Tiles {
    pub fn new(samplers: Vec<Box<dyn Sampler>>) -> Self {
        Self(samplers.into_iter().map(|sampler| (sampler, VecDeque::new())).collect())
    }
}

fn end(sample: &Sample) -> Time {
    sample.start + sample.duration
}

/// What a tile counted during `period`, or `None` if it lost a report there.
fn share_of(tile: &mut VecDeque<Sample>, period: &Sample) -> Option<[f64; Counter::COUNT]> {
    while tile.pop_front_if(|first| end(first) <= period.start).is_some() {}
    let (mut sums, mut covered) = ([0.0; Counter::COUNT], 0.0);
    for sample in tile.iter().take_while(|sample| sample.start < end(period)) {
        let common = (end(sample).min(end(period)) - sample.start.max(period.start)).0 as f64;
        covered += common / period.duration.0 as f64;
        for counter in Counter::ALL {
            let whole = if counter.is_share() { period } else { sample };
            sums[counter as usize] += sample.value(counter) * common / whole.duration.0 as f64;
        }
    }
    (covered > 0.95).then(|| sums.map(|sum| sum / covered))
}

impl Sampler for Tiles {
    fn sampling(&self) -> Sampling {
        self.0[0].0.sampling()
    }

    /// On the first tile's periods.
    fn take(&mut self) -> Result<Vec<Sample>> {
        for (sampler, held) in &mut self.0 {
            held.extend(sampler.take()?);
        }
        let (until, count, mut whole) = (self.until(), self.0.len() as f64, Vec::new());
        let ((_, first), others) = self.0.split_first_mut().expect("there are tiles");
        while let Some(period) = first.front().copied().filter(|period| end(period) <= until) {
            first.pop_front();
            let shares: Option<Vec<_>> =
                others.iter_mut().map(|(_, tile)| share_of(tile, &period)).collect();
            whole.extend(shares.map(|shares| {
                let values = Counter::ALL.map(|counter| {
                    let sum = period.value(counter)
                        + shares.iter().map(|it| it[counter as usize]).sum::<f64>();
                    if counter.is_share() { sum / count } else { sum }
                });
                Sample::new(period.start, period.duration, values)
            }));
        }
        Ok(whole)
    }

    fn until(&self) -> Time {
        self.0.iter().map(|(sampler, _)| sampler.until()).fold(Time::MAX, Time::min)
    }

    fn stop(&mut self) {
        self.0.iter_mut().for_each(|(sampler, _)| sampler.stop());
    }
}
