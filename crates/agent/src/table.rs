//! The C table for the public library.

use kernscope_format::{AGENT_TABLE_VERSION, AgentTable, Backend, Time};

use crate::guard::Guard;
use crate::host;
use crate::recorder::{Flush, Recorder};

static GUARD: Guard = Guard::new("the program's own calls");

#[unsafe(export_name = "kernscope_agent_table")]
static TABLE: AgentTable = AgentTable { version: AGENT_TABLE_VERSION, enable, flush, host_kernel };

fn with_recorder(body: impl FnOnce(&'static Recorder) -> bool) -> bool {
    GUARD.run(|| Recorder::get().is_some_and(body)).unwrap_or(false)
}

extern "C" fn enable(backend: Backend, on: bool) -> bool {
    with_recorder(|recorder| recorder.switch(backend, on))
}

extern "C" fn flush() -> bool {
    with_recorder(|recorder| recorder.flush(Flush::Plain))
}

unsafe extern "C" fn host_kernel(
    name: *const u8,
    length: usize,
    threads: u32,
    start: Time,
    end: Time,
) -> bool {
    with_recorder(|recorder| {
        // SAFETY: the caller passes a slice.
        let name = unsafe { std::slice::from_raw_parts(name, length) };
        host::record_kernel(recorder, name, threads, start, end);
        true
    })
}
