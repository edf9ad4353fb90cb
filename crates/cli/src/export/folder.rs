//! Fills a folder with an export, and deletes only what an earlier export wrote.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

/// It lists an export's files. Readers of Parquet pass over names that start so.
const MANIFEST: &str = "_kernscope-export";
/// An export that is being written, or was killed.
const UNFINISHED: &str = ".kernscope-";

/// `fill` gets an empty folder, and returns the paths of its files within that. What is there
/// stays until the new export is whole.
pub fn write(
    folder: &Path,
    overwrite: bool,
    fill: impl FnOnce(&Path) -> io::Result<Vec<PathBuf>>,
) -> Result<()> {
    let is_new = !folder.exists();
    ensure!(is_new || folder.is_dir(), "{folder:?} is not a folder, which Parquet's tables need");
    let written = replace(folder, overwrite, fill);
    if written.is_err() && is_new {
        let _ = fs::remove_dir(folder);
    }
    written
}

fn replace(
    folder: &Path,
    overwrite: bool,
    fill: impl FnOnce(&Path) -> io::Result<Vec<PathBuf>>,
) -> Result<()> {
    let cannot = || format!("cannot write {folder:?}");
    fs::create_dir_all(folder).with_context(cannot)?;
    replaceable(folder, overwrite)?;
    let new =
        tempfile::Builder::new().prefix(UNFINISHED).tempdir_in(folder).with_context(cannot)?;
    let files = fill(new.path()).with_context(cannot)?;
    let manifest: String = files.iter().map(|file| format!("{}\n", file.display())).collect();
    fs::write(new.path().join(MANIFEST), manifest).with_context(cannot)?;
    // Again, since filling it may have taken long.
    let old = replaceable(folder, overwrite)?;
    let swap = || {
        let gone = tempfile::Builder::new().prefix(UNFINISHED).tempdir_in(folder)?;
        old.iter().try_for_each(|name| fs::rename(folder.join(name), gone.path().join(name)))?;
        let names = entries(new.path())?;
        names.iter().try_for_each(|name| fs::rename(new.path().join(name), folder.join(name)))
    };
    swap().with_context(cannot)
}

/// The folder's entries, if all of them may go.
fn replaceable(folder: &Path, overwrite: bool) -> Result<Vec<PathBuf>> {
    let cannot = || format!("cannot read {folder:?}");
    let names = entries(folder).with_context(cannot)?;
    let manifest = match fs::read_to_string(folder.join(MANIFEST)) {
        _ if names.is_empty() => return Ok(names),
        Ok(manifest) => manifest,
        Err(_) => bail!("{folder:?} is neither empty nor an earlier export; choose another folder"),
    };
    let files: HashSet<_> = manifest.lines().chain([MANIFEST]).map(Path::new).collect();
    let folders: HashSet<_> = files.iter().flat_map(|file| file.ancestors().skip(1)).collect();
    let mut unchecked = names.clone();
    while let Some(path) = unchecked.pop() {
        let kind = folder.join(&path).symlink_metadata().with_context(cannot)?;
        ensure!(
            if kind.is_dir() {
                folders.contains(&*path)
            } else {
                kind.is_file() && files.contains(&*path)
            },
            "{folder:?} holds {path:?}, which no export wrote; move that, or choose another folder"
        );
        if kind.is_dir() {
            for entry in folder.join(&path).read_dir().with_context(cannot)? {
                unchecked.push(path.join(entry.with_context(cannot)?.file_name()));
            }
        }
    }
    ensure!(overwrite, "{folder:?} holds an earlier export; pass --overwrite to replace it");
    Ok(names)
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let is_unfinished = |name: &OsStr| name.as_encoded_bytes().starts_with(UNFINISHED.as_bytes());
    let names = folder.read_dir()?.map(|entry| Ok(PathBuf::from(entry?.file_name())));
    names.filter(|name| !name.as_ref().is_ok_and(|name| is_unfinished(name.as_os_str()))).collect()
}
