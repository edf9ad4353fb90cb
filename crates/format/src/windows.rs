//! When a run records: what the launcher plans, what its owner commands, and what came of it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::catalog::Definitions;
use crate::columns::{fields, row};
use crate::hotspots::Hash;
use crate::records::{Event, codes, starts_at};
use crate::time::{Nanos, Time};
use crate::writer::store_whole;

pub(crate) const COMMAND_FILE: &str = "command.kwindow";

codes! {
    /// How much of what is launched in some period gets recorded.
    Coverage {
        Whole = 0,
        Off = 1,
        /// All, and it stands for the periods between too.
        Sample = 2,
        BetweenSamples = 3,
    }
}

impl Coverage {
    pub fn is_recorded(self) -> bool {
        matches!(self, Self::Whole | Self::Sample)
    }
}

/// A period of one coverage, or a piece of one. A process that always records has none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Window {
    pub start: Time,
    pub duration: Nanos,
    pub coverage: Coverage,
}

row!(Window { Delta start, Plain duration, Plain coverage });

impl Event for Window {
    starts_at!(start);

    fn end(&self) -> Time {
        self.start + self.duration
    }

    fn is_defined(&self, _: &Definitions) -> bool {
        true
    }
}

/// What a launcher asks of its agents. The default records all, and keeps it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    /// When the program was started, in nanoseconds since 1970, as all times here are.
    pub began: u64,
    pub delay: Nanos,
    pub duration: Option<Nanos>,
    /// Until a [`Command`].
    pub is_paused: bool,
    pub trigger: Option<Trigger>,
    pub sample: Option<SamplePlan>,
    pub segment_bytes: Option<u64>,
}

/// What the program must be inside of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    ProfilerApi,
    Range(String),
}

/// One window, at a random place in each period.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SamplePlan {
    pub window: Nanos,
    pub period: Nanos,
}

/// It replaces the plan's delay, duration and pause, and any earlier command.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub given: u64,
    /// It asks for recording until then, so zero stops it.
    pub until: u64,
}

impl Capture {
    pub const VARIABLE: &str = "KERNSCOPE_CAPTURE";

    pub fn from_environment() -> Option<Self> {
        serde_json::from_str(&std::env::var(Self::VARIABLE).ok()?).ok()
    }

    pub fn has_windows(&self) -> bool {
        self.delay > Nanos(0)
            || self.duration.is_some()
            || self.is_paused
            || self.trigger.is_some()
            || self.sample.is_some()
    }

    /// The coverage at `now`, and until when the clock alone leaves it so.
    pub fn at(&self, now: u64, command: Option<Command>, is_triggered: bool) -> (Coverage, u64) {
        let start = self.began.saturating_add(self.delay.0);
        let allowed = match command {
            Some(command) => 0..command.until,
            None if self.is_paused => 0..0,
            // Another host's clock may be behind the launcher's.
            None => {
                (if self.delay > Nanos(0) { start } else { 0 })
                    ..self.duration.map_or(u64::MAX, |it| start.saturating_add(it.0))
            }
        };
        if !allowed.contains(&now) || (self.trigger.is_some() && !is_triggered) {
            return (Coverage::Off, if now < allowed.start { allowed.start } else { u64::MAX });
        }
        let (coverage, until) =
            self.sample.map_or((Coverage::Whole, u64::MAX), |plan| plan.at(now));
        (coverage, until.min(allowed.end))
    }
}

impl SamplePlan {
    /// Every process gets the same windows, so ranks that wait for each other are slowed together.
    fn at(self, now: u64) -> (Coverage, u64) {
        let (window, period) = (self.window.0, self.period.0.max(self.window.0).max(1));
        let start_in =
            |slot: u64| slot * period + Hash::of(&slot.to_le_bytes()).0 % (period - window + 1);
        match start_in(now / period) {
            start if now < start => (Coverage::BetweenSamples, start),
            start if now < start + window => (Coverage::Sample, start + window),
            _ => (Coverage::BetweenSamples, start_in(now / period + 1)),
        }
    }
}

impl Command {
    pub fn give(self, directory: &Path) -> std::io::Result<()> {
        // Readable by the owner's processes, should root give it.
        store_whole(&directory.join(COMMAND_FILE), &serde_json::to_vec(&self)?, 0o644)
    }

    /// The latest one, unless it is from another user than this process's or root.
    pub fn read(directory: &Path) -> Option<Self> {
        let path = directory.join(COMMAND_FILE);
        let file = path.symlink_metadata().ok().filter(|it| it.is_file())?;
        [0, rustix::process::geteuid().as_raw()].contains(&file.uid()).then_some(())?;
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each change of coverage, as the plan announces it.
    fn changes(capture: &Capture, command: Option<Command>, until: u64) -> Vec<(u64, Coverage)> {
        let next = |&(now, _): &(u64, Coverage)| {
            let next = capture.at(now, command, false).1;
            (next < until).then(|| (next, capture.at(next, command, false).0))
        };
        std::iter::successors(Some((100, capture.at(100, command, false).0)), next).collect()
    }

    #[test]
    fn a_command_replaces_the_delay_and_the_duration() {
        use Coverage::*;
        let capture = Capture {
            began: 100,
            delay: Nanos(50),
            duration: Some(Nanos(20)),
            ..Capture::default()
        };
        assert_eq!(changes(&capture, None, 1000), [(100, Off), (150, Whole), (170, Off)]);
        assert_eq!(
            changes(&capture, Some(Command { given: 100, until: 300 }), 1000),
            [(100, Whole), (300, Off)]
        );
    }

    #[test]
    fn samples_take_their_share_and_keep_no_rhythm() {
        let sample = Some(SamplePlan { window: Nanos(20), period: Nanos(400) });
        let all = changes(&Capture { sample, ..Capture::default() }, None, 400 * 5001);
        let starts =
            Vec::from_iter(all.iter().filter(|it| it.1 == Coverage::Sample).map(|it| it.0));
        assert!(starts.len().abs_diff(5000) <= 1);
        // A program with a step of any of these lengths has all its parts sampled.
        for step in [50, 100, 200, 380] {
            let in_first_half =
                starts.iter().filter(|&start| start % 400 % step < step / 2).count();
            assert!(in_first_half.abs_diff(2500) < 250, "{step}: {in_first_half}");
        }
    }
}
