//! How much work each sampled kernel stands for.
//!
//! Tracing slows a launch-bound program, so a twentieth of its time holds less than a twentieth of
//! its launches. But launches are numbered whether or not they are recorded, which gives their count.

use std::ops::Range;

use kernscope_format::{Call, Coverage, Event, Merge, Nanos, Run, SamplePlan, Time, Window};

/// Fewer would bias the ratio of launches, and more would mix a program's phases.
const SLOTS_IN_STRATUM: usize = 16;
/// Of the weight by launches to that by time. Beyond this, the numbers do not count launches.
const PLAUSIBLE: Range<f64> = 0.4..5.0;
/// The doubt about what came before the first slot and after the last, in gaps between slots.
const ENDS: f64 = 0.6;

/// A recorded period, with its neighbours that have no launch. Its work is all that starts before
/// the next one does.
#[derive(Clone, Copy, Default)]
pub struct Slot {
    pub start: Time,
    pub end: Time,
    pub stratum: usize,
    windows: u32,
    recorded: Nanos,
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
    basis: Basis,
    /// No sample comes just before it, so the launches before its first slot were not counted.
    is_first: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Basis {
    Time,
    Launches,
    /// It is so short that a window may have missed it, so it stands for those that were missed.
    Chance,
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
        let slot = |it: &Window| Slot {
            start: it.start,
            end: it.end(),
            windows: 1,
            recorded: it.duration,
            ..Slot::default()
        };
        let is_recorded = |it: &&Window| it.coverage.is_recorded();
        let mut windows = Vec::from_iter(periods.iter().filter(is_recorded).map(slot));
        count_launches(&mut windows, run, process, until);

        let plan = run.processes[..process].iter().rev().find_map(|it| it.launch.as_ref());
        let plan = plan.and_then(|launch| launch.capture.sample);
        let (mut new, mut rest) = (Self { slots: Vec::new(), strata: Vec::new() }, &windows[..]);
        let are_sampled = |a: &Window, b: &Window| {
            a.end() == b.start && a.coverage != Coverage::Whole && b.coverage != Coverage::Whole
        };
        for stretch in periods.chunk_by(are_sampled) {
            let own = rest.split_off(..stretch.iter().filter(is_recorded).count())?;
            new.divide(stretch, &without_empty(own), plan);
        }
        new.weigh_by_launches();
        Some(new)
    }

    /// Gives each stratum its weight by time.
    fn divide(&mut self, stretch: &[Window], slots: &[Slot], plan: Option<SamplePlan>) {
        let (mut from, end) = (stretch[0].start, stretch[stretch.len() - 1].end());
        let is_sampled = stretch[0].coverage != Coverage::Whole;
        let by_chance = plan
            .filter(|plan| is_sampled && end - from < plan.period + plan.period)
            .and_then(|plan| plan.period.share_of(plan.window));
        let parts = (slots.len() / SLOTS_IN_STRATUM).max(1);
        for part in (0..parts).filter(|_| !slots.is_empty()) {
            let own = &slots[part * slots.len() / parts..(part + 1) * slots.len() / parts];
            let until = if part + 1 == parts { end } else { own[own.len() - 1].end };
            let (first, stratum) = (self.slots.len(), self.strata.len());
            self.slots.extend(own.iter().map(|&slot| Slot { stratum, ..slot }));
            let by_time = (until - std::mem::replace(&mut from, until))
                .share_of(own.iter().map(|it| it.recorded).sum());
            self.strata.push(Stratum {
                slots: first..self.slots.len(),
                weight: by_chance.or(by_time).unwrap_or(1.0),
                is_sampled,
                basis: if by_chance.is_some() { Basis::Chance } else { Basis::Time },
                is_first: part == 0,
            });
        }
    }

    fn weigh_by_launches(&mut self) {
        let mut greatest_before = None;
        for stratum in self.strata.iter_mut().filter(|it| it.is_sampled && it.basis == Basis::Time)
        {
            let slots = &self.slots[stratum.slots.clone()];
            let numbers = || slots.iter().filter_map(|slot| slot.numbers);
            greatest_before.take_if(|_| stratum.is_first);
            let (Some(least), Some(greatest)) =
                (numbers().map(|it| it.0).min(), numbers().map(|it| it.1).max())
            else {
                continue;
            };
            let (used, seen) =
                (slots.len() as f64, slots.iter().map(|slot| slot.launches).sum::<u64>() as f64);
            let launches = match greatest_before.replace(greatest) {
                Some(before) => (greatest - before) as f64,
                // What comes before the first slot and after the last is one more gap, or two if
                // the gaps are random.
                None => {
                    let between = (greatest - least + 1) as f64 - seen;
                    seen + between * (used + sparseness(slots)) / (used - 1.0)
                }
            };
            let weight = launches / seen;
            if weight >= 1.0 && PLAUSIBLE.contains(&(weight / stratum.weight)) {
                (stratum.weight, stratum.basis) = (weight, Basis::Launches);
            }
        }
    }

    #[inline]
    pub fn slot_at(&self, start: Time) -> usize {
        slot_at(&self.slots, start)
    }

    /// Of work that starts then.
    #[inline]
    pub fn at(&self, start: Time) -> f64 {
        self.strata[self.slots[self.slot_at(start)].stratum].weight
    }

    /// What each slot of a stratum is expected to hold, as a share of them all.
    pub fn expected(&self, stratum: &Stratum) -> Vec<f64> {
        let size = |slot: &Slot| match stratum.basis {
            Basis::Launches => slot.launches as f64,
            _ => slot.windows.into(),
        };
        let slots = &self.slots[stratum.slots.clone()];
        let whole: f64 = slots.iter().map(size).sum();
        slots.iter().map(|slot| size(slot) / whole).collect()
    }

    /// The doubt about what lies beyond a stratum's slots, in the work that one stands for.
    pub fn doubt_at_ends(&self, stratum: &Stratum) -> f64 {
        match stratum.basis {
            Basis::Chance => 1.0,
            _ if stratum.is_first => ENDS + sparseness(&self.slots[stratum.slots.clone()]),
            _ => 0.0,
        }
    }
}

#[inline]
fn slot_at(slots: &[Slot], start: Time) -> usize {
    slots.partition_point(|slot| slot.start <= start).saturating_sub(1)
}

/// About the share of windows that see no launch, between the first that does and the last.
fn sparseness(slots: &[Slot]) -> f64 {
    let inner = slots.get(1..slots.len() - 1).unwrap_or_default();
    inner.iter().filter(|slot| slot.windows > 1).count() as f64 / inner.len().max(1) as f64
}

/// Empty windows tell nothing of the mix of kernels, so a bursty program's strata take in more.
fn without_empty(windows: &[Slot]) -> Vec<Slot> {
    let Some(last) = windows.iter().rposition(|it| it.launches > 0) else { return windows.into() };
    let joined = |own: Slot, all: &[Slot]| Slot {
        windows: all.iter().map(|it| it.windows).sum(),
        recorded: all.iter().map(|it| it.recorded).sum(),
        ..own
    };
    let (mut slots, mut from) = (Vec::new(), 0);
    for (at, &window) in windows.iter().enumerate().filter(|(_, it)| it.launches > 0) {
        let to = if at == last { windows.len() } else { at + 1 };
        slots.push(joined(window, &windows[std::mem::replace(&mut from, to)..to]));
    }
    slots
}

fn count_launches(slots: &mut [Slot], run: &Run, process: usize, until: Time) {
    let (mut merge, mut latest) =
        (Merge::<Call>::new(run, &[process], Time(0)..until), None::<(u32, i64)>);
    while let Some((_, calls)) = merge.next_events() {
        for call in calls.iter().filter(|call| call.correlation != 0) {
            let slot = &mut slots[slot_at(slots, call.start)];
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
                slot.numbers.map_or((number, number), |it| (it.0.min(number), it.1.max(number))),
            );
        }
    }
}
