//! Rare facts about a process, stored as JSON.

use serde::{Deserialize, Serialize};

use crate::counters::Counter;
use crate::identity::Identity;
use crate::records::DeviceId;
use crate::time::{Nanos, Time, unix_ns};
use crate::windows::{Capture, Coverage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Identity(Identity),
    Launch(Launch),
    Exit(Exit),
    Device(Device),
    Recording(Recording),
    Sampling(Sampling),
    Notice(Notice),
    Checkpoint(Checkpoint),
    /// The records before then were replaced with their totals.
    Trimmed {
        until: Time,
    },
}

/// The command that a launcher started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub command: Vec<String>,
    pub statically_linked: bool,
    pub extra: Option<Extra>,
    #[serde(default)]
    pub capture: Capture,
}

/// What a launcher asked for besides the trace. The hardware gives one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extra {
    Counters,
    Hotspots,
}

/// How a launcher's command ended, or when a sampler did.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub time: Time,
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[repr(u32)]
pub enum Backend {
    Cuda,
    OpenCl,
    Host,
    Hip,
    LevelZero,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub id: DeviceId,
    pub name: String,
    /// The same for every process of a host that uses this device: its UUID, if it has one.
    pub key: String,
    pub limits: Option<Limits>,
    pub peak_bytes_per_second: Option<u64>,
}

/// What one core (an SM) has to share among the blocks that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub cores: u32,
    pub threads_per_warp: u32,
    pub warps: u32,
    pub blocks: u32,
    pub registers: u32,
    /// A warp's registers come from one of these equal parts, in multiples of the granule.
    pub register_files: u32,
    pub register_granule: u32,
    pub shared_bytes: u32,
    /// A block takes the reserve besides its own, in multiples of the granule.
    pub shared_reserve: u32,
    pub shared_granule: u32,
}

/// This process samples the counters of its one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub period: Nanos,
    /// Those that the device has. The others are stored as zero.
    pub counters: Vec<Counter>,
}

/// A backend has started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recording {
    pub time: Time,
    pub backend: Backend,

    /// What it records through, such as a library and its version.
    pub through: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Notice {
    pub kind: NoticeKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    NeverLoaded,
    StaticBinary,
    ClearedEnvironment,
    LaunchedNothing,
    VendorLibraryFailed,
    /// A kind of record, not needed for device time, cannot be had here.
    Unavailable,
    UnknownRecords,
    OtherProfilerGotRecords,
    OtherProfilerRefused,
    AgentFailed,
    WriteFailed,
    Dropped,
    Untimed,
    Unfinished,
    EndedAbruptly,
    StillRunning,
    Damaged,
    NothingSelected,
    /// Counters were asked for, and some work has none.
    CountersMissing,
    /// The counters show work that no record explains.
    UnexplainedActivity,
    /// Some launches were measured alone, and have no duration.
    Replayed,
    /// Program counters were to be sampled, and some were not.
    HotspotsMissing,
    /// Ranges were not closed, or not in order.
    IrregularRanges,
    /// Some of the job's ranks are not in the run.
    RanksMissing,
    /// Only some periods were recorded.
    Windows,
    /// Totals are scaled up from short windows.
    Sampled,
    /// The oldest records were dropped, and their totals kept.
    Trimmed,
    /// Some kernels may have run more often than they are counted.
    LowerBound,
}

impl NoticeKind {
    /// Whether device work may be missing from a run with such a notice.
    pub fn means_incomplete(self) -> bool {
        use NoticeKind::*;
        !matches!(
            self,
            NeverLoaded
                | LaunchedNothing
                | Unavailable
                | OtherProfilerRefused
                | NothingSelected
                | CountersMissing
                | UnexplainedActivity
                | Replayed
                | HotspotsMissing
                | IrregularRanges
                | RanksMissing
                | Windows
                | Sampled
                | Trimmed
                | LowerBound
        )
    }
}

/// How far a process's records go. Each one replaces the one before.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub time: Time,
    /// The same instant, in nanoseconds since 1970.
    pub unix_ns: u64,
    /// All work that had ended by then is stored, or counted as lost.
    pub good_until: Time,
    /// Records lost so far before they reached the writer.
    pub dropped: u64,
    /// The process was about to end, and nothing is held back.
    pub closed: bool,
    #[serde(default)]
    pub coverage: Coverage,
    /// When the latest command that it has obeyed was given.
    #[serde(default)]
    pub obeyed: u64,
}

impl Checkpoint {
    pub fn now(good_until: Time, dropped: u64, closed: bool) -> Self {
        let ((time, unix_ns), coverage) = (Time::now_with(unix_ns), Coverage::Whole);
        Self { time, unix_ns, good_until, dropped, closed, coverage, obeyed: 0 }
    }
}
