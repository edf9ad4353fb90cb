//! Reads the times of finished commands from their events, without ever waiting for one.

use std::collections::VecDeque;

use foldhash::HashSet;
use kernscope_format::{Call, CallClass, DeviceId, NameId, Nanos, OpId, QueueId, Time, Work};
use kernscope_vendor::dispatch;
use kernscope_vendor::opencl::{
    CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_PROFILING_COMMAND_END,
    CL_PROFILING_COMMAND_QUEUED, CL_PROFILING_COMMAND_START, cl_event, cl_int, info,
};

use super::{below, forward, query};
use crate::device_clock::DeviceClock;
use crate::recorder::Recorder;

/// Few enough that the driver's events are still in the cache.
pub const ENQUEUES_PER_HARVEST: usize = 16;
/// Rows go to the log in batches of this size, to take its lock rarely.
const ROWS_PER_BATCH: usize = 256;

/// A command whose event we hold a reference to.
pub struct Pending {
    pub event: usize,
    pub function: NameId,
    pub op: OpId,
    pub queue: QueueId,
    pub device: DeviceId,
    pub thread: u32,
    pub correlation: u32,
    pub bytes: u64,
    /// When the enqueue call began and returned; zero where that was not measured.
    pub entered: Time,
    pub returned: Time,
    pub is_kernel: bool,
    pub blocked: bool,
    pub in_order: bool,
}

impl Pending {
    pub fn event(&self) -> cl_event {
        std::ptr::with_exposed_provenance_mut(self.event)
    }

    /// Negative if it failed. Times cannot stand in for this: asked early, NVIDIA's driver gives
    /// those of an earlier command.
    #[inline]
    fn status(&self) -> cl_int {
        // SAFETY: we hold a reference to the event.
        unsafe { query!(clGetEventInfo(self.event(), CL_EVENT_COMMAND_EXECUTION_STATUS)) }
            .unwrap_or(-1)
    }
}

/// Less than any enqueue takes, and more than the error of a range's edge.
const INSIDE_CALL: Nanos = Nanos(150);

/// Times are the device's.
struct Finished {
    command: Pending,
    queued: u64,
    start: u64,
    end: u64,
}

#[derive(Default)]
pub struct Harvest {
    /// Checked from the front by the program's threads, while the events are still in their cache.
    pub recent: VecDeque<Pending>,
    /// Found unfinished by a sweep, and set aside so that they block no later ones.
    stragglers: Vec<Pending>,
    finished: Vec<Finished>,
    clocks: Vec<DeviceClock>,
}

impl Harvest {
    pub fn pending(&self) -> impl Iterator<Item = &Pending> {
        self.recent.iter().chain(&self.stragglers)
    }

    /// Takes recent commands up to the first that has not finished. Of those that one thread gave
    /// to an in-order queue, it asks about the last only.
    #[inline]
    pub fn take_recent(&mut self, recorder: &Recorder) {
        while let Some(first) = self.recent.front() {
            let follows = |later: &&Pending| {
                first.in_order && (later.queue, later.thread) == (first.queue, first.thread)
            };
            let last =
                self.recent.range(1..).take(ENQUEUES_PER_HARVEST - 1).take_while(follows).count();
            if self.recent[last].status() != CL_COMPLETE {
                return;
            }
            for _ in 0..=last {
                let Some(command) = self.recent.pop_front() else { return };
                self.finish(command, recorder);
            }
        }
    }

    /// Takes every command that has ended. If `is_last`, the others are counted as unfinished.
    pub fn sweep(&mut self, recorder: &Recorder, is_last: bool, pace: impl Fn()) {
        let mut commands = std::mem::take(&mut self.stragglers);
        commands.extend(self.recent.drain(..));
        let mut stalled_queues = HashSet::default();
        for command in commands {
            if !is_last && stalled_queues.contains(&command.queue) {
                self.stragglers.push(command);
                continue;
            }
            if self.finished.is_empty() {
                pace();
            }
            match command.status() {
                CL_COMPLETE => self.finish(command, recorder),
                ..CL_COMPLETE => {
                    recorder.log().unfinished(command.op, command.queue);
                    // SAFETY: this is our reference.
                    unsafe { forward!(clReleaseEvent(command.event())) };
                }
                _ if is_last => recorder.log().unfinished(command.op, command.queue),
                _ => {
                    stalled_queues.extend(command.in_order.then_some(command.queue));
                    self.stragglers.push(command);
                }
            }
        }
        self.log_finished(recorder);
    }

    #[inline]
    fn finish(&mut self, command: Pending, recorder: &Recorder) {
        let event = command.event();
        // SAFETY: we hold a reference to the event, until here.
        let [queued, start, end] = unsafe {
            let below = below(event);
            let times =
                [CL_PROFILING_COMMAND_QUEUED, CL_PROFILING_COMMAND_START, CL_PROFILING_COMMAND_END]
                    .map(|which| info(below.clGetEventProfilingInfo, event, which).unwrap_or(0));
            dispatch!(below, clReleaseEvent(event));
            times
        };
        let queued = if queued <= start { queued } else { 0 };
        let clock = self.clocks.get(command.device.index());
        if command.returned != Time(0) || !clock.is_some_and(DeviceClock::is_known) {
            self.observe_clock(&command, queued, start, end);
        }
        self.finished.push(Finished { command, queued, start, end });
        if self.finished.len() >= ROWS_PER_BATCH {
            self.log_finished(recorder);
        }
    }

    #[cold]
    fn observe_clock(&mut self, command: &Pending, queued: u64, start: u64, end: u64) {
        let index = command.device.index();
        self.clocks.resize(self.clocks.len().max(index + 1), DeviceClock::default());
        let entered = Some(command.entered).filter(|&time| time != Time(0));
        match (queued, start) {
            (_, 0) => {}
            // It overtook the commands that were timed on the host.
            _ if command.returned == Time(0) => {
                self.clocks[index].observe(end, None, Some(Time::now()))
            }
            (0, _) => self.clocks[index].observe(start, entered, None),
            _ => self.clocks[index].observe(queued, entered, Some(command.returned)),
        }
    }

    fn log_finished(&mut self, recorder: &Recorder) {
        self.clocks.iter_mut().for_each(DeviceClock::settle);
        let mut log = recorder.log();
        for Finished { command, queued, start, end } in self.finished.drain(..) {
            let clock = self.clocks[command.device.index()];
            let Pending { function: name, op, queue, thread, correlation, bytes, .. } = command;
            let class = if command.blocked { CallClass::BlockingCopy } else { CallClass::Launch };
            let (entered, returned) = match command.returned {
                Time(0) => (clock.to_host(queued), clock.to_host(queued)),
                // Only some launches are timed, so their lengths would add up to nothing true.
                _ if !command.blocked => {
                    (command.entered + INSIDE_CALL, command.entered + INSIDE_CALL)
                }
                returned => (command.entered, returned),
            };
            log.call(
                Call { start: entered, name, class, thread, correlation, ..Call::default() },
                returned,
            );
            let work = Work {
                start: clock.to_host(start),
                op,
                queue,
                correlation,
                bytes,
                ..Work::default()
            };
            log.work(work, clock.to_host(end), command.is_kernel);
        }
    }
}
