//! Unpacks the embedded shared libraries.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use kernscope_format::Hash;
use rustix::fs::StatVfsMountFlags;

use crate::Error;

const AGENT: &[u8] = include_bytes!(env!("KERNSCOPE_AGENT_LIBRARY"));
const PRELOAD: &[u8] = include_bytes!(env!("KERNSCOPE_PRELOAD_LIBRARY"));
const ROCM_TOOL: &[u8] = include_bytes!(env!("KERNSCOPE_ROCM_LIBRARY"));

/// The variable in which a launcher names the agent that it injects.
pub const AGENT_VARIABLE: &str = "KERNSCOPE_AGENT";

/// Where the agent, and the small libraries that lead to it, are on disk.
pub struct Libraries {
    pub agent: PathBuf,
    pub preload: PathBuf,
    pub rocm_tool: PathBuf,
}

impl Libraries {
    /// Writes them, unless they are there already, to a private folder named for their content.
    pub fn unpack() -> Result<Self, Error> {
        let cache =
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
        let private = format!("kernscope-{}", rustix::process::geteuid().as_raw());
        let shared =
            [env::temp_dir(), "/tmp".into(), "/dev/shm".into()].map(|folder| folder.join(&private));
        let mut failures = Vec::new();
        for folder in cache.map(|cache| cache.join("kernscope")).into_iter().chain(shared) {
            match Self::unpack_in(&folder) {
                Ok(libraries) => return Ok(libraries),
                Err(error) => failures.push(format!("{folder:?}: {error}")),
            }
        }
        Err(Error::Unpack(failures.join("; ")))
    }

    /// Writes a file to a folder of its own beside them, and gives that folder.
    #[doc(hidden)]
    pub fn unpack_beside(&self, name: &str, content: &[u8]) -> io::Result<PathBuf> {
        let folder = self.agent.with_file_name(Hash::of(content).to_string());
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        place(&folder, name, content).map(|_| folder)
    }

    fn unpack_in(folder: &Path) -> io::Result<Self> {
        if !folder.is_absolute()
            || folder.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
        {
            return Err(io::Error::other("LD_PRELOAD cannot name such a path"));
        }
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(folder)?;
        // Whoever can write here could run code in the profiled program.
        let metadata = fs::symlink_metadata(folder)?;
        if metadata.uid() != rustix::process::geteuid().as_raw()
            || fs::metadata(folder)?.mode() & 0o022 != 0
        {
            return Err(io::Error::other("others can write to it"));
        }
        if rustix::fs::statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::Error::other("it is mounted noexec"));
        }
        let folder = folder.join(env!("KERNSCOPE_LIBRARIES_HASH"));
        builder.create(&folder)?;
        Ok(Self {
            agent: place(&folder, "libkernscope_agent.so", AGENT)?,
            preload: place(&folder, "libkernscope_preload.so", PRELOAD)?,
            rocm_tool: place(&folder, "libkernscope_rocm.so", ROCM_TOOL)?,
        })
    }
}

/// Many launchers may do this at once, so the file appears by a rename.
fn place(folder: &Path, name: &str, content: &[u8]) -> io::Result<PathBuf> {
    let path = folder.join(name);
    if !fs::metadata(&path).is_ok_and(|file| file.len() == content.len() as u64) {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        file.persist(&path)?;
    }
    Ok(path)
}
