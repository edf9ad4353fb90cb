//! OpenCL, as a loader layer.
//!
//! Every queue is made a profiling one, and every command gets an event, which is read once it has
//! finished. The program sees neither.

mod commands;
mod harvest;
mod layer;
mod layerless;
mod memory;
mod objects;
mod queues;
mod tracer;
mod watch;

use std::env;
use std::ffi::c_void;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use kernscope_format::LIST_COPY_PREFIX;
use kernscope_vendor::opencl::Dispatch;
pub use tracer::forget;
pub use watch::{drain, unwatch, watch};

use crate::guard::Guard;

static GUARD: Guard = Guard::new("OpenCL");

static BELOW: OnceLock<Below> = OnceLock::new();

/// Where calls go after us.
enum Below {
    /// The next layer, or the loader.
    Layer(Box<Dispatch>),
    /// What each driver's table held before we patched it, by the table's address.
    Drivers(Box<[OnceLock<(usize, Dispatch)>]>),
}

/// The functions to call for `object`.
///
/// # Safety
/// One of our hooks must have been called, and `object` must be null or an OpenCL object.
#[inline]
unsafe fn below(object: *mut c_void) -> &'static Dispatch {
    // SAFETY: `BELOW` is set before any hook is installed, and every object starts with the
    // address of its driver's table.
    unsafe {
        match BELOW.get().unwrap_unchecked() {
            Below::Layer(table) => table,
            Below::Drivers(saved) => {
                let table = object.cast::<*const Dispatch>().as_ref().copied();
                let mut saved = saved.iter().map_while(OnceLock::get);
                // Any driver will turn a null object down.
                let patched =
                    saved.find(|(address, _)| table.is_none_or(|table| *address == table.addr()));
                patched.map_or_else(|| &*table.unwrap_unchecked(), |(_, saved)| saved)
            }
        }
    }
}

/// Calls the function below us, for the object that is its first argument.
macro_rules! forward {
    ($name:ident($object:expr $(, $argument:expr)* $(,)?)) => {
        kernscope_vendor::dispatch!($crate::opencl::below($object), $name($object $(, $argument)*))
    };
}

/// Reads a parameter of an object through the `clGet…Info` below us.
macro_rules! query {
    ($name:ident($object:expr, $parameter:expr)) => {
        kernscope_vendor::opencl::info($crate::opencl::below($object).$name, $object, $parameter)
    };
}

/// Defines hooks, and the `install` that enters them in a table. Their bodies are unsafe: each
/// relies on the program passing what the OpenCL specification requires.
macro_rules! hooks {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {
        $($(#[$doc])*
        #[allow(non_snake_case)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: see above.
            unsafe { $body }
        })*

        pub fn install(table: &mut kernscope_vendor::opencl::Dispatch) {
            $(table.$name = Some($name);)*
        }
    };
}

use {forward, hooks, query};

/// Our hooks. The other entries are null.
fn hook_table() -> Dispatch {
    let mut table = kernscope_vendor::opencl::empty_dispatch();
    for install in [commands::install, memory::install, objects::install, queues::install] {
        install(&mut table);
    }
    table
}

/// Some loaders cut a list variable in place as they parse it, which leaves us, and any child
/// process, with its first entry alone.
fn mend_list(variable: &str) -> Option<()> {
    let (whole, now) =
        (env::var_os(format!("{LIST_COPY_PREFIX}{variable}"))?, env::var_os(variable)?);
    let was_cut = whole.as_bytes().strip_prefix(now.as_bytes())?.starts_with(b":");
    // SAFETY: replacing a variable that exists swaps one pointer, and frees nothing.
    was_cut.then(|| unsafe { env::set_var(variable, whole) })
}

const ENTRIES: usize = size_of::<Dispatch>() / size_of::<usize>();

/// A copy of a table that may be shorter than ours.
///
/// # Safety
/// `table` must have `entries` entries.
unsafe fn copy_table(table: *const Dispatch, entries: usize) -> Dispatch {
    let mut copy = kernscope_vendor::opencl::empty_dispatch();
    // SAFETY: neither side is overrun.
    unsafe { table.cast::<usize>().copy_to((&raw mut copy).cast(), entries.min(ENTRIES)) };
    copy
}
