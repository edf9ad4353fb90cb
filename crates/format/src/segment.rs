//! Reads one segment file.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::catalog::Definitions;
use crate::chunk::{Header, MAGIC, PREAMBLE_BYTES, Table, VERSION};
use crate::columns::{Decoder, Row};
use crate::notes::Note;
use crate::records::Op;
use crate::run::Error;
use crate::time::Time;

/// What is kept of a segment between passes. It does not grow with the number of chunks.
pub struct Segment {
    pub path: PathBuf,
    /// The part that was sound when scanned. Later passes read no further, even if it has grown.
    sound_bytes: u64,
    /// The earliest start and latest end in each table.
    pub bounds: [Option<(Time, Time)>; Table::COUNT],
    pub ending: Ending,
    pub event_bytes: u64,
    held: Option<Arc<File>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Whole,
    /// In the middle of a chunk, as after a kill or during a write.
    Cut,
    Corrupt,
}

#[derive(Clone, Copy)]
pub struct Chunk {
    pub header: Header,
    payload_offset: u64,
}

impl Chunk {
    fn at(file: &File, offset: u64, file_bytes: u64) -> Result<Self, Ending> {
        let mut bytes = [0; Header::BYTES];
        file.read_exact_at(&mut bytes, offset).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => Ending::Cut,
            _ => Ending::Corrupt,
        })?;
        let header = Header::parse(&bytes).ok_or(Ending::Corrupt)?;
        let chunk = Self { header, payload_offset: offset + Header::BYTES as u64 };
        if chunk.end() <= file_bytes { Ok(chunk) } else { Err(Ending::Cut) }
    }

    fn end(&self) -> u64 {
        self.payload_offset + self.header.payload_bytes() as u64
    }

    pub fn payload<'a>(&self, file: &File, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        buffer.resize(self.header.payload_bytes(), 0);
        file.read_exact_at(buffer, self.payload_offset).ok()?;
        self.header.matches(buffer).then_some(buffer)
    }
}

impl Segment {
    /// Reads the notes and definitions, and only the headers of event chunks.
    pub fn scan(
        path: PathBuf,
        definitions: &mut Definitions,
        mut on_note: impl FnMut(Note),
    ) -> Result<Self, Error> {
        let unreadable = |source| Error::Unreadable { path: path.clone(), source };
        // Opening a pipe would wait for ever.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(unreadable(io::Error::other("it is not a plain file")));
        }
        let file = File::open(&path).map_err(unreadable)?;
        let file_bytes = file.metadata().map_err(unreadable)?.len();
        let mut segment = Self {
            path,
            sound_bytes: 0,
            bounds: [None; Table::COUNT],
            ending: Ending::Cut,
            event_bytes: 0,
            held: None,
        };
        let mut preamble = [0; PREAMBLE_BYTES];
        if file.read_exact_at(&mut preamble, 0).is_err() {
            return Ok(segment);
        }
        let [magic @ .., a, b, c, d] = preamble;
        let version = u32::from_le_bytes([a, b, c, d]);
        if magic != MAGIC {
            return Ok(Self { ending: Ending::Corrupt, ..segment });
        } else if version != VERSION {
            return Err(Error::Version { path: segment.path, found: version, known: VERSION });
        }

        let mut reader = DefinitionReader::default();
        segment.sound_bytes = PREAMBLE_BYTES as u64;
        segment.ending = loop {
            if segment.sound_bytes == file_bytes {
                break Ending::Whole;
            }
            let chunk = match Chunk::at(&file, segment.sound_bytes, file_bytes) {
                Ok(chunk) => chunk,
                Err(ending) => break ending,
            };
            let read = match chunk.header.table() {
                Some(Table::Note) => reader.note(&file, chunk).map(&mut on_note),
                Some(Table::Name) => reader.names(&file, chunk, definitions),
                Some(Table::Op) => {
                    let names = definitions.names.len();
                    let is_sound = |op: &Op| op.name.index() < names;
                    reader.rows(&file, chunk, &mut definitions.ops, is_sound)
                }
                Some(Table::Queue) => reader.rows(&file, chunk, &mut definitions.queues, |_| true),
                Some(_) if chunk.header.bounds().0 > chunk.header.bounds().1 => None,
                Some(events) => {
                    let (start, end) = chunk.header.bounds();
                    let bounds = segment.bounds[events as usize].get_or_insert((start, end));
                    *bounds = (bounds.0.min(start), bounds.1.max(end));
                    segment.event_bytes += chunk.end() - segment.sound_bytes;
                    Some(())
                }
                None => None,
            };
            if read.is_none() {
                break Ending::Corrupt;
            }
            segment.sound_bytes = chunk.end();
        };
        Ok(segment)
    }

    pub fn is_totals(&self) -> bool {
        self.path.extension().is_some_and(|end| end == crate::file_name::FileName::TOTALS_EXTENSION)
    }

    /// Keeps it readable even if it is removed.
    pub fn hold(&mut self) -> Result<(), Error> {
        match self.file() {
            Err(source) if source.kind() == ErrorKind::NotFound => {
                Err(Error::Unreadable { path: self.path.clone(), source })
            }
            file => {
                self.held = file.ok();
                Ok(())
            }
        }
    }

    pub fn file(&self) -> io::Result<Arc<File>> {
        self.held.clone().map_or_else(|| File::open(&self.path).map(Arc::new), Ok)
    }

    pub fn chunks(&self, table: Table) -> io::Result<Vec<Chunk>> {
        let file = self.file()?;
        let mut chunks = Vec::new();
        let mut offset = PREAMBLE_BYTES as u64;
        while offset < self.sound_bytes {
            let chunk = Chunk::at(&file, offset, self.sound_bytes)
                .map_err(|_| io::Error::from(ErrorKind::InvalidData))?;
            if chunk.header.table() == Some(table) {
                chunks.push(chunk);
            }
            offset = chunk.end();
        }
        Ok(chunks)
    }
}

/// Every segment defines ids from 0, so those that an earlier segment gave are skipped.
#[derive(Default)]
struct DefinitionReader {
    seen: [usize; Table::COUNT],
    buffer: Vec<u8>,
    decoder: Decoder,
}

impl DefinitionReader {
    fn note(&mut self, file: &File, chunk: Chunk) -> Option<Note> {
        serde_json::from_slice(chunk.payload(file, &mut self.buffer)?).ok()
    }

    fn names(&mut self, file: &File, chunk: Chunk, all: &mut Definitions) -> Option<()> {
        let payload = chunk.payload(file, &mut self.buffer)?;
        let names = self.decoder.names(payload, chunk.header.rows())?;
        self.extend(Table::Name, &mut all.names, names);
        Some(())
    }

    fn rows<R: Row>(
        &mut self,
        file: &File,
        chunk: Chunk,
        all: &mut Vec<R>,
        is_sound: impl Fn(&R) -> bool,
    ) -> Option<()> {
        let payload = chunk.payload(file, &mut self.buffer)?;
        let mut rows = Vec::new();
        let sound =
            self.decoder.rows(payload, chunk.header.rows(), &mut rows) && rows.iter().all(is_sound);
        sound.then(|| self.extend(R::TABLE, all, rows))
    }

    fn extend<T>(&mut self, table: Table, all: &mut Vec<T>, read: Vec<T>) {
        let seen = &mut self.seen[table as usize];
        let known = all.len() - *seen;
        *seen += read.len();
        all.extend(read.into_iter().skip(known));
    }
}
