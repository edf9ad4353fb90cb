//! Every kernel and transfer, in order, each with its launch.

use std::ops::ControlFlow;

use foldhash::{HashMap, HashSet};
use kernscope_format::{Merge, Nanos, OpKind, Run, Time, Work};
use serde::Serialize;

use crate::calls::Calls;
use crate::devices::Devices;
use crate::names::ShortNames;
use crate::selection::{Selection, SelectionError};
use crate::transfers::transfer_label;

/// More launches than a driver's queues hold.
const LAUNCHES_REMEMBERED: usize = 1 << 17;

#[derive(Debug, Serialize)]
pub struct TraceRow<'a> {
    pub start_ns: Time,
    pub duration_ns: Nanos,
    pub kind: OpKind,
    pub name: &'a str,
    pub device: usize,
    pub pid: u32,
    pub context: u32,
    pub stream: u32,
    pub bytes: Option<u64>,
    pub graph: Option<u32>,
    pub node: Option<u64>,
    /// When the call that launched it began, and on which thread.
    pub launch_ns: Option<Time>,
    pub thread: Option<u32>,
}

/// Passes the selected work to `visit`, until that breaks.
pub fn trace<B>(
    run: &Run,
    selection: &Selection,
    mut visit: impl FnMut(TraceRow) -> ControlFlow<B>,
) -> Result<ControlFlow<B>, SelectionError> {
    let (window, processes) = (selection.window(run)?, selection.processes(run)?);
    let devices = Devices::new(run, selection)?;
    let definitions = processes.iter().map(|&process| &run.processes[process].definitions);
    let symbols: HashSet<_> =
        definitions.flat_map(|all| all.ops.iter().map(|op| all.name(op.name))).collect();
    let kept: HashSet<_> =
        symbols.iter().copied().filter(|symbol| selection.keeps_kernel(symbol)).collect();
    let names = ShortNames::new(symbols.into_iter(), selection.name_width);

    let mut readers = HashMap::default();
    let mut merge = Merge::<Work>::new(run, &processes, window.clone());
    while let Some((index, works)) = merge.next_events() {
        let process = &run.processes[index];
        let all = &process.definitions;
        let (calls, labels) = readers.entry(index).or_insert_with(|| {
            let labels = all.ops.iter().map(|op| match (op.kind, all.name(op.name)) {
                (OpKind::Kernel, symbol) => {
                    kept.contains(symbol).then(|| names.get(symbol).to_owned())
                }
                (kind, _) => selection.kernel.is_none().then(|| transfer_label(kind, op.pageable)),
            });
            (
                Calls::new(run, index, Time(0)..window.end, LAUNCHES_REMEMBERED),
                labels.collect::<Vec<_>>(),
            )
        });
        for work in works.iter().filter(|work| window.contains(&work.start)) {
            let device = devices.of_queue[index][work.queue.index()];
            let label = labels[work.op.index()].as_ref();
            let Some(name) = label.filter(|_| selection.keeps_device(device)) else {
                continue;
            };
            let (kind, queue) = (all.ops[work.op.index()].kind, all.queues[work.queue.index()]);
            let launch = calls.launch_of(work);
            let flow = visit(TraceRow {
                start_ns: work.start,
                duration_ns: work.duration,
                kind,
                name,
                device,
                pid: process.identity.pid,
                context: queue.context,
                stream: queue.stream,
                bytes: (kind != OpKind::Kernel).then_some(work.bytes),
                graph: (work.graph != 0).then_some(work.graph),
                node: (work.graph != 0).then_some(work.node),
                launch_ns: launch.map(|launch| launch.start),
                thread: launch.map(|launch| launch.thread),
            });
            if flow.is_break() {
                return Ok(flow);
            }
        }
    }
    Ok(ControlFlow::Continue(()))
}
