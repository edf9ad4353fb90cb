//! Where the device time of a run went. Its fields are the JSON report's.

use std::collections::HashMap;
use std::ops::Range;

use kernscope_format::{
    Exit, Identity, Merge, Metric, Nanos, Notice, OpKind, Run, Time, Untimed, Work,
};
use serde::Serialize;

use crate::calls::{CallRow, CallTotals, Calls};
use crate::collectives::{Collectives, collectives};
use crate::completeness::{self, Completeness, Reading};
use crate::counters::{self, SampledDevice, SamplingRow};
use crate::devices::Devices;
use crate::findings::{Finding, findings};
use crate::gaps::{GapRow, cause_of};
use crate::hotspots::{HotLines, Hotspots};
use crate::kernels::{KernelRow, Kernels};
use crate::memory::{self, Peaks};
use crate::names::ShortNames;
use crate::selection::{Selection, SelectionError};
use crate::timeline::{Gap, Idle, Neighbour, Timeline};
use crate::transfers::{TransferRow, Transfers, transfer_label};
use crate::tree::{Node, SpaceRow, Tree};

const SCHEMA: u32 = 1;
/// A launch matters to a gap only if it was recent.
const LAUNCHES_REMEMBERED: usize = 1 << 13;
/// Short names are made distinct among the listed kernels, and at least this many of the first.
const LEAST_NAMED: usize = 1000;

#[derive(Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    /// Of the first launcher.
    pub command: Vec<String>,
    pub exit: Option<Exit>,
    pub window: Window,
    pub completeness: Completeness,
    pub notices: Vec<Notice>,
    pub findings: Vec<Finding>,
    pub processes: Vec<ProcessRow>,
    pub devices: Vec<DeviceRow>,
    pub kernels: Vec<KernelRow>,
    /// The selected kernels that [`Selection::top`] leaves out.
    pub unlisted_kernels: usize,
    pub unlisted_kernel_ns: Nanos,
    pub transfers: Vec<TransferRow>,
    pub gaps: Vec<GapRow>,
    pub host_calls: Vec<CallRow>,
    pub hotspots: Option<HotLines>,
    /// All that `hotspots` sums up.
    #[serde(skip)]
    pub spots: Option<Hotspots>,
    pub tree: Vec<Node>,
    /// How many of its roots the depth and threshold leave out.
    pub unlisted_ranges: usize,
    /// How many ranks, or processes with none, it covers.
    pub tree_ranks: u32,
    pub memory_spaces: Vec<SpaceRow>,
}

#[derive(Debug, Serialize)]
pub struct Window {
    pub from_ns: Option<Time>,
    pub to_ns: Option<Time>,
}

#[derive(Debug, Serialize)]
pub struct ProcessRow {
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    pub program: String,
    /// The vendor libraries or hooks that its records came through.
    pub recorded_through: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct DeviceRow {
    pub index: usize,
    pub name: String,
    pub host: String,
    /// From the start of its first work to the end of its last.
    pub start_ns: Time,
    pub span_ns: Nanos,
    /// With any work running. Overlapping work counts once.
    pub busy_ns: Nanos,
    pub idle_ns: Nanos,
    pub idle: Idle,
    pub kernels: u64,
    pub transfers: u64,
    /// With any kernel running.
    pub kernel_busy_ns: Nanos,
    /// The sum of the kernels' durations.
    pub kernel_total_ns: Nanos,
    /// With only transfers to or from the host running.
    pub exposed_transfer_ns: Nanos,
    pub pageable_transfer_ns: Nanos,
    /// Absent if no allocation was seen.
    pub peak_memory_bytes: Option<u64>,
    pub peak_managed_bytes: Option<u64>,
    /// Present if its counters were sampled.
    pub sampling: Option<SamplingRow>,
    /// Present if it ran any of NCCL's kernels.
    pub collectives: Option<Collectives>,
}

/// The one pass over a run's work and calls.
struct Pass<'a, 'run> {
    run: &'run Run,
    devices: &'a Devices<'run>,
    window: Range<Time>,
    only_device: Option<usize>,
    timelines: Vec<Timeline>,
    kernels: Kernels<'a, 'run>,
    transfers: Transfers,
    call_totals: CallTotals<'run>,
    reading: Reading,
}

impl Pass<'_, '_> {
    /// `processes` must be sorted, and share their devices with no others.
    fn read_work(&mut self, processes: &[usize]) {
        let new_calls = |&process: &usize| {
            Calls::new(self.run, process, self.window.clone(), LAUNCHES_REMEMBERED)
        };
        let mut all_calls: Vec<_> = processes.iter().map(new_calls).collect();
        let mut merge = Merge::<Work>::new(self.run, processes, self.window.clone());
        while let Some((process, works)) = merge.next_events() {
            let calls = &mut all_calls[processes.partition_point(|&other| other < process)];
            self.add_work(process, works, calls);
        }
        self.reading.unreadable_work += merge.unreadable();
        for (calls, &process) in all_calls.into_iter().zip(processes) {
            self.reading.unreadable_others +=
                calls.finish(self.run, process, &mut self.call_totals);
        }
    }

    /// Apart from its caller, so that the compiler keeps its values in registers.
    #[inline(never)]
    fn add_work(&mut self, process: usize, works: &[Work], calls: &mut Calls) {
        let (ops, of_queue) =
            (&self.run.processes[process].definitions.ops[..], &self.devices.of_queue[process][..]);
        let from = works.partition_point(|work| work.start < self.window.start);
        let to = works.partition_point(|work| work.start < self.window.end).max(from);
        for on_one_queue in works[from..to].chunk_by(|a, b| a.queue == b.queue) {
            let device = of_queue[on_one_queue[0].queue.index()];
            if self.only_device.is_some_and(|only| only != device) {
                continue;
            }
            let timeline = &mut self.timelines[device];
            for work in on_one_queue {
                let op = &ops[work.op.index()];
                timeline.add(process, work, op.kind, op.pageable, calls);
                match op.kind {
                    OpKind::Kernel => self.kernels.add(process, work),
                    _ => self.transfers.add(op, work),
                }
            }
        }
    }

    /// Untimed work is left out only if it was noticed, and so must have run, before the window.
    fn read_untimed(&mut self, processes: &[usize]) {
        let mut merge = Merge::<Untimed>::new(self.run, processes, self.window.start..Time::MAX);
        while let Some((process, events)) = merge.next_events() {
            for event in events.iter().filter(|event| event.noticed >= self.window.start) {
                let counts = &mut self.reading.completeness;
                *(if event.unfinished { &mut counts.unfinished } else { &mut counts.untimed }) += 1;
                match &self.run.processes[process].definitions.ops[event.op.index()] {
                    op if op.kind == OpKind::Kernel => self.kernels.add_untimed(process, event.op),
                    op => self.transfers.add_untimed(op),
                }
            }
        }
        self.reading.unreadable_work += merge.unreadable();
    }

    fn read_replayed(&mut self, process: usize) {
        let mut merge = Merge::<Metric>::new(self.run, &[process], self.window.clone());
        let mut add = |launch: &[Metric]| {
            let device = self.devices.of_queue[process][launch[0].queue.index()];
            if self.window.contains(&launch[0].time)
                && self.only_device.is_none_or(|only| only == device)
            {
                self.reading.completeness.replayed += 1;
                self.kernels.add_replayed(process, launch);
            }
        };
        // A launch's rows may lie in two chunks.
        let mut launch = Vec::<Metric>::new();
        while let Some((_, rows)) = merge.next_events() {
            for &row in rows {
                if launch.first().is_some_and(|first| first.time != row.time) {
                    add(&std::mem::take(&mut launch));
                }
                launch.push(row);
            }
        }
        if !launch.is_empty() {
            add(&launch);
        }
        self.reading.unreadable_others += merge.unreadable();
    }
}

impl Report {
    /// `here` is the reading process.
    pub fn new(run: &Run, selection: &Selection, here: &Identity) -> Result<Self, SelectionError> {
        let (window, processes) = (selection.window(run)?, selection.processes(run)?);
        let devices = Devices::new(run, selection)?;
        let mut pass = Pass {
            run,
            devices: &devices,
            window: window.clone(),
            only_device: selection.device,
            timelines: devices.all.iter().map(|_| Timeline::new(selection.gaps)).collect(),
            kernels: Kernels::new(run, &devices, selection.grouping),
            transfers: Transfers::default(),
            call_totals: CallTotals::default(),
            reading: Reading::default(),
        };
        devices.independent_sets(&processes).iter().for_each(|set| pass.read_work(set));
        pass.read_untimed(&processes);
        processes.iter().for_each(|&process| pass.read_replayed(process));
        let Pass { timelines, kernels, transfers, call_totals, mut reading, .. } = pass;
        let (peaks, unreadable) = memory::peaks(run, &processes, &devices, &window);
        reading.unreadable_others += unreadable;
        reading.completeness.timed = timelines.iter().map(|t| t.kernels + t.transfers).sum();
        let (completeness, mut notices) = completeness::assess(run, selection.pid, here, reading);

        let mut tree = Tree::new(run, selection, &devices, &processes, &window);
        notices.append(&mut tree.notices);
        let collectives = collectives(run, &processes, &devices, &window);

        let has_kernels = |&index: &usize| selection.has_details && timelines[index].kernels > 0;
        let busy: Vec<_> = (0..timelines.len()).filter(has_kernels).collect();
        let sampled = SampledDevice::all(run, &devices, &busy, &window);
        let row = |index| {
            let sampling =
                sampled.iter().find(|device| device.index == index).map(|d| d.row.clone());
            Some(DeviceRow {
                sampling,
                collectives: collectives[index],
                ..device_row(index, &devices, &timelines[index], peaks[index])?
            })
        };
        let devices: Vec<_> = (0..timelines.len()).filter_map(row).collect();
        if selection.has_details {
            notices.extend(counters::notices(run, &devices, completeness.replayed));
        }
        let mut findings: Vec<_> = devices.iter().flat_map(findings).collect();
        // Exact mode's pauses would pass for the program's.
        findings.retain(|_| completeness.replayed == 0);
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.time_ns));

        let mut kernels = kernels.rows(selection, &processes, &sampled, &tree.labels);
        let gaps = longest_gaps(&timelines, selection.gaps);
        let op_of = |(process, op): Neighbour| {
            let definitions = &run.processes[process].definitions;
            let op = &definitions.ops[op.index()];
            (op, definitions.name(op.name))
        };
        let neighbours = gaps.iter().flat_map(|(_, gap)| [op_of(gap.before), op_of(gap.after)]);
        let named = kernels.iter().take(selection.top.max(LEAST_NAMED)).map(|&(symbol, _)| symbol);
        let names = ShortNames::new(
            named.chain(neighbours.map(|(_, symbol)| symbol)),
            selection.name_width,
        );
        let labelled = tree.labels.names(selection.name_width);
        let name_of = |symbol| {
            labelled.get(symbol).map_or_else(|| names.get(symbol), String::as_str).to_owned()
        };
        let label = |neighbour| match op_of(neighbour) {
            (op, symbol) if op.kind == OpKind::Kernel => name_of(symbol),
            (op, _) => transfer_label(op.kind, op.pageable),
        };
        let gap_row = |&(device, gap): &(usize, Gap)| GapRow {
            device,
            start_ns: gap.start,
            duration_ns: gap.duration(),
            before: label(gap.before),
            after: label(gap.after),
            cause: cause_of(run, &gap),
        };
        let unlisted = kernels.split_off(selection.top.min(kernels.len()));
        let launcher =
            run.processes.iter().find_map(|process| Some((process.launch.as_ref()?, process.exit)));
        let mut report = Self {
            schema: SCHEMA,
            command: launcher.map(|(launch, _)| launch.command.clone()).unwrap_or_default(),
            exit: launcher.and_then(|(_, exit)| exit),
            window: Window {
                from_ns: selection.from.map(|_| window.start),
                to_ns: selection.to.map(|_| window.end),
            },
            completeness,
            notices,
            findings,
            processes: processes.iter().map(|&process| process_row(run, process)).collect(),
            devices,
            kernels: kernels
                .into_iter()
                .map(|(symbol, row)| KernelRow { name: name_of(symbol), ..row })
                .collect(),
            unlisted_kernels: unlisted.len(),
            unlisted_kernel_ns: unlisted.iter().map(|(_, row)| row.total_ns).sum(),
            transfers: transfers.rows(),
            gaps: gaps.iter().map(gap_row).collect(),
            host_calls: call_totals.rows(),
            hotspots: None,
            spots: None,
            tree: tree.nodes,
            unlisted_ranges: tree.unlisted,
            tree_ranks: tree.ranks,
            memory_spaces: tree.spaces,
        };
        if selection.has_details
            && let Some(spots) = Hotspots::new(run, selection)?
        {
            report.add_hotspots(spots);
        }
        Ok(report)
    }

    /// They may be from another run of the same program.
    pub fn add_hotspots(&mut self, spots: Hotspots) {
        let by_symbol: HashMap<_, _> =
            spots.kernels.iter().map(|kernel| (&kernel.symbol, kernel)).collect();
        for row in &mut self.kernels {
            row.hottest_line =
                by_symbol.get(&row.symbol).and_then(|kernel| kernel.hottest(1).pop());
        }
        self.notices.extend(spots.notice());
        (self.hotspots, self.spots) = (Some(spots.summary()), Some(spots));
    }
}

fn longest_gaps(timelines: &[Timeline], most: usize) -> Vec<(usize, Gap)> {
    let of_device =
        |device: usize| timelines[device].longest_gaps.iter().map(move |&gap| (device, gap));
    let mut gaps: Vec<_> = (0..timelines.len()).flat_map(of_device).collect();
    gaps.sort_by_key(|(_, gap)| std::cmp::Reverse(gap.duration()));
    gaps.truncate(most);
    gaps
}

fn device_row(
    index: usize,
    devices: &Devices,
    timeline: &Timeline,
    peaks: Peaks,
) -> Option<DeviceRow> {
    let start = timeline.first?;
    let span = timeline.last() - start;
    Some(DeviceRow {
        index,
        name: devices.all[index].name.into(),
        host: devices.all[index].host.into(),
        start_ns: start,
        span_ns: span,
        busy_ns: timeline.busy(),
        idle_ns: span - timeline.busy(),
        idle: timeline.idle,
        kernels: timeline.kernels,
        transfers: timeline.transfers,
        kernel_busy_ns: timeline.kernel_busy(),
        kernel_total_ns: timeline.kernel_time,
        exposed_transfer_ns: timeline.exposed_transfers(),
        pageable_transfer_ns: timeline.pageable_time,
        peak_memory_bytes: peaks.device,
        peak_managed_bytes: peaks.managed,
        sampling: None,
        collectives: None,
    })
}

fn process_row(run: &Run, process: usize) -> ProcessRow {
    let process = &run.processes[process];
    let Identity { host, pid, rank, program, .. } = process.identity.clone();
    let mut through: Vec<_> =
        process.recordings.iter().map(|recording| recording.through.clone()).collect();
    through.retain(|through| !through.is_empty());
    through.sort();
    through.dedup();
    ProcessRow { host, pid, rank, program, recorded_through: through }
}
