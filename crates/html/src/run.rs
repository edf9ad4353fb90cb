//! The page of a run. It gets the report's JSON, and what the report has no place for.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kernscope_analysis::hotspots::explanation;
use kernscope_analysis::{Cause, Node, Report, Selection, transfer_label};
use kernscope_format::Nanos;
use serde::Serialize;

use crate::document::{self, files};
use crate::kernels::Columns;
use crate::source::Annotated;
use crate::timeline::Timeline;

const MOST_RANGES: usize = 20_000;

pub struct RunPage {
    pub report: Report,
    pub timeline: Timeline,
    /// What the report and the timeline are of.
    pub selection: Selection,
    /// The hottest first.
    pub sources: Vec<Annotated>,
    /// Words for the cause of an idle gap.
    pub describe: fn(&Cause) -> String,
}

#[derive(Serialize)]
struct Data<'a> {
    kernels: Columns,
    /// Without its kernels.
    report: &'a Report,
    device: Option<usize>,
    pid: Option<u32>,
    timeline: &'a Timeline,
    sources: &'a [Annotated],
    explanations: BTreeMap<&'a str, &'a str>,
    /// The rest are in step with the report's lists.
    transfers: Vec<String>,
    causes: Vec<String>,
}

impl RunPage {
    pub fn write(self, out: &mut dyn Write) -> io::Result<()> {
        let Self { mut report, mut timeline, selection, sources, describe } = self;
        report.unlisted_ranges += prune(&mut report.tree);
        timeline.name_labels(&report.kernels);
        let reasons = sources.iter().flat_map(|it| it.spots.stalls.0.keys());
        let data = Data {
            kernels: Columns(std::mem::take(&mut report.kernels)),
            report: &report,
            device: selection.device,
            pid: selection.pid,
            timeline: &timeline,
            sources: &sources,
            explanations: reasons.filter_map(|it| Some((it.as_str(), explanation(it)?))).collect(),
            transfers: report
                .transfers
                .iter()
                .map(|it| transfer_label(it.kind, it.pageable))
                .collect(),
            causes: report.gaps.iter().map(|gap| describe(&gap.cause)).collect(),
        };
        let script = files!(
            "plot.js",
            "summary.js",
            "tracks.js",
            "painter.js",
            "timeline.js",
            "kernels.js",
            "peaks.js",
            "source.js",
            "flame.js",
            "ranks.js",
            "run.js"
        );
        document::write(out, script, &data, &timeline.blocks())
    }
}

/// Leaves the longest ranges, and gives how many roots went.
fn prune(roots: &mut Vec<Node>) -> usize {
    fn length(node: &Node) -> Nanos {
        node.host_ns.max(node.device_ns + node.transfer_ns)
    }
    fn keep_longer(nodes: &mut Vec<Node>, limit: Nanos) -> usize {
        let all = nodes.len();
        nodes.retain(|node| length(node) > limit);
        nodes
            .iter_mut()
            .for_each(|it| it.unlisted_children += keep_longer(&mut it.children, limit));
        all - nodes.len()
    }
    let (mut lengths, mut unread) = (Vec::new(), Vec::from_iter(roots.iter()));
    while let Some(node) = unread.pop() {
        lengths.push(length(node));
        unread.extend(&node.children);
    }
    lengths.sort_unstable_by(|a, b| b.cmp(a));
    lengths.get(MOST_RANGES).map_or(0, |&limit| keep_longer(roots, limit))
}
