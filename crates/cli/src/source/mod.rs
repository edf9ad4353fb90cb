//! `kernscope source`.

mod annotated;
mod disassembly;
mod keep;
mod samples;
mod table;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Write};

pub use annotated::annotated;
use anyhow::{Context, Result, ensure};
use disassembly::Disassembler;
pub use keep::keep_sources;
use kernscope_analysis::hotspots::{
    Code, Frame, Hotspots, KernelSpots, Location, SampleCounts, Single, Stalls,
};
use kernscope_analysis::{Report, Selection};
use kernscope_format::{Hash, Identity, Notice, Run};
use kernscope_render::Page;
use serde::Serialize;
pub use table::{hottest, reasons};

use crate::arguments::{self, PlainFormat};

const DEFAULT_KERNELS: usize = 5;

#[derive(Serialize)]
struct Listing {
    schema: u32,
    samples: SampleCounts,
    notices: Vec<Notice>,
    kernels: Vec<Kernel>,
    unlisted_kernels: usize,
}

#[derive(Serialize)]
struct Kernel {
    #[serde(flatten)]
    spots: KernelSpots,
    /// Those that have samples, or with a disassembly, all.
    instructions: Vec<Instruction>,
    /// Why they have no text, though that was asked for.
    disassembly_missing: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    single_samples: Vec<Single>,
}

#[derive(Serialize)]
struct Instruction {
    code: Hash,
    offset: u64,
    text: Option<String>,
    samples: u64,
    stalls: Stalls,
    #[serde(serialize_with = "as_locations")]
    frames: Vec<Frame>,
}

fn as_locations<S: serde::Serializer>(frames: &[Frame], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(frames.iter().map(Location::from))
}

pub fn show(arguments: &arguments::Source) -> Result<()> {
    let run = Run::open(&arguments.directory)?;
    let selection = Selection { gaps: 0, ..arguments.selection() };
    let Report { schema, notices, kernels: timed, spots, .. } =
        Report::new(&run, &selection, &Identity::of_this_process())?;
    let Hotspots { samples, mut kernels, .. } = spots
        .context("this run has no samples or code; record one with `kernscope run --hotspots`")?;
    if arguments.disassemble {
        let sampled: BTreeSet<_> = kernels.iter().map(|kernel| kernel.symbol.clone()).collect();
        let others = timed.into_iter().filter(|row| !sampled.contains(&row.symbol));
        kernels.extend(others.map(|row| KernelSpots {
            name: row.name,
            symbol: row.symbol,
            ..KernelSpots::default()
        }));
    }
    if let Some(pattern) = &arguments.kernel {
        let hint =
            if arguments.disassemble { "" } else { " and has samples; -D shows any that ran" };
        ensure!(!kernels.is_empty(), "no kernel matches {:?}{hint}", pattern.as_str());
    }
    let is_json = arguments.format == PlainFormat::Json;
    let most = arguments.top.unwrap_or(if is_json { usize::MAX } else { DEFAULT_KERNELS });
    let unlisted_kernels = kernels.split_off(most.min(kernels.len())).len();
    // Without lines, instructions are all that a table can show.
    let wants_text = |kernel: &KernelSpots| {
        arguments.instructions
            || arguments.disassemble
            || arguments.samples
            || (!is_json && kernel.lines.is_empty())
    };
    let mut kernels = with_instructions(&run, kernels, wants_text);
    if arguments.samples {
        samples::add(&run, &selection, &mut kernels, !is_json)?;
    }
    let listing = Listing { schema, samples, notices, kernels, unlisted_kernels };
    if is_json {
        let mut out = io::BufWriter::new(io::stdout().lock());
        serde_json::to_writer_pretty(&mut out, &listing).map_err(io::Error::from)?;
        return Ok(writeln!(out).and_then(|()| out.flush())?);
    }
    let mut page = Page::for_stream(&io::stdout());
    table::write(&mut page, &run, &listing, arguments);
    Ok(page.print(io::stdout())?)
}

fn with_instructions(
    run: &Run,
    kernels: Vec<KernelSpots>,
    wants_text: impl Fn(&KernelSpots) -> bool,
) -> Vec<Kernel> {
    let wanted = || kernels.iter().filter(|kernel| wants_text(kernel));
    let mut hashes: BTreeSet<_> =
        wanted().flat_map(|kernel| kernel.addresses.keys().map(|&(hash, _)| hash)).collect();
    if wanted().any(|kernel| kernel.addresses.is_empty()) {
        hashes.extend(&run.code);
    }
    let codes: BTreeMap<_, _> =
        hashes.into_iter().filter_map(|hash| Some((hash, Code::of_run(run, hash)?))).collect();
    let mut jobs = Vec::new();
    for (index, kernel) in kernels.iter().enumerate().filter(|(_, kernel)| wants_text(kernel)) {
        let ran = |hash| {
            kernel.addresses.is_empty()
                || kernel.addresses.range((hash, 0)..=(hash, u64::MAX)).next().is_some()
        };
        let holders = codes.iter().filter(|&(&hash, _)| ran(hash));
        jobs.extend(holders.filter_map(|(&hash, code)| {
            Some((index, hash, code.function(kernel.symbol.as_bytes())?))
        }));
    }
    // Each takes nvdisasm half a second to start.
    let disassembler = &Disassembler::new(&run.directory);
    let mut texts = HashMap::<_, Vec<_>>::new();
    for batch in jobs.chunks(std::thread::available_parallelism().map_or(1, usize::from)) {
        std::thread::scope(|scope| {
            let start = |&(index, hash, function)| {
                scope.spawn(move || {
                    (index, (hash, function, disassembler.instructions(hash, function)))
                })
            };
            for (index, made) in
                Vec::from_iter(batch.iter().map(start)).into_iter().flat_map(|it| it.join())
            {
                texts.entry(index).or_default().push(made);
            }
        });
    }
    let kernel = |(index, mut spots): (usize, KernelSpots)| {
        let made = texts.remove(&index).unwrap_or_default();
        let mut disassembly_missing =
            (made.is_empty() && wants_text(&spots) && spots.caveats.is_empty())
                .then(|| "Its code is not in the run.".into());
        let sampled =
            std::mem::take(&mut spots.addresses).into_iter().map(|((code, offset), it)| {
                let samples = it.stalls.samples();
                (
                    (code, offset),
                    Instruction {
                        code,
                        offset,
                        text: None,
                        samples,
                        stalls: it.stalls,
                        frames: it.frames,
                    },
                )
            });
        let mut all: BTreeMap<_, _> = sampled.collect();
        for (code, function, listed) in made {
            for (offset, text) in listed
                .map_err(|error| disassembly_missing = Some(error.to_string()))
                .unwrap_or_default()
            {
                let frames = || codes[&code].frames(function, offset);
                let new = || Instruction {
                    code,
                    offset,
                    text: None,
                    samples: 0,
                    stalls: Stalls::default(),
                    frames: frames(),
                };
                all.entry((code, offset)).or_insert_with(new).text = Some(text);
            }
        }
        Kernel {
            spots,
            instructions: all.into_values().collect(),
            disassembly_missing,
            single_samples: Vec::new(),
        }
    };
    kernels.into_iter().enumerate().map(kernel).collect()
}
