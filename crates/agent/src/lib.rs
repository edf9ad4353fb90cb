//! The library that records device work inside a profiled program.
//!
//! Vendors load it through their own hooks: `InitializeInjection` for CUDA, a layer for OpenCL, and a
//! tool for ROCm. The preload library brings it into Level Zero.
//! Kokkos and NVTX load it as a tool, and give it [`ranges`].
//! Each backend turns its vendor's events into rows of the one [`recorder`], whose threads store
//! them, and which passes them to the program's own timers ([`watchers`]).
//!
//! It must never harm the program: see "Rules for the agent" in `docs/architecture.md`.

mod cuda;
mod device_clock;
mod guard;
mod host;
mod kokkos;
mod level_zero;
mod lifecycle;
mod log;
mod nvtx;
mod opencl;
mod process;
mod ranges;
mod recorder;
mod rocm;
mod table;
mod text;
mod watchers;
mod windows;

/// Lets the crate that embeds this library build it.
pub const MANIFEST_DIR: &str = env!("CARGO_MANIFEST_DIR");
