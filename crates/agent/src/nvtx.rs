//! NVTX, by injection. Every library that uses NVTX has its own copy, and each calls us once.

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::Mutex;

use foldhash::HashMap;
use kernscope_format::{Edge, NameId, RUN_DIR_VARIABLE, RangeClass, Step};
use libc::wchar_t;

use crate::process::{PerProcess, lock, thread_id};
use crate::ranges::{Lane, Stack, with_lane};
use crate::text::{bytes_of, bytes_of_wide};

const CALLBACKS_TABLE: u32 = 1;
const CORE_MODULE: u32 = 1;
const DOMAINS_MODULE: u32 = 5;
/// What NVTX answers to a push or a pop with no tool.
const NOT_TRACKED: c_int = -2;
const NOTHING_TO_POP: c_int = -1;
/// PyTorch makes every call's name unique with these.
const SERIAL_NUMBERS: [&[u8]; 2] = [b", seq = ", b", op_id = "];

static INTERNED: PerProcess<Mutex<Interned>> = PerProcess::new();

#[repr(C)]
struct Callbacks {
    size: usize,
    function_table: unsafe extern "C" fn(u32, *mut *const *mut *const (), *mut c_uint) -> c_int,
}

#[repr(C)]
struct Attributes {
    looks_and_payload: [u64; 4],
    message_type: i32,
    message: *const c_void,
}

/// A handle points to one of these, which is never freed.
struct Domain {
    name: &'static [u8],
    stack: Stack,
}

#[derive(Default)]
struct Interned {
    domains: HashMap<&'static [u8], &'static Domain>,
    strings: HashMap<&'static [u8], &'static &'static [u8]>,
}

/// One of the three forms in which most functions take their text.
trait Message: Copy {
    unsafe fn text<'a>(self) -> Cow<'a, [u8]>;
}

type Narrow = *const c_char;
type Wide = *const wchar_t;
type Extended = *const Attributes;

impl Message for Narrow {
    #[inline]
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: NVTX asks the program for a string.
        unsafe { bytes_of(self) }.into()
    }
}

impl Message for Wide {
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: NVTX asks the program for a string.
        unsafe { bytes_of_wide(self) }.into()
    }
}

impl Message for Extended {
    #[inline]
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the type says what the message is, and a registered one is a handle of ours.
        unsafe {
            match self.as_ref().map(|it| (it.message_type, it.message)) {
                Some((1, text)) => text.cast::<c_char>().text(),
                Some((2, text)) => text.cast::<wchar_t>().text(),
                Some((3, handle)) if !handle.is_null() => (*handle.cast::<&[u8]>()).into(),
                _ => Cow::default(),
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: unsafe extern "C" fn(u32) -> Option<&'static Callbacks>,
) -> c_int {
    macro_rules! slots {
        ($($slot:literal $function:expr),*) => { &[$(($slot, $function as *const ())),*] };
    }
    let core: &[(usize, *const ())] = slots![
        1 mark::<Extended>, 2 mark::<Narrow>, 3 mark::<Wide>,
        4 start::<Extended>, 5 start::<Narrow>, 6 start::<Wide>, 7 end,
        8 push::<Extended>, 9 push::<Narrow>, 10 push::<Wide>, 11 pop,
        14 name_thread::<Narrow>, 15 name_thread::<Wide>
    ];
    let domains: &[(usize, *const ())] = slots![
        1 mark_in::<Extended>, 2 start_in::<Extended>, 3 end_in, 4 push_in::<Extended>, 5 pop_in,
        10 register::<Narrow>, 11 register::<Wide>,
        12 create_domain::<Narrow>, 13 create_domain::<Wide>
    ];
    // SAFETY: NVTX gives a table of `size` places, each for a function of the type of ours.
    unsafe {
        let has_run = |_: &_| std::env::var_os(RUN_DIR_VARIABLE).is_some();
        let Some(callbacks) = export_table(CALLBACKS_TABLE).filter(has_run) else { return 0 };
        for (module, functions) in [(CORE_MODULE, core), (DOMAINS_MODULE, domains)] {
            let (mut table, mut size) = (std::ptr::null(), 0);
            if (callbacks.function_table)(module, &mut table, &mut size) != 0 {
                for &(slot, function) in functions.iter().filter(|it| it.0 < size as usize) {
                    (*table.add(slot)).write(function);
                }
            }
        }
    }
    1
}

#[inline]
unsafe fn name(lane: &mut Lane, domain: Option<&Domain>, message: impl Message) -> NameId {
    // SAFETY: the message is the program's argument.
    let text = unsafe { message.text() };
    let is_serial = |&at: &usize| {
        text[at] == b',' && SERIAL_NUMBERS.iter().any(|start| text[at..].starts_with(start))
    };
    let text = &text[..(0..text.len()).find(is_serial).unwrap_or(text.len())];
    match domain {
        None => lane.name(text),
        Some(domain) => {
            lane.label(!u64::from(domain.stack.0), text, || [domain.name, b":", text].concat())
        }
    }
}

#[inline]
fn stack(domain: Option<&Domain>) -> Stack {
    domain.map_or(Stack::NVTX, |domain| domain.stack)
}

unsafe extern "C" fn mark_in<M: Message>(domain: Option<&Domain>, message: M) {
    with_lane(|lane| {
        // SAFETY: these are the program's arguments.
        let name = unsafe { name(lane, domain, message) };
        lane.mark(name);
    });
}

unsafe extern "C" fn start_in<M: Message>(domain: Option<&Domain>, message: M) -> u64 {
    let key = with_lane(|lane| {
        // SAFETY: these are the program's arguments.
        let name = unsafe { name(lane, domain, message) };
        lane.start(name)
    });
    key.map_or(0, u64::from)
}

unsafe extern "C" fn push_in<M: Message>(domain: Option<&Domain>, message: M) -> c_int {
    let level = with_lane(|lane| {
        // SAFETY: these are the program's arguments.
        let name = unsafe { name(lane, domain, message) };
        lane.push(stack(domain), RangeClass::Region, name, 0);
        lane.depth(stack(domain)) as c_int - 1
    });
    level.unwrap_or(NOT_TRACKED)
}

extern "C" fn pop_in(domain: Option<&Domain>) -> c_int {
    let level = with_lane(|lane| match lane.pop(stack(domain)) {
        true => lane.depth(stack(domain)) as c_int,
        false => NOTHING_TO_POP,
    });
    level.unwrap_or(NOT_TRACKED)
}

extern "C" fn end_in(_: Option<&Domain>, key: u64) {
    end(key);
}

unsafe extern "C" fn mark<M: Message>(message: M) {
    // SAFETY: it has the same contract.
    unsafe { mark_in(None, message) }
}

unsafe extern "C" fn start<M: Message>(message: M) -> u64 {
    // SAFETY: it has the same contract.
    unsafe { start_in(None, message) }
}

unsafe extern "C" fn push<M: Message>(message: M) -> c_int {
    // SAFETY: it has the same contract.
    unsafe { push_in(None, message) }
}

extern "C" fn pop() -> c_int {
    pop_in(None)
}

extern "C" fn end(key: u64) {
    with_lane(|lane| lane.end(key as u32));
}

unsafe extern "C" fn name_thread<M: Message>(thread: u32, message: M) {
    with_lane(|lane| {
        // SAFETY: the message is the program's argument, and the call takes none.
        let (name, own) = unsafe { (name(lane, None, message), libc::pthread_self() as u32) };
        // NVTX's documentation once gave `pthread_self` as the id.
        let key = if thread == own { thread_id() } else { thread };
        lane.record(Edge { step: Step::NameThread, name, key, ..Edge::default() });
    });
}

fn interned() -> std::sync::MutexGuard<'static, Interned> {
    lock(INTERNED.get_or_default())
}

fn intern(text: &[u8]) -> &'static &'static [u8] {
    let strings = &mut interned().strings;
    strings.get(text).copied().unwrap_or_else(|| {
        let text: &'static [u8] = text.to_vec().leak();
        *strings.entry(text).or_insert(Box::leak(Box::new(text)))
    })
}

unsafe extern "C" fn register<M: Message>(_: Option<&Domain>, text: M) -> *const c_void {
    // SAFETY: the text is the program's argument.
    std::ptr::from_ref(intern(&unsafe { text.text() })).cast()
}

unsafe extern "C" fn create_domain<M: Message>(name: M) -> &'static Domain {
    use std::sync::atomic::{AtomicU32, Ordering};
    static LAST_STACK: AtomicU32 = AtomicU32::new(Stack::NVTX.0);
    // SAFETY: the name is the program's argument.
    let name = *intern(&unsafe { name.text() });
    interned().domains.entry(name).or_insert_with(|| {
        let stack = Stack(LAST_STACK.fetch_add(1, Ordering::Relaxed) + 1);
        Box::leak(Box::new(Domain { name, stack }))
    })
}

pub fn forget() {
    INTERNED.forget();
}
