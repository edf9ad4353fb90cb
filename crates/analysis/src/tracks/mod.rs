//! A run laid out in time, in bounded memory: streams, host calls, ranges and counters.

mod curves;
mod slices;

use std::ops::Range;

pub use curves::{Activity, Curve, Point};
use foldhash::HashMap;
use kernscope_format::{
    Call, CallClass, Event, Merge, NameId, OpKind, RangeClass, Run, Time, Work,
};
use serde::Serialize;
pub use slices::{Detail, Rows, Slice};

use crate::devices::Devices;
use crate::kernels::Shape;
use crate::names::text;
use crate::selection::{Selection, SelectionError};
use crate::tree::Spans;

/// More events at once than this on one track are merged.
const MOST_ROWS: usize = 32;

/// What a slice stands for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Label {
    /// With its symbol.
    Kernel(String, Shape),
    Transfer {
        kind: OpKind,
        pageable: bool,
    },
    Call(String, CallClass),
    Range(String, RangeClass),
}

#[derive(Serialize)]
pub struct Track {
    /// An index of the report's processes.
    pub process: usize,
    /// Of a stream.
    pub device: Option<usize>,
    /// Its stream's or thread's.
    pub id: u32,
    /// What the program called the thread.
    pub name: Option<String>,
    /// Indices of its layer's.
    pub rows: Vec<usize>,
}

/// The tracks of one kind.
pub struct Layer {
    pub tracks: Vec<Track>,
    pub rows: Rows,
    pub labels: Vec<Label>,
}

struct Builder {
    layer: Layer,
    by_label: HashMap<Label, u32>,
    /// Of the process in hand.
    by_name: HashMap<(NameId, u8), u32>,
    by_thread: HashMap<(u32, bool), usize>,
}

impl Builder {
    fn label(&mut self, label: Label) -> u32 {
        *self.by_label.entry(label).or_insert_with_key(|label| {
            self.layer.labels.push(label.clone());
            self.layer.labels.len() as u32 - 1
        })
    }

    #[inline]
    fn named(&mut self, key: (NameId, u8), label: impl FnOnce() -> Label) -> u32 {
        self.by_name.get(&key).copied().unwrap_or_else(|| {
            let label = self.label(label());
            *self.by_name.entry(key).or_insert(label)
        })
    }

    fn track(&mut self, process: usize, device: Option<usize>, id: u32) -> usize {
        self.layer.tracks.push(Track { process, device, id, name: None, rows: Vec::new() });
        self.layer.tracks.len() - 1
    }

    /// Ranges that are apart from their thread's others have a track of their own.
    #[inline]
    fn thread(&mut self, process: usize, id: u32, is_apart: bool) -> usize {
        self.by_thread.get(&(id, is_apart)).copied().unwrap_or_else(|| {
            let track = self.track(process, None, id);
            *self.by_thread.entry((id, is_apart)).or_insert(track)
        })
    }

    fn end_process(&mut self) {
        self.by_name.clear();
        self.by_thread.clear();
    }

    #[inline]
    fn pack(&mut self, track: usize, slice: Slice) {
        self.layer.rows.pack(&mut self.layer.tracks[track].rows, MOST_ROWS, slice);
    }
}

/// Reads the selected part of a run. Each of its readings is a pass that needs no other.
pub struct Tracks<'run> {
    run: &'run Run,
    devices: Devices<'run>,
    processes: Vec<usize>,
    only_device: Option<usize>,
    window: Range<Time>,
    /// The part of the window that has work or ranges.
    pub span: Range<Time>,
    most: usize,
}

impl<'run> Tracks<'run> {
    /// Each layer has about `most` slices at most.
    pub fn new(run: &'run Run, selection: &Selection, most: usize) -> Result<Self, SelectionError> {
        let window = selection.window(run)?;
        let bounds = run.work_bounds().into_iter().chain(run.range_bounds());
        let (first, last) = bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        let start = first.max(window.start);
        Ok(Self {
            run,
            devices: Devices::new(run, selection)?,
            processes: selection.processes(run)?,
            only_device: selection.device,
            span: start..last.min(window.end).max(start),
            window,
            most,
        })
    }

    fn builder(&self) -> Builder {
        let rows = Rows::new(&self.span, self.most);
        Builder {
            layer: Layer { tracks: Vec::new(), rows, labels: Vec::new() },
            by_label: HashMap::default(),
            by_name: HashMap::default(),
            by_thread: HashMap::default(),
        }
    }

    fn keeps(&self, device: usize) -> bool {
        self.only_device.is_none_or(|only| only == device)
    }

    /// The processes whose threads are shown, each after its place in the report.
    fn hosts(&self) -> impl Iterator<Item = (usize, usize)> {
        self.processes.iter().copied().enumerate().filter(|&(_, process)| {
            self.only_device.is_none_or(|only| self.devices.of_queue[process].contains(&only))
        })
    }

    /// Kernels and transfers by stream, and when each device was busy.
    pub fn streams(&self) -> (Layer, Activity) {
        let mut builder = self.builder();
        let mut activity = Activity::new(self.devices.all.len(), &self.span);
        for set in self.devices.independent_sets(&self.processes) {
            let unseen = |&process: &usize| {
                let all = &self.run.processes[process].definitions;
                (vec![None; all.ops.len()], vec![None; all.queues.len()])
            };
            let mut seen: Vec<_> = set.iter().map(unseen).collect();
            let mut merge = Merge::<Work>::new(self.run, &set, self.window.clone());
            while let Some((process, works)) = merge.next_events() {
                let all = &self.run.processes[process].definitions;
                let (labels, tracks) = &mut seen[set.partition_point(|&other| other < process)];
                for work in works.iter().filter(|work| self.window.contains(&work.start)) {
                    let device = self.devices.of_queue[process][work.queue.index()];
                    if !self.keeps(device) {
                        continue;
                    }
                    let label = *labels[work.op.index()].get_or_insert_with(|| {
                        builder.label(match &all.ops[work.op.index()] {
                            op if op.kind == OpKind::Kernel => {
                                Label::Kernel(text(all.name(op.name)), op.into())
                            }
                            op => Label::Transfer { kind: op.kind, pageable: op.pageable },
                        })
                    });
                    let track = *tracks[work.queue.index()].get_or_insert_with(|| {
                        let place = self.processes.partition_point(|&other| other < process);
                        builder.track(place, Some(device), all.queues[work.queue.index()].stream)
                    });
                    builder.pack(track, Slice::new(work.start, work.duration, label, work.bytes));
                    activity.add(device, work.start, work.end());
                }
            }
        }
        (builder.layer, activity)
    }

    /// Host calls by thread.
    pub fn calls(&self) -> Layer {
        let mut builder = self.builder();
        for (place, process) in self.hosts() {
            let all = &self.run.processes[process].definitions;
            let mut merge = Merge::<Call>::new(self.run, &[process], self.span.clone());
            while let Some((_, calls)) = merge.next_events_until(self.span.end) {
                for call in calls.iter().filter(|call| call.end() >= self.span.start) {
                    let label = builder.named((call.name, call.class as u8), || {
                        Label::Call(text(all.name(call.name)), call.class)
                    });
                    let track = builder.thread(place, call.thread, false);
                    builder.pack(track, Slice::new(call.start, call.duration, label, 0));
                }
            }
            builder.end_process();
        }
        builder.layer
    }

    /// Ranges by thread, with a row for each depth.
    pub fn ranges(&self) -> Layer {
        let mut builder = self.builder();
        for (place, process) in self.hosts() {
            let all = &self.run.processes[process].definitions;
            let mut spans = Spans::new(self.run, process, self.window.clone());
            for span in &mut spans {
                let label = builder.named((span.name, span.class as u8), || {
                    Label::Range(text(all.name(span.name)), span.class)
                });
                let slice = Slice::new(span.start, span.end - span.start, label, span.bytes);
                let track = builder.thread(place, span.thread, span.is_apart);
                if span.is_apart {
                    builder.pack(track, slice);
                } else {
                    let Layer { tracks, rows, .. } = &mut builder.layer;
                    let row = rows.row(&mut tracks[track].rows, span.depth as usize);
                    rows.add(row, slice);
                }
            }
            for (&(thread, _), &track) in &builder.by_thread {
                builder.layer.tracks[track].name =
                    spans.thread_name(thread).map(|name| text(all.name(name)));
            }
            builder.end_process();
        }
        builder.layer
    }
}
