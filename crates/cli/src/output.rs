//! Writes a command's result whole or not at all.

use std::fs::{File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// A file that is there is replaced only with `overwrite`, and only once the new one is whole.
/// A pipe or a device, such as `/dev/stdout`, is written to directly.
pub fn write_file(
    path: &Path,
    overwrite: bool,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
) -> Result<()> {
    let fill = |file: &File| -> Result<()> {
        let mut out = BufWriter::with_capacity(1 << 20, file);
        write(&mut out)?;
        Ok(out.flush()?)
    };
    let cannot = || format!("cannot write {path:?}");
    if path.metadata().is_ok_and(|there| !there.is_file()) {
        return fill(&File::options().write(true).open(path).with_context(cannot)?);
    }
    ensure!(overwrite || !path.exists(), "{path:?} exists; pass --overwrite to replace it");
    // Through a link, so that the link stays one.
    let target = path.canonicalize().or_else(|_| std::path::absolute(path)).with_context(cannot)?;
    let part = tempfile::Builder::new()
        .prefix(".kernscope-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(target.parent().with_context(cannot)?)
        .with_context(cannot)?;
    fill(part.as_file())?;
    let kept = if overwrite { part.persist(&target) } else { part.persist_noclobber(&target) };
    kept.map(drop).with_context(cannot)
}
