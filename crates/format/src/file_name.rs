//! The names of the files in a run directory.

use std::ffi::OsStr;
use std::fmt;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::hotspots::Attachment;
use crate::identity::Identity;
use crate::run::Unwritten;
use crate::{CLEARED_ENVIRONMENT_FILE, REPLACED_INJECTION_FILE};

const SUMMARY_EXTENSION: &str = "ksummary";

/// `stem` stands for one process.
pub enum FileName<'a> {
    Segment {
        stem: &'a str,
        sequence: u32,
    },
    /// It stands for that segment and all before it.
    Totals {
        stem: &'a str,
        sequence: u32,
    },
    /// An empty file: on a full disk, a name is all that can still be stored.
    Unwritten {
        stem: &'a str,
        loss: Unwritten,
    },
}

impl<'a> FileName<'a> {
    pub const TOTALS_EXTENSION: &'static str = "ktotals";

    pub fn parse(name: &'a OsStr) -> Option<Self> {
        match name.to_str()?.split('.').collect::<Vec<_>>()[..] {
            ["", ..] => None,
            [stem, sequence, "kseg"] => {
                Some(Self::Segment { stem, sequence: sequence.parse().ok()? })
            }
            [stem, sequence, Self::TOTALS_EXTENSION] => {
                Some(Self::Totals { stem, sequence: sequence.parse().ok()? })
            }
            [stem, work, errno, "klost"] => {
                let loss = Unwritten { work: work.parse().ok()?, errno: errno.parse().ok()? };
                Some(Self::Unwritten { stem, loss })
            }
            _ => None,
        }
    }
}

impl fmt::Display for FileName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Segment { stem, sequence } => write!(f, "{stem}.{sequence}.kseg"),
            Self::Totals { stem, sequence } => {
                write!(f, "{stem}.{sequence}.{}", Self::TOTALS_EXTENSION)
            }
            Self::Unwritten { stem, loss } => {
                write!(f, "{stem}.{}.{}.klost", loss.work, loss.errno)
            }
        }
    }
}

/// A new one each time: the threads that sample several GPUs can read the same nanosecond.
pub fn new_stem(identity: &Identity) -> String {
    static LATEST: AtomicU64 = AtomicU64::new(0);
    let after = |latest: u64| identity.since_unix_ns.max(latest.wrapping_add(1));
    let time = after(LATEST.update(Relaxed, Relaxed, after));
    let host = identity.host.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("{host}-{}-{time:x}", identity.pid)
}

/// Whether kernscope makes files of this name in a run directory.
pub fn is_run_file(name: &OsStr) -> bool {
    name == CLEARED_ENVIRONMENT_FILE
        || name == REPLACED_INJECTION_FILE
        || name == crate::windows::COMMAND_FILE
        || Path::new(name).extension() == Some(SUMMARY_EXTENSION.as_ref())
        || name.to_str().and_then(Attachment::parse).is_some()
        || FileName::parse(name).is_some()
}

/// Of the launchers that find the same `launchers` ended, says yes to one.
pub fn claim_summary(directory: &Path, launchers: usize) -> bool {
    let claim =
        std::fs::File::create_new(directory.join(format!("{launchers}.{SUMMARY_EXTENSION}")));
    !claim.is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
}
