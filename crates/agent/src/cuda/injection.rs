//! Starts CUDA tracing, and settles who owns CUPTI, which serves one client in a process.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use kernscope_format::{Backend, NEXT_INJECTION_VARIABLE, NoticeKind, Time, Trigger};
use kernscope_vendor::cuda::Driver;
use kernscope_vendor::cupti::{self, CallbackId, Cupti, Domain, Status, Subscriber};
use kernscope_vendor::{Error, loaded};

use super::{
    Control, Exact, FIX, Functions, GUARD, Hotspots, Migrations, TRACER, Tracer, buffers,
    callbacks, versions,
};
use crate::lifecycle;
use crate::process::lock;
use crate::recorder::Recorder;

const SOMEONE_ELSE: &str = "Another profiler or a debugger";

static CEDED: AtomicBool = AtomicBool::new(false);

/// The driver calls this from `cuInit`. So does NVIDIA's OpenCL driver, which CUPTI cannot trace.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    static ENTERED: AtomicBool = AtomicBool::new(false);
    GUARD.run(|| {
        let earlier = run_earlier_injection();
        let is_opencl =
            loaded::foreign_caller().is_some_and(|at| loaded::is_named(at, "libnvidia-opencl"));
        (!is_opencl && !ENTERED.swap(true, SeqCst)).then_some(())?;
        let recorder = Recorder::get()?;
        if !CEDED.load(SeqCst)
            && let Err((kind, message)) = start(recorder, earlier)
        {
            recorder.log().notice(kind, message);
        }
        recorder.store_notes();
        Some(())
    });
    1
}

/// The library that `CUDA_INJECTION64_PATH` named before the launcher took the variable.
fn run_earlier_injection() -> Option<String> {
    let path = CString::new(std::env::var_os(NEXT_INJECTION_VARIABLE)?.into_vec()).ok()?;
    // SAFETY: the user asked the driver to load this library and to call this function.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY).as_mut()?;
        let entry = libc::dlsym(library, c"InitializeInjection".as_ptr());
        std::mem::transmute::<*mut c_void, Option<extern "C" fn() -> c_int>>(entry)?();
    }
    Some(path.to_string_lossy().into_owned())
}

type Failure = (NoticeKind, String);

fn failed(cause: String) -> Failure {
    (NoticeKind::VendorLibraryFailed, format!("CUDA was not traced: {cause}. {FIX}"))
}

/// The tracer, with CUPTI ours, for a process that may not have been injected.
pub fn attach(recorder: &'static Recorder) -> Result<&'static Tracer, Failure> {
    let taken = || got_records(SOMEONE_ELSE, "all");
    match TRACER.get() {
        _ if CEDED.load(SeqCst) => Err(taken()),
        None => start(recorder, None),
        Some(tracer) if !tracer.is_detached.load(Relaxed) => Ok(tracer),
        Some(tracer) if recorder.is_launched() => {
            Err(failed(format!("{} has stopped", tracer.versions())))
        }
        Some(tracer) => {
            lock(&tracer.control).subscriber =
                tracer.cupti.subscribe(callbacks::on_event).map_err(|_| taken())?;
            tracer.is_detached.store(false, Relaxed);
            configure(tracer).map(|()| tracer)
        }
    }
}

fn start(recorder: &'static Recorder, earlier: Option<String>) -> Result<&'static Tracer, Failure> {
    let driver = Driver::load().map_err(|error| failed(error.to_string()))?;
    let (cupti, subscriber) = subscribe(driver, earlier)?;

    let (tracer, _) = TRACER.set(Tracer {
        recorder,
        functions: Functions::new(&cupti),
        is_injected: recorder.is_launched(),
        cupti_path: CString::new(cupti.path.as_os_str().as_bytes()).unwrap_or_default(),
        hotspots: Hotspots::requested().filter(|_| recorder.is_launched()),
        driver,
        cupti,
        buffers: Mutex::default(),
        virtual_memory: Mutex::default(),
        control: Mutex::new(Control {
            subscriber,
            is_wanted_by_run: recorder.change_windows(|it| it.coverage.is_recorded()),
            is_for_run: false,
            follows_calls: false,
            has_call_records: false,
            watchers: 0,
            devices_described: false,
        }),
        exact: Exact::requested().filter(|_| recorder.is_launched()),
        replays: Default::default(),
        is_on: AtomicBool::new(false),
        has_context: AtomicBool::new(false),
        migrations: Migrations::default(),
        is_forcing: AtomicBool::new(false),
        is_detached: AtomicBool::new(false),
        launches: AtomicU64::new(0),
        kernels: AtomicU64::new(0),
    });
    configure(tracer)?;
    let release = driver.release().map_or(String::new(), |release| format!(" ({release})"));
    recorder.log().started(Backend::Cuda, tracer.versions() + &release);
    recorder.add_source(tracer);
    lifecycle::flush_at_exit();
    Ok(tracer)
}

/// Tries each copy of CUPTI in turn, and reports why the best one failed.
fn subscribe(driver: &Driver, earlier: Option<String>) -> Result<(Cupti, Subscriber), Failure> {
    let mut first_cause = None;
    for path in cupti::candidates(driver.version.major(), None) {
        // SAFETY: the path has CUPTI's name, or the user gave it as CUPTI's.
        let (error, with) = match unsafe { Cupti::load(&path) } {
            Err(Error::Load(_)) if path.parent() == Some("".as_ref()) => continue,
            Err(error) => {
                (error, format!("{} on a CUDA {} driver", path.display(), driver.version))
            }
            Ok(cupti) if !cupti.version.is_supported() => {
                let found = versions(&cupti, driver);
                first_cause
                    .get_or_insert(format!("kernscope reads CUPTI 12 and 13, and found {found}"));
                continue;
            }
            Ok(cupti) => match cupti.subscribe(callbacks::on_event) {
                Ok(subscriber) => return Ok((cupti, subscriber)),
                Err(error) => (error, versions(&cupti, driver)),
            },
        };
        if error.code() == Some(Status::ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED.0) {
            return Err(got_records(earlier.as_deref().unwrap_or(SOMEONE_ELSE), "all"));
        }
        first_cause.get_or_insert(format!("{error}, with {with}"));
    }
    let missing = || format!("no CUPTI library was found for this CUDA {} driver", driver.version);
    Err(failed(first_cause.unwrap_or_else(missing)))
}

fn configure(tracer: &Tracer) -> Result<(), Failure> {
    take_records(tracer).map_err(|error| {
        tracer.detach();
        failed(format!("{error}, with {}", tracer.versions()))
    })
}

fn take_records(tracer: &Tracer) -> Result<(), Error> {
    extern "C" fn clock() -> u64 {
        Time::now().0
    }
    let has_api_trigger =
        tracer.recorder.change_windows(|it| it.capture.trigger == Some(Trigger::ProfilerApi));
    let mut control = lock(&tracer.control);
    control.has_call_records = tracer.is_injected
        && tracer.exact.is_none()
        && (control.is_wanted_by_run || tracer.is_always_on());
    let watch = |event| tracer.cupti.set_callback(control.subscriber, event, true);

    watch((Domain::RESOURCE, CallbackId::RESOURCE_CONTEXT_CREATED))?;
    watch((Domain::RESOURCE, CallbackId::RESOURCE_CONTEXT_DESTROY_STARTING))?;
    for &(id, _) in tracer.functions.triggers.iter().filter(|_| has_api_trigger) {
        watch((Domain::DRIVER_API, id))?;
    }
    if tracer.recorder.is_launched() {
        watch((Domain::RESOURCE, CallbackId::RESOURCE_CU_INIT_FINISHED))?;
        // One may be under way when the first window opens.
        for (id, _) in tracer.functions.iter().filter(|(_, function)| function.launches_graph) {
            watch((Domain::DRIVER_API, id))?;
        }
    }
    if tracer.recorder.has_run() {
        watch((Domain::RESOURCE, CallbackId::RESOURCE_GRAPHNODE_CREATED))?;
        watch((Domain::RESOURCE, CallbackId::RESOURCE_GRAPHNODE_CLONED))?;
    }
    if tracer.hotspots.is_some() {
        watch((Domain::RESOURCE, CallbackId::RESOURCE_MODULE_LOADED))?;
        watch((Domain::RESOURCE, CallbackId::RESOURCE_MODULE_UNLOAD_STARTING))?;
    }
    // Early releases of CUPTI 12 lack this domain.
    let _ = watch((Domain::STATE, CallbackId::STATE_FATAL_ERROR));
    // SAFETY: `buffers` lends zeroed, aligned buffers, and keeps them until they come back.
    unsafe { tracer.cupti.take_buffers(clock, buffers::on_requested, buffers::on_completed)? };
    tracer.apply(&mut control)
}

fn got_records(owner: &str, which: &str) -> Failure {
    let message = format!(
        "{owner} got {which} of this process's CUDA records, since CUPTI serves one profiler at a \
         time. Turn it off to have them here."
    );
    (NoticeKind::OtherProfilerGotRecords, message)
}

/// The preload library calls this when `claimant` is about to use CUPTI. PyTorch goes on when it
/// is refused. Others may stop the program, so they get their way.
///
/// # Safety
/// `claimant` must be a string.
pub unsafe extern "C" fn on_claim(claimant: *const c_char, insists: bool) -> *const c_char {
    // SAFETY: the caller vouches for it.
    let path = unsafe { CStr::from_ptr(claimant) }.to_string_lossy();
    let library = path.rsplit('/').next().unwrap_or_default();
    let is_torch = library.starts_with("libtorch");
    let owner = match library {
        _ if is_torch => "torch.profiler",
        _ if library.starts_with("libproton") => "Proton",
        "" => "The program's own profiler",
        other => other,
    };
    GUARD.run(|| {
        let recorder = Recorder::get()?;
        let (kind, message) = if CEDED.load(SeqCst) {
            return None;
        } else if is_torch && !insists {
            let message = "kernscope got the CUDA records and torch.profiler got none, since CUPTI \
                           serves one profiler at a time.";
            (NoticeKind::OtherProfilerRefused, message.into())
        } else {
            CEDED.store(true, SeqCst);
            let tracer = TRACER.get().filter(|tracer| !tracer.is_detached.load(Relaxed));
            tracer.map(Tracer::detach);
            got_records(owner, if tracer.is_some() { "the rest" } else { "all" })
        };
        recorder.log().notice(kind, message);
        recorder.store_notes();
        Some(())
    });
    TRACER.get().map_or(std::ptr::null(), |tracer| tracer.cupti_path.as_ptr())
}
