//! Hardware counters for each kernel (see `docs/counters.md`).
//!
//! Samples of the whole device are put down to kernels in these steps: a [`census`], a choice of
//! [`stretches`] with their [`clock`], a choice of [`unknowns`] for calls and [`gaps`], and their
//! [`fit`].

mod census;
mod clock;
mod equations;
mod exact;
mod figures;
mod fit;
mod gaps;
mod lanes;
mod sampled;
mod stretches;
mod unknowns;
mod verdict;

pub(crate) use exact::Launches;
pub(crate) use figures::Reading;
pub use figures::{Counters, Estimate, Figure, Missing};
use kernscope_format::{Extra, Nanos, Notice, NoticeKind, Run};
pub use sampled::SamplingRow;
pub(crate) use sampled::{SampledDevice, mixtures};
pub use verdict::{Verdict, VerdictKind};

use crate::report::DeviceRow;
use crate::units::{bytes, duration, percent};

/// Less than this share of a device's kernel time needs no notice.
const LEAST_SHARE: f64 = 0.01;
/// The driver's own work on new memory has no record, and is allowed this much time.
const CLEARED_BYTES_PER_NANOSECOND: u64 = 250;

pub(crate) fn notices(run: &Run, devices: &[DeviceRow], replayed: u64) -> Vec<Notice> {
    let mut busy = devices.iter().filter(|device| device.kernels > 0).peekable();

    if run.processes.iter().any(|process| process.sampling.is_some()) {
        busy.flat_map(of_sampled_run).collect()
    } else if run.has(Extra::Counters) && replayed == 0 && busy.peek().is_some() {
        let message = "No kernel has counters. Exact mode takes the CUDA launches that match --kernel, after --skip.";
        vec![Notice { kind: NoticeKind::CountersMissing, message: message.into() }]
    } else {
        Vec::new()
    }
}

fn of_sampled_run(device: &DeviceRow) -> Vec<Notice> {
    let (index, mut notices) = (device.index, Vec::new());
    let Some(row) = &device.sampling else {
        let message =
            format!("Device {index} ({}) has no counters: it was not sampled.", device.name);
        return vec![Notice { kind: NoticeKind::CountersMissing, message }];
    };
    let share = |time: Nanos| time.share_of(row.kernel_ns).filter(|&share| share >= LEAST_SHARE);
    if let Some(share) = share(row.unsampled_kernel_ns) {
        let message = format!(
            "No sample covers {} of device {index}'s kernel time, so its counters are of the rest.",
            percent(share)
        );
        notices.push(Notice { kind: NoticeKind::CountersMissing, message });
    }
    let clearing = Nanos(device.peak_memory_bytes.unwrap_or(0) / CLEARED_BYTES_PER_NANOSECOND);
    if share(row.unexplained_ns - clearing).is_some() {
        let message = format!(
            "Device {index} worked for {} and moved {} while no recorded work ran. If another \
             program uses it, the counters of these kernels may hold some of that program's work.",
            duration(row.unexplained_ns),
            bytes(row.unexplained_bytes)
        );
        notices.push(Notice { kind: NoticeKind::UnexplainedActivity, message });
    }
    notices
}
