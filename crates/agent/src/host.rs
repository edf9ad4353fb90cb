//! Host threads as a device, for machines that have no other.

use kernscope_format::{Backend, Device, GridUnit, Op, OpKind, Queue, Time, Work};

use crate::lifecycle;
use crate::process::PerProcess;
use crate::recorder::Recorder;

static STARTED: PerProcess<()> = PerProcess::new();

pub fn record_kernel(
    recorder: &'static Recorder,
    name: &[u8],
    threads: u32,
    start: Time,
    end: Time,
) {
    let is_first = STARTED.get().is_none() && STARTED.set(()).1;
    let mut log = recorder.log();
    let device = log.device(Backend::Host, 0);
    if is_first {
        let (name, key) = ("CPU (host threads)".into(), "host".into());
        log.describe(Device { id: device, name, key, ..Device::default() });
        log.started(Backend::Host, "the host's clock".into());
    }
    let name = log.catalog.name(name);
    let (grid_unit, grid) = (GridUnit::Threads, [threads.into(), 1, 1]);
    let op = log.catalog.op(Op { kind: OpKind::Kernel, name, grid_unit, grid, ..Op::default() });
    let queue = log.catalog.queue(Queue { device, ..Queue::default() });
    if log.recent.overlaps(start..start) {
        log.work(Work { start, op, queue, ..Work::default() }, end, true);
    }
    drop(log);
    if is_first {
        recorder.start();
        lifecycle::flush_at_exit();
    }
}

pub fn forget() {
    STARTED.forget();
}
