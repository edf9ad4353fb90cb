//! Where the device time of a run went. Its fields are the JSON report's.

use std::collections::HashMap;

use kernscope_format::{Exit, Identity, Nanos, Notice, OpKind, Run, Time};
use serde::Serialize;

use crate::calls::CallRow;
use crate::collectives::{Collectives, collectives};
use crate::completeness::{self, Completeness};
use crate::counters::{self, SampledDevice, SamplingRow};
use crate::devices::Devices;
use crate::findings::{Finding, findings};
use crate::gaps::{GapRow, cause_of};
use crate::hotspots::{HotLines, Hotspots};
use crate::kernels::KernelRow;
use crate::memory::{self, Peaks};
use crate::names::ShortNames;
use crate::parallel;
use crate::pass::Pass;
use crate::selection::{Selection, SelectionError};
use crate::timeline::{Gap, Idle, Neighbour, Timeline};
use crate::transfers::{TransferRow, transfer_label};
use crate::tree::{Node, SpaceRow, Tree};
use crate::windows::{Scaled, Windows};

const SCHEMA: u32 = 1;
/// Short names are made distinct among the listed kernels, and at least this many of the first.
const LEAST_NAMED: usize = 1000;

#[derive(Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    /// Of the first launcher.
    pub command: Vec<String>,
    pub exit: Option<Exit>,
    pub window: Window,
    /// Absent if it always recorded.
    pub windows: Option<Windows>,
    pub completeness: Completeness,
    pub notices: Vec<Notice>,
    pub findings: Vec<Finding>,
    pub processes: Vec<ProcessRow>,
    pub devices: Vec<DeviceRow>,
    pub kernels: Vec<KernelRow>,
    /// The base of their shares.
    pub kernel_total_ns: Nanos,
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
    /// Of its first work, and of its last.
    pub start_ns: Time,
    pub end_ns: Time,
    /// From the one to the other, less what lies between windows.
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

impl Report {
    /// `here` is the reading process.
    pub fn new(run: &Run, selection: &Selection, here: &Identity) -> Result<Self, SelectionError> {
        let (window, processes) = (selection.window(run)?, selection.processes(run)?);
        let devices = Devices::new(run, selection)?;
        let windows = Windows::of(run, &processes, &window);
        let is_sampled = windows.is_some_and(Windows::is_sampled);
        let (pass, mut tree) = std::thread::scope(|scope| {
            let tree = scope.spawn(|| Tree::new(run, selection, &devices, &processes, &window));
            let pass = Pass::over(run, selection, &devices, (&processes, &window), is_sampled);
            (pass, parallel::joined(tree))
        });
        let Pass {
            timelines, kernels, transfers, call_totals, mut reading, scaled_devices, ..
        } = pass;
        let is_whole = windows.is_none() && run.trimmed_until(&processes).is_none();
        // What was allocated at other times is not known.
        let allocators = if is_whole { &processes[..] } else { &[] };
        let (peaks, unreadable) = memory::peaks(run, allocators, &devices, &window);
        reading.unreadable_others += unreadable;
        reading.windows = windows;
        let (completeness, mut notices) = completeness::assess(run, selection, here, reading);
        notices.extend(pass.notices);

        // A range may have lost its start.
        tree.notices.retain(|_| run.trimmed_until(&processes).is_none());
        notices.append(&mut tree.notices);
        let collectives = collectives(run, &processes, &devices, &window);

        let has_kernels = |&index: &usize| selection.has_details && timelines[index].kernels > 0;
        let busy: Vec<_> = (0..timelines.len()).filter(has_kernels).collect();
        let sampled = SampledDevice::all(run, &devices, &busy, &window);
        let row = |index| {
            let sampling =
                sampled.iter().find(|device| device.index == index).map(|d| d.row.clone());
            let mut row = DeviceRow {
                sampling,
                collectives: collectives[index],
                ..device_row(index, &devices, &timelines[index], peaks[index])?
            };
            if let Some(windows) = windows.filter(|_| is_sampled) {
                let parts = [true, false].map(|is_kernel| {
                    scaled_devices.get(&(index, is_kernel)).copied().unwrap_or_default()
                });
                row.scale(parts, windows);
            }
            Some(row)
        };
        let devices: Vec<_> = (0..timelines.len()).filter_map(row).collect();
        if selection.has_details {
            notices.extend(counters::notices(run, &devices, completeness.replayed));
        }
        let mut findings: Vec<_> = devices.iter().flat_map(|it| findings(it, is_sampled)).collect();
        // Exact mode's pauses would pass for the program's.
        findings.retain(|_| completeness.replayed == 0);
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.time_ns));

        let kernel_total_ns = kernels.total();
        let mut kernels = kernels.rows(selection, &processes, &sampled, &tree.labels);
        let gaps = longest_gaps(&timelines, selection.gaps);
        let op_of = |(process, op): Neighbour| {
            let definitions = &run.processes[process].definitions;
            let op = &definitions.ops[op.index()];
            (op, definitions.name(op.name))
        };
        let neighbours = gaps.iter().flat_map(|(_, gap)| [op_of(gap.before), op_of(gap.after)]);
        let most_named = if selection.has_short_names { selection.top.max(LEAST_NAMED) } else { 0 };
        let named = kernels.iter().take(most_named).map(|&(symbol, _)| symbol);
        let names = ShortNames::new(
            named.chain(neighbours.map(|(_, symbol)| symbol)),
            selection.name_width,
        );
        let labelled = tree.labels.names(selection.name_width);
        let name_of = |symbol| {
            let short = || if selection.has_short_names { names.get(symbol) } else { "" };
            labelled.get(symbol).map_or_else(short, String::as_str).to_owned()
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
            windows,
            completeness,
            notices,
            kernel_total_ns,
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
    let span = timeline.last() - start - timeline.unrecorded;
    Some(DeviceRow {
        index,
        name: devices.all[index].name.into(),
        host: devices.all[index].host.into(),
        start_ns: start,
        end_ns: timeline.last(),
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

impl DeviceRow {
    /// From what was seen in samples to all of its kernels and transfers.
    fn scale(&mut self, [kernels, transfers]: [Scaled; 2], windows: Windows) {
        let factor = |parts: &[Scaled]| {
            parts.iter().map(|it| it.time).sum::<f64>()
                / parts.iter().map(|it| it.seen_time).sum::<Nanos>().0.max(1) as f64
        };
        let (of_kernels, of_transfers, of_all) =
            (factor(&[kernels]), factor(&[transfers]), factor(&[kernels, transfers]));
        // The work began before the first window that has some, and went on after the last.
        let sampled = windows.recorded_ns + windows.estimated_ns;
        let span = (self.end_ns - self.start_ns + Nanos(sampled.0 / windows.count.max(1)))
            .min(sampled)
            .max(self.span_ns);
        let scaled = |time: Nanos, factor: f64| Nanos((time.0 as f64 * factor) as u64).min(span);
        (self.kernels, self.transfers) =
            (kernels.calls.round() as u64, transfers.calls.round() as u64);
        (self.span_ns, self.busy_ns) = (span, scaled(self.busy_ns, of_all));
        self.kernel_total_ns = Nanos(kernels.time as u64);
        self.kernel_busy_ns = scaled(self.kernel_busy_ns, of_kernels).min(self.busy_ns);
        for time in [&mut self.exposed_transfer_ns, &mut self.pageable_transfer_ns] {
            *time = scaled(*time, of_transfers);
        }
        self.idle_ns = span - self.busy_ns;
        self.idle.scale(of_all, self.idle_ns);
        self.collectives = None;
    }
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
