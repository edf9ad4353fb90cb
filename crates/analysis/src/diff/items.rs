//! Matches the kernels, transfers and ranges of runs, and sums them up.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use kernscope_format::Nanos;

use super::Kind;
use super::digest::{Digest, Operation, RangeTimes};
use super::judge::{Tally, Times};
use super::series::Series;
use crate::bench::statistics::Estimate;
use crate::names::{ShortNames, text};

pub type Sides<'a> = [&'a [Digest]; 2];

pub struct Item {
    pub kind: Kind,
    pub name: String,
    pub symbol: Option<String>,
    pub path: Option<Vec<String>>,
    pub times: Times,
}

const WORK: &str = "kernels and transfers";
const SPAN: &str = "first work to last";

impl Item {
    fn total(name: &str, times: Times) -> Self {
        Self { kind: Kind::Total, name: name.into(), symbol: None, path: None, times }
    }

    pub fn is_host_time(&self) -> bool {
        self.kind == Kind::RangeHost || self.kind == Kind::Total && self.name == SPAN
    }

    pub fn is_kernel_time(&self) -> bool {
        let has_transfers =
            self.kind == Kind::Transfer || self.kind == Kind::Total && self.name == WORK;
        !self.is_host_time() && !has_transfers
    }
}

/// Also the least changes that matter, on the device and on the host.
pub fn all(sides: Sides, name_width: usize, least_share: f64) -> (Vec<Item>, [f64; 2]) {
    let [kernels, transfers] =
        [Kind::Kernel, Kind::Transfer].map(|kind| operations(sides, kind, name_width));
    let (of_kernels, span) =
        (sum(sides, kernels.iter()), uncounted(tallies(sides, |run| Some((0, run.span))), 1.0));
    let of_all = sum(sides, kernels.iter().chain(&transfers));
    let ranges = ranges(sides, &of_kernels);
    let roots =
        ranges.iter().filter(|it| it.is_host_time() && it.path.iter().all(|it| it.len() == 1));
    let on_host = sum(sides, roots).nanos()[0].max(span.nanos()[0]);
    let floors = [of_all.nanos()[0], on_host].map(|whole| whole * least_share);

    // Renaming or fusing moves time among these, so only their sum tells a gain from a loss.
    let has_other_calls = |item: &&Item| item.times.calls()[0] != item.times.calls()[1];
    let moved = sum(sides, kernels.iter().filter(has_other_calls));
    let is_moved = moved.nanos().iter().all(|&time| time > floors[0])
        && !kernels.iter().all(|item| has_other_calls(&item));
    let totals = [
        Some(Item::total("kernels", of_kernels)),
        is_moved.then(|| Item::total("kernels with other calls", moved)),
        (!transfers.is_empty()).then(|| Item::total(WORK, of_all)),
        Some(Item::total(SPAN, span)),
    ];
    let all = totals.into_iter().flatten().chain(kernels).chain(transfers).chain(ranges);
    let exists = |Item { times, .. }: &Item| times.nanos() != [0.0; 2] || times.calls() != [0.0; 2];
    (all.filter(exists).collect(), floors)
}

fn tallies(sides: Sides, tally: impl Fn(&Digest) -> Option<(u64, Nanos)>) -> [Vec<Tally>; 2] {
    let of = |(calls, time): (u64, Nanos)| Tally { calls, nanos: time.0 as f64 };
    sides.map(|runs| runs.iter().map(|run| tally(run).map(of).unwrap_or_default()).collect())
}

fn operations(sides: Sides, kind: Kind, name_width: usize) -> Vec<Item> {
    let table: fn(&Digest) -> &BTreeMap<String, Operation> =
        if kind == Kind::Kernel { |run| &run.kernels } else { |run| &run.transfers };
    // The last run names it.
    let all = BTreeMap::from_iter(sides.into_iter().flatten().flat_map(table));
    let names = ShortNames::new(all.values().map(|it| &it.symbol[..]), name_width);
    let none = Series::default();
    let item = |(&key, operation): (&&String, &&Operation)| {
        let found = |run| table(run).get(key);
        let [before, after] = sides.map(|runs| found(&runs[0]).map_or(&none, |it| &it.series));
        let is_noisy =
            sides.into_iter().flatten().filter_map(found).any(|it| it.is_as_noisy_as_host);
        let times = Times {
            sides: tallies(sides, |run| {
                table(run).get(key).map(|it| (it.series.calls, it.series.total))
            }),
            within: Series::noise(before, after),
            host_share: is_noisy.into(),
            launches: before.calls.min(after.calls) as f64,
            one_call_more: match before.calls == after.calls {
                true => 0.0,
                false => {
                    (before.total + after.total).0 as f64 / (before.calls + after.calls) as f64
                }
            },
            is_operation: true,
        };
        let (name, symbol) = match kind {
            Kind::Kernel => {
                let short = || names.get(&operation.symbol).into();
                (operation.label.clone().unwrap_or_else(short), Some(text(&operation.symbol)))
            }
            _ => (key.clone(), None),
        };
        Item { kind, name, symbol, path: None, times }
    };
    all.iter().map(item).collect()
}

fn sum<'a>(sides: Sides, parts: impl Iterator<Item = &'a Item>) -> Times {
    let mut sum = uncounted(tallies(sides, |_| None), 0.0);
    // Not zero, so that a sum of nothing has no share that is not a number.
    let mut all = 1e-9;
    for Item { times, .. } in parts {
        for (sum, part) in sum.sides.iter_mut().flatten().zip(times.sides.iter().flatten()) {
            *sum = Tally { calls: sum.calls + part.calls, nanos: sum.nanos + part.nanos };
        }
        let weight: f64 = times.nanos().iter().sum();
        sum.within = sum.within.minus(times.within.times(weight));
        sum.host_share += times.host_share * weight;
        sum.one_call_more += times.one_call_more;
        all += weight;
    }
    let [before, after] = sum.calls();
    Times {
        within: sum.within.times(1.0 / all),
        host_share: sum.host_share / all,
        launches: before.min(after),
        ..sum
    }
}

/// For times of which single calls are not kept.
fn uncounted(sides: [Vec<Tally>; 2], host_share: f64) -> Times {
    let within = Estimate::known(0.0);
    Times { sides, within, host_share, launches: 0.0, one_call_more: 0.0, is_operation: false }
}

/// Each range's time on the host, and that of its part of `kernels`.
fn ranges(sides: Sides, kernels: &Times) -> Vec<Item> {
    let paths: IndexSet<_, RandomState> =
        sides.into_iter().flatten().flat_map(|run| run.ranges.keys()).collect();
    let all: f64 = kernels.nanos().iter().sum();
    let both = |path: &Vec<String>| {
        let of = |time: fn(&RangeTimes) -> Nanos| {
            let tally =
                |range: &RangeTimes| (time(range).0 > 0).then(|| (range.calls, time(range)));
            tallies(sides, |run| tally(run.ranges.get(path)?))
        };
        let mut device = uncounted(of(|range| range.device), kernels.host_share);
        let share = device.nanos().iter().sum::<f64>() / all;
        // Whatever disturbed the kernels may all have fallen within this range.
        device.within = kernels.within.times(1.0 / share);
        device.launches = kernels.launches * share;
        let one_call = device.nanos()[0] / device.calls()[0];
        device.one_call_more = kernels.one_call_more.min(one_call);
        let mut host = uncounted(of(|range| range.host), 1.0);
        host.launches = host.calls()[0];
        [(Kind::RangeDevice, device), (Kind::RangeHost, host)].map(|(kind, times)| Item {
            kind,
            name: path.join(" / "),
            symbol: None,
            path: Some(path.clone()),
            times,
        })
    };
    paths.into_iter().flat_map(both).collect()
}
