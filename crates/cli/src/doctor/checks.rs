//! Each check runs the known kernel in a new process, as a user's program would be.

use std::ffi::OsString;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use kernscope::{Api, DeviceFacts};
use kernscope_analysis::units::{bytes, count};
use kernscope_analysis::{Figure, KernelRow, Report, Selection};
use kernscope_format::{Identity, Run};

use super::known::{KERNEL, LAUNCHES};

/// Gives what it saw.
pub type Attempt = fn(Api, &DeviceFacts) -> Result<String>;

/// Some of the buffer may still be in the cache.
const PLAUSIBLE_SHARE_READ: std::ops::Range<f64> = 0.8..1.1;

fn known_kernel(api: Api, facts: &DeviceFacts) -> [String; 3] {
    ["known-kernel".into(), api.to_string(), facts.index.to_string()]
}

/// The number that the known kernel's process prints.
fn output_of(command: &mut Command) -> Result<u64> {
    let output = command.stdin(Stdio::null()).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    match errors.lines().rev().find_map(|line| line.strip_prefix("kernscope: ")) {
        _ if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).trim().parse()?)
        }
        Some(complaint) if output.status.code().is_some() => {
            bail!(
                "{}",
                complaint.trim_start_matches(crate::counters::REFUSAL).trim_start_matches(": ")
            )
        }
        _ => bail!("it ended with {}. Use the CUPTI of the driver's CUDA version.", output.status),
    }
}

/// The kernel's row, and the bytes that each launch reads.
fn profile(api: Api, facts: &DeviceFacts, options: &[&str]) -> Result<(KernelRow, u64)> {
    let (own, directory) = (std::env::current_exe()?, tempfile::tempdir()?);
    let mut command = Command::new(&own);
    command.args(["run", "-q", "-o"]).arg(directory.path()).args(options);
    let size =
        output_of(command.args([OsString::from("--"), own.into()]).args(known_kernel(api, facts)))?;
    let run = Run::open(directory.path())?;
    let report = Report::new(&run, &Selection::default(), &Identity::of_this_process())?;
    let notices: Vec<_> = report.notices.iter().map(|notice| notice.message.as_str()).collect();
    let row = report.kernels.into_iter().find(|row| row.symbol == KERNEL);
    let seen = row.as_ref().map_or(0, |row| row.calls + row.replayed);
    let has_extra = |row: &KernelRow| row.counters.is_some() || row.hottest_line.is_some();
    let row = row.filter(|row| seen == LAUNCHES && has_extra(row) != options.is_empty());
    let notices = notices.join(" ");
    Ok((row.with_context(|| format!("{seen} of {LAUNCHES} launches were seen. {notices}"))?, size))
}

pub fn tracing(api: Api, facts: &DeviceFacts) -> Result<String> {
    profile(api, facts, &[]).map(|(row, _)| format!("All {} launches were timed.", row.calls))
}

pub fn sampled(api: Api, facts: &DeviceFacts) -> Result<String> {
    check_bytes(profile(api, facts, &["--counters"])?)
}

pub fn exact(api: Api, facts: &DeviceFacts) -> Result<String> {
    check_bytes(profile(api, facts, &["--counters=exact", "--skip=1", "--count=2"])?)
}

fn check_bytes((row, size): (KernelRow, u64)) -> Result<String> {
    let Some(read) = row.counters.and_then(|counters| counters.get(Figure::Read)) else {
        return Ok("They can be read, but do not count this GPU's memory traffic.".into());
    };
    let seen = format!("A kernel that reads {} counted {}.", bytes(size), bytes(read.value as u64));
    let is_plausible = PLAUSIBLE_SHARE_READ.contains(&(read.value / size as f64));
    ensure!(is_plausible, "{seen} Stop the other programs on this GPU.");
    Ok(seen)
}

pub fn pc_sampling(api: Api, facts: &DeviceFacts) -> Result<String> {
    let (row, _) = profile(api, facts, &["--hotspots"])?;
    let samples = row.hottest_line.map_or(0, |line| line.samples);
    Ok(format!("{} samples fell at the kernel's hottest instruction.", count(samples)))
}
