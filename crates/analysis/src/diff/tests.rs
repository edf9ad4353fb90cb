//! False alarms and power, on made-up runs.

use std::ops::RangeInclusive;

use super::digest::{Operation, RangeTimes};
use super::*;

const TRIALS: usize = 200;

/// How a machine's times vary: standard deviations of logarithms.
#[derive(Clone, Copy)]
struct Machine {
    is_cpu: bool,
    /// Of all kernels together between runs, as with another clock.
    clock: f64,
    /// Of each kernel between runs, as with other addresses.
    kernel: f64,
    call: f64,
    /// The chance that a call is held up for up to 3 ms.
    stalls: f64,
}

const GPU: Machine =
    Machine { is_cpu: false, clock: 0.007, kernel: 0.007, call: 0.01, stalls: 0.0 };
const STALLING_GPU: Machine = Machine { stalls: 0.002, ..GPU };
const THROTTLING_GPU: Machine = Machine { clock: 0.05, kernel: 0.03, ..GPU };
const CPU: Machine = Machine { is_cpu: true, clock: 0.2, kernel: 0.15, call: 0.25, stalls: 0.002 };

/// Kernel `k` of 200 has about `1 / k` of the time, and up to 200 calls of three sizes. The third,
/// with 5% of the time, takes `factor` times as long.
fn run(random: &mut fastrand::Rng, machine: Machine, factor: f64) -> Digest {
    let mut chance = random.fork();
    let mut noise = |size| distrs::Normal::ppf(random.f64().max(1e-12), 0.0, size).exp();
    let (mut digest, clock) = (Digest::default(), noise(machine.clock));
    for index in 1..=200 {
        let calls = if index == 3 { 200 } else { [40, 3, 1, 7, 20][index % 5] };
        let total = 1e8 / index as f64 * if index == 3 { factor } else { 1.0 };
        let each = total / calls as f64 * clock * noise(machine.kernel);
        let mut operation =
            Operation { is_as_noisy_as_host: machine.is_cpu, ..Operation::default() };
        operation.symbol = index.to_string().into();
        for call in 0..calls {
            let stall = if chance.f64() < machine.stalls { chance.f64() * 3e6 } else { 0.0 };
            let time = each * [1.0, 0.1, 1.9][call % 3] * noise(machine.call) + stall;
            operation.series.add(Nanos(time as u64));
        }
        let range = digest.ranges.entry(vec![format!("range {}", index % 10)]).or_default();
        let host = Nanos((1e8 * noise(0.25)) as u64);
        *range = RangeTimes { calls: 1, host, device: range.device + operation.series.total };
        digest.kernels.insert(index.to_string(), operation);
    }
    digest
}

/// Of the trials, the percentages that show any change, and that find the third kernel slower.
fn rates(machine: Machine, runs: [usize; 2], factor: f64, threshold: f64) -> [usize; 2] {
    let mut random = fastrand::Rng::with_seed(1);
    let mut counts = [0; 2];
    for _ in 0..TRIALS {
        let [before, after] = [(runs[0], 1.0), (runs[1], factor)].map(|(count, factor)| {
            Vec::from_iter((0..count).map(|_| run(&mut random, machine, factor)))
        });
        let options = DiffOptions { threshold, process_noise: None };
        let rows =
            RunDiff::of([&before, &after], &Selection::default(), options, threshold / 10.0).rows;
        counts[0] += usize::from(rows.iter().any(|row| row.outcome >= Change::Faster));
        counts[1] +=
            usize::from(rows.iter().any(|it| it.name == "3" && it.outcome == Change::Slower));
    }
    counts.map(|count| count * 100 / TRIALS)
}

fn check(
    cases: &[(&str, Machine, [usize; 2], f64, f64)],
    which: usize,
    wanted: RangeInclusive<usize>,
) {
    let rate = |&(name, machine, runs, factor, threshold)| {
        let rate = rates(machine, runs, factor, threshold)[which];
        println!("{name}, {runs:?} runs, factor {factor}, threshold {threshold}: {rate}%");
        rate
    };
    let rates: Vec<_> = cases.iter().map(rate).collect();
    assert!(rates.iter().all(|rate| wanted.contains(rate)), "{rates:?}");
}

#[test]
fn noise_is_rarely_called_a_change() {
    let cases = [
        ("GPU", GPU, [1, 1], 1.0, 0.05),
        ("GPU", GPU, [1, 1], 1.0, 0.0),
        ("GPU", GPU, [3, 3], 1.0, 0.0),
        ("stalling GPU", STALLING_GPU, [1, 1], 1.0, 0.05),
        ("throttling GPU", THROTTLING_GPU, [3, 3], 1.0, 0.05),
        ("throttling GPU", THROTTLING_GPU, [5, 1], 1.0, 0.05),
        ("CPU", CPU, [1, 1], 1.0, 0.05),
        ("CPU", CPU, [2, 2], 1.0, 0.05),
        ("CPU", CPU, [5, 5], 1.0, 0.05),
    ];
    check(&cases, 0, 0..=7);
}

#[test]
fn one_slower_kernel_among_200_is_found() {
    let cases = [
        ("GPU", GPU, [1, 1], 1.15, 0.05),
        ("GPU", GPU, [1, 1], 1.08, 0.0),
        ("GPU", GPU, [5, 5], 1.05, 0.0),
        ("throttling GPU", THROTTLING_GPU, [5, 5], 1.3, 0.05),
        ("CPU", CPU, [1, 1], 6.0, 0.05),
        ("CPU", CPU, [5, 5], 3.0, 0.05),
    ];
    check(&cases, 1, 85..=100);
}
