//! Builds the agent and the preload library as shared libraries, for embedding.

use std::env;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Names a folder, by its absolute path, in which builds of one checkout share this work.
const SHARED_TARGET: &str = "KERNSCOPE_EMBEDDED_TARGET_DIR";
/// Whatever the environment says: unoptimised, a library without `std` does not link.
const OPTIMISED: &str = "--config=profile.release.opt-level=3";

fn main() {
    let mut hasher = DefaultHasher::new();
    let (agent, small) = (kernscope_agent::MANIFEST_DIR, kernscope_preload::MANIFEST_DIR);
    for (variable, crate_dir, name, panic, arguments) in [
        // It must catch its own panics, and outlive the `dlclose` of a loader that it turns down.
        ("AGENT", agent, "kernscope_agent", "unwind", &[][..]),
        ("PRELOAD", small, "kernscope_preload", "abort", &["--features=hooks", OPTIMISED]),
        ("ROCM", small, "kernscope_preload", "abort", &["--features=rocm", OPTIMISED]),
    ] {
        let library = build(variable, crate_dir, name, panic, arguments);
        hasher.write(&std::fs::read(&library).expect("the library was built"));
        println!("cargo::rustc-env=KERNSCOPE_{variable}_LIBRARY={}", library.display());
    }
    println!("cargo::rustc-env=KERNSCOPE_LIBRARIES_HASH={:016x}", hasher.finish());
    println!("cargo::rerun-if-changed={}/src", kernscope_preload::MANIFEST_DIR);
}

/// As a release: even under a debug build of ours, it runs inside someone's program.
fn build(folder: &str, crate_dir: &str, name: &str, panic: &str, arguments: &[&str]) -> PathBuf {
    let variable = |name| env::var_os(name).expect("Cargo sets it for build scripts");
    let target = variable("TARGET");
    let out = PathBuf::from(variable("OUT_DIR"));
    let directory = env::var_os(SHARED_TARGET).map_or(out.clone(), PathBuf::from).join(folder);
    let status = Command::new(variable("CARGO"))
        .args(["rustc", "--release", "--lib", "--crate-type=cdylib", "--manifest-path"])
        .arg(Path::new(crate_dir).join("Cargo.toml"))
        .args([
            "--target".as_ref(),
            target.as_os_str(),
            "--target-dir".as_ref(),
            directory.as_os_str(),
        ])
        .args(arguments)
        .args(["--", "-Clink-arg=-Wl,-z,nodelete", "-Clink-arg=-Wl,-z,defs"])
        .env("CARGO_BUILD_BUILD_DIR", &directory)
        .env("CARGO_PROFILE_RELEASE_PANIC", panic)
        .env("CARGO_PROFILE_RELEASE_LTO", "fat")
        .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("Cargo starts");
    assert!(status.success(), "building {name} failed");
    let (built, copy) = (directory.join(target).join("release"), out.join(format!("{folder}.so")));
    std::fs::copy(built.join(format!("lib{name}.so")), &copy).expect("the library was built");
    copy
}
