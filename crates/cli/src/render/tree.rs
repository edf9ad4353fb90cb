//! The tree of ranges, as a table and as CSV.

use std::io::{self, Write};

use kernscope_analysis::units::{bytes, count, counted};
use kernscope_analysis::{Member, Node, Report, SpaceRow, Spread, printable, shortened};
use kernscope_format::{Nanos, RangeClass};
use kernscope_render::csv::{Table, inert};
use kernscope_render::{Page, figure, words};
use unicode_width::UnicodeWidthStr;

use kernscope_render::report::time;

const SUMMARY_ROWS: usize = 15;
const SUMMARY_UNEVEN: usize = 5;
const NEGLIGIBLE_SHARE: f64 = 0.05;
/// What a column of figures takes, with its gap.
const FIGURE_WIDTH: usize = 10;
const MOST_INDENT: usize = 24;

#[derive(Clone, Copy)]
struct Row<'a> {
    depth: usize,
    node: &'a Node,
}

/// A Kokkos label says more than the words around it.
pub fn without_kokkos_words(name: &str) -> &str {
    let kernel = name.strip_prefix("Kokkos::parallel_");
    let short = kernel.or(name.strip_prefix("Kokkos::").filter(|it| it.starts_with("fence ")));
    short.and_then(|short| short.rsplit_once(" (")).map_or(name, |(short, _)| short)
}

impl Row<'_> {
    fn name(&self, width: usize) -> String {
        let indent = " ".repeat((2 * self.depth).min(MOST_INDENT));
        let (whole, room) = (printable(&self.node.name), width - indent.len());
        let name = if whole.width() > room { without_kokkos_words(&whole) } else { &whole };
        format!("{indent}{}", shortened(name, room))
    }

    fn host(&self, nanos: Nanos) -> Option<String> {
        let mark = if self.node.class == RangeClass::Launch { "*" } else { "" };
        time((self.node.host_ns > Nanos(0)).then_some(nanos)).map(|time| format!("{mark}{time}"))
    }

    /// That of the device where there is more of it than of the host's.
    fn spread(&self) -> (&'static str, &Spread) {
        let Node { ranks, device_ns, host_ns, .. } = self.node;
        if device_ns > host_ns { ("device", &ranks.device) } else { ("host", &ranks.host) }
    }
}

fn flatten<'a>(nodes: &'a [Node], depth: usize, rows: &mut Vec<Row<'a>>) {
    for node in nodes {
        rows.push(Row { depth, node });
        flatten(&node.children, depth + 1, rows);
    }
}

fn rows(report: &Report) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    flatten(&report.tree, 0, &mut rows);
    rows
}

fn length(node: &Node) -> Nanos {
    node.host_ns.max(node.device_ns + node.transfer_ns)
}

/// Libraries have ranges of their own, which say nothing of a program that has none.
fn is_negligible(roots: &[Node]) -> bool {
    let (outside, ranges): (Vec<_>, Vec<_>) = roots.iter().partition(|root| root.is_unattributed());
    let sum = |nodes: Vec<&Node>| nodes.into_iter().map(length).sum::<Nanos>();
    sum(ranges).share_of(sum(outside)).is_some_and(|share| share < NEGLIGIBLE_SHARE)
}

/// The longest rows, each of which has its ancestors among them.
fn longest<'a>(rows: &[Row<'a>], most: usize) -> Vec<Row<'a>> {
    let mut order: Vec<_> = (0..rows.len()).collect();
    order.sort_by_key(|&place| std::cmp::Reverse(length(rows[place].node)));
    order.truncate(most);
    order.sort();
    order.into_iter().map(|place| rows[place]).collect()
}

pub fn write(page: &mut Page, report: &Report, is_summary: bool) {
    let all = rows(report);
    if is_summary && is_negligible(&report.tree) {
        page.blank();
        page.line("Its ranges hold little of the time; `--view tree` lists them.");
    } else if !all.is_empty() {
        let shown = longest(&all, if is_summary { SUMMARY_ROWS } else { usize::MAX });
        ranges(page, report, &shown);
        let unlisted = all.iter().map(|row| row.node.unlisted_children).sum::<usize>();
        let more = all.len() - shown.len() + unlisted + report.unlisted_ranges;
        if more > 0 {
            let hint = if is_summary { "; `--view tree` lists them" } else { "" };
            page.line(&format!("and {} more{hint}", count(more as u64)));
        }
        if report.tree_ranks > 1 {
            ranks(page, report, if is_summary { uneven(shown) } else { shown });
        }
    } else if !is_summary {
        page.heading("Ranges", "(none is selected)");
    }
    if !report.memory_spaces.is_empty() {
        spaces(page, report);
    }
}

fn ranges(page: &mut Page, report: &Report, rows: &[Row]) {
    let over = if report.tree_ranks > 1 { "threads and ranks" } else { "threads" };
    page.heading("Ranges", &format!("(summed over {over}; self is outside the children)"));
    let any = |has: fn(&Node) -> bool| rows.iter().any(|row| has(row.node));
    let some = |nanos: Nanos| time(Some(nanos).filter(|nanos| nanos.0 > 0));
    let mut columns = vec![
        figure("calls", |row: &Row| {
            (row.node.class != RangeClass::Thread).then(|| count(row.node.calls))
        }),
        figure("host", |row: &Row| row.host(row.node.host_ns)),
        figure("self", |row: &Row| row.host(row.node.self_host_ns)),
    ];
    if any(|node| node.unlisted_children > 0) {
        columns.push(figure("remainder", |row: &Row| row.host(row.node.remainder_ns)));
    }
    if any(|node| node.device_ns.0 > 0) {
        columns.push(figure("device", move |row: &Row| some(row.node.device_ns)));
        columns.push(figure("self", move |row: &Row| {
            let mark = if row.node.inferred_ns.0 > 0 { "~" } else { "" };
            some(row.node.self_device_ns).map(|time| format!("{mark}{time}"))
        }));
    }
    if any(|node| node.transfer_ns.0 > 0) {
        columns.push(figure("copies", move |row: &Row| some(row.node.transfer_ns)));
    }
    if any(|node| node.bytes.is_some()) {
        columns.push(figure("size", |row: &Row| row.node.bytes.map(bytes)));
    }
    let width = (page.width - (FIGURE_WIDTH - 1) * columns.len()).max(2 * MOST_INDENT - 12);
    columns.insert(0, words("name", move |row: &Row| row.name(width)));
    page.table(&columns, rows);
    if any(|node| node.class == RangeClass::Launch) {
        page.line("* is only the time that the host took to launch the kernel.");
    }
    if any(|node| node.inferred_ns.0 > 0) {
        page.line(
            "~ includes kernels that another thread, with no range of its own, launched meanwhile.",
        );
    }
}

/// The rows whose slowest rank is furthest behind the mean.
fn uneven(mut rows: Vec<Row>) -> Vec<Row> {
    let lag = |row: &Row| row.spread().1.max_ns.0 as f64 - row.spread().1.mean_ns;
    rows.sort_by(|a, b| lag(b).total_cmp(&lag(a)));
    rows.into_iter().take(SUMMARY_UNEVEN).map(|row| Row { depth: 0, ..row }).collect()
}

fn member(Member { rank, pid }: Member) -> String {
    rank.map_or(format!("pid {pid}"), |rank| format!("rank {rank}"))
}

fn ranks(page: &mut Page, report: &Report, mut rows: Vec<Row>) {
    rows.retain(|row| row.node.class != RangeClass::Mark);
    page.heading("Ranks", "(over those that have the range)");
    let width = page.width - 6 * FIGURE_WIDTH - 4;
    let rounded = |nanos: f64| time(Nanos(nanos.round() as u64));
    let columns = [
        words("name", |row: &Row| row.name(width)),
        figure("ranks", |row: &Row| {
            Some(format!("{} of {}", row.node.ranks.count, report.tree_ranks))
        }),
        words("time", |row: &Row| row.spread().0.into()),
        figure("min", |row: &Row| time(row.spread().1.min_ns)),
        figure("mean", |row: &Row| rounded(row.spread().1.mean_ns)),
        figure("max", |row: &Row| time(row.spread().1.max_ns)),
        figure("dev", |row: &Row| {
            rounded(row.spread().1.deviation_ns).filter(|_| row.node.ranks.count > 1)
        }),
        words("slowest", |row: &Row| member(row.spread().1.slowest)),
    ];
    page.table(&columns, &rows);
}

fn spaces(page: &mut Page, report: &Report) {
    let processes = counted(report.processes.len() as u64, "process");
    let remark = if report.processes.len() > 1 {
        format!("(the highest of {processes})")
    } else {
        String::new()
    };
    page.heading("Kokkos memory", &remark);
    let columns = [
        words("space", |row: &SpaceRow| row.name.clone()),
        figure("peak", |row: &SpaceRow| Some(bytes(row.peak_bytes))),
        words("in", |row: &SpaceRow| member(Member { rank: row.rank, pid: row.pid })),
    ];
    let width = page.width / 2;
    page.table_with_notes(&columns, &report.memory_spaces, |row| {
        let views = row
            .largest_views
            .iter()
            .map(|it| format!("{} ({})", shortened(&it.name, width), bytes(it.bytes)));
        views.reduce(|a, b| format!("{a}, {b}"))
    });
}

pub fn csv(report: &Report, out: impl Write) -> io::Result<()> {
    let titles = "depth name class calls host_ns self_host_ns remainder_ns device_ns self_device_ns inferred_ns \
                  transfer_ns bytes ranks host_min_ns host_mean_ns host_max_ns host_deviation_ns host_slowest_rank \
                  device_min_ns device_mean_ns device_max_ns device_deviation_ns device_slowest_rank";
    let spread = |it: Spread| {
        (
            it.min_ns,
            it.mean_ns.round() as u64,
            it.max_ns,
            it.deviation_ns.round() as u64,
            it.slowest.rank,
        )
    };
    Table::new(out, titles)?.all(rows(report).into_iter().map(|Row { depth, node }| {
        let host = (node.host_ns, node.self_host_ns, node.remainder_ns);
        let device = (node.device_ns, node.self_device_ns, node.inferred_ns, node.transfer_ns);
        let ranks = (node.ranks.count, spread(node.ranks.host), spread(node.ranks.device));
        (depth, inert(&node.name), node.class, node.calls, host, device, node.bytes, ranks)
    }))
}
