//! The diff of runs, as tables.

use std::cmp::Reverse;
use std::io;

use kernscope_analysis::bench::{Outcome, Ratio};
use kernscope_analysis::diff::{Amount, Change, Kind, Row, RunDiff};
use kernscope_analysis::shortened;
use kernscope_analysis::units::{count, counted, duration, percent};
use kernscope_format::Nanos;
use kernscope_render::bench::interval;
use kernscope_render::csv::{Table, inert};
use kernscope_render::{Page, figure, words};
use unicode_width::UnicodeWidthStr;

use super::{bounds, tally};
use crate::render::without_kokkos_words;

pub const MIN_SHARE: f64 = 0.005;
const TOP: usize = 15;
const FIGURES_WIDTH: usize = 70;
const WHOLE_PATH_WIDTH: usize = 300;

#[derive(Clone, Copy)]
pub struct Layout {
    pub top: Option<usize>,
    pub name_width: usize,
}

pub fn name_width(page: &Page) -> usize {
    page.width - FIGURES_WIDTH
}

pub fn tables(page: &mut Page, diff: &RunDiff, layout: Layout, limits: [f64; 2]) {
    for (kind, title) in [
        (Kind::Total, "Totals"),
        (Kind::Kernel, "Kernels"),
        (Kind::Transfer, "Transfers"),
        (Kind::RangeDevice, "Ranges on the device"),
        (Kind::RangeHost, "Ranges on the host"),
    ] {
        let mut rows: Vec<_> = diff.rows.iter().filter(|row| row.kind == kind).collect();
        if rows.is_empty() {
            continue;
        }
        let remark = match kind {
            Kind::Total => {
                format!("{} before, {} after", counted(diff.runs[0] as u64, "run"), diff.runs[1])
            }
            _ => keep_first(&mut rows, layout.top.unwrap_or(TOP)),
        };
        page.heading(title, &format!("({remark})"));
        table(page, &rows, layout.name_width);
    }
    let verdict = match diff.outcome {
        Outcome::Slower => "Something is slower",
        Outcome::Faster => "Something is faster, and nothing is shown to be slower",
        Outcome::Same | Outcome::Added => "Nothing is shown to be slower or faster",
        Outcome::Missing => "Work is missing",
        Outcome::Inconclusive | Outcome::Incomparable => "Inconclusive",
    };
    let [threshold, min_share] = limits.map(percent);
    let mut text = format!(
        "{verdict}. Same is within {threshold}, and negligible is under {min_share} of the run."
    );
    let is_open = |row: &Row| row.outcome == Change::Inconclusive && row.ratio.is_some();
    if diff.outcome == Outcome::Inconclusive && diff.rows.iter().any(is_open) {
        text += " To narrow the intervals, give a folder of more runs for each side.";
    }
    page.blank();
    page.paragraph("", &text);
}

/// Keeps those of most interest, and says what all of them came to.
fn keep_first(rows: &mut Vec<&Row>, most: usize) -> String {
    let mut counts = tally(rows.iter().map(|row| row.outcome));
    if rows.len() > most {
        counts += &format!("; {} not listed", count((rows.len() - most) as u64));
        rows.sort_by_key(|row| Reverse(row.outcome.max(Change::Same)));
        rows.truncate(most);
        rows.sort_by_key(|row| Reverse(row.change_ns.unsigned_abs()));
    }
    counts
}

fn name(row: &Row) -> String {
    let path = row.path.as_ref().map(|path| path.iter().map(|it| without_kokkos_words(it)));
    path.map_or_else(|| row.name.clone(), |path| Vec::from_iter(path).join(" / "))
}

fn table(page: &mut Page, rows: &[&Row], name_width: usize) {
    let time = |side: Option<Amount>| Some(duration(side?.total_ns));
    let calls = |side: Option<Amount>| {
        let calls = side?.calls?;
        Some(if calls.fract() == 0.0 { count(calls as u64) } else { format!("{calls:.1}") })
    };
    let is_telling = |ratio: &Ratio| ratio.high / ratio.low < 100.0;
    let columns = [
        words("name", |row: &&Row| shortened(&name(row), name_width).into()),
        figure("calls", |row: &&Row| calls(row.after.or(row.before))),
        figure("before", |row: &&Row| time(row.before)),
        figure("after", |row: &&Row| time(row.after)),
        figure("change", |row: &&Row| {
            let sign = ["-", "", "+"][(row.change_ns.signum() + 1) as usize];
            Some(format!("{sign}{}", duration(Nanos(row.change_ns.unsigned_abs()))))
        }),
        figure("ratio", |row: &&Row| Some(format!("{:.3}", row.ratio?.value))),
        figure("interval", |row: &&Row| interval(&row.ratio.filter(is_telling)?)),
        words("verdict", |row: &&Row| row.outcome.to_string()),
    ];
    let per_call = |row: &Row| {
        let (each, before) = (row.per_call?, calls(row.before)?);
        let within = interval(&each).map(|it| format!(" ({it})")).unwrap_or_default();
        Some(format!(
            "Calls before: {before}. A call takes {:.3} times as long{within}.",
            each.value
        ))
    };
    page.table_with_notes(&columns, rows, |row| {
        // Cut short, a path may lose all that tells it from the next.
        let path = Some(name(row)).filter(|name| row.path.is_some() && name.width() > name_width);
        let path = path.map(|name| shortened(&name, WHOLE_PATH_WIDTH).into_owned());
        let per_call = per_call(row).filter(|_| row.outcome != Change::Negligible);
        path.into_iter().chain(per_call).reduce(|path, per_call| format!("{path}. {per_call}"))
    });
}

pub fn csv(diff: &RunDiff) -> io::Result<()> {
    let titles = "kind name calls_before calls_after before_ns after_ns change_ns ratio low high \
                  per_call per_call_low per_call_high verdict symbol";
    Table::new(io::stdout(), titles)?.all(diff.rows.iter().map(|row| {
        let sides = [row.before, row.after];
        (
            row.kind,
            inert(&row.name),
            sides.map(|side| side?.calls.map(|calls| calls.to_string())),
            sides.map(|side| side.map(|side| side.total_ns)),
            row.change_ns,
            bounds(row.ratio),
            bounds(row.per_call),
            row.outcome,
            row.symbol.as_deref().map(inert),
        )
    }))
}
