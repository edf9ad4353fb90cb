//! Gives each appended command an event, and follows the executions of regular lists.

use kernscope_format::{Call, CallClass, NoticeKind, Time};
use kernscope_vendor::level_zero::Handle;

use super::State;
use super::lists::{Command, Kind, List, Running, Timing};
use super::operations::Operation;
use crate::process::thread_id;

/// How many commands of an immediate list may pile up before its own thread reads some.
const APPENDS_PER_COLLECTION: usize = 16;

/// What is to become of a command, between the two ends of the call that appends it.
#[derive(Clone, Copy)]
pub enum Plan {
    Ignore,
    UnknownList,
    Follow(u32, Timing),
}

impl State {
    /// `event` is what the program wants signalled, or zero.
    pub fn plan(&mut self, handle: Handle, event: Handle) -> Plan {
        let is_free = self.reclaim(event, Some(handle));
        // A regular list may be executed while recording is on, whenever it was filled.
        let Some(number) = self.find_list(handle) else { return Plan::UnknownList };
        let &mut List { kind, context, device, .. } = self.list(number);
        if kind.is_immediate() && !self.is_on {
            // A sampled run is scaled up by the count of all launches.
            self.correlation();
            return Plan::Ignore;
        } else if self.is_capturing(handle) {
            return Plan::Ignore;
        }
        let counts = self.events.timed.get(&event).copied();
        let mut stamp = || self.take_stamp((context, device, false));
        let timing = match (kind, counts) {
            (Kind::Immediate { in_order: true }, Some(_)) => {
                stamp().map(|it| Timing::Followed(event, it))
            }
            // Asking about it would make the driver skip the program's later waits for it.
            (_, Some(true)) => None,
            (_, Some(false)) if is_free => Some(self.borrow(event)),
            (Kind::Changeable, _) => None,
            _ => stamp().map(Timing::Own),
        };
        Plan::Follow(number, timing.unwrap_or(Timing::Absent))
    }

    /// Whether what is appended to it goes into a graph, and does not run.
    fn is_capturing(&self, list: Handle) -> bool {
        /// What the driver's experimental function says for yes.
        const EXPERIMENTAL_TRUE: i32 = 0x7fff_0000;
        // SAFETY: the program is using the list.
        unsafe {
            self.capture_query.map_or_else(
                || self.loader.is_capturing(list),
                |ask| ask(list) == EXPERIMENTAL_TRUE,
            )
        }
    }

    fn borrow(&self, event: Handle) -> Timing {
        // SAFETY: it is in `timed`, so it has not been destroyed.
        unsafe { self.loader.ticks_of(event) }
            .map_or(Timing::Absent, |old| Timing::Borrowed(event, old))
    }

    /// The program is about to reset, signal or destroy `event`: by a command of `list`, or else from
    /// the host. Saves the times that it holds for us, and says whether it can time another command.
    pub fn reclaim(&mut self, event: Handle, list: Option<Handle>) -> bool {
        if !self.events.timed.contains_key(&event) {
            return false;
        }
        let current = list.and_then(|handle| Some((handle, self.find_list(handle)?)));
        if let Some((handle, number)) =
            current.filter(|&(_, it)| !self.list(it).kind.is_immediate())
        {
            let earlier = self.list(number).signalled.insert(event, None);
            if let Some(at) = earlier.flatten() {
                self.list(number).recorded[at].timing =
                    self.copy(handle, number, event).unwrap_or(Timing::Absent);
            }
            return earlier.is_none();
        }
        let Some((number, at)) = self.borrower_of(event) else { return true };
        let list = self.list(number);
        let (is_readable, mut running) =
            (list.overlap.is_none(), list.running.remove(at).expect("it was found"));
        if is_readable && self.try_to_finish(number, &running) {
            return true;
        }
        self.events.borrowers.remove(&event);
        running.command.timing = match running.command.timing {
            Timing::Followed(_, stamp) => Timing::Followed(0, stamp),
            _ => {
                // The signal that is still to come could be taken for a later command's.
                current.inspect(|_| _ = self.events.timed.remove(&event));
                Timing::Absent
            }
        };
        self.list(number).running.insert(at, running);
        false
    }

    /// The list, and the place in it, of the command in flight that `event` times.
    fn borrower_of(&self, event: Handle) -> Option<(u32, usize)> {
        let number = *self.events.borrowers.get(&event)?;
        let running = &self.lists.get(&number)?.running;
        Some((number, running.iter().rposition(|it| it.command.timing.borrowed() == Some(event))?))
    }

    /// The program has seen `event` signalled, and may use it again before the stamp behind it is.
    pub fn was_signalled(&mut self, event: Handle) -> Option<()> {
        let (number, at) = self.borrower_of(event)?;
        let running = &mut self.list(number).running[at];
        let Timing::Followed(_, stamp) = running.command.timing else { return None };
        let command = Command { timing: Timing::Borrowed(event, None), ..running.command };
        let finished = Running { command, ..*running };
        if self.try_to_finish(number, &finished) {
            let running = &mut self.list(number).running[at];
            (running.command.timing, running.queue) = (Timing::Followed(0, stamp), None);
        }
        Some(())
    }

    /// The copy is a kernel, and takes memory until its list is reset.
    fn copy(&mut self, handle: Handle, number: u32, event: Handle) -> Option<Timing> {
        let &mut List { kind: Kind::Regular { computes: true }, context, device, .. } =
            self.list(number)
        else {
            return None;
        };
        let stamp = self.take_stamp((context, device, true))?;
        // SAFETY: this thread is appending to the list, an earlier command of which signals the event.
        unsafe { self.loader.append_copy(handle, event, stamp) }
            .ok()
            .map(|()| Timing::Copied(stamp))
    }

    /// `operation` is absent if the call failed.
    pub fn appended(
        &mut self,
        call: (&str, Time),
        handle: Handle,
        plan: Plan,
        operation: Option<Operation>,
    ) {
        let (number, timing, operation) = match (plan, operation) {
            // It has joined a capture by waiting for a captured event, and the graph keeps our stamp.
            (Plan::Follow(..), Some(_)) if self.is_capturing(handle) => return,
            (Plan::Follow(number, timing), Some(operation)) => (number, timing, operation),
            (Plan::Follow(number, timing), None) => {
                self.retire(number, timing);
                return self.recorder.log().launched(call.1, thread_id(), 0, false);
            }
            (Plan::UnknownList, Some(_)) => {
                return self.missed("work in a list that the driver does not describe");
            }
            _ => return,
        };
        let &mut List { context, device, .. } = self.list(number);
        let (op, bytes, is_kernel) = self.op_of(operation, context, device);
        let (command, list) = (Command { op, bytes, is_kernel, timing }, self.list(number));
        if !list.kind.is_immediate() {
            if let Timing::Borrowed(event, _) = timing {
                list.signalled.insert(event, Some(list.recorded.len()));
            }
            return list.recorded.push(command);
        }
        let correlation = self.launched(call);
        self.submit(number, handle, &[command], (correlation, call.1));
        if self.list(number).running.len().is_multiple_of(APPENDS_PER_COLLECTION) {
            self.collect(number);
        }
    }

    fn submit(
        &mut self,
        number: u32,
        queue: Handle,
        commands: &[Command],
        (correlation, submitted): (u32, Time),
    ) {
        let device = self.list(number).device;
        let queue = self.queue(queue, device);
        for &command in commands {
            if let Some(event) = command.timing.borrowed() {
                self.events.borrowers.insert(event, number);
            }
            self.list(number).running.push_back(Running { command, queue, correlation, submitted });
        }
    }

    fn launched(&mut self, (function, entered): (&str, Time)) -> u32 {
        let correlation = self.correlation();
        self.recorder.log().launched(entered, thread_id(), correlation, true);
        self.log_call((function, entered), CallClass::Launch, correlation);
        correlation
    }

    pub fn log_call(&self, (function, start): (&str, Time), class: CallClass, correlation: u32) {
        if self.is_on {
            let mut log = self.recorder.log();
            let name = log.catalog.name(function.as_bytes());
            let call =
                Call { start, name, class, thread: thread_id(), correlation, ..Call::default() };
            log.call(call, Time::now());
        }
    }

    /// Makes the list's events ready to show its next execution.
    pub fn before_execution(&mut self, handle: Handle) {
        let Some(number) = self.find_list(handle) else { return };
        self.collect(number);
        let signalled = Vec::from_iter(self.list(number).signalled.keys().copied());
        signalled.into_iter().for_each(|event| _ = self.reclaim(event, None));
        let list = self.list(number);
        let is_idle = list.running.is_empty() && list.overlap.is_none();
        let mut recorded = std::mem::take(&mut list.recorded);
        for Command { timing, .. } in &mut recorded {
            match *timing {
                Timing::Borrowed(event, _) if !self.events.timed.contains_key(&event) => {
                    *timing = Timing::Absent
                }
                Timing::Borrowed(event, _) if is_idle => *timing = self.borrow(event),
                Timing::Own(stamp) | Timing::Copied(stamp) if is_idle => {
                    // SAFETY: its pool lives as long as the list's context.
                    if let Err(error) = unsafe { self.loader.reset(stamp.event) } {
                        self.failed(&error);
                        *timing = Timing::Absent;
                    }
                }
                _ => {}
            }
        }
        self.list(number).recorded = recorded;
    }

    pub fn executed(&mut self, call: (&str, Time), lists: &[Handle], queue: Handle, fence: Handle) {
        let correlation = self.launched(call);
        for &handle in lists {
            let number = self.find_list(handle);
            if number.is_none_or(|number| self.list(number).has_unknown) {
                self.missed("work in a list that was cloned, or filled before tracing began,");
            }
            let Some(number) = number else { continue };
            let list = self.list(number);
            if !list.running.is_empty() || list.overlap.is_some() {
                if list.overlap.replace((Time::now(), [queue, fence])).is_none() {
                    self.overlapped.push(number);
                }
                self.give_up(number, false);
                let message = "A Level Zero list was executed while it still ran, which the specification forbids. \
                               Only the last execution before each wait for its queue is timed.";
                self.recorder.log().notice(NoticeKind::Unavailable, message.into());
            }
            let commands = self.list(number).recorded.clone();
            self.submit(number, queue, &commands, (correlation, call.1));
        }
    }
}
