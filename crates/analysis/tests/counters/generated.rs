//! Samples that are made from kernels with known rates.

use kernscope_analysis::Figure::*;
use kernscope_analysis::{Bound, Grouping, Missing, VerdictKind};

use super::gpu::*;
use super::*;

#[test]
fn intervals_hold_the_truth_in_random_programs() {
    let (mut held, mut possible) = (Vec::new(), 0);
    for seed in 0..30 {
        let mut gpu = Gpu::new(seed);
        let count = gpu.random.usize(2..25);
        let kernels: Vec<_> = (0..count)
            .map(|_| ((5e3 * 400f64.powf(gpu.random.f64())) as u64, gpu.rates()))
            .collect();
        for step in 0..count * [1, 5, 100][seed as usize % 3] {
            let index = if seed % 2 == 0 { step % count } else { gpu.random.usize(..count) };
            gpu.run(&index.to_string(), kernels[index].0, kernels[index].1);
            gpu.now += if gpu.random.u8(..20) == 0 { gpu.random.u64(..3 * MS) } else { 0 };
        }
        for row in &gpu.report().kernels {
            held.extend(check(row, kernels[row.name.parse::<usize>().unwrap()].1));
            possible += 7;
        }
    }
    println!("generated: {:.3} of {} held, {possible} possible", share_true(&held), held.len());
    assert!(share_true(&held) >= 0.93 && held.len() > possible / 2);
}

#[test]
fn one_long_call_is_enough() {
    let mut gpu = Gpu::new(1);
    gpu.run("once", 20 * MS, STREAMING);
    assert_near(kernel(&gpu.report(), "once"), Bandwidth, 80.0, 2.0);
}

#[test]
fn kernels_that_always_run_together_get_no_numbers() {
    let mut gpu = Gpu::new(1);
    for _ in 0..200 {
        let start = gpu.now;
        let end = gpu.run("left", 700 * US, [0.5, 0.1, 0.0, 0.4, 0.6, 0.0]).end;
        let (symbol, kind) = ("right".into(), OpKind::Kernel);
        gpu.work.push(Execution { symbol, kind, blocks: 1, stream: 1, start, end });
        gpu.activity.push((start, end, [0.5, 0.4, 0.0, 0.2, 0.0, 0.0]));
        gpu.run("alone", 300 * US, COMPUTING);
    }
    let report = gpu.report();
    for name in ["left", "right"] {
        assert_eq!(kernel(&report, name).counters_missing, Some(Missing::Overlapped));
        assert!(kernel(&report, name).counters.is_none());
    }
    assert_near(kernel(&report, "alone"), Active, 90.0, 1.0);
}

#[test]
fn kernels_that_overlap_in_part_get_their_own_bytes() {
    let mut gpu = Gpu::new(1);
    for _ in 0..200 {
        let start = gpu.now;
        gpu.run("left", 900 * US, [0.5, 0.1, 0.0, 0.4, 0.6, 0.0]);
        gpu.now = start + gpu.random.u64(..500 * US);
        gpu.run("right", 900 * US, [0.5, 0.4, 0.0, 0.2, 0.1, 0.0]).stream = 1;
        gpu.now += 100 * US;
    }
    let report = gpu.report();
    assert_near(kernel(&report, "left"), Bandwidth, 60.0, 2.0);
    assert_near(kernel(&report, "right"), Bandwidth, 10.0, 2.0);
    assert_eq!(kernel(&report, "left").verdict.as_ref().unwrap().kind, VerdictKind::SharesDevice);
}

#[test]
fn a_tiny_kernel_among_large_ones_gets_no_numbers() {
    let mut gpu = Gpu::new(1);
    for _ in 0..50 {
        gpu.run("large", 800 * US, STREAMING);
        gpu.run("tiny", US, COMPUTING);
    }
    assert_eq!(kernel(&gpu.report(), "tiny").counters_missing, Some(Missing::TooShort));
}

#[test]
fn a_copy_beside_a_kernel_keeps_its_own_bytes() {
    let mut gpu = Gpu::new(1);
    for _ in 0..200 {
        let start = gpu.now;
        let copy = gpu.run("", 400 * US, [0.0, 0.0, 0.0, 0.0, 0.4, 0.4]);
        (copy.kind, copy.stream) = (OpKind::DeviceToDevice, 1);
        gpu.now = start + gpu.random.u64(..400 * US);
        gpu.run("compute", 600 * US, COMPUTING);
    }
    assert_near(kernel(&gpu.report(), "compute"), Bandwidth, 0.0, 1.0);
}

#[test]
fn rare_heavy_calls_count_in_full() {
    let mut gpu = Gpu::new(1);
    for call in 0..1000 {
        let read = if call % 50 == 7 { 0.9 } else { 0.0 };
        gpu.run("bursty", MS, [1.0, 0.5, 0.0, 0.5, read, 0.0]);
        gpu.run("other", 300 * US, COMPUTING);
    }
    assert_near(kernel(&gpu.report(), "bursty"), Bandwidth, 90.0 / 50.0, 0.15);
}

#[test]
fn a_drifting_clock_is_followed_through_a_run_too_long_to_keep() {
    let mut gpu = Gpu::new(1);
    for step in 0..400_000 {
        gpu.run("stream", 260 * US, STREAMING);
        gpu.run("compute", 170 * US, COMPUTING);
        if step == 300_000 {
            gpu.run("once", 30 * MS, [1.0, 0.2, 0.7, 0.2, 0.1, 0.1]);
        }
    }
    let report =
        gpu.sampled(|time| time + 90 * US + time / 25_000 + (time / MS).pow(2) / 100_000).report();
    assert_near(kernel(&report, "stream"), Bandwidth, 80.0, 1.0);
    assert_near(kernel(&report, "compute"), Bandwidth, 0.0, 1.0);
    assert_near(kernel(&report, "once"), Tensor, 70.0, 2.0);
}

#[test]
fn more_shapes_than_unknowns_are_pooled_within_their_kernel() {
    let mut gpu = Gpu::new(1);
    let rates: Vec<_> = (0..10).map(|_| gpu.rates()).collect();
    for call in 0..12_000 {
        let (index, nanos) = (gpu.random.usize(..10), gpu.random.u64(20 * US..200 * US));
        gpu.run(&index.to_string(), nanos, rates[index]).blocks = call;
    }
    let recording = gpu.sampled(|time| time);
    for row in &recording.report().kernels {
        assert_near(row, Active, 100.0 * rates[row.name.parse::<usize>().unwrap()][1], 2.0);
    }
    let grouping = Grouping { shape: true, ..Grouping::default() };
    let by_shape = recording.report_of(&Selection { grouping, ..Selection::default() });
    assert!(by_shape.kernels[6000..].iter().all(|row| row.counters.is_none()));
}

#[test]
fn a_window_has_the_counters_of_its_own_calls() {
    let mut gpu = Gpu::new(1);
    for call in 0..400 {
        gpu.run("changing", MS, if call < 200 { STREAMING } else { COMPUTING });
    }
    let selection = Selection { from: Some(Bound::Through(0.5)), ..Selection::default() };
    assert_near(&gpu.sampled(|time| time).report_of(&selection).kernels[0], Active, 90.0, 1.5);
}

#[test]
fn absurd_samples_cause_no_panic_and_no_impossible_figure() {
    for seed in 0..40 {
        let mut gpu = Gpu::new(seed);
        (0..20).for_each(|call| _ = gpu.run(["a", "b"][call % 2], 300 * US, STREAMING));
        let mut random = gpu.random.fork();
        let mut recording = gpu.sampled(|time| time);
        let mut wild = || random.u64(..) >> random.u32(..64);
        for sample in recording.samples.iter_mut().skip(100).step_by(1 + seed as usize % 7) {
            let start = if seed % 2 == 0 { sample.start } else { Time(wild()) };
            *sample = Sample::new(start, Nanos(wild()), [0; 6].map(|_| wild() as f64));
        }
        let report = recording.report();
        for it in report.kernels.iter().flat_map(|row| &row.counters).flat_map(|c| c.0.values()) {
            assert!(0.0 <= it.low && it.low <= it.value && it.value <= it.high, "{it:?}");
        }
    }
}
