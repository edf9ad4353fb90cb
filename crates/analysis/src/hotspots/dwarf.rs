//! Lines and inlined calls from standard debugging information, which clang writes for AMD's GPUs.

use std::rc::Rc;

use addr2line::Context;
use gimli::{Dwarf, EndianRcSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection};

use super::code::{Elf, Frame, MOST_FRAMES, SourceFile};
use crate::names::plain_name;

pub struct Standard(Context<EndianRcSlice<LittleEndian>>);

impl Standard {
    pub fn read(elf: &Elf) -> Option<Self> {
        let section = |id: SectionId| {
            let data = elf.section_by_name(id.name()).and_then(|section| section.data().ok());
            Ok::<_, ()>(EndianRcSlice::new(Rc::from(data.unwrap_or_default()), LittleEndian))
        };
        Context::from_dwarf(Dwarf::load(section).ok()?).ok().map(Self)
    }

    /// The innermost first.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let Ok(mut found) = self.0.find_frames(address).skip_all_loads() else { return Vec::new() };
        let all: Vec<_> = std::iter::from_fn(|| found.next().ok()?).take(MOST_FRAMES).collect();
        let frame = |(depth, frame): (usize, &addr2line::Frame<_>)| {
            let (location, is_inlined) = (frame.location.as_ref()?, depth + 1 < all.len());
            let name =
                frame.function.as_ref().filter(|_| is_inlined).and_then(|it| it.raw_name().ok());
            Some(Frame {
                file: SourceFile { path: location.file?.into(), bytes: 0 },
                line: location.line?,
                function: name.map(|name| plain_name(name.as_bytes())),
            })
        };
        all.iter().enumerate().filter_map(frame).collect()
    }
}
