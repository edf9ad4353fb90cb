//! A run as Arrow tables, which come a batch at a time.

mod columns;
mod of_events;
mod of_run;

use std::ops::Range;
use std::str::FromStr;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use kernscope_analysis::events::Events;
use kernscope_format::{Call, Edge, Event, Memory, Metric, Sample, Time, Work};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Table {
    Kernels,
    Transfers,
    Calls,
    Ranges,
    Memory,
    Counters,
    Metrics,
    Summary,
    Shapes,
    Processes,
    Devices,
    Notices,
}

/// The rows of one process that start in a window.
#[derive(Clone)]
pub struct Part {
    pub process: usize,
    pub window: Range<Time>,
}

/// There is at least one, though it may have no rows.
pub type Batches<'a> = Box<dyn Iterator<Item = RecordBatch> + 'a>;

/// Says of a column's name whether to make that column.
pub type Wanted<'a> = &'a dyn Fn(&str) -> bool;

impl Table {
    pub const OF_EVENTS: [Self; 7] = [
        Self::Kernels,
        Self::Transfers,
        Self::Calls,
        Self::Ranges,
        Self::Memory,
        Self::Counters,
        Self::Metrics,
    ];
    pub const OF_RUN: [Self; 5] =
        [Self::Summary, Self::Shapes, Self::Processes, Self::Devices, Self::Notices];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// One for each process that can have rows. A table of the whole run has just one.
    pub fn parts(self, events: &Events) -> Vec<Part> {
        let processes = match self {
            Self::Counters => events.samplers.iter().map(|&(sampler, _)| sampler).collect(),
            _ if Self::OF_EVENTS.contains(&self) => events.processes.clone(),
            _ => vec![0],
        };
        processes
            .into_iter()
            .map(|process| Part { process, window: events.window.clone() })
            .collect()
    }

    /// Cuts a part into pieces of at most `rows` rows, but never within an instant.
    pub fn split(self, events: &Events, part: &Part, rows: usize) -> Vec<Part> {
        fn cuts<E: Event>(events: &Events, part: &Part, rows: usize) -> Vec<Time> {
            let all = events.rows::<E>(part.process, part.window.clone());
            all.step_by(rows).skip(1).map(|row| row.start()).collect()
        }
        let cuts = match self {
            Self::Kernels | Self::Transfers => cuts::<Work>(events, part, rows),
            Self::Calls => cuts::<Call>(events, part, rows),
            Self::Ranges => cuts::<Edge>(events, part, rows),
            Self::Memory => cuts::<Memory>(events, part, rows),
            Self::Counters => cuts::<Sample>(events, part, rows),
            Self::Metrics => cuts::<Metric>(events, part, rows),
            _ => Vec::new(),
        };
        let mut bounds = [&[part.window.start], &cuts[..], &[part.window.end]].concat();
        bounds.dedup();
        bounds.array_windows().map(|&[start, end]| Part { window: start..end, ..*part }).collect()
    }

    /// It reads no events.
    pub fn schema(self, events: &Events, wanted: Wanted) -> SchemaRef {
        let nothing = Part { process: 0, window: Time(0)..Time(0) };
        self.batches(events, &nothing, wanted).next().expect("there is always one").schema()
    }

    pub fn batches<'a>(self, events: &'a Events, part: &Part, wanted: Wanted<'a>) -> Batches<'a> {
        let reader = of_events::Reader { events, process: part.process, wanted };
        let window = part.window.clone();
        let whole = of_run::Reader { events: (!window.is_empty()).then_some(events), wanted };
        let one = |batch| Box::new(std::iter::once(batch));
        match self {
            Self::Kernels => reader.work(window, true),
            Self::Transfers => reader.work(window, false),
            Self::Calls => reader.calls(window),
            Self::Ranges => reader.ranges(window),
            Self::Memory => reader.memory(window),
            Self::Counters => reader.counters(window),
            Self::Metrics => reader.metrics(window),
            Self::Summary => one(whole.summary()),
            Self::Shapes => one(whole.shapes()),
            Self::Processes => one(whole.processes()),
            Self::Devices => one(whole.devices()),
            Self::Notices => one(whole.notices()),
        }
    }
}

impl FromStr for Table {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let all = || Self::OF_EVENTS.into_iter().chain(Self::OF_RUN);
        all().find(|table| table.name() == name).ok_or_else(|| {
            format!("{name:?} is none of {}", Vec::from_iter(all().map(Self::name)).join(", "))
        })
    }
}
