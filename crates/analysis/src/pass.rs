//! The one pass over a run's work and calls.

use std::ops::Range;

use foldhash::HashMap;
use kernscope_format::{
    Event, Merge, Metric, Notice, NoticeKind, OpKind, Run, Time, Total, Untimed, Work,
};

use crate::calls::{CallTotals, Calls};
use crate::completeness::Reading;
use crate::devices::Devices;
use crate::kernels::Kernels;
use crate::selection::Selection;
use crate::timeline::Timeline;
use crate::transfers::Transfers;
use crate::units::moment;
use crate::windows::{Scaled, Scaling, openings};

/// A launch matters to a gap only if it was recent.
const LAUNCHES_REMEMBERED: usize = 1 << 13;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Row {
    Kernel(u32),
    Transfer(OpKind, bool),
    /// Of its kernels, or of its transfers.
    Device(usize, bool),
}

pub struct Pass<'a, 'run> {
    run: &'run Run,
    devices: &'a Devices<'run>,
    window: Range<Time>,
    only_device: Option<usize>,
    pub timelines: Vec<Timeline>,
    pub kernels: Kernels<'a, 'run>,
    pub transfers: Transfers,
    pub call_totals: CallTotals<'run>,
    pub reading: Reading,
    /// Until when some process's records were dropped. Timelines begin there.
    pub trimmed_until: Option<Time>,
    /// In a sampled run, each device's kernels, and its transfers.
    pub scaled_devices: HashMap<(usize, bool), Scaled>,
    pub notices: Vec<Notice>,
}

impl<'a, 'run> Pass<'a, 'run> {
    pub fn over(
        run: &'run Run,
        selection: &Selection,
        devices: &'a Devices<'run>,
        (processes, window): (&[usize], &Range<Time>),
        is_sampled: bool,
    ) -> Self {
        let mut pass = Self {
            run,
            devices,
            window: window.clone(),
            only_device: selection.device,
            timelines: devices.all.iter().map(|_| Timeline::new(selection.gaps)).collect(),
            kernels: Kernels::new(run, devices, selection.grouping),
            transfers: Transfers::default(),
            call_totals: CallTotals::default(),
            reading: Reading::default(),
            trimmed_until: run.trimmed_until(processes).filter(|&until| until > window.start),
            scaled_devices: HashMap::default(),
            notices: Vec::new(),
        };
        devices.independent_sets(processes).iter().for_each(|set| pass.read_work(set));
        if is_sampled {
            pass.scale(processes);
        }
        pass.read_untimed(processes);
        pass.read_totals(processes);
        processes.iter().for_each(|&process| pass.read_replayed(process));
        pass
    }

    fn scale(&mut self, processes: &[usize]) {
        let scaling = Scaling::new(self.run, processes, &self.window, |process, work| {
            let device = self.devices.of_queue[process][work.queue.index()];
            self.only_device.is_none_or(|only| only == device).then_some(())?;
            let op = &self.run.processes[process].definitions.ops[work.op.index()];
            let is_kernel = op.kind == OpKind::Kernel;
            let row = if is_kernel {
                Row::Kernel(self.kernels.group_of(process, work))
            } else {
                Row::Transfer(op.kind, op.pageable)
            };
            let is_in_timeline = Some(work.start) >= self.trimmed_until;
            Some(([Some(row), is_in_timeline.then_some(Row::Device(device, is_kernel))], is_kernel))
        });
        for (&row, &scaled) in &scaling.by_key {
            match row {
                Some(Row::Kernel(group)) => self.kernels.scale(group, scaled, scaling.deviations()),
                Some(Row::Transfer(kind, pageable)) => self.transfers.scale(kind, pageable, scaled),
                Some(Row::Device(device, is_kernel)) => {
                    _ = self.scaled_devices.insert((device, is_kernel), scaled)
                }
                None => {}
            }
        }
    }

    /// A total counts only if the window has all of its period.
    fn read_totals(&mut self, processes: &[usize]) {
        let Some(until) = self.trimmed_until else { return };
        let (mut merge, mut is_cut) =
            (Merge::<Total>::new(self.run, processes, self.window.clone()), false);
        while let Some((process, totals)) = merge.next_events() {
            for total in totals {
                let device = self.devices.of_queue[process]
                    .get(total.queue.index())
                    .filter(|_| total.seen > 0);
                if total.start < self.window.start || total.end() > self.window.end {
                    is_cut = true;
                } else if self.only_device.zip(device).is_none_or(|(only, &device)| only == device)
                {
                    let counts = &mut self.reading.completeness;
                    for (sum, more) in [
                        (&mut counts.timed, total.seen),
                        (&mut counts.untimed, total.untimed),
                        (&mut counts.unfinished, total.unfinished),
                    ] {
                        *sum = sum.saturating_add(more);
                    }
                    match &self.run.processes[process].definitions.ops[total.op.index()] {
                        op if op.kind == OpKind::Kernel => self.kernels.add_total(process, total),
                        op => self.transfers.add_total(op, total),
                    }
                }
            }
        }
        self.reading.unreadable_work += merge.unreadable();
        let outcome = match is_cut {
            true => "Their totals cannot be divided by time, and are left out",
            false => {
                "The calls, totals, least and greatest times of kernels and transfers include them, and nothing else does"
            }
        };
        let message = format!(
            "To keep within --max-disk, records up to {} were dropped. {outcome}.",
            moment(until)
        );
        self.notices.push(Notice { kind: NoticeKind::Trimmed, message });
    }

    /// `processes` must be sorted, and share their devices with no others.
    fn read_work(&mut self, processes: &[usize]) {
        let openings = Vec::from_iter(openings(self.run, processes).into_iter().rev());
        for &device in processes.iter().flat_map(|&process| &self.devices.of_queue[process]) {
            if self.timelines[device].openings.is_empty() {
                self.timelines[device].openings.clone_from(&openings);
            }
        }
        let new_calls = |&process: &usize| {
            Calls::new(self.run, process, self.window.clone(), LAUNCHES_REMEMBERED)
        };
        let mut all_calls: Vec<_> = processes.iter().map(new_calls).collect();
        let mut merge = Merge::<Work>::new(self.run, processes, self.window.clone());
        while let Some((process, works)) = merge.next_events() {
            let calls = &mut all_calls[processes.partition_point(|&other| other < process)];
            self.add_work(process, works, calls);
        }
        self.reading.unreadable_work += merge.unreadable();
        for (calls, &process) in all_calls.into_iter().zip(processes) {
            self.reading.unreadable_others +=
                calls.finish(self.run, process, &mut self.call_totals);
        }
    }

    /// Apart from its caller, so that the compiler keeps its values in registers.
    #[inline(never)]
    fn add_work(&mut self, process: usize, works: &[Work], calls: &mut Calls) {
        let (ops, of_queue) =
            (&self.run.processes[process].definitions.ops[..], &self.devices.of_queue[process][..]);
        let from = works.partition_point(|work| work.start < self.window.start);
        let to = works.partition_point(|work| work.start < self.window.end).max(from);
        let trimmed_until = self.trimmed_until.unwrap_or_default();
        for on_one_queue in works[from..to].chunk_by(|a, b| a.queue == b.queue) {
            let device = of_queue[on_one_queue[0].queue.index()];
            if self.only_device.is_some_and(|only| only != device) {
                continue;
            }
            let timeline = &mut self.timelines[device];
            self.reading.completeness.timed += on_one_queue.len() as u64;
            for work in on_one_queue {
                let op = &ops[work.op.index()];
                if work.start >= trimmed_until {
                    timeline.add(process, work, op.kind, op.pageable, calls);
                }
                match op.kind {
                    OpKind::Kernel => self.kernels.add(process, work),
                    _ => self.transfers.add(op, work),
                }
            }
        }
    }

    /// Untimed work is left out only if it was noticed, and so must have run, before the window.
    fn read_untimed(&mut self, processes: &[usize]) {
        let mut merge = Merge::<Untimed>::new(self.run, processes, self.window.start..Time::MAX);
        while let Some((process, events)) = merge.next_events() {
            for event in events.iter().filter(|event| event.noticed >= self.window.start) {
                let counts = &mut self.reading.completeness;
                *(if event.unfinished { &mut counts.unfinished } else { &mut counts.untimed }) += 1;
                match &self.run.processes[process].definitions.ops[event.op.index()] {
                    op if op.kind == OpKind::Kernel => self.kernels.add_untimed(process, event.op),
                    op => self.transfers.add_untimed(op),
                }
            }
        }
        self.reading.unreadable_work += merge.unreadable();
    }

    fn read_replayed(&mut self, process: usize) {
        let mut merge = Merge::<Metric>::new(self.run, &[process], self.window.clone());
        let mut add = |launch: &[Metric]| {
            let device = self.devices.of_queue[process][launch[0].queue.index()];
            let op = &self.run.processes[process].definitions.ops[launch[0].op.index()];
            if self.window.contains(&launch[0].time)
                && op.kind == OpKind::Kernel
                && self.only_device.is_none_or(|only| only == device)
            {
                self.reading.completeness.replayed += 1;
                self.kernels.add_replayed(process, launch);
            }
        };
        // A launch's rows may lie in two chunks.
        let mut launch = Vec::<Metric>::new();
        while let Some((_, rows)) = merge.next_events() {
            for &row in rows {
                if launch.first().is_some_and(|first| first.time != row.time) {
                    add(&std::mem::take(&mut launch));
                }
                launch.push(row);
            }
        }
        if !launch.is_empty() {
            add(&launch);
        }
        self.reading.unreadable_others += merge.unreadable();
    }
}
