//! The counters view, and the table of Intel's `cl_gpu_query`.

use std::cmp::Reverse;
use std::io::{self, Write};

use kernscope_analysis::units::{bytes, count, duration, percent};
use kernscope_analysis::{Estimate, Figure, Grouping, KernelRow, Missing, Report, printable};
use kernscope_render::csv::{Table, inert};
use kernscope_render::{Page, figure, words};
use unicode_width::UnicodeWidthStr;

use super::sections::identity;
use kernscope_render::report::time;

/// The summary explains only so many verdicts.
const MOST_EXPLAINED: usize = 5;

pub fn exist(report: &Report) -> bool {
    report.kernels.iter().any(|row| row.counters.is_some() || row.counters_missing.is_some())
}

fn get(row: &KernelRow, which: Figure) -> Option<Estimate> {
    row.counters.as_ref()?.get(which)
}

/// With its margin, unless that is less than the last digit shown.
fn cell(row: &KernelRow, which: Figure) -> Option<String> {
    let estimate = get(row, which)?;
    // Reads and writes share their unit, in which a small one reads as zero.
    let moved = [Figure::Read, Figure::Written].map(|it| get(row, it).map_or(0.0, |it| it.high));
    let sizes = [("KiB", 10), ("MiB", 20), ("GiB", 30), ("TiB", 40)];
    let sizes = sizes.map(|(name, bits)| (name, (1u64 << bits) as f64));
    let most = moved[0].max(moved[1]);
    let fitting = sizes.into_iter().find(|(_, size)| most / size < 1999.5);
    let (unit, size) = if which.is_bytes() { fitting.unwrap_or(sizes[3]) } else { ("", 1.0) };
    let decimals = usize::from(which.is_bytes() && most / size < 19.95);
    let [value, margin] =
        [estimate.value, estimate.margin()].map(|it| format!("{:.decimals$}", it / size));
    let is_sharp = margin.trim_matches(['0', '.']).is_empty();
    Some(if is_sharp { format!("{value}{unit}") } else { format!("{value}±{margin}{unit}") })
}

pub fn write(page: &mut Page, report: &Report, grouping: Grouping, is_summary: bool) {
    let counted: Vec<_> = report.kernels.iter().filter(|row| row.counters.is_some()).collect();
    let note = |row: &&KernelRow| identity(report, row, grouping);
    let name = || words("name", |row: &&KernelRow| row.name.clone());
    let column = |title, which| figure(title, move |row: &&KernelRow| cell(row, which));
    let method = match report.completeness.replayed {
        0 => "± is a 95% interval",
        _ => "± reaches the furthest launch",
    };
    if counted.iter().any(|row| get(row, Figure::Idle).is_some()) {
        page.heading(
            "Counters",
            &format!("(percent of the device's capacity, and bytes a call; {method})"),
        );
        let columns = [
            name(),
            column("active", Figure::Active),
            column("stall", Figure::Stall),
            column("idle", Figure::Idle),
            column("read", Figure::Read),
            column("written", Figure::Written),
            column("memory", Figure::Bandwidth),
            column("tensor", Figure::Tensor),
        ];
        page.table_with_notes(&columns, &counted, note);

        page.heading(
            "Verdicts",
            "(gain is the time won if its busiest unit ran at 90% of its peak)",
        );
        let gain = |row: &&KernelRow| row.verdict.as_ref()?.gain_ns;
        let occupancy = |row: &&KernelRow| {
            let most = row.occupancy.map(|it| format!("/{:.0}", it.theoretical_percent));
            Some(cell(row, Figure::Occupancy).unwrap_or("-".into()) + &most.unwrap_or_default())
        };
        let verdict = |row: &&KernelRow| {
            row.verdict.as_ref().map_or("too uncertain", |it| it.kind.title()).into()
        };
        let columns = [
            name(),
            figure("total", |row: &&KernelRow| time(row.min_ns.and(Some(row.total_ns)))),
            figure("gain", |row| time(gain(row))),
            column("issue", Figure::Issue),
            figure("occupancy", occupancy),
            words("verdict", verdict),
        ];
        let mut ranked = counted.clone();
        if is_summary {
            ranked.sort_by_key(|row| Reverse(gain(row)));
            ranked.truncate(MOST_EXPLAINED);
        }
        page.table_with_notes(&columns, &ranked, |row| {
            let evidence = row.verdict.as_ref().map(|it| match it.headroom {
                Some(headroom) => format!("{}; headroom {:.0}%", it.evidence, 100.0 * headroom),
                None => it.evidence.clone(),
            });
            let hottest = row.hottest_line.as_ref().map(|it| {
                format!("hottest at {} ({})", it.place(), crate::source::reasons(&it.stalls))
            });
            [note(row), evidence, hottest].into_iter().flatten().reduce(|a, b| format!("{a}; {b}"))
        });
    }
    counted.iter().for_each(|row| metrics(page, row, note(row)));
    absent(page, report, is_summary);
}

fn metrics(page: &mut Page, row: &KernelRow, note: Option<String>) {
    let rows: Vec<_> = row.counters.iter().flat_map(|counters| counters.metrics()).collect();
    if rows.is_empty() {
        return;
    }
    let note = note.map(|note| format!("; {note}")).unwrap_or_default();
    page.heading(&row.name, &format!("({} measured{note})", count(row.replayed)));
    let number = |title, of: fn(&Estimate) -> f64| {
        figure(title, move |(_, estimate): &(&str, Estimate)| match of(estimate) {
            large if large >= 999.5 => Some(count(large.round() as u64)),
            small => Some(((small * 1e4).round() / 1e4).to_string()),
        })
    };
    let columns = [
        words("metric", |(name, _): &(&str, _)| name.to_string()),
        number("mean", |it| it.value),
        number("least", |it| it.low),
        number("greatest", |it| it.high),
    ];
    page.table(&columns, &rows);
}

fn absent(page: &mut Page, report: &Report, is_summary: bool) {
    for (missing, reason) in [
        (
            Missing::TooShort,
            "Too short or rare to tell from their neighbours; --counters=exact measures them",
        ),
        (
            Missing::Overlapped,
            "Always beside other kernels, and not separable; --counters=exact runs them alone",
        ),
        (Missing::NotMeasured, "Not measured"),
    ] {
        let rows: Vec<_> =
            report.kernels.iter().filter(|row| row.counters_missing == Some(missing)).collect();
        let mut names: Vec<_> = rows.iter().map(|row| row.name.as_str()).collect();
        names.dedup();
        let share = percent(rows.iter().filter_map(|row| row.share).sum());
        let more = names.split_off(names.len().min(if is_summary { 3 } else { 20 })).len();
        let more =
            if more > 0 { format!(" and {} more", count(more as u64)) } else { String::new() };
        if !names.is_empty() {
            page.blank();
            page.paragraph(
                "- ",
                &format!("{reason} ({share} of kernel time): {}{more}.", names.join(", ")),
            );
        }
    }
}

/// How the samples were taken, for the foot of the view.
pub fn sampling(page: &mut Page, report: &Report) {
    for (device, row) in
        report.devices.iter().filter_map(|it| Some((it.index, it.sampling.as_ref()?)))
    {
        let (period, stray, moved) =
            (duration(row.period_ns), duration(row.unexplained_ns), bytes(row.unexplained_bytes));
        page.blank();
        page.paragraph("", &format!(
            "Device {device} was sampled every {period}. Activity that no record explains: {stray}, {moved}."
        ));
    }
}

/// A row for each kernel and figure, so that the columns are the same whatever was measured.
pub fn csv(report: &Report, out: impl Write) -> io::Result<()> {
    let titles = "name calls replayed total_ns verdict gain_ns counter value low high missing \
                  grid block device pid stream symbol";
    let mut table = Table::new(out, titles)?;
    for row in &report.kernels {
        let verdict = row.verdict.as_ref();
        let kernel = (inert(&row.name), row.calls, row.replayed, row.total_ns);
        let verdict = (verdict.map(|it| it.kind), verdict.and_then(|it| it.gain_ns));
        let (grid, block) = (row.shape.map(|it| it.grid), row.shape.and_then(|it| it.block));
        let shape = (grid.map(super::sections::extent), block.map(super::sections::extent));
        let place = (row.device, row.process.map(|index| report.processes[index].pid), row.stream);
        let figures = row.counters.iter().flat_map(|counters| &counters.0);
        let figures =
            figures.map(|(name, it)| (Some(inert(name)), [it.value, it.low, it.high].map(Some)));
        for figure in figures.chain(row.counters.is_none().then_some((None, [None; 3]))) {
            table.row((
                &kernel,
                verdict,
                figure,
                row.counters_missing,
                &shape,
                place,
                inert(&row.symbol),
            ))?;
        }
    }
    table.finish()
}

pub fn pti(report: &Report, mut out: impl Write) -> io::Result<()> {
    let mut rows: Vec<_> = report.kernels.iter().filter(|row| row.calls > 0).collect();
    rows.sort_by_key(|row| Reverse((row.total_ns, row.calls)));
    let width = rows.iter().map(|row| printable(&row.name).width()).fold(10, usize::max);
    let mut line = |name: &str, [calls, time, share, mean, active, stall, idle]: [String; 7]| {
        let padding = " ".repeat(width - name.width());
        writeln!(
            out,
            "{padding}{name},{calls:>12},{time:>20},{share:>16},{mean:>20},{active:>16},{stall:>16},{idle:>16}"
        )
    };
    let titles = [
        "Calls",
        "Time (ns)",
        "Time (%)",
        "Average (ns)",
        "EU Active (%)",
        "EU Stall (%)",
        "EU Idle (%)",
    ];
    line("Kernel", titles.map(String::from))?;
    for row in rows {
        let [active, stall] = [Figure::Active, Figure::Stall].map(|it| Some(get(row, it)?.value));
        let idle = active.zip(stall).map(|(active, stall)| (100.0 - active - stall).max(0.0));
        let [share, active, stall, idle] =
            [row.share.map(|share| 100.0 * share), active, stall, idle]
                .map(|value| value.map_or("-".into(), |value| format!("{value:.2}")));
        let [calls, time, mean] =
            [row.calls, row.total_ns.0, row.total_ns.0 / row.calls].map(|it| it.to_string());
        line(&printable(&row.name), [calls, time, share, mean, active, stall, idle])?;
    }
    Ok(())
}
