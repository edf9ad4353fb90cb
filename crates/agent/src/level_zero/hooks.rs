//! The layer's callbacks. Arguments are read by their places in each function's signature.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use kernscope_format::{CallClass, Memory, MemoryChange, Time};
use kernscope_vendor::level_zero::tracing::Hook;
use kernscope_vendor::level_zero::{Description, Handle, Loader, Recent, Status};

use super::appends::Plan;
use super::events::{has_timestamps, with_timestamps};
use super::lists::{Kind, Timing};
use super::operations::{End, Operation};
use super::{IS_OURS, State, wait_for, with_state};

thread_local! {
    // The layer never nests its callbacks on a thread.
    static ENTERED: Cell<Time> = const { Cell::new(Time(0)) };
    /// With the event that the program passed.
    static PLAN: Cell<(Plan, Handle)> = const { Cell::new((Plan::Ignore, 0)) };
    /// What the driver is given, and the address of what the program passed.
    static POOL: Cell<Option<(Description<2>, usize)>> = const { Cell::new(None) };
}

/// Each method relies on the argument at `place` having that type.
#[derive(Clone, Copy)]
struct Arguments(*const *mut c_void);

impl Arguments {
    unsafe fn get<T: Copy>(self, place: usize) -> T {
        // SAFETY: as the caller promises.
        unsafe { *(*self.0.add(place)).cast() }
    }

    unsafe fn set(self, place: usize, word: usize) {
        // SAFETY: as the caller promises.
        unsafe { *(*self.0.add(place)).cast() = word }
    }

    /// What it points to.
    unsafe fn behind<T: Copy>(self, place: usize) -> Option<T> {
        // SAFETY: as the caller promises.
        unsafe { self.get::<*const T>(place).as_ref().copied() }
    }

    /// Of a count, and of an array in the next place.
    unsafe fn handles<'a>(self, place: usize) -> &'a [Handle] {
        // SAFETY: as the caller promises.
        unsafe {
            let first = self.get::<*const Handle>(place + 1);
            if first.is_null() {
                &[]
            } else {
                std::slice::from_raw_parts(first, self.get::<u32>(place) as usize)
            }
        }
    }
}

/// The body is unsafe: it relies on the program passing what the specification requires.
macro_rules! callback {
    (|$arguments:pat_param, $succeeded:pat_param| $body:expr) => {{
        unsafe extern "C" fn callback(
            list: *const *mut c_void,
            status: Status,
            _: *mut c_void,
            _: *mut *mut c_void,
        ) {
            let ($arguments, $succeeded) = (Arguments(list), status == Status(0));
            if !IS_OURS.get() {
                // SAFETY: see above.
                #[allow(unused_unsafe)]
                let _ = unsafe { $body };
            }
        }
        Some(callback)
    }};
}

macro_rules! before {
    ($function:literal, |$state:ident, $arguments:ident| $body:expr) => {
        Hook {
            function: $function,
            before: callback!(|$arguments, _| with_state(|$state| $body)),
            after: None,
        }
    };
}

/// If it succeeded. With a class, the call is recorded too.
macro_rules! after {
    ($function:literal $(as $class:ident)?, |$state:ident, $arguments:pat_param| $body:expr) => {
        Hook {
            function: $function,
            before: callback!(|_, _| ENTERED.set(Time::now())),
            after: callback!(|$arguments, succeeded| succeeded.then(|| with_state(|$state| {
                $($state.log_call((concat!("ze", $function), ENTERED.get()), CallClass::$class, 0);)?
                $body
            }))),
        }
    };
}

/// With no time to wait, it is a poll.
macro_rules! wait {
    ($function:literal $(, timeout at $timeout:literal)?) => {
        after!($function, |state, a| {
            state.waited(a.get(0), ENTERED.get());
            state.was_signalled(a.get(0));
            if true $(&& a.get::<u64>($timeout) != 0)? {
                state.log_call((concat!("ze", $function), ENTERED.get()), CallClass::Wait, 0);
            }
        })
    };
}

macro_rules! append {
    ($function:literal, event at $event:literal, |$arguments:pat_param| $operation:expr) => {
        Hook {
            function: concat!("CommandListAppend", $function),
            before: callback!(|arguments, _| before_append(arguments, $event)),
            after: callback!(|arguments, succeeded| {
                let ($arguments, function) = (arguments, concat!("zeCommandListAppend", $function));
                after_append(function, arguments, $event, succeeded.then(|| $operation))
            }),
        }
    };
}

/// A command that is not work, but resets or signals an event.
macro_rules! touch {
    ($function:literal, event at $event:literal) => {
        before!($function, |state, a| state.reclaim(a.get($event), Some(a.get(0))))
    };
}

macro_rules! execute {
    ($function:literal $(, fence at $fence:literal)? $(; event at $event:literal)?) => {
        Hook {
            function: $function,
            before: callback!(|a, _| {
                ENTERED.set(Time::now());
                with_state(|state| {
                    $(state.reclaim(a.get($event), Some(a.get(0)));)?
                    a.handles(1).iter().for_each(|&list| state.before_execution(list))
                })
            }),
            after: callback!(|a, succeeded| with_state(|state| match succeeded {
                true => state.executed((concat!("ze", $function), ENTERED.get()), a.handles(1), a.get(0), 0 $(+ a.get::<Handle>($fence))?),
                false => state.recorder.log().launched(ENTERED.get(), crate::process::thread_id(), 0, false),
            })),
        }
    };
}

#[rustfmt::skip]
pub static ALL: &[Hook] = &[
    append!("LaunchKernel", event at 3, |a| kernel(a.get(1), a.behind(2), None)),
    append!("LaunchCooperativeKernel", event at 3, |a| kernel(a.get(1), a.behind(2), None)),
    append!("LaunchKernelWithParameters", event at 4, |a| kernel(a.get(1), a.behind(2), None)),
    append!("LaunchKernelWithArguments", event at 6, |a| kernel(a.get(1), Some(a.get(2)), Some(a.get(3)))),
    append!("LaunchKernelIndirect", event at 3, |a| kernel(a.get(1), None, None)),
    append!("LaunchMultipleKernelsIndirect", event at 5, |_| Operation::SeveralKernels),
    append!("MemoryCopy", event at 4, |a| copy(a.get(1), a.get(2), a.get(3))),
    append!("MemoryCopyWithParameters", event at 5, |a| copy(a.get(1), a.get(2), a.get(3))),
    append!("MemoryCopyRegion", event at 9, |a| copy(a.get(1), a.get(5), volume(a.behind(6)))),
    append!("MemoryCopyFromContext", event at 5, |a| Operation::Copy {
        to: End::Memory(a.get(1)), from: End::InContext(a.get(2), a.get(3)), bytes: a.get(4),
    }),
    append!("MemoryFill", event at 5, |a| Operation::Fill(a.get(4))),
    append!("MemoryFillWithParameters", event at 6, |a| Operation::Fill(a.get(4))),
    append!("ImageCopy", event at 3, |_| image(End::Image, End::Image)),
    append!("ImageCopyRegion", event at 5, |_| image(End::Image, End::Image)),
    append!("ImageCopyToMemory", event at 4, |a| image(End::Memory(a.get(1)), End::Image)),
    append!("ImageCopyToMemoryExt", event at 6, |a| image(End::Memory(a.get(1)), End::Image)),
    append!("ImageCopyFromMemory", event at 4, |a| image(End::Image, End::Memory(a.get(2)))),
    append!("ImageCopyFromMemoryExt", event at 6, |a| image(End::Image, End::Memory(a.get(2)))),
    touch!("CommandListAppendEventReset", event at 1),
    touch!("CommandListAppendSignalEvent", event at 1),
    touch!("CommandListAppendBarrier", event at 1),
    touch!("CommandListAppendMemoryRangesBarrier", event at 4),
    touch!("CommandListAppendWriteGlobalTimestamp", event at 2),
    touch!("CommandListAppendQueryKernelTimestamps", event at 5),
    execute!("CommandQueueExecuteCommandLists", fence at 3),
    execute!("CommandListImmediateAppendCommandListsExp"; event at 3),
    execute!("CommandListImmediateAppendCommandListsWithParameters"; event at 4),
    after!("CommandListAppendGraphExt", |state, _| state.missed("work in a graph")),

    after!("CommandListCreate", |state, a| {
        let (Description { next, numbers: [group, flags], .. }, device) = (a.behind(2)?, state.device(a.get(1))?);
        let computes = state.devices[device].computes.get(group as usize) == Some(&true);
        let is_changeable = next != 0 || flags & Recent::COMMAND_LIST_FLAG_EXP_CLONEABLE.0 != 0;
        let kind = if is_changeable { Kind::Changeable } else { Kind::Regular { computes } };
        state.add_list(a.behind(3)?, a.get(0), a.get(1), kind).map(drop)
    }),
    after!("CommandListCreateImmediate", |state, a| {
        let in_order = a.behind::<Description<3>>(2)?.numbers[2] & Recent::COMMAND_QUEUE_FLAG_IN_ORDER.0 != 0;
        state.add_list(a.behind(3)?, a.get(0), a.get(1), Kind::Immediate { in_order }).map(drop)
    }),
    before!("CommandListReset", |state, a| state.clear_list(a.get(0), false)),
    Hook { function: "CommandListDestroy", before: callback!(|a, _| before_destroy(a.get(0))), after: None },
    before!("CommandQueueDestroy", |state, a| state.numbers.remove(&a.get(0))),
    before!("ContextDestroy", |state, a| state.end_context(a.get(0))),
    wait!("CommandQueueSynchronize", timeout at 1),
    wait!("CommandListHostSynchronize", timeout at 1),
    wait!("EventHostSynchronize", timeout at 1),
    wait!("FenceHostSynchronize", timeout at 1),
    wait!("DeviceSynchronize"),
    after!("EventQueryStatus", |state, a| state.was_signalled(a.get(0))),

    Hook { function: "EventPoolCreate", before: callback!(|a, _| before_pool(a)), after: callback!(|a, succeeded| after_pool(a, succeeded)) },
    before!("EventPoolDestroy", |state, a| state.events.pools.remove(&a.get(0))),
    after!("EventCreate", |state, a| state.events.timed.insert(a.behind(2)?, *state.events.pools.get(&a.get(0))?)),
    after!("EventCounterBasedCreate", |state, a| counting_event_made(state, a.behind(2)?, a.behind(3)?)),
    after!("DriverGetExtensionFunctionAddress", |state, a| extension_fetched(state, a.get(1), a.get(2))),
    before!("EventHostReset", |state, a| state.reclaim(a.get(0), None)),
    before!("EventHostSignal", |state, a| state.reclaim(a.get(0), None)),
    before!("EventDestroy", |state, a| (state.reclaim(a.get(0), None), state.events.timed.remove(&a.get(0)))),

    after!("ModuleCreate" as Load, |state, _| ()),
    after!("KernelSetGroupSize", |state, a| state.kernels.entry(a.get(0)).or_default().size = [1, 2, 3].map(|at| a.get(at))),
    before!("KernelDestroy", |state, a| state.kernels.remove(&a.get(0)).map(drop)),
    after!("MemAllocHost" as Allocation, |state, _| ()),
    after!("MemAllocDevice" as Allocation, |state, a| allocated(state, MemoryChange::Allocated, a.get(4), a.behind(5)?, a.get(2))),
    after!("MemAllocShared" as Allocation, |state, a| allocated(state, MemoryChange::AllocatedManaged, a.get(5), a.behind(6)?, a.get(3))),
    after!("MemFree" as Allocation, |state, a| freed(state, a.get(1))),
    after!("MemFreeExt" as Allocation, |state, a| freed(state, a.get(2))),
];

fn kernel(kernel: Handle, groups: Option<[u32; 3]>, size: Option<[u32; 3]>) -> Operation {
    Operation::Kernel { kernel, groups: groups.unwrap_or_default(), size }
}

fn copy(to: usize, from: usize, bytes: u64) -> Operation {
    Operation::Copy { to: End::Memory(to), from: End::Memory(from), bytes }
}

/// An image does not tell the size of its pixels.
fn image(to: End, from: End) -> Operation {
    Operation::Copy { to, from, bytes: 0 }
}

/// A flat region has a depth of zero.
fn volume(region: Option<[u32; 6]>) -> u64 {
    let [.., width, height, depth] = region.unwrap_or_default().map(u64::from);
    (width * height).saturating_mul(depth.max(1))
}

/// The driver is about to wait for an immediate list, and its events cannot be read afterwards.
fn before_destroy(list: Handle) {
    wait_for(|state| state.collect_immediate(list));
    with_state(|state| state.clear_list(list, true));
}

unsafe fn before_append(arguments: Arguments, place: usize) {
    ENTERED.set(Time::now());
    // SAFETY: the first argument is the list, and that at `place` the event.
    unsafe {
        let (list, event) = (arguments.get(0), arguments.get(place));
        let plan = with_state(|state| state.plan(list, event)).unwrap_or(Plan::Ignore);
        if let Plan::Follow(_, Timing::Own(stamp)) = plan {
            arguments.set(place, stamp.event);
        }
        PLAN.set((plan, event));
    }
}

unsafe fn after_append(
    function: &str,
    arguments: Arguments,
    place: usize,
    operation: Option<Operation>,
) {
    let (plan, event) = PLAN.replace((Plan::Ignore, 0));
    // SAFETY: the first argument is the list, and that at `place` the event.
    unsafe {
        let list = arguments.get(0);
        arguments.set(place, event);
        let signalled_next = match plan {
            Plan::Follow(_, Timing::Own(_)) => event,
            Plan::Follow(_, Timing::Followed(_, stamp)) => stamp.event,
            _ => 0,
        };
        // The program's event is owed its signal, whatever has become of us.
        if signalled_next != 0
            && operation.is_some()
            && let Err(error) =
                Loader::load().and_then(|loader| loader.append_signal(list, signalled_next))
        {
            with_state(|state| state.failed(&error));
        }
        with_state(|state| state.appended((function, ENTERED.get()), list, plan, operation));
    }
}

unsafe fn before_pool(arguments: Arguments) {
    // SAFETY: the second argument is the description. Ours stays in place until the call returns.
    unsafe {
        let Some(theirs) = arguments.behind(1) else { return };
        let may_change = with_state(|state| !state.events.has_in_order_list) == Some(true);
        POOL.with(|pool| {
            pool.set(Some((
                if may_change { with_timestamps(theirs) } else { theirs },
                arguments.get(1),
            )));
            (*pool.as_ptr())
                .iter()
                .for_each(|(ours, _)| arguments.set(1, (&raw const *ours).expose_provenance()));
        });
    }
}

unsafe fn after_pool(arguments: Arguments, succeeded: bool) -> Option<()> {
    let (ours, theirs) = POOL.take()?;
    // SAFETY: the second argument is the description, and the fifth the place of the new pool.
    let pool = unsafe {
        arguments.set(1, theirs);
        arguments.behind(4).filter(|_| succeeded && has_timestamps(ours))?
    };
    // The one extension of a pool makes its events count.
    with_state(|state| _ = state.events.pools.insert(pool, ours.next != 0))
}

fn counting_event_made(
    state: &mut State,
    description: Description<1>,
    event: Handle,
) -> Option<()> {
    let timestamps = Recent::EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP.0
        | Recent::EVENT_COUNTER_BASED_FLAG_HOST_TIMESTAMP.0;
    (description.numbers[0] & timestamps != 0).then(|| _ = state.events.timed.insert(event, true))
}

type CreateEvent =
    unsafe extern "C" fn(Handle, Handle, *const Description<1>, *mut Handle) -> Status;

/// SYCL makes its events with a function of the driver's, which the layer does not see. Those
/// that have timestamps must stay on their commands, for the program to read.
unsafe fn extension_fetched(state: &mut State, name: *const c_char, function: *mut CreateEvent) {
    static REAL: OnceLock<CreateEvent> = OnceLock::new();
    unsafe extern "C" fn create(
        context: Handle,
        device: Handle,
        description: *const Description<1>,
        event: *mut Handle,
    ) -> Status {
        // SAFETY: `REAL` is set before this is handed out, and a call that succeeded had valid arguments.
        unsafe {
            let status = REAL.get().unwrap_unchecked()(context, device, description, event);
            if let (Status(0), Some(&description)) = (status, description.as_ref()) {
                with_state(|state| counting_event_made(state, description, *event));
            }
            status
        }
    }
    // SAFETY: the call succeeded, so `name` is a string and `function` holds what it names.
    unsafe {
        if CStr::from_ptr(name) == c"zeCommandListIsGraphCaptureEnabledExp" {
            state.capture_query = *function.cast();
        } else if CStr::from_ptr(name) == c"zexCounterBasedEventCreate2"
            && std::ptr::fn_addr_eq(*REAL.get_or_init(|| *function), *function)
        {
            *function = create;
        }
    }
}

/// Shared memory need not have a device.
fn allocated(
    state: &mut State,
    change: MemoryChange,
    device: Handle,
    address: u64,
    bytes: u64,
) -> Option<()> {
    let device = (device != 0).then(|| state.device(device))??;
    let (time, device) = (Time::now(), state.devices[device].id);
    state.recorder.log().memory(Memory { time, change, device, context: 0, address, bytes });
    Some(())
}

fn freed(state: &mut State, address: u64) {
    state.recorder.log().memory(Memory { time: ENTERED.get(), address, ..Memory::default() });
}
