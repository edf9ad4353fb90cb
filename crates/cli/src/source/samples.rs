//! Single samples with their context, which AMD's GPUs give.

use std::collections::HashSet;

use kernscope_analysis::hotspots::{Single, singles};
use kernscope_analysis::units::count;
use kernscope_analysis::{Selection, SelectionError};
use kernscope_format::{Place, Run};
use kernscope_render::{Page, figure, words};

use super::Kernel;

/// A table has the first so many of each kernel's.
const MOST_LISTED: usize = 50;

pub fn add(
    run: &Run,
    selection: &Selection,
    kernels: &mut [Kernel],
    is_table: bool,
) -> Result<(), SelectionError> {
    let wanted: HashSet<_> = kernels.iter().map(|kernel| kernel.spots.symbol.as_str()).collect();
    let mut found =
        singles(run, selection, &wanted, if is_table { MOST_LISTED } else { usize::MAX })?;
    kernels
        .iter_mut()
        .for_each(|it| it.single_samples = found.remove(&it.spots.symbol).unwrap_or_default());
    Ok(())
}

pub fn write(page: &mut Page, kernel: &Kernel) {
    let listed = &kernel.single_samples;
    if listed.is_empty() {
        return;
    }
    let place = |of: fn(Place) -> u8| move |it: &Single| Some(of(it.place).to_string());
    let columns = [
        figure("time", |it: &Single| Some(format!("{:.6}s", it.time_ns as f64 / 1e9))),
        figure("device", |it: &Single| it.device.map(|device| device.to_string())),
        figure("dispatch", |it: &Single| Some(it.dispatch.to_string())),
        figure("die", place(|it| it.die)),
        figure("engine", place(|it| it.engine)),
        figure("array", place(|it| it.array)),
        figure("unit", place(|it| it.unit)),
        figure("SIMD", place(|it| it.simd)),
        figure("wave", place(|it| it.wave)),
        figure("at", |it: &Single| Some(format!("{:#06x}", it.offset))),
        words("stall", |it: &Single| it.stall.clone()),
    ];
    page.blank();
    page.table(&columns, listed);
    if let more @ 1.. = kernel.spots.samples.saturating_sub(listed.len() as u64) {
        page.line(&format!("and {} more; `--format json` has all", count(more)));
    }
}
