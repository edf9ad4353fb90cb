//! The agent as a Kokkos tool.

mod hooks;
mod labels;
mod next_tool;
pub mod sections;

use std::os::unix::fs::DirBuilderExt;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::{env, fs};

use kernscope_format::KokkosSwitch::{self, *};
use kernscope_format::{Edge, KOKKOS_VARIABLE, NoticeKind, RUN_DIR_VARIABLE, RangeClass, Step};
use labels::{DeviceId, View};

use crate::ranges::{Stack, with_lane};
use crate::recorder::{Flush, Recorder};

const PATTERNS: [&str; 3] = ["parallel_for", "parallel_reduce", "parallel_scan"];
/// Tpetra's variables, and the callbacks of ours that each replaces with its own.
const DISPLACING: [(&str, &str); 5] = [
    ("TPETRA_TIME_KOKKOS_FUNCTIONS", "kernels"),
    ("TPETRA_TIME_KOKKOS_FENCE", "fences"),
    ("TPETRA_TIME_KOKKOS_DEEP_COPY", "deep copies"),
    ("TPETRA_TIME_KOKKOS_DEEP_COPY_VERBOSE1", "deep copies"),
    ("TPETRA_TIME_KOKKOS_DEEP_COPY_VERBOSE2", "deep copies"),
];

static SWITCHES: LazyLock<AtomicU32> = LazyLock::new(|| {
    let on = switches_named().into_iter().flatten();
    on.fold(0, |bits, switch| bits | 1 << switch as u32).into()
});
/// A Kokkos too old to ask always fences.
static IS_FENCED: AtomicBool = AtomicBool::new(true);

#[derive(Clone, Copy)]
#[repr(C)]
struct SpaceHandle([u8; 64]);

impl SpaceHandle {
    fn name(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// The start of Kokkos's struct.
#[repr(C)]
struct ToolSettings {
    requires_global_fencing: bool,
}

fn switches_named() -> Vec<Result<KokkosSwitch, String>> {
    env::var(KOKKOS_VARIABLE).unwrap_or_default().split_terminator(',').map(str::parse).collect()
}

#[inline]
fn is_on(switch: KokkosSwitch) -> bool {
    SWITCHES.load(Relaxed) & 1 << switch as u32 != 0
}

pub fn switch(switch: KokkosSwitch, on: bool) {
    let bit = 1 << switch as u32;
    if on {
        SWITCHES.fetch_or(bit, Relaxed)
    } else {
        SWITCHES.fetch_and(!bit, Relaxed)
    };
}

/// With no launcher, nobody has made the run's directory.
fn begin() {
    let unnamed = || format!("kernscope-pid{}", std::process::id()).into();
    if let Ok(directory) =
        std::path::absolute(env::var_os(RUN_DIR_VARIABLE).unwrap_or_else(unnamed))
        && fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory).is_ok()
    {
        Recorder::get_or_install(Some(directory));
    }
    let is_set = |value: String| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase());
    let displaced = DISPLACING.iter().filter(|(variable, _)| env::var(variable).is_ok_and(is_set));
    let problems = displaced
        .map(|(variable, what)| {
            format!("With {variable}, Tpetra takes Kokkos's {what} from the tree. Unset it.")
        })
        .chain(
            switches_named()
                .into_iter()
                .filter_map(|switch| Some(format!("In {KOKKOS_VARIABLE}, {}.", switch.err()?))),
        )
        .chain(next_tool::problem());
    with_lane(|lane| problems.for_each(|problem| lane.notice(NoticeKind::Unavailable, problem)));
}

/// A static object's destructor may finalise Kokkos after our exit handler has run.
fn finish() {
    Recorder::existing().filter(|it| it.is_exiting()).map(|it| it.flush(Flush::Exit));
}

/// The user's tool has had its say already, and may need the fences.
fn choose_fencing(settings: &mut ToolSettings) {
    let fences = &mut settings.requires_global_fencing;
    *fences = is_on(GlobalFences) || (next_tool::is_loaded() && *fences);
    IS_FENCED.store(*fences, Relaxed);
}

#[inline]
fn begin_kernel(pattern: usize, name: &[u8], device: DeviceId) {
    with_lane(|lane| {
        if is_on(NoKernels) {
            return lane.push_unrecorded(Stack::KOKKOS_KERNELS);
        }
        let tag = (pattern as u64 + 1) << 32 | u64::from(device.0);
        let label = lane.label(tag, name, || labels::on_device(PATTERNS[pattern], name, device));
        let waits = device.is_synchronous() || IS_FENCED.load(Relaxed);
        let class = if waits { RangeClass::Kernel } else { RangeClass::Launch };
        lane.push(Stack::KOKKOS_KERNELS, class, label, 0);
    });
}

fn begin_fence(name: &[u8], device: DeviceId) {
    with_lane(|lane| {
        if is_on(NoFences) || lane.depth(Stack::KOKKOS_FENCES) > 0 {
            return lane.push_unrecorded(Stack::KOKKOS_FENCES);
        }
        let tag = (PATTERNS.len() as u64 + 1) << 32 | u64::from(device.0);
        let label = lane.label(tag, name, || labels::on_device("fence", name, device));
        lane.push(Stack::KOKKOS_FENCES, RangeClass::Fence, label, 0);
    });
}

fn begin_copy(from: View, to: View, bytes: u64) {
    with_lane(|lane| {
        if is_on(NoCopies) {
            return lane.push_unrecorded(Stack::KOKKOS_COPIES);
        }
        if lane.depth(Stack::KOKKOS_COPIES) > 0 {
            let message = "A Kokkos::deep_copy began within another, and is shown as its child.";
            lane.notice(NoticeKind::IrregularRanges, message.into());
        }
        let label =
            lane.name(&labels::deep_copy(from, to, bytes, is_on(CopyNames), is_on(CopySizes)));
        lane.push(Stack::KOKKOS_COPIES, RangeClass::Copy, label, bytes);
    });
}

fn push_region(name: &[u8]) {
    with_lane(|lane| {
        if is_on(NoRegions) {
            return lane.push_unrecorded(Stack::KOKKOS_REGIONS);
        }
        let name = lane.name(name);
        lane.push(Stack::KOKKOS_REGIONS, RangeClass::Region, name, 0);
    });
}

fn event(name: &[u8]) {
    if !is_on(NoRegions) {
        with_lane(|lane| {
            let name = lane.name(name);
            lane.mark(name);
        });
    }
}

fn memory_changes(is_allocation: bool, (space, name): View, bytes: u64) {
    if !is_on(NoMemory) {
        with_lane(|lane| {
            let step = if is_allocation { Step::Allocate } else { Step::Release };
            let (name, key) = (lane.name(name), lane.name(space).0);
            lane.record(Edge { step, name, key, bytes, ..Edge::default() });
        });
    }
}
