//! One view of a report as CSV.

use std::io::{self, Write};

use kernscope_analysis::Report;
use kernscope_render::csv::{Table, inert};

use super::sections::{cause, extent};
use crate::arguments::View;

pub fn write(report: &Report, view: View, out: impl Write) -> io::Result<()> {
    match view {
        View::Transfers => {
            Table::new(out, "kind pageable calls untimed bytes total_ns bytes_per_second")?
                .all(report.transfers.iter())
        }
        View::Gaps => Table::new(out, "device start_ns duration_ns before after cause")?.all(
            report.gaps.iter().map(|gap| {
                (
                    gap.device,
                    gap.start_ns,
                    gap.duration_ns,
                    inert(&gap.before),
                    inert(&gap.after),
                    inert(&cause(&gap.cause)).into_owned(),
                )
            }),
        ),
        View::Calls => Table::new(out, "name class calls total_ns max_ns")?.all(
            report
                .host_calls
                .iter()
                .map(|row| (inert(&row.name), row.class, row.calls, row.total_ns, row.max_ns)),
        ),
        View::Tree => super::tree::csv(report, out),
        View::Counters => super::counters::csv(report, out),
        View::Summary | View::Kernels | View::Trace => kernels(report, out),
    }
}

fn kernels(report: &Report, out: impl Write) -> io::Result<()> {
    let titles = "name calls total_ns share median_ns min_ns max_ns p99_ns untimed \
                  grid grid_unit block registers static_shared_bytes dynamic_shared_bytes local_bytes_per_thread \
                  theoretical_occupancy_percent occupancy_limiter replayed device host pid rank stream \
                  calls_low calls_high total_ns_low total_ns_high share_low share_high symbol";
    Table::new(out, titles)?.all(report.kernels.iter().map(|row| {
        let (shape, process) = (row.shape, row.process.map(|index| &report.processes[index]));
        let times = (row.total_ns, row.share, row.median_ns, row.min_ns, row.max_ns, row.p99_ns);
        let sizes = (
            shape.map(|s| extent(s.grid)),
            shape.map(|s| s.grid_unit),
            shape.and_then(|s| s.block).map(extent),
        );
        let resources = shape.map_or([None; 4], |s| {
            [s.registers, s.static_shared_bytes, s.dynamic_shared_bytes, s.local_bytes_per_thread]
        });
        let process =
            (process.map(|p| inert(&p.host)), process.map(|p| p.pid), process.and_then(|p| p.rank));
        (
            inert(&row.name),
            row.calls,
            times,
            row.untimed,
            sizes,
            resources,
            (
                row.occupancy.map(|it| it.theoretical_percent),
                row.occupancy.map(|it| it.limiter),
                row.replayed,
            ),
            row.device,
            process,
            row.stream,
            row.sampled.map_or([[None; 2]; 3], |it| {
                [it.calls, it.total_ns, it.share].map(|it| [Some(it.low), Some(it.high)])
            }),
            inert(&row.symbol),
        )
    }))
}
