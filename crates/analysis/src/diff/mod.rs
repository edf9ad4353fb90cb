//! Compares runs. The results' fields are those of the JSON that `kernscope diff` writes.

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
use crate::parallel;
use crate::selection::{Selection, SelectionError};

const SCHEMA: u32 = 1;
const SIDES: [&str; 2] = ["before", "after"];
/// Below it, quantiles lose their precision.
const LEAST_RISK: f64 = 1e-9;
const LEAST_FOR_A_THREAD: usize = 5000;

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
    /// Present if the number of calls has changed, or may have. A total has none.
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
        let selection =
            Selection { gaps: 0, has_short_names: false, has_details: false, ..selection.clone() };
        let (part, here) = (Part::new(&sides[0][0], &selection)?, Identity::of_this_process());
        let digest = |run: &Run| match &part {
            Some(part) => Digest::new(run, &part.select(run, &selection), &here),
            None => Digest::new(run, &selection, &here),
        };
        let of_side = |runs: &&[Run]| runs.iter().map(digest).collect::<Result<Vec<_>, _>>();
        let digests =
            parallel::map(&sides, 1, of_side).into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut diff = Self::of([&digests[0], &digests[1]], &selection, options, least_share);
        diff.notices.extend(part.as_ref().map(Part::notice));
        Ok(diff)
    }

    fn of(sides: Sides, selection: &Selection, options: DiffOptions, least_share: f64) -> Self {
        // A program that failed only sometimes has done less work those times.
        let lacks_work = |run: &Digest| run.is_partial || run.has_failed != sides[0][0].has_failed;
        let is_partial = sides.into_iter().flatten().any(lacks_work);
        let (items, floors) = items::all(sides, selection.name_width, least_share);
        let has_kernels = items.iter().any(|item| item.kind == Kind::Kernel);
        let cuts = [selection.from, selection.to].iter().flatten().count() as f64;

        let (on_host, on_device): (Vec<_>, _) = items.into_iter().partition(Item::is_host_time);
        let (mut outcome, mut rows) = (Outcome::Same, Vec::new());
        for (family, floor) in [on_device, on_host].into_iter().zip(floors) {
            let (all, usual_spread) =
                (family.iter().map(weight).sum::<f64>(), usual_spread(&family));
            let judgements = parallel::map(&family, LEAST_FOR_A_THREAD, |item| {
                // Bonferroni's correction, weighted by time, so that a thousand tiny kernels cost
                // the large ones nothing. The device and the host have half of the risk each.
                let risk = (RISK / 2.0 * weight(item) / all).max(LEAST_RISK);
                let standard = Standard { options, risk, floor, usual_spread, cuts, is_partial };
                item.times.judge(standard)
            });
            for (item, judgement) in family.into_iter().zip(judgements) {
                let may_be_slower =
                    judgement.ratio.is_none_or(|it| it.high > 1.0 + options.threshold);
                // Or the host's noise would leave every pair of runs inconclusive.
                let counts = item.is_kernel_time() || !has_kernels;
                outcome = outcome.max(match judgement.change {
                    Change::Slower => Outcome::Slower,
                    Change::Faster => Outcome::Faster,
                    Change::Inconclusive if counts && may_be_slower => Outcome::Inconclusive,
                    _ => Outcome::Same,
                });
                rows.push(Row::new(item, judgement));
            }
        }
        rows.sort_by_cached_key(|row| {
            (row.kind, Reverse((row.kind != Kind::Total).then_some(row.change_ns.unsigned_abs())))
        });

        let mut notices = notices(sides);
        for (doubt, notice) in doubts(sides, is_partial, has_kernels) {
            outcome = outcome.max(doubt);
            notices.push(notice.into());
        }
        Self { schema: SCHEMA, outcome, runs: sides.map(<[_]>::len), notices, rows }
    }
}

fn weight(item: &Item) -> f64 {
    item.times.nanos().into_iter().fold(0.0, f64::max)
}

/// The median by time, which one wild kernel does not move.
fn usual_spread(items: &[Item]) -> f64 {
    let parts = items.iter().filter(|item| item.kind != Kind::Total);
    let mut spreads = Vec::from_iter(parts.filter_map(|it| Some((it.times.spread()?, weight(it)))));
    spreads.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = spreads.iter().map(|(_, weight)| weight).sum::<f64>() / 2.0;
    let middle = spreads.into_iter().find(|(_, weight)| {
        left -= weight;
        left <= 0.0
    });
    middle.map_or(0.0, |(spread, _)| spread)
}

/// Why runs cannot pass, whatever their times.
fn doubts(sides: Sides, is_partial: bool, has_kernels: bool) -> Vec<(Outcome, &'static str)> {
    let is_empty = |run: &Digest| {
        run.kernels.is_empty() && (has_kernels || run.transfers.is_empty() && run.ranges.is_empty())
    };
    let empty = sides.map(|runs| runs.iter().any(is_empty));
    let failed = sides.map(|runs| runs.iter().any(|run| run.has_failed));
    let partial = "Some work is missing from the sums, so only the time of a call is compared.";
    let all = [
        is_partial.then_some((Outcome::Inconclusive, partial)),
        empty[0].then_some((Outcome::Inconclusive, "A run before has no timed kernel.")),
        empty[1].then_some((Outcome::Missing, "A run after has no timed kernel.")),
        (failed == [false, true]).then_some((Outcome::Missing, "The program fails now.")),
    ];
    all.into_iter().flatten().collect()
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
        let per_call = per_call.filter(|_| kind != Kind::Total);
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
