//! Protocol buffers, written field by field into one buffer, since a trace has many millions.

use std::hash::Hash;

const VARINT: u64 = 0;
const FIXED: u64 = 1;
const DELIMITED: u64 = 2;

#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    #[inline]
    pub fn number(&mut self, field: u64, value: impl Into<u64>) -> &mut Self {
        self.varint(field << 3 | VARINT).varint(value.into())
    }

    #[inline]
    pub fn fixed(&mut self, field: u64, bits: u64) -> &mut Self {
        self.varint(field << 3 | FIXED).append(&bits.to_le_bytes())
    }

    pub fn text(&mut self, field: u64, text: &str) -> &mut Self {
        self.varint(field << 3 | DELIMITED).varint(text.len() as u64).append(text.as_bytes())
    }

    /// Most lengths fit in the one byte that is left for them.
    #[inline]
    pub fn nested(&mut self, field: u64, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let start = self.varint(field << 3 | DELIMITED).varint(0).0.len();
        match fill(self).0.len() - start {
            length @ ..0x80 => self.0[start - 1] = length as u8,
            length => {
                let mut prefix = Self::default();
                prefix.varint(length as u64);
                self.0.splice(start - 1..start, prefix.0);
            }
        }
        self
    }

    /// Fields that were encoded before.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    #[inline]
    fn varint(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }
}

/// Numbers values from 1, in the order in which they first come.
pub struct Ids<T>(foldhash::HashMap<T, u64>);

impl<T> Default for Ids<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T: Eq + Hash> Ids<T> {
    /// With whether it is new.
    pub fn of(&mut self, value: T) -> (u64, bool) {
        let next = self.0.len() as u64 + 1;
        let id = *self.0.entry(value).or_insert(next);
        (id, id == next)
    }
}
