//! The tree in the layouts of Teuchos's StackedTimer and TimeMonitor, which hold host times.

use std::io::{self, Write};

use kernscope_analysis::{Node, Report, printable};
use kernscope_format::RangeClass;
use unicode_width::UnicodeWidthStr;

const LEAST_PAGE_WIDTH: usize = 80;
const COLUMN_GAP: usize = 4;

/// As C++ streams print it.
fn general(value: f64, digits: usize) -> String {
    let scientific = format!("{value:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    let exponent: i32 = exponent.parse().unwrap_or(0);
    let trimmed = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    match (-4..digits as i32).contains(&exponent) {
        true => trimmed(&format!("{value:.*}", (digits as i32 - 1 - exponent) as usize)),
        false => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}

fn timers(nodes: &[Node]) -> impl Iterator<Item = &Node> {
    nodes
        .iter()
        .filter(|node| node.class != RangeClass::Mark && (node.calls > 0 || node.host_ns.0 > 0))
}

pub fn has_launch_times(nodes: &[Node]) -> bool {
    nodes.iter().any(|node| node.class == RangeClass::Launch || has_launch_times(&node.children))
}

pub fn stacked_timer(report: &Report, out: &mut impl Write) -> io::Result<()> {
    timers(&report.tree).try_for_each(|node| level(node, None, 0, out))
}

fn level(
    node: &Node,
    parent_ns: Option<f64>,
    depth: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    let seconds = |nanos: f64| general(nanos / 1e9, 6);
    let with_share = |part: f64, whole: Option<f64>| match whole.filter(|&whole| whole > 0.0) {
        Some(whole) => format!("{} - {}%", seconds(part), general(part / whole * 100.0, 6)),
        None => seconds(part),
    };
    let (host, indent) = (&node.ranks.host, "|   ".repeat(depth));
    let calls = node.calls / u64::from(node.ranks.count);
    write!(
        out,
        "{indent}{}: {} [{calls}]",
        printable(&node.name),
        with_share(host.mean_ns, parent_ns)
    )?;
    if node.ranks.count > 1 {
        let [min, max, deviation] =
            [host.min_ns.0 as f64, host.max_ns.0 as f64, host.deviation_ns].map(seconds);
        write!(out, " {{min={min}, max={max}, std dev={deviation}}}")?;
    }
    writeln!(out)?;
    timers(&node.children)
        .try_for_each(|child| level(child, Some(host.mean_ns), depth + 1, out))?;
    if timers(&node.children).next().is_some() {
        let remainder = node.remainder_ns.0 as f64 / f64::from(node.ranks.count);
        writeln!(out, "{indent}|   Remainder: {}", with_share(remainder, Some(host.mean_ns)))?;
    }
    Ok(())
}

/// The report's tree is flat.
pub fn time_monitor(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let titles: &[&str] = match report.tree_ranks {
        ..=1 => &["Timer Name", "Global time (num calls)"],
        _ => &["Timer Name", "MinOverProcs", "MeanOverProcs", "MaxOverProcs", "MeanOverCallCounts"],
    };
    let cell =
        |nanos: f64, calls: f64| format!("{} ({})", general(nanos / 1e9, 4), general(calls, 4));
    let row = |node: &Node| {
        let (host, calls) = (&node.ranks.host, node.calls as f64 / f64::from(node.ranks.count));
        let name = printable(&node.name).into_owned();
        match report.tree_ranks {
            ..=1 => vec![name, format!("{} ({})", general(host.mean_ns / 1e9, 4), node.calls)],
            _ => vec![
                name,
                cell(host.min_ns.0 as f64, host.calls_of_fastest as f64),
                cell(host.mean_ns, calls),
                cell(host.max_ns.0 as f64, host.calls_of_slowest as f64),
                cell(node.host_ns.0 as f64 / node.calls.max(1) as f64, calls),
            ],
        }
    };
    let mut rows: Vec<_> = timers(&report.tree).filter(|node| node.calls > 0).map(row).collect();
    rows.sort();
    rows.insert(0, titles.iter().map(|&title| title.into()).collect());
    let width_of =
        |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0) + COLUMN_GAP;
    let widths: Vec<_> = (0..titles.len()).map(width_of).collect();
    let page = widths.iter().sum::<usize>().max(LEAST_PAGE_WIDTH);
    let plural = if report.tree_ranks == 1 { "" } else { "s" };
    let title = format!("TimeMonitor results over {} processor{plural}", report.tree_ranks);
    writeln!(out, "{}\n\n{}{title}\n", "=".repeat(page), " ".repeat((page - title.len()) / 2))?;
    for (index, row) in rows.iter().enumerate() {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.width()));
        writeln!(out, "{}", padded.collect::<String>())?;
        if index == 0 {
            writeln!(out, "{}", "-".repeat(page))?;
        }
    }
    writeln!(out, "{}", "=".repeat(page))
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_read_as_a_cpp_stream_prints_them() {
        let shown = [0.0, 100.0, 0.000_033_133, 0.000_123_456_7, 999_999.7, 1.5]
            .map(|it| super::general(it, 6));
        assert_eq!(shown, ["0", "100", "3.3133e-05", "0.000123457", "1e+06", "1.5"]);
    }
}
