//! The framing of a segment: a preamble, then checksummed chunks.

use std::sync::Arc;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::catalog::MAX_NAME_BYTES;
use crate::columns::{BLOCK_ROWS, Coding, Decoder, Encoder, Row};
use crate::notes::Note;
use crate::records::Event;
use crate::time::Time;

pub const MAGIC: [u8; 8] = *b"kernscop";
pub const VERSION: u32 = 1;
pub const PREAMBLE_BYTES: usize = MAGIC.len() + size_of::<u32>();

/// These bound what a reader allocates for one chunk.
pub const MAX_ROWS: usize = 1 << 14;
pub const MAX_PAYLOAD_BYTES: usize = 32 << 20;
const NAMES_PER_CHUNK_BYTES: usize = MAX_NAME_BYTES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Table {
    Note = 1,
    Name = 2,
    Op = 3,
    Queue = 4,
    Work = 5,
    Untimed = 6,
    Call = 7,
    Memory = 8,
    Sample = 9,
    Metric = 10,
    Hit = 11,
    Edge = 12,
    Window = 13,
    Total = 14,
}

impl Table {
    pub const COUNT: usize = 15;
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    checksum: U32,
    table: U32,
    rows: U32,
    payload_bytes: U32,
    payload_checksum: U32,
    least_correlation: U32,
    greatest_correlation: U32,
    first_start: U64,
    last_end: U64,
}

impl Header {
    pub const BYTES: usize = size_of::<Self>();

    pub fn parse(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        let header = Self::read_from_bytes(bytes).ok()?;
        let sound = header.checksum == header.own_checksum()
            && header.rows() <= MAX_ROWS
            && header.payload_bytes() <= MAX_PAYLOAD_BYTES;
        sound.then_some(header)
    }

    fn own_checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[size_of::<U32>()..])
    }

    pub fn table(&self) -> Option<Table> {
        use Table::*;
        [
            Note, Name, Op, Queue, Work, Untimed, Call, Memory, Sample, Metric, Hit, Edge, Window,
            Total,
        ]
        .into_iter()
        .find(|&table| self.table == table as u32)
    }

    pub fn rows(&self) -> usize {
        self.rows.get() as usize
    }

    pub fn payload_bytes(&self) -> usize {
        self.payload_bytes.get() as usize
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        self.payload_checksum == crc32fast::hash(payload)
    }

    pub fn bounds(&self) -> (Time, Time) {
        (Time(self.first_start.get()), Time(self.last_end.get()))
    }
}

impl Encoder {
    pub fn preamble(&mut self) {
        self.output.extend(MAGIC);
        self.output.extend(VERSION.to_le_bytes());
    }

    pub fn note(&mut self, note: &Note) {
        self.chunk(Table::Note, 1, |encoder, _| {
            serde_json::to_writer(&mut encoder.output, note).expect("notes are plain data");
        });
    }

    pub fn names(&mut self, mut names: &[Arc<[u8]>]) {
        while !names.is_empty() {
            let mut bytes = Vec::new();
            let fitting = names.iter().take(MAX_ROWS).take_while(|name| {
                let fits = bytes.len() + name.len() <= NAMES_PER_CHUNK_BYTES;
                if fits {
                    bytes.extend_from_slice(name);
                }
                fits
            });
            let (now, later) = names.split_at(fitting.count());
            self.chunk(Table::Name, now.len(), |encoder, _| {
                encoder.column(Coding::Plain, now.iter().map(|name| name.len() as u32));
                encoder.block(&bytes);
            });
            names = later;
        }
    }

    pub fn definitions<R: Row>(&mut self, rows: &[R]) {
        for rows in rows.chunks(MAX_ROWS) {
            self.chunk(R::TABLE, rows.len(), |encoder, _| R::encode(rows, encoder));
        }
    }

    pub fn events<E: Event>(&mut self, events: &mut [E]) {
        if !events.is_sorted_by_key(E::start) {
            events.sort_by_key(E::start);
        }
        for rows in events.chunks(MAX_ROWS) {
            self.chunk(E::TABLE, rows.len(), |encoder, header| {
                let (mut end, mut least, mut greatest) = (Time(0), u32::MAX, 0);
                for row in rows {
                    end = end.max(row.end());
                    least = least.min(row.correlation());
                    greatest = greatest.max(row.correlation());
                }
                header.first_start = rows[0].start().0.into();
                header.last_end = end.0.into();
                header.least_correlation = least.into();
                header.greatest_correlation = greatest.into();
                E::encode(rows, encoder);
            });
        }
    }

    fn chunk(&mut self, table: Table, rows: usize, fill: impl FnOnce(&mut Self, &mut Header)) {
        let mut header = Header::new_zeroed();
        let at = self.output.len();
        self.output.extend(header.as_bytes());
        fill(self, &mut header);
        let (slot, payload) = self.output[at..].split_at_mut(Header::BYTES);
        header.table = (table as u32).into();
        header.rows = (rows as u32).into();
        header.payload_bytes = (payload.len() as u32).into();
        header.payload_checksum = crc32fast::hash(payload).into();
        header.checksum = header.own_checksum().into();
        slot.copy_from_slice(header.as_bytes());
    }
}

impl Decoder {
    pub fn names(&mut self, mut payload: &[u8], count: usize) -> Option<Vec<Arc<[u8]>>> {
        let mut lengths = vec![0u32; count];
        self.begin(count);
        let mut column = self.unpack(Coding::Plain, &mut payload)?;
        lengths.chunks_mut(BLOCK_ROWS).for_each(|block| self.fill(&mut column, block.iter_mut()));
        let total: usize = lengths.iter().map(|&length| length as usize).sum();
        if total > NAMES_PER_CHUNK_BYTES {
            return None;
        }
        let mut bytes = self.block(&mut payload, total)?;
        lengths.iter().map(|&length| bytes.split_off(..length as usize).map(Arc::from)).collect()
    }

    /// Overwrites `rows`, so that its memory serves chunk after chunk.
    pub fn rows<R: Row>(&mut self, mut payload: &[u8], count: usize, rows: &mut Vec<R>) -> bool {
        rows.resize(count, R::default());
        R::decode(rows, &mut payload, self).is_some()
    }
}
