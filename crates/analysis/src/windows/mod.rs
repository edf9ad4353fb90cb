//! Runs that hold only some periods: windows, samples, and the totals of dropped segments.

mod scaling;
mod totals;
mod weights;

use std::ops::Range;

use kernscope_format::{Coverage, Event, Merge, Nanos, Notice, NoticeKind, Run, Time, Window};
pub use scaling::{Scaled, Scaling};
use serde::Serialize;
pub use totals::totals;
pub use weights::Weights;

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

/// Of the process that recorded for longest.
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
        let of_process = |&process: &usize| {
            let (mut sum, periods) = (Self::default(), periods(run, process));
            for period in &periods {
                let (is_recorded, length) = (
                    period.coverage.is_recorded(),
                    period.end().min(within.end) - period.start.max(within.start),
                );
                sum.count += u64::from(is_recorded && length > Nanos(0));
                *(if is_recorded { &mut sum.recorded_ns } else { &mut sum.estimated_ns }) += length;
            }
            let was_stopped =
                run.processes[process].checkpoint.is_some_and(|it| it.coverage == Coverage::Off);
            (was_stopped || !periods.is_empty()).then_some(sum)
        };
        let is_planned =
            run.processes.iter().flat_map(|it| &it.launch).any(|it| it.capture.has_windows());
        processes
            .iter()
            .filter_map(of_process)
            .max_by_key(|it| it.recorded_ns)
            .or(is_planned.then(Self::default))
    }

    pub fn is_sampled(self) -> bool {
        self.estimated_ns > Nanos(0)
    }

    pub fn notice(self) -> Notice {
        let (windows, recorded) = (counted(self.count, "window"), duration(self.recorded_ns));
        let whole = self.recorded_ns + self.estimated_ns;
        let (kind, message) = match self.recorded_ns.share_of(whole) {
            _ if self.count == 0 => (
                NoticeKind::Windows,
                "No window was open while the program used a device, so nothing was recorded."
                    .into(),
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
