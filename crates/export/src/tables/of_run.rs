//! The small tables that describe a whole run.

use std::collections::BTreeSet;

use arrow_array::RecordBatch;
use foldhash::HashMap;
use kernscope_analysis::events::Events;
use kernscope_analysis::{Figure, KernelRow, Report};
use kernscope_format::OpKind;

use super::Wanted;
use super::columns::Columns;
use crate::word;

pub struct Reader<'a> {
    /// Absent for a table with no rows.
    pub events: Option<&'a Events>,
    pub wanted: Wanted<'a>,
}

impl<'a> Reader<'a> {
    pub fn summary(self) -> RecordBatch {
        let operations = self.events.iter().flat_map(|events| &events.operations().all);
        let kernels = operations.filter(|it| it.kind == OpKind::Kernel);
        let names: HashMap<_, _> = kernels.map(|it| (it.symbol_text(), &*it.name)).collect();
        let mut table = self.of_report(|report| &report.kernels);
        // The report's own name may be a label, and depends on what is selected.
        table.add("name", |it| names[&it.symbol].to_owned());
        table.add("label", |it| it.labels.first().cloned());
        table.add("calls", |it| it.calls);
        table.add("total_ns", |it| it.min_ns.and(Some(it.total_ns)));
        table.add("total_ns_low", |it| Some(it.sampled?.total_ns.low));
        table.add("total_ns_high", |it| Some(it.sampled?.total_ns.high));
        table.add("share", |it| it.min_ns.and(it.share));
        table.add("median_ns", |it| it.median_ns);
        table.add("min_ns", |it| it.min_ns);
        table.add("max_ns", |it| it.max_ns);
        table.add("p99_ns", |it| it.p99_ns);
        table.add("untimed", |it| it.untimed);
        table.add("replayed", |it| it.replayed);
        table.add("theoretical_occupancy_percent", |it| Some(it.occupancy?.theoretical_percent));
        for figure in Figure::ALL {
            let estimate = |it: &KernelRow| it.counters.as_ref()?.get(figure);
            table.add(figure.key(), |it| Some(estimate(it)?.value));
            table.add(&format!("{}_low", figure.key()), |it| Some(estimate(it)?.low));
            table.add(&format!("{}_high", figure.key()), |it| Some(estimate(it)?.high));
        }
        table.add("counters_missing", |it| it.counters_missing.map(word));
        table.add("verdict", |it| it.verdict.as_ref().map(|it| word(it.kind)));
        table.add("symbol", |it| it.symbol.clone());
        table.finish()
    }

    pub fn shapes(self) -> RecordBatch {
        let of_selected = |events: &'a Events| {
            let operations = events.operations();
            let places = events.processes.iter().flat_map(|&process| &operations.of_op[process]);
            BTreeSet::from_iter(places).into_iter().map(|&it| (it, &operations.all[it as usize]))
        };
        let all = self.events.into_iter().flat_map(of_selected);
        let rows: Vec<_> = all.filter(|(_, it)| it.kind == OpKind::Kernel).collect();
        let mut table = Columns::new(&rows, self.wanted);
        table.add("shape_id", |it| it.0);
        table.add("name", |it| it.1.name.to_string());
        table.add("grid_unit", |it| word(it.1.shape.grid_unit));
        for (axis, letter) in "xyz".char_indices() {
            table.add(&format!("grid_{letter}"), |it| it.1.shape.grid[axis]);
        }
        for (axis, letter) in "xyz".char_indices() {
            table.add(&format!("block_{letter}"), |it| Some(u64::from(it.1.shape.block?[axis])));
        }
        let amount = |it: Option<u32>| it.map(u64::from);
        table.add("registers", |it| amount(it.1.shape.registers));
        table.add("static_shared_bytes", |it| amount(it.1.shape.static_shared_bytes));
        table.add("dynamic_shared_bytes", |it| amount(it.1.shape.dynamic_shared_bytes));
        table.add("local_bytes_per_thread", |it| amount(it.1.shape.local_bytes_per_thread));
        table.finish()
    }

    pub fn processes(self) -> RecordBatch {
        let mut table = self.of_report(|report| &report.processes);
        table.add("host", |it| it.host.clone());
        table.add("pid", |it| it.pid);
        table.add("rank", |it| it.rank);
        table.add("program", |it| it.program.clone());
        table.finish()
    }

    pub fn devices(self) -> RecordBatch {
        let mut table = self.of_report(|report| &report.devices);
        table.add("device", |it| it.index as u32);
        table.add("name", |it| it.name.clone());
        table.add("host", |it| it.host.clone());
        table.add("start_ns", |it| it.start_ns);
        table.add("span_ns", |it| it.span_ns);
        table.add("busy_ns", |it| it.busy_ns);
        table.add("kernels", |it| it.kernels);
        table.add("transfers", |it| it.transfers);
        table.add("peak_memory_bytes", |it| it.peak_memory_bytes);
        table.add("peak_bytes_per_second", |it| it.sampling.as_ref()?.peak_bytes_per_second);
        table.add("clock_offset_ns", |it| Some(it.sampling.as_ref()?.clock_offset_ns));
        table.finish()
    }

    pub fn notices(self) -> RecordBatch {
        let mut table = self.of_report(|report| &report.notices);
        table.add("kind", |it| word(it.kind));
        table.add("message", |it| it.message.clone());
        table.add("incomplete", |it| it.kind.means_incomplete());
        table.finish()
    }

    fn of_report<R>(&self, rows: impl Fn(&'a Report) -> &'a [R]) -> Columns<'a, R> {
        Columns::new(self.events.map_or(&[], |events| rows(events.report())), self.wanted)
    }
}
