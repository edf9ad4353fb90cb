//! The C table through which the public library reaches the one agent of its process.

use std::ffi::{CStr, c_void};

use crate::notes::Backend;
use crate::ranges::KokkosSwitch;
use crate::time::Time;

/// The agent's export: an [`AgentTable`].
pub const AGENT_TABLE_SYMBOL: &CStr = c"kernscope_agent_table";

/// Raised with every change to the table. Only `version` keeps its place across versions.
pub const AGENT_TABLE_VERSION: u32 = 5;

/// Each function that returns a `bool` says whether it succeeded.
#[repr(C)]
pub struct AgentTable {
    pub version: u32,
    /// As `kernscope start` and `stop` would, for this process.
    pub set_recording: extern "C" fn(on: bool) -> bool,
    /// Makes a process that has no run store its records in that directory, while it is watched.
    pub begin_run: unsafe extern "C" fn(directory: *const u8, length: usize) -> bool,
    pub end_run: extern "C" fn() -> bool,
    /// Returns once all finished work that the vendors will give up is in the run.
    pub flush: extern "C" fn() -> bool,
    /// Records work that ran on host threads as a kernel of the CPU.
    pub host_kernel: unsafe extern "C" fn(
        name: *const u8,
        length: usize,
        threads: u32,
        start: Time,
        end: Time,
    ) -> bool,
    /// Starts to pass records to `sink`, with or without a run. `handle` is a CUDA context, an
    /// OpenCL queue, a Level Zero device, or as a number, the PCI address of a HIP device.
    pub watch: unsafe extern "C" fn(
        backend: Backend,
        handle: *mut c_void,
        sink: Sink,
        reply: &mut WatchReply,
    ),
    /// Passes on all work that has finished. For OpenCL it first waits for the context's commands.
    pub drain: extern "C" fn(backend: Backend, context: u32) -> bool,
    /// `sink` is not called once this has returned.
    pub unwatch: extern "C" fn(backend: Backend, sink: Sink),
    /// Opens a range on this thread.
    pub push: unsafe extern "C" fn(name: *const u8, length: usize),
    pub pop: extern "C" fn(),
    pub mark: unsafe extern "C" fn(name: *const u8, length: usize),
    pub switch_kokkos: extern "C" fn(switch: KokkosSwitch, on: bool),
}

/// It is called on any thread, under the agent's lock, and must not call the agent or a vendor.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sink {
    pub receive: extern "C" fn(state: usize, observed: &Observed),
    /// Tells this sink from the others.
    pub state: usize,
}

#[repr(C)]
pub struct WatchReply {
    pub outcome: WatchOutcome,
    /// What [`Observed::context`] is for the watched handle.
    pub context: u32,
    /// Why it is not watching, as text padded with zeros.
    pub message: [u8; 1024],
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum WatchOutcome {
    Watching,
    /// The vendor gives no records, perhaps because another profiler has them.
    NoRecords,
    /// The handle cannot be timed at all.
    Refused,
}

/// A record, as a [`Sink`] gets it. They come in no particular order.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Observed {
    pub kind: ObservedKind,
    pub start: Time,
    pub end: Time,
    /// Joins work to its launch.
    pub correlation: u32,
    /// Of work; 0 if it is not known.
    pub context: u32,
    /// Of a launch.
    pub thread: u32,
    pub is_graph_node: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(u32)]
pub enum ObservedKind {
    Kernel,
    /// A copy or a memset.
    Transfer,
    Launch,
    FailedLaunch,
    /// Some work was dropped, or has no usable times.
    #[default]
    Lost,
}
