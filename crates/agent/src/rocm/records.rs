//! Turns the library's buffered records into rows, on its own thread.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_format::{Call, Memory, MemoryChange, Op, OpKind, Queue, Time, Work};
use kernscope_vendor::rocm::{
    Allocation, Buffered, Category, Dispatch, Header, HipCall, Operation, Transfer, slice,
};

use super::kernels::Kernels;
use super::{GUARD, TRACER, Tracer};
use crate::log::Log;
use crate::process::lock;

/// The two clocks part only in a suspend, so a smaller change is the error of reading them.
const LEAST_SUSPEND_NS: i64 = 1_000_000;

/// From the library's clock, which runs on in a suspend, to ours.
pub fn clock() -> impl Fn(u64) -> Time + Copy {
    static KNOWN: AtomicI64 = AtomicI64::new(0);
    let mut boot = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // The least of a few, in case the thread is interrupted between the two readings.
    let readings = (0..3).map(|_| {
        // SAFETY: the time is written to a valid place.
        unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut boot) };
        Time::now().0 as i64 - (boot.tv_sec * 1_000_000_000 + boot.tv_nsec)
    });
    let seen = readings.min().unwrap_or_default();
    if (seen - KNOWN.load(Relaxed)).abs() > LEAST_SUSPEND_NS {
        KNOWN.store(seen, Relaxed);
    }
    let offset = KNOWN.load(Relaxed);
    move |time| Time(time).shifted(offset)
}

/// Its buffer is lossless, so nothing is ever dropped.
pub unsafe extern "C" fn on_records(
    _: u64,
    _: u64,
    headers: *const &Header,
    count: usize,
    _: usize,
    _: u64,
) {
    GUARD.run(|| {
        let Some(tracer) = TRACER.get() else { return };
        tracer.recorder.start();
        tracer.recorder.wait_for_room();
        let (kernels, log) = (&mut *lock(&tracer.kernels), &mut *tracer.recorder.log());
        let mut reader = Reader { tracer, kernels, log, time: clock(), code_objects: Vec::new() };
        // SAFETY: each kind says what its payload is, and all are there until we return.
        unsafe {
            for header in slice(headers, count).iter().filter(|it| it.category == Category::TRACING)
            {
                match Buffered(header.kind) {
                    Buffered::KERNEL_DISPATCH => reader.kernel(&*header.payload.cast()),
                    Buffered::MEMORY_COPY => reader.copy(&*header.payload.cast()),
                    Buffered::HIP_RUNTIME_API => reader.call(&*header.payload.cast()),
                    Buffered::MEMORY_ALLOCATION => reader.memory(&*header.payload.cast()),
                    _ => None,
                };
            }
        }
        tracer.hotspots.iter().for_each(|hotspots| hotspots.ran(&reader.code_objects));
    });
}

struct Reader<'a, Clock> {
    tracer: &'a Tracer,
    kernels: &'a mut Kernels,
    log: &'a mut Log,
    time: Clock,
    code_objects: Vec<u64>,
}

impl<Clock: Fn(u64) -> Time> Reader<'_, Clock> {
    fn kernel(&mut self, record: &Dispatch) -> Option<()> {
        let Some((op, queue)) = self.kernels.ended(self.tracer, self.log, &record.shape) else {
            self.log.dropped += 1;
            return None;
        };
        let (start, correlation) = ((self.time)(record.start), record.correlation as u32);
        self.log.work(
            Work { start, op, queue, correlation, ..Work::default() },
            (self.time)(record.end),
            true,
        );
        self.tracer.hotspots.as_ref()?;
        self.code_objects.extend(self.kernels.code_object(&record.shape));
        None
    }

    fn copy(&mut self, record: &Transfer) -> Option<()> {
        let kind = match record.operation {
            Operation::MEMORY_COPY_HOST_TO_HOST => OpKind::HostToHost,
            Operation::MEMORY_COPY_HOST_TO_DEVICE => OpKind::HostToDevice,
            Operation::MEMORY_COPY_DEVICE_TO_HOST => OpKind::DeviceToHost,
            Operation::MEMORY_COPY_DEVICE_TO_DEVICE if record.source == record.target => {
                OpKind::DeviceToDevice
            }
            Operation::MEMORY_COPY_DEVICE_TO_DEVICE => OpKind::PeerToPeer,
            _ => OpKind::OtherCopy,
        };
        let mut agents = [record.source, record.target].into_iter();
        let (device, context) = agents.find_map(|agent| self.tracer.device(self.log, agent))?;
        let work = Work {
            start: (self.time)(record.start),
            op: self.log.catalog.op(Op { kind, ..Op::default() }),
            queue: self.log.catalog.queue(Queue { device, context, stream: 0 }),
            correlation: record.correlation as u32,
            bytes: record.bytes,
            ..Work::default()
        };
        self.log.work(work, (self.time)(record.end), false);
        None
    }

    fn call(&mut self, record: &HipCall) -> Option<()> {
        let &(ref name, class) = self.tracer.functions.get(record.operation)?;
        let (start, name) = ((self.time)(record.start), self.log.catalog.name(name.as_bytes()));
        let (thread, correlation) = (record.thread as u32, record.correlation as u32);
        if class.submits_work() {
            self.log.launched(start, thread, correlation, true);
        }
        self.log.call(
            Call { start, name, class, thread, correlation, ..Call::default() },
            (self.time)(record.end),
        );
        None
    }

    fn memory(&mut self, record: &Allocation) -> Option<()> {
        let (change, device) = match record.operation {
            // One that failed has a record too, with the size that was asked for.
            _ if record.address == 0 => return None,
            Operation::MEMORY_ALLOCATION_ALLOCATE | Operation::MEMORY_ALLOCATION_VMEM_ALLOCATE => {
                (MemoryChange::Allocated, self.tracer.device(self.log, record.agent)?.0)
            }
            // It names no device.
            Operation::MEMORY_ALLOCATION_FREE | Operation::MEMORY_ALLOCATION_VMEM_FREE => {
                (MemoryChange::Released, Default::default())
            }
            _ => return None,
        };
        let (time, address, bytes) = ((self.time)(record.end), record.address, record.bytes);
        self.log.memory(Memory { time, change, device, context: 0, address, bytes });
        None
    }
}
