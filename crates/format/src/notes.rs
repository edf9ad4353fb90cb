//! Rare facts about a process, stored as JSON.

use serde::{Deserialize, Serialize};

use crate::identity::Identity;
use crate::records::DeviceId;
use crate::time::{self, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Identity(Identity),
    Launch(Launch),
    Exit(Exit),
    Device(Device),
    Recording(Recording),
    Notice(Notice),
    Checkpoint(Checkpoint),
}

/// The command that a launcher started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub command: Vec<String>,
    pub statically_linked: bool,
}

/// How a launcher's command ended.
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub id: DeviceId,
    pub name: String,
    /// The same for every process of a host that uses this device: its UUID, if it has one.
    pub key: String,
}

/// A backend was switched on or off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recording {
    pub time: Time,
    pub backend: Backend,
    pub on: bool,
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
}

impl NoticeKind {
    /// Whether device work may be missing from a run with such a notice.
    pub fn means_incomplete(self) -> bool {
        use NoticeKind::*;
        !matches!(
            self,
            NeverLoaded | LaunchedNothing | Unavailable | OtherProfilerRefused | NothingSelected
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
}

impl Checkpoint {
    pub fn now(good_until: Time, dropped: u64, closed: bool) -> Self {
        let unix_ns = time::read(rustix::time::ClockId::Realtime);
        Self { time: Time::now(), unix_ns, good_until, dropped, closed }
    }
}
