//! The parts of a report, as a table.

use std::path::Path;

use kernscope_analysis::units::{bandwidth, bytes, count, counted, duration, moment, percent};
use kernscope_analysis::{
    CallRow, Cause, DeviceRow, GapRow, Grouping, KernelRow, Report, Shape, TransferRow, shortened,
    transfer_label,
};
use kernscope_format::{CallClass, GridUnit, Nanos, NoticeKind};
use kernscope_render::report::{completeness, kernels, time, unlisted};
use kernscope_render::{Page, figure, words};

use super::counters;
use crate::arguments::View;

const MOST_FINDINGS_IN_SUMMARY: usize = 4;

pub fn write(page: &mut Page, report: &Report, view: View, grouping: Grouping) {
    let shows = |part| view == part || view == View::Summary;
    if view == View::Summary {
        report.devices.iter().for_each(|row| device(page, report, row));
        findings(page, report);
    }
    if shows(View::Kernels) {
        let hint = if view == View::Summary { "; `--view kernels` lists them" } else { "" };
        kernels(page, report, |row| identity(report, row, grouping), hint);
    }
    if view == View::Kernels && !report.completeness.has_work() && report.tree_ranks > 0 {
        page.line("Kokkos's kernels on the host are ranges, which `--view tree` lists.");
    }
    if shows(View::Counters) && counters::exist(report) {
        counters::write(page, report, grouping, view == View::Summary);
    }
    if view == View::Summary {
        crate::source::hottest(page, report);
    }
    if view == View::Counters {
        unlisted(page, report, "");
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
    let (span, start, end) = (duration(device.span_ns), device.start_ns, device.end_ns);
    let (busy, idle) = (part(device.busy_ns), part(device.idle_ns));
    let seen = if report.windows.is_some() { "seen in windows " } else { "" };
    page.paragraph(
        "  ",
        &format!(
            "Busy {busy} and idle {idle} of a {span} span, {seen}from {} to {}.",
            moment(start),
            moment(end)
        ),
    );

    let (summed, running) = (duration(device.kernel_total_ns), duration(device.kernel_busy_ns));
    let overlap =
        if summed == running { String::new() } else { format!(", overlapping into {running}") };
    let memory = match (device.peak_memory_bytes, device.peak_managed_bytes) {
        (None, None)
            if report.notices.iter().any(|it| it.kind == NoticeKind::Trimmed)
                || report.windows.is_some() =>
        {
            "Its peak memory needs a whole run".into()
        }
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

pub fn where_stored(page: &mut Page, directory: &Path) {
    let path = directory.to_string_lossy();
    let path = if path.starts_with('-') { format!("./{path}") } else { path.into_owned() };
    page.line(&format!("For more: kernscope report {}", shell_words::quote(&path)));
}
