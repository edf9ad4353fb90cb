//! The few hooks that kernscope needs in every process of a profiled program.
//!
//! They tell the agent when the process is about to end without running exit handlers, and when
//! another profiler reaches for CUPTI. Until an agent attaches, each passes straight on.
//! One more leads an old Kokkos to the agent.

#![no_std]

#[cfg(feature = "hooks")]
mod hooks;

/// Lets the crate that embeds this library build it.
pub const MANIFEST_DIR: &str = env!("CARGO_MANIFEST_DIR");
