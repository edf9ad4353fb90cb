//! The way from a program to the agent in its process.

use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use kernscope_format::{AGENT_TABLE_SYMBOL, AGENT_TABLE_VERSION, AgentTable, Time};

use crate::{AGENT_VARIABLE, Error, Libraries};

/// The one agent of this process. It records only under `kernscope run`; elsewhere its methods
/// do nothing and return `false`.
///
/// ```no_run
/// # fn load_model() {}
/// use kernscope::Agent;
///
/// let agent = Agent::attach()?;
/// agent.set_recording(false);
/// load_model();
/// agent.set_recording(true);
/// # Ok::<(), kernscope::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Agent(pub(crate) &'static AgentTable);

impl Agent {
    /// Finds the agent that a launcher injects, or else loads the embedded one.
    pub fn attach() -> Result<Self, Error> {
        static ATTACHED: OnceLock<Agent> = OnceLock::new();
        match ATTACHED.get() {
            Some(agent) => Ok(*agent),
            None => Self::load().map(|agent| *ATTACHED.get_or_init(|| agent)),
        }
    }

    fn load() -> Result<Self, Error> {
        let path = match std::env::var_os(AGENT_VARIABLE) {
            Some(injected) => injected.into(),
            None => Libraries::unpack()?.agent,
        };
        let failed = |error| Error::Load(kernscope_vendor::Error::from(error).to_string());
        // SAFETY: the library is an agent and is never unloaded. Every version of its table
        // starts with the version, and the rest is read only if that is ours.
        unsafe {
            let library = ManuallyDrop::new(libloading::Library::new(path).map_err(failed)?);
            let table: *const AgentTable = *library.get(AGENT_TABLE_SYMBOL).map_err(failed)?;
            match *table.cast::<u32>() {
                AGENT_TABLE_VERSION => Ok(Self(&*table)),
                theirs => Err(Error::VersionMismatch { ours: AGENT_TABLE_VERSION, theirs }),
            }
        }
    }

    /// As `kernscope start` and `stop` would, for this process alone. Says whether it has a launcher.
    pub fn set_recording(self, on: bool) -> bool {
        (self.0.set_recording)(on)
    }

    /// Stores the work that has finished. Says whether that was done within five seconds.
    pub fn flush(self) -> bool {
        (self.0.flush)()
    }

    /// Runs `body`, which uses `threads` host threads, and records it as a kernel of the CPU.
    pub fn host_kernel<T>(self, name: &str, threads: u32, body: impl FnOnce() -> T) -> T {
        let start = Time::now();
        let result = body();
        // SAFETY: the pointer and length are a slice's.
        unsafe { (self.0.host_kernel)(name.as_ptr(), name.len(), threads, start, Time::now()) };
        result
    }
}
