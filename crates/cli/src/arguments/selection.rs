//! The options that choose what to report.

use clap::{Args, ValueEnum};
use kernscope_analysis::{Bound, Direction, Grouping, Order, Selection, TreeView};
use regex_lite::Regex;

use super::View;

#[derive(Args, Default)]
#[command(next_help_heading = "Selection")]
pub struct Part {
    /// Leave out work that starts earlier: a time since the run began (2.5s, 300ms), or a
    /// percentage of the way through its device work (50%)
    #[arg(long, value_name = "TIME")]
    from: Option<Bound>,
    /// Leave out work that starts at or after this time
    #[arg(long, visible_alias = "until", value_name = "TIME")]
    to: Option<Bound>,

    /// Count only this device, by its number in the report
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// Count only this process
    #[arg(long)]
    pid: Option<u32>,
    /// Count only these ranks of a job
    #[arg(long, value_delimiter = ',', value_name = "RANKS")]
    rank: Vec<u32>,
}

impl Part {
    pub fn selection(&self) -> Selection {
        let &Self { from, to, device, pid, ref rank } = self;
        Selection { from, to, device, pid, ranks: rank.clone(), ..Selection::default() }
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Selection")]
pub struct Choice {
    #[command(flatten)]
    part: Part,
    /// List only the kernels whose name or symbol matches
    #[arg(short, long, visible_alias = "filter", value_name = "REGEX", value_parser = Regex::new)]
    pub kernel: Option<Regex>,
    /// Give a kernel one row for each of these
    #[arg(short, long, value_enum, value_delimiter = ',', value_name = "KEYS")]
    group_by: Vec<GroupKey>,
    /// The order of the kernels [default: gain in the counters view, else total]
    #[arg(short, long, value_enum, value_name = "KEY")]
    sort: Option<SortKey>,
    /// How many kernels and gaps to list [default: 15 and 3 in the summary, else all and 20]
    #[arg(short = 'n', long, value_name = "N")]
    pub top: Option<usize>,
    /// Root the tree at each range's self time, with its callers below
    #[arg(long)]
    bottom_up: bool,
    /// How many levels of the tree to list
    #[arg(long, value_name = "N")]
    depth: Option<std::num::NonZeroUsize>,
    /// Leave out the ranges with less than this share of both the host's and the device's time
    #[arg(long, value_name = "PERCENT", value_parser = super::percentage)]
    threshold: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum GroupKey {
    Shape,
    Stream,
    Device,
    Process,
}

#[derive(Clone, Copy, ValueEnum)]
enum SortKey {
    Total,
    Calls,
    Median,
    Min,
    Max,
    P99,
    Gain,
    Name,
}

impl Choice {
    /// With the defaults for how much to list.
    pub fn selection(&self, view: View) -> Selection {
        let usual = if view == View::Counters { SortKey::Gain } else { SortKey::Total };
        let by = |key| self.group_by.contains(&key);
        Selection {
            kernel: self.kernel.clone(),
            grouping: Grouping {
                shape: by(GroupKey::Shape),
                stream: by(GroupKey::Stream),
                device: by(GroupKey::Device),
                process: by(GroupKey::Process),
            },
            order: match self.sort.unwrap_or(usual) {
                SortKey::Total => Order::Total,
                SortKey::Calls => Order::Calls,
                SortKey::Median => Order::Median,
                SortKey::Min => Order::Min,
                SortKey::Max => Order::Max,
                SortKey::P99 => Order::P99,
                SortKey::Gain => Order::Gain,
                SortKey::Name => Order::Name,
            },
            tree: Some(TreeView {
                direction: if self.bottom_up { Direction::BottomUp } else { Direction::TopDown },
                depth: self.depth.map(usize::from),
                threshold: self.threshold.unwrap_or(0.0),
                is_chronological: false,
            }),
            ..self.part.selection()
        }
    }
}
