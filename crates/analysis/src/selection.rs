//! Which part of a run to report, and how to arrange it.

use std::ops::Range;
use std::str::FromStr;

use kernscope_format::{Identity, Run, Time, symbol_matches};
use regex_lite::Regex;

use crate::tree::TreeView;
use crate::units;

#[derive(Clone)]
pub struct Selection {
    pub from: Option<Bound>,
    pub to: Option<Bound>,
    /// Keeps the kernels whose symbol or demangled name it matches.
    pub kernel: Option<Regex>,
    pub device: Option<usize>,
    pub pid: Option<u32>,
    /// Empty for all.
    pub ranks: Vec<u32>,
    pub grouping: Grouping,
    pub order: Order,
    /// How many kernels to list.
    pub top: usize,
    /// How many idle gaps to list.
    pub gaps: usize,
    /// How many columns a kernel's short name may take.
    pub name_width: usize,
    /// Without them, only Kokkos's labels name kernels.
    pub has_short_names: bool,
    /// Whether to work out counters and hot lines, which takes longer than the rest.
    pub has_details: bool,
    /// Absent to pass over the ranges.
    pub tree: Option<TreeView>,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            from: None,
            to: None,
            kernel: None,
            device: None,
            pid: None,
            ranks: Vec::new(),
            grouping: Grouping::default(),
            order: Order::Total,
            top: usize::MAX,
            gaps: 20,
            name_width: 100,
            has_short_names: true,
            has_details: true,
            tree: Some(TreeView::default()),
        }
    }
}

/// What, besides its name, gives a kernel a row of its own.
#[derive(Clone, Copy, Default)]
pub struct Grouping {
    pub shape: bool,
    pub stream: bool,
    pub device: bool,
    pub process: bool,
}

/// Names ascend, and the rest descend.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Total,
    Calls,
    Median,
    Min,
    Max,
    P99,
    /// The time that its verdict says could be won.
    Gain,
    Name,
}

/// One end of a time window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    SinceStart(Time),
    /// A fraction of the way from the first device work to the last.
    Through(f64),
}

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("give a time since the run began, such as 2.5s or 300ms, or a percentage, such as 50%")]
    BadBound,
    #[error("the window's start ({from}) is not before its end ({to})")]
    EmptyWindow { from: String, to: String },
    #[error("this run has no device {0}; `kernscope report` lists its devices")]
    NoSuchDevice(usize),
    #[error("no process {0} of this run used a device; `--group-by process` lists those that did")]
    NoSuchProcess(u32),
    #[error(
        "no selected process with rank {0} used a device; `--group-by process` lists those that did"
    )]
    NoSuchRank(u32),
    #[error("nothing in this run can be read. {0}")]
    NothingReadable(String),
}

impl FromStr for Bound {
    type Err = SelectionError;

    fn from_str(text: &str) -> Result<Self, SelectionError> {
        let number = text.trim().trim_end_matches(|c: char| c.is_alphabetic() || c == '%');
        let value = number.trim().parse().ok().filter(|value: &f64| *value >= 0.0);
        let value = value.ok_or(SelectionError::BadBound)?;
        let nanos = match &text.trim()[number.len()..] {
            "%" if value <= 100.0 => return Ok(Self::Through(value / 100.0)),
            "ns" => 1.0,
            "us" | "µs" => 1e3,
            "ms" => 1e6,
            "" | "s" => 1e9,
            "m" | "min" => 60e9,
            "h" => 3600e9,
            _ => return Err(SelectionError::BadBound),
        };
        Ok(Self::SinceStart(Time((value * nanos).round() as u64)))
    }
}

impl Selection {
    /// Work belongs to the window in which it starts.
    pub fn window(&self, run: &Run) -> Result<Range<Time>, SelectionError> {
        let (first, last) =
            run.work_bounds().or_else(|| run.range_bounds()).unwrap_or((Time(0), Time::MAX));
        let resolve = |bound| match bound {
            Bound::SinceStart(time) => time,
            Bound::Through(share) => first.shifted(((last - first).0 as f64 * share) as i64),
        };
        let window = self.from.map_or(Time(0), resolve)..self.to.map_or(Time::MAX, resolve);
        if window.is_empty() {
            let (from, to) = (units::moment(window.start), units::moment(window.end));
            return Err(SelectionError::EmptyWindow { from, to });
        }
        Ok(window)
    }

    /// The chosen processes that used a device, as indices of [`Run::processes`].
    pub fn processes(&self, run: &Run) -> Result<Vec<usize>, SelectionError> {
        let chosen = (0..run.processes.len()).filter(|&index| {
            let process = &run.processes[index];
            let used_device = process.checkpoint.is_some() || !process.definitions.ops.is_empty();
            used_device && self.keeps_process(&process.identity)
        });
        let chosen: Vec<_> = chosen.collect();
        let has =
            |rank| chosen.iter().any(|&index| run.processes[index].identity.rank == Some(rank));
        match (self.ranks.iter().find(|&&rank| !has(rank)), self.pid) {
            (Some(&rank), _) => Err(SelectionError::NoSuchRank(rank)),
            (_, Some(pid)) if chosen.is_empty() => Err(SelectionError::NoSuchProcess(pid)),
            _ => Ok(chosen),
        }
    }

    pub fn keeps_process(&self, identity: &Identity) -> bool {
        self.pid.is_none_or(|pid| pid == identity.pid)
            && (self.ranks.is_empty()
                || identity.rank.is_some_and(|rank| self.ranks.contains(&rank)))
    }

    #[inline]
    pub fn keeps_device(&self, device: usize) -> bool {
        self.device.is_none_or(|only| only == device)
    }

    pub(crate) fn keeps_kernel(&self, symbol: &[u8]) -> bool {
        self.kernel.as_ref().is_none_or(|pattern| symbol_matches(pattern, symbol))
    }
}
