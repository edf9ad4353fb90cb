//! The functions that the library replaces.
//!
//! They may run in a signal handler or after `vfork`, so they neither allocate nor lock.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char, c_void};
use core::mem::{MaybeUninit, transmute, transmute_copy};
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use crate::environment;

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("kernscope runs on x86-64 Linux only");

unsafe extern "C" {
    static environ: *const *const c_char;
}

/// A call's integer argument registers, as the trampoline saved them.
#[repr(C)]
struct Frame {
    arguments: [*const c_void; 6],
    vector_count: usize,
    caller: *const c_void,
}

/// Exports `$name` as a trampoline that calls `$before`, then jumps to the function it returns.
/// A jump keeps variadic arguments, and the return address by which `dlopen` knows its caller.
macro_rules! trampoline {
    ($name:ident, $before:expr) => {
        const _: () = {
            unsafe extern "C" fn before(frame: &mut Frame) -> *const c_void {
                let before: unsafe fn(&mut Frame) -> *const c_void = $before;
                // SAFETY: the frame holds the arguments of a call to `$name`.
                unsafe { before(frame) }
            }

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                naked_asm!(
                    "push rax; push r9; push r8; push rcx; push rdx; push rsi; push rdi",
                    "mov rdi, rsp",
                    "call {before}",
                    "mov r11, rax",
                    "pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9; pop rax",
                    "jmp r11",
                    before = sym before,
                )
            }
        };
    };
}

macro_rules! c_name {
    ($name:ident) => {
        concat!(stringify!($name), "\0").as_ptr().cast::<c_char>()
    };
}

/// Hooks functions of the C library. Each is looked up at start, as `dlsym` takes a lock.
macro_rules! libc_hooks {
    ($($name:ident => $hook:expr,)*) => {
        #[allow(non_snake_case)]
        mod real {
            use super::*;
            $(pub fn $name() -> *const c_void {
                static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
                if ADDRESS.load(Relaxed).is_null() {
                    // SAFETY: the name ends in NUL.
                    ADDRESS.store(unsafe { libc::dlsym(libc::RTLD_NEXT, c_name!($name)) }, Relaxed);
                }
                ADDRESS.load(Relaxed)
            })*
        }

        fn look_up_libc() {
            $(real::$name();)*
        }

        $(trampoline!($name, |frame| {
            let hook: unsafe fn(&mut Frame) = $hook;
            // SAFETY: each hook is paired with the function whose arguments it reads.
            unsafe { hook(frame) };
            real::$name()
        });)*
    };
}

libc_hooks! {
    _exit => before_exit,
    _Exit => before_exit,
    quick_exit => before_exit,
    execl => before_exec,
    execle => before_exit,
    execlp => before_exec,
    execv => before_exec,
    execvp => before_exec,
    execve => before_exec_with_environment,
    execvpe => before_exec_with_environment,
    fexecve => before_exec_with_environment,
    kill => before_kill,
    raise => before_raise,
    dlopen => before_dlopen,
}

macro_rules! cupti_hooks {
    ($($name:ident => insists: $insists:literal,)*) => {$(
        trampoline!($name, |frame| {
            // SAFETY: the name ends in NUL.
            unsafe { before_cupti(frame, c_name!($name), $insists) }
        });
    )*};
}

cupti_hooks! {
    cuptiSubscribe => insists: false,
    cuptiSubscribe_v2 => insists: false,
    cuptiActivityRegisterCallbacks => insists: true,
}

/// AddressSanitizer stops a program in which any library is loaded before its own.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

type OnLeave = extern "C" fn();
/// Takes the path of the library that wants CUPTI, and whether it cannot be refused. Returns the
/// path of the CUPTI that it must use, or null.
type OnClaim = unsafe extern "C" fn(*const c_char, bool) -> *const c_char;

static ON_LEAVE: AtomicPtr<()> = AtomicPtr::new(null_mut());
static ON_CLAIM: AtomicPtr<()> = AtomicPtr::new(null_mut());
static EARLY_CLAIMANT: AtomicPtr<c_char> = AtomicPtr::new(null_mut());
static EARLY_CLAIM_INSISTS: AtomicBool = AtomicBool::new(false);

/// Called by the agent, which then also hears of a claim made before it was loaded.
#[unsafe(no_mangle)]
extern "C" fn kernscope_preload_attach(on_leave: OnLeave, on_claim: OnClaim) {
    ON_LEAVE.store(on_leave as *mut (), Release);
    ON_CLAIM.store(on_claim as *mut (), Release);
    let claimant = EARLY_CLAIMANT.swap(null_mut(), Acquire);
    if !claimant.is_null() {
        claim(claimant, EARLY_CLAIM_INSISTS.load(Relaxed));
    }
}

fn claim(claimant: *const c_char, insists: bool) -> *const c_char {
    // SAFETY: it holds null or an `OnClaim`, and `claimant` names a library that is pinned.
    unsafe {
        match transmute::<*mut (), Option<OnClaim>>(ON_CLAIM.load(Acquire)) {
            Some(on_claim) => on_claim(claimant, insists),
            None => {
                EARLY_CLAIM_INSISTS.store(insists, Relaxed);
                EARLY_CLAIMANT.store(claimant.cast_mut(), Release);
                null()
            }
        }
    }
}

fn before_exit(_: &mut Frame) {
    // SAFETY: it holds null or an `OnLeave`.
    if let Some(on_leave) = unsafe { transmute::<*mut (), Option<OnLeave>>(ON_LEAVE.load(Acquire)) }
    {
        on_leave();
    }
}

fn before_kill(frame: &mut Frame) {
    let [pid, signal, ..] = frame.arguments.map(|argument| argument.addr() as i32);
    // SAFETY: getpid has no requirements.
    if pid == unsafe { libc::getpid() } && ends_process(signal) {
        before_exit(frame);
    }
}

fn before_raise(frame: &mut Frame) {
    if ends_process(frame.arguments[0].addr() as i32) {
        before_exit(frame);
    }
}

/// A program that has cleaned up after Ctrl-C ends by sending itself the signal, as Python does.
fn ends_process(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::uninit();
    // SAFETY: sigaction fills `action` when it succeeds.
    matches!(signal, libc::SIGINT | libc::SIGTERM | libc::SIGHUP)
        && unsafe {
            libc::sigaction(signal, null(), action.as_mut_ptr()) == 0
                && action.assume_init_ref().sa_sigaction == libc::SIG_DFL
        }
}

unsafe fn before_exec(frame: &mut Frame) {
    before_exit(frame);
    // SAFETY: the C library keeps it a list of strings, or null.
    unsafe { environment::check(environ) }
}

unsafe fn before_exec_with_environment(frame: &mut Frame) {
    before_exit(frame);
    // SAFETY: the third argument is a list of strings, or null.
    unsafe { environment::check(frame.arguments[2].cast()) }
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        look_up_libc();
        // SAFETY: constructors run before the program's threads.
        unsafe { environment::start(environ) }
    }
    at_start
};

/// The path of the object that made the call, and a handle that keeps it loaded.
fn caller(frame: &Frame) -> (*const c_char, *mut c_void) {
    type Dlopen = unsafe extern "C" fn(*const c_char, i32) -> *mut c_void;
    let mut object = MaybeUninit::uninit();
    // SAFETY: dladdr fills `object` when it succeeds, and the real dlopen loads nothing new.
    unsafe {
        if libc::dladdr(frame.caller, object.as_mut_ptr()) == 0 {
            return (c"".as_ptr(), null_mut());
        }
        let path = object.assume_init().dli_fname;
        let dlopen = transmute::<*const c_void, Dlopen>(real::dlopen());
        (path, dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD))
    }
}

/// # Safety
/// `F` must be the type of the agent's function of that name.
unsafe fn agents_function<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the launcher names the agent, and the caller vouches for the type.
    unsafe {
        let path = secure_getenv(c"KERNSCOPE_AGENT".as_ptr()).as_ref()?;
        let function = libc::dlsym(libc::dlopen(path, libc::RTLD_LAZY).as_mut()?, name.as_ptr());
        (!function.is_null()).then(|| transmute_copy(&function))
    }
}

/// Level Zero's loader opens its tracing layer as it starts. Proton opens a CUPTI of its own, which
/// fails once another copy has started.
unsafe fn before_dlopen(frame: &mut Frame) {
    let path = frame.arguments[0].cast::<c_char>();
    // SAFETY: dlopen takes a string or null, and `caller` gives a string.
    unsafe {
        let names = |part: &CStr| !path.is_null() && !libc::strstr(path, part.as_ptr()).is_null();
        if names(c"libze_tracing_layer.so") {
            type Starts = unsafe extern "C" fn(*const c_char, *const c_char);
            agents_function::<Starts>(c"kernscope_level_zero_starts")
                .inspect(|it| it(path, caller(frame).0));
        }
        if !names(c"libcupti.so") {
            return;
        }
        let (claimant, _) = caller(frame);
        if !libc::strstr(claimant, c"libproton".as_ptr()).is_null() {
            let ours = claim(claimant, true);
            frame.arguments[0] = if ours.is_null() { path } else { ours }.cast();
        }
    }
}

/// # Safety
/// `name` must be a string.
unsafe fn before_cupti(frame: &mut Frame, name: *const c_char, insists: bool) -> *const c_void {
    extern "C" fn not_initialized() -> i32 {
        15
    }
    let (claimant, handle) = caller(frame);
    // SAFETY: the handle is dlopen's. It finds a CUPTI that only the caller has in scope.
    let mut real = unsafe { libc::dlsym(libc::RTLD_NEXT, name) };
    if real.is_null() && !handle.is_null() {
        // SAFETY: as above.
        real = unsafe { libc::dlsym(handle, name) };
    }
    // SAFETY: as above. Finding ourselves would loop for ever.
    if real.is_null() || real == unsafe { libc::dlsym(libc::RTLD_DEFAULT, name) } {
        return not_initialized as *const c_void;
    }
    claim(claimant, insists);
    real
}

unsafe extern "C" {
    /// The same as `getenv` wherever a library can be preloaded.
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

// Allocators read variables as they start, so this must not look the real function up.
trampoline!(getenv, |frame| {
    // SAFETY: the argument is a string.
    unsafe {
        if CStr::from_ptr(frame.arguments[0].cast()) == OLD_KOKKOS_VARIABLE && wants_agent(frame) {
            frame.arguments[0] = KOKKOS_VARIABLE.as_ptr().cast();
        }
    }
    secure_getenv as *const c_void
});

const KOKKOS_VARIABLE: &CStr = c"KOKKOS_TOOLS_LIBS";
const OLD_KOKKOS_VARIABLE: &CStr = c"KOKKOS_PROFILE_LIBRARY";

/// Kokkos before 3.7 reads only the old variable. A later one warns if that is set, and aborts if
/// a job script has set it to another tool, which the agent then loads.
fn wants_agent(frame: &Frame) -> bool {
    // SAFETY: the values are strings or null, and the agent's function has that type.
    unsafe {
        let value =
            |name: &CStr| secure_getenv(name.as_ptr()).as_ref().map(|it| CStr::from_ptr(it));
        if value(c"KERNSCOPE_AGENT").is_none_or(|agent| Some(agent) != value(KOKKOS_VARIABLE)) {
            return false;
        }
        type IsOld = extern "C" fn(*const c_void) -> bool;
        let is_old =
            || agents_function::<IsOld>(c"kernscope_is_old_kokkos").map(|it| it(frame.caller));
        value(OLD_KOKKOS_VARIABLE).is_some() || is_old() == Some(true)
    }
}
