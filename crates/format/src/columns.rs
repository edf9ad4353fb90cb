//! Rows as compressed columns.
//!
//! A column is split into byte planes, which zstd compresses one by one: the noisy low bytes of a
//! timestamp then do not spoil the statistics of its predictable high bytes.

use crate::chunk::Table;
use crate::time::{Nanos, Time};

/// A value that a column can hold.
pub trait Field: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! fields {
    ($($type:ty: $to:expr, $from:expr;)*) => {$(
        impl $crate::columns::Field for $type {
            #[inline]
            fn to_bits(self) -> u64 {
                let convert: fn(Self) -> u64 = $to;
                convert(self)
            }
            #[inline]
            fn from_bits(bits: u64) -> Self {
                let convert: fn(u64) -> Self = $from;
                convert(bits)
            }
        }
    )*};
}
pub(crate) use fields;

fields! {
    u64: |value| value, |bits| bits;
    u32: u64::from, |bits| bits as u32;
    bool: u64::from, |bits| bits != 0;
    Time: |time| time.0, Time;
    Nanos: |nanos| nanos.0, Nanos;
}

/// A record that is stored in columns.
pub trait Row: Copy + Default {
    const TABLE: Table;
    fn encode(rows: &[Self], encoder: &mut Encoder);
    fn decode(rows: &mut [Self], input: &mut &[u8], decoder: &mut Decoder) -> Option<()>;
}

/// Implements [`Row`] from the list of a type's columns, in their stored order.
macro_rules! row {
    ($type:ident { $($coding:ident $field:ident $([$index:literal])?),* $(,)? }) => {
        impl $crate::columns::Row for $type {
            const TABLE: $crate::chunk::Table = $crate::chunk::Table::$type;

            fn encode(rows: &[Self], encoder: &mut $crate::columns::Encoder) {
                $(encoder.column(
                    $crate::columns::Coding::$coding,
                    rows.iter().map(|row| row.$field$([$index])?),
                );)*
            }

            fn decode(
                rows: &mut [Self],
                input: &mut &[u8],
                decoder: &mut $crate::columns::Decoder,
            ) -> Option<()> {
                decoder.begin(rows.len());
                let mut columns = [$(decoder.unpack($crate::columns::Coding::$coding, input)?),*];
                for block in rows.chunks_mut($crate::columns::BLOCK_ROWS) {
                    let mut columns = columns.iter_mut();
                    $(decoder.fill(
                        columns.next()?,
                        block.iter_mut().map(|row| &mut row.$field$([$index])?),
                    );)*
                }
                Some(())
            }
        }
    };
}
pub(crate) use row;

#[derive(Clone, Copy, PartialEq)]
pub enum Coding {
    /// Each value's bits that differ from the first value's.
    Plain,
    /// Each value's zigzag-coded step from the one before.
    Delta,
}

const LEVEL: i32 = 1;

pub struct Encoder {
    pub output: Vec<u8>,
    compressor: zstd::bulk::Compressor<'static>,
    values: Vec<u64>,
    plane: Vec<u8>,
    packed: Vec<u8>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            output: Vec::new(),
            compressor: zstd::bulk::Compressor::new(LEVEL).expect("the level is valid"),
            values: Vec::new(),
            plane: Vec::new(),
            packed: Vec::new(),
        }
    }
}

impl Encoder {
    #[inline]
    pub fn column<F: Field>(&mut self, coding: Coding, fields: impl Iterator<Item = F>) {
        let mut bits = fields.map(F::to_bits).peekable();
        let first = bits.peek().copied().unwrap_or(0);
        self.values.clear();
        match coding {
            Coding::Plain => self.values.extend(bits.map(|value| value ^ first)),
            Coding::Delta => {
                let mut last = first;
                self.values.extend(bits.map(|value| {
                    let step = value.wrapping_sub(std::mem::replace(&mut last, value)) as i64;
                    ((step << 1) ^ (step >> 63)) as u64
                }));
            }
        }
        self.planes(first);
    }

    fn planes(&mut self, first: u64) {
        let used = self.values.iter().fold(0, |all, value| all | value);
        let width = (u64::BITS - used.leading_zeros()).div_ceil(8);
        self.output.extend(first.to_le_bytes());
        self.output.push(width as u8);
        let mut plane = std::mem::take(&mut self.plane);
        for byte in 0..width {
            plane.clear();
            plane.extend(self.values.iter().map(|value| (value >> (8 * byte)) as u8));
            self.block(&plane);
        }
        self.plane = plane;
    }

    /// Appends `bytes`, compressed if that makes them shorter.
    pub fn block(&mut self, bytes: &[u8]) {
        self.packed.clear();
        self.packed.reserve(zstd::zstd_safe::compress_bound(bytes.len()));
        let packed = self.compressor.compress_to_buffer(bytes, &mut self.packed);
        let stored = if packed.is_ok_and(|size| size < bytes.len()) { &self.packed } else { bytes };
        self.output.extend((stored.len() as u32).to_le_bytes());
        self.output.extend(stored);
    }
}

/// Rows are filled so many at a time, which stay in the fastest cache from column to column.
pub const BLOCK_ROWS: usize = 256;

#[derive(Default)]
pub struct Decoder {
    decompressor: zstd::bulk::Decompressor<'static>,
    /// The chunk's byte planes, one after another, up to `used`.
    planes: Vec<u8>,
    used: usize,
    rows: usize,
}

/// An unpacked column, and how far it has been read.
pub struct Column {
    coding: Coding,
    first: u64,
    last: u64,
    width: usize,
    /// The next row's place in its lowest plane.
    at: usize,
}

impl Decoder {
    /// Starts on a chunk of so many rows.
    pub fn begin(&mut self, rows: usize) {
        (self.used, self.rows) = (0, rows);
    }

    pub fn unpack(&mut self, coding: Coding, input: &mut &[u8]) -> Option<Column> {
        let (first, [width]) = (u64::from_le_bytes(take(input)?), take(input)?);
        let column =
            Column { coding, first, last: first, width: width.min(8).into(), at: self.used };
        for _ in 0..column.width {
            self.block(input, self.rows)?;
        }
        Some(column)
    }

    /// Reads the column's next values, of which there are [`BLOCK_ROWS`] at most.
    #[inline(always)]
    pub fn fill<'a, F: Field + 'a>(
        &self,
        column: &mut Column,
        fields: impl ExactSizeIterator<Item = &'a mut F>,
    ) {
        let (count, at) = (fields.len(), column.at);
        column.at += count;
        let plane = |byte: usize| self.planes[at + byte * self.rows..][..count].iter().copied();
        match column.width {
            0 => fields.for_each(|field| *field = F::from_bits(column.first)),
            1 => column.store(plane(0).map(u64::from), fields),
            2 => column.store(
                plane(0).zip(plane(1)).map(|(a, b)| u16::from_le_bytes([a, b]).into()),
                fields,
            ),
            3 => {
                let bytes = plane(0).zip(plane(1)).zip(plane(2));
                column
                    .store(bytes.map(|((a, b), c)| u32::from_le_bytes([a, b, c, 0]).into()), fields)
            }
            width => {
                let mut values = [0; BLOCK_ROWS];
                for byte in 0..width {
                    values
                        .iter_mut()
                        .zip(plane(byte))
                        .for_each(|(value, bits)| *value |= u64::from(bits) << (8 * byte));
                }
                column.store(values.iter().copied(), fields)
            }
        }
    }

    /// Reads what [`Encoder::block`] wrote for `size` bytes, and keeps it until the next chunk.
    pub fn block(&mut self, input: &mut &[u8], size: usize) -> Option<&[u8]> {
        let stored_size = u32::from_le_bytes(take(input)?) as usize;
        let stored = input.split_off(..stored_size)?;
        self.used += size;
        self.planes.resize(self.planes.len().max(self.used), 0);
        let block = &mut self.planes[self.used - size..self.used];
        if stored_size == size {
            block.copy_from_slice(stored);
        } else if self.decompressor.decompress_to_buffer(stored, block).ok()? != size {
            return None;
        }
        Some(block)
    }
}

impl Column {
    #[inline(always)]
    fn store<'a, F: Field + 'a>(
        &mut self,
        values: impl Iterator<Item = u64>,
        fields: impl Iterator<Item = &'a mut F>,
    ) {
        let (first, mut last) = (self.first, self.last);
        match self.coding {
            Coding::Plain => {
                fields.zip(values).for_each(|(field, value)| *field = F::from_bits(value ^ first))
            }
            Coding::Delta => fields.zip(values).for_each(|(field, value)| {
                last = last.wrapping_add((value >> 1) ^ (value & 1).wrapping_neg());
                *field = F::from_bits(last);
            }),
        }
        self.last = last;
    }
}

fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}
