//! The tables with a row for each event.

use std::ops::Range;

use kernscope_analysis::Spans;
use kernscope_analysis::events::{Allocations, Events, Executions, Operation};
use kernscope_format::{Call, Counter, Metric, Nanos, OpKind, Process, RangeClass, Sample, Time};

use super::columns::{Columns, Id};
use super::{Batches, Wanted};
use crate::{joined, word};

const BATCH_ROWS: usize = 1 << 15;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub events: &'a Events,
    pub process: usize,
    pub wanted: Wanted<'a>,
}

impl<'a> Reader<'a> {
    pub fn work(self, window: Range<Time>, are_kernels: bool) -> Batches<'a> {
        let has_origins = ["launch_ns", "thread", "range", "inferred"].into_iter().any(self.wanted);
        let keeps = |it: &Operation| (it.kind == OpKind::Kernel) == are_kernels;
        let rows = Executions::new(self.events, self.process, window, has_origins, keeps);
        let (operations, queues) = (&self.events.operations().all, &self.own().definitions.queues);
        self.batches(
            rows,
            |_| true,
            move |table, rows| {
                let operation = |place: u32| &operations[place as usize];
                table.add("start_ns", |it| it.work.start);
                table.add("duration_ns", |it| it.work.duration);
                if are_kernels {
                    table.coded(
                        "name",
                        |it| it.operation,
                        |it| Some(operation(it).name.to_string()),
                    );
                    table.add("shape_id", |it| it.operation);
                } else {
                    table.coded("kind", |it| operation(it.operation).kind, |it| Some(word(it)));
                    table.add("pageable", |it| operation(it.operation).pageable);
                    table.add("bytes", |it| it.work.bytes);
                }
                table.add("device", |it| it.device as u32);
                table.add("context", |it| queues[it.work.queue.index()].context);
                table.add("stream", |it| queues[it.work.queue.index()].stream);
                table.add("graph", |it| nonzero(it.work.graph));
                table.add("node", |it| nonzero(it.work.graph).map(|_| Id(it.work.node)));
                table.add("correlation", |it| nonzero(it.work.correlation));
                table.add("launch_ns", |it| it.origin.launch.map(|(start, _)| start));
                table.add("thread", |it| it.origin.launch.map(|(_, thread)| thread));
                table.coded("range", |it| it.origin.path, |it| joined(rows.path(it)));
                table.add("inferred", |it| it.origin.is_inferred);
            },
        )
    }

    pub fn calls(self, window: Range<Time>) -> Batches<'a> {
        self.batches(
            self.events.rows::<Call>(self.process, window),
            |_| true,
            move |table, _| {
                table.add("start_ns", |it| it.start);
                table.add("duration_ns", |it| Some(it.duration).filter(|&it| it > Nanos(0)));
                table.coded("name", |it| it.name, |it| Some(self.events.name(self.process, it)));
                table.coded("kind", |it| it.class, |it| Some(word(it)));
                table.add("thread", |it| it.thread);
                table.add("correlation", |it| nonzero(it.correlation));
            },
        )
    }

    pub fn ranges(self, window: Range<Time>) -> Batches<'a> {
        let spans = Spans::new(&self.events.run, self.process, window.clone());
        self.batches(
            spans,
            move |it| window.contains(&it.start),
            move |table, spans| {
                table.add("start_ns", |it| it.start);
                table.add("duration_ns", |it| it.end - it.start);
                table.coded("name", |it| it.name, |it| Some(self.events.name(self.process, it)));
                table.coded("path", |it| it.path, |it| joined(spans.path(it)));
                table.coded("kind", |it| it.class, |it| Some(word(it)));
                table.add("thread", |it| it.thread);
                table.add("depth", |it| it.depth);
                table.add("bytes", |it| (it.class == RangeClass::Copy).then_some(it.bytes));
                table.add("continued", |it| it.is_continued);
            },
        )
    }

    pub fn memory(self, window: Range<Time>) -> Batches<'a> {
        let rows = Allocations::new(self.events, self.process, window.end);
        self.batches(
            rows,
            move |it| it.time >= window.start,
            |table, _| {
                let change = |is_release| if is_release { "released" } else { "allocated" };
                table.add("time_ns", |it| it.time);
                table.coded("kind", |it| it.is_release, |it| Some(change(it).into()));
                table.add("managed", |it| it.is_managed);
                table.add("device", |it| it.device.map(|it| it as u32));
                table.add("address", |it| Id(it.address));
                table.add("bytes", |it| it.bytes);
                table.add("held_bytes", |it| it.held_bytes);
            },
        )
    }

    pub fn counters(self, window: Range<Time>) -> Batches<'a> {
        let device = self.events.samplers.iter().find(|it| it.0 == self.process);
        let sampled = self.own().sampling.as_ref().map_or(&[][..], |it| &it.counters);
        self.batches(
            self.events.rows::<Sample>(self.process, window),
            |_| true,
            move |table, _| {
                table.add("start_ns", |it| it.start);
                table.add("duration_ns", |it| it.duration);
                table.add("device", |_| device.map(|&(_, device)| device as u32));
                for counter in Counter::ALL {
                    let value = |it: &Sample| sampled.contains(&counter).then(|| it.value(counter));
                    match counter.is_share() {
                        true => table.add(&format!("{}_percent", counter.name()), |it| {
                            Some(value(it)? * 100.0)
                        }),
                        false => table.add(counter.name(), |it| Some(value(it)? as u64)),
                    }
                }
            },
        )
    }

    pub fn metrics(self, window: Range<Time>) -> Batches<'a> {
        let Self { events, process, .. } = self;
        let (operations, definitions) = (events.operations(), &self.own().definitions);
        let device = move |it: &Metric| events.device_of(process, it.queue);
        let keeps = move |it: &Metric| {
            events.selection.keeps_device(device(it))
                && definitions.name(it.name) != Metric::DURATION.as_bytes()
        };
        self.batches(events.rows::<Metric>(process, window), keeps, move |table, _| {
            let shape = |it: &Metric| operations.of_op[process][it.op.index()];
            table.add("time_ns", |it| it.time);
            table.coded("name", shape, |it| Some(operations.all[it as usize].name.to_string()));
            table.add("shape_id", shape);
            table.add("device", |it| device(it) as u32);
            table.coded("metric", |it| it.name, |it| Some(events.name(process, it)));
            table.add("value", |it| it.value);
        })
    }

    fn own(self) -> &'a Process {
        &self.events.run.processes[self.process]
    }

    /// `describe` gets the source too, which knows the paths that its rows refer to.
    fn batches<I: Iterator + 'a>(
        self,
        mut source: I,
        keeps: impl Fn(&I::Item) -> bool + 'a,
        describe: impl Fn(&mut Columns<I::Item>, &I) + 'a,
    ) -> Batches<'a> {
        let (identity, mut rows, mut is_first) = (&self.own().identity, Vec::new(), true);
        Box::new(std::iter::from_fn(move || {
            rows.clear();
            rows.extend(source.by_ref().filter(&keeps).take(BATCH_ROWS));
            (std::mem::take(&mut is_first) || !rows.is_empty()).then(|| {
                let mut table = Columns::new(&rows, self.wanted);
                describe(&mut table, &source);
                table.coded("host", |_| (), |()| Some(identity.host.clone()));
                table.add("pid", |_| identity.pid);
                table.add("rank", |_| identity.rank);
                table.finish()
            })
        }))
    }
}

fn nonzero(id: u32) -> Option<u32> {
    Some(id).filter(|&id| id != 0)
}
