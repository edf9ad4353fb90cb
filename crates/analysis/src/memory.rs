//! The most memory that the program had allocated on each device at once.

use std::ops::Range;

use foldhash::HashMap;
use kernscope_format::{Memory, MemoryChange, Merge, Run, Time};

use crate::devices::Devices;

#[derive(Clone, Copy, Default)]
pub struct Peaks {
    pub device: Option<u64>,
    pub managed: Option<u64>,
}

struct Allocation {
    /// Twice its device's index, plus one if it is managed.
    pool: usize,
    context: u32,
    bytes: u64,
}

/// The peaks within `window`, and how many events were unreadable.
pub fn peaks(
    run: &Run,
    processes: &[usize],
    devices: &Devices,
    window: &Range<Time>,
) -> (Vec<Peaks>, u64) {
    let mut levels = vec![0u128; 2 * devices.all.len()];
    let mut peaks = vec![0u128; levels.len()];
    let mut live = HashMap::<usize, HashMap<u64, Allocation>>::default();
    // A process's memory goes with it.
    let end_of =
        |process: usize| run.processes[process].checkpoint.map_or(Time::MAX, |last| last.time);
    let mut by_end = processes.to_vec();
    by_end.sort_by_key(|&process| std::cmp::Reverse(end_of(process)));
    let mut advance = |to: Time,
                       levels: &mut [u128],
                       live: &mut HashMap<usize, HashMap<u64, Allocation>>| {
        while let Some(ended) = by_end.pop_if(|&mut process| end_of(process) < to) {
            live.remove(&ended).into_iter().flatten().for_each(|(_, gone)| release(levels, &gone));
        }
    };

    let mut has_entered = false;
    let mut merge = Merge::<Memory>::new(run, processes, Time(0)..window.end);
    while let Some((process, events)) = merge.next_events() {
        for event in events.iter().filter(|event| event.time < window.end) {
            if !has_entered && event.time >= window.start {
                advance(window.start, &mut levels, &mut live);
                peaks.copy_from_slice(&levels);
                has_entered = true;
            }
            advance(event.time, &mut levels, &mut live);
            let live = live.entry(process).or_default();
            if event.change == MemoryChange::ContextDestroyed {
                let gone = live.extract_if(|_, allocation| allocation.context == event.context);
                gone.for_each(|(_, gone)| release(&mut levels, &gone));
                continue;
            }
            live.remove(&event.address).inspect(|gone| release(&mut levels, gone));
            let device = devices.find(&run.processes[process], event.device);
            if let Some(device) = device.filter(|_| event.change != MemoryChange::Released) {
                let pool = 2 * device + usize::from(event.change == MemoryChange::AllocatedManaged);
                live.insert(
                    event.address,
                    Allocation { pool, context: event.context, bytes: event.bytes },
                );
                levels[pool] += u128::from(event.bytes);
                peaks[pool] = peaks[pool].max(levels[pool]);
            }
        }
    }
    if !has_entered {
        advance(window.start, &mut levels, &mut live);
        peaks = levels;
    }
    let bytes = |peak: u128| u64::try_from(peak).ok().filter(|&bytes| bytes > 0);
    let peaks =
        peaks.chunks(2).map(|pools| Peaks { device: bytes(pools[0]), managed: bytes(pools[1]) });
    (peaks.collect(), merge.unreadable())
}

fn release(levels: &mut [u128], allocation: &Allocation) {
    levels[allocation.pool] -= u128::from(allocation.bytes);
}
