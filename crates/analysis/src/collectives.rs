//! How much of a device's collective communication other kernels hide.

use std::ops::Range;

use kernscope_format::{Merge, Nanos, Op, OpKind, Run, Time, Work};
use serde::Serialize;

use crate::devices::Devices;

/// Within the symbols of NCCL's and RCCL's kernels.
const MARKS: [&[u8]; 3] = [b"ncclDevKernel", b"ncclKernel", b"ncclSymDevKernel"];

/// Time with a collective running.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Collectives {
    /// With another kernel running too.
    pub overlapped_ns: Nanos,
    pub exposed_ns: Nanos,
}

#[derive(Clone, Copy, Default)]
struct Sweep {
    found: Collectives,
    now: Time,
    collectives_end: Time,
    others_end: Time,
}

impl Sweep {
    fn advance(&mut self, to: Time) {
        let end = self.collectives_end.min(to);
        let overlapped = end.min(self.others_end) - self.now;
        self.found.overlapped_ns += overlapped;
        self.found.exposed_ns += (end - self.now) - overlapped;
        self.now = to;
    }
}

/// For each device, if it ran any.
pub fn collectives(
    run: &Run,
    processes: &[usize],
    devices: &Devices,
    window: &Range<Time>,
) -> Vec<Option<Collectives>> {
    let mut sweeps = vec![Sweep::default(); devices.all.len()];
    for set in devices.independent_sets(processes) {
        let of_process = |&process: &usize| {
            let definitions = &run.processes[process].definitions;
            let has = |op: &Op, mark: &[u8]| {
                memchr::memmem::find(definitions.name(op.name), mark).is_some()
            };
            definitions.ops.iter().map(|op| MARKS.iter().any(|mark| has(op, mark))).collect()
        };
        let is_collective: Vec<Vec<bool>> = set.iter().map(of_process).collect();
        if !is_collective.iter().any(|ops| ops.contains(&true)) {
            continue;
        }
        let mut merge = Merge::<Work>::new(run, &set, window.clone());
        while let Some((process, works)) = merge.next_events() {
            let is_collective = &is_collective[set.partition_point(|&other| other < process)];
            let ops = &run.processes[process].definitions.ops;
            let counts = |work: &&Work| {
                window.contains(&work.start) && ops[work.op.index()].kind == OpKind::Kernel
            };
            for work in works.iter().filter(counts) {
                let sweep = &mut sweeps[devices.of_queue[process][work.queue.index()]];
                sweep.advance(work.start);
                let end = if is_collective[work.op.index()] {
                    &mut sweep.collectives_end
                } else {
                    &mut sweep.others_end
                };
                *end = (*end).max(work.start + work.duration);
            }
        }
    }
    let finish = |mut sweep: Sweep| {
        sweep.advance(Time::MAX);
        (sweep.collectives_end > Time(0)).then_some(sweep.found)
    };
    sweeps.into_iter().map(finish).collect()
}
