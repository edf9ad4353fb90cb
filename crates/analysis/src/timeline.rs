//! When one device was busy, and what it waited for when it was not.

use kernscope_format::{Event, Nanos, OpId, OpKind, Time, Work};
use serde::Serialize;

use crate::calls::{Calls, Launch};

/// A longer gap is a pause in the program rather than a cost of launching.
pub const LONG_GAP: Nanos = Nanos::from_millis(1);
/// Work that starts this soon after its launch was not waiting in a queue.
const LAUNCH_LATENCY: Nanos = Nanos::from_micros(20);

/// A device's idle time, by cause.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Idle {
    /// Short gaps in which the next launch had yet to come.
    pub launching_ns: Nanos,
    pub launching_gaps: u64,
    /// Short gaps after the host had waited for the device.
    pub after_wait_ns: Nanos,
    pub after_wait_gaps: u64,
    /// Gaps of a millisecond or more in which nothing was submitted.
    pub host_ns: Nanos,
    pub host_gaps: u64,
    /// Gaps before work that was submitted already: dependencies, and the device's own latency.
    pub queued_ns: Nanos,
    pub queued_gaps: u64,
}

impl Idle {
    /// From the gaps that windows saw whole, each of which stands for `weight`, to all `idle` time.
    pub fn scale(&mut self, weight: f64, idle: Nanos) {
        let seen = self.launching_ns + self.after_wait_ns + self.host_ns + self.queued_ns;
        // Tracing lengthens gaps.
        let of_times = weight.min(idle.share_of(seen).unwrap_or(0.0));
        for (time, gaps) in [
            (&mut self.launching_ns, &mut self.launching_gaps),
            (&mut self.after_wait_ns, &mut self.after_wait_gaps),
            (&mut self.host_ns, &mut self.host_gaps),
            (&mut self.queued_ns, &mut self.queued_gaps),
        ] {
            (time.0, *gaps) = ((time.0 as f64 * of_times) as u64, (*gaps as f64 * weight) as u64);
        }
        // The rest is in gaps that were too long to fit a window.
        self.host_ns = idle - (self.launching_ns + self.after_wait_ns + self.queued_ns);
    }
}

/// An op of a process.
pub type Neighbour = (usize, OpId);

#[derive(Clone, Copy)]
pub struct Gap {
    pub start: Time,
    pub end: Time,
    pub before: Neighbour,
    pub after: Neighbour,
    pub next_launch: Option<Launch>,
    pub was_queued: bool,
}

impl Gap {
    pub fn duration(&self) -> Nanos {
        self.end - self.start
    }
}

/// The length of a union of intervals that arrive in order of their start.
#[derive(Default)]
pub struct Union {
    pub until: Time,
    pub length: Nanos,
}

impl Union {
    #[inline]
    pub fn add(&mut self, start: Time, end: Time) {
        self.length += end - start.max(self.until);
        self.until = self.until.max(end);
    }
}

#[derive(Default)]
pub struct Timeline {
    pub first: Option<Time>,
    pub idle: Idle,
    pub kernel_time: Nanos,
    pub kernels: u64,
    pub transfers: u64,
    pub pageable_time: Nanos,
    /// Longest first.
    pub longest_gaps: Vec<Gap>,
    /// The gaps that lie between windows.
    pub unrecorded: Nanos,
    /// The windows that have yet to show work, last first.
    pub openings: Vec<Time>,
    most_gaps: usize,
    busy: Union,
    /// Of all but the transfers to and from the host.
    on_device: Union,
    kernels_running: Union,
    last_to_end: Neighbour,
}

impl Timeline {
    pub fn new(most_gaps: usize) -> Self {
        Self { most_gaps, ..Self::default() }
    }

    /// Work must arrive in order of its start.
    #[inline]
    pub fn add(
        &mut self,
        process: usize,
        work: &Work,
        kind: OpKind,
        pageable: bool,
        calls: &mut Calls,
    ) {
        let (start, end) = (work.start, work.end());
        if self.first.is_none() {
            self.first = Some(start);
            self.enters_window(start);
        } else if start > self.busy.until {
            self.add_gap(process, work, calls.launch_of(work));
        }
        if end >= self.busy.until {
            self.last_to_end = (process, work.op);
        }
        self.busy.add(start, end);
        if kind == OpKind::Kernel {
            self.kernels += 1;
            self.kernel_time += work.duration;
            self.kernels_running.add(start, end);
        } else {
            self.transfers += 1;
            self.pageable_time += if pageable { work.duration } else { Nanos(0) };
        }
        if !involves_host(kind) {
            self.on_device.add(start, end);
        }
    }

    #[inline]
    fn enters_window(&mut self, launched: Time) -> bool {
        std::iter::from_fn(|| self.openings.pop_if(|&mut opening| opening <= launched)).count() > 0
    }

    #[inline]
    fn add_gap(&mut self, process: usize, next: &Work, launch: Option<Launch>) {
        if self.enters_window(launch.map_or(next.start, |launch| launch.end)) {
            self.unrecorded += next.start - self.busy.until;
            return;
        }
        let (start, idle) = (self.busy.until, &mut self.idle);
        let duration = next.start - start;
        let was_queued = match launch {
            Some(launch) if launch.end <= start && next.graph != 0 => true,
            Some(launch) => next.start - launch.end > LAUNCH_LATENCY.max(launch.end - start),
            // A launch that is no longer remembered was made long before.
            None => next.correlation != 0 || next.graph != 0 || duration < LONG_GAP,
        };
        let (time, gaps) = match launch {
            _ if was_queued => (&mut idle.queued_ns, &mut idle.queued_gaps),
            _ if duration >= LONG_GAP => (&mut idle.host_ns, &mut idle.host_gaps),
            Some(Launch { follows_wait: true, .. }) => {
                (&mut idle.after_wait_ns, &mut idle.after_wait_gaps)
            }
            _ => (&mut idle.launching_ns, &mut idle.launching_gaps),
        };
        *time += duration;
        *gaps += 1;

        let longest = &mut self.longest_gaps;
        if longest.len() < self.most_gaps
            || longest.last().is_some_and(|gap| gap.duration() < duration)
        {
            let (before, after) = (self.last_to_end, (process, next.op));
            let was_queued = was_queued && (next.correlation, next.graph) != (0, 0);
            let gap =
                Gap { start, end: next.start, before, after, next_launch: launch, was_queued };
            longest.insert(longest.partition_point(|longer| longer.duration() >= duration), gap);
            longest.truncate(self.most_gaps);
        }
    }

    pub fn last(&self) -> Time {
        self.busy.until
    }

    pub fn busy(&self) -> Nanos {
        self.busy.length
    }

    pub fn kernel_busy(&self) -> Nanos {
        self.kernels_running.length
    }

    /// The time in which the device did nothing but transfers to and from the host.
    pub fn exposed_transfers(&self) -> Nanos {
        self.busy.length - self.on_device.length
    }
}

#[inline]
fn involves_host(kind: OpKind) -> bool {
    use OpKind::*;
    matches!(
        kind,
        HostToDevice
            | DeviceToHost
            | HostToHost
            | MigrationToDevice
            | MigrationToHost
            | Map
            | Unmap
    )
}
