//! Compares runs. Its fields are those of the JSON that `kernscope diff` writes.

mod digest;
mod items;
mod judge;
mod part;
mod series;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use digest::Digest;
use items::{Item, Sides};
use judge::{Judgement, Standard};
use kernscope_format::{Identity, Nanos, Run};
use part::Part;
use serde::Serialize;

use crate::bench::{DiffOptions, Outcome, RISK, Ratio, changed, words};
use crate::selection::{Selection, SelectionError};

const SCHEMA: u32 = 1;
const SIDES: [&str; 2] = ["before", "after"];
/// Below it, quantiles lose their precision.
const LEAST_RISK: f64 = 1e-9;

words! {
    Kind {
        Total = "total",
        Kernel = "kernel",
        Transfer = "transfer",
        /// The kernels launched within a range.
        RangeDevice = "range_device",
        RangeHost = "range_host",
    }
}

words! {
    /// In order of interest.
    Change {
        /// Too small a share of the run to matter.
        Negligible = "negligible",
        Same = "same",
        Inconclusive = "inconclusive",
        FewerCalls = "fewer calls",
        MoreCalls = "more calls",
        Vanished = "vanished",
        New = "new",
        Faster = "faster",
        Slower = "slower",
    }
}

#[derive(Debug, Serialize)]
pub struct RunDiff {
    pub schema: u32,
    pub outcome: Outcome,
    /// How many there are before and after.
    pub runs: [usize; 2],
    /// What differs in hardware or software, and what either side lacks.
    pub notices: Vec<String>,
    /// By kind, and then by the time gained or lost.
    pub rows: Vec<Row>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub kind: Kind,
    pub name: String,
    pub symbol: Option<String>,
    pub path: Option<Vec<String>>,
    pub before: Option<Amount>,
    pub after: Option<Amount>,
    /// Positive if time was lost.
    pub change_ns: i64,
    /// Of the summed times. Absent if some run lacks this row, or some of its work.
    pub ratio: Option<Ratio>,
    /// Present if the number of calls has changed.
    pub per_call: Option<Ratio>,
    pub outcome: Change,
}

/// For one run.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Amount {
    pub calls: Option<f64>,
    pub total_ns: Nanos,
}

impl RunDiff {
    /// Each side needs a run. The selection's window is one of the first run's. A change of less
    /// than `least_share` of a run's time is negligible.
    pub fn new(
        sides: [&[Run]; 2],
        selection: &Selection,
        options: DiffOptions,
        least_share: f64,
    ) -> Result<Self, SelectionError> {
        let selection = Selection { gaps: 0, has_details: false, ..selection.clone() };
        let (part, here) = (Part::new(&sides[0][0], &selection)?, Identity::of_this_process());
        let digest = |run| match &part {
            Some(part) => Digest::new(run, &part.select(run, &selection), &here),
            None => Digest::new(run, &selection, &here),
        };
        let [before, after] =
            sides.map(|runs| runs.iter().map(digest).collect::<Result<Vec<_>, _>>());
        let mut diff = Self::of([&before?, &after?], selection.name_width, options, least_share);
        diff.notices.extend(part.as_ref().map(Part::notice));
        Ok(diff)
    }

    fn of(sides: Sides, name_width: usize, options: DiffOptions, least_share: f64) -> Self {
        let runs = || sides.into_iter().flatten();
        // A program that failed only sometimes has done less work those times.
        let is_partial =
            runs().any(|run| run.is_partial || run.has_failed != sides[0][0].has_failed);
        let (items, floors) = items::all(sides, name_width, least_share);
        let has_kernels = items.iter().any(|item| item.kind == Kind::Kernel);

        // Bonferroni's correction, weighted by time, so that a thousand tiny kernels cost the large
        // ones nothing. The host's times and the device's have half of the risk each.
        let weight = |item: &Item| item.times.nanos().into_iter().fold(0.0, f64::max);
        let mut weights = [0.0; 2];
        items.iter().for_each(|item| weights[usize::from(item.is_host_time())] += weight(item));
        let (mut outcome, mut rows) = (Outcome::Same, Vec::new());
        for item in items {
            let family = usize::from(item.is_host_time());
            let risk = (RISK / 2.0 * weight(&item) / weights[family]).max(LEAST_RISK);
            let standard = Standard { options, risk, floor: floors[family], is_partial };
            let judgement = item.times.judge(standard);
            outcome = outcome.max(match judgement.change {
                Change::Slower => Outcome::Slower,
                Change::Faster => Outcome::Faster,
                // Or the host's noise would leave every pair of runs inconclusive.
                Change::Inconclusive if item.is_kernel_time() || !has_kernels => {
                    Outcome::Inconclusive
                }
                _ => Outcome::Same,
            });
            rows.push(Row::new(item, judgement));
        }
        rows.sort_by_key(|row| {
            (row.kind, Reverse((row.kind != Kind::Total).then_some(row.change_ns.unsigned_abs())))
        });

        let mut notices = notices(sides);
        let is_empty = |side: usize| {
            let lacks_kernels = |run: &Digest| run.kernels.is_empty();
            let lacks_all = |run: &Digest| run.transfers.is_empty() && run.ranges.is_empty();
            sides[side].iter().any(|run| lacks_kernels(run) && (has_kernels || lacks_all(run)))
        };
        let fails = |side: usize| sides[side].iter().any(|run| run.has_failed);
        let doubts = [
            (
                is_partial,
                Outcome::Inconclusive,
                "Some work is missing from the sums, so only the time of a call is compared.",
            ),
            (is_empty(0), Outcome::Inconclusive, "A run before has no kernel to compare."),
            (is_empty(1), Outcome::Missing, "A run after has no kernel to compare."),
            (fails(1) && !fails(0), Outcome::Missing, "The program failed after the change."),
        ];
        for (_, doubt, notice) in doubts.into_iter().filter(|doubt| doubt.0) {
            outcome = outcome.max(doubt);
            notices.push(notice.into());
        }
        Self { schema: SCHEMA, outcome, runs: sides.map(<[_]>::len), notices, rows }
    }
}

impl Row {
    fn new(Item { kind, name, symbol, path, times }: Item, judgement: Judgement) -> Self {
        let (calls, nanos) = (times.calls(), times.nanos().map(f64::round));
        let [before, after] = [0, 1].map(|side| {
            let calls = (calls[side] > 0.0).then_some(calls[side]);
            let total_ns = Nanos(nanos[side] as u64);
            (calls.is_some() || total_ns.0 > 0).then_some(Amount { calls, total_ns })
        });
        let Judgement { ratio, per_call, change: outcome } = judgement;
        let change_ns = (nanos[1] - nanos[0]) as i64;
        Self { kind, name, symbol, path, before, after, change_ns, ratio, per_call, outcome }
    }
}

fn notices(sides: Sides) -> Vec<String> {
    let mut notices = Vec::new();
    for (place, &(what, _)) in sides[0][0].facts.iter().enumerate() {
        let values = sides.map(|runs| {
            let value = |run: &Digest| Some(run.facts[place].1.clone()).filter(|it| !it.is_empty());
            BTreeSet::from_iter(runs.iter().map(|run| value(run).unwrap_or("none".into())))
        });
        let is_mixed = values.iter().any(|side| side.len() > 1);
        notices.extend(changed(what, values));
        notices.extend(is_mixed.then(|| format!("The runs of one side differ in their {what}.")));
    }
    for (side, runs) in SIDES.into_iter().zip(sides) {
        let all = BTreeSet::from_iter(runs.iter().flat_map(|run| &run.notices));
        notices.extend(all.into_iter().map(|notice| format!("In a run {side}: {notice}")));
    }
    notices
}
