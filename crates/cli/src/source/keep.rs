//! Copies the hot source files into a run, so that it can be read on any machine.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use kernscope_analysis::Selection;
use kernscope_analysis::hotspots::{Code, Hotspots, SourceFile};
use kernscope_format::Run;

const MOST_BYTES: u64 = 64 << 20;

/// A file that cannot be kept shows as line numbers alone, with the reason.
pub fn keep_sources(directory: &Path) -> Option<()> {
    let run = Run::open(directory).ok()?;
    let spots = Hotspots::new(&run, &Selection::default()).ok()??;
    let (mut files, mut codes) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
    for (&(code, _), address) in spots.kernels.iter().flat_map(|kernel| &kernel.addresses) {
        for frame in &address.frames {
            files.entry(frame.file.clone()).or_default().insert(frame.line);
            codes.insert(code);
        }
    }
    for code in codes.into_iter().filter_map(|hash| Code::of_run(&run, hash)) {
        for (file, line) in code.lines() {
            if let Some(lines) = files.get_mut(file) {
                lines.insert(line);
            }
        }
    }
    for (file, lines) in files {
        if let Some(content) = as_compiled(&file, &lines) {
            let _ = file.attachment().store(directory, &content);
        }
    }
    Some(())
}

/// `None` if its lines may have moved since. Those in `compiled` have instructions.
fn as_compiled(file: &SourceFile, compiled: &BTreeSet<u32>) -> Option<Vec<u8>> {
    std::fs::metadata(&file.path).ok().filter(|it| it.is_file() && it.len() <= MOST_BYTES)?;
    let content = std::fs::read(&file.path).ok()?;
    let is_current = match file.bytes {
        // Triton compiles anew when a kernel's lines move, and not when the rest of its file changes.
        _ if file.path.ends_with(".py") => true,
        // nvcc 13.5 and clang record no size.
        0 => has_code_at(&content, compiled),
        bytes => bytes == content.len() as u64,
    };
    is_current.then_some(content)
}

fn has_code_at(content: &[u8], numbers: &BTreeSet<u32>) -> bool {
    let lines = (1..).zip(content.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii));
    let with_code = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with(b"//"));
    with_code.filter(|(number, _)| numbers.contains(number)).count() == numbers.len()
}
