//! Copies of the loaded code objects, held until a sample or a kernel's record calls for one.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Mutex;

use kernscope_format::{Hash, NameId, OpKind};
use kernscope_vendor::cupti::pc_sampler::PcSampler;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};

use super::Tracer;
use crate::process::lock;

/// Beyond this the oldest are forgotten, and their samples get no lines.
const MOST_BYTES: usize = 2 << 30;

struct Module {
    code: Vec<u8>,
    checksum: u64,
    /// The hashes of its functions' names.
    functions: HashSet<Hash>,
}

#[derive(Default)]
pub struct Modules {
    /// Callbacks only add to this, so that loading costs the program one copy.
    arrived: Vec<Vec<u8>>,
    known: Known,
}

#[derive(Default)]
struct Known {
    held: VecDeque<Module>,
    /// By CUPTI's checksum.
    stored: HashMap<u64, Hash>,
    launched: HashSet<Hash>,
    launched_names: HashSet<NameId>,
    ops_seen: usize,
}

impl Modules {
    pub fn add(&mut self, code: &[u8]) {
        self.arrived.push(code.into());
    }

    /// Stores those that have one of the `sampled` checksums or a kernel that ran. Gives the hashes
    /// of all that are stored. Only one thread may call it.
    pub fn store(
        this: &Mutex<Self>,
        tracer: &Tracer,
        sampled: impl Iterator<Item = u64>,
    ) -> HashMap<u64, Hash> {
        let Self { arrived, mut known } = std::mem::take(&mut *lock(this));
        arrived.into_iter().for_each(|code| known.hold(tracer, code));
        known.note_launches(tracer);
        let sampled: HashSet<_> = sampled.collect();
        for Module { code, checksum, functions } in std::mem::take(&mut known.held) {
            if sampled.contains(&checksum) || !functions.is_disjoint(&known.launched) {
                let hash = *known.stored.entry(checksum).or_insert(Hash::of(&code));
                tracer.recorder.log().batch.code.push((hash, code));
            } else {
                known.held.push_back(Module { code, checksum, functions });
            }
        }
        let mut bytes: usize = known.held.iter().map(|module| module.code.len()).sum();
        while bytes > MOST_BYTES {
            bytes -= known.held.pop_front().map_or(bytes, |oldest| oldest.code.len());
        }
        let hashes = known.stored.clone();
        lock(this).known = known;
        hashes
    }
}

impl Known {
    fn hold(&mut self, tracer: &Tracer, code: Vec<u8>) {
        let Ok(checksum) = PcSampler::checksum(&tracer.cupti, &code) else { return };
        if self.stored.contains_key(&checksum) || self.held.iter().any(|it| it.checksum == checksum)
        {
            return;
        }
        let file = ElfFile64::<LittleEndian>::parse(&*code);
        let symbols =
            file.iter().flat_map(|file| file.symbols()).filter(|it| it.kind() == SymbolKind::Text);
        let functions = symbols.filter_map(|it| it.name_bytes().ok()).map(Hash::of).collect();
        self.held.push_back(Module { code, checksum, functions });
    }

    fn note_launches(&mut self, tracer: &Tracer) {
        let catalog = &tracer.recorder.log().catalog;
        for (op, name) in catalog.ops_from(self.ops_seen) {
            self.ops_seen += 1;
            if op.kind == OpKind::Kernel && self.launched_names.insert(op.name) {
                self.launched.insert(Hash::of(name));
            }
        }
    }
}
