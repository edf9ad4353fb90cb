//! `kernscope demo`: counts the random values above a threshold, under the profiler.

mod backends;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kernscope_analysis::hotspots::SourceFile;
use kernscope_analysis::{printable, units};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::arguments::{Choice, Counters, Demo, Destination, Ranges, Source, Workload};
use crate::counters::Counting;
use crate::{launch, render};

/// Runs the workload in a child process, as any other program would be.
pub fn profile(demo: &Demo) -> Result<ExitCode> {
    let Workload { length, threshold, seed, device, backend } = demo.workload;
    let options = format!(
        "demo-workload --length={length} --threshold={threshold} --seed={seed} --device={device}"
    );
    let backend = backend
        .and_then(|backend| backend.to_possible_value())
        .map(|value| format!("--backend={}", value.get_name()));
    let options = options.split(' ').chain(backend.as_deref()).map(OsString::from);
    let command: Vec<_> = [std::env::current_exe()?.into()].into_iter().chain(options).collect();

    let is_kept = demo.destination.output.is_some();
    let scratch = tempfile::tempdir()?;
    let temporary = Destination { output: Some(scratch.path().into()), ..Destination::default() };
    let counting =
        Counting::begin(&Counters::for_hotspots(demo.hotspots), &Choice::default(), &command[0])?;
    let (status, directory) = launch::record(
        &command,
        if is_kept { &demo.destination } else { &temporary },
        &Ranges::default(),
        &Default::default(),
        counting,
    )?;
    if !status.success() {
        return Ok(ExitCode::FAILURE);
    }
    let directory = directory.context("there is no run to show")?;
    if demo.hotspots {
        for (path, text) in [
            ("kernscope-demo/count.cu", include_str!("count.cu")),
            ("/kernscope-demo/count.hip", include_str!("count.hip")),
        ] {
            SourceFile { path: path.into(), bytes: 0 }
                .attachment()
                .store(&directory, text.as_bytes())?;
        }
    }
    println!();
    let stored_in = is_kept.then_some(directory.as_path());
    render::summary(
        &kernscope_format::Run::open(&directory)?,
        stored_in,
        &Choice::default(),
        std::io::stdout(),
    )?;
    if demo.hotspots {
        println!();
        crate::source::show(&Source::of(directory))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn run(workload: &Workload) -> Result<()> {
    let &Workload { length, threshold, seed, .. } = workload;
    let mut values = Vec::new();
    values
        .try_reserve_exact(length as usize)
        .with_context(|| format!("no memory for {length} values"))?;
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
    values.extend((0..length).map(|_| generator.next_u64()));

    let (device, counted) = backends::count(workload, &values)?;
    let expected = backends::count_above(&values, threshold);
    ensure!(
        counted == expected,
        "{device} counted {counted} values, but a plain loop counts {expected}"
    );
    let (counted, length) = (units::count(counted), units::count(length));
    println!("{counted} of {length} values are above {threshold} (seed {seed}).");
    println!("Counted on {}, and checked against a plain loop on the CPU.", printable(&device));
    Ok(())
}
