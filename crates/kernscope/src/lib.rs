//! The library of the kernscope GPU profiler.
//!
//! It carries the agent, the shared library that records device work inside a program.
//! [`Libraries`] unpacks that for a launcher. A program that runs under `kernscope run` reaches its
//! agent through [`Agent`]:
//!
//! ```no_run
//! # fn main() -> Result<(), kernscope::Error> {
//! # fn load_model() {}
//! use kernscope::{Agent, Backend};
//!
//! let agent = Agent::attach()?;
//! agent.set_recording(Backend::Cuda, false);
//! load_model();
//! agent.set_recording(Backend::Cuda, true);
//! # Ok(()) }
//! ```

mod agent;
mod libraries;

pub use agent::Agent;
pub use kernscope_format::Backend;
pub use libraries::{AGENT_VARIABLE, Libraries};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot unpack kernscope's agent ({0}); set XDG_CACHE_HOME to a folder of your own")]
    Unpack(String),
    #[error("cannot load kernscope's agent")]
    Load(#[from] libloading::Error),
    #[error(
        "the program was built for version {ours} of the agent's table, but `kernscope run` \
         has version {theirs}; use the same release of kernscope for both"
    )]
    VersionMismatch { ours: u32, theirs: u32 },
}
