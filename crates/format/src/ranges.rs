//! What a program says about itself: its ranges, marks and named allocations.

use serde::Serialize;

use crate::catalog::Definitions;
use crate::columns::{fields, row};
use crate::records::{Event, NameId, codes, starts_at};
use crate::time::Time;

/// The variable that lists the [`KokkosSwitch`]es that are on, by name and with commas between.
pub const KOKKOS_VARIABLE: &str = "KERNSCOPE_KOKKOS";

/// The variable that keeps the user's own Kokkos tool, to which the agent passes every callback.
pub const NEXT_KOKKOS_TOOL_VARIABLE: &str = "KERNSCOPE_NEXT_KOKKOS_TOOL";

codes! {
    /// What an [`Edge`] does, and so what its key is.
    Step {
        Mark = 0,
        /// The key names one of the thread's stacks.
        Push = 1,
        Pop = 2,
        /// The key names the range, which any thread may end.
        Start = 3,
        End = 4,
        /// The key is the thread that gets the name.
        NameThread = 5,
        /// The key is the name of a memory space.
        Allocate = 6,
        Release = 7,
        /// Edges of this thread are missing from here.
        Lost = 8,
        /// A graph gets a node. The key is the graph, and the bytes are the node.
        Capture = 9,
        /// The bytes are a graph's node, of which those of the thread's next edge are a copy.
        CloneFrom = 10,
        CloneTo = 11,
    }
}

codes! {
    /// What a range stands for.
    RangeClass {
        Region = 0,
        /// A labelled kernel, until it has run.
        Kernel = 1,
        /// A labelled kernel, only until it is submitted.
        Launch = 2,
        Fence = 3,
        Copy = 4,
        Mark = 5,
        Thread = 6,
    }
}

/// One end of a range, or an event with no length. A thread's edges have distinct times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edge {
    pub time: Time,
    pub step: Step,
    pub class: RangeClass,
    pub name: NameId,
    pub thread: u32,
    pub key: u32,
    pub bytes: u64,
}

row!(Edge { Delta time, Plain step, Plain class, Plain name, Plain thread, Plain key, Plain bytes });

impl Event for Edge {
    starts_at!(time);

    #[inline]
    fn is_defined(&self, definitions: &Definitions) -> bool {
        let space = if matches!(self.step, Step::Allocate | Step::Release) { self.key } else { 0 };
        (self.name.0.max(space) as usize) < definitions.names.len()
    }
}

/// A change to what is recorded of Kokkos. All are off by default.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub enum KokkosSwitch {
    /// Leaves out parallel for, reduce and scan.
    NoKernels,
    NoFences,
    NoCopies,
    /// Leaves out regions, sections and events.
    NoRegions,
    /// Leaves out allocations.
    NoMemory,
    /// Adds the views' names to a deep copy's label.
    CopyNames,
    /// Adds their names and the size.
    CopySizes,
    /// Has Kokkos fence around every kernel. Kokkos reads it once, as it initialises.
    GlobalFences,
}

impl KokkosSwitch {
    pub const ALL: [(Self, &str); 8] = [
        (Self::NoKernels, "no-kernels"),
        (Self::NoFences, "no-fences"),
        (Self::NoCopies, "no-copies"),
        (Self::NoRegions, "no-regions"),
        (Self::NoMemory, "no-memory"),
        (Self::CopyNames, "copy-names"),
        (Self::CopySizes, "copy-sizes"),
        (Self::GlobalFences, "global-fences"),
    ];
}

impl std::str::FromStr for KokkosSwitch {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let known = Self::ALL.iter().find(|(_, name)| *name == word.trim());
        known.map(|&(switch, _)| switch).ok_or_else(|| {
            format!("{word:?} is none of {}", Self::ALL.map(|(_, name)| name).join(", "))
        })
    }
}
