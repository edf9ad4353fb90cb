//! Runs that hold only some periods: windows, samples, and the totals of dropped segments.

mod scaling;
mod totals;
mod weights;

use std::ops::Range;

use kernscope_format::{
    Coverage, Event, Merge, Nanos, Notice, NoticeKind, Run, Time, Trigger, Window,
};
pub use scaling::{Scaled, Scaling};
use serde::Serialize;
pub use totals::totals;
pub use weights::Weights;

use crate::timeline::Union;
use crate::units::{counted, duration, percent};

/// A process's periods in order, each whole.
fn periods(run: &Run, process: usize) -> Vec<Window> {
    let (mut merge, mut all) =
        (Merge::<Window>::new(run, &[process], Time(0)..Time::MAX), Vec::<Window>::new());
    while let Some((_, pieces)) = merge.next_events() {
        for piece in pieces {
            match all.last_mut() {
                Some(last) if (last.end(), last.coverage) == (piece.start, piece.coverage) => {
                    last.duration += piece.duration
                }
                _ => all.push(*piece),
            }
        }
    }
    all
}

/// When any of those processes began to record, in order. None if they always did.
pub fn openings(run: &Run, processes: &[usize]) -> Vec<Time> {
    let all = processes.iter().flat_map(|&process| periods(run, process));
    let mut starts: Vec<_> =
        all.filter(|it| it.coverage.is_recorded()).map(|it| it.start).collect();
    starts.sort_unstable();
    starts
}

/// Those of different processes count once where they overlap.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Windows {
    pub count: u64,
    pub recorded_ns: Nanos,
    /// The time between samples, which they stand for.
    pub estimated_ns: Nanos,
}

impl Windows {
    /// `None` for a run that always recorded.
    pub fn of(run: &Run, processes: &[usize], within: &Range<Time>) -> Option<Self> {
        let (mut recorded, mut covered, mut count) = (Union::default(), Union::default(), 0);
        let (mut merge, mut has_periods) =
            (Merge::<Window>::new(run, processes, Time(0)..Time::MAX), false);
        while let Some((_, pieces)) = merge.next_events() {
            has_periods = true;
            for piece in pieces {
                let (start, end) = (piece.start.max(within.start), piece.end().min(within.end));
                if start < end {
                    covered.add(start, end);
                }
                if start < end && piece.coverage.is_recorded() {
                    count += u64::from(count == 0 || start > recorded.until);
                    recorded.add(start, end);
                }
            }
        }
        let was_stopped = |&process: &usize| {
            run.processes[process].checkpoint.is_some_and(|it| it.coverage == Coverage::Off)
        };
        let is_planned =
            run.processes.iter().flat_map(|it| &it.launch).any(|it| it.capture.has_windows());
        (has_periods || is_planned || processes.iter().any(was_stopped)).then_some(Self {
            count,
            recorded_ns: recorded.length,
            estimated_ns: covered.length - recorded.length,
        })
    }

    pub fn is_sampled(self) -> bool {
        self.estimated_ns > Nanos(0)
    }

    pub fn notice(self, trigger: Option<&Trigger>) -> Notice {
        let opener = match trigger {
            Some(Trigger::Range(name)) => format!("range named {name:?}"),
            _ => "window".into(),
        };
        let (windows, recorded) = (counted(self.count, "window"), duration(self.recorded_ns));
        let whole = self.recorded_ns + self.estimated_ns;
        let (kind, message) = match self.recorded_ns.share_of(whole) {
            _ if self.count == 0 => (
                NoticeKind::Windows,
                format!(
                    "No {opener} was open while the program used a device, so nothing was recorded."
                ),
            ),
            Some(share) if self.is_sampled() => (
                NoticeKind::Sampled,
                format!(
                    "Calls and totals of device work are estimates, from {windows} that cover {} of {}. A kernel that \
                     runs rarely may be missing. Gaps and host calls are those within the windows.",
                    percent(share),
                    duration(whole)
                ),
            ),
            _ => (
                NoticeKind::Windows,
                format!("Only what was launched within {windows} is here, {recorded} in all."),
            ),
        };
        Notice { kind, message }
    }
}
