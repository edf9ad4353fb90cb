//! Which sample each piece of device work belongs to.
//!
//! Work goes by when the host launched it, never by its name, so the harness's own kernels and a
//! sample's set-up are left out whatever they are called.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use kernscope_format::{Nanos, Observed, ObservedKind, Time};

use crate::timeline::Union;

/// A stretch of host time. Whatever the harness's thread launches outside them all is its own.
pub struct Window {
    pub role: Role,
    pub launching: Range<Time>,
    /// When the device was known to be idle again.
    pub finished: Time,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Of the subject with this index.
    SetUp(usize),
    Timed,
}

/// What a timed window had the device do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// With any of its work running.
    pub busy: Nanos,
    /// From the start of its first work to the end of its last.
    pub span: Nanos,
    pub operations: u32,
    pub has_graph: bool,
}

/// Why no time can be given.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the body launched no device work, in at least one call. If another thread launches it, \
         wait for that in the body; to time host code, use host-duration"
    )]
    NoWork,
    #[error("a launch in the body failed")]
    FailedLaunch,
    #[error(
        "another thread launched device work outside the body, so it cannot be told whose that \
         is. Wait for the thread in the body, or stop it"
    )]
    LateThread,
    #[error("the body launched work in another context than the one being timed; name its device")]
    OtherContext,
    #[error(
        "the records of some device work were lost or have no times, so any figure would be too \
         small. With OpenCL, every queue needs CL_QUEUE_PROFILING_ENABLE"
    )]
    Lost,
}

/// The usage of each timed window. `windows` are in order, and `thread` is the harness's.
pub fn attribute(
    windows: &[Window],
    observed: &mut [Observed],
    context: u32,
    thread: u32,
) -> Result<Vec<Usage>, Refusal> {
    use ObservedKind::*;
    let last_begun = |time| windows.partition_point(|w| w.launching.start <= time).checked_sub(1);
    let window_at = |time| last_begun(time).filter(|&at| windows[at].launching.contains(&time));
    let is_timed = |at: &usize| windows[*at].role == Role::Timed;

    observed.sort_unstable_by_key(|record| record.start);
    let launches: HashMap<_, _> = (observed.iter())
        .filter(|record| record.kind == Launch)
        .map(|launch| (launch.correlation, (window_at(launch.start), launch.thread == thread)))
        .collect();
    // Only a set-up that uses other threads from its first call on may do so. Else a late thread
    // could hide its work in the next sample's.
    let with_threads: HashSet<_> =
        launches.values().filter_map(|&(at, is_ours)| at.filter(|_| !is_ours)).collect();
    let may_have_threads = |at: usize| {
        let first = windows.iter().position(|window| window.role == windows[at].role);
        is_timed(&at) || first.is_some_and(|first| with_threads.contains(&first))
    };

    let mut usages: Vec<_> =
        windows.iter().map(|_| (Usage::default(), Union::default(), Time::MAX)).collect();
    for record in observed.iter() {
        let window = match (record.kind, launches.get(&record.correlation).copied()) {
            (Launch, _) => None,
            (FailedLaunch, _) => match window_at(record.start).filter(is_timed) {
                Some(_) => return Err(Refusal::FailedLaunch),
                None => None,
            },
            (Lost, _) if [0, context].contains(&record.context) => return Err(Refusal::Lost),
            (_, Some((Some(at), true))) if record.context != context && is_timed(&at) => {
                return Err(Refusal::OtherContext);
            }
            _ if record.context != context => None,
            (_, Some((None, false))) => return Err(Refusal::LateThread),
            (_, Some((Some(at), false))) if !may_have_threads(at) => {
                return Err(Refusal::LateThread);
            }
            (_, Some((at, _))) => at,
            // The device launched it, or a function that is not traced did.
            (_, None) => last_begun(record.start).filter(|&at| record.start < windows[at].finished),
        };
        if let Some((usage, union, first)) = window.map(|at| &mut usages[at]) {
            union.add(record.start, record.end);
            *first = record.start.min(*first);
            (usage.busy, usage.span) = (union.length, union.until - *first);
            usage.operations += 1;
            usage.has_graph |= record.is_graph_node;
        }
    }
    let timed = (0..windows.len()).filter(is_timed).map(|at| usages[at].0);
    timed
        .map(|usage| if usage.busy == Nanos(0) { Err(Refusal::NoWork) } else { Ok(usage) })
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const OURS: u32 = 1;

    fn window(role: Role, start: u64) -> Window {
        Window { role, launching: Time(start)..Time(start + 10), finished: Time(start + 500) }
    }

    /// A kernel and its launch.
    fn kernel(id: u32, launched: u64, thread: u32, running: Range<u64>) -> [Observed; 2] {
        let base = Observed { correlation: id, thread, context: OURS, ..Observed::default() };
        let (start, end) = (Time(running.start), Time(running.end));
        [
            Observed { kind: ObservedKind::Kernel, start, end, ..base },
            Observed { kind: ObservedKind::Launch, start: Time(launched), ..base },
        ]
    }

    fn outcome(others: &[Observed]) -> Result<u64, Refusal> {
        let windows =
            [window(Role::SetUp(0), 0), window(Role::Timed, 1000), window(Role::SetUp(0), 2000)];
        let mut all = [&kernel(1, 1001, OURS, 1100..1130), others].concat();
        attribute(&windows, &mut all, OURS, OURS).map(|usages| usages[0].busy.0)
    }

    #[test]
    fn work_is_counted_left_out_or_refused_by_its_launch() {
        let in_context =
            |context, records: [Observed; 2]| records.map(|r| Observed { context, ..r });
        assert_eq!(outcome(&kernel(2, 900, OURS, 1000..1090)), Ok(30));
        assert_eq!(outcome(&kernel(2, 5, 7, 50..90)), Ok(30));
        assert_eq!(outcome(&kernel(2, 1005, 7, 1200..1205)), Ok(35));
        assert_eq!(outcome(&kernel(2, 0, 0, 1200..1205)[..1]), Ok(35));
        assert_eq!(outcome(&kernel(2, 1020, 7, 1200..1205)), Err(Refusal::LateThread));
        assert_eq!(outcome(&kernel(2, 2001, 7, 2100..2105)), Err(Refusal::LateThread));
        assert_eq!(outcome(&in_context(2, kernel(2, 1005, 7, 1200..1205))), Ok(30));
        assert_eq!(
            outcome(&in_context(2, kernel(2, 1005, OURS, 1200..1205))),
            Err(Refusal::OtherContext)
        );
        assert_eq!(outcome(&[Observed::default()]), Err(Refusal::Lost));
        assert_eq!(outcome(&[Observed { context: 2, ..Observed::default() }]), Ok(30));
        let failed =
            Observed { kind: ObservedKind::FailedLaunch, start: Time(1002), ..Observed::default() };
        assert_eq!(outcome(&[failed]), Err(Refusal::FailedLaunch));
        assert_eq!(attribute(&[window(Role::Timed, 0)], &mut [], OURS, OURS), Err(Refusal::NoWork));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn busy_time_and_span_match_a_count_of_each_nanosecond(
            kernels in prop::collection::vec((20..400u64, 1..60u64), 1..20),
        ) {
            let running: Vec<_> = kernels.iter().map(|&(start, length)| start..start + length).collect();
            let mut all: Vec<_> = (1..).zip(&running).flat_map(|(id, r)| kernel(id, 1, OURS, r.clone())).collect();
            let usage = attribute(&[window(Role::Timed, 0)], &mut all, OURS, OURS).unwrap()[0];
            let busy: Vec<_> = (0..500).filter(|ns| running.iter().any(|r| r.contains(ns))).collect();
            prop_assert_eq!(usage.busy.0, busy.len() as u64);
            prop_assert_eq!(usage.span.0, busy[busy.len() - 1] + 1 - busy[0]);
            prop_assert_eq!(usage.operations as usize, kernels.len());
        }
    }
}
