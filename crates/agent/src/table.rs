//! The C table for the public library.

use std::ffi::{OsStr, c_void};
use std::os::unix::ffi::OsStrExt;

use kernscope_format::{
    AGENT_TABLE_VERSION, AgentTable, Backend, KokkosSwitch, RangeClass, Sink, Time, WatchOutcome,
    WatchReply,
};
use kernscope_vendor::rocm::PciAddress;

use crate::guard::Guard;
use crate::ranges::{Stack, with_lane};
use crate::recorder::{Flush, Recorder};
use crate::{cuda, host, kokkos, level_zero, opencl, rocm};

static GUARD: Guard = Guard::new("the program's own calls");

#[unsafe(export_name = "kernscope_agent_table")]
static TABLE: AgentTable = AgentTable {
    version: AGENT_TABLE_VERSION,
    set_recording,
    begin_run,
    end_run,
    flush,
    host_kernel,
    watch,
    drain,
    unwatch,
    push,
    pop,
    mark,
    switch_kokkos,
};

fn with_run(body: impl FnOnce(&'static Recorder) -> bool) -> bool {
    GUARD.run(|| Recorder::get().filter(|recorder| recorder.has_run()).is_some_and(body))
        == Some(true)
}

extern "C" fn set_recording(on: bool) -> bool {
    with_run(|recorder| {
        recorder
            .is_launched()
            .then(|| recorder.change_windows(|it| it.set_by_program(on)))
            .is_some()
    })
}

unsafe extern "C" fn begin_run(directory: *const u8, length: usize) -> bool {
    // SAFETY: the caller passes a slice.
    let directory = OsStr::from_bytes(unsafe { std::slice::from_raw_parts(directory, length) });
    GUARD.run(|| Recorder::with_or_without_run().begin_run(directory.into())) == Some(true)
}

extern "C" fn end_run() -> bool {
    with_run(Recorder::end_run)
}

extern "C" fn flush() -> bool {
    with_run(|recorder| recorder.flush(Flush::Plain))
}

unsafe extern "C" fn host_kernel(
    name: *const u8,
    length: usize,
    threads: u32,
    start: Time,
    end: Time,
) -> bool {
    with_run(|recorder| {
        // SAFETY: the caller passes a slice.
        let name = unsafe { std::slice::from_raw_parts(name, length) };
        host::record_kernel(recorder, name, threads, start, end);
        true
    })
}

unsafe extern "C" fn watch(
    backend: Backend,
    handle: *mut c_void,
    sink: Sink,
    reply: &mut WatchReply,
) {
    let refused = |message: &str| Err((WatchOutcome::Refused, message.to_owned()));
    let watched = GUARD.run(|| {
        let recorder = Recorder::with_or_without_run();
        // SAFETY: the caller passes a live handle of that backend.
        let context = unsafe {
            match backend {
                Backend::Cuda => cuda::watch(recorder, handle),
                Backend::OpenCl => opencl::watch(handle),
                Backend::Hip => rocm::watch(PciAddress(handle.addr() as u64)),
                Backend::LevelZero => level_zero::watch(recorder, handle.addr()),
                Backend::Host => refused("the host has no records"),
            }
        };
        context.inspect(|_| {
            recorder.log().watchers.add(sink);
            recorder.change_windows(|windows| windows.watchers += 1);
        })
    });
    match watched.unwrap_or_else(|| refused("kernscope's agent has failed")) {
        Ok(context) => (reply.outcome, reply.context) = (WatchOutcome::Watching, context),
        Err((outcome, message)) => {
            reply.outcome = outcome;
            reply.message.iter_mut().zip(message.bytes()).for_each(|(place, byte)| *place = byte);
        }
    }
}

extern "C" fn drain(backend: Backend, context: u32) -> bool {
    let drained = GUARD.run(|| match backend {
        Backend::Cuda => cuda::drain(),
        Backend::OpenCl => opencl::drain(context),
        Backend::Hip => rocm::drain(context),
        Backend::LevelZero => level_zero::drain(context),
        Backend::Host => true,
    });
    drained == Some(true)
}

extern "C" fn unwatch(backend: Backend, sink: Sink) {
    // In the child of a fork there is nothing to undo.
    let Some(recorder) = Recorder::existing() else { return };
    if recorder.log().watchers.remove(sink) {
        GUARD.run(|| recorder.change_windows(|windows| windows.watchers -= 1));
        GUARD.run(|| match backend {
            Backend::Cuda => cuda::unwatch(),
            Backend::OpenCl => opencl::unwatch(),

            Backend::Hip | Backend::LevelZero | Backend::Host => {}
        });
    }
}

unsafe extern "C" fn push(name: *const u8, length: usize) {
    with_lane(|lane| {
        // SAFETY: the caller passes a slice.
        let name = lane.name(unsafe { std::slice::from_raw_parts(name, length) });
        lane.push(Stack::OWN, RangeClass::Region, name, 0);
    });
}

extern "C" fn pop() {
    with_lane(|lane| lane.pop(Stack::OWN));
}

unsafe extern "C" fn mark(name: *const u8, length: usize) {
    with_lane(|lane| {
        // SAFETY: the caller passes a slice.
        let name = lane.name(unsafe { std::slice::from_raw_parts(name, length) });
        lane.mark(name);
    });
}

extern "C" fn switch_kokkos(switch: KokkosSwitch, on: bool) {
    kokkos::switch(switch, on);
}
