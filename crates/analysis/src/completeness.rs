//! What a run is missing, and why.

use std::collections::HashSet;
use std::io;

use kernscope_format::{Identity, Notice, NoticeKind, Process, Run, Time};
use serde::Serialize;

use crate::selection::Selection;
use crate::units::{count, counted, moment};
use crate::windows::Windows;

/// Counts of device work: kernels and transfers.
#[derive(Debug, Default, Serialize)]
pub struct Completeness {
    pub complete: bool,
    pub timed: u64,
    /// It ran, but its timestamps were missing or impossible.
    pub untimed: u64,
    /// Its records were lost.
    pub dropped: u64,
    /// It had not ended when its process did, or it failed.
    pub unfinished: u64,
    /// It was measured alone, which distorts its duration.
    pub replayed: u64,
}

impl Completeness {
    /// Whether any was timed or measured.
    pub fn has_work(&self) -> bool {
        self.timed > 0 || self.replayed > 0
    }
}

/// What reading the events has shown.
#[derive(Default)]
pub struct Reading {
    pub completeness: Completeness,
    pub unreadable_work: u64,
    pub unreadable_others: u64,
    pub windows: Option<Windows>,
}

/// At most this many processes or files are named in one notice.
const MOST_NAMED: usize = 4;

fn listed(mut items: Vec<String>) -> String {
    let more = items.len().saturating_sub(MOST_NAMED);
    items.truncate(MOST_NAMED);
    items.extend((more > 0).then(|| format!("and {more} more")));
    items.join(", ")
}

fn describe(process: &Process) -> String {
    let Identity { program, pid, rank, .. } = &process.identity;
    let rank = rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    format!("{program} (pid {pid}{rank})")
}

/// `here` is the reader, on whose host it can be told whether a process still runs.
pub fn assess(
    run: &Run,
    selection: &Selection,
    here: &Identity,
    reading: Reading,
) -> (Completeness, Vec<Notice>) {
    let Reading { mut completeness, unreadable_work, unreadable_others, windows } = reading;
    let is_chosen =
        |process: &&Process| !process.is_agent() || selection.keeps_process(&process.identity);
    let processes: Vec<_> = run.processes.iter().filter(is_chosen).collect();
    let mut notices = Vec::new();
    for notice in processes.iter().flat_map(|process| &process.notices) {
        if !notices.contains(notice) {
            notices.push(notice.clone());
        }
    }
    let mut add = |applies: bool, kind, message: String| {
        notices.extend(applies.then_some(Notice { kind, message }))
    };

    let dropped: u64 = processes
        .iter()
        .filter_map(|p| p.checkpoint)
        .fold(0, |sum, c| sum.saturating_add(c.dropped));
    add(
        dropped > 0,
        NoticeKind::Dropped,
        format!("{} did not fit in a buffer and got lost.", counted(dropped, "record")),
    );
    let unwritten = run.unwritten.iter().fold(0u64, |sum, loss| sum.saturating_add(loss.work));
    if let Some(loss) = run.unwritten.first() {
        let (cause, lost) = (io::Error::from_raw_os_error(loss.errno), count(unwritten));
        add(
            true,
            NoticeKind::WriteFailed,
            format!("Writing the run failed: {cause}. Kernels and transfers lost: {lost}."),
        );
    }
    completeness.dropped = dropped.saturating_add(unwritten).saturating_add(unreadable_work);

    let files = listed(run.damaged.iter().map(|path| path.display().to_string()).collect());
    add(
        !files.is_empty(),
        NoticeKind::Damaged,
        format!("Missing or damaged, and read as far as possible: {files}."),
    );
    let unreadable = unreadable_work + unreadable_others;
    add(
        unreadable > 0,
        NoticeKind::Damaged,
        format!("Damage on disk made {} unreadable.", counted(unreadable, "record")),
    );

    let Completeness { untimed, unfinished, .. } = completeness;
    let message =
        "Kernels and transfers with missing or impossible timestamps, left out of all times";
    add(untimed > 0, NoticeKind::Untimed, format!("{message}: {}.", count(untimed)));
    let message = "Kernels and transfers that failed, or had no end time when their process ended";
    let advice =
        "Wait for the device before exiting; after a device fault, earlier work may count here too";
    add(
        unfinished > 0,
        NoticeKind::Unfinished,
        format!("{message}: {}. {advice}.", count(unfinished)),
    );

    let replayed = counted(completeness.replayed, "kernel");
    add(
        completeness.replayed > 0,
        NoticeKind::Replayed,
        format!(
            "Exact mode measured {replayed} alone. They are left out of all times, and the pauses for them count as idle."
        ),
    );

    let until = selection.window(run).map_or(Time::MAX, |window| window.end);
    let lacks_records = |process: &Process| match process.checkpoint {
        Some(last) => last.good_until < until,
        // A launcher may yet start other processes.
        None => selection.pid.is_none() || until == Time::MAX,
    };
    let open = |alive: Option<bool>| {
        let open = processes
            .iter()
            .filter(|p| p.sampling.is_none() && p.is_open() && lacks_records(p))
            .filter(|p| p.identity.is_alive(here) == alive);
        listed(
            open.map(|process| match process.checkpoint {
                Some(last) => {
                    format!("{}, good until {}", describe(process), moment(last.good_until))
                }
                None => describe(process),
            })
            .collect(),
        )
    };
    let running = open(Some(true));
    add(
        !running.is_empty(),
        NoticeKind::StillRunning,
        format!("Still running: {running}. Report again later for the rest."),
    );
    for (alive, cause) in [(Some(false), "Killed"), (None, "Killed, or running on another host")] {
        let ended = open(alive);
        let message = format!("{cause}, so the last records are missing: {ended}.");
        add(!ended.is_empty(), NoticeKind::EndedAbruptly, message);
    }

    notices.extend(missing_ranks(run));
    // A profile of the program's own making is a window by definition.
    let launch = run.processes.iter().find_map(|process| process.launch.as_ref());
    let trigger = launch.and_then(|launch| launch.capture.trigger.as_ref());
    notices.extend(
        windows.filter(|it| launch.is_some() || it.is_sampled()).map(|it| it.notice(trigger)),
    );
    let is_explained = notices
        .iter()
        .any(|notice| notice.kind.means_incomplete() || notice.kind == NoticeKind::Windows);
    if !completeness.has_work() {
        notices.extend(why_empty(run, is_explained));
    }
    completeness.complete = !notices.iter().any(|notice| notice.kind.means_incomplete());
    (completeness, notices)
}

fn missing_ranks(run: &Run) -> Option<Notice> {
    let identities = || run.processes.iter().map(|process| &process.identity);
    let size = identities().filter_map(|identity| identity.ranks).max()?;
    let seen: HashSet<_> =
        identities().filter_map(|it| it.rank).filter(|&rank| rank < size).collect();
    let missing = (0..size).filter(|rank| !seen.contains(rank)).take(MOST_NAMED);
    let mut named: Vec<_> = missing.map(|rank| rank.to_string()).collect();
    let more = size as usize - seen.len() - named.len();
    named.extend((more > 0).then(|| format!("and {more} more")));
    let message = format!(
        "The run holds {} of {size} ranks. Missing: {}. They used no device, or their records went elsewhere. \
         To gather all, put `kernscope run -o DIR` after mpirun or srun, with one DIR that all hosts share.",
        seen.len(),
        named.join(", ")
    );
    (!named.is_empty()).then_some(Notice { kind: NoticeKind::RanksMissing, message })
}

fn why_empty(run: &Run, is_explained: bool) -> Option<Notice> {
    let launches = || run.processes.iter().filter_map(|process| process.launch.as_ref());
    let agent_loaded = run.processes.iter().any(Process::is_agent) || !run.unwritten.is_empty();
    let (kind, message) = if let Some((first, last)) = run.work_bounds() {
        let (first, last) = (moment(first), moment(last));
        (
            NoticeKind::NothingSelected,
            format!("No device work is selected. The run has some from {first} to {last}."),
        )
    } else if agent_loaded && is_explained {
        return None;
    } else if run.injection_replaced {
        let message = "No device work was seen, and a program was started with another tool in \
                       CUDA_INJECTION64_PATH, as nsys does. That tool gets the CUDA records.";
        (NoticeKind::OtherProfilerGotRecords, message.into())
    } else if run.range_bounds().is_some() {
        return None;
    } else if run.environment_cleared {
        let message = "No device work was seen, and a program was started with a cleared environment. Pass on \
                       KERNSCOPE_*, CUDA_INJECTION64_PATH, ROCP*, ZE_*, OPENCL_LAYERS, OCL_ICD_FILENAMES and LD_PRELOAD, or put \
                       `kernscope run` after whatever clears it.";
        (NoticeKind::ClearedEnvironment, message.into())
    } else if agent_loaded {
        (
            NoticeKind::LaunchedNothing,
            "The program started CUDA, HIP, Level Zero, OpenCL or Kokkos, but launched nothing on a device."
                .into(),
        )
    } else if launches().any(|launch| launch.statically_linked) {
        let message = "The program is statically linked, and never loaded kernscope's agent. Link it dynamically.";
        (NoticeKind::StaticBinary, message.into())
    } else if let Some(code) =
        run.processes.iter().find_map(|it| it.exit?.code.filter(|&it| it != 0))
    {
        let message = format!("The program exited with {code}, and the agent was never loaded.");
        (NoticeKind::NeverLoaded, message)
    } else {
        let message = "The agent was never loaded: the program did not start CUDA, HIP, Level Zero, OpenCL or Kokkos. If it does so in a \
                       container, over ssh, with sudo or under another profiler, put `kernscope run` inside that \
                       command. An OpenCL program must use a loader (libOpenCL.so), not a driver directly. \
                       HIP needs ROCm 7's rocprofiler-sdk; `kernscope doctor` looks for it.";
        (NoticeKind::NeverLoaded, message.into())
    };
    Some(Notice { kind, message })
}
