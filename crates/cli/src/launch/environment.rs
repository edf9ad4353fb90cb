//! The variables that bring the agent into the program and its children.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use kernscope::{AGENT_VARIABLE, Libraries};
use kernscope_format::{
    ExactRequest, HOTSPOTS_VARIABLE, KOKKOS_VARIABLE, KokkosSwitch, LIST_COPY_PREFIX,
    NEXT_INJECTION_VARIABLE, NEXT_KOKKOS_TOOL_VARIABLE, RUN_DIR_VARIABLE,
};

use crate::arguments::Ranges;
use crate::complain;

pub fn inject(program: &mut Command, libraries: &Libraries, directory: &Path, ranges: &Ranges) {
    let (agent, preload) = (libraries.agent.as_os_str(), libraries.preload.as_os_str());
    let theirs = |variable| users_entries(variable, libraries);
    program.env_remove(ExactRequest::VARIABLE).env_remove(HOTSPOTS_VARIABLE);
    program.env(RUN_DIR_VARIABLE, directory).env(AGENT_VARIABLE, agent);
    program.env("LD_PRELOAD", joined([&theirs("LD_PRELOAD"), preload]));

    let injection = theirs("CUDA_INJECTION64_PATH");
    program.env("CUDA_INJECTION64_PATH", agent);
    if !injection.is_empty() {
        program.env(NEXT_INJECTION_VARIABLE, injection);
    }

    // NVTX takes one tool, and the user's has the first claim.
    if theirs("NVTX_INJECTION64_PATH").is_empty() {
        program.env("NVTX_INJECTION64_PATH", agent);
    }
    if let Some(sdk) = super::rocm::usable_sdk(program.get_program()) {
        let mut tools = joined([libraries.rocm_tool.as_os_str(), &theirs("ROCP_TOOL_LIBRARIES")]);
        // The SDK skips a list's last entry.
        tools.push(":");
        program
            .env("ROCP_TOOL_LIBRARIES", tools)
            .env(kernscope_vendor::rocm::LIBRARY_VARIABLE, sdk)
            .env(kernscope_vendor::rocm::COPY_CHECK_VARIABLE, "0");
    }
    program.env(kernscope_vendor::level_zero::tracing::LAYER_VARIABLE, "1");
    inject_into_kokkos(program, libraries, &ranges.kokkos);
    if ranges.torch_ops {
        inject_into_python(program, libraries);
    }

    // The first layer is nearest the driver, so the user's layers see none of our calls.
    for (variable, list) in [
        ("OPENCL_LAYERS", joined([agent, &theirs("OPENCL_LAYERS")])),
        ("OCL_ICD_FILENAMES", joined([&theirs("OCL_ICD_FILENAMES"), agent])),
    ] {
        program.env(format!("{LIST_COPY_PREFIX}{variable}"), &list).env(variable, list);
    }
}

/// The preload library leads a Kokkos that knows only the old variable to the new one.
fn inject_into_kokkos(program: &mut Command, libraries: &Libraries, switches: &[KokkosSwitch]) {
    let named = ["KOKKOS_TOOLS_LIBS", "KOKKOS_PROFILE_LIBRARY"]
        .map(|variable| users_entries(variable, libraries));
    // Kokkos itself loads only the first of a list.
    let mut tools =
        named.iter().filter_map(|list| list.as_bytes().split(|&byte| byte == b';').next());
    if let Some(tool) = tools.find(|tool| !tool.is_empty()) {
        program.env(NEXT_KOKKOS_TOOL_VARIABLE, OsStr::from_bytes(tool));
    }
    program.env("KOKKOS_TOOLS_LIBS", &libraries.agent);
    if env::var_os("KOKKOS_PROFILE_LIBRARY").is_some() {
        program.env("KOKKOS_PROFILE_LIBRARY", &libraries.agent);
    }
    if !switches.is_empty() {
        let on = KokkosSwitch::ALL.iter().filter(|(switch, _)| switches.contains(switch));
        program.env(KOKKOS_VARIABLE, on.map(|&(_, name)| name).collect::<Vec<_>>().join(","));
    }
}

fn inject_into_python(program: &mut Command, libraries: &Libraries) {
    let mut path =
        match libraries.unpack_beside("sitecustomize.py", include_bytes!("sitecustomize.py")) {
            Ok(folder) => folder.into_os_string(),
            Err(error) => return complain(&format!("--torch-ops cannot unpack its hook: {error}")),
        };
    // An empty entry of the user's is the current folder, and must stay.
    if let Some(theirs) = env::var_os("PYTHONPATH").filter(|theirs| !theirs.is_empty()) {
        path.extend([":".as_ref(), theirs.as_os_str()]);
    }
    program.env("PYTHONPATH", path);
}

/// A list's entries, less those of a launcher that we run under.
fn users_entries(variable: &str, libraries: &Libraries) -> OsString {
    let list = env::var_os(variable).unwrap_or_default();
    let ours =
        [&libraries.agent, &libraries.preload, &libraries.rocm_tool].map(|it| it.file_name());
    let entries = list.as_bytes().split(|&byte| byte == b':').map(OsStr::from_bytes);
    joined(entries.filter(|entry| !ours.contains(&Path::new(entry).file_name())))
}

/// An empty entry crashes some OpenCL loaders.
fn joined<'a>(entries: impl IntoIterator<Item = &'a OsStr>) -> OsString {
    let entries: Vec<_> =
        entries.into_iter().map(OsStr::as_bytes).filter(|entry| !entry.is_empty()).collect();
    OsString::from_vec(entries.join(&b':'))
}
