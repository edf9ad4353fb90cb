//! Ranges that name parts of a program in `kernscope report --view tree`.

use std::marker::PhantomData;
use std::sync::{LazyLock, OnceLock};

use kernscope_format::{AgentTable, KokkosSwitch};

use crate::{AGENT_VARIABLE, Agent};

static LAUNCHERS: LazyLock<Option<&AgentTable>> = LazyLock::new(|| {
    std::env::var_os(AGENT_VARIABLE)?;
    Agent::attach().ok().map(|agent| agent.0)
});

pub(crate) static PROFILES: OnceLock<&AgentTable> = OnceLock::new();

/// Outside `kernscope run`, nothing is loaded until the first profile.
#[inline]
fn table() -> Option<&'static AgentTable> {
    LAUNCHERS.or_else(|| PROFILES.get().copied())
}

/// Owns the device work that its thread launches until it is dropped.
///
/// ```
/// # fn launch_layers() {}
/// let _forward = kernscope::Range::new("forward");
/// launch_layers();
/// ```
#[must_use = "a range ends when it is dropped"]
pub struct Range(PhantomData<*const ()>);

impl Range {
    #[inline]
    pub fn new(name: impl AsRef<[u8]>) -> Self {
        Self::push(name);
        Self(PhantomData)
    }

    /// Opens a range that [`Range::pop`] closes.
    #[inline]
    pub fn push(name: impl AsRef<[u8]>) {
        if let Some(table) = table() {
            let name = name.as_ref();
            // SAFETY: the pointer and length are a slice's.
            unsafe { (table.push)(name.as_ptr(), name.len()) };
        }
    }

    /// Closes this thread's latest range.
    #[inline]
    pub fn pop() {
        if let Some(table) = table() {
            (table.pop)();
        }
    }
}

impl Drop for Range {
    #[inline]
    fn drop(&mut self) {
        Self::pop();
    }
}

/// Counts an event within the ranges that are open.
pub fn mark(name: impl AsRef<[u8]>) {
    if let Some(table) = table() {
        let name = name.as_ref();
        // SAFETY: the pointer and length are a slice's.
        unsafe { (table.mark)(name.as_ptr(), name.len()) };
    }
}

/// Changes what is recorded of Kokkos from here on, as `kernscope run --kokkos` does at the start.
pub fn switch_kokkos(switch: KokkosSwitch, on: bool) {
    if let Some(table) = table() {
        (table.switch_kokkos)(switch, on);
    }
}
