//! What the host was doing during a device's longest idle gaps.

use std::collections::BTreeMap;

use kernscope_format::{Call, CallClass, Event, Merge, Nanos, Run, Time};
use serde::Serialize;

use crate::calls::Launch;
use crate::names::text;
use crate::timeline::Gap;

#[derive(Debug, Serialize)]
pub struct GapRow {
    pub device: usize,
    pub start_ns: Time,
    pub duration_ns: Nanos,
    /// The short names of the work on either side.
    pub before: String,
    pub after: String,
    pub cause: Cause,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Cause {
    /// The next work was submitted already, and waited on the device's side.
    Queued,
    /// Calls of this name took up much of the gap.
    Call { name: String, class: CallClass, calls: u64, overlap_ns: Nanos },
    /// The program's own code ran, after `wait` had let the device drain.
    HostCode { wait: Option<String> },
    /// The next work has no launch, as with a migration.
    Unknown,
}

/// A call must fill this much of a gap to be named as its cause.
const LEAST_SHARE: f64 = 0.25;

/// Looks in the process that launched the next work.
pub fn cause_of(run: &Run, gap: &Gap) -> Cause {
    if gap.was_queued {
        return Cause::Queued;
    }
    let process = gap.after.0;
    let name = |id| text(run.processes[process].definitions.name(id));
    let mut overlaps = BTreeMap::<_, (Nanos, u64)>::new();
    let mut wait = None;
    let mut merge = Merge::<Call>::new(run, &[process], gap.start..gap.end);
    while let Some((_, calls)) = merge.next_events_until(gap.end) {
        for call in calls.iter().filter(|call| call.end() > gap.start) {
            let waits = matches!(call.class, CallClass::Wait | CallClass::BlockingCopy);
            if waits && call.start <= gap.start && call.end() < gap.end {
                wait = Some(call.name);
            }
            // A wait holds the next launch up only if it comes before it, on the same thread.
            let holds_up =
                |launch: Launch| launch.thread == call.thread && call.start <= launch.start;
            if !waits || gap.next_launch.is_some_and(holds_up) {
                let (overlap, count) = overlaps.entry((call.name, call.class)).or_default();
                *overlap += call.end().min(gap.end) - call.start.max(gap.start);
                *count += 1;
            }
        }
    }
    // Loading and CUPTI's set-up happen inside other calls, and say more than those do.
    let weight = |class, overlap: Nanos| match class {
        CallClass::Load | CallClass::Profiler => overlap + overlap,
        _ => overlap,
    };
    let large = overlaps
        .into_iter()
        .filter(|(_, (overlap, _))| overlap.share_of(gap.duration()) >= Some(LEAST_SHARE));
    match large.max_by_key(|&((_, class), (overlap, _))| weight(class, overlap)) {
        Some(((id, class), (overlap, calls))) => {
            Cause::Call { name: name(id), class, calls, overlap_ns: overlap.min(gap.duration()) }
        }
        None if gap.next_launch.is_none() => Cause::Unknown,
        None => Cause::HostCode { wait: wait.map(name) },
    }
}
