//! The few hooks that kernscope needs in every process of a profiled program.
//!
//! They tell the agent when the process is about to end without running exit handlers, and when
//! another profiler reaches for CUPTI. Until an agent attaches, each passes straight on.
//! Others lead an old Kokkos and Level Zero to the agent. A second build of this crate does so for ROCm.

#![no_std]

#[cfg(feature = "hooks")]
mod environment;
#[cfg(feature = "hooks")]
mod hooks;
#[cfg(feature = "rocm")]
mod rocm;

#[cfg(any(feature = "hooks", feature = "rocm"))]
#[link(name = "c")]
#[link(name = "dl")]
unsafe extern "C" {}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: abort has no requirements.
    unsafe { libc::abort() }
}

/// Lets the crate that embeds this library build it.
pub const MANIFEST_DIR: &str = env!("CARGO_MANIFEST_DIR");
