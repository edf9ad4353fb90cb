//! Sums the samples of instructions into lines of source.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use kernscope_format::Run;
use regex_lite::Regex;
use serde::Serialize;

use super::code::{Frame, SourceFile};
use super::{Address, Stalls};

const MOST_CHAINS: usize = 5;

#[derive(Debug, Serialize)]
pub struct Line {
    #[serde(skip)]
    pub source: SourceFile,
    pub file: String,
    pub line: u32,
    /// Absent if the run does not have the file.
    pub text: Option<String>,
    pub samples: u64,
    pub stalls: Stalls,
    /// The hottest chains of calls through which it was inlined.
    pub inlined: Vec<Chain>,
}

#[derive(Debug, Serialize)]
pub struct Chain {
    pub samples: u64,
    /// The nearest call first.
    pub calls: Vec<Location>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Location {
    pub file: String,
    pub line: u32,
    /// The inlined function that the line is in.
    pub function: Option<String>,
}

impl From<&Frame> for Location {
    fn from(frame: &Frame) -> Self {
        Self { file: frame.file.path.clone(), line: frame.line, function: frame.function.clone() }
    }
}

/// The source files that a run holds.
pub struct Sources<'run>(&'run Run, HashMap<SourceFile, Option<Vec<String>>>);

impl<'run> Sources<'run> {
    pub fn new(run: &'run Run) -> Self {
        Self(run, HashMap::new())
    }

    /// The first is line 1.
    pub fn line(&mut self, file: &SourceFile, number: u32) -> Option<&str> {
        let lines = self.1.entry(file.clone()).or_insert_with(|| {
            let bytes = file.attachment().read(&self.0.directory)?;
            let text = String::from_utf8_lossy(&bytes);
            Some(text.trim_start_matches('\u{feff}').lines().map(String::from).collect())
        });
        Some(lines.as_ref()?.get((number as usize).checked_sub(1)?)?)
    }
}

/// Which of an instruction's frames it is put down to: the innermost that is not in a compiler's
/// own header, since nobody can edit `atomicAdd`.
pub fn main_frame(frames: &[Frame]) -> usize {
    static TOOLCHAIN: LazyLock<Regex> = LazyLock::new(|| {
        let folders = r"^/usr/(lib/gcc|include)/|/(cuda(-[0-9.]+)?|nvidia/[^/]+|targets/[^/]+)/(bin/\.\./+)?include/|/triton/language/|/include/hip/|/lib/clang/|hiprtc_runtime";
        Regex::new(folders).expect("it is valid")
    });
    frames.iter().position(|frame| !TOOLCHAIN.is_match(&frame.file.path)).unwrap_or(0)
}

/// A line's samples by reason, and by chain of callers.
type Sums<'a> = (Stalls, BTreeMap<&'a [Frame], u64>);

pub fn of<'a>(addresses: impl Iterator<Item = &'a Address>, sources: &mut Sources) -> Vec<Line> {
    let mut by_frames = BTreeMap::<&[Frame], Stalls>::new();
    for Address { stalls, frames } in addresses.filter(|address| !address.frames.is_empty()) {
        by_frames.entry(frames).or_default().merge(stalls);
    }
    let mut by_line = BTreeMap::<_, Sums>::new();
    for (frames, stalls) in by_frames {
        let (own, callers) = frames[main_frame(frames)..].split_first().expect("it has frames");
        let (sum, chains) = by_line.entry((&own.file, own.line)).or_default();
        sum.merge(&stalls);
        if !callers.is_empty() {
            let samples = chains.entry(callers).or_default();
            *samples = samples.saturating_add(stalls.samples());
        }
    }
    let line = |((file, line), (stalls, chains)): ((&SourceFile, u32), Sums)| {
        let mut chains: Vec<_> = chains.into_iter().collect();
        chains.sort_by_key(|&(_, samples)| Reverse(samples));
        let chain = |(calls, samples): (&[Frame], _)| Chain {
            samples,
            calls: calls.iter().map(Location::from).collect(),
        };
        Line {
            source: file.clone(),
            file: file.path.clone(),
            line,
            text: sources.line(file, line).map(String::from),
            samples: stalls.samples(),
            stalls,
            inlined: chains.into_iter().take(MOST_CHAINS).map(chain).collect(),
        }
    };
    let mut lines: Vec<_> = by_line.into_iter().map(line).collect();
    lines.sort_by_key(|line| Reverse(line.samples));
    lines
}
