//! A trace for Perfetto. It sorts by time, and keeps the file's order only within an instant.

mod counters;
mod lanes;
mod packets;
mod process;

use std::io::{self, Write};

use foldhash::HashSet;
use kernscope_analysis::events::Events;
use kernscope_format::{Identity, Time};
use packets::{Kind, Packets, Phase, Value};

use crate::word;

/// No process of Linux has a number from here on.
const UNUSED_PIDS: u32 = 1 << 22;

pub fn write(events: &Events, out: impl Write) -> io::Result<()> {
    let (mut packets, mut pids) = (Packets::new(out), HashSet::default());
    for &index in &events.processes {
        let Identity { host, pid, rank, program, .. } = &events.run.processes[index].identity;
        let rank = rank.map_or(String::new(), |rank| format!("rank {rank}: "));
        let name = format!("{rank}{program} (pid {pid} on {host})");
        // Perfetto takes equal numbers for one process, though their hosts differ.
        let pid = if pids.insert(*pid) { *pid } else { UNUSED_PIDS + index as u32 };
        packets.begin_sequence();
        let track = packets.track(None, &name, Kind::Process { pid });
        process::write(events, index, pid, track, &mut packets)?;
        counters::memory(events, index, track, &mut packets)?;
    }
    packets.begin_sequence();
    counters::samples(events, &mut packets)?;
    notices(events, &mut packets)?;
    packets.flush()
}

fn notices(events: &Events, packets: &mut Packets<impl Write>) -> io::Result<()> {
    let report = events.report();
    let first = report.devices.iter().map(|device| device.start_ns).min();
    let time: Time = first.unwrap_or(events.window.start);
    let track = (!report.notices.is_empty()).then(|| packets.track(None, "Notices", Kind::Slices));
    for (notice, track) in report.notices.iter().zip(track.into_iter().cycle()) {
        let mut fields = packets.title("notice", &notice.message);
        packets.argument(&mut fields, "kind", Value::Text(&word(notice.kind)));
        packets.event(track, time, Phase::Instant, |it| it.append(&fields.0))?;
    }
    Ok(())
}
