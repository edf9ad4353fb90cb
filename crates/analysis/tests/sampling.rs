//! Made-up programs under `--sample`, whose true totals are known.

use kernscope_analysis::{Estimate, Report, Selection};
use kernscope_format::{
    Batch, Call, Capture, Catalog, Coverage, Identity, Nanos, Op, OpKind, Queue, Run, SamplePlan,
    Time, Window, Work, Writer,
};

const NAMES: [&str; 3] = ["a", "b", "c"];
const LAUNCH_NS: u64 = 100_000;

struct Program {
    /// By how much tracing slows its launches.
    slowdown: u64,
    /// Whether launches between windows take numbers.
    counts_launches: bool,
}

/// Half a minute of steps whose mix of kernels varies. Gives the report, and each kernel's true calls and time.
fn sampled(seed: u64, Program { slowdown, counts_launches }: Program) -> (Report, [[f64; 2]; 3]) {
    let (directory, identity) = (tempfile::tempdir().unwrap(), Identity::of_this_process());
    let (mut random, mut catalog, mut batch) =
        (fastrand::Rng::with_seed(seed), Catalog::default(), Batch::default());
    let ops = NAMES.map(|name| {
        let name = catalog.name(name.as_bytes());
        catalog.op(Op { kind: OpKind::Kernel, name, ..Op::default() })
    });
    let queue = catalog.queue(Queue::default());
    let sample =
        Some(SamplePlan { window: Nanos::from_millis(20), period: Nanos::from_millis(400) });
    let (capture, shift) = (Capture { sample, ..Capture::default() }, seed * 60_000_000_000);
    let (mut truth, mut now, mut since) = ([[0.0; 2]; 3], 0, 0);
    // It wraps in some of the runs.
    let (mut correlation, mut kernel) = (u32::MAX - random.u32(..600_000), 0);
    while now < 30_000_000_000 {
        let (coverage, until) = capture.at(shift + since, None, false);
        let (start, until) = (identity.since + Nanos(since), until - shift);
        batch.windows.push(Window { start, duration: Nanos(until - since), coverage });
        let is_seen = coverage == Coverage::Sample;
        while now < until {
            kernel = if random.usize(..40) == 0 { random.usize(..3) } else { kernel };
            let duration = Nanos(10_000 * (1 + 2 * kernel as u64) + random.u64(..5000));
            truth[kernel] = [truth[kernel][0] + 1.0, truth[kernel][1] + duration.0 as f64];
            correlation = correlation.wrapping_add(u32::from(is_seen || counts_launches));
            let start = Time(identity.since.0 + now);
            batch.work.extend(is_seen.then_some(Work {
                start,
                duration,
                op: ops[kernel],
                queue,
                correlation,
                ..Work::default()
            }));
            batch.calls.extend(is_seen.then_some(Call { start, correlation, ..Call::default() }));
            now += LAUNCH_NS * if is_seen { slowdown } else { 1 };
        }
        since = until;
    }
    batch.definitions = catalog.take_new();
    Writer::new(directory.path().into(), identity.clone()).write(&mut batch).unwrap();
    (
        Report::new(&Run::open(directory.path()).unwrap(), &Selection::default(), &identity)
            .unwrap(),
        truth,
    )
}

/// The share of the intervals that hold the truth, and the mean ratio of estimate to truth.
fn accuracy(program: impl Fn() -> Program) -> (f64, f64) {
    let mut pairs = Vec::<(Estimate, f64)>::new();
    for seed in 1..=40 {
        let (report, truth) = sampled(seed, program());
        for row in &report.kernels {
            let [calls, time] = truth[NAMES.iter().position(|&name| name == row.name).unwrap()];
            let (seen, all) = (row.sampled.unwrap(), truth.iter().map(|it| it[1]).sum::<f64>());
            assert!(seen.total_ns.margin() < 0.35 * time, "{seen:?}");
            pairs.extend([(seen.calls, calls), (seen.total_ns, time), (seen.share, time / all)]);
        }
        let (device, time) = (&report.devices[0], report.kernel_total_ns.0 as f64);
        assert!(
            (device.busy_ns.0 as f64 / time - 1.0).abs() < 0.001
                && device.span_ns.0.abs_diff(30_000_000_000) < 800_000_000
        );
    }
    let mean =
        |of: fn(&(Estimate, f64)) -> f64| pairs.iter().map(of).sum::<f64>() / pairs.len() as f64;
    (
        mean(|(it, truth)| f64::from((it.low..=it.high).contains(truth))),
        mean(|(it, truth)| it.value / truth),
    )
}

#[test]
fn estimates_are_unbiased_and_their_intervals_hold_though_tracing_halves_the_launches() {
    let (held, ratio) = accuracy(|| Program { slowdown: 2, counts_launches: true });
    assert!((0.9..0.995).contains(&held) && (ratio - 1.0).abs() < 0.01, "{held} {ratio}");
}

#[test]
fn without_a_count_of_launches_they_are_scaled_by_time() {
    let (held, ratio) = accuracy(|| Program { slowdown: 1, counts_launches: false });
    assert!((0.9..0.995).contains(&held) && (ratio - 1.0).abs() < 0.01, "{held} {ratio}");
}
