//! Made-up programs under `--sample`, whose true totals are known.

use kernscope_analysis::{Estimate, FindingKind, Report, Selection};
use kernscope_format::{
    Batch, Call, Capture, Catalog, Coverage, Identity, Launch, Nanos, Note, Op, OpKind, Queue, Run,
    SamplePlan, Time, Window, Work, Writer,
};

const NAMES: [&str; 3] = ["a", "b", "c"];
const LAUNCH_NS: u64 = 100_000;
const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
struct Program {
    /// By how much tracing slows its launches.
    slowdown: u64,
    /// Whether launches between windows take numbers.
    counts_launches: bool,
    length: u64,
    /// Of each of the processes that take turns.
    lifetime: u64,
    /// The longest pause before a burst of one kernel.
    pause: u64,
}

const STEADY: Program = Program {
    slowdown: 1,
    counts_launches: true,
    length: 30 * SECOND,
    lifetime: 30 * SECOND,
    pause: 0,
};

/// Steps whose mix of kernels varies. Gives the report, and each kernel's true calls and time.
fn sampled(seed: u64, program: Program) -> (Report, [[f64; 2]; 3]) {
    let (directory, launcher) = (tempfile::tempdir().unwrap(), Identity::of_this_process());
    let sample =
        Some(SamplePlan { window: Nanos::from_millis(20), period: Nanos::from_millis(400) });
    let (capture, shift) = (Capture { sample, ..Capture::default() }, seed * 1000 * SECOND);
    let launch = Launch {
        command: Vec::new(),
        statically_linked: false,
        extra: None,
        capture: capture.clone(),
    };
    Writer::new(directory.path().into(), launcher.clone()).note(Note::Launch(launch)).unwrap();
    let (mut random, mut truth, mut now) = (fastrand::Rng::with_seed(seed), [[0.0; 2]; 3], 0);
    // It wraps in some of the runs.
    let (mut correlation, mut kernel) = (u32::MAX - random.u32(..600_000), 0);
    for (pid, born) in (1..).zip((0..program.length).step_by(program.lifetime as usize)) {
        let (mut catalog, mut batch, mut since) = (Catalog::default(), Batch::default(), born);
        let ops = NAMES.map(|name| {
            let name = catalog.name(name.as_bytes());
            catalog.op(Op { kind: OpKind::Kernel, name, ..Op::default() })
        });
        let queue = catalog.queue(Queue::default());
        while since < born + program.lifetime {
            let (coverage, until) = capture.at(shift + since, None, false);
            let (start, until) =
                (launcher.since + Nanos(since), (until - shift).min(born + program.lifetime));
            batch.windows.push(Window { start, duration: Nanos(until - since), coverage });
            let is_seen = coverage == Coverage::Sample;
            while now < until {
                let duration = Nanos(10_000 * (1 + 2 * kernel as u64) + random.u64(..5000));
                truth[kernel] = [truth[kernel][0] + 1.0, truth[kernel][1] + duration.0 as f64];
                correlation =
                    correlation.wrapping_add(u32::from(is_seen || program.counts_launches));
                let (start, op) = (Time(launcher.since.0 + now), ops[kernel]);
                let work = Work { start, duration, op, queue, correlation, ..Work::default() };
                batch.work.extend(is_seen.then_some(work));
                batch.calls.extend(is_seen.then_some(Call {
                    start,
                    correlation,
                    ..Call::default()
                }));
                now += LAUNCH_NS * if is_seen { program.slowdown } else { 1 };
                if random.usize(..40) == 0 {
                    (kernel, now) = (random.usize(..3), now + random.u64(..=program.pause));
                }
            }
            since = until;
        }
        batch.definitions = catalog.take_new();
        let identity =
            Identity { pid, since: launcher.since + Nanos(born + 1), ..launcher.clone() };
        Writer::new(directory.path().into(), identity).write(&mut batch).unwrap();
    }
    let run = Run::open(directory.path()).unwrap();
    (Report::new(&run, &Selection::default(), &launcher).unwrap(), truth)
}

/// `most_margin` and `most_bias` are shares of the truth, and the first is for the mean interval.
fn assert_accurate(program: Program, most_margin: f64, most_bias: f64) {
    let mut pairs = Vec::<(Estimate, f64)>::new();
    for seed in 1..=40 {
        let (report, truth) = sampled(seed, program);
        for row in &report.kernels {
            let [calls, time] = truth[NAMES.iter().position(|&name| name == row.name).unwrap()];
            let (seen, all) = (row.sampled.unwrap(), truth.iter().map(|it| it[1]).sum::<f64>());
            pairs.extend([(seen.calls, calls), (seen.total_ns, time), (seen.share, time / all)]);
        }
        let (device, time) = (&report.devices[0], report.kernel_total_ns.0 as f64);
        assert!((device.busy_ns.0 as f64 / time - 1.0).abs() < 0.001);
        assert!(program.pause > 0 || device.span_ns.0.abs_diff(program.length) < SECOND * 4 / 5);
    }
    let mean =
        |of: fn(&(Estimate, f64)) -> f64| pairs.iter().map(of).sum::<f64>() / pairs.len() as f64;
    let held = mean(|(it, truth)| f64::from((it.low..=it.high).contains(truth)));
    let (margin, ratio) =
        (mean(|(it, truth)| it.margin() / truth), mean(|(it, truth)| it.value / truth));
    // With pauses, only a dozen windows see any work.
    let least_held = if program.pause > 0 { 0.88 } else { 0.92 };
    println!("held {held:.3}, margin {margin:.3}, ratio {ratio:.3}");
    assert!(held > least_held && margin < most_margin && (ratio - 1.0).abs() < most_bias);
}

#[test]
fn estimates_are_unbiased_and_their_intervals_hold_though_tracing_halves_the_launches() {
    assert_accurate(Program { slowdown: 2, ..STEADY }, 0.3, 0.01);
}

#[test]
fn without_a_count_of_launches_they_are_scaled_by_time() {
    assert_accurate(Program { counts_launches: false, ..STEADY }, 0.2, 0.01);
}

#[test]
fn workers_that_a_window_sees_stand_for_those_that_it_misses() {
    assert_accurate(Program { length: 10 * SECOND, lifetime: SECOND / 20, ..STEADY }, 0.6, 0.03);
}

#[test]
fn workers_in_turn_cover_the_whole_span() {
    assert_accurate(Program { lifetime: 5 * SECOND, ..STEADY }, 0.25, 0.01);
}

#[test]
fn intervals_hold_though_most_windows_are_empty() {
    let length = 150 * SECOND;
    assert_accurate(Program { length, lifetime: length, pause: SECOND, ..STEADY }, 1.6, 0.1);
}

#[test]
fn pauses_longer_than_a_window_are_the_hosts() {
    for (pause, host_shares) in [(0, 0.0..0.05), (SECOND / 5, 0.9..0.99)] {
        let (report, _) = sampled(1, Program { pause, ..STEADY });
        let (device, idle) = (&report.devices[0], report.devices[0].idle);
        let causes = idle.launching_ns + idle.after_wait_ns + idle.queued_ns + idle.host_ns;
        assert_eq!(causes, device.idle_ns);
        assert!(host_shares.contains(&idle.host_ns.share_of(device.span_ns).unwrap()), "{idle:?}");
        let finds = |kind| report.findings.iter().any(|it| it.kind == kind);
        assert_eq!(finds(FindingKind::HostBound), pause > 0);
    }
}
