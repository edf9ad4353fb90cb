//! Kernels' durations, by name and by whatever else the selection groups on.

use std::cmp::Reverse;

use foldhash::HashMap;
use kernscope_format::{GridUnit, Metric, Nanos, Op, OpId, QueueId, Run, Total, Work};
use serde::Serialize;

use crate::counters::{
    Counters, Estimate, Launches, Missing, Reading, SampledDevice, Verdict, mixtures,
};
use crate::devices::Devices;
use crate::distribution::Distribution;
use crate::hotspots::HotLine;
use crate::names::{plain_name, text};
use crate::occupancy::Occupancy;
use crate::parallel;
use crate::selection::{Grouping, Order, Selection};
use crate::tree::Labels;
use crate::windows::Scaled;

const LEAST_FOR_A_THREAD: usize = 2000;

/// A kernel's counters or why it has none, in a run that has any.
type Found = Option<Result<Reading, Missing>>;

/// The statistics are of the timed calls, and absent if there were none.
#[derive(Debug, Serialize)]
pub struct KernelRow {
    pub name: String,
    pub symbol: String,
    /// The Kokkos labels that it was launched under, by their time.
    pub labels: Vec<String>,
    pub calls: u64,
    pub untimed: u64,
    /// Launches that were measured alone, and have no duration.
    pub replayed: u64,
    pub total_ns: Nanos,
    /// Of the summed time of all kernels.
    pub share: Option<f64>,
    pub median_ns: Option<Nanos>,
    pub min_ns: Option<Nanos>,
    pub max_ns: Option<Nanos>,
    pub p99_ns: Option<Nanos>,
    /// Present if its calls and its total are scaled up from samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled: Option<Sampled>,
    /// Present if all the calls had one shape.
    pub shape: Option<Shape>,
    pub occupancy: Option<Occupancy>,
    /// Bytes are for one call.
    pub counters: Option<Counters>,
    pub counters_missing: Option<Missing>,
    pub verdict: Option<Verdict>,
    pub hottest_line: Option<HotLine>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<usize>,
    /// An index of the report's processes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<u32>,
    #[serde(skip)]
    pub durations: Distribution,
}

/// With 95% intervals.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sampled {
    pub seen_calls: u64,
    pub calls: Estimate,
    pub total_ns: Estimate,
    pub share: Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Shape {
    pub grid: [u64; 3],
    pub grid_unit: GridUnit,
    /// Absent if the driver chose it.
    pub block: Option<[u32; 3]>,
    /// These are absent if the vendor does not report them.
    pub registers: Option<u32>,
    pub static_shared_bytes: Option<u32>,
    pub dynamic_shared_bytes: Option<u32>,
    pub local_bytes_per_thread: Option<u32>,
}

impl From<&Op> for Shape {
    fn from(op: &Op) -> Self {
        let resource = |amount| (op.registers > 0).then_some(amount);
        Self {
            grid: op.grid,
            grid_unit: op.grid_unit,
            block: Some(op.block).filter(|&block| block != [0; 3]),
            registers: resource(op.registers),
            static_shared_bytes: resource(op.static_shared_bytes),
            dynamic_shared_bytes: resource(op.dynamic_shared_bytes),
            local_bytes_per_thread: resource(op.local_bytes_per_thread),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key<'run> {
    symbol: &'run [u8],
    shape: Option<Shape>,
    device: Option<usize>,
    process: Option<usize>,
    stream: Option<u32>,
}

struct Group<'run> {
    key: Key<'run>,
    only_shape: Option<Shape>,
    durations: Distribution,
    untimed: u64,
    replayed: Launches,
    /// What `durations` stand for, and how many deviations make an interval.
    scaled: Option<(Scaled, f64)>,
    /// Of the calls whose records were dropped.
    dropped: Option<Total>,
    /// Its ops, each with a queue that it ran on.
    members: Vec<(usize, OpId, QueueId)>,
}

impl Group<'_> {
    /// Its calls and their time, seen or not.
    fn whole(&self) -> (u64, Nanos) {
        let seen = (self.durations.count, self.durations.total);
        let (calls, time) = self
            .scaled
            .map_or(seen, |(it, _)| (it.calls.round() as u64, Nanos(it.time.round() as u64)));
        self.dropped.map_or((calls, time), |it| (calls.saturating_add(it.calls), time + it.time))
    }
}

#[derive(Clone, Copy, Default)]
struct OpState {
    /// Its group, and the queue for which that was found.
    latest: Option<(QueueId, u32)>,
    time: Nanos,
}

pub struct Kernels<'a, 'run> {
    run: &'run Run,
    devices: &'a Devices<'run>,
    grouping: Grouping,
    groups: Vec<Group<'run>>,
    by_key: HashMap<Key<'run>, u32>,
    by_queue: HashMap<(usize, OpId, QueueId), u32>,
    /// For each op of each process.
    ops: Vec<Vec<OpState>>,
}

impl<'a, 'run> Kernels<'a, 'run> {
    pub fn new(run: &'run Run, devices: &'a Devices<'run>, mut grouping: Grouping) -> Self {
        // Streams are numbered within a process, and belong to one device.
        grouping.process |= grouping.stream;
        grouping.device |= grouping.stream;
        let ops = run
            .processes
            .iter()
            .map(|process| vec![OpState::default(); process.definitions.ops.len()])
            .collect();
        Self {
            run,
            devices,
            grouping,
            groups: Vec::new(),
            by_key: HashMap::default(),
            by_queue: HashMap::default(),
            ops,
        }
    }

    #[inline]
    pub fn add(&mut self, process: usize, work: &Work) {
        let group = self.count(process, work.op, work.queue, work.duration);
        self.groups[group].durations.add(work.duration);
    }

    /// `rows` are those of one launch.
    pub fn add_replayed(&mut self, process: usize, rows: &[Metric]) {
        let group = self.count(process, rows[0].op, rows[0].queue, Nanos(1));
        self.groups[group].replayed.add(&self.run.processes[process], rows);
    }

    pub fn add_untimed(&mut self, process: usize, op: OpId) {
        let group = self.group(process, op, None);
        self.groups[group as usize].untimed += 1;
    }

    pub fn add_total(&mut self, process: usize, total: &Total) {
        let group = match total.seen {
            0 => self.group(process, total.op, None) as usize,
            _ => self.count(process, total.op, total.queue, total.time),
        };
        let group = &mut self.groups[group];
        group.untimed =
            group.untimed.saturating_add(total.untimed).saturating_add(total.unfinished);
        if total.seen > 0 {
            group.dropped.get_or_insert_default().absorb(total);
        }
    }

    /// Of work that has been added.
    pub fn group_of(&mut self, process: usize, work: &Work) -> u32 {
        self.count(process, work.op, work.queue, Nanos(0)) as u32
    }

    pub fn scale(&mut self, group: u32, scaled: Scaled, deviations: f64) {
        self.groups[group as usize].scaled = Some((scaled, deviations));
    }

    /// Of all kernels.
    pub fn total(&self) -> Nanos {
        self.groups.iter().map(|group| group.whole().1).sum()
    }

    /// Adds to an op's time, and gives its group.
    #[inline]
    fn count(&mut self, process: usize, op: OpId, queue: QueueId, time: Nanos) -> usize {
        let state = &mut self.ops[process][op.index()];
        state.time += time;
        (match state.latest {
            Some((known, group)) if known == queue || !self.grouping.device => group,
            _ => self.find(process, op, queue),
        }) as usize
    }

    fn find(&mut self, process: usize, op: OpId, queue: QueueId) -> u32 {
        let known = self.by_queue.get(&(process, op, queue)).copied();
        let group = known.unwrap_or_else(|| self.group(process, op, Some(queue)));
        if known.is_none() {
            self.groups[group as usize].members.push((process, op, queue));
        }
        if self.grouping.device && known.is_none() {
            self.by_queue.insert((process, op, queue), group);
        }
        self.ops[process][op.index()].latest = Some((queue, group));
        group
    }

    fn key(&self, process: usize, op: OpId, queue: Option<QueueId>) -> Key<'run> {
        let (definitions, by) = (&self.run.processes[process].definitions, self.grouping);
        let op = &definitions.ops[op.index()];
        Key {
            symbol: definitions.name(op.name),
            shape: by.shape.then(|| Shape::from(op)),
            device: queue
                .filter(|_| by.device)
                .map(|queue| self.devices.of_queue[process][queue.index()]),
            process: by.process.then_some(process),
            stream: queue
                .filter(|_| by.stream)
                .map(|queue| definitions.queues[queue.index()].stream),
        }
    }

    fn group(&mut self, process: usize, op: OpId, queue: Option<QueueId>) -> u32 {
        let key = self.key(process, op, queue);
        let shape = Some(Shape::from(&self.run.processes[process].definitions.ops[op.index()]));
        let group = *self.by_key.entry(key).or_insert_with(|| {
            self.groups.push(Group {
                key,
                only_shape: shape,
                durations: Distribution::default(),
                untimed: 0,
                replayed: Launches::default(),
                scaled: None,
                dropped: None,
                members: Vec::new(),
            });
            self.groups.len() as u32 - 1
        });
        self.groups[group as usize].only_shape.take_if(|only| Some(*only) != shape);
        group
    }

    fn occupancy(&self, group: &Group) -> Option<Occupancy> {
        Occupancy::mean(group.members.iter().map(|&(index, op, queue)| {
            let (process, time) = (&self.run.processes[index], self.ops[index][op.index()].time);
            let device = process.devices.get(&process.definitions.queues[queue.index()].device);
            let limits = device.and_then(|device| device.limits);
            let op = &process.definitions.ops[op.index()];
            (limits.and_then(|limits| Occupancy::of(op, &limits)), time.0 as f64)
        }))
    }

    /// Each group's. Exact ones come before sampled ones.
    fn readings(&self, sampled: &[SampledDevice]) -> Vec<Found> {
        let has_counters = !sampled.is_empty() || self.groups.iter().any(|g| g.replayed.count > 0);
        let mixtures = mixtures(sampled, |(process, op, queue)| {
            self.ops[process][op.index()].latest?;
            self.by_key.get(&self.key(process, op, Some(queue))).copied()
        });
        let reading = |(index, group): (u32, &Group)| {
            let mean_ns = group.durations.total.0 as f64 / group.durations.count as f64;
            let from_samples = || Some(mixtures.get(&index)?.reading(mean_ns));
            let found = group.replayed.reading().map(Ok).or_else(from_samples);
            has_counters.then(|| found.unwrap_or(Err(Missing::NotMeasured)))
        };
        (0..).zip(&self.groups).map(reading).collect()
    }

    /// The selected rows in order, each with its symbol and yet to be given its short name.
    pub fn rows(
        mut self,
        selection: &Selection,
        processes: &[usize],
        sampled: &[SampledDevice],
        labels: &Labels,
    ) -> Vec<(&'run [u8], KernelRow)> {
        let occupancies: Vec<_> = self.groups.iter().map(|group| self.occupancy(group)).collect();
        let quantiles = parallel::map(&mut self.groups, LEAST_FOR_A_THREAD, |group| {
            [group.durations.median(), group.durations.p99()]
        });
        let extras = occupancies.into_iter().zip(self.readings(sampled)).zip(quantiles);
        let all = self.total();
        let mut verdicts = HashMap::default();
        let mut is_kept = |symbol| {
            selection.kernel.is_none()
                || *verdicts.entry(symbol).or_insert_with(|| {
                    let matches = |label: &String| selection.keeps_kernel(label.as_bytes());
                    selection.keeps_kernel(symbol) || labels.of(symbol).iter().any(matches)
                })
        };
        let row = |(group, extras): (Group<'run>, _)| {
            let ((occupancy, reading), [median_ns, p99_ns]): ((_, Found), [_; 2]) = extras;
            let (calls, total_ns) = group.whole();
            let Group { key, only_shape, durations, untimed, replayed, scaled, dropped, .. } =
                group;
            let share = total_ns.share_of(all);
            let sampled = scaled.map(|(scaled, deviations)| {
                let values = [calls as f64, total_ns.0 as f64, share.unwrap_or(0.0)];
                let [calls, total_ns, share] = scaled.intervals(deviations, values);
                Sampled {
                    seen_calls: dropped.map_or(0, |it| it.seen).saturating_add(durations.count),
                    calls,
                    total_ns,
                    share,
                }
            });
            let counters_missing =
                reading.as_ref().and_then(|reading| reading.as_ref().err().copied());
            let (reading, total) =
                (reading.and_then(Result::ok), durations.min().and(Some(durations.total)));
            let row = KernelRow {
                name: String::new(),
                symbol: text(key.symbol),
                labels: labels.of(key.symbol),
                calls,
                untimed,
                replayed: replayed.count,
                total_ns,
                share,
                sampled,
                median_ns,
                min_ns: durations.min().into_iter().chain(dropped.map(|it| it.least)).min(),
                max_ns: durations.max().max(dropped.map(|it| it.greatest)),
                p99_ns,
                shape: only_shape,
                occupancy,
                verdict: reading
                    .as_ref()
                    .and_then(|reading| Verdict::of(reading, occupancy, total)),
                counters: reading.map(|reading| reading.counters),
                counters_missing,
                hottest_line: None,
                device: key.device,
                process: key.process.and_then(|process| processes.binary_search(&process).ok()),
                stream: key.stream,
                durations,
            };
            (key.symbol, row)
        };
        let mut rows: Vec<_> = self
            .groups
            .into_iter()
            .zip(extras)
            .filter(|(group, _)| is_kept(group.key.symbol))
            .map(row)
            .collect();
        rows.sort_by_cached_key(|&(symbol, ref row)| {
            let name = (selection.order == Order::Name).then(|| plain_name(symbol));
            let figure = match selection.order {
                Order::Total | Order::Name => None,
                Order::Calls => Some(Nanos(row.calls)),
                Order::Median => row.median_ns,
                Order::Min => row.min_ns,
                Order::Max => row.max_ns,
                Order::P99 => row.p99_ns,
                Order::Gain => row.verdict.as_ref().and_then(|verdict| verdict.gain_ns),
            };
            (name, Reverse((figure, row.total_ns)), symbol)
        });
        rows
    }
}
