//! Vendor-neutral records, and the run directory that stores them (see `docs/run-format.md`).
//!
//! A process interns what it sees in a [`Catalog`], gathers rows in a [`Batch`] and hands both to
//! its [`Writer`]. [`Run::open`] reads the directory at any moment, and [`Merge`] yields the rows
//! of many processes in time order.

#![forbid(unsafe_code)]

mod agent_table;
mod catalog;
mod chunk;
mod columns;
mod counters;
mod file_name;
mod hotspots;
mod identity;
mod merge;
mod notes;
mod ranges;
mod records;
mod run;
mod segment;
mod symbol;
mod time;
mod totals;
mod windows;
mod writer;

pub use agent_table::{
    AGENT_TABLE_SYMBOL, AGENT_TABLE_VERSION, AgentTable, Observed, ObservedKind, Sink,
    WatchOutcome, WatchReply,
};
pub use catalog::{Catalog, Definitions};
pub use counters::{Counter, ExactRequest, Metric, Sample};
pub use file_name::{claim_summary, is_run_file};
pub use hotspots::{Attachment, HOTSPOTS_VARIABLE, Hash, Hit, Place, hotspots_period};
pub use identity::Identity;
pub use merge::Merge;
pub use notes::{
    Backend, Checkpoint, Device, Exit, Extra, Launch, Limits, Note, Notice, NoticeKind, Recording,
    Sampling,
};
pub use ranges::{
    Edge, KOKKOS_VARIABLE, KokkosSwitch, NEXT_KOKKOS_TOOL_VARIABLE, RangeClass, Step,
};
pub use records::{
    Call, CallClass, DeviceId, Event, GridUnit, Memory, MemoryChange, NameId, Op, OpId, OpKind,
    Queue, QueueId, Untimed, Work,
};
pub use run::{Error, Process, Run, Unwritten};
pub use symbol::{demangle, symbol_matches};
pub use time::{Nanos, Time, unix_ns};
pub use totals::{Oldest, Total};
pub use windows::{Capture, Command, Coverage, SamplePlan, Trigger, Window};
pub use writer::{Batch, Writer};

/// The variable that tells an agent which run directory to write to.
pub const RUN_DIR_VARIABLE: &str = "KERNSCOPE_DIR";

/// The empty file that a process leaves when it starts a program without our variables.
pub const CLEARED_ENVIRONMENT_FILE: &str = "cleared-environment";
/// The same, for one with another tool in `CUDA_INJECTION64_PATH`.
pub const REPLACED_INJECTION_FILE: &str = "replaced-injection";

/// The variable that keeps the user's own `CUDA_INJECTION64_PATH`, which the agent loads first.
pub const NEXT_INJECTION_VARIABLE: &str = "KERNSCOPE_NEXT_INJECTION";

/// Before the name of an OpenCL loader's list, it names the variable that keeps a copy of that.
pub const LIST_COPY_PREFIX: &str = "KERNSCOPE_";
