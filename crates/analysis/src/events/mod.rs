//! The selected events of a run one by one, joined with what explains them.

mod allocations;
mod executions;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub use allocations::{Allocation, Allocations};
pub use executions::{Execution, Executions};
use foldhash::HashMap;
use kernscope_format::{DeviceId, Event, Identity, NameId, OpKind, Process, QueueId, Run, Time};

use crate::devices::Devices;
use crate::kernels::Shape;
use crate::names::{ShortNames, text};
use crate::report::Report;
pub use crate::rows::Rows;
use crate::selection::{Selection, SelectionError};
use crate::transfers::transfer_label;

/// Making one reads no event. Processes are indices of [`Run::processes`].
pub struct Events {
    pub run: Arc<Run>,
    pub selection: Selection,
    pub window: Range<Time>,
    pub processes: Vec<usize>,
    /// The processes that sampled a device of those, each with its device.
    pub samplers: Vec<(usize, usize)>,
    pub device_names: Vec<String>,
    of_queue: Vec<Vec<usize>>,
    of_id: HashMap<(usize, DeviceId), usize>,
    operations: OnceLock<Operations>,
    report: OnceLock<Report>,
}

/// A kernel with a launch shape, or a kind of transfer, in whichever process.
pub struct Operation {
    /// A kernel's is short, and distinct from those of all other symbols in the run.
    pub name: Arc<str>,
    pub symbol: Arc<[u8]>,
    pub kind: OpKind,
    pub pageable: bool,
    pub shape: Shape,
}

/// They are named and numbered alike, whatever is selected.
pub struct Operations {
    pub all: Vec<Operation>,
    /// The place in `all` of each op of each process.
    pub of_op: Vec<Vec<u32>>,
}

impl Events {
    pub fn new(run: Arc<Run>, selection: Selection) -> Result<Self, SelectionError> {
        let (window, processes) = (selection.window(&run)?, selection.processes(&run)?);
        if run.processes.is_empty() {
            let notices = Report::new(&run, &selection, &Identity::default())?.notices;
            let cause = notices.into_iter().next().map(|notice| notice.message);
            return Err(SelectionError::NothingReadable(cause.unwrap_or_default()));
        }
        let devices = Devices::new(&run, &selection)?;
        let (mut of_id, mut samplers) = (HashMap::default(), Vec::new());
        let is_used = |&device: &usize| {
            selection.keeps_device(device)
                && processes.iter().any(|&user| devices.of_queue[user].contains(&device))
        };
        for (index, process) in run.processes.iter().enumerate() {
            let with_queues = process.definitions.queues.iter().map(|queue| queue.device);
            for id in process.devices.keys().copied().chain(with_queues) {
                of_id.extend(devices.find(process, id).map(|device| ((index, id), device)));
            }
            let sampled = process.sampling.as_ref().and(process.devices.keys().next());
            let sampled = sampled.and_then(|&id| devices.find(process, id));
            samplers.extend(sampled.filter(is_used).map(|device| (index, device)));
        }
        Ok(Self {
            window,
            processes,
            samplers,
            device_names: devices.all.iter().map(|device| device.name.into()).collect(),
            of_queue: devices.of_queue,
            of_id,
            operations: OnceLock::new(),
            report: OnceLock::new(),
            selection,
            run,
        })
    }

    /// It is worked out once.
    pub fn report(&self) -> &Report {
        self.report.get_or_init(|| {
            Report::new(&self.run, &self.selection, &Identity::of_this_process())
                .expect("the selection was checked")
        })
    }

    pub fn operations(&self) -> &Operations {
        self.operations.get_or_init(|| Operations::new(&self.run, self.selection.name_width))
    }

    /// Those that start in `window`, in order.
    pub fn rows<E: Event>(&self, process: usize, window: Range<Time>) -> Rows<'_, E> {
        Rows::new(&self.run, process, window)
    }

    pub fn name(&self, process: usize, name: NameId) -> String {
        text(self.run.processes[process].definitions.name(name))
    }

    #[inline]
    pub fn device_of(&self, process: usize, queue: QueueId) -> usize {
        self.of_queue[process][queue.index()]
    }
}

impl Operations {
    fn new(run: &Run, width: usize) -> Self {
        let definitions = run.processes.iter().map(|process| &process.definitions);
        let symbols = definitions.flat_map(|all| {
            all.ops.iter().filter(|op| op.kind == OpKind::Kernel).map(|op| all.name(op.name))
        });
        let names = ShortNames::new(foldhash::HashSet::from_iter(symbols).into_iter(), width);
        let (mut all, mut places) = (Vec::new(), HashMap::default());
        let of_process = |process: &Process| {
            let of_op = process.definitions.ops.iter().map(|op| {
                let symbol = process.definitions.names[op.name.index()].clone();
                let (kind, pageable, shape) = (op.kind, op.pageable, Shape::from(op));
                *places.entry((symbol.clone(), kind, pageable, shape)).or_insert_with(|| {
                    let name = match kind {
                        OpKind::Kernel => names.get(&symbol).into(),
                        _ => transfer_label(kind, pageable).into(),
                    };
                    all.push(Operation { name, symbol, kind, pageable, shape });
                    all.len() as u32 - 1
                })
            });
            of_op.collect()
        };
        let of_op = run.processes.iter().map(of_process).collect();
        Self { all, of_op }
    }
}

impl Operation {
    /// As a report gives it.
    pub fn symbol_text(&self) -> String {
        text(&self.symbol)
    }
}
