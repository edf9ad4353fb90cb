//! What has been recorded and not yet handed to the writer.

use std::collections::HashSet;
use std::ops::Range;

use kernscope_format::{
    Backend, Batch, Call, Catalog, Device, DeviceId, Edge, Memory, Nanos, Note, Notice, NoticeKind,
    Observed, ObservedKind, OpId, QueueId, Recording, Step, Time, Untimed, Window, Work,
};

use crate::watchers::Watchers;
use crate::windows::Recent;

/// With this many events waiting for a slow writer, more are dropped. They take about 15 MB.
pub const MOST_EVENTS: usize = 320_000;
/// Finer than this, the times of host calls are noise, and would be a fifth of a run's size.
const CALL_RESOLUTION_NS: u64 = 32;
const MOST_NOTICES: usize = 32;
/// How far a vendor's timestamp may lie outside the time that the process has been recording.
const CLOCK_TOLERANCE: Nanos = Nanos::from_millis(1000);

pub struct Log {
    pub catalog: Catalog,
    pub batch: Batch,
    /// Device work that was lost.
    pub dropped: u64,
    pub watchers: Watchers,
    /// Without a run, records only go to the watchers.
    pub keeps: bool,
    pub recent: Recent,
    plausible: Range<Time>,
    backends: Vec<Backend>,
    devices: Vec<(Backend, u64)>,
    notices: HashSet<Notice>,
}

impl Log {
    pub fn new(since: Time, keeps: bool) -> Self {
        Self {
            catalog: Catalog::default(),
            batch: Batch::default(),
            dropped: 0,
            watchers: Watchers::default(),
            keeps,
            recent: Recent::default(),
            backends: Vec::new(),
            plausible: since.shifted(-(CLOCK_TOLERANCE.0 as i64)).max(Time(1))..since,
            devices: Vec::new(),
            notices: HashSet::new(),
        }
    }

    /// The id of the device that `backend` knows as `handle`.
    #[inline]
    pub fn device(&mut self, backend: Backend, handle: u64) -> DeviceId {
        let known = self.devices.iter().position(|&device| device == (backend, handle));
        DeviceId(known.unwrap_or_else(|| {
            self.devices.push((backend, handle));
            self.devices.len() - 1
        }) as u32)
    }

    /// Devices and backends are noted with no run too, for one that may begin.
    pub fn describe(&mut self, device: Device) {
        self.batch.notes.push(Note::Device(device));
    }

    pub fn started(&mut self, backend: Backend, through: String) {
        if !self.backends.contains(&backend) {
            self.backends.push(backend);
            self.batch.notes.push(Note::Recording(Recording {
                time: Time::now(),
                backend,
                through,
            }));
        }
    }

    pub fn notice(&mut self, kind: NoticeKind, message: String) {
        let notice = Notice { kind, message };
        if self.keeps && self.notices.len() < MOST_NOTICES && self.notices.insert(notice.clone()) {
            self.batch.notes.push(Note::Notice(notice));
        }
    }

    pub fn begin_run(&mut self) {
        (self.keeps, self.dropped) = (true, 0);
        self.notices.clear();
    }

    pub fn window(&mut self, window: Window) {
        if self.keeps && self.batch.windows.len() < MOST_EVENTS {
            self.batch.windows.push(window);
        }
    }

    /// Records `work` as lasting until `end`, or as untimed if its times cannot be right. A copy
    /// with nothing to do may take no time at all, but a kernel may not.
    #[inline]
    pub fn work(&mut self, mut work: Work, end: Time, is_kernel: bool) {
        work.duration = end - work.start;
        let is_timed = self.is_plausible(work.start, end) && !(is_kernel && end == work.start);
        self.watchers.tell(|| Observed {
            kind: match (is_timed, is_kernel) {
                (false, _) => ObservedKind::Lost,
                (true, true) => ObservedKind::Kernel,
                (true, false) => ObservedKind::Transfer,
            },
            start: work.start,
            end,
            correlation: work.correlation,
            context: self.catalog.context_of(work.queue),
            thread: 0,
            is_graph_node: work.graph != 0,
        });
        if !is_timed {
            self.untimed(work.op, false);
        } else if self.has_room(true) {
            push(&mut self.batch.work, work);
        }
    }

    /// Work that failed, or had not ended when the process did.
    pub fn unfinished(&mut self, op: OpId, queue: QueueId) {
        self.watchers
            .tell(|| Observed { context: self.catalog.context_of(queue), ..Observed::default() });
        self.untimed(op, true);
    }

    /// Tells the watchers of a call that submits work.
    #[inline]
    pub fn launched(&self, start: Time, thread: u32, correlation: u32, succeeded: bool) {
        let kind = if succeeded { ObservedKind::Launch } else { ObservedKind::FailedLaunch };
        self.watchers.tell(|| Observed { kind, start, thread, correlation, ..Observed::default() });
    }

    fn untimed(&mut self, op: OpId, unfinished: bool) {
        if self.has_room(true) {
            self.batch.untimed.push(Untimed { noticed: Time::now(), op, unfinished });
        }
    }

    #[inline]
    pub fn call(&mut self, mut call: Call, end: Time) {
        if self.is_plausible(call.start, end) && self.has_room(false) {
            call.duration = Nanos((end - call.start).0.next_multiple_of(CALL_RESOLUTION_NS));
            call.start.0 -= call.start.0 % CALL_RESOLUTION_NS;
            push(&mut self.batch.calls, call);
        }
    }

    /// Of one thread. Where its edges begin to be dropped, one says so.
    #[inline]
    pub fn edges(&mut self, mut edges: impl Iterator<Item = Edge>, is_losing: &mut bool) {
        if !self.keeps {
            return;
        }
        let was_losing = std::mem::replace(is_losing, !self.has_room(false));
        if !*is_losing {
            self.batch.edges.extend(edges);
        } else if !was_losing {
            self.batch.edges.extend(edges.next().map(|at| Edge { step: Step::Lost, ..at }));
        }
    }

    pub fn memory(&mut self, mut memory: Memory) {
        memory.time = self.plausible_or_now(memory.time);
        if self.recent.overlaps(memory.time..memory.time) && self.has_room(false) {
            self.batch.memory.push(memory);
        }
    }

    pub fn plausible_or_now(&mut self, time: Time) -> Time {
        if self.is_plausible(time, time) { time } else { Time::now() }
    }

    #[inline]
    fn is_plausible(&mut self, start: Time, end: Time) -> bool {
        if end >= self.plausible.end {
            self.plausible.end = Time::now() + CLOCK_TOLERANCE;
        }
        self.plausible.start <= start && start <= end && end < self.plausible.end
    }

    #[inline]
    fn has_room(&mut self, is_work: bool) -> bool {
        let has_room = self.batch.events() < MOST_EVENTS;
        if !has_room {
            self.overflow(is_work);
        }
        has_room && self.keeps
    }

    #[cold]
    fn overflow(&mut self, is_work: bool) {
        self.dropped += u64::from(is_work);
        if !self.notices.iter().any(|notice| notice.kind == NoticeKind::WriteFailed) {
            let message = "The run directory was too slow to keep up; give -o a local disk.";
            self.notice(NoticeKind::WriteFailed, message.into());
        }
    }
}

/// The writer's core read this memory last, and taking a line back from it is slow unless it is
/// asked for ahead.
#[inline]
fn push<T>(rows: &mut Vec<T>, row: T) {
    let ahead = rows.as_ptr().wrapping_add(rows.len() + 32);
    // SAFETY: a prefetch of any address has no effect on the program.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) ahead, options(nostack, preserves_flags, readonly))
    };
    rows.push(row);
}
