//! Turns CUPTI's activity records into rows.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_format::{
    Backend, Call, CallClass, Memory, MemoryChange, NoticeKind, Op, OpKind, Queue, Time, Work,
};
use kernscope_vendor::cupti::{
    self, CopyKind, MemoryKind, MemoryOperation, MigrationKind, OverheadKind, Record,
};

use super::Tracer;
use crate::log::Log;
use crate::process::lock;

/// # Safety
/// `buffer` must be the valid part of one that CUPTI has completed.
pub unsafe fn record_all(tracer: &Tracer, buffer: &mut [u8]) {
    tracer.recorder.wait_for_room();
    let (spoilt, mut log) = (tracer.replays.spoilt(), tracer.recorder.log());
    let is_forced = tracer.is_forcing.load(Relaxed);
    let mut reader = Reader {
        tracer,
        log: &mut log,
        is_forced,
        launches: 0,
        kernels: 0,
        has_graph: false,
        spoilt,
    };
    // SAFETY: the caller vouches for the buffer.
    let outcome = unsafe { tracer.cupti.each_record(buffer, |record| reader.add(record)) };
    tracer.launches.fetch_add(reader.launches, Relaxed);
    tracer.kernels.fetch_add(reader.kernels, Relaxed);
    if reader.has_graph && !tracer.is_injected {
        let message = "Counts are lower bounds for the conditional nodes of any graph that was built before the profile began. \
                       `kernscope run --paused` counts those too.";
        log.notice(NoticeKind::LowerBound, message.into());
    }
    if let Err(error) = outcome {
        let message =
            format!("The rest of a buffer was lost: {error}, with {}.", tracer.versions());
        log.notice(NoticeKind::UnknownRecords, message);
        log.watchers.tell_of_loss();
    }
}

struct Reader<'a> {
    tracer: &'a Tracer,
    log: &'a mut Log,
    is_forced: bool,
    launches: u64,
    kernels: u64,
    has_graph: bool,
    spoilt: foldhash::HashSet<u32>,
}

#[derive(Default)]
struct Execution {
    start: u64,
    end: u64,
    device: u32,
    context: u32,
    stream: u32,
    correlation: u32,
    graph: u32,
    node: u64,
}

macro_rules! execution {
    ($record:expr) => {
        execution!($record; start end device context stream correlation graph node)
    };
    ($record:expr; $($field:ident)*) => {
        Execution { $($field: $record.$field),* }
    };
}

impl Reader<'_> {
    #[inline]
    fn add(&mut self, record: Record) {
        let transfer = |kind| Op { kind, ..Op::default() };
        match record {
            Record::Kernel(kernel) => self.kernel(kernel),
            Record::Memcpy(copy) => {
                let pageable =
                    [copy.source_kind, copy.target_kind].contains(&(MemoryKind::PAGEABLE.0 as u8));
                self.work(
                    Op { pageable, ..transfer(direction(copy.direction)) },
                    copy.bytes,
                    execution!(copy),
                );
            }
            Record::PeerCopy(copy) => {
                self.work(transfer(OpKind::PeerToPeer), copy.bytes, execution!(copy))
            }

            Record::Memset(set) => self.work(transfer(OpKind::Memset), set.bytes, execution!(set)),
            Record::Migration(migration)
                if !self.log.recent.overlaps(Time(migration.start)..Time(migration.start)) => {}
            Record::Migration(migration) => {
                let (kind, device) = match migration.direction {
                    MigrationKind::HTOD => (OpKind::MigrationToDevice, migration.target),
                    MigrationKind::DTOH => (OpKind::MigrationToHost, migration.source),
                    MigrationKind::DTOD => (OpKind::MigrationToPeer, migration.target),
                    _ => return,
                };
                let (start, end) = (migration.start, migration.end);
                self.work(
                    transfer(kind),
                    migration.bytes,
                    Execution { start, end, device, ..Execution::default() },
                );
            }
            Record::Api(call) => self.call(call),
            Record::Overhead(overhead) => self.overhead(overhead),
            Record::Memory(memory) => self.memory(memory),
            Record::Unknown(kind) => {
                let versions = self.tracer.versions();
                let message =
                    format!("Skipped records of unknown kind {}, from {versions}.", kind.0);
                self.log.notice(NoticeKind::UnknownRecords, message);
            }
        }
    }

    #[inline]
    fn kernel(&mut self, kernel: &cupti::Kernel) {
        self.kernels += 1;
        self.has_graph |= kernel.graph != 0;
        // SAFETY: CUPTI keeps a record's name alive at least until its buffer is delivered.
        let name = if kernel.name.is_null() { c"" } else { unsafe { CStr::from_ptr(kernel.name) } };
        let op = Op {
            kind: OpKind::Kernel,
            name: self.log.catalog.name(name.to_bytes()),
            grid: kernel.grid.map(u64::from),
            block: kernel.block,
            registers: kernel.registers.into(),
            static_shared_bytes: kernel.static_shared,
            dynamic_shared_bytes: kernel.dynamic_shared,
            local_bytes_per_thread: kernel.local_per_thread,
            ..Op::default()
        };
        self.work(op, 0, execution!(kernel));
    }

    #[inline]
    fn work(&mut self, op: Op, bytes: u64, execution: Execution) {
        let Execution { start, end, device, context, stream, correlation, graph, node } = execution;
        let is_kernel = op.kind == OpKind::Kernel;
        let op = self.log.catalog.op(op);
        let device = self.log.device(Backend::Cuda, device.into());
        let queue = self.log.catalog.queue(Queue { device, context, stream });

        let work = Work {
            start: Time(start),
            op,
            queue,
            correlation,
            graph,
            node,
            bytes,
            ..Work::default()
        };
        match &self.tracer.exact {
            Some(exact) if lock(&exact.ledger).claims(&work, context, is_kernel) => {}
            _ if self.tracer.is_always_on() && self.is_outside_windows(start) => {}
            _ if graph != 0 && self.spoilt.contains(&correlation) => {
                self.log.work(work, Time(0), is_kernel)
            }
            _ if end == 0 && self.is_forced => self.log.unfinished(op, queue),
            _ => self.log.work(work, Time(end), is_kernel),
        }
    }

    #[inline]
    fn is_outside_windows(&self, start: u64) -> bool {
        start != 0 && !self.log.recent.overlaps(Time(start)..Time(start))
    }

    #[inline]
    fn call(&mut self, call: &cupti::Api) {
        if self.is_outside_windows(call.start) {
            return;
        }
        let Some(function) = self.tracer.functions.get(call.function) else { return };
        self.launches += u64::from(function.launches_kernel && call.status == 0);
        let name = self.log.catalog.name(function.name.as_bytes());
        let (class, thread, correlation) = (function.class, call.thread, call.correlation);
        if function.class.submits_work() {
            self.log.launched(Time(call.start), thread, correlation, call.status == 0);
        }
        let row =
            Call { start: Time(call.start), name, class, thread, correlation, ..Call::default() };
        self.log.call(row, Time(call.end));
    }

    fn overhead(&mut self, overhead: &cupti::Overhead) {
        let (name, class) = match overhead.cause {
            OverheadKind::DRIVER_COMPILER => ("PTX compilation", CallClass::Load),
            OverheadKind::RUNTIME_TRIGGERED_MODULE_LOADING => ("module loading", CallClass::Load),
            OverheadKind::LAZY_FUNCTION_LOADING => ("lazy kernel loading", CallClass::Load),
            OverheadKind::COMMAND_BUFFER_FULL => ("full command buffer", CallClass::Other),
            OverheadKind::CUPTI_INSTRUMENTATION | OverheadKind::CUPTI_RESOURCE => {
                ("CUPTI's own set-up", CallClass::Profiler)
            }
            _ => return,
        };
        let (start, name) = (Time(overhead.start), self.log.catalog.name(name.as_bytes()));
        self.log.call(
            Call { start, name, class, thread: overhead.thread, ..Call::default() },
            Time(overhead.end),
        );
    }

    fn memory(&mut self, memory: &cupti::Memory) {
        let allocated = match memory.memory_kind {
            MemoryKind::DEVICE | MemoryKind::ARRAY | MemoryKind::DEVICE_STATIC => {
                MemoryChange::Allocated
            }
            MemoryKind::MANAGED | MemoryKind::MANAGED_STATIC => MemoryChange::AllocatedManaged,
            _ => return,
        };
        let change = match memory.operation {
            MemoryOperation::ALLOCATION => allocated,
            MemoryOperation::RELEASE => MemoryChange::Released,
            _ => return,
        };
        let device = self.log.device(Backend::Cuda, memory.device.into());
        let &cupti::Memory { time, context, address, bytes, .. } = memory;
        self.log.memory(Memory { time: Time(time), change, device, context, address, bytes });
    }
}

fn direction(kind: CopyKind) -> OpKind {
    match kind {
        CopyKind::HTOD | CopyKind::HTOA => OpKind::HostToDevice,
        CopyKind::DTOH | CopyKind::ATOH => OpKind::DeviceToHost,
        CopyKind::DTOD | CopyKind::ATOA | CopyKind::ATOD | CopyKind::DTOA => OpKind::DeviceToDevice,
        CopyKind::HTOH => OpKind::HostToHost,
        CopyKind::PTOP => OpKind::PeerToPeer,
        _ => OpKind::OtherCopy,
    }
}
