//! Attribution, from a run directory to a report.

mod disturbed;
mod generated;
mod gpu;
mod recordings;

use kernscope_analysis::{Estimate, Figure, KernelRow, Report, Selection};
use kernscope_format::*;

/// The H200's, in bytes a nanosecond.
const PEAK: f64 = 4814.304;
const PERIOD: u64 = 500_000;

struct Execution {
    symbol: String,
    kind: OpKind,
    blocks: u64,
    stream: u32,
    start: u64,
    end: u64,
}

/// A program's work on one device, and a sampler's view of it.
#[derive(Default)]
struct Recording {
    work: Vec<Execution>,
    samples: Vec<Sample>,
}

impl Recording {
    fn report(&self) -> Report {
        self.report_of(&Selection::default())
    }

    fn report_of(&self, selection: &Selection) -> Report {
        let directory = tempfile::tempdir().unwrap();
        let write = |pid, mut batch: Batch| {
            let peak_bytes_per_second = Some((PEAK * 1e9) as u64);
            let device = Device { key: "gpu".into(), peak_bytes_per_second, ..Device::default() };
            batch.notes.push(Note::Device(device));
            let identity = Identity { pid, ..Identity::default() };
            Writer::new(directory.path().into(), identity).write(&mut batch).unwrap();
        };
        let mut catalog = Catalog::default();
        let work = self.work.iter().map(|it| {
            let name = catalog.name(it.symbol.as_bytes());
            Work {
                start: Time(it.start),
                duration: Nanos(it.end - it.start),
                op: catalog.op(Op {
                    kind: it.kind,
                    name,
                    grid: [it.blocks, 1, 1],
                    ..Op::default()
                }),
                queue: catalog.queue(Queue { stream: it.stream, ..Queue::default() }),
                ..Work::default()
            }
        });
        write(
            1,
            Batch { work: work.collect(), definitions: catalog.take_new(), ..Batch::default() },
        );
        let sampling = Sampling { period: Nanos(PERIOD), counters: Counter::ALL.into() };
        let (notes, samples) = (vec![Note::Sampling(sampling)], self.samples.clone());
        write(2, Batch { notes, samples, ..Batch::default() });
        let run = Run::open(directory.path()).unwrap();
        Report::new(&run, selection, &Identity::default()).unwrap()
    }
}

fn kernel<'a>(report: &'a Report, name: &str) -> &'a KernelRow {
    report.kernels.iter().find(|row| row.name == name).expect(name)
}

fn figure(row: &KernelRow, figure: Figure) -> Option<Estimate> {
    row.counters.as_ref()?.get(figure)
}

fn holds(estimate: Estimate, truth: f64) -> bool {
    estimate.low <= truth && truth <= estimate.high
}

fn share_true(all: &[bool]) -> f64 {
    all.iter().filter(|&&it| it).count() as f64 / all.len() as f64
}

#[track_caller]
fn assert_near(row: &KernelRow, which: Figure, truth: f64, tolerance: f64) {
    let estimate = figure(row, which).unwrap_or_else(|| panic!("{row:?}"));
    assert!((estimate.value - truth).abs() <= tolerance, "{} {which:?}: {estimate:?}", row.name);
}

fn has_notice(report: &Report, kind: NoticeKind) -> bool {
    report.notices.iter().any(|notice| notice.kind == kind)
}
