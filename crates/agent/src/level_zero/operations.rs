//! What a command does, from the arguments of the call that appends it.

use kernscope_format::{NameId, Op, OpId, OpKind};
use kernscope_vendor::level_zero::Handle;
use kernscope_vendor::level_zero::tracing::Residence;

use super::State;

pub enum Operation {
    /// Zeros where the device reads the groups from memory. The size is the kernel's own unless given.
    Kernel {
        kernel: Handle,
        groups: [u32; 3],
        size: Option<[u32; 3]>,
    },
    /// The device decides which of them run.
    SeveralKernels,
    Copy {
        to: End,
        from: End,
        bytes: u64,
    },
    Fill(u64),
}

pub enum End {
    Memory(usize),
    InContext(Handle, usize),
    Image,
}

#[derive(Default)]
pub struct Kernel {
    pub size: [u32; 3],
    /// Without the shape.
    known: Option<Op>,
}

impl State {
    /// With the bytes that it moves, and whether it is a kernel.
    pub fn op_of(
        &mut self,
        operation: Operation,
        context: Handle,
        device: usize,
    ) -> (OpId, u64, bool) {
        let (op, bytes) = match operation {
            Operation::Kernel { kernel, groups, size } => {
                let op = self.kernel_op(kernel);
                let block = size.unwrap_or(self.kernels[&kernel].size);
                (Op { grid: groups.map(u64::from), block, ..op }, 0)
            }
            Operation::SeveralKernels => {
                (named(self.name(b"(several kernels, launched indirectly)")), 0)
            }
            Operation::Fill(bytes) => (Op { kind: OpKind::Memset, ..Op::default() }, bytes),
            Operation::Copy { to, from, bytes } => {
                (self.copy_op([to, from], context, device), bytes)
            }
        };
        (self.recorder.log().catalog.op(op), bytes, op.kind == OpKind::Kernel)
    }

    fn name(&self, name: &[u8]) -> NameId {
        self.recorder.log().catalog.name(name)
    }

    fn kernel_op(&mut self, kernel: Handle) -> Op {
        if let Some(op) = self.kernels.entry(kernel).or_default().known {
            return op;
        }
        // SAFETY: the program has just appended it.
        let op = match unsafe { self.loader.kernel_facts(kernel) } {
            Ok(facts) => Op {
                static_shared_bytes: facts.local_bytes,
                local_bytes_per_thread: facts.private_bytes,
                ..named(self.name(&facts.name))
            },
            Err(_) => named(self.name(b"(a kernel that the driver does not name)")),
        };
        *self.kernels.entry(kernel).or_default().known.insert(op)
    }

    fn copy_op(&self, ends: [End; 2], context: Handle, device: usize) -> Op {
        use Residence::*;
        // SAFETY: the program has just used the contexts.
        let ends = ends.map(|end| unsafe {
            match end {
                End::Memory(address) => self.loader.residence(context, address),
                End::InContext(context, address) => self.loader.residence(context, address),
                End::Image => Ok(Device(self.devices[device].handle)),
            }
        });
        let [Ok(to), Ok(from)] = ends else { return Op::default() };
        let kind = match (&from, &to) {
            (&Device(from), &Device(to)) if from != to && from != 0 && to != 0 => {
                OpKind::PeerToPeer
            }
            (Device(_), Device(_)) => OpKind::DeviceToDevice,
            (Device(_), _) => OpKind::DeviceToHost,
            (_, Device(_)) => OpKind::HostToDevice,
            _ => OpKind::HostToHost,
        };
        Op { kind, pageable: matches!(from, Pageable) || matches!(to, Pageable), ..Op::default() }
    }
}

fn named(name: NameId) -> Op {
    Op { kind: OpKind::Kernel, name, ..Op::default() }
}
