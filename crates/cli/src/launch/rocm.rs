//! Has ROCm load the agent as a tool.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow};
use kernscope_vendor::rocm::{self, Sdk};

use crate::complain;

/// ROCm ends a program that names a tool if it cannot load its SDK. So this is only one that loads.
pub fn usable_sdk(program: &OsStr) -> Option<PathBuf> {
    let library = rocm::locate(Some(program.as_ref()))?;
    let mut trial = Command::new("/proc/self/exe");
    let output = trial.arg("load-rocm").arg(&library).stdin(Stdio::null()).output().ok()?;
    if !output.status.success() {
        let printed = String::from_utf8_lossy(&output.stderr);
        let cause =
            printed.lines().last().unwrap_or("it crashed").trim_start_matches("kernscope: ");
        complain(&format!("HIP is not traced, since {library:?} cannot be loaded: {cause}"));
    }
    output.status.success().then_some(library)
}

pub fn try_loading(library: &Path) -> Result<()> {
    // SAFETY: the path has the library's name, or the user gave it as that.
    unsafe { Sdk::load(library) }.map(drop).map_err(|error| anyhow!(rocm::with_fix(&error)))
}
