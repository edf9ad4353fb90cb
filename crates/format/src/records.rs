//! The rows of a run.

use serde::{Deserialize, Serialize};

use crate::catalog::Definitions;
use crate::columns::{Row, fields, row};
use crate::time::{Nanos, Time};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        fields!($name: |id| id.0.into(), |bits| Self(bits as u32););
    )*};
}

ids! {
    /// A name in its process's catalog.
    NameId,
    /// An [`Op`] in its process's catalog.
    OpId,
    /// A [`Queue`] in its process's catalog.
    QueueId,
    /// A device, as one process numbers those of all its backends.
    DeviceId
}

/// Declares an enum whose stored codes never change. An unknown code reads as the first variant.
macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            #[default]
            $($(#[$about])* $variant = $code,)*
        }

        fields!($name: |code| code as u64, |bits| match bits {
            $($code => Self::$variant,)*
            _ => Self::default(),
        };);
    };
}

pub(crate) use codes;

codes! {
/// What a device did.
    OpKind {
        OtherCopy = 0,
        Kernel = 1,
        HostToDevice = 2,
        DeviceToHost = 3,
        DeviceToDevice = 4,
        PeerToPeer = 5,
        HostToHost = 6,
        Memset = 7,
        MigrationToDevice = 8,
        MigrationToHost = 9,
        MigrationToPeer = 10,
        Map = 11,
        Unmap = 12,
    }
}

codes! {
    /// What [`Op::grid`] counts.
    GridUnit {
        Blocks = 0,
        Threads = 1,
    }
}

codes! {
    /// Why a host call is recorded.
    CallClass {
        /// Any other call that can take long.
        Other = 0,
        /// Submits work and returns.
        Launch = 1,
        /// Submits a transfer and waits for it.
        BlockingCopy = 2,
        /// Waits for the device.
        Wait = 3,
        /// Allocates or frees memory.
        Allocation = 4,
        /// Compiles or loads code.
        Load = 5,
        /// Time that the tracing library itself took.
        Profiler = 6,
    }
}

impl CallClass {
    #[inline]
    pub fn submits_work(self) -> bool {
        matches!(self, Self::Launch | Self::BlockingCopy)
    }
}

codes! {
    /// What happened to device memory.
    MemoryChange {
        Released = 0,
        Allocated = 1,
        /// Managed memory, which may live on the host.
        AllocatedManaged = 2,
        /// Everything that the context held is gone.
        ContextDestroyed = 3,
    }
}

/// A kernel with its launch shape, or a kind of transfer. Zero stands for "not known".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Op {
    pub kind: OpKind,
    pub name: NameId,
    pub grid_unit: GridUnit,
    pub grid: [u64; 3],
    pub block: [u32; 3],
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    pub local_bytes_per_thread: u32,
    /// The host side of the transfer is not pinned.
    pub pageable: bool,
}

/// A stream or command queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Queue {
    pub device: DeviceId,
    pub context: u32,
    pub stream: u32,
}

/// One timed execution of an [`Op`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub start: Time,
    pub duration: Nanos,
    pub op: OpId,
    pub queue: QueueId,
    /// Equal to that of the [`Call`] that launched it; 0 if there is none.
    pub correlation: u32,
    /// The graph that it is a node of, or 0.
    pub graph: u32,
    pub node: u64,
    pub bytes: u64,
}

/// One execution of an [`Op`] that has no usable times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Untimed {
    /// When the agent learnt of it.
    pub noticed: Time,
    pub op: OpId,
    /// It had not ended when its process did.
    pub unfinished: bool,
}

/// A call that the program made on the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub start: Time,
    /// Zero if only the start was measured.
    pub duration: Nanos,
    pub name: NameId,
    pub class: CallClass,
    /// The kernel's thread id.
    pub thread: u32,
    pub correlation: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub time: Time,
    pub change: MemoryChange,
    pub device: DeviceId,
    pub context: u32,
    /// Tells an allocation from the others alive in its process.
    pub address: u64,
    pub bytes: u64,
}

row!(Op {
    Plain kind, Delta name, Plain grid_unit, Plain grid[0], Plain grid[1], Plain grid[2],
    Plain block[0], Plain block[1], Plain block[2], Plain registers, Plain static_shared_bytes,
    Plain dynamic_shared_bytes, Plain local_bytes_per_thread, Plain pageable,
});
row!(Queue { Plain device, Plain context, Delta stream });
row!(Work {
    Delta start, Plain duration, Plain op, Plain queue, Delta correlation, Plain graph, Delta node,
    Plain bytes,
});
row!(Untimed { Delta noticed, Plain op, Plain unfinished });
row!(Call {
    Delta start, Plain duration, Plain name, Plain class, Plain thread, Delta correlation,
});
row!(Memory { Delta time, Plain change, Plain device, Plain context, Delta address, Plain bytes });

/// A row with a place in time. Chunks of these are sorted by start.
pub trait Event: Row {
    fn start(&self) -> Time;
    fn shift(&mut self, offset: i64);
    /// Whether all the row's ids exist in `definitions`.
    fn is_defined(&self, definitions: &Definitions) -> bool;

    fn end(&self) -> Time {
        self.start()
    }

    fn correlation(&self) -> u32 {
        0
    }
}

macro_rules! starts_at {
    ($field:ident) => {
        #[inline]
        fn start(&self) -> Time {
            self.$field
        }

        #[inline]
        fn shift(&mut self, offset: i64) {
            self.$field = self.$field.shifted(offset);
        }
    };
    ($field:ident, lasting) => {
        starts_at!($field);

        #[inline]
        fn end(&self) -> Time {
            self.$field + self.duration
        }

        #[inline]
        fn correlation(&self) -> u32 {
            self.correlation
        }
    };
}

pub(crate) use starts_at;

impl Event for Work {
    starts_at!(start, lasting);

    #[inline]
    fn is_defined(&self, definitions: &Definitions) -> bool {
        self.op.index() < definitions.ops.len() && self.queue.index() < definitions.queues.len()
    }
}

impl Event for Untimed {
    starts_at!(noticed);

    fn is_defined(&self, definitions: &Definitions) -> bool {
        self.op.index() < definitions.ops.len()
    }
}

impl Event for Call {
    starts_at!(start, lasting);

    #[inline]
    fn is_defined(&self, definitions: &Definitions) -> bool {
        self.name.index() < definitions.names.len()
    }
}

impl Event for Memory {
    starts_at!(time);

    fn is_defined(&self, _: &Definitions) -> bool {
        true
    }
}
