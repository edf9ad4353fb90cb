//! Finds the part of one run in another.
//!
//! Times will not do: runs take different times to start, and the point is that one may be slower.
//! So a part is a share of the launches.

use kernscope_format::{Merge, Run, Time, Work};

use crate::selection::{Bound, Selection, SelectionError};
use crate::units::count;

/// The launches `from..to` of `all`.
pub struct Part {
    from: u64,
    to: u64,
    all: u64,
}

impl Part {
    /// Absent if the selection has no window, or no launch in it.
    pub fn new(run: &Run, selection: &Selection) -> Result<Option<Self>, SelectionError> {
        if selection.from.is_none() && selection.to.is_none() {
            return Ok(None);
        }
        let (window, mut part) = (selection.window(run)?, Self { from: 0, to: 0, all: 0 });
        each_start(run, |start| {
            part.from += u64::from(start < window.start);
            part.to += u64::from(start < window.end);
            part.all += 1;
        });
        Ok((part.from < part.to).then_some(part))
    }

    pub fn select(&self, run: &Run, selection: &Selection) -> Selection {
        let mut all = 0;
        each_start(run, |_| all += 1);
        let place = |at: u64| (at as f64 * all as f64 / self.all as f64).round() as u64;
        let (first, end) = (place(self.from), place(self.to));
        let (mut from, mut to, mut seen) = (None, None, 0);
        each_start(run, |start| {
            if seen == first {
                from = Some(start);
            }
            if seen >= end && to.is_none() && from.is_some_and(|from| from < start) {
                to = Some(start);
            }
            seen += 1;
        });
        Selection {
            from: selection.from.and(from).map(Bound::SinceStart),
            to: to.map(Bound::SinceStart),
            ..selection.clone()
        }
    }

    pub fn notice(&self) -> String {
        let [from, to, all] = [self.from + 1, self.to, self.all].map(count);
        format!(
            "Selected: launches {from} to {to} of the first run's {all}, and that share of each other run's."
        )
    }
}

/// In order. One rank stands for a job, since merging them all would hold a chunk of each.
fn each_start(run: &Run, mut visit: impl FnMut(Time)) {
    let rank = |index: usize| run.processes[index].identity.rank;
    let has_work = |&index: &usize| !run.processes[index].definitions.ops.is_empty();
    let mut processes: Vec<_> = (0..run.processes.len()).filter(has_work).collect();
    let lowest = processes.iter().filter_map(|&index| rank(index)).min();
    processes.retain(|&index| rank(index) == lowest);
    let mut merge = Merge::<Work>::new(run, &processes, Time(0)..Time::MAX);
    while let Some((_, works)) = merge.next_events() {
        works.iter().for_each(|work| visit(work.start));
    }
}
