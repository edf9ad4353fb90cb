//! The hot kernels' source, for the page.

use kernscope_analysis::hotspots::{Hotspots, Sources, main_frame};
use kernscope_format::Run;
use kernscope_html::Annotated;

use super::{Instruction, Kernel, with_instructions};

const MOST_KERNELS: usize = 200;
/// A kernel with less of the samples is not worth the wait for a disassembler.
const LEAST_DISASSEMBLED_SHARE: f64 = 0.02;

pub fn annotated(run: &Run, Hotspots { mut kernels, .. }: Hotspots) -> Vec<Annotated> {
    kernels.truncate(MOST_KERNELS);
    let mut sources = Sources::new(run);
    let instruction = |Instruction { offset, text, stalls, frames, .. }| {
        let line = frames.get(main_frame(&frames)).map(Into::into);
        kernscope_html::Instruction { offset, text, stalls, line }
    };
    let annotated = |Kernel { spots, instructions, disassembly_missing, .. }| {
        let instructions = instructions.into_iter().map(instruction).collect();
        let missing = disassembly_missing.or_else(|| {
            (spots.share < LEAST_DISASSEMBLED_SHARE)
                .then(|| "`kernscope source -i` has the text of its instructions.".into())
        });
        Annotated::new(spots, instructions, missing, &mut sources)
    };
    let kernels = with_instructions(run, kernels, |it| it.share >= LEAST_DISASSEMBLED_SHARE);
    kernels.into_iter().map(annotated).collect()
}
