//! The kernels that are loaded, and the dispatches that have not yet given their records.

use foldhash::HashMap;
use kernscope_format::{GridUnit, Op, OpId, OpKind, Queue, QueueId};
use kernscope_vendor::rocm::{KernelSymbol, Shape};

use super::Tracer;
use crate::log::{Log, MOST_EVENTS};
use crate::text::bytes_of;

#[derive(Default)]
struct Kernel {
    symbol: Box<[u8]>,
    code_object: u64,
    vector_registers: u32,
    accumulator_registers: u32,
    static_bytes: u32,
}

#[derive(Default)]
pub struct Kernels {
    /// An id is never used again, and a record may come after its code has been unloaded.
    by_id: HashMap<u64, Kernel>,
    in_flight: HashMap<u64, Shape>,
    /// The latest dispatch.
    pub newest: u64,
}

impl Kernels {
    /// # Safety
    /// The symbol's name must be a string or null.
    pub unsafe fn registered(&mut self, symbol: &KernelSymbol) {
        // SAFETY: the caller vouches for it.
        let name = unsafe { bytes_of(symbol.name) };
        let kernel = Kernel {
            // That is its descriptor's name.
            symbol: name.strip_suffix(b".kd").unwrap_or(name).into(),
            code_object: symbol.code_object,
            vector_registers: symbol.vector_registers,
            accumulator_registers: symbol.accumulator_registers,
            static_bytes: symbol.group_bytes,
        };
        self.by_id.insert(symbol.id, kernel);
    }

    pub fn enqueued(&mut self, shape: &Shape) {
        self.newest = self.newest.max(shape.dispatch);
        if self.in_flight.len() < MOST_EVENTS {
            self.in_flight.insert(shape.dispatch, *shape);
        }
    }

    pub fn awaits(&self, agent: u64, newest: u64) -> bool {
        self.in_flight.values().any(|shape| shape.agent == agent && shape.dispatch <= newest)
    }

    pub fn code_object(&self, shape: &Shape) -> Option<u64> {
        self.by_id.get(&shape.kernel).map(|kernel| kernel.code_object)
    }

    /// `None` for a device that the library did not list.
    #[inline]
    pub fn ended(
        &mut self,
        tracer: &Tracer,
        log: &mut Log,
        shape: &Shape,
    ) -> Option<(OpId, QueueId)> {
        self.in_flight.remove(&shape.dispatch);
        let (unknown, (device, context)) = (Kernel::default(), tracer.device(log, shape.agent)?);
        let kernel = self.by_id.get(&shape.kernel).unwrap_or(&unknown);
        let gpu = &tracer.gpus[context as usize - 1];
        let op = Op {
            kind: OpKind::Kernel,
            name: log.catalog.name(&kernel.symbol),
            grid_unit: GridUnit::Threads,
            grid: shape.grid.map(u64::from),
            block: shape.workgroup,
            registers: gpu.registers(kernel.vector_registers, kernel.accumulator_registers),
            static_shared_bytes: kernel.static_bytes,
            dynamic_shared_bytes: shape.group_bytes.saturating_sub(kernel.static_bytes),
            local_bytes_per_thread: shape.private_bytes,
            ..Op::default()
        };
        let queue = Queue { device, context, stream: shape.queue as u32 };
        Some((log.catalog.op(op), log.catalog.queue(queue)))
    }

    pub fn count_unfinished(&mut self, tracer: &Tracer) {
        let log = &mut *tracer.recorder.log();
        for shape in std::mem::take(&mut self.in_flight).values() {
            self.ended(tracer, log, shape).inspect(|&(op, queue)| log.unfinished(op, queue));
        }
    }
}
