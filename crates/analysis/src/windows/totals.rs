//! Sums a process's records up, for them to be dropped.

use std::collections::BTreeMap;

use kernscope_format::{
    Event, Merge, Nanos, Oldest, OpId, QueueId, Run, Time, Total, Untimed, Work,
};

use super::Weights;

/// A weight depends on the windows that follow, up to about this far.
const STRATUM_REACH: Nanos = Nanos::from_millis(600_000);

/// All that `oldest` holds. `run` is cut after it.
pub fn totals(run: &mut Run, oldest: &Oldest) -> Vec<Total> {
    let weights = Weights::of(run, oldest.process, oldest.end + STRATUM_REACH);
    run.cut_after(oldest);
    let (mut sums, mut period) =
        (BTreeMap::<(OpId, QueueId), (Total, [f64; 3])>::new(), Time::MAX..Time(0));
    let mut add = |more: Total, weight: f64| {
        period = period.start.min(more.start)..period.end.max(more.end());
        let (sum, unseen) = sums.entry((more.op, more.queue)).or_default();
        sum.absorb(&more);
        let amounts = [more.calls, more.time.0, more.bytes];
        *unseen = std::array::from_fn(|at| unseen[at] + (weight - 1.0) * amounts[at] as f64);
    };
    each(run, oldest, |&total: &Total| add(total, 1.0));
    each(run, oldest, |&Work { start, duration: time, op, queue, bytes, .. }| {
        let one = Total {
            start,
            span: time,
            op,
            queue,
            calls: 1,
            time,
            bytes,
            seen: 1,
            least: time,
            greatest: time,
            ..Total::default()
        };
        add(one, weights.as_ref().map_or(1.0, |weights| weights.at(start)));
    });
    each(run, oldest, |&Untimed { noticed: start, op, unfinished }| {
        add(
            Total {
                start,
                op,
                untimed: (!unfinished).into(),
                unfinished: unfinished.into(),
                ..Total::default()
            },
            1.0,
        )
    });
    let total = |((op, queue), (mut sum, unseen)): (_, (Total, [f64; 3]))| {
        let [calls, time, bytes] = unseen.map(|it| it.round() as u64);
        sum.absorb(&Total { calls, time: Nanos(time), bytes, ..Total::default() });
        Total { start: period.start, span: period.end - period.start, op, queue, ..sum }
    };
    sums.into_iter().map(total).collect()
}

fn each<E: Event>(run: &Run, oldest: &Oldest, mut visit: impl FnMut(&E)) {
    let mut merge = Merge::new(run, &[oldest.process], Time(0)..Time::MAX);
    while let Some((_, events)) = merge.next_events() {
        events.iter().for_each(&mut visit);
    }
}
