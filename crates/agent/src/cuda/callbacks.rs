//! CUPTI's callbacks, which run on the program's threads. Only exact mode calls the driver in them.

use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::Relaxed;

use kernscope_format::{Backend, Call, Edge, Memory, MemoryChange, NoticeKind, Step, Time};
use kernscope_vendor::cupti::{
    ApiCallback, CallbackId, Domain, GraphChange, Module, ResourceCallback, Site, StateCallback,
};

use super::{FIX, GUARD, TRACER, Tracer};
use crate::process::{lock, thread_id};
use crate::{lifecycle, ranges};

pub unsafe extern "C" fn on_event(
    _: *mut c_void,
    domain: Domain,
    id: CallbackId,
    data: *const c_void,
) {
    GUARD.run(|| {
        let Some(tracer) = TRACER.get() else { return };
        // SAFETY: the domain says what `data` is, and it lives until we return.
        unsafe {
            match (domain, id) {
                (Domain::DRIVER_API, _) => driver_call(tracer, id, &*data.cast()),
                (Domain::RESOURCE, CallbackId::RESOURCE_CU_INIT_FINISHED) => {
                    tracer.migrations.start(&tracer.cupti)
                }
                (Domain::RESOURCE, CallbackId::RESOURCE_CONTEXT_CREATED) => {
                    let context = (*data.cast::<ResourceCallback>()).context;
                    tracer
                        .hotspots
                        .iter()
                        .for_each(|hotspots| hotspots.context_begins(tracer, context));
                    context_created(tracer);
                }
                (
                    Domain::RESOURCE,
                    CallbackId::RESOURCE_MODULE_LOADED
                    | CallbackId::RESOURCE_MODULE_UNLOAD_STARTING,
                ) => {
                    module_changes(tracer, id, &*data.cast());
                }
                (Domain::RESOURCE, CallbackId::RESOURCE_CONTEXT_DESTROY_STARTING) => {
                    context_destroyed(tracer, &*data.cast());
                }
                (
                    Domain::RESOURCE,
                    CallbackId::RESOURCE_GRAPHNODE_CREATED | CallbackId::RESOURCE_GRAPHNODE_CLONED,
                ) => _ = graph_grows(tracer, id, &*data.cast()),
                (Domain::STATE, CallbackId::STATE_FATAL_ERROR) => {
                    fatal_error(tracer, &*data.cast())
                }
                _ => {}
            }
        }
    });
}

pub fn context_created(tracer: &Tracer) {
    if !tracer.has_context.swap(true, Relaxed) {
        tracer.recorder.start();
        lifecycle::flush_at_exit();
    }
}

unsafe fn context_destroyed(tracer: &Tracer, resource: &ResourceCallback) {
    if let Some(exact) = &tracer.exact {
        exact.context_ends(tracer, resource.context.addr());
    }
    if let Some(hotspots) = &tracer.hotspots {
        hotspots.context_ends(tracer, resource.context.addr());
    }
    // SAFETY: the context is alive until this callback returns.
    if let Ok(context) = unsafe { tracer.cupti.context_id(resource.context) } {
        let (time, change) = (Time::now(), MemoryChange::ContextDestroyed);
        tracer.recorder.log().memory(Memory { time, change, context, ..Memory::default() });
    }
}

unsafe fn module_changes(tracer: &Tracer, id: CallbackId, resource: &ResourceCallback) {
    let Some(hotspots) = &tracer.hotspots else { return };
    hotspots.module_changes(tracer);
    // SAFETY: the module and its code are there until this callback returns.
    unsafe {
        if let (CallbackId::RESOURCE_MODULE_LOADED, Some(module)) =
            (id, resource.detail.cast::<Module>().as_ref())
            && !module.code.is_null()
        {
            lock(&hotspots.modules).add(std::slice::from_raw_parts(module.code, module.bytes));
        }
    }
}

/// Lets a node's work be put down to the ranges that were open when it was captured.
unsafe fn graph_grows(tracer: &Tracer, id: CallbackId, resource: &ResourceCallback) -> Option<()> {
    ranges::are_used().then_some(())?;
    let edge = |step, key, bytes| Edge { step, key, bytes, ..Edge::default() };
    // SAFETY: the graphs and their nodes are there until this callback returns.
    unsafe {
        let (cupti, change) = (&tracer.cupti, resource.detail.cast::<GraphChange>().as_ref()?);
        let node = cupti.node_id(change.node).ok()?;
        if id == CallbackId::RESOURCE_GRAPHNODE_CLONED {
            let original = cupti.node_id(change.original_node).ok()?;
            let edges = [edge(Step::CloneFrom, 0, original), edge(Step::CloneTo, 0, node)];
            return ranges::with_lane(|lane| edges.into_iter().for_each(|edge| lane.record(edge)));
        }

        let graph = cupti.graph_id(change.graph).ok()?;
        ranges::with_lane(|lane| lane.record(edge(Step::Capture, graph, node)))
    }
}

/// CUPTI shuts itself down after this.
unsafe fn fatal_error(tracer: &Tracer, state: &StateCallback) {
    tracer.is_detached.store(true, Relaxed);
    // SAFETY: the message is a string or null.
    let detail = unsafe { state.message.as_ref().map_or(c"", |first| CStr::from_ptr(first)) };
    let (versions, status, detail) = (tracer.versions(), state.status, detail.to_string_lossy());
    tracer.notice(
        NoticeKind::VendorLibraryFailed,
        format!("{versions} gave up with error {status}: {detail}. {FIX}"),
    );
    tracer.recorder.store_notes();
}

unsafe fn driver_call(tracer: &'static Tracer, id: CallbackId, call: &ApiCallback) {
    if let Some(&(_, starts)) =
        tracer.functions.triggers.iter().find(|&&(trigger, _)| trigger == id)
    {
        if call.site != Site::ENTER {
            tracer.recorder.change_windows(|windows| windows.triggers = starts.into());
        }
        return;
    }
    // SAFETY: CUPTI keeps the scratch word from the call's entry to its exit.
    let (Some(function), Some(entered)) =
        (tracer.functions.get(id), unsafe { call.scratch.as_mut() })
    else {
        return;
    };
    // SAFETY: a graph's launch has the graph as its first parameter.
    let graph = (function.launches_graph && tracer.is_injected)
        .then(|| unsafe { call.parameters.cast::<usize>().as_ref() })
        .flatten();
    if call.site == Site::ENTER {
        graph.inspect(|&&graph| tracer.replays.enter(tracer, graph));
        if let Some(exact) = &tracer.exact {
            // SAFETY: this is that function's entry.
            unsafe { exact.enter(tracer, function, call) };
        }
        *entered = if tracer.is_on.load(Relaxed) { Time::now().0 } else { 0 };
        return;
    }
    // SAFETY: at a call's exit, its status is there and its arguments are still valid.
    let succeeded = unsafe { call.status.as_ref() } == Some(&0);
    graph.inspect(|&&graph| tracer.replays.exit(graph, call.correlation, succeeded));
    if *entered == 0 && !tracer.is_on.load(Relaxed) {
        return;
    }
    let now = Time::now();
    if let Some(exact) = &tracer.exact {
        exact.exit(tracer, function, call.correlation, succeeded);
    }
    let mut log = tracer.recorder.log();
    let (start, name) = (Time(*entered), log.catalog.name(function.name.as_bytes()));
    let (class, thread, correlation) = (function.class, thread_id(), call.correlation);
    if log.recent.overlaps(start..now) {
        log.call(Call { start, name, class, thread, correlation, ..Call::default() }, now);
    }

    if function.class.submits_work() {
        log.launched(start, thread, correlation, succeeded);
    }
    if !succeeded {
        return;
    }
    tracer.launches.fetch_add(function.launches_kernel.into(), Relaxed);
    if let ("cuMemAllocManaged", Some(error)) = (function.name, tracer.migrations.why_missing()) {
        log.notice(
            NoticeKind::Unavailable,
            format!("Managed memory's migrations are not shown: {error}."),
        );
    }
    let report = |change, ordinal: u32, address, bytes| {
        let device = log.device(Backend::Cuda, ordinal.into());
        log.memory(Memory { time: now, change, device, context: 0, address, bytes });
    };
    // SAFETY: the parameters are those of the named function, which succeeded.
    unsafe { lock(&tracer.virtual_memory).after_call(function.name, call.parameters, report) };
}
