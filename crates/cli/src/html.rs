//! `kernscope html`.

/// Write a run as one self-contained page
#[derive(clap::Args)]
pub struct Arguments {}

pub fn write(_: &Arguments) -> anyhow::Result<()> {
    anyhow::bail!("`html` is not built yet")
}
