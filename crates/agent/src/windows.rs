//! Opens and closes the process's windows, and switches the backends with them.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use kernscope_format::{Capture, Command, Coverage, Identity, Time, Window};

use crate::log::Log;
use crate::recorder::{Recorder, Source};

/// Records arrive within a second or so of their work.
const REMEMBERED: usize = 1024;

/// Its lock comes before those of the backends and the log.
pub struct Windows {
    pub capture: Capture,
    /// From the monotonic clock to the wall clock, as they stood at the start.
    to_unix: u64,
    command: Option<Command>,
    /// The latest one in the run directory.
    read: Option<Command>,
    /// How many ranges or calls of the profiler API the program is inside.
    pub triggers: u32,
    /// Timers and profiles, which record whatever the plan is.
    pub watchers: u32,
    pub coverage: Coverage,
    /// Where the piece begins that has yet to be logged.
    since: Time,
    /// Rows are needed only once something has gone unrecorded.
    has_rows: bool,
    pub sources: Vec<&'static dyn Source>,
}

/// The latest periods that were recorded.
#[derive(Default)]
pub struct Recent(VecDeque<Range<Time>>);

impl Recent {
    pub fn switch(&mut self, on: bool, now: Time) {
        match self.0.back_mut().filter(|last| last.end == Time::MAX) {
            Some(last) if !on => last.end = now,
            None if on => self.0.push_back(now..Time::MAX),
            _ => {}
        }
        self.0.drain(..self.0.len().saturating_sub(REMEMBERED));
    }

    pub fn overlaps(&self, period: Range<Time>) -> bool {
        let latest = self.0.iter().rev().find(|it| it.start <= period.end);
        latest.is_some_and(|it| period.start <= it.end)
    }
}

impl Windows {
    /// Without a launcher's directory, only watchers open a window.
    pub fn new(identity: &Identity, directory: Option<&Path>) -> Self {
        let planned = Capture::from_environment();
        let paused = Capture { is_paused: true, ..Capture::default() };
        let mut new = Self {
            capture: if directory.is_some() { planned.unwrap_or_default() } else { paused },
            to_unix: identity.since_unix_ns.wrapping_sub(identity.since.0),
            command: None,
            read: None,
            triggers: 0,
            watchers: 0,
            coverage: Coverage::Off,
            since: identity.since,
            has_rows: false,
            sources: Vec::new(),
        };
        new.obey(directory.and_then(Command::read));
        new.coverage = new.wanted().0;
        new.has_rows = new.coverage != Coverage::Whole;
        new
    }

    /// One from before the launch was meant for an earlier run.
    pub fn obey(&mut self, read: Option<Command>) {
        if read.is_some_and(|it| it.given >= self.capture.began) && read != self.read {
            (self.command, self.read) = (read, read);
        }
    }

    /// When the latest command in the run directory was given.
    pub fn obeyed(&self) -> u64 {
        self.read.map_or(0, |command| command.given)
    }

    pub fn set_by_program(&mut self, on: bool) {
        self.command = Some(Command { given: 0, until: if on { u64::MAX } else { 0 } });
    }

    fn wanted(&self) -> (Coverage, Duration) {
        let now = Time::now().0.wrapping_add(self.to_unix);
        let (coverage, until) = self.capture.at(now, self.command, self.triggers > 0);
        (
            if self.watchers > 0 { Coverage::Whole } else { coverage },
            Duration::from_nanos(until - now),
        )
    }

    /// Gives how long it can stay so. A window takes in the time that its switching takes.
    pub fn update(&mut self, recorder: &Recorder) -> Duration {
        let (wanted, lasts) = self.wanted();
        if wanted == self.coverage {
            return lasts;
        }
        let before = Time::now();
        if wanted.is_recorded() {
            recorder.log().recent.switch(true, before);
        }
        self.sources.iter().for_each(|source| source.switch(wanted));
        let (edge, mut log) =
            (if wanted.is_recorded() { before } else { Time::now() }, recorder.log());
        log.recent.switch(wanted.is_recorded(), edge);
        self.has_rows = true;
        self.log_until(edge, &mut log);
        self.coverage = wanted;
        lasts.saturating_sub(Duration::from_nanos((Time::now() - before).0))
    }

    pub fn log_until(&mut self, end: Time, log: &mut Log) {
        if self.has_rows {
            let start = std::mem::replace(&mut self.since, end);
            if self.coverage != Coverage::Off {
                log.window(Window { start, duration: end - start, coverage: self.coverage });
            }
        }
    }
}
