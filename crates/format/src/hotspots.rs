//! Samples of program counters, and the files that let them be read anywhere.

use std::fmt;
use std::path::Path;
use std::{fs, io};

use serde::{Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use crate::catalog::Definitions;
use crate::columns::{fields, row};
use crate::records::{DeviceId, Event, NameId, starts_at};
use crate::time::Time;

/// The variable in which a launcher asks for samples, with the nanoseconds between them, or 0 for
/// the vendor's usual period.
pub const HOTSPOTS_VARIABLE: &str = "KERNSCOPE_HOTSPOTS";

/// The nanoseconds between samples, if the launcher asks for hot lines.
pub fn hotspots_period(usual: u64) -> Option<u64> {
    let asked = std::env::var(HOTSPOTS_VARIABLE).ok()?.parse().ok()?;
    Some(if asked == 0 { usual } else { asked })
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash(pub u64);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(xxh3_64(bytes))
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The samples that found warps at one instruction, for one reason, in the second or so until `time`.
/// Where the hardware tells them apart, it is one sample, at that time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hit {
    pub time: Time,
    pub device: DeviceId,
    /// Of the code object, or zero if that was not seen.
    pub code: Hash,
    /// Empty for samples with no address, whose reason is [`Hit::DROPPED`] or [`Hit::ELSEWHERE`].
    pub function: NameId,
    pub offset: u64,
    pub reason: NameId,
    pub samples: u64,
    /// Of a single sample: its kernel's launch, as the process counts them.
    pub dispatch: u64,
    pub place: Option<Place>,
}

/// Where in a GPU a wave ran. Each part is numbered within the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Place {
    pub die: u8,
    pub engine: u8,
    pub array: u8,
    pub unit: u8,
    pub simd: u8,
    pub wave: u8,
}

impl Hit {
    pub const DROPPED: &str = "dropped";
    /// In the driver's own kernels.
    pub const ELSEWHERE: &str = "elsewhere";
    /// For a sample that has an address, from hardware that gives no reasons.
    pub const NO_REASON: &str = "not_given";
}

fields!(Hash: |hash| hash.0, Hash;);
fields!(Option<Place>:
    |place| place.map_or(0, |it| u64::from_le_bytes([1, it.die, it.engine, it.array, it.unit, it.simd, it.wave, 0])),
    |bits| {
        let [is_there, die, engine, array, unit, simd, wave, _] = u64::to_le_bytes(bits);
        (is_there != 0).then_some(Place { die, engine, array, unit, simd, wave })
    };
);
row!(Hit {
    Delta time, Plain device, Plain code, Plain function, Delta offset, Plain reason, Plain samples,
    Delta dispatch, Plain place,
});

impl Event for Hit {
    starts_at!(time);

    fn is_defined(&self, definitions: &Definitions) -> bool {
        self.function.max(self.reason).index() < definitions.names.len()
    }
}

/// A whole file in a run directory, which any process may add.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attachment {
    /// By the hash of its content.
    Code(Hash),
    /// By the hash of its path and size, as a code object gives them.
    Source(Hash),
    /// By the hash of its code object and function.
    Disassembly(Hash),
}

impl Attachment {
    pub fn name(self) -> String {
        match self {
            Self::Code(hash) => format!("{hash}.kcode"),
            Self::Source(hash) => format!("{hash}.ksrc"),
            Self::Disassembly(hash) => format!("{hash}.kasm"),
        }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (hash, extension) = name.split_once('.').filter(|(hash, _)| hash.len() == 16)?;
        let hash = Hash(u64::from_str_radix(hash, 16).ok()?);
        match extension {
            "kcode" => Some(Self::Code(hash)),
            "ksrc" => Some(Self::Source(hash)),
            "kasm" => Some(Self::Disassembly(hash)),
            _ => None,
        }
    }

    /// It appears whole or not at all. One that is there already stays.
    pub fn store(self, directory: &Path, content: &[u8]) -> io::Result<()> {
        let path = directory.join(self.name());
        if path.exists() {
            return Ok(());
        }
        crate::writer::store_whole(&path, content, 0o600)
    }

    /// `None` if it is missing, is a link out of the run, or is code that has been damaged.
    pub fn read(self, directory: &Path) -> Option<Vec<u8>> {
        let path = directory.join(self.name());
        path.symlink_metadata().ok().filter(|it| it.is_file())?;
        let content = fs::read(path).ok()?;
        (!matches!(self, Self::Code(hash) if hash != Hash::of(&content))).then_some(content)
    }
}
