//! Instructions as text, from `nvdisasm` or `llvm-objdump`, kept in the run once they are made.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow};
use kernscope_analysis::hotspots::Function;
use kernscope_format::{Attachment, Hash};
use kernscope_vendor::installed;

/// By offset.
pub type Instructions = BTreeMap<u64, String>;

pub struct Disassembler<'a> {
    directory: &'a Path,
}

impl<'a> Disassembler<'a> {
    pub fn new(directory: &'a Path) -> Self {
        Self { directory }
    }

    pub fn instructions(&self, code: Hash, function: Function) -> Result<Instructions> {
        let cached =
            Attachment::Disassembly(Hash::of(format!("{code}:{}", function.index).as_bytes()));
        if let Some(found) =
            cached.read(self.directory).and_then(|json| serde_json::from_slice(&json).ok())
        {
            return Ok(found);
        }
        let (name, programs, fix) = match function.is_amd {
            false => (
                "nvdisasm",
                installed::disassemblers(),
                "`pip install nvidia-cuda-nvdisasm` brings the latest",
            ),
            true => ("llvm-objdump", installed::llvm_disassemblers(), "ROCm and LLVM have one"),
        };
        let mut failure = anyhow!("no {name} was found");
        // An older one does not know a newer GPU, so each is tried.
        for program in &programs {
            match run(
                program,
                &std::path::absolute(self.directory.join(Attachment::Code(code).name()))?,
                function,
            ) {
                Ok(found) => {
                    // A run that is read-only still gets its answer.
                    let _ = cached.store(self.directory, &serde_json::to_vec(&found)?);
                    return Ok(found);
                }
                Err(error) => failure = error,
            }
        }
        Err(anyhow!("No instructions are shown: {failure}. {fix}."))
    }
}

fn run(program: &Path, code: &Path, function: Function) -> Result<Instructions> {
    let mut command = Command::new(program);
    let Function { index, address, bytes, is_amd } = function;
    let range = [
        format!("--start-address={address}"),
        format!("--stop-address={}", address.saturating_add(bytes)),
    ];
    match is_amd {
        true => command.arg("--disassemble").args(range),
        false => command.args(["--print-code", "--cuda-function-index", &index.to_string()]),
    };
    let output = command.arg(code).stdin(Stdio::null()).output()?;
    let listing = String::from_utf8_lossy(&output.stdout);
    let found = if is_amd { parse_llvm(&listing, address) } else { parse(&listing) };
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.lines().last().unwrap_or("it printed nothing");
    (output.status.success() && !found.is_empty())
        .then_some(found)
        .ok_or(anyhow!("{program:?} failed: {complaint}"))
}

/// Takes lines like `/*00a0*/ @!P0 BRA `(.L_x_0) ;`, and gives a branch its target's offset.
fn parse(listing: &str) -> Instructions {
    let (mut found, mut targets, mut labels) = (Instructions::new(), BTreeMap::new(), Vec::new());
    for line in listing.lines().map(str::trim) {
        let instruction = line.strip_prefix("/*").and_then(|rest| rest.split_once("*/"));
        if let Some((Ok(offset), text)) =
            instruction.map(|(hex, text)| (u64::from_str_radix(hex, 16), text))
        {
            targets.extend(labels.drain(..).map(|label| (label, offset)));
            found.insert(
                offset,
                Vec::from_iter(text.trim_end_matches(';').split_whitespace()).join(" "),
            );
        } else {
            labels.extend(line.strip_suffix(':').filter(|label| label.starts_with(".L")));
        }
    }
    for text in found.values_mut() {
        let label =
            text.split_once("`(").and_then(|(start, rest)| Some((start, rest.split_once(')')?)));
        if let Some((start, (Some(offset), end))) =
            label.map(|(start, (name, end))| (start, (targets.get(name), end)))
        {
            *text = format!("{start}{offset:#06x}{end}");
        }
    }
    found
}

/// Takes lines like `s_branch 3 // 000000001A0C: BF820003 <count+0x1c>`.
fn parse_llvm(listing: &str, start: u64) -> Instructions {
    let instruction = |line: &str| {
        let (text, comment) = line.split_once("//")?;
        let offset =
            u64::from_str_radix(comment.split_once(':')?.0.trim(), 16).ok()?.checked_sub(start)?;
        let target = comment.strip_suffix('>').and_then(|it| it.rsplit_once("+0x"));
        let mut words = text.split_whitespace();
        let text = match target.and_then(|(_, hex)| u64::from_str_radix(hex, 16).ok()) {
            Some(target) => format!("{} {target:#06x}", words.next()?),
            None => Vec::from_iter(words).join(" "),
        };
        Some((offset, text))
    };
    listing.lines().filter_map(instruction).collect()
}
