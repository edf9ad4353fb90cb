//! ROCTx's ranges.

use kernscope_format::{Edge, RangeClass, Step};
use kernscope_vendor::rocm::{Called, Event, Marker, Operation, Setting};

use super::Tracer;
use crate::process::{lock, thread_id};
use crate::ranges::{Lane, Stack, with_lane};
use crate::text::bytes_of;

const MARK: Operation = Operation::MARKER_CORE_API_ID_roctxMarkA;
const PUSH: Operation = Operation::MARKER_CORE_API_ID_roctxRangePushA;
const POP: Operation = Operation::MARKER_CORE_API_ID_roctxRangePop;
const START: Operation = Operation::MARKER_CORE_API_ID_roctxRangeStartA;
const STOP: Operation = Operation::MARKER_CORE_API_ID_roctxRangeStop;
pub const OF_RANGES: [Operation; 5] = [MARK, PUSH, POP, START, STOP];
pub const OF_NAMES: [Operation; 1] = [Operation::MARKER_NAME_API_ID_roctxNameOsThread];

/// The child of a fork has no tracer until it uses a device, and so no started ranges.
///
/// # Safety
/// `marker` must be the event's payload.
pub unsafe fn add(tracer: Option<&Tracer>, event: Event, marker: &Marker) {
    // A started range has its id only at the call's exit.
    if event.phase != Setting::CALLBACK_PHASE_EXIT {
        return;
    }
    let text = std::ptr::with_exposed_provenance(marker.argument);
    // SAFETY: it is only used for the functions that take a text.
    let name = |lane: &mut Lane| lane.name(unsafe { bytes_of(text) });
    with_lane(|lane| match event.operation {
        _ if event.kind == Called::MARKER_NAME_API => {
            let name = name(lane);
            lane.record(Edge { step: Step::NameThread, name, key: thread_id(), ..Edge::default() });
        }
        POP => _ = lane.pop(Stack::ROCTX),
        STOP => {
            let key =
                tracer.and_then(|it| lock(&it.started_ranges).remove(&(marker.argument as u64)));
            key.into_iter().for_each(|key| lane.end(key));
        }
        operation => match (operation, name(lane)) {
            (PUSH, name) => lane.push(Stack::ROCTX, RangeClass::Region, name, 0),
            (START, name) => {
                let Some(tracer) = tracer else { return };
                let key = lane.start(name);
                lock(&tracer.started_ranges).insert(marker.result, key);
            }
            (_, name) => lane.mark(name),
        },
    });
}
