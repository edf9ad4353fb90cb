//! A profile for pprof, whose stacks are ranges with kernels and transfers as their leaves.
//!
//! Field numbers are those of pprof's `profile.proto`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use kernscope_analysis::events::{Events, Executions};
use kernscope_analysis::{Spans, printable};
use kernscope_format::{Identity, Nanos, RangeClass};

use crate::protobuf::{Ids, Message};

#[derive(Default)]
struct Values {
    calls: u64,
    host: Nanos,
    /// The part of that which is within its children.
    within: Nanos,
    device: Nanos,
}

#[derive(Default)]
struct Profile {
    message: Message,
    strings: Ids<String>,
    /// By name and symbol. A location has the id of its one function.
    functions: Ids<(u64, u64)>,
}

pub fn write(events: &Events, out: impl Write) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::fast());
    let mut profile = Profile::default();
    profile.string("");
    for (kind, unit) in [("calls", "count"), ("host", "nanoseconds"), ("device", "nanoseconds")] {
        let (kind, unit) = (profile.string(kind), profile.string(unit));
        profile.message.nested(1, |it| it.number(1, kind).number(2, unit));
    }
    let usual = profile.string(if events.run.work_bounds().is_some() { "device" } else { "host" });
    profile.message.number(14, usual);
    // It says that the names are known, so that pprof looks for no binary.
    profile.message.nested(3, |it| it.number(1, 1u64).number(7, true));
    for &process in &events.processes {
        let labels = profile.labels(&events.run.processes[process].identity);
        for (stack, values) in profile.stacks(events, process) {
            let values = [values.calls, (values.host - values.within).0, values.device.0];
            profile.message.nested(2, |sample| {
                stack.iter().rev().for_each(|&location| _ = sample.number(1, location));
                values.iter().for_each(|&value| _ = sample.number(2, value));
                sample.append(&labels.0)
            });
        }
        out.write_all(&std::mem::take(&mut profile.message).0)?;
    }
    for notice in &events.report().notices {
        let comment = profile.string(&notice.message);
        profile.message.number(13, comment);
    }
    out.write_all(&profile.message.0)?;
    out.finish().map(drop)
}

impl Profile {
    /// Each is its locations, the outermost first.
    fn stacks(&mut self, events: &Events, process: usize) -> BTreeMap<Vec<u64>, Values> {
        let (window, mut stacks) = (&events.window, BTreeMap::<_, Values>::new());
        let mut executions = Executions::new(events, process, window.clone(), true, |_| true);
        let mut sums = HashMap::<_, (u64, Nanos)>::default();
        for it in &mut executions {
            let (calls, time) = sums.entry((it.origin.path, it.operation)).or_default();
            (*calls, *time) = (*calls + 1, *time + it.work.duration);
        }
        for ((path, operation), (calls, time)) in BTreeMap::from_iter(sums) {
            let operation = &events.operations().all[operation as usize];
            let mut stack = self.ranges(executions.path(path));
            stack.push(self.location(&operation.name, &operation.symbol_text()));
            let values = stacks.entry(stack).or_default();
            values.calls += calls;
            values.device += time;
        }

        let mut spans = Spans::new(&events.run, process, window.clone());
        let mut sums = HashMap::<_, Nanos>::default();
        for span in spans.by_ref().filter(|span| span.class != RangeClass::Mark) {
            let time = span.end.min(window.end) - span.start.max(window.start);
            *sums.entry((span.path, span.depth > 0)).or_default() += time;
        }
        for ((path, has_parent), time) in BTreeMap::from_iter(sums) {
            let stack = self.ranges(spans.path(path));
            if has_parent {
                stacks.entry(stack[..stack.len() - 1].into()).or_default().within += time;
            }
            stacks.entry(stack).or_default().host += time;
        }
        stacks
    }

    fn ranges(&mut self, names: Vec<String>) -> Vec<u64> {
        names.iter().map(|name| self.location(name, "")).collect()
    }

    /// pprof shortens a name that equals its symbol as if it were C++, so that one is left out.
    fn location(&mut self, name: &str, symbol: &str) -> u64 {
        let (name, symbol) =
            (self.string(name), self.string(if symbol == name { "" } else { symbol }));
        let (id, is_new) = self.functions.of((name, symbol));
        if is_new {
            self.message.nested(5, |it| it.number(1, id).number(2, name).number(3, symbol));
            self.message.nested(4, |it| {
                it.number(1, id).number(2, 1u64).nested(4, |line| line.number(1, id))
            });
        }
        id
    }

    fn labels(&mut self, identity: &Identity) -> Message {
        let mut labels = Message::default();
        let all = [("host", identity.host.clone()), ("pid", identity.pid.to_string())];
        for (key, value) in all.into_iter().chain(identity.rank.map(|it| ("rank", it.to_string())))
        {
            let (key, value) = (self.string(key), self.string(&value));
            labels.nested(3, |it| it.number(1, key).number(2, value));
        }
        labels
    }

    /// pprof prints them to terminals as they are.
    fn string(&mut self, text: &str) -> u64 {
        let (id, is_new) = self.strings.of(text.into());
        if is_new {
            self.message.text(6, &printable(text));
        }
        id - 1
    }
}
