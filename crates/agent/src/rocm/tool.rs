//! The tool's life: rocprofiler-sdk configures, initialises, calls back and finalises it.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use kernscope_format::Backend;
use kernscope_format::NoticeKind;
use kernscope_vendor::Error;
use kernscope_vendor::rocm::counting::{COUNTED_VARIABLE, allow_counting};
use kernscope_vendor::rocm::{
    Buffer, Buffered, Called, Client, Context, Enqueue, Event, Gpu, Operation, Sdk, Setting, Tool,
    with_fix,
};

use super::{Functions, GUARD, Hotspots, TRACER, Tracer, markers, records};
use crate::process::lock;
use crate::recorder::{Flush, Recorder};

/// The tracer that the library initialised. The child of a fork still has it.
static FIRST: OnceLock<&Tracer> = OnceLock::new();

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

extern "C" fn initialize(finalizer: *const c_void, _: usize) -> c_int {
    // SAFETY: the library passes a function of its own, and its version has been checked.
    GUARD.run(|| attempt(|recorder| start(recorder, unsafe { Sdk::having(finalizer) }?)));
    0
}

fn attempt(begin: impl FnOnce(&'static Recorder) -> Result<(), Error>) {
    let Some(recorder) = Recorder::get() else { return };
    if let Err(error) = begin(recorder) {
        let message = format!("HIP was not traced: {}", with_fix(&error));
        recorder.log().notice(NoticeKind::VendorLibraryFailed, message);
    }
    recorder.store_notes();
}

fn start(recorder: &'static Recorder, sdk: Sdk) -> Result<(), Error> {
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
    let counted =
        gpus.iter().find(|gpu| gpu.is_visible && std::env::var_os(COUNTED_VARIABLE).is_some());
    if let Some(Err(error)) = counted.map(|gpu| allow_counting(&sdk, gpu)) {
        let message = format!("HIP's queues may go uncounted: {}", with_fix(&error));
        recorder.log().notice(NoticeKind::CountersMissing, message);
    }
    let hotspots = Hotspots::start(recorder, &sdk, &gpus);
    let tracer = install(recorder, sdk, gpus, functions, (context, buffer), hotspots);
    FIRST.get_or_init(|| tracer);
    tracer.sdk.switch(lasting, true)
}

/// ROCm starts its tools as soon as a program's code is mapped, and not again after a fork. A child
/// can use a device only if its parent had not, so the buffer has nothing of the parent's.
fn resume(recorder: &'static Recorder, first: &Tracer) -> Result<(), Error> {
    if first.hotspots.is_some() {
        let message = "PC sampling stays with a parent that forks. Start processes by exec, as \
                       Python's spawn method does.";
        recorder.log().notice(NoticeKind::HotspotsMissing, message.into());
    }
    // SAFETY: it is loaded already.
    let sdk = unsafe { Sdk::load(&first.sdk.path) }?;
    let (gpus, functions) = (first.gpus.clone(), first.functions.clone());
    install(recorder, sdk, gpus, functions, (first.context, first.buffer), None);
    Ok(())
}

fn install(
    recorder: &'static Recorder,
    sdk: Sdk,
    gpus: Vec<Gpu>,
    functions: Functions,
    (context, buffer): (Context, Buffer),
    hotspots: Option<Hotspots>,
) -> &'static Tracer {
    let (tracer, is_new) = TRACER.set(Tracer {
        recorder,
        hotspots,
        sdk,
        gpus,
        functions,
        context,
        buffer,
        kernels: Mutex::default(),
        started_ranges: Mutex::default(),
        control: Mutex::default(),
        is_finalizing: AtomicBool::new(false),
    });
    if is_new {
        recorder
            .log()
            .started(Backend::Hip, format!("rocprofiler-sdk ({})", tracer.sdk.path.display()));
        recorder.add_source(tracer);
        tracer.describe_devices();
    }
    tracer
}

extern "C" fn finalize(_: usize) {
    let Some(tracer) = TRACER.get() else { return };
    // This starts the recorder's threads, if there are records and nothing has started them.
    let _ = tracer.sdk.flush(tracer.buffer);
    tracer.is_finalizing.store(true, Relaxed);
    tracer.recorder.flush(Flush::Exit);
    // There may have been no thread to note it, and a later exit handler may start one.
    lock(&tracer.control).is_finalized = true;
}

/// On the program's threads.
unsafe extern "C" fn on_event(event: Event, _: *mut u64, _: usize) {
    GUARD.run(|| {
        let (payload, is_entry) =
            (NonNull::new(event.payload.cast_mut())?, event.phase == Setting::CALLBACK_PHASE_ENTER);
        if TRACER.get().is_none() && event.kind == Called::CODE_OBJECT && is_entry {
            FIRST.get().inspect(|first| attempt(|recorder| resume(recorder, first)));
        }
        let tracer = TRACER.get();
        // SAFETY: the kind and the operation say what the payload is, and it lives until we return.
        unsafe {
            match (event.kind, event.operation) {
                (Called::MARKER_CORE_API | Called::MARKER_NAME_API, _) => {
                    markers::add(tracer, event, payload.cast().as_ref())
                }
                _ if !is_entry => {}
                (Called::KERNEL_DISPATCH, _) => {
                    lock(&tracer?.kernels).enqueued(&payload.cast::<Enqueue>().as_ref().shape)
                }
                (Called::CODE_OBJECT, Operation::CODE_OBJECT_LOAD) => {
                    // The runtime loads code of its own as soon as it uses a device.
                    tracer?.recorder.start();
                    tracer?.hotspots.iter().for_each(|it| it.loaded(payload.cast().as_ref()));
                }
                (Called::CODE_OBJECT, _) => {
                    lock(&tracer?.kernels).registered(payload.cast().as_ref())
                }
                _ => {}
            }
        }
        Some(())
    });
}
