//! What is written is read back, and damage is reported and never invents a record.

use std::fs;
use std::path::{Path, PathBuf};

use kernscope_format::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn identity(pid: u32) -> Identity {
    Identity { host: "a.host".into(), pid, ..Identity::default() }
}

/// Writes each batch of work, with kernel names that are new in each.
fn write(directory: &Path, pid: u32, segment_limit: u64, batches: &[Vec<Work>]) {
    let mut writer = Writer::new(directory.into(), identity(pid)).with_segment_limit(segment_limit);
    let mut catalog = Catalog::default();
    catalog.queue(Queue::default());
    for (index, work) in batches.iter().enumerate() {
        let name = catalog.name(format!("kernel {index}").as_bytes());
        catalog.op(Op { kind: OpKind::Kernel, name, grid: [1 << 40, 2, 3], ..Op::default() });
        let mut batch = Batch {
            definitions: catalog.take_new(),
            work: work.clone(),
            checkpoint: Some(Checkpoint::now(Time(1), 0, index + 1 == batches.len())),
            ..Batch::default()
        };
        writer.write(&mut batch).unwrap();
    }
}

fn read(run: &Run) -> (Vec<Work>, u64) {
    let processes: Vec<_> = (0..run.processes.len()).collect();
    let mut merge = Merge::<Work>::new(run, &processes, Time(0)..Time::MAX);
    let mut all = Vec::new();
    while let Some((_, work)) = merge.next_events() {
        all.extend(work);
    }
    (all, merge.unreadable())
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = directory.read_dir().unwrap().map(|e| e.unwrap().path()).collect();
    paths.sort();
    paths
}

fn work() -> impl Strategy<Value = Work> {
    let start = prop_oneof![0..1000u64, 0..1u64 << 62];
    (start, any::<(u64, u32, u32, u64, u64)>()).prop_map(|(start, rest)| {
        let (duration, correlation, graph, node, bytes) = rest;
        let (start, duration) = (Time(start), Nanos(duration));
        Work { start, duration, correlation, graph, node, bytes, ..Work::default() }
    })
}

fn batches() -> impl Strategy<Value = Vec<Vec<Work>>> {
    prop::collection::vec(prop::collection::vec(work(), 0..40), 1..6)
}

fn steady(count: u64) -> Vec<Work> {
    (0..count)
        .map(|i| Work { start: Time(10 * i), duration: Nanos(7), ..Work::default() })
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn work_comes_back_whole_and_in_order(a in batches(), b in batches(), limit in 1..4000u64) {
        let directory = tempfile::tempdir().unwrap();
        write(directory.path(), 1, limit, &a);
        write(directory.path(), 2, limit, &b);
        let run = Run::open(directory.path()).unwrap();
        let (mut found, unreadable) = read(&run);
        prop_assert!(found.is_sorted_by_key(|work| work.start));
        prop_assert!(unreadable == 0 && run.damaged.is_empty());
        let mut written = [a.concat(), b.concat()].concat();
        written.sort_by_key(|work| (work.start, work.node));
        found.sort_by_key(|work| (work.start, work.node));
        prop_assert_eq!(found, written);
        let definitions = &run.processes[0].definitions;
        prop_assert_eq!(definitions.ops.len(), a.len());
        let last = format!("kernel {}", a.len() - 1);
        prop_assert_eq!(definitions.name(definitions.ops[a.len() - 1].name), last.as_bytes());
    }

    #[test]
    fn a_flipped_bit_is_noticed(batches in batches(), place: prop::sample::Index, bit in 0..8) {
        let directory = tempfile::tempdir().unwrap();
        write(directory.path(), 1, u64::MAX, &batches);
        let path = &files(directory.path())[0];
        let mut bytes = fs::read(path).unwrap();
        let at = place.index(bytes.len());
        bytes[at] ^= 1u8 << bit;
        fs::write(path, bytes).unwrap();
        if let Ok(run) = Run::open(directory.path()) {
            let (found, unreadable) = read(&run);
            prop_assert!(unreadable > 0 || !run.damaged.is_empty());
            prop_assert!(found.iter().all(|work| batches.concat().contains(work)));
        }
    }

    #[test]
    fn a_cut_file_gives_what_came_before(batches in batches(), place: prop::sample::Index) {
        let directory = tempfile::tempdir().unwrap();
        write(directory.path(), 1, u64::MAX, &batches);
        let path = &files(directory.path())[0];
        let bytes = fs::read(path).unwrap();
        fs::write(path, &bytes[..place.index(bytes.len())]).unwrap();
        let run = Run::open(directory.path()).unwrap();
        let (found, _) = read(&run);
        prop_assert!(batches.concat()[..found.len()].iter().all(|work| found.contains(work)));
        prop_assert!(run.processes.iter().all(|p| p.checkpoint.is_none_or(|c| !c.closed)));
    }
}

#[test]
fn a_window_skips_the_chunks_outside_it() {
    let directory = tempfile::tempdir().unwrap();
    write(directory.path(), 1, u64::MAX, &[steady(100_000)]);
    let run = Run::open(directory.path()).unwrap();
    assert_eq!(run.work_bounds(), Some((Time(0), Time(999_997))));
    let mut merge = Merge::<Work>::new(&run, &[0], Time(500_000)..Time(500_100));
    let (_, work) = merge.next_events().unwrap();
    assert!(work[0].start <= Time(500_000) && work[work.len() - 1].start >= Time(500_100));
    assert!(merge.next_events().is_none());
}

#[test]
fn a_later_segment_stands_alone_and_the_missing_one_is_named() {
    let directory = tempfile::tempdir().unwrap();
    // A segment ends only once it holds more than it would have to repeat.
    let mut noisy = steady(1000);
    noisy.iter_mut().for_each(|it| it.bytes = Hash::of(&it.start.0.to_le_bytes()).0);
    write(directory.path(), 1, 1, &[noisy, steady(5)]);
    let first = files(directory.path()).remove(0);
    fs::remove_file(&first).unwrap();
    let run = Run::open(directory.path()).unwrap();
    assert_eq!(read(&run), (steady(5), 0));
    assert_eq!(run.damaged, [first]);
}

#[test]
fn failed_writes_are_counted_and_writing_resumes() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("later");
    let mut writer = Writer::new(path.clone(), identity(1));
    let mut catalog = Catalog::default();
    catalog.op(Op::default());
    catalog.queue(Queue::default());
    let mut batch = Batch { definitions: catalog.take_new(), work: steady(3), ..Batch::default() };
    writer.write(&mut batch).unwrap_err();
    fs::create_dir(&path).unwrap();
    writer.write(&mut Batch { work: steady(5), ..Batch::default() }).unwrap();
    let run = Run::open(&path).unwrap();
    assert_eq!(read(&run), (steady(5), 0));
    assert_eq!(run.unwritten.iter().map(|loss| loss.work).collect::<Vec<_>>(), [3]);
}

#[test]
fn a_stepped_wall_clock_moves_no_process() {
    let directory = tempfile::tempdir().unwrap();
    for (pid, since, since_unix_ns) in [(1, 100, 9_000_000), (2, 150, 5_000)] {
        let identity = Identity { since: Time(since), since_unix_ns, ..identity(pid) };
        let exit = Exit { time: Time(since + 1), code: Some(0), signal: None };
        Writer::new(directory.path().into(), identity).note(Note::Exit(exit)).unwrap();
    }
    let run = Run::open(directory.path()).unwrap();
    let exits: Vec<_> = run.processes.iter().map(|p| p.exit.unwrap().time).collect();
    assert_eq!(exits, [Time(1), Time(51)]);
}

#[test]
fn a_newer_format_is_refused_by_its_version() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("host.0.kseg"), b"kernscop\x09\0\0\0").unwrap();
    let error = Run::open(directory.path()).err().unwrap();
    assert!(error.to_string().contains("format version 9"), "{error}");
}

#[test]
fn writers_that_one_process_starts_at_the_same_instant_lose_nothing() {
    let directory = tempfile::tempdir().unwrap();
    (0..2).for_each(|_| write(directory.path(), 1, u64::MAX, &[steady(5)]));
    let run = Run::open(directory.path()).unwrap();
    assert_eq!((run.processes.len(), read(&run).0.len()), (2, 10));
}
