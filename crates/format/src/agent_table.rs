//! The C table through which the public library reaches the one agent of its process.

use std::ffi::CStr;

use crate::notes::Backend;
use crate::time::Time;

/// The agent's export: an [`AgentTable`].
pub const AGENT_TABLE_SYMBOL: &CStr = c"kernscope_agent_table";

/// Raised with every change to the table. Only `version` keeps its place across versions.
pub const AGENT_TABLE_VERSION: u32 = 1;

/// Each function returns whether it succeeded.
#[repr(C)]
pub struct AgentTable {
    pub version: u32,
    /// Switches a backend that the program has started.
    pub enable: extern "C" fn(backend: Backend, on: bool) -> bool,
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
}
