//! A code object's functions, and the source lines of their instructions.

use std::collections::HashMap;

use gimli::{
    AttributeValue, DebugLine, DebugLineOffset, EndianSlice, LineInstruction, LineRow, LittleEndian,
};
use kernscope_format::{Attachment, Hash};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind, SymbolKind};
use serde::Serialize;

use super::dwarf::Standard;
use crate::names::{plain_name, text};

/// NVIDIA's additions to the line program. The first takes the number of the caller's row in the
/// sequence, and both take the offset of the function's name in `.debug_str`.
const INLINED_CALL: gimli::DwLne = gimli::DwLne(0x90);
const SET_FUNCTION_NAME: gimli::DwLne = gimli::DwLne(0x91);
/// A deeper chain of inlined calls is cut.
pub const MOST_FRAMES: usize = 256;

pub type Elf<'a> = ElfFile64<'a, object::LittleEndian>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct SourceFile {
    pub path: String,
    /// When it was compiled; 0 if that is not known.
    pub bytes: u64,
}

impl SourceFile {
    pub fn attachment(&self) -> Attachment {
        Attachment::Source(Hash::of(format!("{}:{}", self.bytes, self.path).as_bytes()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    pub file: SourceFile,
    pub line: u32,
    /// Of an inlined function.
    pub function: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Function {
    /// In the symbol table.
    pub index: usize,
    /// Every function's code starts at 0, so each section is given addresses of its own.
    pub address: u64,
    pub bytes: u64,
    pub is_amd: bool,
}

#[derive(Clone, Copy)]
struct Row {
    file: usize,
    line: u32,
    caller: Option<usize>,
    name: Option<usize>,
}

#[derive(Default)]
pub struct Code {
    functions: HashMap<Vec<u8>, Function>,
    files: Vec<SourceFile>,
    rows: Vec<Row>,
    /// Each address at which the row changes, in order.
    starts: Vec<(u64, Option<usize>)>,
    strings: Vec<u8>,
    /// Instead of all the above but the functions.
    standard: Option<Standard>,
}

impl Code {
    /// A line table that is damaged is read as far as it is sound.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (elf, mut code) = (Elf::parse(bytes).ok()?, Self::default());
        let is_amd = elf.elf_header().e_machine.get(elf.endian()) == object::elf::EM_AMDGPU;
        // A stripped one has only the loader's symbols.
        let symbols = elf.dynamic_symbols().filter(|_| is_amd).chain(elf.symbols());
        for symbol in symbols.filter(|symbol| symbol.kind() == SymbolKind::Text) {
            if let (Ok(name), Some(address)) = (symbol.name_bytes(), address_of(&elf, &symbol)) {
                let function =
                    Function { index: symbol.index().0, address, bytes: symbol.size(), is_amd };
                code.functions.insert(name.into(), function);
            }
        }
        if is_amd {
            return Some(Self { standard: Standard::read(&elf), ..code });
        }
        let strings = elf.section_by_name(".debug_str").and_then(|section| section.data().ok());
        code.strings = strings.unwrap_or_default().into();
        let (table, mut offset) = (relocated_lines(&elf).unwrap_or_default(), 0);
        while let Some(length) = code.read_program(&table, offset) {
            offset += length;
        }
        code.starts.sort_by_key(|&(address, _)| address);
        Some(code)
    }

    pub fn function(&self, symbol: &[u8]) -> Option<Function> {
        self.functions.get(symbol).copied()
    }

    /// Each line that has instructions, in NVIDIA's code.
    pub fn lines(&self) -> impl Iterator<Item = (&SourceFile, u32)> {
        self.rows.iter().filter(|row| row.line > 0).map(|row| (&self.files[row.file], row.line))
    }

    /// The instruction's own line first, then those of the calls that it was inlined at.
    pub fn frames(&self, function: Function, offset: u64) -> Vec<Frame> {
        let address = function.address.saturating_add(offset);
        if let Some(standard) = self.standard.as_ref().filter(|_| offset < function.bytes) {
            return standard.frames(address);
        }
        let after = self.starts.partition_point(|&(start, _)| start <= address);
        let own = after
            .checked_sub(1)
            .and_then(|at| self.starts[at].1)
            .filter(|_| offset < function.bytes);
        let rows =
            std::iter::successors(own, |&row| self.rows[row].caller).map(|row| self.rows[row]);
        let frame = |row: Row| {
            let name =
                row.name.and_then(|at| self.strings.get(at..)?.split(|&byte| byte == 0).next());
            Frame {
                file: self.files[row.file].clone(),
                line: row.line,
                function: name.map(plain_name),
            }
        };
        rows.take(MOST_FRAMES).filter(|row| row.line > 0).map(frame).collect()
    }

    /// Gives the program's length.
    fn read_program(&mut self, table: &[u8], offset: usize) -> Option<usize> {
        let section = DebugLine::new(table, LittleEndian);
        let mut program = section.program(DebugLineOffset(offset), 8, None, None).ok()?;
        let header = program.header().clone();
        let string = |value| match value {
            AttributeValue::String(bytes) => text(EndianSlice::slice(&bytes)),
            _ => String::new(),
        };
        let mut files = HashMap::new();
        // Where this program's names start in `.debug_str` ends its header.
        let end = offset + 10 + header.header_length();
        let base = table
            .get(end - 4..end)
            .and_then(|bytes| bytes.try_into().ok())
            .map_or(0, u32::from_le_bytes);
        let (mut instructions, mut state) = (header.instructions(), LineRow::new(&header));
        let (mut first, mut caller, mut name) = (self.rows.len(), None, None);
        while let Some(instruction) = instructions.next_instruction(&header).ok()? {
            if let LineInstruction::UnknownExtended(
                opcode @ (INLINED_CALL | SET_FUNCTION_NAME),
                mut rest,
            ) = instruction
            {
                let mut number =
                    || usize::try_from(gimli::leb128::read::unsigned(&mut rest).ok()?).ok();
                if opcode == INLINED_CALL {
                    let row = number()?.checked_sub(1).and_then(|row| row.checked_add(first));
                    caller = row.filter(|&row| row < self.rows.len());
                }
                name = number()?.checked_add(base as usize).filter(|_| caller.is_some());
            }
            if !state.execute(instruction, &mut program).ok()? {
                continue;
            } else if state.end_sequence() {
                self.starts.push((state.address(), None));
                (first, caller, name) = (self.rows.len(), None, None);
            } else {
                let entry = program.header().file(state.file_index())?;
                let file = *files.entry(state.file_index()).or_insert_with(|| {
                    let folder = entry.directory(&header).map(string).unwrap_or_default();
                    let path = whole_path(&folder, &string(entry.path_name()));
                    self.files.push(SourceFile { path, bytes: entry.size() });
                    self.files.len() - 1
                });
                let line = state.line().and_then(|line| line.get().try_into().ok()).unwrap_or(0);
                self.starts.push((state.address(), Some(self.rows.len())));
                self.rows.push(Row { file, line, caller, name });
            }
            state.reset(&header);
        }
        Some(header.unit_length() + usize::from(header.format().initial_length_size()))
    }
}

/// nvcc writes each byte that is not ASCII as an octal escape, and then takes the last backslash
/// for the end of the folder.
fn whole_path(folder: &str, name: &str) -> String {
    fn escaped(text: &[u8]) -> Option<u8> {
        let digits = str::from_utf8(text.strip_prefix(b"\\")?.get(..3)?).ok()?;
        u8::from_str_radix(digits, 8).ok().filter(|byte| !byte.is_ascii())
    }
    let mended = format!("{folder}\\{name}");
    let is_escape = |at: usize| mended.as_bytes().get(at..).and_then(escaped).is_some();
    let was_cut = is_escape(folder.len()) && is_escape(folder.len().wrapping_sub(4));
    let joined = std::path::Path::new(folder).join(name);
    let mut rest = if was_cut { mended.as_bytes() } else { joined.as_os_str().as_encoded_bytes() };
    let mut bytes = Vec::new();
    while let Some(&first) = rest.first() {
        let (byte, length) = escaped(rest).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[length..];
    }
    text(&bytes)
}

fn address_of<'a>(elf: &Elf<'a>, symbol: &impl ObjectSymbol<'a>) -> Option<u64> {
    let section = elf
        .section_by_index(symbol.section_index()?)
        .ok()
        .filter(|it| it.kind() == SectionKind::Text)?;
    let own = if section.address() == 0 { (section.index().0 as u64) << 32 } else { 0 };
    own.checked_add(symbol.address())
}

fn relocated_lines(elf: &Elf) -> Option<Vec<u8>> {
    let section = elf.section_by_name(".debug_line")?;
    let mut table = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations() {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
        let Some(address) = address_of(elf, &elf.symbol_by_index(symbol).ok()?) else { continue };
        let slot = table.get_mut(usize::try_from(offset).ok()?..)?.first_chunk_mut()?;
        let implicit = if relocation.has_implicit_addend() { i64::from_le_bytes(*slot) } else { 0 };
        *slot =
            address.wrapping_add_signed(relocation.addend().wrapping_add(implicit)).to_le_bytes();
    }
    Some(table)
}
