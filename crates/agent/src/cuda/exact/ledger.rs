//! Joins measured launches to their records, and keeps those records out of the timed work.

use std::collections::VecDeque;

use kernscope_format::{Backend, Metric, Nanos, Op, OpId, OpKind, Queue, QueueId, Time, Work};

use super::profilers::Values;
use crate::log::Log;

/// CUPTI may give no record of a replayed kernel, which is then stored without its shape.
const RECORD_WAIT: Nanos = Nanos::from_millis(1000);
/// So that a record that is a little late is not taken for part of the measurement.
const CLOCK_SLACK: Nanos = Nanos::from_micros(20);
const MOST_REMEMBERED: usize = 1 << 16;

struct Launch {
    symbol: Vec<u8>,
    correlation: u32,
    context: u32,
    device: u32,
    opened: Time,
    /// While the context ran nothing else. `Time::MAX` stands for "not yet".
    from: Time,
    until: Time,
    record: Option<(OpId, QueueId)>,
    /// Absent until the profiler has stopped.
    values: Option<Values>,
}

/// Oldest first. Only the last can be open.
#[derive(Default)]
pub struct Ledger {
    launches: VecDeque<Launch>,
    stored: usize,
}

impl Ledger {
    pub fn open(&mut self, symbol: &[u8], correlation: u32, context: u32, device: u32) {
        self.launches.push_back(Launch {
            symbol: symbol.into(),
            correlation,
            context,
            device,
            opened: Time::now(),
            from: Time::MAX,
            until: Time::MAX,
            record: None,
            values: None,
        });
    }

    pub fn device_is_idle(&mut self) {
        if let Some(launch) = self.launches.back_mut() {
            launch.from = Time::now() + CLOCK_SLACK;
        }
    }

    pub fn close(&mut self, has_run: bool) {
        if let Some(launch) = self.launches.pop_back().filter(|_| has_run) {
            self.launches.push_back(Launch { until: Time::now(), ..launch });
        }
    }

    pub fn measured(&mut self, correlation: u32, values: Values) {
        let mut waiting = self.launches.range_mut(self.stored..);
        if let Some(launch) = waiting.rfind(|launch| launch.correlation == correlation) {
            launch.values = Some(values);
        }
    }

    /// Whether a launch has been without its values for so long.
    pub fn has_waited_for(&self, time: Nanos) -> bool {
        let first = self.launches.range(self.stored..).find(|launch| launch.values.is_none());
        first.is_some_and(|launch| Time::now() - launch.until > time)
    }

    /// The symbol of a launch that has been open for so long.
    pub fn open_for(&self, time: Nanos) -> Option<Vec<u8>> {
        let open = self.launches.back().filter(|launch| launch.until == Time::MAX)?;
        (Time::now() - open.opened > time).then(|| open.symbol.clone())
    }

    /// Whether a record is of a measured launch, or of CUPTI's own work around one.
    pub fn claims(&mut self, work: &Work, context: u32, is_kernel: bool) -> bool {
        let is_its = |launch: &Launch| launch.correlation == work.correlation;
        let found = match work.start {
            Time(0) => self.launches.iter().rposition(is_its),
            start => self.launches.partition_point(|launch| launch.opened <= start).checked_sub(1),
        };
        let Some(launch) = found.map(|index| &mut self.launches[index]) else { return false };
        if is_kernel && is_its(launch) && launch.record.is_none() {
            launch.record = Some((work.op, work.queue));
        }
        let is_within =
            launch.context == context && (launch.from..launch.until).contains(&work.start);
        is_its(launch) || (is_kernel && is_within)
    }

    /// Moves finished launches to the log, and says how many.
    pub fn store(&mut self, log: &mut Log, is_last: bool) -> u64 {
        let (now, before) = (Time::now(), self.stored);
        let is_ready = |launch: &&mut Launch| {
            let has_record = launch.record.is_some() || now - launch.until > RECORD_WAIT;
            launch.until != Time::MAX && (is_last || (has_record && launch.values.is_some()))
        };
        for launch in self.launches.range_mut(before..).take_while(is_ready) {
            let name = log.catalog.name(&std::mem::take(&mut launch.symbol));
            let recorded = launch.record.filter(|&(op, _)| log.catalog.name_of(op) == name);
            let (op, queue) = recorded.unwrap_or_else(|| {
                let device = log.device(Backend::Cuda, launch.device.into());
                let queue = Queue { device, context: launch.context, stream: 0 };
                let op = Op { kind: OpKind::Kernel, name, ..Op::default() };
                (log.catalog.op(op), log.catalog.queue(queue))
            });
            let values = launch.values.take().filter(|values| !values.is_empty());
            for (name, value) in values.unwrap_or_else(|| vec![(Metric::DURATION.into(), f64::NAN)])
            {
                let name = log.catalog.name(name.as_bytes());
                log.batch.metrics.push(Metric { time: launch.opened, op, queue, name, value });
            }
            self.stored += 1;
        }
        let (new, forgotten) = (self.stored - before, self.stored.saturating_sub(MOST_REMEMBERED));
        self.launches.drain(..forgotten);
        self.stored -= forgotten;
        new as u64
    }
}
