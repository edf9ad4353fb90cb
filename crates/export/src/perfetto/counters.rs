//! Counter tracks: the memory that a process holds, and the samples of each device.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kernscope_analysis::events::{Allocation, Allocations, Events};
use kernscope_format::{Counter, Event, Sample, Time};

use super::packets::{Kind, Packets, Track};

pub fn memory(
    events: &Events,
    process: usize,
    parent: Track,
    packets: &mut Packets<impl Write>,
) -> io::Result<()> {
    let (window, mut tracks) = (&events.window, BTreeMap::new());
    let mut all = Allocations::new(events, process, window.end).peekable();
    let mut before = BTreeMap::new();
    while let Some(it) = all.next_if(|it| it.time < window.start) {
        before.insert((it.device, it.is_managed), Allocation { time: window.start, ..it });
    }
    for it in before.into_values().chain(all) {
        let Some(device) = it.device else { continue };
        let track = tracks.entry((device, it.is_managed)).or_insert_with(|| {
            let name =
                format!("Device {device}, {}memory", if it.is_managed { "managed " } else { "" });
            packets.track(Some(parent), &name, Kind::Counter { unit: "bytes" })
        });
        packets.counter(*track, it.time, it.held_bytes as f64)?;
    }
    Ok(())
}

/// Their times are moved to the records' clock.
pub fn samples(events: &Events, packets: &mut Packets<impl Write>) -> io::Result<()> {
    for &(sampler, device) in &events.samplers {
        let row = events.report().devices.iter().find(|row| row.index == device);
        let offset = row.and_then(|row| row.sampling.as_ref()).map_or(0, |it| it.clock_offset_ns);
        let name = format!("Counters of device {device}: {}", events.device_names[device]);
        let parent = packets.track(None, &name, Kind::Slices);
        let unsampled = packets.title("counter", "not sampled");
        let counters = events.run.processes[sampler].sampling.iter().flat_map(|it| &it.counters);
        let track_of = |&counter: &Counter| {
            let (name, unit) = match counter {
                Counter::ReadBytes => ("DRAM reads", "GB/s"),
                Counter::WriteBytes => ("DRAM writes", "GB/s"),
                _ => (counter.name(), "%"),
            };
            (counter, packets.track(Some(parent), name, Kind::Counter { unit }), None)
        };
        let mut tracks: Vec<_> = counters.map(track_of).collect();
        let mut samples = events.rows::<Sample>(sampler, events.window.clone()).peekable();
        while let Some(sample) = samples.next() {
            let is_last = samples.peek().is_none();
            let [start, end]: [Time; 2] = [sample.start, sample.end()].map(|it| it.shifted(offset));
            for (counter, track, shown) in &mut tracks {
                let scale = if counter.is_share() { 100.0 } else { 1.0 / sample.duration.0 as f64 };
                let value = sample.value(*counter) * scale;
                if shown.replace(value) != Some(value) || is_last {
                    packets.counter(*track, start, value)?;
                }
            }
            // A counter's track has no way to show a hole.
            if let Some(next) =
                samples.peek().filter(|it| it.start - sample.end() > sample.duration)
            {
                packets.slice(parent, (end, next.start.shifted(offset)), |it| {
                    it.append(&unsampled.0)
                })?;
            }
        }
    }
    Ok(())
}
