//! Command lists, and reading the times of their commands without ever waiting for one.

use std::collections::VecDeque;

use foldhash::HashMap;
use kernscope_format::{OpId, Queue, QueueId, Time, Work};
use kernscope_vendor::level_zero::Handle;
use kernscope_vendor::level_zero::tracing::{Stamp, Ticks};

use super::{State, context_of};
use crate::recorder::Flush;

/// A list's commands end nearly in order, so the search stops after so many that have not.
const MOST_UNFINISHED: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Immediate {
        in_order: bool,
    },
    Regular {
        computes: bool,
    },
    /// It may be cloned or changed, so it gets none of our events.
    Changeable,
}

impl Kind {
    pub fn is_immediate(self) -> bool {
        matches!(self, Self::Immediate { .. })
    }
}

pub struct List {
    pub kind: Kind,
    pub context: Handle,
    pub device: usize,
    /// It may hold commands that we did not see.
    pub has_unknown: bool,
    pub recorded: Vec<Command>,
    /// The program's events that `recorded` signals, with the command that each still times.
    pub signalled: HashMap<Handle, Option<usize>>,
    pub running: VecDeque<Running>,
    /// Executions overlap, so the events tell nothing until a wait that began after this time has
    /// ended, on one of these queues or fences.
    pub overlap: Option<(Time, [Handle; 2])>,
    last_end: Time,
}

#[derive(Clone, Copy)]
pub struct Command {
    pub op: OpId,
    pub bytes: u64,
    pub is_kernel: bool,
    pub timing: Timing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    Absent,
    Own(Stamp),
    /// The program's event, and what that still showed of its last use.
    Borrowed(Handle, Option<Ticks>),
    /// The device copies the times before it uses the program's event again.
    Copied(Stamp),
    /// The program's event may count, so it is read only when ours, which follows it, is signalled.
    /// It is zero once the program has taken it back.
    Followed(Handle, Stamp),
}

pub struct Running {
    pub command: Command,
    /// Absent if it was submitted while nothing was recorded.
    pub queue: Option<QueueId>,
    pub correlation: u32,
    pub submitted: Time,
}

impl Timing {
    pub fn borrowed(self) -> Option<Handle> {
        match self {
            Self::Borrowed(event, _) | Self::Followed(event, _) => {
                Some(event).filter(|&it| it != 0)
            }
            _ => None,
        }
    }
}

impl State {
    pub fn number(&mut self, handle: Handle) -> u32 {
        *self.numbers.entry(handle).or_insert_with(|| {
            self.last_number += 1;
            self.last_number
        })
    }

    pub fn add_list(
        &mut self,
        handle: Handle,
        context: Handle,
        device: Handle,
        kind: Kind,
    ) -> Option<&mut List> {
        let device = self.device(device)?;
        let list = List {
            kind,
            context,
            device,
            has_unknown: false,

            recorded: Vec::new(),
            signalled: HashMap::default(),
            running: VecDeque::new(),
            overlap: None,
            last_end: Time(0),
        };
        self.events.has_in_order_list |= kind == Kind::Immediate { in_order: true };
        let number = self.number(handle);
        Some(self.lists.entry(number).insert_entry(list).into_mut())
    }

    /// The number of a list, which may be older than the tracer.
    pub fn find_list(&mut self, handle: Handle) -> Option<u32> {
        if let Some(&number) = self.numbers.get(&handle).filter(|&it| self.lists.contains_key(it)) {
            return Some(number);
        }
        // SAFETY: the program is using it.
        let (context, device, is_immediate) = unsafe { self.loader.origin(handle) }.ok()?;
        let kind = if is_immediate {
            Kind::Immediate { in_order: true }
        } else {
            Kind::Regular { computes: false }
        };
        self.add_list(handle, context, device, kind)?.has_unknown = !is_immediate;
        Some(self.number(handle))
    }

    pub fn list(&mut self, number: u32) -> &mut List {
        self.lists.get_mut(&number).expect("a list lives until it is destroyed")
    }

    /// `None` while nothing is recorded.
    pub fn queue(&mut self, queue_or_list: Handle, device: usize) -> Option<QueueId> {
        let (stream, context) = (self.number(queue_or_list), context_of(device));
        let queue = Queue { device: self.devices[device].id, context, stream };
        self.is_on.then(|| self.recorder.log().catalog.queue(queue))
    }

    /// The program resets or destroys it.
    pub fn clear_list(&mut self, handle: Handle, is_destroyed: bool) {
        let Some(&number) = self.numbers.get(&handle).filter(|&it| self.lists.contains_key(it))
        else {
            return;
        };
        let list = self.list(number);
        (list.has_unknown, list.overlap) = (false, None);
        list.signalled.clear();
        let recorded = std::mem::take(&mut list.recorded);
        self.collect(number);
        self.give_up(number, false);
        recorded.iter().for_each(|command| self.retire(number, command.timing));
        if is_destroyed {
            self.numbers.remove(&handle);
            self.lists.remove(&number);
        }
    }

    /// How many commands of an immediate list have yet to end.
    pub fn collect_immediate(&mut self, handle: Handle) -> usize {
        let is_immediate =
            |it: &&u32| self.lists.get(it).is_some_and(|list| list.kind.is_immediate());
        let Some(&number) = self.numbers.get(&handle).filter(is_immediate) else { return 0 };
        self.collect(number);
        self.list(number).running.len()
    }

    /// The device must be done with the command.
    pub fn retire(&mut self, number: u32, timing: Timing) {
        let &mut List { context, device, .. } = self.list(number);
        if let Timing::Own(stamp) | Timing::Copied(stamp) | Timing::Followed(_, stamp) = timing {
            self.return_stamp((context, device, matches!(timing, Timing::Copied(_))), stamp);
        }
    }

    pub fn end_context(&mut self, context: Handle) {
        for number in self.lists_where(|list| list.context == context) {
            self.collect(number);
            self.give_up(number, true);
            self.lists.remove(&number);
            self.numbers.retain(|_, &mut other| other != number);
        }
        self.destroy_stamps(context);
    }

    fn lists_where(&self, test: impl Fn(&List) -> bool) -> Vec<u32> {
        self.lists.iter().filter(|(_, list)| test(list)).map(|(&number, _)| number).collect()
    }

    pub fn collect_all(&mut self, flush: Flush) {
        for number in self.lists_where(|list| !list.running.is_empty()) {
            self.collect(number);
            if flush > Flush::Plain {
                self.give_up(number, true);
            }
        }
    }

    /// How many commands have yet to end, on the device with that context, or with 0, on any.
    pub fn collect_awaited(&mut self, context: u32) -> usize {
        self.collect_all(Flush::Plain);
        let is_awaited = |list: &List| [0, context_of(list.device)].contains(&context);
        for number in self.lists_where(|list| is_awaited(list) && list.overlap.is_some()) {
            self.give_up(number, false);
        }
        self.lists.values().filter(|list| is_awaited(list)).map(|list| list.running.len()).sum()
    }

    /// Records the list's commands that have ended.
    pub fn collect(&mut self, number: u32) {
        let list = self.list(number);
        if list.overlap.is_some() {
            return;
        }
        let (mut running, mut at) = (std::mem::take(&mut list.running), 0);
        while at < running.len().min(MOST_UNFINISHED) {
            if self.try_to_finish(number, &running[at]) {
                running.remove(at);
            } else {
                at += 1;
            }
        }
        self.list(number).running = running;
    }

    /// Records it if it has ended, or will never be known to.
    pub fn try_to_finish(&mut self, number: u32, running: &Running) -> bool {
        // SAFETY: a borrowed event is given back before the program destroys it.
        let read = unsafe {
            match running.command.timing {
                Timing::Absent => Ok(Some(Ticks::default())),
                Timing::Own(stamp) => self.loader.ticks_of(stamp.event),
                Timing::Followed(event, stamp) => match self.loader.is_signalled(stamp.event) {
                    Ok(true) if event != 0 => {
                        self.loader.ticks_of(event).map(|it| it.or(Some(Ticks::default())))
                    }
                    other => other.map(|is_signalled| is_signalled.then(Ticks::default)),
                },
                Timing::Copied(stamp) => self.loader.copied_ticks(stamp),
                Timing::Borrowed(event, old) => self.loader.ticks_of(event).map(|ticks| {
                    ticks.filter(|new| {
                        old.is_none_or(|old| old.start != new.start && old.end != new.end)
                    })
                }),
            }
        };
        let Some(ticks) = read.transpose() else { return false };
        let ticks = ticks.inspect_err(|error| self.failed(error)).ok();
        let times = ticks
            .filter(|&it| it != Ticks::default())
            .and_then(|it| self.times(number, it, running.submitted));
        self.record(number, running, times.unwrap_or_default());
        if ticks.is_some() && self.list(number).kind.is_immediate() {
            self.retire(number, running.command.timing);
        }
        true
    }

    fn times(&mut self, number: u32, ticks: Ticks, submitted: Time) -> Option<(Time, Time)> {
        let (device, last_end) = (self.list(number).device, self.list(number).last_end);
        let (gpu, now) = (&mut self.devices[device], Time::now());
        if gpu.timer.needs_reading(now) {
            // The first reading may have to wake the device.
            for _ in 0..3 {
                let before = Time::now();
                // SAFETY: a device lives as long as its driver.
                match unsafe { self.loader.ticks_now(gpu.handle) } {
                    Ok(ticks) => gpu.timer.observe(before, ticks, Time::now()),
                    Err(error) => {
                        self.failed(&error);
                        return None;
                    }
                }
            }
        }
        let times = gpu.timer.times(ticks, submitted.max(last_end), now)?;
        self.list(number).last_end = times.1;
        Some(times)
    }

    /// Zeros make it untimed.
    pub fn record(&mut self, number: u32, running: &Running, (start, end): (Time, Time)) {
        let &Running {
            command: Command { op, bytes, is_kernel, timing }, queue, correlation, ..
        } = running;
        self.let_go(number, timing);
        if let Some(queue) = queue {
            let work = Work { start, op, queue, correlation, bytes, ..Work::default() };
            self.recorder.log().work(work, end, is_kernel);
        }
    }

    pub fn let_go(&mut self, number: u32, timing: Timing) {
        if let Some(event) = timing.borrowed()
            && self.events.borrowers.get(&event) == Some(&number)
        {
            self.events.borrowers.remove(&event);
        }
    }

    /// Counts the commands in flight as unfinished, or else as untimed.
    pub fn give_up(&mut self, number: u32, are_unfinished: bool) {
        for running in std::mem::take(&mut self.list(number).running) {
            match running.queue.filter(|_| are_unfinished) {
                Some(queue) => {
                    self.let_go(number, running.command.timing);
                    self.recorder.log().unfinished(running.command.op, queue);
                }
                None => self.record(number, &running, Default::default()),
            }
        }
    }

    /// A wait that began at `entered` has ended, for that queue, fence or device.
    pub fn waited(&mut self, handle: Handle, entered: Time) {
        self.overlapped.retain(|number| {
            let Some(list) = self.lists.get_mut(number) else { return false };
            let is_device = self.devices[list.device].handle == handle;
            list.overlap.take_if(|(since, handles)| {
                *since <= entered && (is_device || handles.contains(&handle))
            });
            list.overlap.is_some()
        });
    }
}
