//! The parts of a report, as a table.

use std::path::Path;

use kernscope_analysis::units::{bandwidth, bytes, count, counted, duration, moment, percent};
use kernscope_analysis::{
    CallRow, Cause, DeviceRow, GapRow, Grouping, KernelRow, Limiter, Occupancy, Report, Shape,
    TransferRow, shortened, transfer_label,
};
use kernscope_format::{CallClass, GridUnit, Nanos, Process, Run};
use kernscope_render::{Page, figure, words};

use super::counters;
use crate::arguments::View;

/// What the kernel table's figures take, with ten million calls.
const FIGURES_WIDTH: usize = 60;
/// With it, the figures are as wide as those of the counters.
const OCCUPANCY_WIDTH: usize = 6;
const MOST_FINDINGS_IN_SUMMARY: usize = 4;

pub fn name_width(page: &Page, run: &Run) -> usize {
    let is_wider = |process: &Process| {
        process.sampling.is_some() || process.devices.values().any(|it| it.limits.is_some())
    };
    let has_occupancy = run.processes.iter().any(is_wider);
    page.width - FIGURES_WIDTH - if has_occupancy { OCCUPANCY_WIDTH } else { 0 }
}

pub fn write(page: &mut Page, report: &Report, view: View, grouping: Grouping) {
    let shows = |part| view == part || view == View::Summary;
    if view == View::Summary {
        report.devices.iter().for_each(|row| device(page, report, row));
        findings(page, report);
    }
    if shows(View::Kernels) {
        kernels(page, report, grouping, view);
    }
    if shows(View::Counters) && counters::exist(report) {
        counters::write(page, report, grouping, view == View::Summary);
    }
    if view == View::Summary {
        crate::source::hottest(page, report);
    }
    if view == View::Counters {
        unlisted(page, report, view);
        counters::sampling(page, report);
    }
    if shows(View::Tree) {
        super::tree::write(page, report, view == View::Summary);
    }
    if shows(View::Transfers) && !report.transfers.is_empty() {
        transfers(page, &report.transfers);
    }
    if shows(View::Gaps) && !report.gaps.is_empty() {
        gaps(page, report);
    }
    if view == View::Calls {
        calls(page, &report.host_calls);
    }
    completeness(page, report);
}

pub fn time(nanos: impl Into<Option<Nanos>>) -> Option<String> {
    nanos.into().map(|nanos| duration(nanos).replace(' ', ""))
}

fn device(page: &mut Page, report: &Report, device: &DeviceRow) {
    let has_other_hosts = report.devices.iter().any(|other| other.host != device.host);
    let host = if has_other_hosts { format!(" on {}", device.host) } else { String::new() };
    page.heading(
        &shortened(&format!("Device {}: {}{host}", device.index, device.name), page.width),
        "",
    );
    let part = |time: Nanos| {
        format!(
            "{} ({})",
            duration(time),
            time.share_of(device.span_ns).map_or("-".into(), percent)
        )
    };
    let (span, start, end) =
        (duration(device.span_ns), device.start_ns, device.start_ns + device.span_ns);
    let (busy, idle) = (part(device.busy_ns), part(device.idle_ns));
    page.paragraph(
        "  ",
        &format!(
            "Busy {busy} and idle {idle} of a {span} span, from {} to {}.",
            moment(start),
            moment(end)
        ),
    );

    let (summed, running) = (duration(device.kernel_total_ns), duration(device.kernel_busy_ns));
    let overlap =
        if summed == running { String::new() } else { format!(", overlapping into {running}") };
    let memory = match (device.peak_memory_bytes, device.peak_managed_bytes) {
        (None, None) => "No allocation was seen".into(),
        (Some(own), None) => format!("Peak memory {}", bytes(own)),
        (None, Some(managed)) => format!("Peak memory {}, all managed", bytes(managed)),
        (Some(own), Some(managed)) => {
            format!("Peak memory {}, and {} managed", bytes(own), bytes(managed))
        }
    };
    let (kernels, transfers) =
        (counted(device.kernels, "kernel"), counted(device.transfers, "transfer"));
    page.paragraph(
        "  ",
        &format!("{kernels} ({summed} summed{overlap}) and {transfers}. {memory}."),
    );
    if let Some(it) = device.collectives {
        let (all, hidden) =
            (duration(it.overlapped_ns + it.exposed_ns), duration(it.overlapped_ns));
        page.paragraph("  ", &format!("Collectives ran for {all}: {hidden} overlapped with other kernels, and {} exposed.", part(it.exposed_ns)));
    }
}

fn findings(page: &mut Page, report: &Report) {
    for (index, finding) in report.findings.iter().take(MOST_FINDINGS_IN_SUMMARY).enumerate() {
        if index == 0 {
            page.blank();
        }
        let device = if report.devices.len() > 1 {
            format!("Device {}: ", finding.device)
        } else {
            String::new()
        };
        page.paragraph("> ", &format!("{device}{}", finding.message));
    }
}

fn kernels(page: &mut Page, report: &Report, grouping: Grouping, view: View) {
    let rows = &report.kernels;
    if rows.is_empty() && report.unlisted_kernels == 0 {
        if report.devices.iter().any(|device| device.kernels > 0) {
            page.heading("Kernels", "(none matches --kernel)");
        }
        return;
    }
    let all = duration(report.devices.iter().map(|device| device.kernel_total_ns).sum());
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
    let has_occupancy = rows.iter().any(|row| row.occupancy.is_some());
    if has_occupancy {
        columns.push(figure("occ", |row: &KernelRow| row.occupancy.map(occupancy)));
    }
    if rows.iter().any(|row| row.untimed > 0) {
        columns.push(figure("untimed", |row: &KernelRow| Some(count(row.untimed))));
    }
    page.table_with_notes(&columns, rows, |row| identity(report, row, grouping));
    unlisted(page, report, view);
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

/// What tells a row from the others of its name.
pub fn identity(report: &Report, row: &KernelRow, grouping: Grouping) -> Option<String> {
    let process = row.process.map(|index| &report.processes[index]);
    let parts = [
        process.map(|process| format!("{} (pid {})", process.program, process.pid)),
        process.and_then(|process| process.rank).map(|rank| format!("rank {rank}")),
        row.device.map(|device| format!("device {device}")),
        row.stream.map(|stream| format!("stream {stream}")),
        row.shape.filter(|_| grouping.shape).map(shape),
    ];
    parts.into_iter().flatten().reduce(|a, b| format!("{a}, {b}"))
}

fn unlisted(page: &mut Page, report: &Report, view: View) {
    if report.unlisted_kernels > 0 {
        let (more, total) =
            (count(report.unlisted_kernels as u64), duration(report.unlisted_kernel_ns));
        let hint = if view == View::Summary { "; `--view kernels` lists them" } else { "" };
        page.line(&format!("and {more} more with {total}{hint}"));
    }
}

pub fn extent<T: ToString + PartialEq + From<u8>>(sizes: [T; 3]) -> String {
    let used = sizes.iter().rposition(|size| *size != T::from(1)).unwrap_or(0);
    sizes[..=used].iter().map(T::to_string).collect::<Vec<_>>().join("x")
}

fn shape(shape: Shape) -> String {
    let (grid, block) = match shape.grid_unit {
        GridUnit::Blocks => ("grid", "block"),
        GridUnit::Threads => ("global", "local"),
    };
    let memory = |amount: Option<u32>, kind| {
        amount.filter(|&amount| amount > 0).map(|amount| format!("{} {kind}", bytes(amount.into())))
    };
    let parts = [
        Some(format!("{grid} {}", extent(shape.grid))),
        shape.block.map(|sizes| format!("{block} {}", extent(sizes))),
        shape.registers.map(|registers| counted(registers.into(), "register")),
        memory(shape.static_shared_bytes, "static shared"),
        memory(shape.dynamic_shared_bytes, "dynamic shared"),
        memory(shape.local_bytes_per_thread, "local a thread"),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn transfers(page: &mut Page, rows: &[TransferRow]) {
    page.heading("Transfers", "");
    let columns = [
        words("kind", |row: &TransferRow| transfer_label(row.kind, row.pageable)),
        figure("calls", |row: &TransferRow| Some(count(row.calls))),
        figure("size", |row: &TransferRow| (row.calls > 0).then(|| bytes(row.bytes))),
        figure("total", |row: &TransferRow| time((row.calls > 0).then_some(row.total_ns))),
        figure("bandwidth", |row: &TransferRow| row.bytes_per_second.map(bandwidth)),
    ];
    page.table(&columns, rows);
}

pub fn cause(cause: &Cause) -> String {
    match cause {
        Cause::Queued => "on the device's side: the next work was queued already".into(),
        Cause::Call { name, calls: 1, overlap_ns, .. } => {
            format!("{name} for {}", duration(*overlap_ns))
        }
        Cause::Call { name, calls, overlap_ns, .. } => {
            format!("{name} for {}, in {}", duration(*overlap_ns), counted(*calls, "call"))
        }
        Cause::HostCode { wait: Some(wait) } => {
            format!("host code, after {wait} drained the device")
        }
        Cause::HostCode { wait: None } => "host code".into(),
        Cause::Unknown => "not known: the next work has no recorded launch".into(),
    }
}

fn gaps(page: &mut Page, report: &Report) {
    page.heading("Longest idle gaps", "");
    let mut columns = vec![
        figure("at", |gap: &GapRow| Some(moment(gap.start_ns).replace(' ', ""))),
        figure("idle", |gap: &GapRow| time(gap.duration_ns)),
        words("cause", |gap: &GapRow| cause(&gap.cause)),
    ];
    if report.devices.len() > 1 {
        columns.insert(0, figure("device", |gap: &GapRow| Some(gap.device.to_string())));
    }
    page.table_with_notes(&columns, &report.gaps, |gap| {
        Some(format!("from {} to {}", gap.before, gap.after))
    });
}

fn calls(page: &mut Page, rows: &[CallRow]) {
    page.heading("Host calls", "(summed over threads; some loads lie within other calls)");
    let class = |row: &CallRow| match row.class {
        CallClass::Launch => "launch",
        CallClass::BlockingCopy => "blocking copy",
        CallClass::Wait => "wait",
        CallClass::Allocation => "allocation",
        CallClass::Load => "load",
        CallClass::Profiler => "profiler",
        CallClass::Other => "other",
    };
    let columns = [
        words("name", |row: &CallRow| row.name.clone()),
        words("kind", |row| class(row).into()),
        figure("calls", |row: &CallRow| Some(count(row.calls))),
        figure("total", |row: &CallRow| time(row.total_ns)),
        figure("max", |row: &CallRow| time(row.max_ns)),
    ];
    page.table(&columns, rows);
}

fn completeness(page: &mut Page, report: &Report) {
    let counts = &report.completeness;
    let verdict = match (counts.complete, counts.timed + counts.replayed) {
        (true, 0) => "No device work:",
        (true, _) => "Complete:",
        (false, _) => "INCOMPLETE:",
    };
    let [timed, untimed, dropped, unfinished] =
        [counts.timed, counts.untimed, counts.dropped, counts.unfinished].map(count);
    let processes = counted(report.processes.len() as u64, "process");
    page.heading(verdict, &format!("{timed} timed, {untimed} untimed, {dropped} dropped, {unfinished} unfinished, in {processes}."));
    report.notices.iter().for_each(|notice| page.paragraph("! ", &notice.message));
}

pub fn where_stored(page: &mut Page, directory: &Path) {
    let path = directory.to_string_lossy();
    let path = if path.starts_with('-') { format!("./{path}") } else { path.into_owned() };
    page.line(&format!("For more: kernscope report {}", shell_words::quote(&path)));
}
