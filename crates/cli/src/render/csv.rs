//! One view of a report as CSV. An absent figure is an empty cell.

use std::borrow::Cow;
use std::io::{self, Write};

use kernscope_analysis::{Report, printable};
use serde::Serialize;

use super::sections::{cause, extent};
use crate::arguments::View;

/// A spreadsheet would run text that starts like a formula, unless an apostrophe comes first.
pub fn inert(text: &str) -> Cow<'_, str> {
    match printable(text) {
        text if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}").into(),
        text => text,
    }
}

pub struct Table<W: Write>(csv::Writer<W>);

impl<W: Write> Table<W> {
    /// `titles` are separated by spaces.
    pub fn new(out: W, titles: &str) -> io::Result<Self> {
        let mut table = Self(csv::WriterBuilder::new().has_headers(false).from_writer(out));
        table.row(titles.split_whitespace().collect::<Vec<_>>())?;
        Ok(table)
    }

    pub fn row(&mut self, cells: impl Serialize) -> io::Result<()> {
        self.0.serialize(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    pub fn all<T: Serialize>(mut self, mut rows: impl Iterator<Item = T>) -> io::Result<()> {
        rows.try_for_each(|row| self.row(row))?;
        self.finish()
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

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
        View::Summary | View::Kernels | View::Trace => kernels(report, out),
    }
}

fn kernels(report: &Report, out: impl Write) -> io::Result<()> {
    let titles = "name calls total_ns share median_ns min_ns max_ns p99_ns untimed \
                  grid grid_unit block registers static_shared_bytes dynamic_shared_bytes local_bytes_per_thread \
                  device host pid rank stream symbol";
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
            row.device,
            process,
            row.stream,
            inert(&row.symbol),
        )
    }))
}
