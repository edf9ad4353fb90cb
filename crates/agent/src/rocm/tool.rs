//! The tool's life: rocprofiler-sdk configures, initialises, calls back and finalises it.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_format::NoticeKind;
use kernscope_vendor::Error;
use kernscope_vendor::rocm::{
    Buffered, Called, Client, Enqueue, Event, Operation, Sdk, Setting, Tool, with_fix,
};

use super::{Control, Functions, GUARD, Hotspots, TRACER, Tracer, markers, records};
use crate::process::lock;
use crate::recorder::{Flush, Recorder};

/// A small library has the name that ROCm looks for, and calls this. ROCm ends a program in which
/// that name is visible and the SDK is missing, and Kokkos makes all of the agent's visible.
#[unsafe(no_mangle)]
unsafe extern "C" fn kernscope_rocprofiler_configure(
    version: u32,
    _: *const c_char,
    _: u32,
    client: *mut Client,
) -> *const Tool {
    static TOOL: Tool = Tool { size: size_of::<Tool>(), initialize, finalize, data: 0 };
    let accepted = GUARD.run(|| {
        let (recorder, major, minor) = (Recorder::get()?, version / 10_000, version / 100 % 100);
        if major != 1 {
            let message = format!(
                "HIP was not traced: kernscope reads rocprofiler-sdk 1, from ROCm 7, and found {major}.{minor}."
            );
            recorder.log().notice(NoticeKind::VendorLibraryFailed, message);
            recorder.store_notes();
            return None;
        }
        // SAFETY: the library passes its own description of us.
        unsafe { client.as_mut()?.name = c"kernscope".as_ptr() };
        Some(&raw const TOOL)
    });
    accepted.flatten().unwrap_or(std::ptr::null())
}

extern "C" fn initialize(_: *const c_void, _: usize) -> c_int {
    GUARD.run(|| {
        let recorder = Recorder::get()?;
        if let Err(error) = start(recorder) {
            let message = format!("HIP was not traced: {}", with_fix(&error));
            recorder.log().notice(NoticeKind::VendorLibraryFailed, message);
        }
        recorder.store_notes();
        Some(())
    });
    0
}

fn start(recorder: &'static Recorder) -> Result<(), Error> {
    let sdk = Sdk::calling()?;
    let (gpus, functions) = (sdk.gpus()?, Functions::new(sdk.hip_functions()?));
    let (lasting, context) = (sdk.context()?, sdk.context()?);
    let buffer = sdk.buffer(context, records::on_records)?;
    let loads = [Operation::CODE_OBJECT_LOAD, Operation::CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER];
    sdk.call_back(lasting, Called::CODE_OBJECT, &loads, on_event)?;
    sdk.call_back(lasting, Called::MARKER_CORE_API, &markers::OF_RANGES, on_event)?;
    sdk.call_back(lasting, Called::MARKER_NAME_API, &markers::OF_NAMES, on_event)?;
    sdk.call_back(
        context,
        Called::KERNEL_DISPATCH,
        &[Operation::KERNEL_DISPATCH_ENQUEUE],
        on_event,
    )?;
    sdk.record(context, Buffered::HIP_RUNTIME_API, &functions.operations(), buffer)?;
    for kind in [Buffered::KERNEL_DISPATCH, Buffered::MEMORY_COPY, Buffered::MEMORY_ALLOCATION] {
        sdk.record(context, kind, &[], buffer)?;
    }
    let (tracer, _) = TRACER.set(Tracer {
        recorder,
        hotspots: Hotspots::start(recorder, &sdk, &gpus),
        sdk,
        gpus,
        functions,
        context,
        buffer,
        kernels: Mutex::default(),
        started_ranges: Mutex::default(),
        control: Mutex::new(Control { is_wanted_by_run: true, ..Control::default() }),
        is_finalizing: AtomicBool::new(false),
    });
    recorder.add_source(tracer);
    tracer.describe_devices();
    tracer.sdk.switch(lasting, true)?;
    tracer.apply(&mut lock(&tracer.control))
}

extern "C" fn finalize(_: usize) {
    let Some(tracer) = TRACER.get() else { return };
    // This starts the recorder's threads, if there are records and nothing has started them.
    let _ = tracer.sdk.flush(tracer.buffer);
    tracer.is_finalizing.store(true, Relaxed);
    tracer.recorder.flush(Flush::Exit);
}

/// On the program's threads.
unsafe extern "C" fn on_event(event: Event, _: *mut u64, _: usize) {
    GUARD.run(|| {
        let tracer = TRACER.get().filter(|_| !event.payload.is_null())?;
        let is_entry = event.phase == Setting::CALLBACK_PHASE_ENTER;
        // SAFETY: the kind and the operation say what the payload is, and it lives until we return.
        unsafe {
            match (event.kind, event.operation) {
                (Called::MARKER_CORE_API | Called::MARKER_NAME_API, _) => {
                    markers::add(tracer, event, &*event.payload.cast())
                }
                _ if !is_entry => {}
                (Called::KERNEL_DISPATCH, _) => {
                    lock(&tracer.kernels).enqueued(&(*event.payload.cast::<Enqueue>()).shape)
                }
                (Called::CODE_OBJECT, Operation::CODE_OBJECT_LOAD) => {
                    // The runtime loads code of its own as soon as it uses a device.
                    tracer.recorder.start();
                    tracer.hotspots.iter().for_each(|it| it.loaded(&*event.payload.cast()));
                }
                (Called::CODE_OBJECT, _) => {
                    lock(&tracer.kernels).registered(&*event.payload.cast())
                }
                _ => {}
            }
        }
        Some(())
    });
}
