//! A process's host calls, read in step with its device work.

use std::collections::BTreeMap;
use std::ops::Range;

use kernscope_format::{Call, CallClass, Event, Merge, NameId, Nanos, Run, Time, Work};
use serde::Serialize;

use crate::names::text;

/// How far past the work in hand calls are read. It covers the error between the two clocks.
const LOOKAHEAD: Nanos = Nanos::from_micros(200);

#[derive(Debug, Serialize)]
pub struct CallRow {
    pub name: String,
    pub class: CallClass,
    pub calls: u64,
    /// Absent if only the calls' starts were measured.
    pub total_ns: Option<Nanos>,
    pub max_ns: Option<Nanos>,
}

#[derive(Clone, Copy, Default)]
pub struct Launch {
    pub start: Time,
    pub end: Time,
    pub thread: u32,
    correlation: u32,
    /// The host waited for the device since the launch before this one.
    pub follows_wait: bool,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    calls: u64,
    total: Nanos,
    max: Nanos,
}

pub struct Calls<'run> {
    merge: Merge<'run, Call>,
    read_until: Time,
    window: Range<Time>,
    /// The latest launches, each at its correlation's place in the ring. It grows as it is used,
    /// since most ranks of a large job have few.
    launches: Vec<Launch>,
    mask: usize,
    has_waited: bool,
    totals: foldhash::HashMap<(NameId, CallClass), Totals>,
    /// Calls of one function come in long streaks, which spares most of them the hash table.
    streak: ((NameId, CallClass), Totals),
}

impl<'run> Calls<'run> {
    /// Launches are found as long as fewer than `memory`, a power of two, have come since.
    pub fn new(run: &'run Run, process: usize, window: Range<Time>, memory: usize) -> Self {
        Self {
            merge: Merge::new(run, &[process], window.clone()),
            read_until: Time(0),
            window,
            launches: Vec::new(),
            mask: memory - 1,
            has_waited: false,
            totals: Default::default(),
            streak: Default::default(),
        }
    }

    /// Work must be asked about in order of its start.
    #[inline]
    pub fn launch_of(&mut self, work: &Work) -> Option<Launch> {
        if work.start + LOOKAHEAD > self.read_until {
            self.read(work.start + LOOKAHEAD + LOOKAHEAD);
        }
        let launch = *self.launches.get(work.correlation as usize & self.mask)?;
        (work.correlation != 0 && launch.correlation == work.correlation).then_some(launch)
    }

    fn read(&mut self, until: Time) {
        self.read_until = until;
        while let Some((_, calls)) = self.merge.next_events_until(until) {
            for call in calls {
                let &Call { start, thread, correlation, class, .. } = call;
                if class.submits_work() {
                    let follows_wait = std::mem::take(&mut self.has_waited);
                    let place = correlation as usize & self.mask;
                    if place >= self.launches.len() {
                        self.launches.resize((place + 1).next_power_of_two(), Launch::default());
                    }
                    self.launches[place] =
                        Launch { start, end: call.end(), thread, correlation, follows_wait };
                }
                self.has_waited |= matches!(class, CallClass::Wait | CallClass::BlockingCopy);
                if self.window.contains(&start) {
                    if self.streak.0 != (call.name, class) {
                        let (key, totals) = std::mem::replace(
                            &mut self.streak,
                            ((call.name, class), Totals::default()),
                        );
                        self.totals.entry(key).or_default().add(totals);
                    }
                    self.streak.1.add(Totals {
                        calls: 1,
                        total: call.duration,
                        max: call.duration,
                    });
                }
            }
        }
    }

    /// Reads the rest, and returns how many calls were unreadable.
    pub fn finish(mut self, run: &'run Run, process: usize, into: &mut CallTotals<'run>) -> u64 {
        self.read(Time::MAX);
        let all = self.totals.into_iter().chain([self.streak]);
        for ((name, class), totals) in all.filter(|(_, totals)| totals.calls > 0) {
            into.0
                .entry((run.processes[process].definitions.name(name), class))
                .or_default()
                .add(totals);
        }
        self.merge.unreadable()
    }
}

impl Totals {
    #[inline]
    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.total += other.total;
        self.max = self.max.max(other.max);
    }
}

#[derive(Default)]
pub struct CallTotals<'run>(BTreeMap<(&'run [u8], CallClass), Totals>);

impl CallTotals<'_> {
    pub fn rows(self) -> Vec<CallRow> {
        let row = |((name, class), Totals { calls, total, max })| {
            let measured = |nanos| (total > Nanos(0)).then_some(nanos);
            CallRow {
                name: text(name),
                class,
                calls,
                total_ns: measured(total),
                max_ns: measured(max),
            }
        };
        let mut rows: Vec<_> = self.0.into_iter().map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.total_ns));
        rows
    }
}
