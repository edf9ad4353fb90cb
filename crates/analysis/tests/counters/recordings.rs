//! Samples from a real GPU, summed to the default period.

use std::collections::HashMap;

use kernscope_analysis::Figure::*;
use kernscope_analysis::VerdictKind;

use super::*;

const MIB: f64 = (1 << 20) as f64;
const SAMPLES_IN_PERIOD: usize = (PERIOD / 100_000) as usize;
const SMS: f64 = 132.0;

fn table<T: serde::de::DeserializeOwned>(name: &str) -> Vec<T> {
    let path = format!("{}/tests/counters/recordings/{name}.csv.zst", env!("CARGO_MANIFEST_DIR"));
    let file = zstd::Decoder::new(std::fs::File::open(path).unwrap()).unwrap();
    csv::Reader::from_reader(file).deserialize().map(Result::unwrap).collect()
}

/// `phase` says at which sample the first period begins.
fn recording(name: &str, phase: usize) -> Recording {
    let execution = |(start, end, stream, blocks, symbol)| Execution {
        symbol,
        kind: OpKind::Kernel,
        blocks,
        stream,
        start,
        end,
    };
    let sum = |rows: &[[u64; 9]]| {
        let [_, _, active, cycles, read, written, instructions, tensor, warps] =
            std::array::from_fn(|column| rows.iter().map(|row| row[column] as f64).sum::<f64>());
        let shares = [active, instructions / 4.0 / SMS, tensor / 4.0, warps / 64.0 / SMS];
        let [a, b, c, d] = shares.map(|count| count / cycles);
        let (start, end) = (Time(rows[0][0]), Time(rows[rows.len() - 1][1]));
        Sample::new(start, end - start, [a, b, c, d, read, written])
    };
    let samples = table::<[u64; 9]>(&format!("{name}-samples"));
    let unbroken = samples[phase..].chunk_by(|a, b| a[1] == b[0]);
    Recording {
        work: table(&format!("{name}-kernels")).into_iter().map(execution).collect(),
        samples: unbroken.flat_map(|part| part.chunks(SAMPLES_IN_PERIOD)).map(sum).collect(),
    }
}

#[test]
fn known_kernels_get_their_true_bytes() {
    let truths = [
        ("copy<1024>", 1024.0),
        ("copy<128>", 128.0),
        ("copy<16>", 16.0),
        ("fma_chain<8000>", 0.0),
        ("fma_chain<250>", 0.0),
        ("one_block", 0.0),
    ];
    let (mut held, mut worst) = (Vec::new(), 0.0f64);
    for phase in 0..SAMPLES_IN_PERIOD {
        let report = recording("known", phase).report();
        for ((name, mib), which) in truths.iter().flat_map(|t| [(t, Read), (t, Written)]) {
            let estimate = figure(kernel(&report, name), which);
            held.extend(estimate.map(|estimate| holds(estimate, mib * MIB)));
            if *mib >= 128.0 {
                worst = worst.max((estimate.unwrap().value / MIB / mib - 1.0).abs());
            }
        }
        assert_near(kernel(&report, "fma_chain<8000>"), Read, 0.0, 2.0 * MIB);
        assert_near(kernel(&report, "fma_chain<8000>"), Active, 99.3, 2.0);
        assert_near(kernel(&report, "one_block"), Idle, 100.0 - 100.0 / SMS, 2.0);
        let verdict = |name| kernel(&report, name).verdict.as_ref().unwrap().kind;
        assert_eq!(verdict("copy<1024>"), VerdictKind::MemoryBound);
        assert_eq!(verdict("fma_chain<8000>"), VerdictKind::ComputeBound);
        assert_eq!(verdict("one_block"), VerdictKind::TooFewBlocks);
        assert!(has_notice(&report, NoticeKind::CountersMissing), "14 ms of samples are lost");
        assert!(!has_notice(&report, NoticeKind::UnexplainedActivity));
    }
    println!("known: worst error {worst:.4}, {:.3} of {} held", share_true(&held), held.len());
    assert!(worst < 0.02 && share_true(&held) >= 0.9 && held.len() >= 40);
}

#[test]
fn training_agrees_with_nsight_compute() {
    let rows = table::<(String, f64, f64, f64)>("train-ncu");
    let ncu: HashMap<_, _> = rows.iter().map(|row| (&row.0, row)).collect();
    for phase in 0..SAMPLES_IN_PERIOD {
        let mut recording = recording("train", phase);
        // The recording lacks the small memset that comes before many kernels.
        let memset = |before: &Execution| {
            let (kind, start, end) = (OpKind::Memset, before.start - 900, before.start);
            Execution { symbol: String::new(), kind, start, end, ..*before }
        };
        let gaps = recording.work.array_windows().filter(|[one, next]| next.start > one.end + 1500);
        recording.work.extend(gaps.map(|[_, next]| memset(next)).collect::<Vec<_>>());
        let report = recording.report();
        let (mut held, mut errors, mut weight) = (Vec::new(), [0.0; 2], 0.0);
        for row in &report.kernels {
            let (&(_, read, written, nanos), share) = (ncu[&row.symbol], row.share.unwrap());
            held.extend(figure(row, Read).map(|estimate| holds(estimate, read)));
            held.extend(figure(row, Written).map(|estimate| holds(estimate, written)));
            if share >= 0.01 {
                let bandwidth = figure(row, Bandwidth).unwrap().value / 100.0 * PEAK;
                errors[0] += share * (bandwidth * nanos / (read + written) - 1.0).abs();
                errors[1] += share * (figure(row, Read).unwrap().value / read - 1.0).abs();
                weight += share;
            }
        }
        let ([bandwidth, read], held, given) =
            (errors.map(|e| e / weight), share_true(&held), held.len());
        println!("train: bandwidth {bandwidth:.4}, read {read:.4}, {held:.3} of {given} held");
        assert!(bandwidth < 0.03 && read < 0.025 && held >= 0.9 && given >= 70);
    }
}

#[test]
fn opencl_events_are_matched_to_the_samples_clock() {
    let report = recording("opencl", 0).report();
    let offset = report.devices[0].sampling.as_ref().unwrap().clock_offset_ns;
    assert!((113_000..123_000).contains(&offset), "{offset}");
    assert_near(kernel(&report, "copy"), Read, 1024.0 * MIB, 10.0 * MIB);
    assert_near(kernel(&report, "copy"), Stall, 88.0, 5.0);
    assert_near(kernel(&report, "chain"), Active, 97.0, 3.0);
    assert_near(kernel(&report, "chain"), Read, 0.0, 3.0 * MIB);
}

#[test]
fn work_without_records_is_reported() {
    let mut recording = recording("train", 0);
    recording.work.retain(|work| work.end - work.start < 13_000_000);
    let report = recording.report();
    let unexplained = report.devices[0].sampling.as_ref().unwrap().unexplained_ns.0 as f64;
    assert!((0.85..1.0).contains(&(unexplained / 19.0 / 13.23e6)), "{unexplained}");
    assert!(has_notice(&report, NoticeKind::UnexplainedActivity));
}
