//! All that a diff needs of one run.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use kernscope_format::{
    Backend, Capture, Exit, Extra, Identity, Merge, Nanos, NoticeKind, Op, OpKind, Process,
    RangeClass, Run, Work, demangle,
};

use super::series::Series;
use crate::devices::Devices;
use crate::names::text;
use crate::report::{DeviceRow, Report};
use crate::selection::{Selection, SelectionError};
use crate::transfers::transfer_label;
use crate::tree::Node;

/// OpenCL's records do not say what kind a device is. Any other counts as a CPU.
const GPU_NAMES: [&str; 5] = ["NVIDIA", "GeForce", "Tesla", "Quadro", "gfx"];
const INTEL_GPU_WORDS: [&str; 2] = ["Graphics", "GPU"];

#[derive(Default)]
pub struct Digest {
    /// By their names without parameters, which outlast a new argument or a new build's hashes.
    pub kernels: BTreeMap<String, Operation>,
    pub transfers: BTreeMap<String, Operation>,
    pub ranges: IndexMap<Vec<String>, RangeTimes, RandomState>,
    /// From a device's first work to its last; the longest of them.
    pub span: Nanos,
    /// The hardware and software, each with its name.
    pub facts: Vec<(&'static str, String)>,
    pub notices: Vec<String>,
    /// Some work has no duration here, so sums are too low.
    pub is_partial: bool,
    pub has_failed: bool,
}

#[derive(Default)]
pub struct Operation {
    pub series: Series,
    pub symbol: Vec<u8>,
    /// The name that Kokkos's labels give it.
    pub label: Option<String>,
    /// It runs on a CPU, or waits for one.
    pub is_as_noisy_as_host: bool,
}

#[derive(Clone, Copy, Default)]
pub struct RangeTimes {
    pub calls: u64,
    pub host: Nanos,
    pub device: Nanos,
}

impl Digest {
    pub fn new(run: &Run, selection: &Selection, here: &Identity) -> Result<Self, SelectionError> {
        let report = Report::new(run, selection, here)?;
        let mut digest = Self {
            facts: facts(run, &report),
            notices: report.notices.iter().map(|notice| notice.message.clone()).collect(),
            is_partial: !report.completeness.complete
                || report.completeness.replayed > 0
                || is_cut_by_time(run, &report),
            has_failed: report.exit.is_some_and(|exit| exit.code != Some(0)),
            ..Self::default()
        };
        digest.add_work(run, selection, &report)?;
        if selection.kernel.is_none() {
            digest.span = report.devices.iter().map(|it| it.span_ns).max().unwrap_or_default();
            digest.add_ranges(&report.tree, &[]);
        }
        Ok(digest)
    }

    /// Rank after rank, so that the calls of two runs come in one order.
    fn add_work(
        &mut self,
        run: &Run,
        selection: &Selection,
        report: &Report,
    ) -> Result<(), SelectionError> {
        let (window, devices) = (selection.window(run)?, Devices::new(run, selection)?);
        let listed = HashMap::from_iter(report.kernels.iter().map(|row| (&row.symbol, row)));
        let mut all = Vec::<(bool, String, Operation)>::new();
        let (mut by_name, mut by_symbol) = (HashMap::default(), HashMap::default());
        let mut processes = selection.processes(run)?;
        processes.sort_by_key(|&index| run.processes[index].identity.rank);
        for index in processes {
            let process = &run.processes[index];
            let is_on_gpu = is_on_gpu(process);
            let mut place_of = |op: &Op| {
                let (symbol, is_kernel) =
                    (process.definitions.name(op.name), op.kind == OpKind::Kernel);
                let (name, label) = if is_kernel {
                    let row = listed.get(&text(symbol))?;
                    let name = demangle(symbol, false).unwrap_or_else(|| text(symbol));
                    (name, Some(row.name.clone()).filter(|label| !label.is_empty()))
                } else {
                    selection
                        .kernel
                        .is_none()
                        .then(|| (transfer_label(op.kind, op.pageable), None))?
                };
                Some(*by_name.entry((is_kernel, name.clone())).or_insert_with(|| {
                    let stays = [OpKind::Kernel, OpKind::DeviceToDevice, OpKind::Memset];
                    let operation = Operation {
                        series: Series::default(),
                        symbol: symbol.into(),
                        label,
                        is_as_noisy_as_host: !(is_on_gpu && stays.contains(&op.kind)),
                    };
                    all.push((is_kernel, name, operation));
                    all.len() - 1
                }))
            };
            let places = Vec::from_iter(process.definitions.ops.iter().map(|op| {
                let key = (op.kind, op.pageable, process.definitions.name(op.name));
                *by_symbol.entry(key).or_insert_with(|| place_of(op))
            }));
            let is_selected = |work: &&Work| {
                let device = || devices.of_queue[index][work.queue.index()];
                window.contains(&work.start) && selection.device.is_none_or(|it| it == device())
            };
            let mut merge = Merge::<Work>::new(run, &[index], window.clone());
            while let Some((_, works)) = merge.next_events() {
                for work in works.iter().filter(is_selected) {
                    if let Some(place) = places[work.op.index()] {
                        all[place].2.series.add(work.duration);
                    }
                }
            }
        }
        for (is_kernel, name, operation) in all.into_iter().filter(|it| it.2.series.calls > 0) {
            let table = if is_kernel { &mut self.kernels } else { &mut self.transfers };
            table.insert(name, operation);
        }
        Ok(())
    }

    /// What is outside all ranges is left out: it grows when a range is merely removed.
    fn add_ranges(&mut self, nodes: &[Node], above: &[String]) {
        for node in nodes.iter().filter(|it| !it.is_unattributed() && it.class != RangeClass::Mark)
        {
            let path = [above, std::slice::from_ref(&node.name)].concat();
            self.add_ranges(&node.children, &path);
            let times = self.ranges.entry(path).or_default();
            times.calls += node.calls;
            times.host += node.host_ns;
            times.device += node.device_ns;
        }
    }
}

/// Windows that the program itself opens hold the same work in every run, and others do not.
fn is_cut_by_time(run: &Run, report: &Report) -> bool {
    let is_triggered = run.processes.iter().flat_map(|it| &it.launch).all(|it| {
        let Capture { trigger, delay, duration, .. } = &it.capture;
        trigger.is_some() && *delay == Nanos(0) && duration.is_none()
    });
    report.notices.iter().any(|notice| match notice.kind {
        NoticeKind::Sampled | NoticeKind::Trimmed => true,
        kind => kind == NoticeKind::Windows && !is_triggered,
    })
}

fn is_on_gpu(process: &Process) -> bool {
    let is_gpu = |name: &String| {
        GPU_NAMES.iter().any(|start| name.starts_with(start))
            || name.starts_with("Intel") && INTEL_GPU_WORDS.iter().any(|word| name.contains(word))
    };
    process.recordings.iter().all(|recording| recording.backend != Backend::OpenCl)
        || process.devices.values().all(|device| is_gpu(&device.name))
}

fn facts(run: &Run, report: &Report) -> Vec<(&'static str, String)> {
    let devices = BTreeSet::from_iter(report.devices.iter().map(|device| &device.name));
    let numbered = |name: &String| {
        let is_it = |device: &&DeviceRow| device.name == *name;
        match report.devices.iter().filter(is_it).count() {
            1 => name.clone(),
            count => format!("{count} × {name}"),
        }
    };
    let through = report.processes.iter().flat_map(|process| &process.recorded_through);
    let ranks = BTreeSet::from_iter(report.processes.iter().filter_map(|process| process.rank));
    let option = match () {
        _ if report.completeness.replayed > 0 => "--counters=exact",
        _ if run.has(Extra::Counters) => "--counters",
        _ if run.has(Extra::Hotspots) => "--hotspots",
        _ => "",
    };
    let ending = |Exit { code, signal, .. }| match signal {
        Some(signal) => Some(format!("signal {signal}")),
        None => code.map(|code| code.to_string()),
    };
    vec![
        ("device", Vec::from_iter(devices.into_iter().map(numbered)).join(" and ")),
        ("driver or library", Vec::from_iter(BTreeSet::from_iter(through.cloned())).join(" and ")),
        ("command", report.command.join(" ")),
        ("number of ranks", ranks.len().max(1).to_string()),
        ("option", option.into()),
        ("exit status", report.exit.and_then(ending).unwrap_or_default()),
    ]
}
