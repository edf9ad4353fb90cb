//! Copies the hot source files into a run, so that it can be read on any machine.

use std::collections::BTreeSet;
use std::path::Path;

use kernscope_analysis::Selection;
use kernscope_analysis::hotspots::{Hotspots, SourceFile};
use kernscope_format::Run;

const MOST_BYTES: u64 = 64 << 20;

/// A file that cannot be kept shows as line numbers alone, with the reason.
pub fn keep_sources(directory: &Path) -> Option<()> {
    let spots = Hotspots::new(&Run::open(directory).ok()?, &Selection::default()).ok()??;
    let addresses = spots.kernels.iter().flat_map(|kernel| kernel.addresses.values());
    let files: BTreeSet<_> =
        addresses.flat_map(|address| &address.frames).map(|frame| &frame.file).collect();
    for (file, content) in files.into_iter().filter_map(|file| Some((file, as_compiled(file)?))) {
        let _ = file.attachment().store(directory, &content);
    }
    Some(())
}

/// `None` if it has changed size since, as its lines may have moved.
fn as_compiled(file: &SourceFile) -> Option<Vec<u8>> {
    let size = std::fs::metadata(&file.path).ok().filter(|it| it.is_file())?.len();
    // Triton compiles anew when a kernel's lines move, and not when the rest of its file changes.
    let is_current = file.bytes == 0 || file.bytes == size || file.path.ends_with(".py");
    (is_current && size <= MOST_BYTES).then(|| std::fs::read(&file.path).ok())?
}
