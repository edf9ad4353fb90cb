//! Where in their code kernels spend their time (see `docs/hotspots.md`).

mod code;
mod dwarf;
mod lines;
mod singles;
mod stalls;
mod summary;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

pub use code::{Code, Frame, Function, SourceFile};
use kernscope_format::{Attachment, Extra, Hash, Hit, Merge, Notice, NoticeKind, Run, Time};
pub use lines::{Line, Location, Sources, main_frame};
use serde::Serialize;
pub use singles::{Single, singles};
pub use stalls::{Stalls, explanation};
pub use summary::{HotLine, HotLines, place};

use crate::devices::Devices;
use crate::names::{ShortNames, text};
use crate::selection::{Selection, SelectionError};
use crate::units::{counted, percent};

/// With fewer, a line's share is uncertain by ten points.
const FEW_SAMPLES: u64 = 100;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct SampleCounts {
    /// With an address in the program's kernels.
    pub kept: u64,
    /// Those of them that have no source line.
    pub unmapped: u64,
    /// By the hardware.
    pub dropped: u64,
    /// In the driver's own kernels.
    pub elsewhere: u64,
}

#[derive(Debug, Serialize)]
pub struct Hotspots {
    pub samples: SampleCounts,
    /// The hottest first.
    pub kernels: Vec<KernelSpots>,
    /// Records of samples that damage on disk has taken.
    #[serde(skip)]
    unreadable: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct KernelSpots {
    pub name: String,
    pub symbol: String,
    pub samples: u64,
    /// Of all that were kept.
    pub share: f64,
    pub stalls: Stalls,
    /// The hottest first.
    pub lines: Vec<Line>,
    pub unmapped: u64,
    /// What limits this result, with the fix.
    pub caveats: Vec<&'static str>,
    /// By code object and offset. A JIT compiler may make several objects with one symbol.
    #[serde(skip)]
    pub addresses: BTreeMap<(Hash, u64), Address>,
}

#[derive(Debug, Default)]
pub struct Address {
    pub stalls: Stalls,
    pub frames: Vec<Frame>,
}

type Sums<'run> = foldhash::HashMap<(&'run [u8], Hash, u64, &'run [u8]), u64>;

impl Hotspots {
    /// `None` for a run that was not asked for them.
    pub fn new(run: &Run, selection: &Selection) -> Result<Option<Self>, SelectionError> {
        if !run.has(Extra::Hotspots) {
            return Ok(None);
        }
        let (mut samples, mut kernels) =
            (SampleCounts::default(), BTreeMap::<_, KernelSpots>::new());
        let (sums, unreadable) = sums(run, selection)?;
        for ((function, code, offset, reason), count) in sums {
            let total = match (function, reason) {
                (b"", reason) if reason == Hit::DROPPED.as_bytes() => &mut samples.dropped,
                (b"", _) => &mut samples.elsewhere,
                _ => {
                    let addresses = &mut kernels.entry(function).or_default().addresses;
                    addresses.entry((code, offset)).or_default().stalls.add(&text(reason), count);
                    &mut samples.kept
                }
            };
            *total = total.saturating_add(count);
        }
        let names = ShortNames::new(kernels.keys().copied(), selection.name_width);
        let (mut codes, mut sources) = (HashMap::new(), Sources::new(run));
        for (&symbol, kernel) in &mut kernels {
            (kernel.name, kernel.symbol) = (names.get(symbol).into(), text(symbol));
            let mut has_code = true;
            for (&(hash, offset), address) in &mut kernel.addresses {
                let code = codes.entry(hash).or_insert_with(|| Code::of_run(run, hash)).as_ref();
                let found = code.and_then(|code| Some(code.frames(code.function(symbol)?, offset)));
                has_code &= found.is_some();
                address.frames = found.unwrap_or_default();
            }
            kernel.sum_up(&mut sources, has_code);
            kernel.share = kernel.samples as f64 / samples.kept.max(1) as f64;
            samples.unmapped = samples.unmapped.saturating_add(kernel.unmapped);
        }
        kernels.retain(|symbol, _| selection.keeps_kernel(symbol));
        let mut kernels: Vec<_> = kernels.into_values().collect();
        kernels.sort_by_key(|kernel| Reverse(kernel.samples));
        Ok(Some(Self { samples, kernels, unreadable }))
    }

    pub fn notice(&self) -> Option<Notice> {
        let SampleCounts { kept, dropped, .. } = self.samples;
        let message = match dropped as f64 / (kept as f64 + dropped as f64) {
            _ if self.unreadable > 0 => format!("Damage on disk made {} of samples unreadable.", counted(self.unreadable, "record")),
 _ if kept == 0 => "No sample fell in a kernel. Hot lines need CUDA or HIP kernels that run for some milliseconds in all.".into(),
            share if share >= 0.01 => format!("The GPU dropped {} of its samples. Give a longer --period.", percent(share)),
            _ => return None,
        };
        Some(Notice { kind: NoticeKind::HotspotsMissing, message })
    }
}

impl Code {
    pub fn of_run(run: &Run, hash: Hash) -> Option<Self> {
        Self::parse(&Attachment::Code(hash).read(&run.directory)?)
    }
}

impl KernelSpots {
    fn sum_up(&mut self, sources: &mut Sources, has_code: bool) {
        self.addresses.values().for_each(|address| self.stalls.merge(&address.stalls));
        self.lines = lines::of(self.addresses.values(), sources);
        self.samples = self.stalls.samples();
        self.unmapped =
            self.lines.iter().fold(self.samples, |rest, line| rest.saturating_sub(line.samples));
        let caveats = [
            (!has_code, "Its code is missing from the run, or damaged, so it has offsets alone."),
            (
                has_code && self.lines.is_empty(),
                "It has no line information. Compile it with -lineinfo, or for HIP, -gline-tables-only.",
            ),
            (
                self.lines.iter().take(1).any(|line| line.text.is_none()),
                "Its source was not found when the run ended, or had changed since it was compiled.",
            ),
            (
                self.samples < FEW_SAMPLES,
                "It has too few samples to trust. Run it for longer, or give a shorter --period.",
            ),
        ];
        self.caveats =
            caveats.into_iter().filter_map(|(applies, caveat)| applies.then_some(caveat)).collect();
    }
}

fn sums<'run>(run: &'run Run, selection: &Selection) -> Result<(Sums<'run>, u64), SelectionError> {
    let (window, devices) = (selection.window(run)?, Devices::new(run, selection)?);
    let (mut sums, mut unreadable) = (Sums::default(), 0);
    for index in selection.processes(run)? {
        let (process, mut own) = (&run.processes[index], foldhash::HashMap::<_, u64>::default());
        let mut merge = Merge::<Hit>::new(run, &[index], Time(0)..Time::MAX);
        let (mut from, mut until) = (Time(0), Time(0));
        while let Some((_, hits)) = merge.next_events() {
            for hit in hits {
                if hit.time != until {
                    (from, until) = (until, hit.time);
                }
                // A sum counts if any of its time is in the window.
                let is_chosen = hit.time >= window.start
                    && hit.place.map_or(from, |_| hit.time) < window.end
                    && selection
                        .device
                        .is_none_or(|only| devices.find(process, hit.device) == Some(only));
                if is_chosen {
                    let sum =
                        own.entry((hit.function, hit.code, hit.offset, hit.reason)).or_default();
                    *sum = sum.saturating_add(hit.samples);
                }
            }
        }
        unreadable += merge.unreadable();
        let name = |id| process.definitions.name(id);
        for ((function, code, offset, reason), samples) in own {
            let sum = sums.entry((name(function), code, offset, name(reason))).or_default();
            *sum = sum.saturating_add(samples);
        }
    }
    Ok((sums, unreadable))
}
