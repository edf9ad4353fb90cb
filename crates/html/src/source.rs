//! A kernel's samples, with the source around them.

use std::collections::BTreeMap;

use kernscope_analysis::hotspots::{KernelSpots, Location, Sources, Stalls};
use kernscope_analysis::shortened;
use serde::Serialize;

const CONTEXT_LINES: u32 = 3;
const MOST_LINES: usize = 300;
const LINE_WIDTH: usize = 400;
const MOST_INSTRUCTIONS: usize = 300;

#[derive(Serialize)]
pub struct Instruction {
    pub offset: u64,
    /// Absent with no disassembly.
    pub text: Option<String>,
    pub stalls: Stalls,
    /// The line that its samples count for.
    pub line: Option<Location>,
}

#[derive(Serialize)]
pub struct Annotated {
    #[serde(flatten)]
    pub(crate) spots: KernelSpots,
    /// The text of the sampled lines and of those around them, by path and number.
    files: BTreeMap<String, BTreeMap<u32, String>>,
    /// The hottest, in order of address.
    instructions: Vec<Instruction>,
    unlisted_lines: usize,
    disassembly_missing: Option<String>,
}

impl Annotated {
    pub fn new(
        mut spots: KernelSpots,
        mut instructions: Vec<Instruction>,
        disassembly_missing: Option<String>,
        sources: &mut Sources,
    ) -> Self {
        let unlisted_lines = spots.lines.split_off(MOST_LINES.min(spots.lines.len())).len();
        let mut files = BTreeMap::<_, BTreeMap<_, _>>::new();
        for line in &mut spots.lines {
            line.text = None;
            let around =
                line.line.saturating_sub(CONTEXT_LINES)..=line.line.saturating_add(CONTEXT_LINES);
            let text =
                |number| Some(shortened(sources.line(&line.source, number)?, LINE_WIDTH).into());
            let texts = around.clone().zip(around.map(text));
            let file = files.entry(line.file.clone()).or_default();
            file.extend(texts.filter_map(|(number, text)| Some((number, text?))));
        }
        instructions.retain(|it| it.stalls.samples() > 0);
        instructions.sort_by_cached_key(|it| std::cmp::Reverse(it.stalls.samples()));
        instructions.truncate(MOST_INSTRUCTIONS);
        instructions.sort_by_key(|it| it.offset);
        Self { spots, files, instructions, unlisted_lines, disassembly_missing }
    }
}
