//! Says in plain words what limits each device.

use kernscope_format::Nanos;
use serde::Serialize;

use crate::report::DeviceRow;
use crate::units::{counted, duration, percent};

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub device: usize,
    /// The device time that it concerns.
    pub time_ns: Nanos,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    LaunchBound,
    SyncBound,
    TransferBound,
    HostBound,
    KernelBound,
}

/// Fewer short gaps than this are no pattern.
const LEAST_GAPS: u64 = 50;
const LEAST_SHARE: f64 = 0.2;
const LEAST_SHARE_OF_SPAN: f64 = 0.02;
const LEAST_TRANSFER_SHARE_OF_BUSY: f64 = 1.0 / 3.0;
const LEAST_HOST_SHARE: f64 = 0.5;
const LEAST_KERNEL_SHARE: f64 = 0.8;

/// The largest first.
pub fn findings(device: &DeviceRow, is_sampled: bool) -> Vec<Finding> {
    let idle = device.idle;
    // Start-up pauses can be most of a run, and must not hide what limits its steady part.
    let active = device.span_ns - idle.host_ns;
    let is_large = |time: Nanos| {
        time.share_of(active) >= Some(LEAST_SHARE)
            && time.share_of(device.span_ns) >= Some(LEAST_SHARE_OF_SPAN)
    };
    let share = |time: Nanos, whole| percent(time.share_of(whole).unwrap_or_default());
    let of_span =
        |time| format!("{} ({} of the span)", duration(time), share(time, device.span_ns));
    let mut findings = Vec::new();
    let mut add = |kind, time_ns, message| {
        findings.push(Finding { kind, device: device.index, time_ns, message })
    };

    if idle.launching_gaps >= LEAST_GAPS && is_large(idle.launching_ns) {
        let (time, gaps) = (of_span(idle.launching_ns), counted(idle.launching_gaps, "short gap"));
        add(
            FindingKind::LaunchBound,
            idle.launching_ns,
            format!(
                "The program is launch-bound: the device waited {time} for the host's next launch, in {gaps}. \
             Launch fewer, larger kernels: fuse or batch them, or replay a graph."
            ),
        );
    }
    if idle.after_wait_gaps >= LEAST_GAPS && is_large(idle.after_wait_ns) {
        let (time, gaps) =
            (of_span(idle.after_wait_ns), counted(idle.after_wait_gaps, "short gap"));
        add(
            FindingKind::SyncBound,
            idle.after_wait_ns,
            format!(
                "The program is launch-bound through its waits: the device ran dry for {time}, in {gaps} that each \
             followed a blocking call. Wait, or read results back, less often."
            ),
        );
    }
    let exposed = device.exposed_transfer_ns;
    if is_large(exposed) && exposed.share_of(device.busy_ns) >= Some(LEAST_TRANSFER_SHARE_OF_BUSY) {
        let mostly_pageable = device.pageable_transfer_ns + device.pageable_transfer_ns > exposed;
        let pin = if mostly_pageable { " Most of it is pageable memory: pin that." } else { "" };
        let (time, share) = (duration(exposed), share(exposed, device.busy_ns));
        add(
            FindingKind::TransferBound,
            exposed,
            format!(
                "The program is transfer-bound: for {time} ({share} of its busy time) the device only moved data \
             to or from the host.{pin} Keep data on the device, or overlap copies with kernels."
            ),
        );
    }
    if idle.host_ns.share_of(device.span_ns) >= Some(LEAST_HOST_SHARE) {
        // Samples cannot count the gaps that are longer than a window.
        let gaps =
            if is_sampled { "long gaps".into() } else { counted(idle.host_gaps, "long gap") };
        let time = of_span(idle.host_ns);
        add(
            FindingKind::HostBound,
            idle.host_ns,
            format!(
                "The device had nothing to do for {time}, in {gaps}. If that is warm-up, leave it out with --from."
            ),
        );
    }
    if device.kernel_busy_ns.share_of(device.span_ns) >= Some(LEAST_KERNEL_SHARE) {
        let time = of_span(device.kernel_busy_ns);
        add(
            FindingKind::KernelBound,
            device.kernel_busy_ns,
            format!(
                "Kernels kept the device busy for {time}, so the top kernels are what to speed up."
            ),
        );
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.time_ns));
    findings
}
