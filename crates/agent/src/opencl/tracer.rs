//! The process's OpenCL state, and the path of every enqueued command.
//!
//! No program thread ever waits for a lock that is held over a driver call: drivers run the
//! program's callbacks under their own locks, and those callbacks may enqueue.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use foldhash::HashMap;
use kernscope_format::{
    Backend, Call, CallClass, Coverage, DeviceId, GridUnit, NameId, Op, OpId, OpKind, Time,
};
use kernscope_vendor::dispatch;
use kernscope_vendor::opencl::{
    CL_KERNEL_FUNCTION_NAME, cl_command_queue, cl_event, cl_kernel, info_array,
};

use super::harvest::{ENQUEUES_PER_HARVEST, Harvest, Pending};
use super::queues::{self, QueueInfo};
use super::{GUARD, below, forward};
use crate::lifecycle;
use crate::process::{PerProcess, lock, thread_id, try_lock};
use crate::recorder::{Flush, Recorder, Source};

/// How many enqueues are timed on the host, for a new queue and then in each period.
const FIRST_CLOCK_SAMPLES: u32 = 16;
const CLOCK_SAMPLES: u32 = 4;
/// Keeps our ids apart from CUDA's in a process that uses both.
pub const OPENCL_TAG: u32 = 1 << 31;

static TRACER: PerProcess<Tracer> = PerProcess::new();

pub struct Tracer {
    pub recorder: &'static Recorder,
    /// Never held over a driver call.
    state: Mutex<State>,
    /// Held over driver calls, so the program's threads only ever try it.
    harvest: Mutex<Harvest>,
    is_wanted_by_run: AtomicBool,
    pub watchers: AtomicU32,
    clock_samples_wanted: AtomicU32,
}

#[derive(Default)]
pub struct State {
    pub devices: HashMap<usize, DeviceId>,
    pub contexts: HashMap<usize, u32>,
    pub queues: HashMap<usize, QueueInfo>,
    pub kernels: HashMap<usize, KernelInfo>,
    /// The size of each mapped region and of each shared allocation, by its address.
    pub mapped: HashMap<usize, u64>,
    pub shared: BTreeMap<usize, usize>,
    function_names: HashMap<usize, NameId>,
    inbox: Vec<Pending>,
    last_correlation: u32,
}

impl State {
    /// Commands that are not recorded get one too: a sampled run is scaled up by their count.
    #[inline]
    fn correlation(&mut self) -> u32 {
        self.last_correlation = self.last_correlation.wrapping_add(1) | OPENCL_TAG;
        self.last_correlation
    }
}

pub struct KernelInfo {
    name: NameId,
    last: Option<(Sizes, OpId)>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Sizes {
    pub global: [u64; 3],
    /// Zeros if the driver chooses.
    pub local: [u32; 3],
}

pub enum Command {
    Kernel(cl_kernel, Sizes),
    NativeKernel,
    Transfer(OpKind, u64),
}

pub fn forget() {
    TRACER.forget();
}

impl Tracer {
    /// Notes that OpenCL is being watched, in a process that may never use it.
    pub fn announce(through: &str) -> Option<&'static Recorder> {
        let recorder = Recorder::get()?;
        recorder.log().started(Backend::OpenCl, through.into());
        recorder.store_notes();
        Some(recorder)
    }

    #[inline]
    pub fn existing() -> Option<&'static Self> {
        TRACER.get()
    }

    #[inline]
    pub fn get() -> Option<&'static Self> {
        TRACER.get().or_else(|| GUARD.run(Self::start).flatten())
    }

    #[cold]
    fn start() -> Option<&'static Self> {
        let recorder = Recorder::get()?;
        let (tracer, is_first) = TRACER.set(Self {
            recorder,
            state: Mutex::default(),
            harvest: Mutex::default(),
            is_wanted_by_run: AtomicBool::new(
                recorder.change_windows(|it| it.coverage.is_recorded()),
            ),
            watchers: AtomicU32::new(0),
            clock_samples_wanted: AtomicU32::new(FIRST_CLOCK_SAMPLES),
        });
        if is_first {
            recorder.add_source(tracer);
            recorder.start();
            lifecycle::flush_at_exit();
        }
        Some(tracer)
    }

    #[inline]
    fn is_on(&self) -> bool {
        self.is_wanted_by_run.load(Relaxed) || self.is_watched()
    }

    #[inline]
    fn is_watched(&self) -> bool {
        self.watchers.load(Relaxed) > 0
    }

    #[inline]
    pub fn state(&self) -> std::sync::MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn add_queue(&self, queue: cl_command_queue, info: QueueInfo) {
        self.state().queues.insert(queue.addr(), info);
        self.clock_samples_wanted.store(FIRST_CLOCK_SAMPLES, Relaxed);
    }

    /// Makes an enqueue call through `submit`, which takes the place for the command's event and
    /// says whether it succeeded. Only then does `describe` read the call's arguments.
    ///
    /// # Safety
    /// `queue` and `event` must be what the program passed.
    #[inline]
    pub unsafe fn enqueue<T>(
        function: &'static str,
        queue: cl_command_queue,
        blocks: bool,
        event: *mut cl_event,
        submit: impl FnOnce(*mut cl_event) -> (T, bool),
        describe: impl FnOnce(&Self, &T) -> Command,
    ) -> T {
        let Some(tracer) = Self::get() else { return submit(event).0 };
        if !tracer.is_on() {
            tracer.state().correlation();
            return submit(event).0;
        }
        let wanted = tracer.clock_samples_wanted.load(Relaxed);
        let is_timed = blocks || wanted > 0 || tracer.is_watched() || crate::ranges::are_used();
        let now_if_timed = || if is_timed { Time::now() } else { Time(0) };
        let mut own_event = std::ptr::null_mut();
        let entered = now_if_timed();
        let (result, succeeded) = submit(if event.is_null() { &mut own_event } else { event });
        if !succeeded {
            GUARD.run(|| tracer.recorder.log().launched(entered, thread_id(), 0, false));
            return result;
        }
        let returned = now_if_timed();
        if wanted > 0 {
            tracer.clock_samples_wanted.store(wanted - 1, Relaxed);
        }
        // SAFETY: the call succeeded, so its arguments are valid and it gave an event.
        unsafe {
            let tracked = GUARD.run(|| {
                if !event.is_null() {
                    forward!(clRetainEvent(*event));
                }
                let event = if event.is_null() { own_event } else { *event };
                let call = (function, blocks, entered, returned);
                tracer.track(call, queue, event, describe(tracer, &result));
            });
            if tracked.is_none() && !own_event.is_null() {
                forward!(clReleaseEvent(own_event));
            }
        }
        result
    }

    #[inline]
    unsafe fn track(
        &self,
        (function, blocked, entered, returned): (&'static str, bool, Time, Time),
        queue: cl_command_queue,
        event: cl_event,
        command: Command,
    ) {
        let mut state = self.state();
        let ((queue, device, in_order), op) = loop {
            let known =
                state.queues.get(&queue.addr()).map(|info| (info.id, info.device, info.in_order));
            if let Some(found) = known.zip(self.op_of(&mut state, &command)) {
                break found;
            }
            drop(state);
            // SAFETY: the enqueue succeeded, so the queue and the kernel are alive.
            unsafe { self.introduce(queue, known.is_none(), &command) };
            state = self.state();
        };
        let name = state.function_names.entry(function.as_ptr().addr());
        let function =
            *name.or_insert_with(|| self.recorder.log().catalog.name(function.as_bytes()));

        let (event, thread, correlation) =
            (event.expose_provenance(), thread_id(), state.correlation());
        let (is_kernel, bytes) = match command {
            Command::Transfer(_, bytes) => (false, bytes),
            _ => (true, 0),
        };
        if self.is_watched() {
            self.recorder.log().launched(entered, thread, correlation, true);
        }
        state.inbox.push(Pending {
            event,
            function,
            op,
            queue,
            device,
            thread,
            correlation,
            bytes,
            entered,
            returned,
            is_kernel,
            blocked,
            in_order,
        });
        let is_due = state.inbox.len() >= ENQUEUES_PER_HARVEST;
        if blocked {
            drop(state);
            self.after_wait();
        } else if is_due && let Some(mut harvest) = try_lock(&self.harvest) {
            harvest.recent.extend(state.inbox.drain(..));
            drop(state);
            harvest.take_recent(self.recorder);
        }
    }

    /// `None` for a kernel that has yet to be introduced.
    #[inline]
    fn op_of(&self, state: &mut State, command: &Command) -> Option<OpId> {
        let kernel_op =
            |name| Op { kind: OpKind::Kernel, name, grid_unit: GridUnit::Threads, ..Op::default() };
        Some(match *command {
            Command::Kernel(kernel, sizes) => match state.kernels.get_mut(&kernel.addr())? {
                KernelInfo { last: Some((last, op)), .. } if *last == sizes => *op,
                KernelInfo { name, last } => {
                    let op = Op { grid: sizes.global, block: sizes.local, ..kernel_op(*name) };
                    last.insert((sizes, self.recorder.log().catalog.op(op))).1
                }
            },
            Command::NativeKernel => {
                let catalog = &mut self.recorder.log().catalog;
                let name = catalog.name(b"native kernel");
                catalog.op(kernel_op(name))
            }
            Command::Transfer(kind, _) => {
                self.recorder.log().catalog.op(Op { kind, ..Op::default() })
            }
        })
    }

    /// Asks the driver about the queue, or else about the command's kernel.
    #[cold]
    unsafe fn introduce(&self, queue: cl_command_queue, is_queue_new: bool, command: &Command) {
        // SAFETY: the caller vouches for both objects.
        unsafe {
            if is_queue_new {
                self.add_queue(queue, queues::describe(self, queue));
            } else if let Command::Kernel(kernel, _) = *command {
                let name = info_array::<_, u8>(
                    below(kernel).clGetKernelInfo,
                    kernel,
                    CL_KERNEL_FUNCTION_NAME,
                );
                let name = name.unwrap_or_default();
                let name =
                    self.recorder.log().catalog.name(name.strip_suffix(b"\0").unwrap_or(&name));
                self.state().kernels.insert(kernel.addr(), KernelInfo { name, last: None });
            }
        }
    }

    /// Makes a call that may take long, and records it.
    pub fn timed<T>(function: &'static str, class: CallClass, call: impl FnOnce() -> T) -> T {
        let tracer = Self::get().filter(|tracer| tracer.is_on());
        let start = Time::now();
        let result = call();
        let end = Time::now();
        GUARD.run(|| {
            let mut log = tracer?.recorder.log();
            let name = log.catalog.name(function.as_bytes());
            log.call(Call { start, name, class, thread: thread_id(), ..Call::default() }, end);
            drop(log);
            tracer.filter(|_| class == CallClass::Wait).map(Self::after_wait)
        });
        result
    }

    fn try_harvest(&self) -> Option<std::sync::MutexGuard<'_, Harvest>> {
        let mut harvest = try_lock(&self.harvest)?;
        harvest.recent.extend(self.state().inbox.drain(..));
        Some(harvest)
    }

    pub fn after_wait(&self) {
        if self.recorder.is_exiting() {
            // Work from a destructor that runs after our exit handler.
            self.recorder.flush(Flush::Exit);
        } else if let Some(mut harvest) = self.try_harvest() {
            harvest.take_recent(self.recorder);
        }
    }

    /// Waits for the commands of a context, whatever their queues, and takes them.
    pub fn finish_context(&self, context: u32) {
        let locked = || {
            let mut harvest = lock(&self.harvest);
            harvest.recent.extend(self.state().inbox.drain(..));
            harvest
        };
        let (harvest, log) = (locked(), self.recorder.log());
        let its =
            harvest.pending().filter(|command| log.catalog.context_of(command.queue) == context);
        let events: Vec<_> = its.map(Pending::event).collect();
        drop(log);
        // SAFETY: the harvest holds each event until we have a reference of our own.
        unsafe {
            events.iter().for_each(|&event| _ = forward!(clRetainEvent(event)));
            drop(harvest);
            for event in events {
                dispatch!(below(event), clWaitForEvents(1, &event));
                forward!(clReleaseEvent(event));
            }
        }
        locked().sweep(self.recorder, false, || {});
    }

    /// Lets go of finished commands' events, which keep their queue and context alive. Says
    /// whether we still hold `event`.
    pub fn let_go(&self, event: *mut c_void) -> bool {
        self.try_harvest().is_some_and(|mut harvest| {
            harvest.sweep(self.recorder, false, || {});
            harvest.pending().any(|command| command.event == event.addr())
        })
    }
}

impl Source for Tracer {
    fn collect(&self, flush: Flush) -> Time {
        let began = Time::now();
        GUARD.run(|| {
            self.clock_samples_wanted.fetch_max(CLOCK_SAMPLES, Relaxed);
            let mut harvest = lock(&self.harvest);
            harvest.recent.extend(self.state().inbox.drain(..));
            harvest.sweep(self.recorder, flush > Flush::Plain, || self.recorder.wait_for_room());
        });
        began
    }

    fn switch(&self, coverage: Coverage) {
        self.clock_samples_wanted.fetch_max(CLOCK_SAMPLES, Relaxed);
        self.is_wanted_by_run.store(coverage.is_recorded(), Relaxed);
    }
}
