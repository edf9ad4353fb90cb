//! What can go wrong.

use std::path::PathBuf;

use kernscope_analysis::bench::Refusal;

/// The error of a benchmark's own code.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot unpack kernscope's agent ({0}); set XDG_CACHE_HOME to a folder of your own")]
    Unpack(String),
    #[error("cannot load kernscope's agent ({0})")]
    Load(String),
    #[error(
        "the program was built for version {ours} of the agent's table, but `kernscope run` \
         has version {theirs}; use the same release of kernscope for both"
    )]
    VersionMismatch { ours: u32, theirs: u32 },
    #[error(transparent)]
    Vendor(#[from] kernscope_vendor::Error),
    #[error(
        "there is no CUDA device ({0}); for OpenCL give a queue, and for host code use host-duration"
    )]
    NoCuda(kernscope_vendor::Error),
    /// The device, or the target, cannot do what was asked.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    BadOption(String),
    /// Any time that could be given would be wrong.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// From the body or its set-up.
    #[error(transparent)]
    Body(Failure),
    #[error("the output check failed: {0}")]
    Check(Failure),
    #[error("cannot write {path:?}: {cause}")]
    Write { path: PathBuf, cause: std::io::Error },
}
