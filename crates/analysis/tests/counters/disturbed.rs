//! Programs that loop and wait, on a device that another program uses between their kernels.

use super::gpu::*;
use super::*;

const PROGRAMS: u64 = 30;

/// When the other program works.
#[derive(Clone, Copy, Debug, Default)]
struct Other {
    /// After one round in so many, for up to so long.
    bursts: Option<(u32, u64)>,
    /// In the waits that have no burst, each of which is shorter than a period.
    fills_waits: bool,
    /// Until just before the first kernel.
    leads: bool,
}

fn program(seed: u64, rounds: u32, other: Other) -> (Report, Vec<Rates>) {
    let mut gpu = Gpu::new(seed);
    let kernels: Vec<_> = (0..gpu.random.usize(1..5))
        .map(|_| (gpu.random.u64(100 * US..2 * MS), gpu.rates()))
        .collect();
    let (theirs, wait) = (gpu.rates(), gpu.random.u64(60 * US..370 * US));
    let [before, after] = [0; 2].map(|_| gpu.random.u64(..400 * US) * gpu.random.u64(..2));
    if other.leads {
        gpu.activity.push((gpu.now - 20 * MS, gpu.now - after, theirs));
    }
    for round in 0..rounds {
        for (index, &(nanos, rates)) in kernels.iter().enumerate() {
            gpu.run(&index.to_string(), nanos, rates);
        }
        let start = gpu.now;
        if let Some((_, most)) = other.bursts.filter(|(every, _)| round % every == every / 2) {
            let end = start + before + gpu.random.u64(most / 2..most);
            gpu.activity.push((start + before, end, theirs));
            gpu.now = end + after;
        } else {
            gpu.now += wait + gpu.random.u64(..wait / 3);
            gpu.activity.extend(other.fills_waits.then_some((start, gpu.now, theirs)));
        }
    }
    (gpu.report(), kernels.into_iter().map(|(_, rates)| rates).collect())
}

/// The intervals must hold the truth, and not by being wide or left out.
fn assert_unswayed(rounds: u32, other: Other) {
    let (mut held, mut given, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for seed in 1000..1000 + PROGRAMS {
        let (report, truths) = program(seed, rounds, other);
        assert_eq!(has_notice(&report, NoticeKind::UnexplainedActivity), other.bursts.is_some());
        for (index, truth) in truths.into_iter().enumerate() {
            let row = kernel(&report, &index.to_string());
            held.extend(check(row, truth));
            let idle = figure(row, Figure::Idle);
            errors.extend(idle.map(|idle| (idle.value - 100.0 * (1.0 - truth[0])).abs()));
            given.push(idle.is_some());
        }
    }
    let error = errors.iter().sum::<f64>() / errors.len() as f64;
    println!("{other:?}: {:.3} of {} held, {error:.2} points off", share_true(&held), held.len());
    assert!(share_true(&held) >= 0.95 && share_true(&given) >= 0.95 && error < 0.4);
}

#[test]
fn one_long_burst() {
    assert_unswayed(300, Other { bursts: Some((300, 100 * MS)), ..Other::default() });
}

#[test]
fn frequent_bursts() {
    assert_unswayed(300, Other { bursts: Some((10, 8 * MS)), ..Other::default() });
}

#[test]
fn a_burst_after_every_round() {
    assert_unswayed(300, Other { bursts: Some((1, 4 * MS)), ..Other::default() });
}

#[test]
fn work_in_every_wait() {
    assert_unswayed(300, Other { bursts: Some((30, 20 * MS)), fills_waits: true, leads: false });
}

#[test]
fn work_only_in_waits_too_short_to_show_it() {
    assert_unswayed(300, Other { fills_waits: true, ..Other::default() });
}

#[test]
fn work_before_the_first_kernel_of_a_short_run() {
    assert_unswayed(30, Other { leads: true, ..Other::default() });
}
