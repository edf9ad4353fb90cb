//! How much work each sampled kernel stands for.
//!
//! Tracing slows a launch-bound program, so a twentieth of its time holds less than a twentieth of
//! its launches. But launches are numbered whether or not they are recorded, which gives their count.

use std::ops::Range;

use kernscope_format::{Call, Coverage, Event, Merge, Run, Time, Window};

/// Fewer would bias the ratio of launches, and more would mix a program's phases.
const WINDOWS_IN_STRATUM: usize = 16;
/// Of the weight by launches to that by time. Beyond this, the numbers do not count launches.
const PLAUSIBLE: Range<f64> = 0.4..5.0;

/// A recorded period. Its work is all that starts before the next one does.
pub struct Slot {
    start: Time,
    end: Time,
    pub stratum: usize,
    /// With any other calls that take a number.
    launches: u64,
    /// The least and the greatest of their numbers, counted on through any wrap.
    numbers: Option<(i64, i64)>,
}

/// Neighbouring samples, which share a weight; or one whole window.
pub struct Stratum {
    pub slots: Range<usize>,
    pub weight: f64,
    pub is_sampled: bool,
    is_by_launches: bool,
    /// No sample comes just before it, so the launches before its first window were not counted.
    pub is_first: bool,
}

pub struct Weights {
    pub slots: Vec<Slot>,
    pub strata: Vec<Stratum>,
}

impl Weights {
    /// `None` for a process that was never sampled. Calls after `until` are not read.
    pub fn of(run: &Run, process: usize, until: Time) -> Option<Self> {
        let periods = super::periods(run, process);
        periods.iter().find(|it| it.coverage == Coverage::Sample)?;
        let mut new = Self { slots: Vec::new(), strata: Vec::new() };
        let are_sampled = |a: &Window, b: &Window| {
            a.end() == b.start && a.coverage != Coverage::Whole && b.coverage != Coverage::Whole
        };
        periods.chunk_by(are_sampled).for_each(|stretch| new.divide(stretch));
        new.count_launches(run, process, until);
        new.weigh_by_launches();
        Some(new)
    }

    /// Gives each stratum its weight by time.
    fn divide(&mut self, stretch: &[Window]) {
        let recorded = Vec::from_iter(stretch.iter().filter(|it| it.coverage.is_recorded()));
        let (parts, mut from) = ((recorded.len() / WINDOWS_IN_STRATUM).max(1), stretch[0].start);
        for part in (0..parts).filter(|_| !recorded.is_empty()) {
            let own = &recorded[part * recorded.len() / parts..(part + 1) * recorded.len() / parts];
            let until =
                if part + 1 == parts { &stretch[stretch.len() - 1] } else { own[own.len() - 1] }
                    .end();
            let (first, stratum) = (self.slots.len(), self.strata.len());
            self.slots.extend(own.iter().map(|it| Slot {
                start: it.start,
                end: it.end(),
                stratum,
                launches: 0,
                numbers: None,
            }));
            self.strata.push(Stratum {
                slots: first..self.slots.len(),
                weight: (until - std::mem::replace(&mut from, until))
                    .share_of(own.iter().map(|it| it.duration).sum())
                    .unwrap_or(1.0),
                is_sampled: own[0].coverage == Coverage::Sample,
                is_by_launches: false,
                is_first: part == 0,
            });
        }
    }

    fn count_launches(&mut self, run: &Run, process: usize, until: Time) {
        let (mut merge, mut latest) =
            (Merge::<Call>::new(run, &[process], Time(0)..until), None::<(u32, i64)>);
        while let Some((_, calls)) = merge.next_events() {
            for call in calls.iter().filter(|call| call.correlation != 0) {
                let at = self.slot_at(call.start);
                let slot = &mut self.slots[at];
                // Nested calls share their number.
                if latest.is_some_and(|it| it.0 == call.correlation)
                    || !(slot.start..slot.end).contains(&call.start)
                {
                    continue;
                }
                // The top two bits tell backends apart.
                let step =
                    |from: u32| i64::from((call.correlation.wrapping_sub(from) << 2) as i32 >> 2);
                let number = latest.map_or(0, |(correlation, number)| number + step(correlation));
                latest = Some((call.correlation, number));
                slot.launches += 1;
                slot.numbers = Some(
                    slot.numbers
                        .map_or((number, number), |it| (it.0.min(number), it.1.max(number))),
                );
            }
        }
    }

    fn weigh_by_launches(&mut self) {
        let mut greatest_before = None;
        for stratum in self.strata.iter_mut().filter(|it| it.is_sampled) {
            let slots = &self.slots[stratum.slots.clone()];
            let numbers = || slots.iter().filter_map(|slot| slot.numbers);
            greatest_before.take_if(|_| stratum.is_first);
            let (Some(least), Some(greatest)) =
                (numbers().map(|it| it.0).min(), numbers().map(|it| it.1).max())
            else {
                continue;
            };
            let (used, seen) =
                (numbers().count() as f64, slots.iter().map(|slot| slot.launches).sum::<u64>());
            let launches = match greatest_before.replace(greatest) {
                Some(before) => (greatest - before) as f64,
                // What comes before the first window and after the last is one more gap.
                None => {
                    seen as f64
                        + ((greatest - least + 1) as f64 - seen as f64) * used / (used - 1.0)
                }
            };
            let weight = launches / seen as f64;
            if weight >= 1.0 && PLAUSIBLE.contains(&(weight / stratum.weight)) {
                (stratum.weight, stratum.is_by_launches) = (weight, true);
            }
        }
    }

    #[inline]
    pub fn slot_at(&self, start: Time) -> usize {
        self.slots.partition_point(|slot| slot.start <= start).saturating_sub(1)
    }

    /// Of work that starts then.
    #[inline]
    pub fn at(&self, start: Time) -> f64 {
        self.strata[self.slots[self.slot_at(start)].stratum].weight
    }

    /// What each slot of a stratum is expected to hold, as a share of them all.
    pub fn expected(&self, stratum: &Stratum) -> Vec<f64> {
        let size = |slot: &Slot| if stratum.is_by_launches { slot.launches as f64 } else { 1.0 };
        let slots = &self.slots[stratum.slots.clone()];
        let whole: f64 = slots.iter().map(size).sum();
        slots.iter().map(|slot| size(slot) / whole).collect()
    }
}
