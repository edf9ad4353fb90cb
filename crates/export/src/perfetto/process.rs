//! The slices of one process: its ranges, its calls, and its work on each stream.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;
use kernscope_analysis::events::{Events, Execution, Executions, Operation};
use kernscope_analysis::{Span, Spans};
use kernscope_format::{Call, Event, GridUnit, OpKind, RangeClass, Time, demangle};

use super::lanes::Lanes;
use super::packets::{Kind, Packets, Phase, Track, Value};
use crate::joined;
use crate::protobuf::Message;

/// Encoded fields are kept for so many pairs of an operation and a path.
const MOST_CACHED: usize = 1 << 16;

struct Thread {
    track: Track,
    calls: Lanes,
    apart: Lanes,
    /// Spans that have ended, and must begin after one around them that starts at their instant.
    waiting: Vec<(Time, Message)>,
}

struct Slices<'a, W> {
    events: &'a Events,
    process: usize,
    pid: u32,
    track: Track,
    packets: &'a mut Packets<W>,
}

pub fn write(
    events: &Events,
    process: usize,
    pid: u32,
    track: Track,
    packets: &mut Packets<impl Write>,
) -> io::Result<()> {
    let (mut slices, mut threads) =
        (Slices { events, process, pid, track, packets }, BTreeMap::new());
    let mut spans = Spans::new(&events.run, process, events.window.clone());
    slices.ranges(&mut spans, &mut threads)?;
    slices.calls(&mut threads)?;
    for (&thread, it) in &threads {
        if let Some(name) = spans.thread_name(thread) {
            let name = events.name(process, name);
            slices.packets.describe(it.track, Some(track), &name, thread_kind(pid, thread));
        }
    }
    slices.work()
}

/// Thread 0 stands for "not known" here, and for the idle task in Perfetto.
fn thread_kind(pid: u32, thread: u32) -> Kind<'static> {
    if thread == 0 { Kind::Slices } else { Kind::Thread { pid, thread } }
}

impl<W: Write> Slices<'_, W> {
    fn thread(&mut self, id: u32) -> Thread {
        let name = if id == 0 { "Unknown thread" } else { "" };
        let track = self.packets.track(Some(self.track), name, thread_kind(self.pid, id));
        let lanes = |what| Lanes::new(track, format!("{what} of thread {id}"));
        Thread {
            track,
            calls: lanes("Calls"),
            apart: lanes("Ranges in flight"),
            waiting: Vec::new(),
        }
    }

    fn flow(&self, correlation: u32) -> u64 {
        (self.process as u64) << 32 | u64::from(correlation)
    }

    /// They are cut to the window.
    fn ranges(&mut self, spans: &mut Spans, threads: &mut BTreeMap<u32, Thread>) -> io::Result<()> {
        let (window, bytes) = (&self.events.window, self.packets.key("bytes"));
        let mut titles = HashMap::default();
        for span in spans {
            let Span { name, class, .. } = span;
            let times @ (start, end) = (span.start.max(window.start), span.end.min(window.end));
            if start == end && (span.is_continued || span.start < start) {
                continue;
            }
            let title = &*titles.entry((name, class)).or_insert_with(|| {
                let category = if class == RangeClass::Mark { "mark" } else { "range" };
                self.packets.title(category, &self.events.name(self.process, name))
            });
            let thread = threads.entry(span.thread).or_insert_with(|| self.thread(span.thread));
            let fill = as_filler(|it| match class {
                RangeClass::Copy => it.append(&title.0).argument(bytes, span.bytes),
                _ => it.append(&title.0),
            });
            if span.is_apart {
                let track = thread.apart.take(self.packets, times);
                self.packets.slice(track, times, fill)?;
                continue;
            } else if start == end {
                self.packets.slice(thread.track, times, fill)?;
                continue;
            }
            if span.starts_with_parent || (start == window.start && span.depth > 0) {
                thread.waiting.push((start, fill(&mut Message::default()).clone()));
            } else {
                self.packets.event(thread.track, start, Phase::Begin, fill)?;
                while let Some((_, inner)) = thread.waiting.pop_if(|inner| inner.0 == start) {
                    self.packets
                        .event(thread.track, start, Phase::Begin, |it| it.append(&inner.0))?;
                }
            }
            self.packets.event(thread.track, end, Phase::End, |it| it)?;
        }
        Ok(())
    }

    fn calls(&mut self, threads: &mut BTreeMap<u32, Thread>) -> io::Result<()> {
        let mut titles = HashMap::default();
        for call in self.events.rows::<Call>(self.process, self.events.window.clone()) {
            let title = titles.entry(call.name).or_insert_with(|| {
                self.packets.title("call", &self.events.name(self.process, call.name))
            });
            let thread = threads.entry(call.thread).or_insert_with(|| self.thread(call.thread));
            let is_launch = call.class.submits_work() && call.correlation != 0;
            let flow = is_launch.then(|| self.flow(call.correlation));
            let times = (call.start, call.end());
            let track = thread.calls.take(self.packets, times);
            self.packets.slice(track, times, |it| it.append(&title.0).begin_flow(flow))?;
        }
        Ok(())
    }

    fn work(&mut self) -> io::Result<()> {
        let Self { events, process, .. } = *self;
        let [bytes, graph, node] = ["bytes", "graph", "node"].map(|key| self.packets.key(key));
        let mut executions =
            Executions::new(events, process, events.window.clone(), true, |_| true);
        let (mut streams, mut of_operation, mut cache) =
            (HashMap::default(), HashMap::default(), HashMap::default());
        while let Some(Execution { work, operation: place, device, origin }) = executions.next() {
            let operation = &events.operations().all[place as usize];
            let is_kernel = operation.kind == OpKind::Kernel;
            if cache.len() > MOST_CACHED {
                cache.clear();
            }
            let fields =
                cache.entry((place, origin.path, origin.is_inferred)).or_insert_with(|| {
                    let label = executions.label(origin.path).filter(|_| is_kernel);
                    let category = if is_kernel { "kernel" } else { "transfer" };
                    let mut fields =
                        self.packets.title(category, label.as_deref().unwrap_or(&operation.name));
                    if is_kernel {
                        fields.append(
                            &of_operation.entry(place).or_insert_with(|| self.shape(operation)).0,
                        );
                    }
                    if let Some(path) = joined(executions.path(origin.path)) {
                        let key = if origin.is_inferred { "inferred_range" } else { "range" };
                        self.packets.argument(&mut fields, key, Value::Text(&path));
                    }
                    fields
                });
            let lanes = streams.entry(work.queue).or_insert_with(|| {
                let stream =
                    events.run.processes[process].definitions.queues[work.queue.index()].stream;
                Lanes::new(self.track, format!("Device {device}, stream {stream}"))
            });
            // An arrow has one head, so that of a graph goes to its first node.
            let has_arrow = origin.is_first
                && origin.launch.is_some_and(|(start, _)| events.window.contains(&start));
            let flow = has_arrow.then(|| self.flow(work.correlation));
            let times = (work.start, work.end());
            let track = lanes.take(self.packets, times);
            self.packets.slice(track, times, |it| {
                if !is_kernel {
                    it.argument(bytes, work.bytes);
                }
                if work.graph != 0 {
                    it.argument(graph, work.graph.into()).argument(node, work.node);
                }
                it.append(&fields.0).end_flow(flow)
            })?;
        }
        Ok(())
    }

    fn shape(&mut self, kernel: &Operation) -> Message {
        let (shape, mut fields) = (kernel.shape, Message::default());
        let mut add = |key, value: Value| self.packets.argument(&mut fields, key, value);
        let whole = demangle(&kernel.symbol, true).unwrap_or_else(|| kernel.symbol_text());
        add("function", Value::Text(&whole));
        let (grid, block) = match shape.grid_unit {
            GridUnit::Blocks => ("grid", "block"),
            GridUnit::Threads => ("global", "local"),
        };
        add(grid, Value::Text(&format!("{:?}", shape.grid)));
        shape.block.inspect(|sizes| add(block, Value::Text(&format!("{sizes:?}"))));
        shape.registers.inspect(|&count| add("registers", Value::Number(count.into())));
        if let Some((fixed, dynamic)) = shape.static_shared_bytes.zip(shape.dynamic_shared_bytes) {
            add("shared_bytes", Value::Number(u64::from(fixed) + u64::from(dynamic)));
        }
        fields
    }
}

/// Tells the compiler that a closure returns the message that it is given.
fn as_filler<F: FnOnce(&mut Message) -> &mut Message>(fill: F) -> F {
    fill
}
