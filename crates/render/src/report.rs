//! The parts of a run's report that both the command and Python print.

use kernscope_analysis::units::{count, counted, duration, percent};
use kernscope_analysis::{KernelRow, Limiter, Occupancy, Report, Sampled, Windows};
use kernscope_format::{Nanos, Process, Run};

use crate::page::{Page, figure, words};

/// What the kernel table's figures take, with ten million calls.
const FIGURES_WIDTH: usize = 60;
/// With it, the figures are as wide as those of the counters. A margin takes as much.
const OCCUPANCY_WIDTH: usize = 6;

pub fn name_width(page: &Page, run: &Run) -> usize {
    let is_wider = |process: &Process| {
        process.sampling.is_some() || process.devices.values().any(|it| it.limits.is_some())
    };
    let has_occupancy = run.processes.iter().any(is_wider);
    let is_sampled =
        run.processes.iter().flat_map(|it| &it.launch).any(|it| it.capture.sample.is_some());
    page.width
        - FIGURES_WIDTH
        - OCCUPANCY_WIDTH * (usize::from(has_occupancy) + usize::from(is_sampled))
}

pub fn time(nanos: impl Into<Option<Nanos>>) -> Option<String> {
    nanos.into().map(|nanos| duration(nanos).replace(' ', ""))
}

/// `hint` says how to list the kernels that are left out.
pub fn kernels(
    page: &mut Page,
    report: &Report,
    note: impl Fn(&KernelRow) -> Option<String>,
    hint: &str,
) {
    let rows = &report.kernels;
    if rows.is_empty() && report.unlisted_kernels == 0 {
        if report.devices.iter().any(|device| device.kernels > 0) {
            page.heading("Kernels", "(none matches --kernel)");
        }
        return;
    }
    let all = duration(report.kernel_total_ns);
    page.heading("Kernels", &format!("(share is of the {all} that all kernels sum to)"));
    let mut columns = vec![
        words("name", |row: &KernelRow| row.name.clone()),
        figure("calls", |row: &KernelRow| Some(count(row.calls))),
        figure("total", |row: &KernelRow| time(row.min_ns.and(Some(row.total_ns)))),
        figure("share", |row: &KernelRow| row.min_ns.and(row.share).map(percent)),
        figure("median", |row: &KernelRow| time(row.median_ns)),
        figure("min", |row: &KernelRow| time(row.min_ns)),
        figure("max", |row: &KernelRow| time(row.max_ns)),
        figure("p99", |row: &KernelRow| time(row.p99_ns)),
    ];
    if report.windows.is_some_and(Windows::is_sampled) {
        let margin = |it: Sampled| {
            format!("{:.0}%", (100.0 * it.total_ns.margin() / it.total_ns.value).ceil())
        };
        columns.insert(3, figure("±", move |row: &KernelRow| row.sampled.map(margin)));
    }
    let has_occupancy = rows.iter().any(|row| row.occupancy.is_some());
    if has_occupancy {
        columns.push(figure("occ", |row: &KernelRow| row.occupancy.map(occupancy)));
    }
    if rows.iter().any(|row| row.untimed > 0) {
        columns.push(figure("untimed", |row: &KernelRow| Some(count(row.untimed))));
    }
    page.table_with_notes(&columns, rows, note);
    unlisted(page, report, hint);
    if has_occupancy {
        page.line("occ is theoretical occupancy, limited by (r)egisters, (s)hared memory or (b)lock size.");
    }
}

fn occupancy(occupancy: Occupancy) -> String {
    let letter = match occupancy.limiter {
        _ if occupancy.theoretical_percent >= 99.5 => "",
        Limiter::Registers => "r",
        Limiter::SharedMemory => "s",
        Limiter::Warps | Limiter::Blocks => "b",
    };
    format!("{:.0}%{letter}", occupancy.theoretical_percent)
}

pub fn unlisted(page: &mut Page, report: &Report, hint: &str) {
    if report.unlisted_kernels > 0 {
        let (more, total) =
            (count(report.unlisted_kernels as u64), duration(report.unlisted_kernel_ns));
        page.line(&format!("and {more} more with {total}{hint}"));
    }
}

pub fn completeness(page: &mut Page, report: &Report) {
    let counts = &report.completeness;
    let verdict = match (counts.complete, counts.has_work()) {
        (true, false) => "No device work:",
        (true, true) => "Complete:",
        (false, _) => "INCOMPLETE:",
    };
    let [timed, untimed, dropped, unfinished] =
        [counts.timed, counts.untimed, counts.dropped, counts.unfinished].map(count);
    let processes = counted(report.processes.len() as u64, "process");
    page.heading(verdict, &format!("{timed} timed, {untimed} untimed, {dropped} dropped, {unfinished} unfinished, in {processes}."));
    report.notices.iter().for_each(|notice| page.paragraph("! ", &notice.message));
}
